"""A second reading of a ledger fetches only history's new end, and gives the same ledger."""

import pytest
from temporalio.service import RPCError, RPCStatusCode

from backout import connect
from backout.connection import history
from tests.support.team import within


@pytest.mark.parametrize("server", ["answers", "refuses", "has another past"])
async def test_it_equals_a_first_reading(backout, monkeypatch, server):
    whole, real = [], history.read_events

    async def refuse(_request):
        raise RPCError("no such call", RPCStatusCode.UNIMPLEMENTED, b"")

    with within(backout):
        async with connect() as client, connect() as other:
            task = await client.start()
            for number in range(12):
                await task.write("file", str(number))
            await task.ledger()
            for number in range(6):
                await task.write("other", str(number))
            await task.keep("3")
            temporal = task._session.temporal
            if server == "refuses":
                name = "get_workflow_execution_history_reverse"
                monkeypatch.setattr(temporal.workflow_service, name, refuse)
            elif server == "has another past":
                (read,) = history._RECENT[temporal].values()
                read.last.event_time.seconds -= 1
            monkeypatch.setattr(history, "read_events", lambda *a: whole.append(a) or real(*a))
            again = await task.ledger()
            assert bool(whole) == (server != "answers")
            assert again == await history.read_ledger(other._session, task.id)
            assert len(again.steps) == 18 and again.steps[2].changes[0].state == "kept"


async def test_the_state_that_comes_with_an_update_is_the_one_a_query_gives(backout):
    files = 3
    with within(backout):
        async with connect() as client:
            task = await client.start(title="rotate hunter2 for the shop")
            task.begin_turn("use the password hunter2")
            await task.shell(f"for n in $(seq {files}); do echo $n > $n; done")
            rollback = await task.undo()
            planned = await rollback.state()
            assert planned == await client.rollback(rollback.id).state()
            assert (planned.selected, planned.header.title) == (
                files,
                "rotate hunter2 for the shop",
            )
            selected = await rollback.select(["1.1"])
            assert selected == await client.rollback(rollback.id).state()
            assert (selected.selected, selected.phase) == (1, "confirming")
            await rollback.confirm(selected.plan, "ana")
            report = await rollback.wait()
            assert report == await client.rollback(rollback.id).state()
    assert len(list(backout.workspace.iterdir())) == files - 1


async def test_an_undo_is_planned_from_the_worker_s_reading_with_the_newest_step(
    backout, monkeypatch
):
    with within(backout):
        async with connect() as client:
            task = await client.start()
            monkeypatch.setattr(history, "read_events", None)
            for name in ("first", "second"):
                await task.write(name, "text")
                rollback = await task.undo()
                chosen = [item.label for item in (await rollback.state()).items if item.selected]
                assert chosen == [f"created {name}"]
                await rollback.cancel()
