import pytest

from backout.testing import Contract, Scenario
from tests.support.docker import IMAGE


class Step(Scenario):
    def __init__(self, world, line, drift):
        self.world, self.context, self.line, self.drift = world, world.context, line, drift

    def observe(self):
        return self.world.state()

    def record(self, run):
        return self.world.step(self.line, run)


def container(world):
    line = "run -d --name web -v cache:/cache -v /scratch IMAGE"
    return Step(world, line, lambda: world.api.containers.get("web").rename("kept"))


def container_state(world):
    web = world.colleague("web")
    return Step(world, "stop web", lambda: (web.start(), web.pause()))


def container_name(world):
    web = world.colleague("web")
    return Step(world, "rename web old-web", lambda: web.rename("kept"))


def volume(world):
    def use():
        world.api.containers.create(IMAGE, volumes=["data:/data"])

    return Step(world, "volume create data", use)


def new_network(world):
    return Step(world, "network create edge", lambda: world.colleague("db", network="edge"))


def removed_network(world):
    world.by_hand("docker network create --internal --label a=b --subnet 10.9.0.0/24 edge")
    return Step(world, "network rm edge", lambda: world.api.networks.create("edge"))


def image_tag(world):
    other = world.api.containers.create(IMAGE).commit("other")
    return Step(world, "tag IMAGE app:1", lambda: other.tag("app", "1"))


def compose(world):
    return Step(world, "compose up -d", lambda: world.api.containers.get("shop-web-1").rename("w2"))


SLOW = (container_state, container_name, volume, new_network, removed_network, image_tag, compose)


class TestDocker(Contract):
    kinds = frozenset(
        f"docker:{kind}"
        for kind in (
            "container",
            "container-state",
            "container-name",
            "volume",
            "network",
            "image-tag",
        )
    )

    @pytest.fixture(params=[container, *(pytest.param(s, marks=pytest.mark.slow) for s in SLOW)])
    def scenario(self, request, world):
        return request.param(world)
