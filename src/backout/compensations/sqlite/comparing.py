"""Compares two saved states of a database, through a connection to private copies."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from pathlib import Path

import apsw

from backout.compensations.files.databases import Files, all_restored, is_whole
from backout.compensations.shared.rows import (
    Column,
    Table,
    TableChange,
    difference,
    needs_all_rows,
    with_conversions,
)
from backout.compensations.sqlite import reading
from backout.compensations.sqlite.leaves import Leaves
from backout.compensations.sqlite.pairing import Side, pair
from backout.compensations.sqlite.reading import Row, Schema, folded, quoted, words
from backout.compensations.sqlite.record import TablePair
from backout.store.blobs import Blobs

UNREADABLE = (apsw.Error, UnicodeError, OSError)
"""What comparing raises for a database that is encrypted or damaged, or has no room to be read."""
_OLD, _NEW = "main", "later"
_COLLATIONS = {"binary", "nocase", "rtrim"}
_MOST_COLUMNS = 500
"""SQLite limits the depth of an expression."""


@contextmanager
def comparison(before: Files, after: Files, blobs: Blobs) -> Iterator["Comparison"]:
    with all_restored([before, after], blobs) as (old, new), comparison_of(old, new) as both:
        yield both


@contextmanager
def comparison_of(old: Path, new: Path) -> Iterator["Comparison"]:
    """Both are private copies."""
    with reading.private(old) as connection:
        connection.execute(f"ATTACH ? AS {_NEW}", (str(new),))
        connection.execute("PRAGMA wal_checkpoint; BEGIN").fetchall()
        yield Comparison(connection)


def hold_the_same(one: Files, other: Files, blobs: Blobs) -> bool:
    """Whether two states have the same tables and rows, as an undo by rows leaves them: in any
    order of rows and columns, and with sequences that may have moved on."""
    with suppress(*UNREADABLE):
        if is_whole(one) and is_whole(other):
            with comparison(one, other, blobs) as both:
                alike = _shape(both.before) == _shape(both.after)
                return alike and not both.tables(blobs)
    return False


@dataclass
class Comparison:
    connection: apsw.Connection

    @cached_property
    def before(self) -> Schema:
        return reading.schema(self.connection, _OLD)

    @cached_property
    def after(self) -> Schema:
        return reading.schema(self.connection, _NEW)

    @cached_property
    def pairs(self) -> list[TablePair]:
        old, new = self._sides
        return pair(list(old.values()), list(new.values()))

    @cached_property
    def _sides(self) -> list[dict[str | None, Side]]:
        return [
            {
                name: Side(self.connection, database, table)
                for name, table in reading.tables(self.connection, database).items()
            }
            for database in (_OLD, _NEW)
        ]

    @cached_property
    def _leaves(self) -> Leaves:
        return Leaves(self.connection, (_OLD, _NEW))

    def changed_settings(self) -> list[str]:
        """The names of those that the file keeps, and that no transaction can set."""
        return [
            name
            for name in ("journal_mode", "page_size", "auto_vacuum")
            if len({reading.pragma(self.connection, f"{each}.{name}") for each in (_OLD, _NEW)}) > 1
        ]

    def is_damaged(self) -> bool:
        """After the step. Rows that break a constraint are no damage."""
        self.connection.execute("PRAGMA ignore_check_constraints = ON")
        with suppress(apsw.SQLError):  # It needs a function or a module of its app's own.
            return str(reading.pragma(self.connection, f"{_NEW}.quick_check(1)")).startswith("***")
        return False

    def tables(self, blobs: Blobs) -> list[TableChange]:
        """Those whose rows, columns or name changed."""
        found = (self._table(each, blobs) for each in self.pairs)
        return [each for each in found if each]

    def _table(self, paired: TablePair, blobs: Blobs) -> TableChange | None:
        old, new = self._sides[0].get(paired.before), self._sides[1].get(paired.after)
        before, after = _described(old, paired, 1), _described(new, paired, 2)
        if not (before or after):
            return None
        olds, news = _rows(old), _rows(new)
        if old and new and all(None not in each for each in paired.columns):
            names = {str(was): str(now) for _, was, now in paired.columns}
            spans = self._leaves.spans(old, new)
            only = (
                partial(_only_in, old, new, names, spans),
                partial(_only_in, new, old, {now: was for was, now in names.items()}, spans),
            )
            if not any(any(each()) for each in only):
                olds = news = iter(())
            elif not (needs_all_rows(before, after) or _lacks_a_key(old) or _lacks_a_key(new)):
                olds, news = (each() for each in only)
        change = difference(before, after, olds, news, blobs)
        change = with_conversions(change, lambda: (_rows(old), _rows(new)), blobs)
        return None if change.empty else change


def _described(side: Side | None, paired: TablePair, which: int) -> Table | None:
    if not (side and side.columns):
        return None
    ids = {each[which]: each[0] for each in paired.columns}
    columns = tuple(
        Column(id=ids[each.name], name=each.name, type=each.type, fill=reading.fill(each))
        for each in side.columns.values()
    )
    key = tuple(ids[name] for name in side.table.key)
    return Table(id=paired.id, name=side.table.name, columns=columns, key=key)


def _rows(side: Side | None, condition: str = "1", bindings: Sequence[int] = ()) -> Iterator[Row]:
    if side is None:
        return iter(())
    columns = [f"own.{quoted(name)}" for name in side.table.stored]
    rest = f"FROM {side.sql} AS own NOT INDEXED WHERE {condition}"
    return reading.rows(side.connection, columns, rest, bindings)


def _lacks_a_key(side: Side) -> bool:
    """Whether any row has NULL in its key, which SQLite allows."""
    is_null = " OR ".join(f"{quoted(name)} IS NULL" for name in side.table.key)
    return side.table.kind != "virtual" and any(_rows(side, is_null))


def _only_in(
    side: Side, other: Side, names: dict[str, str], spans: list[tuple[int, int]] | None
) -> Iterator[Row]:
    """Without most rows that both have, which SQLite finds much faster than Python could."""
    if len(names) > _MOST_COLUMNS or not (lookup := _lookup(side, other, names)):
        return _rows(side)
    # The plus keeps a column's affinity out of it. By themselves, 1 and 1.0 are equal.
    same = " AND ".join(
        f"(+{a} IS +{b} COLLATE BINARY AND typeof({a}) = typeof({b}))"
        for a, b in ((f"own.{quoted(n)}", f"other.{quoted(m)}") for n, m in names.items())
    )
    alone = f"NOT EXISTS (SELECT 1 FROM {other.sql} AS other WHERE {lookup} AND {same})"
    if spans is None:
        return _rows(side, alone)
    within = f"own.{_rowid(side, other)} BETWEEN ? AND ? AND {alone}"
    return chain.from_iterable(_rows(side, within, span) for span in spans)


def _rowid(*sides: Side) -> str | None:
    """A name for it that no column has taken."""
    real = (each.table for each in sides if each.table.kind != "virtual")
    taken = {folded(column.name) for table in real for column in table.columns}
    return next((name for name in ("rowid", "_rowid_", "oid") if name not in taken), None)


def _lookup(side: Side, other: Side, names: dict[str, str]) -> str | None:
    """A condition that matches each row with one of the other table's at most, both ways round.

    What a rowid stands for does not matter, since the two rows must also be equal.
    """
    tables = side.table, other.table
    if not any(each.without_rowid for each in tables):
        rowid = _rowid(side, other)
        return rowid and f"other.{rowid} = own.{rowid}"
    # An index in the order of an app's own collation cannot be searched without that app.
    collations = {folded(c) for each in tables for key in each.unique_keys for c in key.collations}
    if not all(each.without_rowid for each in tables) or collations - _COLLATIONS:
        return None
    if tuple(names[name] for name in side.table.key) != other.table.key:
        return None
    return " AND ".join(f"other.{quoted(names[n])} = own.{quoted(n)}" for n in side.table.key)


def _shape(schema: Schema) -> object:
    def tokens(kind: str, sql: str) -> Sequence[str]:
        return sorted(words(sql)) if kind == "table" else words(sql)

    objects = sorted((each.name, tokens(each.type, each.sql)) for each in schema.objects)
    return objects, schema.user_version, schema.application_id
