"""Working out the undo of a step's rows, beside all that was written since."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from backout.compensations.context import Context
from backout.compensations.shared.drift import fingerprint
from backout.compensations.shared.rows.constraints import EVICTED, Constraints
from backout.compensations.shared.rows.conversions import rescaled, unfit
from backout.compensations.shared.rows.differences import difference
from backout.compensations.shared.rows.edits import Edits, Kind, State
from backout.compensations.shared.rows.live import Earlier, Live
from backout.compensations.shared.rows.migrations import is_ledger, outline
from backout.compensations.shared.rows.pages import PageWriter
from backout.compensations.shared.rows.relatives import Relatives
from backout.compensations.shared.rows.scratch import scratch_database
from backout.compensations.shared.rows.table_merge import TableMerge
from backout.compensations.shared.rows.tables import Pair, Table, TableChange, exact
from backout.compensations.shared.rows.text import (
    SHOWN,
    by_table,
    diff_text,
    row_count,
    staying_text,
)
from backout.model.errors import Conflict, RowConflict
from backout.model.text import count, listed
from backout.store.blobs import Blobs

Mode = Literal["refuse", "force", "keep"]
"""What a conflict does. Nothing is written; the earlier rows win; or the later rows stay."""
TABLE_GONE = "in a table that is gone or has lost its key"
_TORN = (
    "Those rows cannot be kept, since that would leave the step's schema change half undone. "
    "Move or clear the later data, and roll back again"
)


def mode_for(context: Context, *, force: bool) -> Mode:
    return "force" if force else "keep" if context.keep_theirs else "refuse"


@dataclass(frozen=True)
class Merged:
    """Only `writes` and `staying` hold a value. Tables go by name, except in `needed`."""

    mode: Mode
    writes: tuple[TableChange, ...]
    """From now to what is wanted, for each table that changes, and so also the redo. None if a
    conflict is refused. A table that is dropped has all its rows here, as deleted."""
    conflicts: Mapping[str, Mapping[str, int]]
    """For each table, how many rows are in conflict for each reason."""
    held: Mapping[str, int]
    """The rows that do not go back: those in conflict and those that depend on them. Force leaves
    only what it cannot mend, such as a row whose parent is gone."""
    needed: frozenset[tuple[str, str | None]]
    """The ids of a table and of a column, or None for the table itself, that the step added and
    that must stay for later data. `writes` leave them in place."""
    fingerprint: str
    """For `Reversal.binds`: of the values that force destroys, and empty if it destroys none."""
    unconvertible: tuple[str, ...] = ()
    """As `2 later values in users.price`, for each converted column. Only force settles them."""
    rescaled: tuple[str, ...] = ()
    """The columns, as `users.price`, whose values the step scaled or shifted within their type."""
    staying: str = field(default="", repr=False, kw_only=True)
    """The first of the rows that do not go back, those in conflict first."""
    unfit: tuple[str, ...] = ()
    """Later changes to columns that earlier values would go back to. Only force settles them."""
    torn: bool = False
    """Keeping their rows would leave a migration half undone."""

    @property
    def whole(self) -> bool:
        """The writes take back all that is left of the step."""
        return not (self.held or self.needed)

    @property
    def problems(self) -> list[str]:
        """The conflicts, as `users: 2 rows changed since`."""
        return by_table(
            {
                name: ", ".join(f"{row_count(n)} {reason}" for reason, n in reasons.items())
                for name, reasons in self.conflicts.items()
            }
        )

    @property
    def left(self) -> str:
        """For `Reversal.left`: what stays as it is. Empty if the undo is whole."""
        parts = by_table({name: row_count(n) for name, n in self.held.items()})
        if any(column for _, column in self.needed):
            parts.append("the added columns that hold later data")
        return "; ".join(parts)

    @property
    def notes(self) -> tuple[str, ...]:
        """For the plan: what becomes of the conflicts."""
        verb = "force overrides this" if self.mode == "force" else "in conflict"
        told = [f"{verb}: {'; '.join(self.problems)}"] if self.conflicts else []
        if self.unconvertible:
            told.append(f"{verb}: {listed(self.unconvertible)} will be cast, not converted back")
        if self.unfit:
            told.append(f"{verb}: {listed(self.unfit)}, so earlier values there are lost or cast")
        if self.rescaled:
            told.append(
                f"the step scaled or shifted {listed(self.rescaled)}; rows written since keep"
                " their values there, so convert those yourself if the unit changed"
            )
        return tuple(told)

    def preview(self, blobs: Blobs) -> str:
        """For `Reversal.preview`. Beside rows that stay, a few of those that go back will do."""
        if self.staying:
            return self.staying + diff_text(self.writes, blobs, SHOWN)
        return diff_text(self.writes, blobs)

    def refuse(self, *, versioned: bool = False) -> None:
        """Raise the conflict, if there is one and no way on was chosen, or that way is shut.

        `versioned`: the undo sets back a number that says which schema the database has.
        """
        if self.unconvertible and self.mode != "force":
            raise Conflict(
                f"{listed(self.unconvertible)} cannot be converted back. The step changed the"
                " column's type, and the saved rows do not show that it was a plain cast, so a"
                " cast back could change what a value means. Force casts them all the same"
                + "".join(f". Also {each}" for each in self.problems)
            )
        if self.unfit and (self.mode == "refuse" or (self.mode == "keep" and self.writes)):
            raise Conflict(
                f"{listed(self.unfit)}, so these rows cannot come back as they were. Undo the step"
                " that did so too. Force leaves such values out, or casts them"
            )
        if self.mode != "force" and (self.torn or (versioned and self.needed)):
            conflict = Conflict(f"{'; '.join(self.problems)}. {_TORN}")
            conflict.manual_command = ""
            raise conflict
        if self.conflicts and self.mode == "refuse":
            raise RowConflict("; ".join(self.problems))


def merge(
    changes: Sequence[TableChange],
    live: Live,
    mode: Mode,
    blobs: Blobs,
    earlier: Earlier | None = None,
) -> Merged:
    """What takes `changes` back. It writes nothing to the database, and raises no conflict.

    Under force, a row that is in the way is put back whole if the step changed it. Otherwise it
    is deleted, with the rows that refer to it. Without `earlier`, a parent is only a key.
    """
    with scratch_database(blobs) as disk:
        edits = Edits(disk, force=mode == "force")
        tables: dict[str, TableMerge] = {}
        held: Counter[str] = Counter()
        for change in changes:
            now = live.table(change.id)
            if now is None and change.before is None:
                continue
            if not set(change.key) <= set(now.ids) if now else change.after:
                if change.rows:
                    held[change.id] = edits.conflicts[change.id][TABLE_GONE] = change.rows
                continue
            tables[change.id] = table = TableMerge(change, now, live, edits)
            table.run(blobs)
        if earlier:
            Relatives(tables, live, edits, earlier).check()
        Constraints(tables, live, edits).settle()
        refused = mode == "refuse" and bool(edits.conflicts)
        writes, needed = [], set[tuple[str, str | None]]()
        goes = False  # Some of a migration.
        for table in tables.values():
            wanted = table.wanted(keeps=mode != "force")
            needed.update((table.id, column) for column in table.used if mode != "force")
            if staying := _count(table, edits):
                held[table.id] = staying
                if wanted is None:
                    wanted = table.now
                    needed.add((table.id, None))
            goes |= outline(wanted) != outline(table.now)
            if is_ledger(table.wide.name):
                goes |= bool(_write(table, wanted, edits, blobs).rows)
            if not refused and not (write := _write(table, wanted, edits, blobs)).empty:
                writes.append(write)
        names = {each.id: each.name for each in changes}
        names.update((name, table.wide.name) for name, table in tables.items())
        return Merged(
            mode,
            tuple(writes),
            {names[name]: dict(reasons) for name, reasons in edits.conflicts.items()},
            {names[name]: n for name, n in held.items()},
            frozenset(needed),
            fingerprint(edits.overridden) if edits.overridden else "",
            tuple(
                f"{count(n, 'later value')} in {table.wide.name}.{column}"
                for table in tables.values()
                for column, n in table.unconvertible.items()
            ),
            tuple(name for each in changes for name in rescaled(each, blobs)) if writes else (),
            staying="" if refused else _staying(tables, held, edits),
            unfit=tuple(why for t in tables.values() for why in unfit(t.change, t.now, blobs)),
            torn=goes and (bool(needed) or any(is_ledger(names[name]) for name in held)),
        )


def _count(table: TableMerge, edits: Edits) -> int:
    """How many of a table's rows are held back. Those that force deletes become conflicts."""
    held = 0
    for _, page in edits.pages(table=table.id) if edits.evicts or any(edits.states) else ():
        for number, (now, wanted, _, kind) in page:
            state = edits.states[number]
            if kind == Kind.EVICT and state == State.GOES:
                edits.contest(None, table.id, EVICTED, now)
            held += state in (State.CONFLICT, State.HELD) and exact(now) != exact(wanted)
    return held


