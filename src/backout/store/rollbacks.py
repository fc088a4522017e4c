"""Each rollback's items, in the order in which they are undone, and how each one ended."""

import marshal
import tempfile
import time
import weakref
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import IO

from backout.model.base import Payload
from backout.model.change import Finding
from backout.model.errors import BadInput, Damaged, StoreError
from backout.model.rollback import Item, ItemList, RollbackRequest, TakenBack
from backout.store.database import Table, load, pack, undamaged, unpack

SHEET_ITEMS = 500
SHEET_BYTES = 500_000
_PAGE = 200
_COLUMNS = "position, item, binds, redo"


class RollbackRecord(Payload):
    key: str
    id: str
    request: RollbackRequest
    plan: str | None = None
    salt: str = ""
    """History has the plan's digest, from which no value that it binds must be guessable."""
    cancelled: bool = False
    """A person stopped it while it ran."""
    expires: float | None = None
    """When a signature stops counting, whatever its workflow's own timer says."""
    fixed: bool = False
    """Its plan has all the signatures that it needs, so no other may take its place."""
    requests: tuple[TakenBack, ...] = ()

    @property
    def ticket(self) -> str:
        return f"rollback.{self.key}"


@dataclass(frozen=True)
class Undo:
    position: int
    item: Item
    binds: str
    redo: list[Finding] | None
    """Set just before the undo touches the world. With no result, the worker died meanwhile."""


class Listing:
    """A rollback's items on their way to the store. All but the last page wait in a file."""

    def __init__(self, folder: Path, items: Iterable[Item] = ()) -> None:
        self._folder, self._written = folder, 0
        self._page: list[tuple[object, ...]] = []
        for item in items:
            self.add(item)

    def add(self, item: Item, binds: str = "") -> None:
        if len(self._page) == _PAGE:
            try:
                marshal.dump(self._page, self._file)
                self._file.flush()
            except OSError as error:
                why = f"Cannot keep a plan in {self._folder}: {error}."
                raise StoreError(f'{why} Free space or run "backout gc".') from error
            self._page, self._written = [], self._written + 1
        place = self._written * _PAGE + len(self._page)
        self._page.append((place, item.id, item.urgency, pack(item), binds))

    def pages(self) -> Iterator[list[tuple[object, ...]]]:
        if self._written:
            self._file.seek(0)
        yield from (marshal.load(self._file) for _ in range(self._written))
        yield self._page

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file


