"""Reading several tasks, of which none may hide the others."""

import os
from collections.abc import AsyncIterator
from datetime import datetime

from temporalio.service import RPCError

from backout.client.api import Client
from backout.client.paths import here
from backout.client.task import Task
from backout.model.errors import BackoutError
from backout.model.ledger import Ledger
from backout.reports.history import outline


async def readable(task: Task) -> Ledger:
    """Its ledger, or else what its home can still read of it."""
    try:
        return await task.ledger()
    except (BackoutError, RPCError, ValueError) as error:
        store = task._session.store
        if not (store and store.tasks.has(task.id)):
            raise
        ledger = outline(store, task.id)
        ledger.warnings = list(dict.fromkeys([str(error), *ledger.warnings]))
        return ledger


async def others(client: Client, current: Ledger, since: datetime | None) -> AsyncIterator[Ledger]:
    """The workspace's other tasks, oldest first."""
    if (store := client._session.store) is None:
        return
    tasks = store.tasks.overlapping(os.path.realpath(here()))
    if current.task not in tasks:
        tasks = (
            store.tasks.overlapping(current.header.workspace) if current.header.workspace else []
        )
    recent = store.tickets.tasks_since(since.timestamp()) if since else tasks
    unended = store.tickets.tasks_with_open_steps()
    for task in reversed(tasks):
        if task != current.task and task in recent:
            # Only history knows whether an open step waits at a gate.
            yield await readable(client.task(task)) if task in unended else outline(store, task)
