"""Through the real command, shim, worker and Temporal server."""

import pytest

from tests.docker.conftest import World
from tests.support.docker import IMAGE


@pytest.fixture
def world(engine, backout):
    made = World(engine, backout.env, backout.workspace)
    yield made
    made.clear()


@pytest.fixture
def product(backout, world):
    return backout.using(**world.env)


@pytest.mark.slow
def test_a_scripts_containers_are_rolled_back_and_its_output_is_unchanged(product, world):
    world.colleague("theirs")
    before = world.state()
    run = f"docker run --name job -e DSN=$(cut -d= -f2 db.env) -v out:/out {IMAGE}"
    done = product.sh(f"{run} sh -c 'echo hi; exit 3'", expect=3)
    assert done.stdout == "hi\n"
    product.sh("docker network create edge; docker stop theirs")
    assert world.containers() == {"job": "exited", "theirs": "exited"}
    report = product.rollback("all")
    assert [item["result"] for item in report["items"]] == ["ok"] * 4
    assert world.state() == before
    assert "hunter2" not in product.history_and_logs(report["rollback"])


@pytest.mark.slow
def test_compose_up_is_rolled_back_whole(product, world):
    before = world.state()
    product.sh("docker compose up -d")
    assert len(world.containers()) == 2
    product.rollback("infra")
    assert world.state() == before


def test_compose_down_with_volumes_waits_for_a_person(product, world):
    world.by_hand("docker compose up -d db")
    before = world.state()
    product("start")
    running = product.spawn("run", "--", "docker", "compose", "down", "-v")
    try:
        product("deny", product.waiting_step()["step"])
        running.communicate(timeout=120)
    finally:
        running.kill()
    assert running.returncode != 0
    assert world.state() == before