def _staying(tables: Mapping[str, TableMerge], held: Counter[str], edits: Edits) -> str:
    def rows(table: TableMerge) -> Iterator[Pair]:
        for state in (State.CONFLICT, State.HELD) if held[table.id] else ():
            for _, page in edits.pages(table=table.id):
                for number, (now, wanted, _, _) in page:
                    if edits.states[number] == state and exact(now) != exact(wanted):
                        yield now, wanted
        yield from () if edits.force else ((now, None) for now in table.with_later_data)

    troubled = [each for each in tables.values() if held[each.id] or each.id in edits.conflicts]
    troubled.sort(key=lambda each: each.id not in edits.conflicts)
    return "".join(staying_text(each.wide, each.have, rows(each)) for each in troubled[:SHOWN])


def _write(table: TableMerge, wanted: Table | None, edits: Edits, blobs: Blobs) -> TableChange:
    converted = [table.wide.ids[n] for n in table.converted]
    writer = PageWriter(table.now, wanted, blobs, converted)
    change = writer.change
    if change.key != table.change.key:
        olds = (old for old, _ in _pairs(table, change, edits) if old is not None)
        news = (new for _, new in _pairs(table, change, edits) if new is not None)
        return difference(table.now, wanted, olds, news, blobs, converted)
    for pair in _pairs(table, change, edits):
        writer.add(*pair)
    return writer.finish()


def _pairs(table: TableMerge, change: TableChange, edits: Edits) -> Iterator[Pair]:
    narrow, key = change.table.adapt(table.wide), table.wide.pick(table.change.key)
    states, have, drops, adds = edits.states, table.have, bool(change.dropped), bool(change.added)
    for _, page in edits.pages(table=table.id):
        for number, (now, wanted, _, kind) in page:
            state = states[number]
            if now is None:
                if wanted is not None and not state:
                    yield None, narrow(wanted)
                continue
            if state == State.VOID:
                continue
            wanted = now if state else wanted
            if wanted is None:
                yield now[:have], None
            elif (
                drops
                or ((adds or change.converted) and not state and kind != Kind.OTHER)
                or exact(now) != exact(wanted)
                or not (values := key(now))
                or None in values
            ):
                yield now[:have], narrow(wanted)
