import pytest

from backout.model.errors import Conflict
from tests.docker.conftest import COMPOSE
from tests.support.docker import IMAGE


def ids(world):
    return {each.name: each.id for each in world.api.containers.list()}


def test_undoing_up_leaves_the_services_that_already_ran(world):
    world.by_hand("docker compose up -d db")
    before, running = world.state(), ids(world)
    assert world.prepare("compose up -d").gate is None
    assert [change.label for change in world.step("compose up -d")] == [
        f"created container shop-web-1 from {IMAGE}"
    ]
    (world.folder / "compose.yaml").unlink()
    world.undo()
    assert (world.state(), ids(world)) == (before, running)


def test_down_with_volumes_waits_even_for_the_tasks_own(world):
    world.step("compose up -d db")
    (world.folder / "db.env").unlink()
    assert world.prepare("compose down").gate is None
    assert world.prepare("compose down --rmi local").gate is None
    assert f"image {IMAGE}" in world.prepare("compose down --rmi all").gate
    assert "volume shop_data" in world.prepare("compose down -v").gate
    found = {change.label: change.reversibility for change in world.step("compose down -v")}
    assert found == {
        "removed container shop-db-1": "manual",
        "removed network shop_default": "lossy",
        "removed volume shop_data": "irreversible",
    }


@pytest.mark.slow
def test_down_of_older_services_waits_only_without_their_file(world):
    world.by_hand("docker compose up -d")
    assert world.prepare("compose down").gate is None
    assert world.prepare("compose down db").gate is None
    [stopped] = [each for each in world.step("compose down web") if "container" in each.label]
    assert stopped.label == "removed container shop-web-1"
    world.by_hand(stopped.manual_command)
    assert world.containers() == {"shop-db-1": "running", "shop-web-1": "running"}
    assert world.prepare("compose rm -f").gate is None
    (world.folder / "compose.yaml").unlink()
    gate = world.prepare("compose -p shop down --volumes").gate
    assert "shop_data" in gate and "shop-db-1" in gate


@pytest.mark.slow
def test_a_replaced_service_waits_and_is_never_removed_by_undo(world):
    world.by_hand("docker compose up -d")
    assert world.prepare("compose up -d --force-recreate").gate
    assert world.prepare("compose up -d --scale web=0").gate
    (world.folder / "db.env").write_text("DB_PASSWORD=changed-hunter2\n")
    gate = world.prepare("compose up -d").gate
    assert "shop-db-1" in gate and "shop-web-1" not in gate
    (replaced,) = [each for each in world.step("compose up -d") if "shop-db-1" in each.label]
    assert (replaced.label, replaced.reversibility) == ("replaced container shop-db-1", "manual")
    assert "hunter2" not in replaced.model_dump_json()

    assert world.prepare("compose up -d --force-recreate db").gate is None
    world.step("compose up -d --force-recreate db")
    world.undo()
    assert world.containers() == {"shop-db-1": "running", "shop-web-1": "running"}
    (world.folder / "db.env").write_text("DB_PASSWORD=first\n")
    world.by_hand(f"cd /; {replaced.manual_command}")
    assert "DB_PASSWORD=first" in world.api.containers.get("shop-db-1").attrs["Config"]["Env"]


@pytest.mark.slow
def test_a_service_that_a_colleague_brings_up_at_the_same_moment_is_not_the_steps(world):
    found = world.step_while(
        "compose up -d --no-deps web",
        lambda: world.by_hand("docker compose up -d db; docker compose run -d --name job web"),
    )
    world.undo([change for change in found if change.kind == "docker:container"])
    assert world.containers() == {"shop-db-1": "running", "job": "running"}
    with pytest.raises(Conflict):
        world.undo(found)
    assert "shop_default" in world.networks() and "shop_data" in world.volumes()


@pytest.mark.slow
def test_stop_and_a_one_off_run_are_undone_in_the_named_project(world):
    world.by_hand("docker compose -p other up -d")
    before = world.state()
    assert len(world.step("compose -p other stop")) == 2
    assert len(world.step("compose -p other run -d web")) == 2
    world.undo()
    assert world.state() == before


@pytest.mark.slow
def test_removing_orphans_waits(world):
    world.by_hand("docker compose up -d")
    (world.folder / "compose.yaml").write_text(COMPOSE.replace("web:", "api:"))
    assert world.prepare("compose up -d").gate is None
    assert "shop-web-1" in world.prepare("compose up -d --remove-orphans db").gate


def test_a_broken_file_fails_with_the_message_of_compose_and_does_not_wait(world):
    (world.folder / "compose.yaml").write_text("services: {web: {imag: x}}")
    intent = world.prepare("compose up -d")
    assert intent.gate is None and "imag" in intent.failure[1]


@pytest.mark.slow
def test_the_same_service_from_a_colleagues_checkout_is_listed_and_left(world, tmp_path_factory):
    theirs = tmp_path_factory.mktemp("checkout")
    script = f"cp compose.yaml db.env {theirs}; cd {theirs}; docker compose up -d db"
    found = world.step_while("compose up -d", lambda: world.by_hand(script))
    listed, made = [change for change in found if "container" in change.label]
    assert listed.reversibility == "manual" and "shop-db-1" in listed.label
    world.undo([listed, made])
    assert world.containers() == {"shop-db-1": "running"}
