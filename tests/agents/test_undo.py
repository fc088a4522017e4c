"""`backout undo` and `redo` over a conversation's requests."""

import subprocess
import sys

import pexpect
import pytest

from backout import connect_sync
from tests.agents.driver import tree
from tests.support.isolation import eventually
from tests.support.product import BACKOUT

pytestmark = pytest.mark.slow

COMMIT = "git add -A && git -c user.name=a -c user.email=a@example.com commit -qm work"
SERVER = """
import time
with open("dev.log", "a", buffering=1) as log:
    while True:
        log.write("GET /\\n")
        time.sleep(0.02)
"""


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
        ("", "yes", "Nothing was undone", {"a": "1\n"}),
        ("", "y", "backout redo --task", {}),
    ]:
        with pexpect.spawn(BACKOUT, ["undo"], cwd=backout.workspace, env=backout.env) as terminal:
            terminal.send(ahead)
            terminal.expect("Undo step 1.*y confirms", timeout=90)
            terminal.delaybeforesend = 0.005
            for each in key:
                terminal.send(each)
            terminal.expect(pexpect.EOF, timeout=90)
        assert (terminal.exitstatus, tree(backout.workspace)) == (130 * (key == "\x03"), files)
        assert said in terminal.before.decode()


def test_going_back_across_a_new_branch_and_commits_while_a_server_logs(backout, claude):
    here, lines = backout.workspace, "".join(f"line {n}\n" for n in range(20))
    backout.outside(f"git init -qb main; echo dev.log > .gitignore; echo 0 > old.py; {COMMIT}")
    with subprocess.Popen([sys.executable, "-c", SERVER], cwd=here) as server:
        try:
            eventually((here / "dev.log").exists)
            claude.write("app.py", lines)
            claude.prompt("second request")
            claude.sh(f"echo second >> app.py; sleep 0.1; {COMMIT}")
            claude.prompt("third request")
            claude.write("app.py", f"third\n{lines}second\n")
            claude.sh("mkdir lib; echo 3 > lib/util.py; sleep 0.1")
            claude.sh(COMMIT)
            claude.prompt("fourth request")
            claude.sh("git switch -qc feature")
            claude.sh(f"sed -i 's/line 9/fourth/' app.py; git rm -q old.py; {COMMIT}")
            claude.write("lib/util.py", "4")
            claude.prompt("fifth request")
            claude.sh(f"git mv lib/util.py lib/tools.py; sleep 0.1; {COMMIT}")
            claude.write("new.py", "5")

            state = carry_out(backout, "undo", "--to", "3")
        finally:
            server.kill()

    assert state["turns"] == [3, 4, 5]
    assert {each["label"] for each in state["unticked"]} == {"edited dev.log"}
    assert {each.name for each in here.iterdir()} == {
        *(".git", ".gitignore", "dev.log", "app.py", "old.py")
    }
    assert (here / "app.py").read_text() == f"{lines}second\n"
    assert backout.outside("git rev-list --count feature") == "5\n"
