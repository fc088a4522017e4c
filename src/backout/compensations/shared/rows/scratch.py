"""Room on disk for more rows than memory holds."""

import marshal
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import groupby
from operator import itemgetter
from typing import Any

from backout.compensations.shared.rows.tables import Row, exact, plain
from backout.model.errors import StoreError
from backout.store.blobs import Blobs

MEMORY_BYTES = 8 << 20
"""Roughly what one `Groups` holds before it moves to disk."""
_OVERHEAD = 400
Sides = tuple[list[Any], list[Any]]


@contextmanager
def scratch_database(blobs: Blobs) -> Iterator[sqlite3.Connection]:
    try:
        with (
            tempfile.TemporaryDirectory(dir=blobs.temporary) as folder,
            closing(sqlite3.connect(f"{folder}/rows", isolation_level=None)) as database,
        ):
            database.executescript(
                "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;"
                "PRAGMA cache_size = -16000; BEGIN"
            )
            yield database
    except sqlite3.OperationalError as error:
        raise StoreError(
            f'Cannot sort rows in {blobs.temporary}: {error}. Free space or run "backout gc".'
        ) from error


class Groups(ExitStack):
    """Brings together what two sides have under each identity."""

    def __init__(self, blobs: Blobs) -> None:
        super().__init__()
        self._blobs = blobs
        self._held: dict[bytes, Sides] = {}
        self._size = 0
        self._disk: sqlite3.Connection | None = None

    def add(self, identity: Row, side: int, item: Any) -> None:
        self._held.setdefault(exact(plain(identity)), ([], []))[side].append(item)
        self._size += len(exact(item)) + _OVERHEAD
        if self._size > MEMORY_BYTES:
            self._spill()

    def take(self, identity: Row, side: int) -> Any:
        """Remove what only this side has under a key, if that is still in memory."""
        name = exact(plain(identity))
        found = self._held.get(name)
        if not found or len(found[side]) != 1 or found[1 - side]:
            return None
        del self._held[name]
        self._size -= len(exact(found[side][0])) + _OVERHEAD
        return found[side][0]

    def __iter__(self) -> Iterator[Sides]:
        if self._disk is None:
            yield from self._held.values()
            return
        found = self._spill().execute("SELECT identity, sides FROM groups ORDER BY identity")
        for _, parts in groupby(found, itemgetter(0)):
            left: list[Any] = []
            right: list[Any] = []
            for _, packed in parts:
                more = marshal.loads(packed)
                left += more[0]
                right += more[1]
            yield left, right

    def _spill(self) -> sqlite3.Connection:
        if self._disk is None:
            self._disk = self.enter_context(scratch_database(self._blobs))
            self._disk.execute("CREATE TABLE groups (identity, sides)")
        self._disk.executemany(
            "INSERT INTO groups VALUES (?, ?)",
            ((name, exact(sides)) for name, sides in self._held.items()),
        )
        self._held, self._size = {}, 0
        return self._disk
