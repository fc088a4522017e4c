"""Reading changes' diffs for the picker, from the home or through the cluster."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from backout.client.pages import remote_diffs
from backout.connection.session import Session
from backout.model.errors import BackoutError
from backout.model.rollback import Item
from backout.reports.diffs import Hunk, diff_of, hunks_of

Read = tuple[str, Sequence[Hunk]]


async def read_diffs(session: Session, task: str, items: list[Item]) -> list[Read]:
    """Each item's diff and hunks. Only the task's own home can split a change into hunks."""
    try:
        if session.store and session.store.tasks.has(task):
            home = session.store.database.folder.parent
            return await asyncio.to_thread(lambda: [_read(home, task, item) for item in items])
        names = [item.item for item in items]
        diffs = {each.item: each.diff for each in await remote_diffs(session, task, names)}
        return [(diffs.get(name, ""), ()) for name in names]
    except BackoutError as error:
        return [(f"No diff: {error}\n", ())] * len(items)


def _read(home: Path, task: str, item: Item) -> Read:
    diff = diff_of(home, task, item.item)
    return diff, hunks_of(home, task, item) if diff.count("\n@@") > 1 else ()
