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
from backout.compensations.shared.rows.sameness import Sameness
from backout.compensations.shared.rows.tables import TableChange, exact
from backout.model.change import ACCOUNTED_FOR, Finding
from backout.model.text import listed
from backout.store.blobs import Blobs

_MANY = 20
"""More rows than a request to an app deletes, or writes through one connection."""
_LONG_SECONDS = 2
_MEANWHILE = "the command ran long and shows no SQL, so these few rows may be an app's"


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
    seconds: float = 0
    """How long the step took."""


class Part(NamedTuple):
    tables: tuple[TableChange, ...]
    doubt: str | None
    notes: tuple[str, ...] = ()

    def judged(self, change: Finding) -> tuple[Finding, str | None]:
        return change.model_copy(update={"notes": (*change.notes, *self.notes)}), self.doubt


def divide(tables: Sequence[TableChange], layout: Layout, signs: Signs, blobs: Blobs) -> list[Part]:
    """Parts that give the whole when they are done in turn. The first has the schema's changes."""
    has_signs, is_long = signs.seen or signs.others or signs.crowded, signs.seconds >= _LONG_SECONDS
    if not (has_signs or is_long):
        return [Part(tuple(tables), None)]
    said = claims.stated(signs.text, tables, layout)
    is_bulk = sum(each.rows for each in tables) >= _MANY
    is_plain = signs.client or layout.schema_changed
    every = {write for each in tables for write in writes_of(each)}
    if not has_signs:
        like_a_request = every and not (is_plain or said or is_bulk or _deletions(tables))
        return [Part(tuple(tables), _MEANWHILE if like_a_request else None)]
    known = {e.name for e in tables if (e.before or e.table).name in signs.others}
    if signs.alone and (is_plain or ((said or is_bulk) and not _written(every) & known)):
        return [Part(tuple(tables), signs.seen, (ACCOUNTED_FOR,) * bool(signs.seen and said))]
    structural = claims.structural(tables, layout)
    wipes = _deletions(e for e in tables if e.deleted >= max(_MANY, e.inserted + e.updated))
    sure = claims.with_cascades(said | structural | wipes, tables, layout, blobs)
    # A command whose SQL cannot be read is taken to have made a change that only deletes.
    emptied = _deletions(e for e in tables if not (said or e.inserted or e.updated))
    guessed = {write for write in emptied if write[0] not in known}
    taken = guessed if signs.crowded and not signs.client else emptied
    likely = claims.with_cascades(sure | taken, tables, layout, blobs)
    traces = _names(every - likely) & known or (said and signs.crowded and every - likely)
    remade = {write for write in structural if write[0] in layout.remade}
    claimed = _written((said - structural) | remade)
    if not (signs.seen or traces):
        if is_long and not (is_plain or is_bulk or likely) and every:
            return [Part(tuple(tables), _MEANWHILE)]
        doubt = _shared(claimed & known) if signs.crowded or not signs.client else None
        return [_own_part(tables, doubt, known if signs.crowded else (), accounted=True)]

    own = claims.with_cascades(sure | guessed, tables, layout, blobs)
    apart = [_reuse_apart(each, own, signs.text, blobs) for each in tables]
    own |= _deletions(new for old, new in zip(tables, apart, strict=True) if new is not old)
    mixed = {write for each in apart for write in _inseparable(each, own)}
    rest = {write for each in apart for write in writes_of(each)} - own - mixed
    theirs = _tied(_names(rest) & known, _names(rest), layout)
    # With others at work, nothing shows that they stayed out of the tables that the step filled.
    filled = {e.name for e in tables if e.inserted and not (e.before or claims.is_a_tools(e.name))}
    doubt = _shared((claimed & known) | _names(mixed)) or _beside(claimed | filled)
    if not rest:
        accounted = bool(sure or layout.schema_changed)
        return [_own_part(tables, signs.seen or doubt, known, accounted=accounted)]
    if guessed - sure:
        doubt = doubt or signs.seen
    # A migration that moved rows must not go back without them.
    moved = _names(w for w in rest if w[0] not in theirs and w[1] != "inserted")
    if moved and layout.schema_changed:
        doubt = doubt or f"it may belong with the change to {listed(sorted(moved))}"
    accounted = bool(sure or layout.schema_changed or signs.client)
    parts = [_own_part([*_own(apart, rest, blobs)], doubt, known, accounted=accounted)]
    unclear = "the command does not account for it, and another client may have been writing"
    for writes, why in (
        ({write for write in rest if write[0] not in theirs}, signs.seen or unclear),
        ({write for write in rest if write[0] in theirs}, _others(theirs & known)),
    ):
        # As when a client puts a backup in the database's place.
        is_unread = signs.client and not said and any(verb == "deleted" for _, verb in writes)
        if writes:
            notes = (ACCOUNTED_FOR,) * (is_unread and not parts[0].tables)
            parts.append(Part(tuple(_only(apart, writes, blobs)), why, notes))
    return parts if parts[0].tables or layout.schema_changed else parts[1:]


def _own_part(
    tables: Sequence[TableChange], doubt: str | None, busy: Collection[str], *, accounted: bool
) -> Part:
    notes = [ACCOUNTED_FOR] * bool(doubt and accounted)
    if wiped := sorted(each.name for each in tables if each.deleted and each.name in busy):
        notes.append(
            f"a row that someone added to {listed(wiped)} during the step, and that the step then"
            " deleted, was never copied and cannot come back"
        )
    return Part(tuple(tables), doubt, tuple(notes))


def _reuse_apart(change: TableChange, own: Writes, text: str, blobs: Blobs) -> TableChange:
    """What looks like an update may be someone's new row under the key of one that the step
    deleted. Each such pair becomes a deletion and an insertion, for different parts."""
    name = change.name
    if not change.updated or change.before != change.after or name in _written(own):
        return change
    is_emptied = claims.is_emptied(text, name)
    if not (is_emptied or (name, "deleted") in own):
        return change
    writer = PageWriter(change.before, change.after, blobs)
    sameness = Sameness(change.table, change.shared)
    for old, new in pairs(change, blobs):
        if old is not None and new is not None and (is_emptied or sameness.replaced(old, new)):
            writer.add(old, None)
            writer.add(None, new)
        else:
            writer.add(old, new)
    return writer.finish()


def _written(writes: Writes) -> set[str]:
    """The tables in which an undo of these would delete or revert rows."""
    return _names(write for write in writes if write[1] != "deleted")


def _names(writes: Iterable[tuple[str, Verb]]) -> set[str]:
    return {name for name, _ in writes}


def _deletions(tables: Iterable[TableChange]) -> Writes:
    return {(each.name, "deleted") for each in tables if each.deleted}


def _shared(names: Collection[str]) -> str | None:
    if not names:
        return None
    return f"someone else writes to {listed(sorted(names))}, so some of these rows may be theirs"


def _others(names: Collection[str]) -> str:
    return f"someone else writes to {listed(sorted(names))}, and these rows are probably theirs"


def _beside(names: Collection[str]) -> str | None:
    if not names:
        return None
    return f"another client was at work, so some rows of {listed(sorted(names))} may be theirs"


def _inseparable(change: TableChange, own: Writes) -> Writes:
    """Those of its writes that are not the step's, and cannot be told from those that are."""
    rest = writes_of(change) - own
    if change.before != change.after:
        return rest - {(change.name, "inserted")} if change.key else rest
    # Beside the step's own insertions, `_reuse_apart` cannot take a reused key apart.
    reused = {(change.name, "deleted"), (change.name, "inserted")} <= own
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
