"""One record for two steps on a database, so that both go back in one transaction."""

from backout.compensations.postgres import reverse
from backout.compensations.postgres.record import DatabaseRecord
from backout.compensations.postgres.undo_plan import is_bare, with_ids
from backout.compensations.shared.rows import compose
from backout.store.blobs import Blobs


def join(
    older: DatabaseRecord, newer: DatabaseRecord, blobs: Blobs, *, force: bool
) -> DatabaseRecord | None:
    """An absent database counts as an empty one, so that none is dropped only to be made again."""
    first, last = older.before or older.after, newer.after or newer.before
    if not (first and last and (older.before or newer.after)) or (older.after and not newer.before):
        return None
    if older.hidden or newer.hidden:
        return None
    found = newer.before or reverse.empty(last)
    joined = reverse.join(
        (older.before or reverse.empty(first), older.after or reverse.empty(found)),
        (found, newer.after or reverse.empty(last)),
    )
    # What others made between the steps is in `before`, so that cannot be an absent database.
    if not joined or not (older.before or is_bare(joined.before)):
        return None
    sides = (older, joined.older_ids), (newer, joined.newer_ids)
    earlier, later = ([with_ids(each, ids) for each in side.tables] for side, ids in sides)
    if (tables := compose(earlier, later, blobs, force=force)) is None:
        return None
    positions: dict[str, int] = {}
    for side, ids in sides:
        for id, value in side.positions.items():
            own = ids.get(id, id)
            positions[own] = max(value, positions.get(own, value), key=abs)
    saved = (each.with_ids(ids) for side, ids in reversed(sides) for each in side.relatives)
    return DatabaseRecord(
        address=newer.address,
        before=older.before and joined.before,
        after=newer.after and joined.after,
        tables=tables,
        relatives=tuple({each.id: each for each in saved}.values()),
        positions=positions,
        remade=older.remade or newer.remade or not older.after,
        missed=older.missed + newer.missed,
    )
