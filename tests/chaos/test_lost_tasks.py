"""A task whose workflow ends behind Backout's back, or whose history or records are lost."""

import json
import subprocess
from contextlib import contextmanager

import pytest

from backout import connect_sync
from tests.agents.driver import Conversation, context, install
from tests.agents.test_gates import attempt
from tests.api.test_mcp import connected
from tests.maintenance.conftest import sql
from tests.support.isolation import eventually
from tests.support.team import within
from tests.support.trees import tree

pytestmark = pytest.mark.slow

LIMITS = "block: [locked]\n"


def end(backout, task, how="terminate"):
    """Only a run that is started by hand, under the task's id, can fail or time out."""
    if how in ("fail", "time out"):
        start = ("start", "--type", "Task", "--id-conflict-policy", "TerminateExisting", "-w", task)
        queue = backout.json("status")["task_queue"]
        where = [queue] if how == "fail" else ["nobody", "--execution-timeout", "1s"]
        backout.temporal("workflow", *start, "--task-queue", *where)
    else:
        backout.temporal("workflow", how, "-w", task)

    def is_over():
        shown = backout.temporal("workflow", "describe", "-w", task, "-o", "json", expect=None)
        return not shown if how == "delete" else "STATUS_RUNNING" not in shown

    if how != "terminate":
        eventually(is_over, f"the {how}", timeout=200)


def lose_history(backout):
    """What `doctor` advises for a damaged temporal.db."""
    backout("down")
    (aside := backout.home.with_name("aside")).mkdir()
    for path in backout.home.glob("temporal.db*"):
        path.rename(aside / path.name)


def task_of(backout):
    return backout.json("log")["task"]


def conversation(backout):
    install(backout, "claude-code")
    return Conversation(backout, "claude-code").started()


@pytest.mark.parametrize("how", ["terminate", "cancel", "fail", "time out", "delete"])
def test_run_goes_on_in_a_new_task_and_the_old_one_can_be_rolled_back(backout, how):
    backout.sh("touch old")
    old = task_of(backout)
    end(backout, old, how)
    backout.sh("touch new")
    assert task_of(backout) != old
    backout.rollback("all", "--task", old)
    assert list(tree(backout.workspace)) == ["new"]
    assert backout.json("log", "--task", old)["state"] == "aborted"


def test_a_lost_history_stops_no_agent_and_forgets_no_keep_abort_or_quality_block(own_backout):
    backout = own_backout
    claude, stopped = conversation(backout), conversation(backout)
    claude.write("by-claude", "")
    stopped.write("by-stopped", "")
    stopped.api(lambda task: task.abort())
    old = backout("start").stdout.strip()
    backout.sh("touch kept")
    backout.sh("touch unwanted")
    backout("keep", "1")
    backout("quality", "block", "--reason", "tests fail", "--task", claude.task)
    lose_history(backout)

    backout.sh("touch new")
    assert task_of(backout) != old
    claude.write("later", "")
    assert task_of(backout) == f"{claude.task}.2"
    assert "a person aborted" in attempt(stopped, "touch more")
    assert (
        "tests fail" in backout.json("rollback", "all", "--task", claude.task, expect=3)["detail"]
    )
    backout.rollback("all", "--task", old)
    assert set(tree(backout.workspace)) == {"by-claude", "by-stopped", "kept", "new", "later"}
    log = backout.json("log", "--task", old)
    assert (log["state"], log["reason"]) == ("aborted", "its history is gone")


def test_a_keep_that_a_reset_cuts_out_of_history_stands(backout):
    backout.sh("touch kept")
    backout.sh("touch unwanted")
    backout("keep", "1")
    cut = ("--type", "FirstWorkflowTask", "--reapply-exclude", "All", "--reason", "test")
    backout.temporal("workflow", "reset", "-w", task_of(backout), *cut)
    backout.rollback("all")
    assert list(tree(backout.workspace)) == ["kept"]


def test_a_step_that_is_kept_after_its_worker_died_stays(own_backout):
    release = own_backout.workspace.parent / "release"
    script = f"touch kept; until [ -e {release} ]; do sleep 0.1; done"
    with own_backout.spawn("run", "--", "sh", "-c", script) as running:
        eventually((own_backout.workspace / "kept").exists)
        own_backout.kill("worker")
        release.touch()
        assert running.wait() == 0
    assert own_backout("keep", "1").stdout == "Kept 1.\n"
    own_backout.sh("touch unwanted")
    own_backout.rollback("all")
    assert list(tree(own_backout.workspace)) == ["kept"]


