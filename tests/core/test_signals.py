"""An approver who has only Temporal's CLI."""

import json
import sys

import pytest
import yaml
from aiosmtpd.controller import Controller

from tests.support.isolation import eventually, free_port
from tests.support.trees import tree

pytestmark = pytest.mark.slow


@pytest.fixture
def inbox():
    class Inbox(list):
        async def handle_DATA(self, server, session, envelope):
            self.append(envelope.content)
            return "250 OK"

    mails = Inbox()
    server = Controller(mails, hostname="127.0.0.1", port=free_port(), ready_timeout=60)
    server.start()
    yield server.port, mails
    server.stop()


def signal(backout, workflow, name, *inputs):
    given = [word for each in inputs for word in ("--input", json.dumps(each))]
    backout.temporal("workflow", "signal", "-w", workflow, "--name", name, *given)


def state(backout, workflow, **expected):
    """Wait until the query shows the expected fields, with every signal dealt with."""

    def ready():
        shown = backout.temporal(
            "workflow", "query", "-w", workflow, "--name", "state", "-o", "json", expect=None
        )
        now = json.loads(shown)["queryResult"][0] if shown.strip() else {"busy": True}
        return not now["busy"] and all(now[key] == value for key, value in expected.items()) and now

    return eventually(ready, f"{workflow} to show {expected}")


def test_one_change_of_an_aborted_task_is_undone_with_signals_alone(backout, inbox):
    port, mails = inbox
    backout.outside("echo old > one; echo old > two; echo old > three")
    server = f"smtplib.SMTP('127.0.0.1', {port}, 'test')"
    mail = f"import smtplib; {server}.sendmail('a@example.com', 'b@example.com', 'hi')"
    steps = [
        {"write": {"path": "one", "content": "new\n"}},
        {"edit": {"path": "two", "old": "old", "new": "new"}},
        {"shell": "sed -i s/old/new/ three"},
        {"shell": f'{sys.executable} -c "{mail}" && sleep 200', "irreversible": "sends mail"},
        {"remove": {"path": "one"}},
    ]
    file = backout.workspace.parent / "task.yaml"
    file.write_text(yaml.safe_dump({"workspace": "workspace", "steps": steps}))
    task = backout("submit", file).stdout.strip()

    assert backout.waiting_step()["step"] == 4
    assert mails == []
    signal(backout, task, "approve", {"step": 4, "by": "sam"})
    eventually(lambda: mails, "the mail")
    signal(backout, task, "abort")
    state(backout, task, state="aborted", open={})
    log = backout("log").stdout
    assert "cut short by abort" in log and "never ran  remove one" in log

    rollback = f"{task}-rollback-1"
    signal(backout, task, "rollback")
    state(backout, rollback, phase="selecting")
    waiting = ("workflow", "list", "--query", "BackoutPhase = 'waiting'")
    eventually(lambda: rollback in backout.temporal(*waiting), "the search attribute")
    signal(backout, rollback, "select", {"items": ["2"], "force": []})
    digest = state(backout, rollback, phase="confirming")["plan"]
    assert (backout.workspace / "two").read_text() == "new\n"
    signal(backout, rollback, "confirm", {"plan": digest, "by": "sam"})
    report = {item["item"]: item for item in state(backout, rollback, phase="done")["items"]}

    files = {name: content for name, (_, content) in tree(backout.workspace).items()}
    assert files == {"one": b"new\n", "two": b"old\n", "three": b"new\n"}
    assert len(mails) == 1
    assert report["2.1"]["result"] == "ok"
    assert (report["4.1"]["reversibility"], report["4.1"]["result"]) == ("irreversible", None)


def test_only_a_confirmation_of_the_current_plan_undoes_anything(backout):
    backout.sh("echo 1 > a")
    backout.sh("echo 1 > b")
    task, after = backout.json("log")["task"], tree(backout.workspace)
    other = backout.json("rollback", "all")
    signal(backout, task, "rollback", {"filter": "all"})
    rollback = f"{task}-rollback-2"
    first = state(backout, rollback, phase="confirming")["plan"]
    signal(backout, rollback, "select", {"items": ["2"]})
    current = state(backout, rollback, selected=1)["plan"]
    good = {"plan": current, "by": "sam"}
    bad = [
        ("confirm", [], "plan: this key is required"),
        ("confirm", [good, good], "one --input, not 2"),
        ("confirm", [{"plan": current}], "by: this key is required"),
        ("confirm", [current], "one JSON object"),
        ("confirm", [{**good, "yes": True}], "yes: unknown key"),
        ("confirm", [{"plan": first, "by": "sam"}], "not the current plan"),
        ("confirm", [{"plan": other["plan"], "by": "sam"}], "not the current plan"),
        ("Confirm", [good], "no such signal"),
        ("select", [{"items": "1"}], "items:"),
        ("select", [{"items": [1.1]}], "put it in quotes"),
        ("select", [{"items": ["9"]}], '"9" is not'),
    ]
    for name, inputs, _ in bad:
        signal(backout, rollback, name, *inputs)
    now = state(backout, rollback, rejections=len(bad))
    for (name, _, reason), rejected in zip(bad, now["rejected"], strict=True):
        assert rejected["signal"] == name and reason in rejected["reason"]
    assert "no such signal" in backout.temporal("workflow", "describe", "-w", rollback)
    assert "current plan" in backout("confirm", rollback, "--plan", first, expect=3).stderr
    assert (now["phase"], now["plan"], tree(backout.workspace)) == ("confirming", current, after)

    signal(backout, rollback, "confirm", good)
    assert backout.json("show", rollback, "--wait")["confirmed_by"] == ["sam"]
    assert list(tree(backout.workspace)) == ["a"]
    backout("confirm", rollback, "--plan", current, expect=3)


