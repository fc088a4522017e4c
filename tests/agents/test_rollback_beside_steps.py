"""A rollback beside a step of which no hook has reported the end."""

import subprocess

import pytest

from tests.agents.driver import tree
from tests.support.isolation import eventually

pytestmark = pytest.mark.slow

COMMAND = "rm first; while ! test -e ../go; do sleep 0.05; done; rm second"


@pytest.fixture
def here(claude):
    for name in ("first", "second"):
        (claude.workspace / name).write_text(name)
    claude.write("earlier", "1")
    return claude.workspace


@pytest.fixture
def running(claude, here):
    """The agent's command, half way. Calling it lets the command end."""
    call = claude.begin(COMMAND)
    shell = subprocess.Popen(["bash", "-c", COMMAND], cwd=here)
    eventually(lambda: not (here / "first").exists())

    def finish():
        (here.parent / "go").touch()
        shell.wait()
        claude.end(call)

    yield finish
    shell.kill()
    shell.wait()


def steps(claude):
    return [(step.state, [c.label for c in step.changes]) for step in claude.ledger().steps[1:]]


def test_looking_at_a_rollback_closes_no_step(claude, backout, here, running):
    backout("cancel", backout.json("rollback", "all")["rollback"])
    running()
    assert steps(claude) == [("done", ["deleted second", "deleted first"])]
    claude.undo()
    assert tree(here) == {"first": "first", "second": "second"}


def test_a_confirmed_undo_does_not_run_beside_a_live_command(claude, backout, here, running):
    refused = backout.rollback("all", expect=3)
    assert "step 2 (process" in refused["detail"] and (here / "earlier").exists()
    running()
    assert steps(claude) == [("done", ["deleted second", "deleted first"])]


def test_an_interrupted_step_is_offered_as_it_stands_and_closed_only_by_its_undo(
    claude, backout, here
):
    claude.begin(COMMAND)
    (here / "first").unlink()
    offer = backout.json("rollback")
    assert [(i["label"], i["selected"]) for i in offer["items"]] == [
        ("deleted first", False),
        ("created earlier", True),
    ]
    backout("cancel", offer["rollback"])
    assert steps(claude) == [("running", [])]
    backout.rollback("--item", "2")
    assert (here / "first").read_text() == "first"
    assert steps(claude)[0] == ("in_doubt", ["deleted first"])


def test_a_step_at_a_permission_prompt_is_still_recorded_after_a_rollback(claude, backout, here):
    call = claude.begin("rm second")
    backout.rollback("all")
    (here / "second").unlink()
    claude.end(call)
    assert steps(claude)[0] == ("done", ["deleted second"])


def test_two_hooks_edits_of_one_file_that_overlap_start_unticked(claude, here):
    given = {"file_path": str(here / "first"), "content": ""}
    calls = [claude.begin(given, "Write", agent_id=name) for name in ("one", "two")]
    (here / "first").write_text("whose?")
    for call in calls:
        claude.end(call)
    assert [change.doubtful for change in claude.ledger().changes()] == [False, True]