def test_a_step_that_is_kept_while_it_runs_is_kept_whole(backout):
    release = backout.workspace.parent / "release"
    script = f"touch a; until [ -e {release} ]; do sleep 0.1; done; touch b"
    with backout.spawn("run", "--", "sh", "-c", script):
        try:
            eventually((backout.workspace / "a").exists)
            backout("keep", "1")
            assert "is not a step" in backout("keep", "2", expect=2).stderr
        finally:
            release.touch()
    backout.sh("touch unwanted")
    backout.rollback("all")
    assert set(tree(backout.workspace)) == {"a", "b"}


def test_a_conversation_goes_on_and_the_step_that_it_left_open_is_closed(backout):
    claude = conversation(backout)
    claude.begin("touch left-open")
    backout.outside("touch left-open")
    end(backout, claude.task)
    claude.write("new", "")
    claude.prompt("the next request")
    (step,) = claude.ledger().steps
    assert (step.state, [c.label for c in step.changes]) == ("in_doubt", ["created left-open"])
    claude.sh("touch newer")
    assert [(c["label"], c["doubtful"]) for c in backout.changes()] == [
        ("created new", False),
        ("created newer", False),
    ]


def test_a_shim_outside_any_step_goes_on_in_a_new_task(backout, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/gcloud").write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/calls\n')
    (tmp_path / "bin/gcloud").chmod(0o755)
    backout = backout.using(tmp_path)
    path = backout.sh("echo $PATH").stdout.strip()
    end(backout, old := task_of(backout))
    command, env = ["gcloud", "app", "services", "set-traffic"], {**backout.env, "PATH": path}
    subprocess.run(command, env=env, cwd=backout.workspace, check=True)
    assert "app services set-traffic" in (tmp_path / "calls").read_text()
    log = backout.json("log")
    assert log["task"] != old and log["steps"][0]["summary"].endswith("(unattributed)")


async def test_an_mcp_client_goes_on_in_a_new_task(backout):
    async with connected(backout) as agent:
        old = (await agent.call("write", path="old", content=""))["task"]
        end(backout, old)
        assert (await agent.call("write", path="new", content=""))["task"] != old
    assert set(tree(backout.workspace)) == {"old", "new"}


def test_the_new_task_has_the_lost_ones_limits_and_owner(backout, tmp_path):
    (tmp_path / "spec.yaml").write_text("owner: captain\nblock_commands: [touch forbidden]\n")
    old = backout("start", "--spec", tmp_path / "spec.yaml", "--workspace", ".").stdout.strip()
    backout.sh("true")
    end(backout, old)
    backout.sh("touch forbidden", expect=125)
    log = backout.json("log")
    assert log["task"] != old and log["header"]["owner"] == "captain"
    assert tree(backout.workspace) == {}


@pytest.mark.parametrize("way_out", ["approve", "rollback"])
def test_termination_is_no_way_round_a_hold(backout, way_out):
    (backout.workspace / ".backout.yaml").write_text(LIMITS)
    claude = conversation(backout)
    assert "broke the task's limits" in context(claude.sh("touch locked"))
    end(backout, claude.task)
    backout("quality", "pass")  # It reopens the task and closes it again.
    assert f"backout approve 1 --task {claude.task}" in attempt(claude, "touch more")
    assert f"backout approve 1 --task {claude.task}" in backout.sh("touch more", expect=125).stderr
    assert not (backout.workspace / "more").exists()
    backout("approve", "1") if way_out == "approve" else backout.rollback("--item", "1")
    assert attempt(claude, "true") is None
    backout.sh("touch more")


def test_a_step_that_breaks_the_limits_after_its_task_was_lost_holds_the_conversation(backout):
    (backout.workspace / ".backout.yaml").write_text(LIMITS)
    claude = conversation(backout)
    slow = claude.begin("touch locked")
    end(backout, claude.task)
    claude.write("new", "")
    backout.outside("touch locked")
    claude.end(slow)
    assert f"backout approve 1 --task {claude.task}" in attempt(claude, "touch more")


@pytest.mark.parametrize("order", ["abort terminate", "terminate abort"])
def test_termination_is_no_way_round_an_abort(backout, order):
    claude = conversation(backout)
    claude.write("first", "")
    for each in order.split():
        backout("abort") if each == "abort" else end(backout, claude.task)
    assert "a person aborted" in attempt(claude, "touch more")
    assert "backout start" in backout.sh("touch more", expect=125).stderr
    backout("finish")
    backout.sh("touch more")
    assert "a person aborted" in attempt(claude, "touch more")


def test_a_terminated_task_that_is_reset_takes_steps_again(backout):
    backout.sh("touch a")
    end(backout, task := task_of(backout))
    backout("run", "--task", task, "--", "true", expect=125)
    backout.temporal("workflow", "reset", "-w", task, "--type", "LastWorkflowTask", "--reason", "x")
    backout.sh("touch b")
    assert [change["label"] for change in backout.changes()] == ["created a", "created b"]


def test_neither_a_gate_nor_a_caller_waits_for_a_terminated_task(backout, tmp_path):
    steps = [{"shell": "touch a"}, {"shell": "touch b", "irreversible": "test"}]
    (tmp_path / "task.json").write_text(json.dumps({"workspace": "workspace", "steps": steps}))
    with backout.spawn("submit", tmp_path / "task.json", "--wait") as submitted:
        try:
            backout.waiting_step()
            end(backout, task_of(backout))
            assert "terminated" in submitted.communicate(timeout=90)[1]
        finally:
            submitted.kill()
    eventually(lambda: backout.json("log")["steps"][1]["state"] == "denied", "the gate to close")
    backout.rollback("all")
    assert tree(backout.workspace) == {}


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE tasks SET body = x'00' WHERE id = ?",
        "UPDATE steps SET body = x'00' WHERE task = ? AND closed IS NULL",
        "UPDATE notes SET body = x'00' WHERE key = 'conversation:' || ?",
    ],
    ids=["task", "open step", "conversation"],
)
def test_a_damaged_record_stops_no_agent(own_backout, damage):
    claude = conversation(own_backout)
    claude.begin("sleep 100")
    sql(own_backout.home, damage, claude.task)
    claude.write("by-claude", "")
    own_backout.sh("touch by-run")
    labels = [change["label"] for change in own_backout.changes()]
    assert labels == ["created by-claude", "created by-run"]


