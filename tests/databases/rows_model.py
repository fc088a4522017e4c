"""A database in plain lists, and what a merge should make of it, worked out the slow way."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from backout.compensations.shared import rows
from backout.compensations.shared.rows import Column, ForeignKey, Row, Table, TableChange, UniqueKey
from backout.store.blobs import Blobs


def table(name: str, columns: str, key: str = "id", **fills: object) -> Table:
    made = (Column(id=each, name=each, fill=fills.get(each)) for each in columns.split())
    return Table(id=name, name=name, columns=tuple(made), key=tuple(key.split()))


def _comparable(values) -> Row:
    """An index takes NaN for NaN, and 1 for 1.0."""
    return tuple(value if value == value else "NaN" for value in values)


@dataclass
class World:
    tables: dict[str, Table]
    rows: dict[str, list[Row]]
    references: Sequence[ForeignKey] = ()
    uniques: Sequence[UniqueKey] = ()
    asked: list[str] = field(default_factory=list)

    def table(self, table):
        return self.tables.get(table)

    def is_empty(self, table):
        return not self.rows[table]

    def scan(self, table):
        self.asked.append(f"scan {table}")
        return self.rows[table]

    def find(self, table, columns, probes):
        assert all(None not in probe for probe in probes)
        self.asked.append(f"find {table}")
        found = [(self.values(table, columns, row), row) for row in self.rows[table]]
        return [
            (n, row)
            for n, probe in enumerate(probes)
            for has, row in found
            if has == _comparable(probe)
        ]

    def foreign_keys(self):
        return self.references

    def unique_keys(self):
        return self.uniques

    def values(self, table: str, columns: Sequence[str], row: Row) -> Row:
        return _comparable(row[self.tables[table].ids.index(each)] for each in columns)

    def having(self, *tables: Table, without: str = "", **more: list[Row]) -> "World":
        shapes = {name: each for name, each in self.tables.items() if name != without}
        shapes |= {each.id: each for each in tables}
        held = {name: list(more.get(name, self.rows.get(name, ()))) for name in shapes}
        return World(shapes, held, self.references, self.uniques)

    def dump(self) -> dict[str, list[str]]:
        """`repr` tells 1 from 1.0, and takes NaN for NaN."""
        return {
            name: sorted(repr(sorted(zip(each.ids, row, strict=True))) for row in self.rows[name])
            for name, each in self.tables.items()
        }

    def offenders(self) -> Iterable[tuple[str, Row]]:
        keys = [UniqueKey(name, each.key) for name, each in self.tables.items() if each.key]
        for name, columns, _ in (*keys, *self.uniques):
            seen = []
            for row in self.rows[name]:
                if None not in (value := self.values(name, columns, row)) and value in seen:
                    yield name, row
                seen.append(value)
        for key in self.references:
            there = [self.values(key.parent, key.parent_columns, r) for r in self.rows[key.parent]]
            for row in self.rows[key.table]:
                value = self.values(key.table, key.columns, row)
                if None not in value and value not in there:
                    yield key.table, row

    def changes_to(self, after: "World", blobs: Blobs) -> list[TableChange]:
        found = (
            rows.difference(
                self.table(name),
                after.table(name),
                self.rows.get(name, ()),
                after.rows.get(name, ()),
                blobs,
            )
            for name in self.tables | after.tables
        )
        stored = (each.model_dump_json() for each in found if not each.empty)
        return [*map(TableChange.model_validate_json, stored)]

    def written(self, changes: Iterable[TableChange], blobs: Blobs) -> "World":
        """As a database would do it: the rows that go, then the columns, then the other rows."""
        world = self.having()
        for change in changes:
            assert change.before == self.table(change.id)
            if change.after is None:
                world = world.having(without=change.id)
                continue
            ids, columns = change.before.ids if change.before else (), change.after.columns

            def reshaped(row, ids=ids, columns=columns):
                return [row[ids.index(c.id)] if c.id in ids else c.fill for c in columns]

            staying, new = list(self.rows.get(change.id, ())), []
            for write in rows.writes(change, blobs):
                if write.old is not None:
                    staying.pop([*map(repr, staying)].index(repr(write.old)))
                if write.old is None:
                    new.append(write.new)
                elif write.new is not None:
                    row = reshaped(write.old)
                    new.append(
                        [write.new[n] if n in write.columns else v for n, v in enumerate(row)]
                    )
            every = [*map(tuple, [*map(reshaped, staying), *new])]
            world = world.having(change.after, **{change.id: every})
        return world


def by_key(world: World, name: str) -> dict[Row, Row]:
    return {world.values(name, world.tables[name].key, row): row for row in world.rows[name]}


CONFLICT = ("conflict",)


def three_way(old: Row | None, new: Row | None, now: Row | None) -> Row | None:
    if old == new or now == old:
        return now
    if now == new:
        return old
    if old is None or new is None or now is None:
        return CONFLICT
    if any(a != b and c not in (a, b) for a, b, c in zip(old, new, now, strict=True)):
        return CONFLICT
    return tuple(c if a == b else a for a, b, c in zip(old, new, now, strict=True))
