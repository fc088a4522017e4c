"""A catalog's tables as `shared.rows` sees them. Generated columns are no part of a row."""

import json
import re
from collections.abc import Mapping, Sequence

from backout.compensations.postgres.catalog import Catalog, Column, Table, Thing
from backout.compensations.postgres.link import Link, ServerError, identifier
from backout.compensations.shared import rows

_CAST = r"""(?:::(?:[\w .\[\]]|"[^"]*"|\([\d,]+\))+)"""
_VALUE = rf"(?:'(?:[^']|'')*'|[-\d.e+]+|true|false){_CAST}?"
_CONSTANT = re.compile(rf"\(*(?:{_VALUE}|ARRAY\[(?:{_VALUE}(?:, )?)*+\]){_CAST}?(?:\){_CAST}?)*")
_AT_ONCE = 1000


def name_of(schema: str, name: str) -> str:
    """For people."""
    return name if schema == "public" else f"{schema}.{name}"


def stored(table: Table) -> list[Column]:
    return [each for each in table.columns if not each.generated]


def select(table: Table) -> str:
    """The query for its own rows, without those of tables that inherit from it."""
    columns = ", ".join(identifier(each.name) for each in stored(table))
    return f"SELECT {columns} FROM ONLY {table.sql}"


def shape(
    table: Table, fills: Mapping[str, str], ids: Mapping[str, str] | None = None
) -> rows.Table:
    """`ids` gives some of the catalog's ids others in their place."""
    renamed = ids or {}
    columns = {
        each.name: rows.Column(
            id=renamed.get(each.id, each.id),
            name=each.name,
            type=each.type,
            fill=fills.get(each.id),
        )
        for each in stored(table)
    }
    return rows.Table(
        id=renamed.get(table.id, table.id),
        name=name_of(table.schema, table.name),
        columns=tuple(columns.values()),
        key=tuple(columns[name].id for name in table.key),
    )


def retyped(before: Catalog, after: Catalog) -> dict[str, bool]:
    """For `rows.with_conversions`. Both catalogs have the same ids."""
    found = {}
    for old in (each for each in before.things if each.kind == "column"):
        if not (new := after.by_id.get(old.id)):
            continue
        types = [(before.by_id[id], after.by_id.get(id)) for id in old.needs]
        enums = [
            (a, b) for a, b in types if b and a.kind == "enum" and a.definition != b.definition
        ]
        if any(_reuses_a_label(*each) for each in enums):
            found[old.id] = True
        elif old.shape != new.shape and (enums or old.hints["type"] != new.hints["type"]):
            found[old.id] = False
    return found


def _reuses_a_label(old: Thing, new: Thing) -> bool:
    """Whether a value was added under the name that another had."""
    was, now = (json.loads(each.hints.get("labels", "{}")) for each in (old, new))
    kept = {label for oid, label in was.items() if oid in now}
    return any(label in kept for oid, label in now.items() if oid not in was)


def read_fills(link: Link, catalog: Catalog) -> dict[str, str]:
    """By column's id, each constant default as a row's text would have it."""
    constant = {
        column.id: f"({column.default})::{column.type}"
        for table in catalog.tables
        for column in stored(table)
        if column.default and _CONSTANT.fullmatch(column.default)
    }
    distinct = sorted(set(constant.values()))
    texts: dict[str, str | None] = {}
    for start in range(0, len(distinct), _AT_ONCE):
        texts |= _evaluate(link, distinct[start : start + _AT_ONCE])
    return {id: text for id, each in constant.items() if (text := texts[each]) is not None}


def _evaluate(link: Link, expressions: Sequence[str]) -> dict[str, str | None]:
    """A default need not fit its column, so one that fails is singled out."""
    try:
        with link.transaction(read_only=True):
            (row,) = link.copy_rows("SELECT " + ", ".join(expressions))
        return dict(zip(expressions, row, strict=True))
    except ServerError as error:
        if not error.sqlstate.startswith(("22", "23", "42")):
            raise
    if not (half := len(expressions) // 2):
        return {expressions[0]: None}
    return _evaluate(link, expressions[:half]) | _evaluate(link, expressions[half:])