class RollbackTable(Table):
    def put(self, record: RollbackRecord, items: Listing) -> None:
        with self.database.transaction():
            row = self.database.row("SELECT body FROM rollbacks WHERE key = ?", record.key)
            if row and load(RollbackRecord, row[0]).fixed:
                raise BadInput("its plan is confirmed already. Start another rollback")
            self.database.execute(
                "INSERT OR REPLACE INTO rollbacks VALUES (?, ?, NULL, ?)",
                *(record.key, record.request.task, pack(record)),
            )
            self.database.execute("DELETE FROM undos WHERE key = ?", record.key)
            for page in items.pages():
                self.database.execute_many(
                    "INSERT INTO undos VALUES (?, ?, ?, ?, ?, ?, NULL, NULL, NULL)",
                    [(record.key, *row) for row in page],
                )

    def records(self) -> list[RollbackRecord]:
        """Those that are not damaged, the last to be planned first."""
        rows = self.database.rows("SELECT body FROM rollbacks ORDER BY rowid DESC")
        return list(undamaged(rows, lambda row: load(RollbackRecord, row[0])))

    def get(self, key: str) -> RollbackRecord:
        row = self.database.row("SELECT body FROM rollbacks WHERE key = ?", key)
        if row is None:
            raise Damaged("This home has no record of the rollback. Start a new one.")
        return load(RollbackRecord, row[0])

    def cancel(self, key: str) -> RollbackRecord:
        record = self.get(key).model_copy(update={"cancelled": True})
        self.database.execute("UPDATE rollbacks SET body = ? WHERE key = ?", pack(record), key)
        return record

    def fix(self, key: str, plan: str | None) -> bool:
        """False if it has another plan by now."""
        with self.database.transaction():
            record = self.get(key).model_copy(update={"fixed": True})
            sql = "UPDATE rollbacks SET body = ? WHERE key = ?"
            return record.plan == plan and bool(self.database.execute(sql, pack(record), key))

    def close(self, key: str) -> RollbackRecord | None:
        found = self.database.execute(
            "UPDATE rollbacks SET closed = coalesce(closed, ?) WHERE key = ?", time.time(), key
        )
        return self.get(key) if found else None

    def ids(self, task: str) -> list[str]:
        sql = "SELECT body FROM rollbacks WHERE task = ? ORDER BY rowid"
        return [load(RollbackRecord, row[0]).id for row in self.database.rows(sql, task)]

    def unclosed(self, task: str) -> list[RollbackRecord]:
        sql = "SELECT body FROM rollbacks WHERE task = ? AND closed IS NULL"
        return [load(RollbackRecord, row[0]) for row in self.database.rows(sql, task)]

    def items(self, key: str) -> list[Item]:
        return _newest_first(self._where("key = ?", key))

    def selected(self, key: str) -> Iterator[Undo]:
        """In their order, with few in memory at once."""
        later, last = "key = ? AND position > ? AND urgency > 0 ORDER BY position LIMIT ?", -1
        while page := self._where(later, key, last, _PAGE):
            yield from page
            last = page[-1].position

    def sheet(self, key: str) -> ItemList:
        """As many items as fit in a payload: the most urgent first."""
        ranking = "key = ? ORDER BY urgency DESC, position LIMIT ?"
        shown, size = [], 0
        for undo in self._where(ranking, key, SHEET_ITEMS):
            if undo.item.preview or undo.item.reverts:
                bare = undo.item.model_copy(update={"preview": "", "reverts": ()})
                undo = replace(undo, item=bare)
            size += len(undo.item.model_dump_json())
            if size > SHEET_BYTES:
                break
            shown.append(undo)
        sql = "SELECT count(*), coalesce(sum(urgency > 0), 0) FROM undos WHERE key = ?"
        total, selected = self.database.row(sql, key)
        items = tuple(_newest_first(shown))
        omitted, requests = total - len(items), self.get(key).requests
        return ItemList(items=items, omitted=omitted, selected=selected, requests=requests)

    def size(self, key: str) -> int:
        return int(self.database.row("SELECT count(*) FROM undos WHERE key = ?", key)[0])

    def selected_ids(self, key: str) -> frozenset[str]:
        sql = "SELECT id FROM undos WHERE key = ? AND urgency > 0"
        return frozenset(row[0] for row in self.database.rows(sql, key))

    def due(self, key: str, attempt: int, position: int, limit: int) -> list[Undo]:
        """What this pass has left from the position on. A repeated call gets the same items."""
        return self._where(
            "key = ? AND position >= ? AND urgency > 0 AND (result IS NULL OR attempt = ?)"
            " ORDER BY position LIMIT ?",
            *(key, position, attempt, limit),
        )

    def newer_unfinished(self, key: str, undo: Undo, before: int) -> Item | None:
        """A selected change to the same thing, placed before `before`, that did not end ok."""
        found = self._where(
            "key = ? AND id = ? AND +position < ? AND urgency > 0 AND result IS NOT 'ok' LIMIT 1",
            *(key, undo.item.id, before),
        )
        return found[0].item if found else None

    def about(self, key: str, change_id: str) -> list[Undo]:
        """The selected changes to one thing, in their order."""
        return self._where("key = ? AND id = ? AND urgency > 0 ORDER BY +position", key, change_id)

    def not_undone(self, key: str, before: int) -> dict[str, Item]:
        """The selected items, placed before `before`, that did not end ok."""
        condition = "key = ? AND position < ? AND urgency > 0 AND result IS NOT 'ok'"
        return {undo.item.item: undo.item for undo in self._where(condition, key, before)}

    def undone(self, key: str) -> set[str]:
        return {undo.item.item for undo in self.selected(key) if undo.item.result == "ok"}

    def interrupted(self, key: str) -> list[Undo]:
        return self._where("key = ? AND redo IS NOT NULL AND result IS NULL", key)

    def intend(self, key: str, undo: Undo, redo: Sequence[Finding] | None) -> None:
        packed = None if redo is None else pack([finding.model_dump() for finding in redo])
        sql = "UPDATE undos SET redo = ? WHERE key = ? AND position = ?"
        self.database.execute(sql, packed, key, undo.position)

    def end(self, key: str, undo: Undo, item: Item, attempt: int) -> None:
        self.database.execute(
            "UPDATE undos SET item = ?, urgency = ?, result = ?, attempt = ?, redo = NULL"
            " WHERE key = ? AND position = ?",
            *(pack(item), item.urgency, item.result, attempt, key, undo.position),
        )

    def _where(self, condition: str, *values: object) -> list[Undo]:
        rows = self.database.rows(f"SELECT {_COLUMNS} FROM undos WHERE {condition}", *values)
        return [
            Undo(
                position=place,
                item=load(Item, item),
                binds=binds,
                redo=[Finding.model_validate(each) for each in unpack(redo)] if redo else None,
            )
            for place, item, binds, redo in rows
        ]


def _newest_first(undos: Sequence[Undo]) -> list[Item]:
    return sorted((undo.item for undo in undos), key=lambda item: item.position, reverse=True)
