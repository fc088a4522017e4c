import json
from functools import partial

import pytest

from backout.compensations.recorder import Call, Outcome
from backout.compensations.registry import compensation_for, recorder_for
from backout.model.errors import BackoutError, Conflict, TargetUnavailable
from backout.testing import scratch_context
from tests.support import docker
from tests.support.docker import IMAGE


def test_a_container_that_a_colleague_starts_at_the_same_moment_is_not_the_steps(world):
    found = world.step_while("run -d --name mine IMAGE", lambda: world.colleague("theirs"))
    world.undo(found)
    assert world.containers() == {"theirs": "running"}


def test_a_colleague_who_takes_the_name_first_keeps_their_container_and_network(world):
    assert world.step_while("run -d --name web IMAGE", lambda: world.colleague("web")) == []
    # Older engines accept a second network of that name, and newer ones refuse it.
    theirs = partial(world.api.networks.create, "edge", labels={"owner": "them"})
    world.undo(world.step_while("network create edge", theirs))
    assert [each.attrs["Labels"] for each in world.api.networks.list("edge")] == [{"owner": "them"}]


def test_a_later_container_with_the_same_name_is_not_removed(world):
    world.step("create --name web IMAGE")
    world.api.containers.get("web").remove()
    world.colleague("web")
    world.undo()
    assert world.containers() == {"web": "running"}


def test_a_run_that_fails_to_start_leaves_a_recorded_container(world):
    world.step("run --name broken IMAGE no-such-program")
    assert world.containers() == {"broken": "created"}
    world.undo()
    assert world.containers() == {}


def test_the_users_own_id_file_is_written_but_a_stale_one_is_not_believed(world):
    (made,) = world.step("create --cidfile id IMAGE")
    assert (world.folder / "id").read_text() == made.data["id"]
    assert world.step("create --cidfile id IMAGE") == []


def test_a_create_whose_id_never_arrived_is_manual(world):
    intent = world.prepare("run -d IMAGE")
    (world.folder / "container-id").touch()
    (found,) = recorder_for("docker").settle(intent, Outcome(), world.context)
    assert found.reversibility == "manual"


def test_an_older_volume_stays_and_the_change_says_that_writes_do_too(world):
    world.api.volumes.create("data")
    (made,) = world.step("create --mount type=volume,src=data,dst=/data IMAGE")
    assert made.reversibility == "lossy" and "data" in made.notes[0]
    (ran,) = world.step("run --rm -v data:/data IMAGE touch /data/row")
    assert ran.reversibility == "manual" and "volume data" in ran.label
    world.undo()
    assert (world.containers(), world.volumes()) == ({}, {"data"})


def test_removing_an_older_container_waits_and_removing_the_tasks_own_does_not(world):
    world.colleague("older")
    world.colleague("fleeting", auto_remove=True)
    world.step("create --name own -v /scratch IMAGE")
    assert "older" in world.prepare("rm -f older own").gate
    assert "fleeting" in world.prepare("stop fleeting").gate
    assert "volume" in world.prepare("rm -v own").gate
    assert world.prepare("container remove own").gate is None
    assert world.prepare("container prune -f").gate is None
    assert world.prepare("stop older").gate is None


def test_a_removal_that_exits_1_but_took_effect_is_recorded_without_secrets(world):
    world.api.containers.create(IMAGE, name="older", environment={"DSN": "hunter2hunter2"})
    assert "older" in world.prepare("system prune -f").gate
    (found,) = world.step("rm older no-such-container")
    assert world.containers() == {}
    assert (found.label, found.reversibility) == ("removed container older", "manual")
    assert "DSN" in found.data["details"] and "hunter2" not in found.model_dump_json()


@pytest.mark.slow
def test_a_whole_task_is_undone_in_reverse(world):
    world.colleague("older")
    world.colleague("idle").kill()
    before = world.state()
    for line in [
        "network create edge",
        "run -dit --rm --name=job --network edge -v work:/work IMAGE",
        "run -d --name web IMAGE",
        "rename web web2",
        "pause web2 older",
        "start idle",
        "kill -s KILL idle",
    ]:
        assert world.step(line), line
    world.undo()
    assert world.state() == before


def test_force_overrides_a_conflict_and_the_manual_command_works(world):
    first, second = (world.step(f"run -d --name {name} IMAGE")[0] for name in ("one", "two"))
    world.api.containers.get("one").rename("kept")
    with pytest.raises(Conflict, match="kept"):
        world.undo([first])
    world.undo([first], force=True)
    world.by_hand(f"export DOCKER_HOST=unix://$PWD/nothing.sock; {second.manual_command}")
    assert world.containers() == {}


@pytest.mark.slow
def test_undo_acts_on_the_recorded_engine_or_not_at_all(world):
    world.by_hand("docker context create prod --docker host=$DOCKER_HOST")
    (made,) = world.step("--context prod create --name web IMAGE")
    with docker.engine() as other:
        other.api.containers.create(IMAGE, name="web")
        world.by_hand(f"docker context update prod --docker host={other.host}")
        with pytest.raises(TargetUnavailable, match="not the recorded"):
            world.undo()
        assert len(other.api.containers.list(all=True)) == 1
    with pytest.raises(TargetUnavailable, match="cannot reach"):
        compensation_for(made.kind).preflight(made.target, world.context)
    assert world.containers() == {"web": "created"}
    world.by_hand("docker context update prod --docker host=$DOCKER_HOST")
    world.undo()
    assert world.containers() == {}


def test_an_engine_that_cannot_be_read_is_never_taken_for_an_empty_one(world):
    with pytest.raises(BackoutError, match=r"nothing\.sock"):
        world.prepare(f"-H unix://{world.folder}/nothing.sock rm -f web")


def prepare(line, tmp_path):
    call = Call(tool="docker", argv=["/nowhere/docker", *line.split()])
    context = scratch_context(tmp_path, {})
    intent = recorder_for("docker").prepare(call, context)
    return intent, intent and recorder_for("docker").settle(intent, Outcome(exit_code=0), context)


@pytest.mark.parametrize(
    "line",
    [
        "--version",
        "-H unix:///x ps -a",
        "volume ls",
        "run --help",
        "cp web:/etc/hosts .",
        "compose -f a.yaml config",
        "compose --dry-run down -v",
        "compose logs -f",
    ],
)
def test_a_read_passes_through(line, tmp_path):
    assert prepare(line, tmp_path) == (None, None)


@pytest.mark.parametrize(
    ("line", "reversibility", "waits"),
    [
        ("exec -e DSN=hunter2 web migrate --help", "manual", False),
        ("compose exec --env=DSN=hunter2 db migrate --dry-run", "manual", False),
        ("cp app.conf web:/etc", "manual", False),
        ("network connect edge web", "manual", False),
        ("push app:1", "irreversible", False),
        ("stack rm shop", "manual", True),
    ],
)
def test_any_other_write_is_listed(line, reversibility, waits, tmp_path):
    intent, (found,) = prepare(line, tmp_path)
    assert (found.reversibility, bool(intent.gate)) == (reversibility, waits)
    assert "hunter2" not in json.dumps([intent.summary, found.model_dump()])
