"""The tasks that a home runs, and the stored parts of their ledgers."""

import os
import time
from contextlib import suppress
from functools import lru_cache
from typing import Any

from backout.model.entries import Kept, RunEntries, TaskState
from backout.model.errors import BadInput, Damaged, StoreError
from backout.model.order import TaskRecord
from backout.store.blobs import Blobs
from backout.store.database import load, pack, undamaged


class TaskTable:
    def __init__(self, blobs: Blobs) -> None:
        self.blobs, self.database = blobs, blobs.database

    def add(self, record: TaskRecord) -> None:
        row = (record.id, os.fsencode(record.workspace), time.time(), pack(record))
        if not self.database.execute("INSERT OR IGNORE INTO tasks VALUES (?, ?, ?, ?)", *row):
            raise BadInput(f"The task id {record.id} is in use. Choose another.")

    def discard(self, task: str) -> None:
        """Forget a task that never started."""
        with self.database.transaction():
            self.database.execute("DELETE FROM tasks WHERE id = ?", task)
            self.database.execute("DELETE FROM steps WHERE task = ?", task)

    def find(self, task: str) -> TaskRecord | None:
        row = self.database.row("SELECT body FROM tasks WHERE id = ?", task)
        return load(TaskRecord, row[0]) if row else None

    def has(self, task: str) -> bool:
        return bool(self.database.row("SELECT 1 FROM tasks WHERE id = ?", task))

    def get(self, task: str) -> TaskRecord:
        if record := self.find(task):
            return record
        raise BadInput(f'This home has no task {task}. See "backout tasks".')

    def update(self, task: str, **fields: Any) -> None:
        with self.database.transaction():
            record = self.get(task).model_copy(update=fields)
            self.database.execute("UPDATE tasks SET body = ? WHERE id = ?", pack(record), task)

    def close(self, task: str, state: TaskState | None) -> None:
        """For a workflow that ended without saying so. `state` is what it had decided by then."""
        with self.database.transaction():
            if not (record := self.get(task)).closed:
                aborted = record.aborted or state == "aborted"
                self.update(task, closed=True, lost=state != "finished", aborted=aborted)

    def add_keep(self, task: str, keep: Kept) -> None:
        """A copy of history's entry, so that no lost history leaves a kept change ticked."""
        with self.database.transaction():
            earlier: list[Kept] = []
            with suppress(Damaged):
                earlier = self.keeps(task)
            every = dict.fromkeys([*earlier, keep])
            self.blobs.remember(f"kept:{task}", [each.model_dump(mode="json") for each in every])

    def keeps(self, task: str) -> list[Kept]:
        return [Kept.model_validate(each) for each in self.blobs.recall(f"kept:{task}") or ()]

    def bring_forward(self, task: str) -> None:
        """Make it the newest, as a conversation's task is whenever its agent takes it up again."""
        self.database.execute("UPDATE tasks SET created = ? WHERE id = ?", time.time(), task)

    def newest_holding(self, folder: str) -> str | None:
        """The newest task whose workspace holds the folder."""
        rows = self.database.rows(
            "SELECT id, body FROM tasks WHERE workspace = ?1 OR workspace = x'2f'"
            " OR (substr(?1, 1, length(workspace)) = workspace"
            " AND substr(?1, length(workspace) + 1, 1) = x'2f') ORDER BY created DESC",
            os.fsencode(os.path.realpath(folder)),
        )
        records = undamaged(rows, lambda row: (row[0], load(TaskRecord, row[1])))
        return next((task for task, record in records if not record.aside), None)

    def records(self) -> list[TaskRecord]:
        """Those that are not damaged, newest first."""
        rows = self.database.rows("SELECT body FROM tasks ORDER BY created DESC")
        return list(undamaged(rows, lambda row: load(TaskRecord, row[0])))

    def overlapping(self, folder: str) -> list[str]:
        """The tasks whose workspace holds the folder or lies in it, newest first."""
        place = os.path.join(os.fsencode(folder), b"")
        rows = self.database.rows("SELECT id, workspace FROM tasks ORDER BY created DESC")
        roots = ((task, os.path.join(root, b"")) for task, root in rows)
        return [task for task, root in roots if root.startswith(place) or place.startswith(root)]

    def ids(self) -> list[str]:
        """Newest first."""
        return [row[0] for row in self.database.rows("SELECT id FROM tasks ORDER BY created DESC")]

    def put_part(self, task: str, part: RunEntries) -> str:
        with self.database.transaction():
            ref = self.blobs.put(part.model_dump_json().encode())
            self.database.execute(
                "INSERT OR REPLACE INTO parts VALUES (?, ?, ?)", task, part.run_id, ref
            )
        return ref

    def part(self, task: str, run_id: str, ref: str | None = None) -> RunEntries | None:
        """A run's stored entries, if they are whole. `ref` is the hash that history has."""
        row = self.database.row("SELECT ref FROM parts WHERE task = ? AND run_id = ?", task, run_id)
        try:
            return _parsed(self.blobs.get(ref or row[0])) if row else None
        except StoreError:
            return None


@lru_cache(maxsize=32)
def _parsed(stored: bytes) -> RunEntries:
    """A rollback reads its task's ledger several times, and a stored part never changes."""
    return RunEntries.model_validate_json(stored)
