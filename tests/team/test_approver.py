"""An approver who has Temporal's CLI and web UI, and nothing of Backout's."""

import json
from contextlib import ExitStack

import pytest

from tests.support.browser import browser, read
from tests.support.team import foreground_worker

STEPS = [
    {"write": {"path": "retry.py", "content": "RETRIES = 3\n"}},
    {"shell": "sed -i s/1/5/ pay.py"},
    {"remove": {"path": "legacy.py"}},
]
ORIGINAL = {"pay.py": "timeout = 1\n", "legacy.py": "old\n"}


def files(product):
    return {path.name: path.read_text() for path in (product.workspace / "app").iterdir()}


@pytest.mark.parametrize("with_ui", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_two_workers_and_a_rollback_across_a_restart(cluster, machine, with_ui):
    homes = {f"{name}-{with_ui}": machine() for name in ("east", "west")}
    (east, mine), (west, other) = homes.items()
    rollback = f"{east}-rollback-1"
    url = f"{cluster.ui}/namespaces/default/workflows/{rollback}"

    with ExitStack() as running:
        page = running.enter_context(browser()) if with_ui else None

        def start(product, *options):
            where = ("--address", cluster.address, "--accept-tasks", product.workspace)
            return running.enter_context(foreground_worker(product, *where, *options))

        workers = {}
        for queue, product in homes.items():
            (product.workspace / "app").mkdir()
            for name, content in ORIGINAL.items():
                (product.workspace / "app" / name).write_text(content)
            workers[queue] = start(product, "--task-queue", queue)
            task = json.dumps({"workspace": "app", "owner": "release-captain", "steps": STEPS})
            where = ("--type", "Task", "--task-queue", queue, "-w", queue)
            cluster("workflow", "start", *where, "--input", task)
        changed = {"retry.py": "RETRIES = 3\n", "pay.py": "timeout = 5\n"}
        for task in homes:
            cluster("workflow", "result", "-w", task)
        assert files(mine) == files(other) == changed

        where = ("--type", "Rollback", "--task-queue", east, "-w", rollback)
        cluster("workflow", "start", *where, "--input", json.dumps({"task": east}))
        offered = cluster.until(rollback, phase="selecting")["items"]
        cluster.signal(rollback, "select", {"items": [item["item"] for item in offered]})
        plan = cluster.until(rollback, phase="confirming")["plan"]
        if page:
            undos = "delete retry.py", "restore pay.py", "recreate legacy.py"
            read(page, url, plan, *undos, tab="user-metadata")

        workers[east].process.kill()
        workers[east].process.wait()
        cluster.signal(rollback, "confirm", {"plan": plan, "by": "an-intern"})
        cluster.signal(rollback, "confirm", {"plan": plan, "by": "release-captain"})
        assert files(mine) == changed
        start(mine)  # The same volume, which also remembers the queue.

        report = cluster.until(rollback, phase="done")
        assert [item["result"] for item in report["items"]] == ["ok"] * 3
        assert "an-intern" in report["rejected"][0]["reason"]
        assert (files(mine), files(other)) == (ORIGINAL, changed)
        assert cluster.state(west)["state"] == "finished"
        if page:
            rows = (
                "1.1\tcreated retry.py\tok",
                "2.1\tedited pay.py\tok",
                "3.1\tdeleted legacy.py\tok",
            )
            read(page, url, "Confirmed by release-captain", *rows, tab="user-metadata")


@pytest.mark.slow
def test_an_open_task_is_steered_by_signals_alone(cluster, machine):
    product = machine()
    options = ("--address", cluster.address, "--task-queue", "steered")
    with foreground_worker(product, *options, "--accept-tasks", product.workspace):
        steps = [STEPS[0], {"shell": "touch mailed", "irreversible": "sends mail"}]
        where = ("--type", "Task", "--task-queue", "steered", "-w", "steered")
        cluster("workflow", "start", *where, "--input", json.dumps({"steps": steps}))
        cluster.until("steered", next_step=3)
        cluster.signal("steered", "abort")
        cluster.until("steered", state="aborted", open={})
        cluster.signal("steered", "rollback", {"filter": "all"})
        plan = cluster.until("steered-rollback-1", phase="confirming")["plan"]
        waiting = cluster("workflow", "list", "--query", "BackoutPhase = 'waiting'").stdout
        cluster.signal("steered-rollback-1", "confirm", {"plan": plan, "by": "ana"})
        cluster.until("steered-rollback-1", phase="done")
    assert "steered-rollback-1" in waiting
    assert list(product.workspace.iterdir()) == []
