import pytest

from backout.model.errors import Conflict, DependencyError, LeftAlone
from tests.support.docker import IMAGE


def test_creating_a_volume_that_exists_is_no_change_and_removing_one_waits(world):
    world.api.volumes.create("data")
    assert world.step("volume create --label a=b data") == []
    assert "volume data" in world.prepare("volume rm data").gate
    assert "volume data" in world.prepare("volume prune -af").gate
    (found,) = world.step("volume rm data no-such-volume")
    assert (found.label, found.reversibility) == ("removed volume data", "irreversible")


def test_a_volume_made_again_is_left_but_one_that_was_only_written_to_goes(world):
    (remade,) = world.step("volume create remade")
    (written,) = world.step("volume create")
    world.api.volumes.get("remade").remove()
    world.api.volumes.create("remade")
    # Older engines move a volume's creation time, in whole seconds, when a file is added.
    mount = f"{written.data['after']['Name']}:/data"
    world.api.containers.run(
        IMAGE, "sh -c 'sleep 1; touch /data/row'", volumes=[mount], remove=True
    )
    with pytest.raises(Conflict, match="made again"):
        world.undo([remade])
    world.undo([written])
    assert world.volumes() == {"remade"}


def test_a_volume_waits_for_its_selected_container(world):
    volume, container = world.step("create -v data:/data IMAGE")
    with pytest.raises(DependencyError):
        world.undo([container, volume])
    assert world.volumes() == {"data"}


@pytest.mark.slow
def test_force_disconnects_others_from_a_network_and_leaves_them_running(world):
    world.step("network create edge")
    world.colleague("db", network="edge")
    world.undo(force=True)
    assert (world.networks(), world.containers()) == ({}, {"db": "running"})


def test_a_network_that_the_task_made_and_removed_ends_absent(world):
    world.step("network create edge")
    world.step("network rm edge")
    world.undo()
    assert world.networks() == {}


def test_a_build_that_moves_a_tag_is_put_back_and_its_new_tag_goes(world):
    world.by_hand("docker tag IMAGE app")
    before = world.state()
    (world.folder / "Dockerfile").write_text(f"FROM {IMAGE}\nLABEL version=2\n")
    found = world.step("build -t docker.io/library/app --tag=app:2 .")
    assert [change.effect for change in found] == ["update", "create"]
    world.undo()
    assert world.state() == before


def test_untagging_never_removes_an_image_that_is_older_than_the_step(world):
    image = world.api.containers.create(IMAGE).commit().id
    world.step(f"tag {image} app:1")
    with pytest.raises(LeftAlone, match="older"):
        world.undo()
    assert world.tags()["app:1"] == image


@pytest.mark.slow
def test_a_removed_tag_comes_back_but_a_removed_image_waits_and_is_listed(world):
    world.api.containers.create(IMAGE).commit("app", "1").tag("app", "2")
    world.by_hand("docker save -o app.tar app:1")
    before = world.state()
    assert world.prepare("rmi app:2").gate is None
    world.undo(world.step("rmi app:2"))
    assert world.state() == before

    assert "app:1" in world.prepare("rmi app:1 app:2").gate
    assert {change.reversibility for change in world.step("rmi app:1 app:2")} == {"manual"}
    loaded = world.step("load -i app.tar")
    assert "app:1" in world.tags()
    world.undo(loaded)
    assert "app:1" not in world.tags()
