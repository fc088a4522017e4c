"""Whether a task is open. History owns that; the home's record is a cache, corrected here."""

import asyncio

from backout.connection.endpoint import Link
from backout.connection.history import read_history
from backout.model.entries import Stopped
from backout.model.order import TaskRecord

REOPENED = "reopened"
"""The memo of a run that only adds to a closed task's ledger."""
LOST = "its task's workflow was ended in Temporal, or its history is gone"


async def takes_steps(link: Link, task: str) -> bool:
    """Whether the workflow that the task began with still runs."""
    described = await link.running(task)
    return described is not None and not await described.memo_value(REOPENED, False)


async def corrected(link: Link, task: str) -> TaskRecord:
    """The home's record of a task, once it agrees with history. The link must have the home."""
    assert link.store is not None
    store, record = link.store, link.store.tasks.get(task)
    if record.closed and not record.lost:
        return record
    if await takes_steps(link, task):
        if record.lost:  # A reset, or a history that was put back, has revived it.
            await asyncio.to_thread(store.tasks.update, task, closed=False, lost=False)
    elif not record.closed:
        entries = (await read_history(link, task)).entries
        # Only the workflow's own decisions carry a time.
        stop = next((each for each in entries if isinstance(each, Stopped) and each.at), None)
        await asyncio.to_thread(store.tasks.close, task, stop.state if stop else None)
    return store.tasks.get(task)