def test_bad_signals_leave_a_task_usable(backout):
    backout.sh("touch a")
    task = backout.json("log")["task"]
    waiting = backout.spawn("run", "--irreversible", "test", "--", "touch", "b")
    backout.waiting_step()
    good = {"step": 2, "by": "sam"}
    bad = [
        ("approve", []),
        ("approve", [good, good]),
        ("approve", [{"step": "2", "by": "sam"}]),
        ("approve", [{"step": 1, "by": "sam"}]),
        ("aprove", [good]),
        ("rollback", ["all"]),
        ("keep", [{"items": ["7"]}]),
    ]
    for name, inputs in bad:
        signal(backout, task, name, *inputs)
    now = state(backout, task, rejections=len(bad))
    assert [each["signal"] for each in now["rejected"]] == [name for name, _ in bad]
    assert not (backout.workspace / "b").exists()

    signal(backout, task, "approve", good)
    assert "backout approve 2" in waiting.communicate()[1]
    assert (backout.workspace / "b").exists()
    signal(backout, task, "approve", good)
    state(backout, task, rejections=len(bad) + 1)
    signal(backout, task, "keep", {"items": ["1"]})
    state(backout, task)
    backout.rollback("all")
    assert list(tree(backout.workspace)) == ["a"]


@pytest.mark.parametrize("ending", ["finish", "terminate"])
def test_a_closed_task_is_reopened_for_keep_and_rollback(backout, ending):
    backout.sh("touch a")
    backout.sh("touch b")
    task = backout.json("log")["task"]
    backout("finish") if ending == "finish" else backout.temporal(
        "workflow", "terminate", "-w", task
    )
    backout("keep", "1")
    start = (
        "workflow",
        "start",
        "--type",
        "Rollback",
        "--task-queue",
        backout.json("status")["task_queue"],
    )
    backout.temporal(
        *start, "-w", f"{task}-by-hand", "--input", json.dumps({"task": task, "filter": "all"})
    )
    digest = state(backout, f"{task}-by-hand", phase="confirming")["plan"]
    backout("confirm", f"{task}-by-hand", "--plan", digest)

    assert list(tree(backout.workspace)) == ["a"]
    log = backout.json("log")
    assert log["state"] == ("finished" if ending == "finish" else "aborted")
    assert [[c["state"] for c in step["changes"]] for step in log["steps"]] == [
        ["kept"],
        ["undone"],
        ["applied"],
    ]
    backout("run", "--task", task, "--", "touch", "late", expect=125)

    backout.temporal(*start, "-w", f"{task}-no-input")
    assert "The input is like" in state(backout, f"{task}-no-input", phase="refused")["detail"]


def test_nobody_answering_means_no(own_backout):
    own_backout.home.mkdir()
    settings = "gate_timeout_seconds = 1\nrollback_timeout_seconds = 1\n"
    (own_backout.home / "settings.toml").write_text(settings)
    own_backout.sh("touch a")
    denied = own_backout("run", "--irreversible", "test", "--", "touch", "b", expect=125)
    assert "nobody answered in time" in denied.stderr
    own_backout("rollback", "all")
    rollback = f"{own_backout.json('log')['task']}-rollback-1"
    assert own_backout.json("show", rollback, "--wait")["phase"] == "cancelled"
    assert list(tree(own_backout.workspace)) == ["a"]


def test_a_forged_task_step_or_change_runs_nothing(backout):
    backout.sh("touch a")
    task, queue = backout.json("log")["task"], backout.json("status")["task_queue"]
    (backout.workspace / "precious").write_text("1")
    before = tree(backout.workspace)
    start = ("workflow", "start", "--type", "Task", "--task-queue", queue, "-w")

    forged = {"workspace": str(backout.workspace), "steps": [{"shell": "rm precious"}]}
    backout.temporal(*start, f"{task}-forged", "--input", json.dumps(forged))
    assert "--accept-tasks" in backout.temporal(
        "workflow", "result", "-w", f"{task}-forged", expect=None
    )
    resumed = {"resume": {"header": forged, "submitted": True, "planned": ["rm precious"]}}
    backout.temporal(*start, f"{task}-resumed", "--input", json.dumps(resumed))
    state(backout, f"{task}-resumed", state="aborted")

    begin = json.dumps({"ticket": "made-up", "summary": "rm precious"})
    backout.temporal(
        "workflow", "update", "execute", "-w", task, "--name", "begin", "--input", begin
    )
    change = {**backout.changes()[0], "item": "1.2", "id": f"file:{backout.workspace}/precious"}
    signal(backout, task, "_record", {"step": 1, "call": "x", "summary": "x", "changes": [change]})
    (item,) = [
        each for each in backout.rollback("--item", "1.2", expect=1)["items"] if each["selected"]
    ]
    assert "no record of 1.2" in item["detail"]
    assert "holds no ticket" in backout.json("log")["steps"][1]["detail"]
    assert tree(backout.workspace) == before
