"""One record for two steps' work on a database."""

from collections.abc import Mapping

from backout.compensations.files.lineage import are_one, identity_of
from backout.compensations.shared.rows import Table, TableChange, compose
from backout.compensations.sqlite.record import DatabaseRecord, TablePair
from backout.compensations.sqlite.schema import is_virtual
from backout.store.blobs import Blobs


def joined(
    older: DatabaseRecord, newer: DatabaseRecord, blobs: Blobs, *, force: bool
) -> DatabaseRecord | None:
    """None if someone changed the file, the schema or the older's rows between the two."""
    left, found = older.after, newer.before
    headers = {(each.user_version, each.application_id) for each in (left, found)}
    if set(left.objects) != set(found.objects) or len(headers) > 1:
        return None
    one, other = older.files.get("", (None, None))[1], newer.files.get("", (None, None))[0]
    if one and other and not are_one(identity_of(one), identity_of(other), blobs):
        return None
    firsts = {pair.after: pair for pair in older.pairs if pair.after is not None}
    pairs, changes = {pair.id: pair for pair in older.pairs}, {c.id: c for c in newer.tables}
    seconds = []
    for second in newer.pairs:
        first = firsts[second.before] if second.before is not None else None
        pair, columns = _pair(first, second, pairs)
        pairs[pair.id] = pair
        if change := changes.get(second.id):
            sides = {side: _with_ids(getattr(change, side), pair.id, columns) for side in _SIDES}
            converted = tuple(columns[each] for each in change.converted)
            seconds.append(change.model_copy(update={**sides, "converted": converted}))
    tables = compose(older.tables, seconds, blobs, force=force)
    exact = older.exact and newer.exact and _contents(older, 1) == _contents(newer, 0)
    if tables is None or (not exact and _writes_shadows(tables, newer, older)):
        return None
    sequences = {n: max(at, found.sequences.get(n, 0)) for n, at in older.before.sequences.items()}
    absent = (None, None)
    fields = {
        "before": older.before.model_copy(update={"sequences": found.sequences | sequences}),
        "tables": tables,
        "pairs": tuple(each for each in pairs.values() if (each.before, each.after) != absent),
        "files": {
            end: (older.files.get(end, absent)[0], newer.files.get(end, absent)[1])
            for end in older.files | newer.files
        },
        "exact": exact,
        "orphans": older.orphans,
        "is_redo": older.is_redo,
    }
    return newer.model_copy(update=fields)


_SIDES = ("before", "after")


def _pair(
    first: TablePair | None, second: TablePair, taken: Mapping[str, TablePair]
) -> tuple[TablePair, dict[str, str]]:
    """With the id that each of the second's columns has in it."""
    first = first or TablePair(_unused(second.id, taken), None, None)
    known = {middle: own for own, _, middle in first.columns if middle is not None}
    columns: dict[str, tuple[str, str | None, str | None]] = {
        own: (own, before, None) for own, before, _ in first.columns
    }
    ids = {}
    for theirs, middle, after in second.columns:
        ids[theirs] = own = _unused(theirs, columns) if middle is None else known[middle]
        columns[own] = own, columns[own][1] if own in columns else None, after
    kept = tuple(each for each in columns.values() if each[1:] != (None, None))
    return TablePair(first.id, first.before, second.after, kept), ids


def _unused(wanted: str, taken: Mapping[str, object]) -> str:
    return _unused(f"{wanted}+", taken) if wanted in taken else wanted


def _with_ids(table: Table | None, own: str, ids: Mapping[str, str]) -> Table | None:
    if table is None:
        return None
    columns = tuple(each.model_copy(update={"id": ids[each.id]}) for each in table.columns)
    return Table(id=own, name=table.name, columns=columns, key=tuple(ids[c] for c in table.key))


def _contents(record: DatabaseRecord, side: int) -> dict[str, str]:
    entries = ((end, both[side]) for end, both in record.files.items() if end != "-shm")
    return {end: entry.content for end, entry in entries if entry and entry.size}


def _writes_shadows(tables: tuple[TableChange, ...], *records: DatabaseRecord) -> bool:
    """Only an opaque table's shadow tables are ever recorded."""
    objects = (each for r in records for each in (*r.before.objects, *r.after.objects))
    owners = tuple(f"{each.name}_" for each in objects if is_virtual(each))
    return any(change.name.startswith(owners) for change in tables)
