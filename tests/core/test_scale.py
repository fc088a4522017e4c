"""Long tasks, large steps, and many at once."""

import asyncio
import json
import os
import signal

import pytest

from backout import Refused
from tests.support.isolation import eventually
from tests.support.trees import changes, confirm, plan, tree, undo

pytestmark = pytest.mark.slow


def runs(backout, task):
    return len(
        json.loads(
            backout.temporal("workflow", "list", "--query", f"WorkflowId = '{task}'", "-o", "json")
        )
    )


@pytest.mark.timeout(900)
def test_a_long_task_crosses_rollovers_and_is_read_with_no_worker(own_backout):
    steps = 500
    writes = [{"write": {"path": f"f{n}", "content": str(n)}} for n in range(1, steps + 1)]
    file = own_backout.workspace.parent / "t.json"
    file.write_text(json.dumps({"workspace": "workspace", "steps": writes}))
    submitting = own_backout.spawn("submit", file, "--wait")
    task = submitting.communicate()[0].strip()
    assert submitting.returncode == 0
    assert runs(own_backout, task) > steps // 200

    def states():
        query = f"BackoutResources = 'file:{own_backout.workspace}' AND BackoutState = 'continued'"
        found = own_backout.temporal("workflow", "list", "--query", query, "-o", "json")
        return len(json.loads(found)) == runs(own_backout, task) - 1

    eventually(states, "each earlier run to be found by what it touched")
    asked = ("workflow", "query", "-w", task, "--name", "__temporal_workflow_metadata")
    assert "[The earlier steps](" in own_backout.temporal(*asked, "-o", "json")

    own_backout.kill("worker", signal.SIGTERM)
    eventually(lambda: own_backout.json("status")["pids"]["worker"] is None)
    address = own_backout.json("status")["address"]
    homeless = own_backout.using(
        BACKOUT_HOME=str(own_backout.home.with_name("none")), BACKOUT_ADDRESS=address
    )
    for reader in (own_backout, homeless):
        ledger = reader.json("log", "--task", task)
        labels = [change["label"] for step in ledger["steps"] for change in step["changes"]]
        assert labels == [f"created f{n}" for n in range(1, steps + 1)]
    assert own_backout.json("status")["pids"]["worker"] is None

    own_backout.rollback("--item", "1")
    assert set(os.listdir(own_backout.workspace)) == {f"f{n}" for n in range(2, steps + 1)}


@pytest.mark.timeout(900)
async def test_one_step_that_changes_very_many_files_is_undone(task, here):
    files = 5000
    paths = [here / f"d{n % 50}" / f"f{n}" for n in range(files)]
    for path in paths:
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"old {path.name}")
    before = tree(here)
    async with task.step("rewrite everything"):
        for number, path in enumerate(paths):
            path.write_text("new") if number % 2 else path.unlink()
    assert len(await changes(task)) == files
    report = await undo(task)
    assert (report.counts, len(report.items)) == ({"ok": files}, files)
    assert tree(here) == before
    assert await task.rollback("all") is None


async def test_forty_open_steps_and_a_gate_survive_a_rollover(task, here, backout):
    release, entered = asyncio.Event(), []

    async def stay_open(number):
        async with task.step(f"open {number}") as step:
            entered.append(step)
            await release.wait()

    opened = [asyncio.create_task(stay_open(number)) for number in range(40)]
    gated = asyncio.create_task(task.shell("touch gated", irreversible="test"))
    while len(entered) < 40:
        await asyncio.sleep(0.1)
    written = 0
    while await asyncio.to_thread(runs, backout, task.id) < 2:
        await asyncio.gather(*(task.write(f"f{written + n}", "1") for n in range(100)))
        written += 100
    (waiting,) = [step for step in (await task.ledger()).steps if step.state == "waiting"]
    await asyncio.to_thread(backout, "approve", waiting.step)
    await gated
    release.set()
    await asyncio.gather(*opened)
    steps = (await task.ledger()).steps
    assert [(step.step, step.state) for step in steps] == [
        (n + 1, "done") for n in range(41 + written)
    ]
    assert len(os.listdir(here)) == written + 1


async def test_twenty_agents_at_once_each_undo_only_their_own(client, here):
    tasks = await asyncio.gather(*(client.start(here) for _ in range(20)))

    async def work(number, task):
        for step in range(3):
            await task.write(f"{number}-{step}", "1")
        if number % 2:
            await undo(task)

    await asyncio.gather(*(work(number, task) for number, task in enumerate(tasks)))
    assert set(tree(here)) == {f"{n}-{step}" for n in range(0, 20, 2) for step in range(3)}


async def test_of_two_rollbacks_at_once_one_is_refused_or_finds_nothing_left(task, here):
    await task.shell("touch f{1..400}")
    first, second = await plan(task), await plan(task)
    reports = await asyncio.gather(confirm(*first), confirm(*second))
    assert sorted(report.counts.get("ok", 0) for report in reports) == [0, 400]
    loser = min(reports, key=lambda report: report.counts.get("ok", 0))
    assert "one rollback at a time" in loser.detail or loser.counts == {"skipped": 400}
    assert tree(here) == {}
    with pytest.raises(Refused):
        await first[0].cancel()
