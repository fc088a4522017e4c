"""The commands, their JSON and their exit codes."""

import json
import os
import signal
import sqlite3
import stat
import sys
from contextlib import closing

import pytest

from tests.support.isolation import eventually
from tests.support.product import BACKOUT
from tests.support.trees import tree


def test_run_keeps_the_callers_streams_environment_and_exit_code(backout):
    script = 'read line; echo "$line $MINE"; echo err >&2; exit 7'
    done = backout.using(MINE="yes")("run", "--", "sh", "-c", script, stdin="in\n", expect=7)
    assert (done.stdout, done.stderr) == ("in yes\n", "err\n")
    assert "no-such-program" in backout("run", "no-such-program", expect=127).stderr
    assert "no task" in backout("run", "--task", "nope", "--", "touch", "a", expect=125).stderr
    assert tree(backout.workspace) == {}


def test_a_signal_for_run_reaches_the_command(backout):
    running = backout.spawn("run", "--", "sh", "-c", "touch began; exec sleep 200")
    eventually((backout.workspace / "began").exists)
    running.terminate()
    assert running.wait() == 128 + signal.SIGTERM
    assert [change["label"] for change in backout.changes()] == ["created began"]


COUNTS_SIGNALS = """
import os, signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM])
if sys.argv[1] == "left":
    os.setpgid(0, 0)
open("began", "w").close()
patience = 90
while got := signal.sigtimedwait([signal.SIGINT, signal.SIGTERM], patience):
    print(got.si_signo, got.si_pid, flush=True)
    patience = 0.6
"""


@pytest.mark.parametrize("group", ["same", "left"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_for_runs_whole_group_reaches_the_command_once(backout, number, group):
    command = ("run", "--", sys.executable, "-c", COUNTS_SIGNALS, group)
    running = backout.spawn(*command, process_group=0)
    eventually((backout.workspace / "began").exists)
    os.killpg(running.pid, number)
    sender = os.getpid() if group == "same" else running.pid
    assert running.communicate(timeout=100)[0] == f"{number} {sender}\n"


def test_abort_interrupts_once_waits_and_blocks_further_steps(backout):
    script = (
        "trap 'echo x >> interrupts; sleep 1; touch cleaned; exit 9' INT; touch began; sleep 200"
    )
    running = backout.spawn("run", "--", "bash", "-c", script)
    eventually((backout.workspace / "began").exists)
    backout("abort")
    backout("abort")
    assert running.wait() == 9
    assert "aborted" in backout.sh("touch late", expect=125).stderr
    assert (backout.workspace / "interrupts").read_text() == "x\n"
    (step,) = backout.json("log")["steps"]
    assert (step["state"], step["interrupted"], len(step["changes"])) == ("failed", True, 3)


@pytest.mark.slow
def test_a_gate_is_denied_or_given_up_and_nothing_runs(backout):
    denied = backout.spawn("run", "--irreversible", "test", "--", "touch", "a")
    backout("deny", backout.waiting_step()["step"], "--reason", "not today")
    assert "not today" in denied.communicate()[1] and denied.returncode == 125

    given_up = backout.spawn("run", "--irreversible", "test", "--", "touch", "b")
    backout.waiting_step()
    given_up.kill()
    eventually(lambda: backout.json("log")["steps"][1]["state"] == "denied")
    backout("approve", "2", expect=2)
    assert tree(backout.workspace) == {}


@pytest.mark.slow
def test_steps_and_agents_cannot_approve_or_see_a_digest(backout):
    backout.sh("touch a")
    state = backout.json("rollback", "all")
    confirm = ("confirm", state["rollback"], "--plan", state["plan"])
    assert "inside a step" in backout("run", "--", BACKOUT, *confirm, expect=3).stderr
    agent = backout.using(CLAUDECODE="1")
    agent(*confirm, expect=3)
    agent("approve", "1", expect=3)
    assert state["plan"] not in agent("show", state["rollback"]).stdout
    assert agent.json("rollback", "all")["plan"] is None
    assert (backout.workspace / "a").exists()


def test_a_step_cannot_wait_for_its_own_task_to_finish(backout):
    assert "cannot finish its own task" in backout("run", "--", BACKOUT, "finish", expect=3).stderr


def test_the_json_has_the_documented_shapes_and_filters_narrow_it(backout):
    assert {"address", "namespace", "task_queue", "ui", "pids"} <= backout.json("status").keys()
    backout.sh("touch Alpha beta")
    log = backout.json("log", "created ALPHA")
    assert {"task", "state", "steps"} <= log.keys()
    (change,) = log["steps"][0]["changes"]
    assert {"item", "id", "label", "reverse", "notes", "reversibility", "state"} <= change.keys()
    assert change["id"] == f"file:{backout.workspace}/Alpha"
    assert log["task"] in [task["task"] for task in backout.json("tasks")]

    empty = backout.json("rollback", "infra")
    assert (empty["rollback"], empty["phase"], empty["items"]) == (None, "empty", [])
    offer = backout.json("rollback", "files")
    assert (offer["phase"], offer["plan"], offer["rejected"]) == ("selecting", None, [])
    assert {"selected", "result", "detail", "manual_command"} <= offer["items"][0].keys()
    backout("select", offer["rollback"], "4", expect=2)
    planned = backout.json("select", offer["rollback"], change["id"])
    assert [item["item"] for item in planned["items"] if item["selected"]] == ["1.1"]
    assert backout.json("select", offer["rollback"])["phase"] == "cancelled"
    assert set(tree(backout.workspace)) == {"Alpha", "beta"}


def test_a_conflict_exits_1_with_the_error_and_the_manual_command(backout):
    backout.sh("echo 1 > a; echo 1 > b")
    backout.outside("echo mine > a")
    *_, confirm = backout("rollback", "--item", "1-1").stdout.splitlines()
    report = backout(*confirm.split()[1:], expect=1).stdout
    assert "1 ok, 1 failed" in report
    assert "Kept a copy" in backout.outside(
        report.split("To finish it by hand: ")[1].split("\n")[0]
    )
    assert {p.name: p.read_text() for p in backout.workspace.iterdir()} == {"a.kept": "mine\n"}
    assert "--force 1.1" in report


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["log"], "No task has"),
        (["log", "--task", "nope"], "There is no task nope"),
        (["show", "nope"], "There is no rollback nope"),
        (["start", "--id", "a b"], "cannot be a task id"),
        (["start", "--workspace", "missing"], "is not a folder"),
        (["submit", "missing.yaml"], "Cannot read missing.yaml"),
        (["rollback", "--yes"], "No such option"),
    ],
)
def test_bad_input_exits_2_and_names_the_cause(backout, arguments, complaint):
    assert complaint in backout(*arguments, expect=2).stderr


