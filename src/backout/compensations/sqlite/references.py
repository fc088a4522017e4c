"""Rows that refer to no parent. SQLite lets them exist, so only those that an undo makes count."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

import apsw

from backout.compensations.shared import rows
from backout.compensations.shared.rows import TableChange, difference, pairs
from backout.compensations.sqlite.reading import Connection, ForeignKey, Table, quoted
from backout.compensations.sqlite.staging import Writable, one, signature
from backout.store.blobs import Blobs

_SAVED = rows.Table(
    id="", name="", columns=tuple(rows.Column(id=n, name=n) for n in ("child", "parent", "sign"))
)


class Orphans:
    """The keys that had no parent at some moment. Tables go by their ids, since names change."""

    def __init__(self, connection: Writable) -> None:
        self.connection, self._known = connection, 'temp."backout orphans"'
        connection.execute(
            f"CREATE TABLE {self._known} (child, parent, sign, PRIMARY KEY (child, parent, sign))"
            " WITHOUT ROWID"
        )

    def accept(self, database: str, tables: Mapping[str, Table], among: Iterable[str]) -> None:
        """`tables` are all of the database's, by id, and `among` are the ids that matter."""
        for *ends, query in self._broken(database, tables, among):
            self.connection.execute(
                f"INSERT OR IGNORE INTO {self._known} SELECT ?, ?, sign FROM ({query})", ends
            )

    def saved(self, blobs: Blobs) -> TableChange | None:
        known = self.connection.execute(f"SELECT * FROM {self._known}")
        found = difference(None, _SAVED, (), known, blobs)
        return found if found.rows else None

    def accept_saved(self, saved: TableChange, blobs: Blobs) -> None:
        known = (new for _, new in pairs(saved, blobs))
        self.connection.executemany(f"INSERT OR IGNORE INTO {self._known} VALUES (?, ?, ?)", known)

    def new(self, tables: Mapping[str, Table], among: Iterable[str]) -> dict[str, int]:
        """How many rows of each table have lost their parent."""
        found: dict[str, int] = {}
        for child, parent, query in self._broken("main", tables, among):
            known = f"SELECT sign FROM {self._known} WHERE child = ? AND parent = ?"
            counted = f"SELECT count(*) FROM ({query}) WHERE sign NOT IN ({known})"
            if number := one(self.connection, counted, child, parent):
                found[tables[child].name] = found.get(tables[child].name, 0) + number
        return found

    def _broken(
        self, database: str, tables: Mapping[str, Table], among: Iterable[str]
    ) -> Iterator[tuple[str, str, str]]:
        ids, touched = {table.name: own for own, table in tables.items()}, set(among)
        for own, table in tables.items():
            for key in table.foreign_keys:
                parent = ids.get(key.parent)
                matters = parent is None or {own, parent} & touched
                if matters and key in broken_keys(self.connection, database, table):
                    yield own, parent or "", _orphans(database, table, key, parent is not None)


def broken_keys(connection: Connection, database: str, table: Table) -> list[ForeignKey]:
    with suppress(apsw.SQLError):  # A key that names no unique columns cannot be enforced at all.
        check = "SELECT DISTINCT fkid FROM pragma_foreign_key_check(?, ?)"
        found = list(connection.execute(check, (table.name, database)))
        return [table.foreign_keys[number] for (number,) in found]
    return []


def _orphans(database: str, table: Table, key: ForeignKey, has_parent: bool) -> str:
    columns = [f"c.{quoted(each)}" for each in key.columns]
    tests = [f"{each} IS NOT NULL" for each in columns]
    if has_parent:
        ends = zip(key.parent_columns, columns, strict=True)
        same = " AND ".join(f"p.{quoted(theirs)} = +{own}" for theirs, own in ends)
        tests.append(
            f"NOT EXISTS (SELECT 1 FROM {database}.{quoted(key.parent)} AS p WHERE {same})"
        )
    # As text, since the undo may change a column's type.
    sign = signature(f"CAST({each} AS TEXT)" for each in columns)
    source = f"{database}.{quoted(table.name)} AS c"
    return f"SELECT {sign} AS sign FROM {source} WHERE {' AND '.join(tests)}"
