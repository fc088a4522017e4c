"""The rows that a merge means to write, kept on disk until it is known which are held back."""

import hashlib
import marshal
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterator
from enum import IntEnum

from backout.compensations.shared.rows.pages import PAGE_BYTES
from backout.compensations.shared.rows.tables import Row, exact

Edit = tuple[Row | None, Row | None, Row | None, int]
"""A row as it is now, as it is wanted, and as it was before the step if that is not the same;
then its `Kind`. Each row has all the columns that its table has now or gets back."""


class Kind:
    """Plain numbers, since edits are marshalled."""

    STEP = 0
    """It takes back what the step did."""
    REPLACE = 1
    """The same, where the row that now has the key is another one."""
    CARRY = 2
    """The step's row needs no change, except in a column that comes or goes."""
    OTHER = 3
    """The step never touched the row, and it stays."""
    EVICT = 4
    """Force deletes a row that is in the way."""


class State(IntEnum):
    GOES = 0
    CONFLICT = 1
    """It stays, because of a conflict of its own."""
    HELD = 2
    """It stays, because one that it depends on does."""
    SPARED = 3
    """An eviction that nothing needs after all."""
    VOID = 4
    """A later edit stands for its row."""


def token(value: object) -> bytes:
    return hashlib.blake2b(exact(value), digest_size=16).digest()


class Edits:
    """Numbered from 0. Only a byte for each is in memory."""

    def __init__(self, disk: sqlite3.Connection, *, force: bool) -> None:
        self.disk, self.force = disk, force
        self.states = bytearray()
        self.conflicts: dict[str, Counter[str]] = defaultdict(Counter)
        self.evicts = False
        self.overridden = 0
        """The sum of the hashes of what force destroys, which no order of rows changes."""
        self._page: list[bytes] = []
        self._table, self._size = "", 0
        self._read: tuple[int, str, list[bytes]] = (0, "", [])
        disk.execute("CREATE TABLE edits (first INTEGER PRIMARY KEY, tbl, page)")

    def add(self, table: str, edit: Edit) -> int:
        if table != self._table or self._size > PAGE_BYTES:
            self._turn()
            self._table = table
        packed = exact(edit)
        self._page.append(packed)
        self._size += len(packed)
        self.states.append(0)
        return len(self.states) - 1

    def contest(self, number: int | None, table: str, reason: str, theirs: object) -> None:
        """Note a conflict that force settles by destroying `theirs`."""
        if self.force:
            self.conflicts[table][reason] += 1
            self.override((reason, theirs))
        elif number is None:
            self.conflicts[table][reason] += 1
        else:
            self.block(number, table, reason)

    def override(self, theirs: object) -> None:
        if self.force:
            self.overridden += int.from_bytes(token(theirs))

    def block(self, number: int, table: str, reason: str) -> None:
        """Note a conflict that leaves the row as it is."""
        if self.states[number] == State.GOES:
            self.states[number] = State.CONFLICT
            self.conflicts[table][reason] += 1

    def get(self, number: int) -> Edit:
        first, _, page = self._read
        if not first <= number < first + len(page):
            self._turn()
            first, table, packed = self.disk.execute(
                "SELECT * FROM edits WHERE first <= ? ORDER BY first DESC LIMIT 1", (number,)
            ).fetchone()
            page = marshal.loads(packed)
            self._read = first, table, page
        edit: Edit = marshal.loads(page[number - first])
        return edit

    def pages(
        self, start: int = 0, table: str | None = None
    ) -> Iterator[tuple[str, Iterator[tuple[int, Edit]]]]:
        """Each page's table and numbered edits. `start` is where an earlier reading ended."""
        self._turn()
        for first, name, packed in self.disk.execute(
            "SELECT * FROM edits WHERE first >= ?1 AND (?2 IS NULL OR tbl = ?2)", (start, table)
        ):
            yield name, enumerate(map(marshal.loads, marshal.loads(packed)), first)

    def _turn(self) -> None:
        if self._page:
            first = len(self.states) - len(self._page)
            self.disk.execute(
                "INSERT INTO edits VALUES (?, ?, ?)", (first, self._table, exact(self._page))
            )
        self._page, self._size = [], 0
