"""The home's SQLite database. A transaction is on disk when it ends."""

import json
import re
import sqlite3
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from backout.model.errors import Damaged, StoreError
from backout.store.schema import MIGRATIONS

_Model = TypeVar("_Model", bound=BaseModel)
_Read = TypeVar("_Read")
_DAMAGED = 'A record in the store is damaged. Run "backout doctor".'
_VALUES = re.compile(r"VALUES (\(\?[, ?]*\))")
_ROWS_AT_ONCE = 190
"""Before version 3.32, SQLite takes 999 values in a statement."""


class Database:
    """Safe to share between threads: each has its own connection, and writers take turns."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder = folder
        self.path = folder / "store.db"
        self.path.touch(0o600)
        self._local = threading.local()
        self._writer = threading.RLock()
        self._migrate()
        self._inode = self.path.stat().st_ino

    def follow_a_replacement(self) -> None:
        """For a client. Its connections would go on reading a file that has been deleted."""
        with suppress(OSError), self._writer:
            if (inode := self.path.stat().st_ino) != self._inode:
                self._local, self._inode = threading.local(), inode
                self._connection()  # While it is open, no other file can get that inode.

    @property
    def in_transaction(self) -> bool:
        """Whether this thread is in one."""
        return self._connection().in_transaction

    @property
    def mirrored_at(self) -> str | None:
        """The URL of the storage that this home is kept in, if there is one."""
        exists = self.row("SELECT 1 FROM sqlite_master WHERE name = 'mirrored'")
        row = exists and self.row("SELECT url FROM mirrored")
        return row[0] if row else None

    def rows(self, sql: str, *values: object) -> list[Any]:
        try:
            return self._connection().execute(sql, values).fetchall()
        except sqlite3.Error as error:
            raise self._explained(error) from error

    def each_row(self, sql: str, *values: object) -> Iterator[Any]:
        """`rows`, without holding them all. Read it to its end."""
        try:
            yield from self._connection().execute(sql, values)
        except sqlite3.Error as error:
            raise self._explained(error) from error

    def row(self, sql: str, *values: object) -> Any:
        """The first row, or None."""
        return next(iter(self.rows(sql, *values)), None)

    def execute(self, sql: str, *values: object) -> int:
        """Returns how many rows changed."""
        try:
            if (connection := self._connection()).in_transaction:
                return connection.execute(sql, values).rowcount
        except sqlite3.Error as error:
            raise self._explained(error) from error
        with self.transaction():
            return self.execute(sql, *values)

    def execute_many(self, sql: str, rows: Sequence[Sequence[object]]) -> None:
        if not rows:
            return
        with self.transaction():
            values = _VALUES.search(sql) if getattr(self._local, "bulk", False) else None
            if values is None:
                self._connection().executemany(sql, rows)
                return
            for first in range(0, len(rows), _ROWS_AT_ONCE):
                some = rows[first : first + _ROWS_AT_ONCE]
                several = sql.replace(values[1], ", ".join([values[1]] * len(some)))
                self.execute(several, *chain.from_iterable(some))

    def write_in_bulk(self) -> None:
        """For a thread that soon ends, since its connection then keeps megabytes.

        It inserts many rows in a statement. Each statement gives up the interpreter's lock, and
        beside a busy thread it takes longer to get that back than to write a row.
        """
        self._local.bulk = True
        self.rows("PRAGMA cache_size = -8000")

    @contextmanager
    def transaction(self, *, sync: bool = True) -> Iterator[None]:
        """Everything inside is synced once, or not at all. An inner one joins the outer.

        Without `sync` it survives a crash of the process. It survives a power cut once any later
        transaction is synced, since the log is written in order.
        """
        try:
            with self._writer:
                connection = self._connection()
                if connection.in_transaction:
                    yield
                    return
                connection.execute(f"PRAGMA synchronous={'FULL' if sync else 'NORMAL'}")
                connection.execute("BEGIN IMMEDIATE")
                try:
                    yield
                    connection.execute("COMMIT")
                finally:
                    connection.rollback()
        except sqlite3.Error as error:
            raise self._explained(error) from error

    def _connection(self) -> sqlite3.Connection:
        connection: sqlite3.Connection | None = getattr(self._local, "connection", None)
        if connection is None:
            connection = sqlite3.connect(self.path, timeout=60, isolation_level=None)
            self._local.connection = connection
        return connection

    def _migrate(self) -> None:
        version = self.row("PRAGMA user_version")[0]
        if version > len(MIGRATIONS):
            raise StoreError(f"{self.path} was written by a newer Backout. Upgrade Backout.")
        if version == len(MIGRATIONS):
            return
        self.rows("PRAGMA auto_vacuum=INCREMENTAL")
        self.rows("PRAGMA journal_mode=WAL")
        with self.transaction():
            for statements in MIGRATIONS[self.row("PRAGMA user_version")[0] :]:
                for statement in statements:
                    self.execute(statement)
            self.execute(f"PRAGMA user_version={len(MIGRATIONS)}")

    def _explained(self, error: sqlite3.Error) -> StoreError:
        return StoreError(f'The store {self.path} failed: {error}. Run "backout doctor".')


class Table:
    def __init__(self, database: Database) -> None:
        self.database = database


def pack(value: Any) -> bytes:
    """JSON for a column. Compression adds a checksum, and escapes keep undecodable file names."""
    if isinstance(value, BaseModel):
        value = value.model_dump(exclude_defaults=True)
    return zlib.compress(json.dumps(value, separators=(",", ":"), default=str).encode(), 1)


def unpack(packed: bytes) -> Any:
    try:
        return json.loads(zlib.decompress(packed))
    except (zlib.error, ValueError, TypeError):
        raise Damaged(_DAMAGED) from None


def undamaged(rows: Iterable[Any], read: Callable[[Any], _Read]) -> Iterator[_Read]:
    """Each row that can be read. One damaged record must not hold up every task."""
    for row in rows:
        with suppress(Damaged):
            yield read(row)


def load(model: type[_Model], packed: bytes) -> _Model:
    try:
        return model.model_validate(unpack(packed))
    except ValidationError:
        raise Damaged(_DAMAGED) from None
