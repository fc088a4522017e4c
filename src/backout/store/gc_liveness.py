"""When each task and each workspace was last used, and why it may not expire yet."""

import os
import time
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import PurePath

from backout.model.errors import Damaged
from backout.store.store import Store

_IDLE_SECONDS = 7 * 86_400
_LAST_USED = (
    "SELECT max(moment) FROM (SELECT created AS moment FROM tasks WHERE id = ?1"
    " UNION ALL SELECT closed FROM steps WHERE task = ?1"
    " UNION ALL SELECT closed FROM rollbacks WHERE task = ?1)"
)
_OPEN_STEP = "SELECT 1 FROM steps WHERE task = ? AND closed IS NULL AND number IS NOT NULL"
_OPEN_CALL = (
    "SELECT 1 FROM calls JOIN steps USING (ticket) WHERE task = ?1"
    " UNION ALL SELECT 1 FROM outbox WHERE task = ?1"
)
_OLDER_OPEN_STEPS = (
    "SELECT DISTINCT workspace FROM steps INDEXED BY open_steps JOIN tasks ON id = task"
    " WHERE closed IS NULL AND number IS NOT NULL AND claimed <= ?"
)


@dataclass(frozen=True)
class Usage:
    last: float
    needed: str | None
    """Why it must be kept."""


class Liveness:
    def __init__(self, store: Store, ended: Collection[str]) -> None:
        """`ended` are workflows that closed without telling the home, as a terminated one does."""
        self.store, self.database, self.ended = store, store.database, ended

    def of_task(self, task: str) -> Usage:
        last = self.database.row(_LAST_USED, task)[0] or 0.0
        try:
            return Usage(last, self._why_needed(task, last))
        except Damaged:
            return Usage(last, "its record is damaged")

    def of_index(self, number: int) -> Usage:
        sql = "SELECT tasks.id FROM tasks JOIN workspaces ON workspace = root"
        uses = [
            self.of_task(task)
            for (task,) in self.database.rows(f"{sql} WHERE workspaces.id = ?", number)
        ]
        marked = self.database.row("SELECT 1 FROM marks WHERE workspace = ?", number)
        needed = marked or any(use.needed for use in uses)
        return Usage(
            max((use.last for use in uses), default=0.0), "it is in use" if needed else None
        )

    def _is_left(self, task: str, last: float) -> bool:
        """Nobody finishes a conversation's task, and some agents do not even report its end."""
        known = self.store.blobs.recall(f"conversation:{task.partition('.')[0]}")
        return bool(known and (known.get("ended") or last < time.time() - _IDLE_SECONDS))

    def _why_needed(self, task: str, last: float) -> str | None:
        record = self.store.tasks.find(task)
        if record is None:
            return "its record is missing"
        ended = record.closed or record.aborted or task in self.ended
        if not (ended or self._is_left(task, last)):
            return "it is still running"
        if any(each.id not in self.ended for each in self.store.rollbacks.unclosed(task)):
            return "it has a rollback that has not ended"
        if self.database.row(_OPEN_STEP, task) or self.database.row(_OPEN_CALL, task):
            return "it has an open step"
        # Closing a step reads the changes of those that ran beside it.
        own = PurePath(record.workspace)
        for (raw,) in self.database.rows(_OLDER_OPEN_STEPS, last):
            other = PurePath(os.fsdecode(raw))
            if own.is_relative_to(other) or other.is_relative_to(own):
                return "it ran beside a step that is still open"
        return None