def test_an_unknown_item_or_a_used_id_is_bad_input(backout):
    task = backout("start").stdout.strip()
    assert "in use" in backout("start", "--id", task, expect=2).stderr
    backout.sh("touch a")
    for arguments in (["rollback", "--item", "2"], ["keep", "1.2"], ["diff", "x"]):
        assert "backout log" in backout(*arguments, expect=2).stderr


def test_users_text_stays_text_and_secrets_stay_out_of_history(backout):
    secrets = ["hunter2-in-env", "hunter2-as-flag", "hunter2-in-file", "hunter2-in-url"]
    (backout.workspace / "[red]x").write_text("\x1b[2Jold\n")
    backout.using(API_TOKEN=secrets[0]).sh(
        f"true {secrets[0]} --password {secrets[1]} pg://me:{secrets[3]}@db; "
        f"touch $'\\e[31mname'; echo new > '[red]x'; cat > .env <<EOF\n{secrets[2]}\nEOF"
    )
    state = backout.json("rollback", "all")
    shown = (
        backout("log").stdout + backout("diff").stdout + backout("show", state["rollback"]).stdout
    )
    assert "\x1b" not in shown and "edited [red]x" in shown and "-\\x1b[2Jold" in shown
    recorded = backout.history_and_logs(state["rollback"])
    assert "--password" in recorded
    assert [secret for secret in secrets if secret in recorded] == []


