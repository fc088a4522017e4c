"""Answers a merge's questions about a database as it is now."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain

from backout.compensations.shared import rows
from backout.compensations.shared.rows import ForeignKey, Row, UniqueKey
from backout.compensations.shared.rows.tables import plain
from backout.compensations.sqlite import reading
from backout.compensations.sqlite.reading import Table, folded, quoted
from backout.compensations.sqlite.record import DatabaseRecord
from backout.compensations.sqlite.schema import SchemaPlan
from backout.compensations.sqlite.staging import Writable, load

Ids = Mapping[str, tuple[str, Mapping[str, str]]]
"""By a table's name: its id, and those of its columns by their names."""


class Lookups:
    """A `rows.Live`. What was made since the step has an id that starts with `?`."""

    def __init__(self, connection: Writable, record: DatabaseRecord, plan: SchemaPlan) -> None:
        self.connection, self.plan = connection, plan
        self.enforced = False
        self.ignored: set[tuple[str, tuple[str, ...]]] = set()
        """Foreign keys to leave out, each as its table's name and columns after the undo."""
        self._recorded = {each.id: each for each in record.tables}
        self._asked: Counter[tuple[str, ...]] = Counter()
        self._sources: dict[tuple[str, ...], str] = {}
        known = {
            place.now.name: (own, {name: column for column, name in place.columns.items()})
            for own, place in plan.places.items()
            if place.now
        }
        self.now = _identified(plan.live, known)
        for pair in record.pairs:
            if (place := plan.places.get(pair.id)) and place.changes and place.wanted:
                columns = {name: column for column, name in place.columns.items()}
                columns |= {name: column for column, name, _ in pair.columns if name is not None}
                known[place.wanted.name] = pair.id, columns
        self.wanted = _identified(plan.tables, known)
        self._names = {own: name for name, (own, _) in self.now.items()}

    def table(self, table: str) -> rows.Table | None:
        if (name := self._names.get(table)) is None:
            return None
        live, ids, change = self.plan.live[name], self.now[name][1], self._recorded.get(table)
        sides = (change.before, change.after) if change else ()
        recorded = {column.id: column for side in sides if side for column in side.columns}
        columns = tuple(
            rows.Column(id=own, name=each.name, type=each.type, fill=fill)
            for each in live.columns
            if (own := ids.get(each.name))
            for fill in [recorded[own].fill if own in recorded else reading.fill(each)]
        )
        key = tuple(ids[each] for each in live.key)
        return rows.Table(id=table, name=name, columns=columns, key=key)

    def is_empty(self, table: str) -> bool:
        name = quoted(self._names[table])
        return not list(self.connection.execute(f"SELECT 1 FROM main.{name} LIMIT 1"))

    def scan(self, table: str) -> Iterable[Row]:
        live = self.plan.live[self._names[table]]
        columns = [quoted(each) for each in live.stored]
        return reading.rows(self.connection, columns, f"FROM main.{quoted(live.name)} NOT INDEXED")

    def find(
        self, table: str, columns: Sequence[str], probes: Sequence[Row]
    ) -> Iterable[tuple[int, Row]]:
        live = self.plan.live[self._names[table]]
        names = {own: name for name, own in self.now[live.name][1].items()}
        asked = [quoted(names[own]) for own in columns]
        source, name = self._source(live, asked), f'temp."backout probes {len(asked)}"'
        slots = ", ".join(f"c{n}" for n in range(len(asked)))
        self.connection.execute(f"CREATE TABLE IF NOT EXISTS {name} (place, {slots})")
        self.connection.execute(f"DELETE FROM {name}")
        load(self.connection, name, [(place, *probe) for place, probe in enumerate(probes)])
        same = " AND ".join(f"t.{each} = +p.c{n}" for n, each in enumerate(asked))
        wanted = ["p.place", *(f"t.{quoted(each)}" for each in live.stored)]
        rest = f"FROM {name} AS p CROSS JOIN {source} AS t ON {same}"
        found = reading.rows(self.connection, wanted, rest)
        try:
            yield from ((row[0], row[1:]) for row in found)
        except GeneratorExit:
            deque(found, 0)  # While a result is half read, no table can be dropped.
            raise

    def foreign_keys(self) -> Iterable[ForeignKey]:
        going = {place.now.name for place in self.plan.moving if place.now and not place.wanted}
        moving = {place.now.name for place in self.plan.moving if place.now}
        later = (
            key
            for key in self._foreign(self.plan.live, self.now)
            if self._names[key.parent] in going and self._names[key.table] not in moving
        )
        return list(dict.fromkeys(chain(self._foreign(self.plan.tables, self.wanted), later)))

    def unique_keys(self) -> Iterable[UniqueKey]:
        now = set(_unique(self.plan.live, self.now))
        return [key for key in _unique(self.plan.tables, self.wanted) if key in now]

    def _foreign(self, tables: Mapping[str, Table], ids: Ids) -> Iterator[ForeignKey]:
        for name, table in tables.items():
            for key in table.foreign_keys:
                if key.parent not in ids or (name, key.columns) in self.ignored:
                    continue
                (own, columns), (parent, theirs) = ids[name], ids[key.parent]
                whole = {*key.columns} <= {*columns} and {*key.parent_columns} <= {*theirs}
                if whole and len(key.columns) == len(key.parent_columns):
                    ends = (
                        tuple(columns[each] for each in key.columns),
                        tuple(theirs[each] for each in key.parent_columns),
                    )
                    yield ForeignKey(own, ends[0], parent, ends[1], self.enforced)

    def _source(self, table: Table, columns: list[str]) -> str:
        """The table, or an indexed copy of it once it has been searched twice with no index."""
        question, name = (table.name, *columns), f"main.{quoted(table.name)}"
        self._asked[question] += 1
        if self._asked[question] == 3 and table.kind != "virtual":
            where = " AND ".join(f"{each} = 0" for each in columns)
            steps = self.connection.execute(
                f"EXPLAIN QUERY PLAN SELECT * FROM {name} WHERE {where}"
            )
            if any(step[3].startswith("SCAN") for step in list(steps)):
                copy = f"backout searched {len(self._sources)}"
                self.connection.execute(
                    f'CREATE TEMP TABLE "{copy}" AS SELECT * FROM {name};'
                    f'CREATE INDEX temp."{copy} index" ON "{copy}" ({", ".join(columns)})'
                )
                self._sources[question] = f'temp."{copy}"'
        return self._sources.get(question, name)


def _identified(tables: Mapping[str, Table], known: Ids) -> Ids:
    found = {}
    for name, table in tables.items():
        own, columns = known.get(name, (f"?{name}", {}))
        found[name] = own, {each: columns.get(each, f"?{each}") for each in table.stored}
    return found


def _unique(tables: Mapping[str, Table], ids: Ids) -> Iterator[UniqueKey]:
    for name, table in tables.items():
        own, columns = ids[name]
        for key in table.unique_keys:
            if not key.partial and all(each in columns for each in key.columns):
                named = tuple(columns[str(each)] for each in key.columns)
                collations = tuple(map(folded, key.collations))
                yield UniqueKey(
                    own, named, _Fold(collations) if {*collations} & {*_FOLDS} else None
                )


_FOLDS: dict[str, Callable[[str], str]] = {"nocase": folded, "rtrim": lambda text: text.rstrip(" ")}


class _Fold(tuple[str, ...]):
    """The collations of a key's columns."""

    def __call__(self, values: Row) -> Row:
        return tuple(
            _FOLDS[collation](value) if collation in _FOLDS and isinstance(value, str) else value
            for collation, value in zip(self, plain(values), strict=True)
        )
