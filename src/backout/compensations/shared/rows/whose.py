"""Divides what changed during a step into the step's own work, and what may be others'.

No database says who wrote a row. To delete or revert someone's row is harm, and an unticked change
is a nuisance, so once there is a sign of others only what the command accounts for is the step's.
docs/reference/databases.md states the rules for users.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from backout.compensations.shared.rows import claims
from backout.compensations.shared.rows.claims import Layout, Verb, Writes, writes_of
from backout.compensations.shared.rows.pages import PageWriter, pairs
from backout.compensations.shared.rows.tables import TableChange, exact
from backout.model.text import listed
from backout.store.blobs import Blobs

_MANY = 20
"""More rows than a request to an app deletes, or writes through one connection."""


@dataclass(frozen=True)
class Signs:
    text: str = ""
    """The step's command, and the scripts that it runs."""
    others: Collection[str] = ()
    """The tables that others have written to between steps."""
    seen: str | None = None
    """Why it is likely that another client wrote during the step."""
    crowded: bool = False
    """Another client was at work during the step or just before it, if only to read."""
    alone: bool = False
    """All was written through one connection, which came and went during the step."""
    client: bool = False
    """The command is known to connect to the database."""


class Part(NamedTuple):
    tables: tuple[TableChange, ...]
    doubt: str | None


def divide(tables: Sequence[TableChange], layout: Layout, signs: Signs, blobs: Blobs) -> list[Part]:
    """Parts that give the whole when they are done in turn. The first has the schema's changes."""
    whole = [Part(tuple(tables), signs.seen)]
    if not (signs.seen or signs.others or signs.crowded):
        return whole
    said = claims.stated(signs.text, tables, layout)
    is_bulk = sum(each.rows for each in tables) >= _MANY
    if signs.alone and (signs.client or said or is_bulk or layout.schema_changed):
        return whole
    every = {write for each in tables for write in writes_of(each)}
    known = {e.name for e in tables if (e.before or e.table).name in signs.others}
    structural = claims.structural(tables, layout)
    wipes = _deletions(e for e in tables if e.deleted >= max(_MANY, e.inserted + e.updated))
    sure = claims.with_cascades(said | structural | wipes, tables, layout, blobs)
    # A command whose SQL cannot be read is taken to have made a change that only deletes.
    emptied = _deletions(e for e in tables if not (said or e.inserted or e.updated))
    likely = claims.with_cascades(sure | emptied, tables, layout, blobs)
    traces = _names(every - likely) & known or (said and signs.crowded and every - likely)
    remade = {write for write in structural if write[0] in layout.remade}
    contested = _names(w for w in (said - structural) | remade if w[1] != "deleted") & known
    if not (signs.seen or traces):
        return [Part(tuple(tables), _shared(contested) if signs.crowded else None)]

    guessed = {write for write in emptied if write[0] not in known}
    own = claims.with_cascades(sure | guessed, tables, layout, blobs)
    mixed = {write for each in tables for write in _inseparable(each, own)}
    rest = every - own - mixed
    theirs = _tied(_names(rest) & known, _names(rest), layout)
    if not rest:
        return [Part(tuple(tables), signs.seen or _shared(_names(mixed) | contested))]
    doubt = _shared(contested | _names(mixed))
    if own - sure or (not signs.others and any(verb != "deleted" for _, verb in said)):
        doubt = doubt or signs.seen
    # A migration that moved rows must not go back without them.
    moved = _names(w for w in rest if w[0] not in theirs and w[1] != "inserted")
    if moved and layout.schema_changed:
        doubt = doubt or f"it may belong with the change to {listed(sorted(moved))}"
    parts = [Part(tuple(_own(tables, rest, blobs)), doubt)]
    unclear = "the command does not account for it, and another client may have been writing"
    for writes, why in (
        ({write for write in rest if write[0] not in theirs}, signs.seen or unclear),
        ({write for write in rest if write[0] in theirs}, _shared(theirs & known)),
    ):
        if writes:
            parts.append(Part(tuple(_only(tables, writes, blobs)), why))
    return parts if parts[0].tables or layout.schema_changed else parts[1:]


def _names(writes: Iterable[tuple[str, Verb]]) -> set[str]:
    return {name for name, _ in writes}


def _deletions(tables: Iterable[TableChange]) -> Writes:
    return {(each.name, "deleted") for each in tables if each.deleted}


def _shared(names: Collection[str]) -> str | None:
    if not names:
        return None
    return f"someone else writes to {listed(sorted(names))}, so some of these rows may be theirs"


def _inseparable(change: TableChange, own: Writes) -> Writes:
    """Those of its writes that are not the step's, and cannot be told from those that are."""
    rest = writes_of(change) - own
    if change.before != change.after:
        return rest - {(change.name, "inserted")} if change.key else rest
    # What looks like an update may be a new row that took a deleted one's key.
    reused = (change.name, "deleted") in own and (change.name, "updated") in rest
    return rest if reused or (change.stayed and rest != writes_of(change)) else set()


def _tied(names: set[str], among: set[str], layout: Layout) -> set[str]:
    """With those that foreign keys lead to, in either direction."""
    links = [{child, parent} for child in among for parent in layout.parents.get(child, ())]
    while more := {n for link in links if link & names for n in link & among} - names:
        names = names | more
    return names


def _own(tables: Sequence[TableChange], rest: Writes, blobs: Blobs) -> Iterable[TableChange]:
    for each in tables:
        if rest.isdisjoint(writes_of(each)):
            yield each
        elif writes_of(each) - rest or each.before != each.after:
            writer = PageWriter(each.before, each.after, blobs)
            yield _filtered(each, writer, rest, blobs, wanted=False)


def _only(tables: Sequence[TableChange], writes: Writes, blobs: Blobs) -> Iterable[TableChange]:
    for each in (each for each in tables if writes & writes_of(each)):
        if writes_of(each) <= writes and each.before == each.after:
            yield each
        else:
            writer = PageWriter(each.after, each.after, blobs)
            yield _filtered(each, writer, writes, blobs, wanted=True)


def _filtered(
    change: TableChange, writer: PageWriter, writes: Writes, blobs: Blobs, *, wanted: bool
) -> TableChange:
    """The pairs that are among `writes`, or all the others."""
    was, now = (side.pick(change.shared) for side in (change.before or change.table, change.table))
    for old, new in pairs(change, blobs):
        verb: Verb = "inserted" if old is None else "deleted" if new is None else "updated"
        is_carried = old is not None and new is not None and exact(was(old)) == exact(now(new))
        if ((change.name, verb) in writes and not is_carried) == wanted:
            writer.add(old, new)
    return writer.finish()
