"""The rows of a database as they are now, for a merge. It only reads."""

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import product

from backout.compensations.postgres import catalog
from backout.compensations.postgres.link import Link, ServerError, identifier
from backout.compensations.shared.rows import ForeignKey, Row, Table, UniqueKey
from backout.compensations.shared.rows.tables import Picker

_TYPES = """SELECT attname::text, format_type(atttypid, -1), coalesce((
        SELECT format('OPERATOR(%s.=)', oprnamespace::regnamespace) FROM pg_operator
        WHERE oprname = '=' AND oprleft = oprright AND oprleft IN (atttypid, typbasetype)
        AND oprnamespace = (SELECT typnamespace FROM pg_type WHERE oid = oprleft) LIMIT 1), '=')
    FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
    WHERE attrelid = $1::text::regclass AND attnum > 0"""
_HIDDEN = """SELECT 'pg_class:' || oid FROM pg_class WHERE relkind = 'r' AND (
    row_security_active(oid) OR NOT has_table_privilege(oid, 'SELECT')
    OR NOT has_schema_privilege(relnamespace, 'USAGE'))"""
_PROBES = "json_array_elements(current_setting('backout.probes')::json) WITH ORDINALITY p(v, n)"


class Types:
    """How to give text to one table's columns."""

    def __init__(self, link: Link, table: catalog.Table) -> None:
        self._columns = {name: rest for name, *rest in link.rows(_TYPES, table.sql)}

    def cast(self, column: str, text: str) -> str:
        """With no length, since a cast would cut a value short where an assignment refuses it."""
        return f"({text})::{self._columns[column][0]}"

    def equal(self, column: str, text: str) -> str:
        """About the table `t`. An extension's operator is not on the search path."""
        return f"t.{identifier(column)} {self._columns[column][1]} {self.cast(column, text)}"


class LiveRows:
    """Use it inside one transaction. Its ids are those of `now` and `result`."""

    def __init__(
        self, link: Link, now: catalog.Catalog, result: catalog.Catalog, shapes: Mapping[str, Table]
    ) -> None:
        self._link, self._shapes = link, shapes
        self._now = {table.id: table for table in now.tables}
        self._result = {table.id: table for table in result.tables}
        self._types: dict[str, Types] = {}

    def table(self, table: str) -> Table | None:
        return self._shapes.get(table)

    def is_empty(self, table: str) -> bool:
        return not self._link.value(f"SELECT EXISTS (SELECT FROM ONLY {self._now[table].sql})")

    def scan(self, table: str) -> Iterator[Row]:
        return self._rows(f"SELECT {self._listed(table)} FROM ONLY {self._now[table].sql} t", table)

    def find(
        self, table: str, columns: Sequence[str], probes: Sequence[Row]
    ) -> Iterator[tuple[int, Row]]:
        # As a setting, the probes stay out of the statement's text, which the server may log.
        text = json.dumps(probes, ensure_ascii=False)
        self._link.execute("SELECT set_config('backout.probes', $1, true) IS NULL", text)
        query = (
            f"SELECT p.n, {self._listed(table)} FROM {_PROBES}"
            f" JOIN ONLY {self._now[table].sql} t ON {self._matching(table, columns)}"
        )
        return ((int(row[0] or 0) - 1, row[1:]) for row in self._link.copy_rows(query))

    def foreign_keys(self) -> Iterator[ForeignKey]:
        """Those of a table that the role cannot read whole are left to the server."""
        hidden = unreadable(self._link) & self._now.keys()
        for key in (*foreign_keys(self._result), *self._going_keys()):
            if not {key.table, key.parent} & hidden:
                yield key

    def _going_keys(self) -> Iterator[ForeignKey]:
        """A table or column that is to be dropped may have to stay for its later data, and so must
        what that refers to. In a column that stays, a later value looks like an earlier one."""
        for key in foreign_keys(self._now):
            if not (table := self._result.get(key.table)):
                yield key
            elif set(key.columns).isdisjoint(each.id for each in table.columns):
                yield key._replace(enforced=False)

    def unique_keys(self) -> Iterator[UniqueKey]:
        for id in sorted(self._shapes.keys() & self._result.keys()):
            now, result = self._now[id], self._result[id]
            for names, later in product(now.unique_keys, result.unique_keys):
                if set(_ids(now, names)) == set(_ids(result, later)):
                    yield UniqueKey(id, _ids(now, names), _fold(now, names))

    def _rows(self, query: str, table: str) -> Iterator[Row]:
        rows = self._link.copy_rows(query)
        return rows if self._shapes[table].columns else (() for _ in rows)

    def _listed(self, table: str) -> str:
        return ", ".join(f"t.{identifier(each.name)}" for each in self._shapes[table].columns)

    def _matching(self, table: str, columns: Sequence[str]) -> str:
        """By type, so that an index serves. By text if a probe does not fit the type."""
        if table not in self._types:
            self._types[table] = Types(self._link, self._now[table])
        types, names = self._types[table], {c.id: c.name for c in self._now[table].columns}
        values = {names[id]: f"p.v->>{place}" for place, id in enumerate(columns)}
        casts = ", ".join(f"count({types.cast(*each)})" for each in values.items())
        try:
            with self._link.transaction():
                self._link.execute(f"SELECT {casts} FROM {_PROBES}")
        except ServerError as error:
            if not is_about_data(error):
                raise
            return " AND ".join(f"concat(t.{identifier(c)}) = {v}" for c, v in values.items())
        return " AND ".join(types.equal(*each) for each in values.items())


def unreadable(link: Link) -> set[str]:
    """The ids of the tables that the role cannot read whole."""
    return {id for (id,) in link.rows(_HIDDEN)}


def is_about_data(error: ServerError) -> bool:
    """A value does not fit its type, or a row breaks a constraint."""
    return error.sqlstate.startswith(("22", "23"))


def foreign_keys(tables: Mapping[str, catalog.Table]) -> Iterator[ForeignKey]:
    """Between the tables that hold the rows: a partition has its own copy of each."""
    for table in (each for each in tables.values() if not each.partitioned):
        for key in table.foreign_keys:
            far = tables[key.table]
            for parent in _leaves(far, tables):
                ends = _ids(table, key.columns), parent.id, _ids(parent, key.references)
                fold = _fold(parent, key.references)
                yield ForeignKey(table.id, *ends, fold=fold, only_parent=parent is far)


def _leaves(table: catalog.Table, tables: Mapping[str, catalog.Table]) -> Iterator[catalog.Table]:
    if not table.partitioned:
        yield table
        return
    for each in tables.values():
        if each.partition_of == table.id:
            yield from _leaves(each, tables)


def _ids(table: catalog.Table, names: Sequence[str]) -> tuple[str, ...]:
    ids = {column.name: column.id for column in table.columns}
    return tuple(ids[name] for name in names)


def _fold(table: catalog.Table, names: Sequence[str]) -> Picker | None:
    types = {column.name: column.type for column in table.columns}
    blind = [types[name].endswith(".citext") for name in names]
    if not any(blind):
        return None
    return lambda row: tuple(str(v).lower() if b else v for v, b in zip(row, blind, strict=True))
