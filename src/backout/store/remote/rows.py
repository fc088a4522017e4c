"""The store's rows as lines of JSON, and triggers that note which ones the storage lacks.

The triggers are in the database, so they see every table and every process that writes. A line
holds a row as it is now, or says that it is gone. Applying one twice does no harm.
"""

import base64
import json
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from backout.store.database import Database

PART_BYTES = 4 << 20
_PAGE = 32
"""Rows in memory at once. Each may hold a megabyte."""
_KEY_COLUMNS = ("a", "b", "c", "d")
_OWN_TABLES = {
    "unsent": f"id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT, {', '.join(_KEY_COLUMNS)}",
    "mirrored": "home TEXT, url TEXT, number INTEGER, stamp TEXT, restored INTEGER",
    # The objects that hold each copy which is a file. With no parts, it was lost or damaged.
    "uploads": "ref TEXT PRIMARY KEY, series TEXT NOT NULL, parts INTEGER NOT NULL",
}
_COUNTERS = "sqlite_sequence"


class _Shape(NamedTuple):
    key: list[str]
    columns: list[str]
    """With `rowid`, since some tables are read in its order."""


class Rows:
    def __init__(self, database: Database) -> None:
        self.database = database
        with database.transaction():
            for name, columns in _OWN_TABLES.items():
                database.execute(f"CREATE TABLE IF NOT EXISTS {name} ({columns})")
            tables = database.rows(
                "SELECT name, sql FROM sqlite_master WHERE type = 'table'"
                " AND name NOT GLOB 'sqlite_*' AND name NOT IN ('unsent', 'mirrored')"
            )
            self._shapes = {name: self._shape(name, sql) for name, sql in tables}
            self._watch()

    def newest_change(self) -> int:
        """0 if the storage lacks nothing."""
        return self.database.row("SELECT max(id) FROM unsent")[0] or 0

    def sent(self, newest: int) -> None:
        self.database.execute("DELETE FROM unsent WHERE id <= ?", newest)

    def changed(self) -> Iterator[bytes]:
        """Read inside one snapshot of the database."""
        for name, *values in self.database.rows(
            f"SELECT DISTINCT name, {', '.join(_KEY_COLUMNS)} FROM unsent"
        ):
            shape = self._shapes[name]
            key = dict(zip(shape.key, values, strict=False))
            sql = f"SELECT {', '.join(shape.columns)} FROM {name} WHERE {_matching(key)}"
            row = self.database.row(sql, *key.values())
            yield self._put(name, row) if row else _line("delete", name, key)
        yield from self._counters()

    def everything(self) -> Iterator[bytes]:
        """Read inside one snapshot of the database."""
        for name, shape in self._shapes.items():
            key = ", ".join(shape.key)
            select = f"SELECT {', '.join(shape.columns)} FROM {name}"
            order = f"ORDER BY {key} LIMIT {_PAGE}"
            page = self.database.rows(f"{select} {order}")
            while page:
                yield from (self._put(name, row) for row in page)
                last = [page[-1][shape.columns.index(column)] for column in shape.key]
                after = f"WHERE ({key}) > ({_places(last)})"
                page = self.database.rows(f"{select} {after} {order}", *last)
        yield from self._counters()

    def replace_all(self, parts: Iterable[bytes]) -> None:
        """Inside a transaction."""
        execute = self.database.execute
        _drop_triggers(self.database)
        for name in (*self._shapes, "unsent"):
            execute(f"DELETE FROM {name}")
        for verb, name, row in read_lines(parts):
            if name == _COUNTERS:
                execute(f"DELETE FROM {name} WHERE name = ?", row["name"])
            if verb == "put":
                into = f"{name} ({', '.join(row)})"
                execute(f"INSERT OR REPLACE INTO {into} VALUES ({_places(row)})", *row.values())
            else:
                execute(f"DELETE FROM {name} WHERE {_matching(row)}", *row.values())
        self._watch()

    def _counters(self) -> Iterator[bytes]:
        """Without them, a new entry in the index's log could be numbered before a step's mark."""
        for name, seq in self.database.rows(f"SELECT * FROM {_COUNTERS} WHERE name != 'unsent'"):
            yield _line("put", _COUNTERS, {"name": name, "seq": seq})

    def _put(self, name: str, row: tuple[Any, ...]) -> bytes:
        return _line("put", name, dict(zip(self._shapes[name].columns, row, strict=True)))

    def _shape(self, name: str, sql: str) -> _Shape:
        found = self.database.rows("SELECT name, pk FROM pragma_table_info(?) ORDER BY pk", name)
        key = [column for column, place in found if place] or ["rowid"]
        rowid = [] if "WITHOUT ROWID" in sql else ["rowid"]
        return _Shape(key, [*rowid, *(column for column, _ in found)])

    def _watch(self) -> None:
        # A copy that was lost before its upload is uploaded when it is stored again.
        self.database.execute(
            "CREATE TRIGGER IF NOT EXISTS unsent_again AFTER INSERT ON blobs WHEN new.body IS NULL"
            " BEGIN DELETE FROM uploads WHERE ref = new.ref AND parts = 0; END"
        )
        for name, shape in self._shapes.items():
            into = f"INSERT INTO unsent (name, {', '.join(_KEY_COLUMNS[: len(shape.key)])})"
            old, new = (
                f"{into} VALUES ('{name}', {', '.join(f'{row}.{each}' for each in shape.key)});"
                for row in ("old", "new")
            )
            for event, body in (("INSERT", new), ("UPDATE", old + new), ("DELETE", old)):
                self.database.execute(
                    f"CREATE TRIGGER IF NOT EXISTS unsent_{name}_{event} AFTER {event} ON {name}"
                    f" BEGIN {body} END"
                )


def stop_watching(database: Database) -> None:
    with database.transaction():
        _drop_triggers(database)
        for name in _OWN_TABLES:
            database.execute(f"DROP TABLE IF EXISTS {name}")


def in_parts(lines: Iterable[bytes]) -> Iterator[bytes]:
    part = bytearray()
    for line in lines:
        part += line
        if len(part) >= PART_BYTES:
            yield bytes(part)
            part.clear()
    if part:
        yield bytes(part)


def read_lines(parts: Iterable[bytes]) -> Iterator[tuple[str, str, dict[str, Any]]]:
    for line in (line for part in parts for line in part.splitlines()):
        verb, name, row = json.loads(line)
        yield (
            verb,
            name,
            {c: base64.b64decode(*v) if type(v) is list else v for c, v in row.items()},
        )


def _line(verb: str, name: str, row: dict[str, Any]) -> bytes:
    def binary(value: bytes) -> list[str]:
        return [base64.b64encode(value).decode()]

    return json.dumps([verb, name, row], separators=(",", ":"), default=binary).encode() + b"\n"


def _drop_triggers(database: Database) -> None:
    sql = "SELECT name FROM sqlite_master WHERE type = 'trigger' AND name GLOB 'unsent_*'"
    for (name,) in database.rows(sql):
        database.execute(f"DROP TRIGGER {name}")


def _matching(columns: Iterable[str]) -> str:
    return " AND ".join(f"{column} = ?" for column in columns)


def _places(values: Iterable[object]) -> str:
    return ", ".join("?" for _ in values)