@pytest.mark.slow
def test_commands_that_start_at_once_share_one_private_server(own_backout):
    racing = [own_backout.spawn("start", "--json") for _ in range(3)]
    started = {json.loads(each.communicate()[0])["task"] for each in racing}
    assert {task["task"] for task in own_backout.json("tasks")} == started
    log = own_backout.home / "server.log"
    assert eventually(lambda: log.read_text().count("Temporal Server:"), "its banner") == 1
    for name in (".", "worker.sock", "temporal.db", "store/store.db"):
        assert stat.S_IMODE((own_backout.home / name).stat().st_mode) & 0o077 == 0, name
    described = own_backout.temporal("operator", "namespace", "describe", "-n", "default")
    assert "876000h" in described

    pids = own_backout.json("status")["pids"]
    os.kill(pids["server"], signal.SIGKILL)
    own_backout.sh("touch a")
    assert own_backout.json("status")["pids"]["worker"] == pids["worker"]
    own_backout("down")
    assert own_backout.json("status")["pids"] == {"worker": None, "server": None}
    assert [change["label"] for change in own_backout.changes()] == ["created a"]


def test_a_first_start_that_fails_leaves_the_task_queue_that_the_next_one_uses(
    own_backout, tmp_path
):
    (fault := tmp_path / "sitecustomize.py").write_text(
        "import sys\nif 'backout.worker' in sys.orig_argv:\n"
        "    from backout.worker import attributes\n    attributes.register = None\n"
    )
    own_backout.env["PYTHONPATH"] = str(tmp_path)
    assert "did not start" in own_backout("up", expect=1).stderr
    published = json.loads((own_backout.home / "server.json").read_text())["task_queue"]
    fault.unlink()
    own_backout("up")
    assert json.loads((own_backout.home / "server.json").read_text())["task_queue"] == published


def test_the_demo_plays_the_approver_and_restores_the_real_files(backout, tmp_path):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    shown = backout.using(TMPDIR=str(scratch), CLAUDECODE="1")("demo").stdout
    assert "plays the approver itself" in shown and "temporal workflow signal" in shown
    (folder,) = scratch.glob("backout-demo-*")
    assert (folder / "prices.csv").read_text() == "tea,4.50\ncake,3.20\n"
    assert (folder / "secrets/.env").exists() and (folder / "CHANGES.md").exists()
    assert (folder / "checkout.py").read_text() == "TIMEOUT = 5\n"
    assert "RETRIES = 3" in (client := (folder / "client.py").read_text())
    assert "VERIFY_TLS = True" in client
    with closing(sqlite3.connect(folder / "shop.db")) as database:
        orders = database.execute("SELECT item FROM orders ORDER BY id").fetchall()
    assert "no rows" in shown and orders == [("tea",), ("cake",), ("test",), ("scones",)]


def test_a_rollback_with_nothing_to_undo_names_a_step_that_still_runs(backout, tmp_path):
    began, may_end = tmp_path / "began", tmp_path / "may-end"
    script = f"touch {began}; until [ -e {may_end} ]; do sleep 0.1; done"
    step = backout.spawn("run", "--", "sh", "-c", script)
    try:
        eventually(began.exists)
        assert "Look again after the end of step 1." in backout("rollback").stdout
    finally:
        may_end.touch()
        step.communicate()


def test_a_report_offers_a_redo_only_if_there_is_one(backout):
    backout.sh("echo 1 > undone; echo 2 > gone")
    backout.outside("rm gone")
    for name, offered in (("gone", False), ("undone", True)):
        report = backout.rollback("--item", name)
        assert report["counts"] == {"ok": 1}
        assert ("Undo this in turn" in backout("show", report["rollback"]).stdout) == offered


@pytest.mark.parametrize(
    ("script", "code", "said"),
    [
        ("$B log >&- <&-", 0, ""),
        ("$B diff 1 >/dev/full", 1, "backout: Cannot write the output: the disk is full."),
        (
            "mkdir d; cd d; rmdir ../d; $B run -- true",
            125,
            "backout: This folder has been deleted.",
        ),
    ],
)
def test_a_closed_or_full_stream_or_a_deleted_folder_is_explained(backout, script, code, said):
    backout.sh("echo a > a")
    shown = backout.using(B=BACKOUT).outside(f"({script}) 2>&1 && echo 0 || echo $?")
    assert shown.startswith(said)
    assert shown.splitlines()[bool(said) :] == [str(code)]


def test_a_mistyped_command_gets_a_suggestion(backout):
    assert "Did you mean 'undo'?" in backout.forked("udno", expect=2).stderr
