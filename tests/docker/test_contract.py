import pytest

from backout.testing import Scenario
from tests.support.contract import Contract
from tests.support.docker import IMAGE


class Step(Scenario):
    def __init__(self, world, line, drift, drift_again):
        self.world, self.context, self.line = world, world.context, line
        self.drift, self.drift_again = drift, drift_again

    def observe(self):
        return self.world.state()

    def record(self, run):
        return self.world.step(self.line, run)


def renames(world, name):
    """A colleague renames the container, and later does so again."""
    get = world.api.containers.get
    return lambda: get(name).rename("kept"), lambda: get("kept").rename("needed")


def container(world):
    return Step(
        world, "run -d --name web -v cache:/cache -v /scratch IMAGE", *renames(world, "web")
    )


def container_state(world):
    web = world.colleague("web")
    return Step(
        world, "stop web", lambda: (web.start(), web.pause()), lambda: web.remove(force=True)
    )


def container_name(world):
    world.colleague("web")
    return Step(world, "rename web old-web", *renames(world, "old-web"))


def volume(world):
    def use():
        world.api.containers.create(IMAGE, volumes=["data:/data"])

    return Step(world, "volume create data", use, use)


def remade_volume(world):
    def remake(owner):
        world.api.volumes.get("data").remove()
        world.api.volumes.create("data", labels={"owner": owner})

    return Step(world, "volume create data", lambda: remake("billing"), lambda: remake("tax"))


def new_network(world):
    def join(name):
        return lambda: world.colleague(name, network="edge")

    return Step(world, "network create edge", join("db"), join("cache"))


def removed_network(world):
    def remake():
        world.api.networks.get("edge").remove()
        world.api.networks.create("edge", labels={"owner": "tax"})

    world.by_hand("docker network create --internal --label a=b --subnet 10.9.0.0/24 edge")
    return Step(world, "network rm edge", lambda: world.api.networks.create("edge"), remake)


def image_tag(world):
    one, two = (world.api.containers.create(IMAGE).commit(name) for name in ("other", "third"))
    return Step(world, "tag IMAGE app:1", lambda: one.tag("app", "1"), lambda: two.tag("app", "1"))


def compose(world):
    return Step(world, "compose up -d", *renames(world, "shop-web-1"))


SLOW = (
    container_state,
    container_name,
    volume,
    remade_volume,
    new_network,
    removed_network,
    image_tag,
    compose,
)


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
