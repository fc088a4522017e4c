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
