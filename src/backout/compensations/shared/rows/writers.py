"""The tables of a database that others write to. Its copies show what changed between steps."""

import time
from collections.abc import Collection, Iterable, Sequence

from backout.compensations.shared.rows.tables import TableChange
from backout.compensations.shared.rows.text import by_table, row_count
from backout.store.blobs import Blobs

_MEMORY_SECONDS = 24 * 3600


def others_tables(database: str, blobs: Blobs, more: Iterable[str] = ()) -> set[str]:
    """Their names, with `more`, which are remembered. `database` is the id of its changes."""
    key, now = f"writers {database}", time.time()
    seen = dict.fromkeys(more, now)
    known = {name: at for name, at in blobs.recall(key) or () if now - at < _MEMORY_SECONDS} | seen
    if seen:
        with blobs.database.transaction(sync=False):
            blobs.remember(key, list(known.items()))
    return set(known)


def at_risk(writes: Sequence[TableChange]) -> list[TableChange]:
    """Those of an undo's writes that delete or revert rows of a table that stays."""
    return [each for each in writes if each.before and each.after and each.deleted + each.updated]


def warnings(writes: Sequence[TableChange], others: Collection[str]) -> list[str]:
    """For a plan that would make these writes."""
    told = {}
    for each in at_risk(writes):
        if each.before and each.before.name in others:
            found = {"deletes": each.deleted, "reverts": each.updated}
            told[each.name] = " and ".join(f"{v} {row_count(n)}" for v, n in found.items() if n)
    if not told:
        return []
    return [
        "someone else writes to these tables too, so check that the rows are the step's"
        f" ({'; '.join(by_table(told))})"
    ]
