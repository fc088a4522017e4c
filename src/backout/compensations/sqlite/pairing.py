"""Which table and column became which. SQLite keeps no id of either, so names and values tell.

The record is whole however they are paired. A pair decides only where later writes go in an undo,
so a rename is assumed on evidence alone: without a pair, such a write is a conflict.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from backout.compensations.sqlite import reading
from backout.compensations.sqlite.reading import Column, Connection, Table, folded, quoted
from backout.compensations.sqlite.record import TablePair

_SAMPLE_ROWS, _SAMPLE_CHARACTERS = 200, 100
_MOST = 0.9


@dataclass
class Side:
    """A table in one of a connection's databases."""

    connection: Connection
    database: str
    table: Table

    @property
    def sql(self) -> str:
        return f"{self.database}.{quoted(self.table.name)}"

    @cached_property
    def columns(self) -> dict[str, Column]:
        """Those that are stored, by their folded names."""
        return {folded(each.name): each for each in self.table.columns if not each.generated}

    @cached_property
    def sample(self) -> list[dict[str, Any]]:
        """As text, since a rebuild may change a column's type."""
        short = [
            f"substr({quoted(c.name)}, 1, {_SAMPLE_CHARACTERS})" for c in self.columns.values()
        ]
        rest = f"FROM {self.sql} NOT INDEXED LIMIT {_SAMPLE_ROWS}"
        rows = reading.rows(self.connection, short, rest) if short else ()
        return [dict(zip(self.columns, row, strict=True)) for row in rows]


def pair(before: Sequence[Side], after: Sequence[Side]) -> list[TablePair]:
    """A table that was rebuilt under its own name, as migration tools do, is one table."""
    new = {(folded(each.table.name), each.table.kind): each for each in after}
    matched = [(old, new.pop((folded(old.table.name), old.table.kind), None)) for old in before]
    gone = [old for old, same in matched if same is None]
    renames = [(old, each) for old in gone for each in new.values() if _is_renamed(old, each)]
    found = []
    for old, same in matched:
        own = [each for source, each in renames if source is old]
        if len(own) == 1 == sum(each is own[0] for _, each in renames):
            same = new.pop((folded(own[0].table.name), own[0].table.kind))
        found.append(_pair(old, same))
    return [*found, *(_pair(None, each) for each in new.values())]


def _pair(old: Side | None, new: Side | None) -> TablePair:
    was, now = (side.columns if side else {} for side in (old, new))
    became = {name: name for name in was if name in now}
    became |= _renamed_columns(old, new) if old and new else {}
    columns = (
        *(
            (f"={c.name}", c.name, now[became[n]].name if n in became else None)
            for n, c in was.items()
        ),
        *((f"+{c.name}", None, c.name) for n, c in now.items() if n not in became.values()),
    )
    before, after = (side.table.name if side else None for side in (old, new))
    return TablePair(f"={before}" if old else f"+{after}", before, after, columns)


def _is_renamed(old: Side, new: Side) -> bool:
    shared = [name for name in old.columns if name in new.columns]
    if old.table.kind != new.table.kind or old.table.kind not in ("plain", "virtual"):
        return False
    if 2 * len(shared) < min(len(old.columns), len(new.columns)):
        return False
    if not old.sample:
        return not new.sample and old.columns == new.columns
    # Any two tables may have the ids 1, 2 and 3.
    alike = shared + list(_renamed_columns(old, new))
    if len(alike) < len(old.columns) and {*alike} <= {*map(folded, old.table.key)}:
        return False
    theirs = {tuple(row[name] for name in shared) for row in new.sample}
    return 2 * sum(tuple(row[n] for n in shared) in theirs for row in old.sample) > len(old.sample)


def _renamed_columns(old: Side, new: Side) -> dict[str, str]:
    gone = [name for name in old.columns if name not in new.columns]
    added = [name for name in new.columns if name not in old.columns]
    rows, found = list(_aligned(old, new)) if gone and added else [], {}
    for name in gone:
        fitting = [each for each in added if _is_same_column(old, name, new, each, rows)]
        if len(fitting) > 1:
            fitting = [each for each in fitting if _place(old, name) == _place(new, each)]
        if len(fitting) == 1:
            found[name] = fitting[0]
            added.remove(fitting[0])
    return found


def _aligned(old: Side, new: Side) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    key = [folded(name) for name in old.table.key]
    if not key or any(name not in new.columns for name in key):
        return zip(old.sample, new.sample, strict=False)
    theirs = {tuple(row[name] for name in key): row for row in new.sample}
    found = ((row, theirs.get(tuple(row[name] for name in key))) for row in old.sample)
    return ((row, other) for row, other in found if other)


def _is_same_column(
    old: Side, name: str, new: Side, other: str, rows: list[tuple[dict[str, Any], dict[str, Any]]]
) -> bool:
    if sum(was[name] == now[other] for was, now in rows) < _MOST * len(rows):
        return False
    column = new.columns[other]
    if {was[name] for was, _ in rows} - {None, (column.default or "").strip("'")}:
        return True
    # The values say nothing. A column that is added comes last, and one that is renamed stays put.
    later = list(new.columns)[_place(new, other) + 1 :]
    stays_put = column.name in new.table.key or any(each in old.columns for each in later)
    is_alike = old.columns[name][1:] == column[1:] and _place(old, name) == _place(new, other)
    return stays_put and is_alike


def _place(side: Side, name: str) -> int:
    return list(side.columns).index(name)
