"""`backout undo` and `redo` over a conversation's requests."""

import pexpect
import pytest

from backout import connect_sync
from tests.agents.driver import tree
from tests.support.product import BACKOUT

pytestmark = pytest.mark.slow


def carry_out(backout, *command):
    state = backout.json(*command)
    assert state["phase"] == "confirming", state
    backout("confirm", state["rollback"], "--plan", state["plan"])
    return state


def test_undo_walks_back_and_redo_walks_forward(backout, claude, in_process):
    claude.write("a", "1")
    claude.prompt("second request")
    claude.write("a", "2")
    claude.write("b", "2")
    claude.prompt("thanks")
    here = backout.workspace

    shown = backout("undo", "--no-wait").stdout
    assert 'The last request "thanks" recorded nothing' in shown
    assert 'Undo request 2 "second request"' in shown and "backout confirm" in shown
    assert '"thanks" recorded nothing' in backout("rollback", "--turn", "last").stderr
    assert len(backout.json("rollback", "--turn", "1-2")["items"]) == 3
    assert backout("rollback", "--turn", "1..2", expect=2).stderr == (
        'backout: turn: give "last", a number such as 3, or a range such as 2-4.\n'
    )
    assert tree(here) == {"a": "2", "b": "2"}

    assert carry_out(backout, "undo")["turns"] == [2] and tree(here) == {"a": "1"}
    with connect_sync() as client:
        for verb, files in [
            ("undo", {}),
            ("redo", {"a": "1"}),
            ("undo", {}),
            ("redo", {"a": "1"}),
        ]:
            rollback = getattr(client.task(), verb)()
            rollback.confirm(rollback.state().plan)
            assert not rollback.wait().failed and tree(here) == files
    assert carry_out(backout, "redo")["title"] == 'Redo request 2 "second request"'
    assert tree(here) == {"a": "2", "b": "2"}
    assert backout.json("redo")["phase"] == "empty"


def test_only_a_y_pressed_after_the_plan_confirms(backout):
    backout.sh("echo 1 > a")
    for ahead, key, said, files in [
        ("y\ny", "\r", "Nothing was undone", {"a": "1\n"}),
        ("", "\x03", "Nothing was undone", {"a": "1\n"}),
        ("", "y", "Rollback", {}),
    ]:
        with pexpect.spawn(BACKOUT, ["undo"], cwd=backout.workspace, env=backout.env) as terminal:
            terminal.send(ahead)
            terminal.expect("Undo step 1.*y confirms", timeout=90)
            terminal.send(key)
            terminal.expect(pexpect.EOF, timeout=90)
        assert (terminal.exitstatus, tree(backout.workspace)) == (0, files)
        assert said in terminal.before.decode()
