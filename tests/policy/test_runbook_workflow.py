"""A run is a workflow: it outlives its terminal and its worker, and signals answer it."""

import json
import os
import signal
from pathlib import Path

import pytest
import yaml
from temporalio.client import WorkflowHistory
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.worker import Replayer

from backout.worker.main import workflow_runner
from backout.workflows.runbook import RunbookWorkflow
from tests.policy.test_runbooks import Run
from tests.support.isolation import eventually
from tests.support.keys import approvers, new_key
from tests.support.tools import need

SAVED = Path(__file__).parents[1] / "compatibility/saved"
SLOW = (
    "echo slow >> ran; echo $PPID > ../shell; echo before-$((1+1))\n"
    "until [ -e ../go ]; do sleep 0.1; done; echo after"
)
STEPS = [
    {"name": "Slow", "class": "write", "dry_run": "echo dry-$((1+1)) hunter2", "run": SLOW},
    {"name": "Pay", "class": "spend", "run": 'echo "pay $API_TOKEN" >> ran', "check": "true"},
    {"name": "Last", "class": "destructive", "run": "echo last >> ran"},
]


@pytest.fixture
def started(own_backout):
    """Starts `backout runbook …` on a terminal, in a home that trusts the runbook `crash`."""
    own_backout.env = own_backout.using(need("openssh")).env
    runbook = {"name": "crash", "pre_approved": ["write"], "steps": STEPS}
    (own_backout.workspace / "crash.yaml").write_text(yaml.safe_dump(runbook))
    digest = own_backout.json("runbook", "show", "crash.yaml")["hash"]
    own_backout.forked("runbook", "trust", "crash.yaml", "--hash", digest)
    terminals = []

    def start(*args):
        terminals.append(Run(own_backout.using(API_TOKEN="swordfish"), *args))
        return terminals[-1]

    yield start
    (own_backout.workspace.parent / "go").touch()
    for each in terminals:
        each.child.close(force=True)


def send(backout, workflow, name, given):
    backout.temporal("workflow", "signal", "-w", workflow, "--name", name, "--input", given)


def waiting(backout, text):
    def found():
        newest = backout.json("runbook", "runs")[0]
        return text in newest["detail"] and newest

    return eventually(found, text)


def memo(backout, workflow, text):
    eventually(lambda: text in backout.temporal("workflow", "describe", "-w", workflow), text)


@pytest.mark.slow
def test_a_run_outlives_its_terminal_and_its_worker(own_backout, started):
    backout, ran = own_backout, own_backout.workspace / "ran"
    first = started("run", "crash")
    first.asks("Carry out 3 steps")
    plan = waiting(backout, "the plan waits")
    task, workflow = plan["id"], plan["workflow"]
    assert plan["step"] == 0
    send(backout, task, "approve", '{"step": "soon"}')
    send(backout, workflow, "approve", "[1]")
    memo(backout, task, "Its --input is one JSON object")
    memo(backout, workflow, f"send approve or deny to the workflow {task}")
    send(backout, task, "approve", json.dumps({"step": plan["step"], "by": "sam"}))
    first.child.expect("approved by sam(?s:.*)before-2")

    first.child.kill(signal.SIGKILL)
    backout.kill("worker")
    (backout.workspace.parent / "go").touch()
    backout("up")
    waiting(backout, "needs API_TOKEN again")
    assert ran.read_text() == "slow\n"

    second = started("resume")
    shown = second.answer("it is a spend step", "y\r")
    assert all(word in shown for word in ("dry-2", "before-2\r\nafter"))
    second.asks("it is a destructive step")
    backout.kill("worker")
    backout("approve", waiting(backout, "step 3")["step"], "--task", task, "--by", "kim")
    assert second.ends(0) == task
    assert ran.read_text() == "slow\npay swordfish\nlast\n"

    record = backout.json("record", "operations")
    assert [step["result"] for step in record["steps"]] == ["ok"] * 3
    assert all(rule["held"] for rule in record["rules"])
    assert record["steps"][2]["approval"]["by"] == ["kim"]
    history = backout.using(BACKOUT_TASK=task).history_and_logs(workflow)
    assert "swordfish" not in history and "hunter2" not in history

    for forged in (workflow, "made-up-run"):
        queue = backout.json("status")["task_queue"]
        start = ("--type", "Runbook", "-t", queue, "-w", forged, "--input", json.dumps(STEPS))
        said = backout.temporal("workflow", "execute", *start, expect=1)
        assert "only runbooks that were started in its own home" in said
    assert ran.read_text() == "slow\npay swordfish\nlast\n"