SLOW_TO_UNDO = """
import pathlib, time, backout

class Mark(backout.Action, name="mark", reversibility="exact"):
    path: str

    def locate(self):
        return self.path

    def run(self):
        pathlib.Path(self.path).write_text("x")

    def read(self, id):
        return pathlib.Path(id).read_text()

    def restore(self, id, state):
        pathlib.Path(f"{id}.undoing").touch()
        while not pathlib.Path(f"{id}.release").exists():
            time.sleep(0.1)
        pathlib.Path(id).write_text(state)
"""


@contextmanager
def undoing(backout, folder):
    """A rollback of steps 1 and 2, which stays in the middle of 2.1 until the block ends."""
    (folder / "marking.py").write_text(SLOW_TO_UNDO)
    (folder / "mark").write_text("")
    backout.home.mkdir(0o700, exist_ok=True)
    (backout.home / "settings.toml").write_text(f'plugins = ["{folder}/marking.py"]')
    with within(backout), connect_sync() as client:
        task = client.start()
        task.write("a", "")
        task.action("mark", path=str(folder / "mark"))
        task.write("b", "")
        rollback = task.rollback(items=["1-2"])
        try:
            rollback.confirm(rollback.state().plan, "ana")
            eventually((folder / "mark.undoing").exists)
            yield rollback.id
        finally:
            (folder / "mark.release").touch()


def test_a_keep_is_not_acknowledged_for_what_a_rollback_is_about_to_undo(own_backout, tmp_path):
    with undoing(own_backout, tmp_path) as rollback:
        assert "already undoing 1.1" in own_backout("keep", "1", expect=2).stderr
        own_backout("keep", "3")
    own_backout("show", rollback, "--wait")
    states = [change["state"] for change in own_backout.changes()[:3]]
    assert (states, list(tree(own_backout.workspace))) == (["undone", "undone", "kept"], ["b"])


@pytest.mark.parametrize("accident", ["terminated", "history lost", "record damaged"])
def test_no_step_waits_for_a_rollback_that_will_never_end(own_backout, tmp_path, accident):
    with undoing(own_backout, tmp_path) as rollback:
        task = task_of(own_backout)
        if accident == "history lost":
            own_backout.kill("worker")
            lose_history(own_backout)
        else:
            if accident == "record damaged":
                sql(own_backout.home, "UPDATE rollbacks SET body = x'00'")
            end(own_backout, rollback)
    own_backout.sh("touch later")
    assert own_backout.json("log", "--task", task)["steps"][3]["state"] == "in_doubt"
    own_backout.rollback("--task", task, "--item", "3")
    assert {"later", "b"} & set(tree(own_backout.workspace)) == {"later"}