@pytest.mark.slow
def test_a_run_needs_a_signed_yes_in_time_and_never_repeats_a_lost_command(own_backout, started):
    backout, ran = own_backout, own_backout.workspace / "ran"
    settings = backout.home / "settings.toml"
    settings.write_text("gate_timeout_seconds = 1\n")
    unanswered = started("run", "crash")
    unanswered.ends(0)
    assert "nobody answered in time" in unanswered.child.before and not ran.exists()
    key = new_key(backout.workspace.parent / "key")
    settings.write_text(approvers(sam=key))

    terminated = started("run", "crash", "--by", "sam")
    terminated.answer("Carry out", "y\r")
    terminated.child.expect("Give --key a file")
    terminated.asks("Carry out")
    backout.temporal("workflow", "terminate", "-w", waiting(backout, "the plan")["workflow"])
    terminated.ends(1)
    assert "its workflow ended" in terminated.child.before and not ran.exists()

    cut = started("run", "crash", "--by", "sam", "--key", key)
    cut.answer("Carry out", "y\r")
    cut.child.expect("before-2")
    worker = backout.json("status")["pids"]["worker"]
    os.kill(worker, signal.SIGKILL)
    os.kill(int((backout.workspace.parent / "shell").read_text()), signal.SIGKILL)
    record = backout.json("record", "operations", cut.ends(1))
    assert [step["result"] for step in record["steps"]] == ["in_doubt", "not_run", "not_run"]
    assert ran.read_text() == "slow\n"
    timeline = backout.json("record", "incident")["timeline"]
    assert [each["by"] for each in timeline if each["signed_with"]] == ["sam"]


@pytest.mark.slow
def test_a_run_whose_workflow_is_terminated_is_closed_with_no_terminal(own_backout, started):
    backout = own_backout
    (backout.workspace.parent / "go").touch()
    run = started("run", "crash")
    run.answer("Carry out", "y\r")
    run.asks("it is a spend step")
    run.child.kill(signal.SIGKILL)
    backout.temporal("workflow", "terminate", "-w", waiting(backout, "step 2")["workflow"])

    ended = waiting(backout, "step 2 (Pay): its workflow ended")
    log = ("log", "--task", ended["id"])
    eventually(lambda: "the runbook ended" in str(backout.json(*log)["notes"]), "its last remark")
    record = backout.json("record", "operations", ended["id"])
    assert (ended["state"], record["outcome"]) == ("failed", "failed")
    assert [step["result"] for step in record["steps"]] == ["ok", "not_run", "not_run"]
    assert backout.json(*log)["state"] == "aborted"


@pytest.mark.slow
def test_runs_that_are_stopped_while_no_worker_runs_end_as_they_were(own_backout, started):
    backout = own_backout
    asking = started("run", "crash")
    asking.asks("Carry out")
    busy = started("run", "crash")
    busy.answer("Carry out", "y\r")
    busy.child.expect("before-2")
    cancelled, terminated = backout.json("runbook", "runs")
    for each in (asking, busy):
        each.child.kill(signal.SIGKILL)
    backout.kill("worker")
    (backout.workspace.parent / "go").touch()
    eventually(lambda: list(backout.home.rglob("runbook.*/code")), "the command's end")
    backout.temporal("workflow", "terminate", "-w", terminated["workflow"])
    send(backout, cancelled["workflow"], "cancel", "{}")
    backout("up")

    def ended(run):
        record = backout.json("record", "operations", run["id"])
        return record["ended"] and record

    assert eventually(lambda: ended(terminated), "its end")["outcome"] == "failed"
    record = eventually(lambda: ended(cancelled), "its end")
    assert (record["outcome"], record["steps"][0]["result"]) == ("cancelled", "ok")
    assert record["detail"] in (
        "after step 1 (Slow), the run was interrupted",
        "step 2 (Pay) was interrupted",  # It may get as far as that question.
    )


async def test_saved_histories_replay():
    replayer = Replayer(
        workflows=[RunbookWorkflow],
        data_converter=pydantic_data_converter,
        workflow_runner=workflow_runner(),
    )
    paths = list(SAVED.glob("runbook-*.json"))
    assert paths
    for path in paths:
        await replayer.replay_workflow(WorkflowHistory.from_json(path.stem, path.read_text()))
