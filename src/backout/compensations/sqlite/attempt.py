"""One attempt at an undo, in an open transaction: on a private copy, or on the database itself."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from backout.compensations.shared.drift import Override, fingerprint, judge_drift
from backout.compensations.shared.rows import Merged, Mode, Row, merge, pairs
from backout.compensations.shared.rows.constraints import ORPHANED, REFERRED
from backout.compensations.shared.rows.text import by_table, row_count
from backout.compensations.sqlite import reading, virtual
from backout.compensations.sqlite.copies import Copies
from backout.compensations.sqlite.lookups import Ids, Lookups
from backout.compensations.sqlite.reading import Schema, Table, quoted
from backout.compensations.sqlite.record import DatabaseRecord, TablePair
from backout.compensations.sqlite.references import Orphans, broken_keys
from backout.compensations.sqlite.schema import HEADER, SchemaPlan, reverse
from backout.compensations.sqlite.staging import Writable, is_written, savepoint
from backout.compensations.sqlite.writing import Writer
from backout.model.errors import FirmConflict
from backout.store.blobs import Blobs


class Orphaning(FirmConflict):
    """The undo would leave rows without their parents."""


@dataclass(frozen=True)
class Outcome:
    merged: Merged
    override: Override
    redo: DatabaseRecord
    left_off: tuple[str, ...]

    @property
    def done(self) -> bool:
        """There was nothing to write."""
        before, after = self.redo.before, self.redo.after
        return not _has_rows(self.merged) and _unordered(before) == _unordered(after)


@dataclass
class Attempt:
    connection: Writable
    record: DatabaseRecord
    mode: Mode
    copies: Copies
    blobs: Blobs

    def run(self, merged: Merged | None = None) -> Outcome:
        """It commits nothing. `merged` is the merge, if it is known for exactly these rows."""
        try:
            with savepoint(self.connection):
                return self._run(merged, lenient=True)
        except Orphaning:
            return self._run(None, lenient=False)

    def finds(self, made: DatabaseRecord) -> bool:
        """Whether the schema is as an undo `made` it, and no row as the step left it."""
        plan = self._plan()
        old, new, now = (set(each.objects) for each in (made.before, made.after, plan.now))
        numbers = all(getattr(plan.now, name) == getattr(made.after, name) for name in HEADER)
        if not (numbers and new - old <= now and now.isdisjoint(old - new)):
            return False
        if all(is_written(self.connection, each, self.blobs) for each in made.tables):
            return True
        lookups = Lookups(self.connection, self.record, plan)
        return not _has_rows(self._merged(lookups))

    def _plan(self) -> SchemaPlan:
        return reverse(
            self.record, reading.schema(self.connection), reading.tables(self.connection)
        )

    def _run(self, merged: Merged | None, *, lenient: bool) -> Outcome:
        plan, force = self._plan(), self.mode == "force"
        judge_drift(plan.conflicts, plan.seen, force=force, by_hand=False)
        merged = merged or self._merge(Lookups(self.connection, self.record, plan), lenient)
        merged.refuse(versioned=plan.wanted.user_version != plan.now.user_version)
        if merged.needed:
            plan = reverse(self.record, plan.now, plan.live, merged.needed)
        lookups = Lookups(self.connection, self.record, plan)
        changes = {each.id: each for each in merged.writes}
        touched = {*changes, *(own for own, place in plan.places.items() if place.changes)}
        indexes = virtual.Indexes(lookups, self.record, self.copies, touched, merged)
        orphans = Orphans(self.connection)
        orphans.accept("main", _by_id(plan.live, lookups.now), touched)
        saved = orphans.saved(self.blobs) if merged.fingerprint or plan.moving else None
        writer = Writer(lookups, self.blobs, indexes.put_back)
        writer.write(changes, lambda own: self._earlier.get(own))
        indexes.finish()
        self._check_parents(orphans, lookups, touched)
        override = judge_drift(plan.conflicts, plan.seen, force=force, by_hand=False)
        if merged.fingerprint:
            override = override._replace(binds=fingerprint([override.binds, merged.fingerprint]))
        redo = self._redo(lookups, merged, exact=indexes.exact, orphans=saved)
        return Outcome(merged, override, redo, tuple(writer.left_off))

    def _merge(self, lookups: Lookups, lenient: bool) -> Merged:
        def meets(found: Merged, *reasons: str) -> bool:
            return any(each in told for told in found.conflicts.values() for each in reasons)

        merged = self._merged(lookups)
        if lenient and meets(merged, ORPHANED, REFERRED):
            # Rows may have had no parent before the step either. `Orphans` checks each of them.
            lookups.ignored = {
                (table.name, key.columns)
                for table in self._earlier.values()
                for key in broken_keys(self.connection, "earlier", table)
            }
            saved = pairs(self.record.orphans, self.blobs) if self.record.orphans else ()
            children = {new[0] for _, new in saved if new}
            lookups.ignored |= {
                (name, key.columns)
                for name, (own, _) in lookups.wanted.items()
                for key in lookups.plan.tables[name].foreign_keys
                if own in children
            }
            other = self._merged(lookups) if lookups.ignored else merged
            if not other.conflicts or (self.mode == "force" and not meets(other, ORPHANED)):
                return other
            lookups.ignored = set()
        if self.mode == "force" and meets(merged, ORPHANED):
            lookups.enforced = True
            return self._merged(lookups)
        return merged

    def _merged(self, lookups: Lookups) -> Merged:
        earlier = None if self.record.is_redo else self._earlier_rows
        return merge(self.record.tables, lookups, self.mode, self.blobs, earlier)

    def _earlier_rows(self, own: str) -> tuple[Sequence[str], Iterable[Row]] | None:
        if not (table := self._earlier.get(own)):
            return ((), ()) if self._earlier else None
        (pair,) = (each for each in self.record.pairs if each.id == own)
        names = {column: quoted(name) for column, name, _ in pair.columns if name is not None}

        def rows() -> Iterator[Row]:
            rest = f"FROM earlier.{quoted(table.name)} NOT INDEXED"
            yield from reading.rows(self.connection, list(names.values()), rest)

        return list(names), rows()

    def _check_parents(self, orphans: Orphans, lookups: Lookups, touched: set[str]) -> None:
        tables = _by_id(reading.tables(self.connection), lookups.wanted)
        if orphans.new(tables, touched):
            orphans.accept("earlier", self._earlier, touched)
            if self.record.orphans:
                orphans.accept_saved(self.record.orphans, self.blobs)
            if found := orphans.new(tables, touched):
                told = {name: f"{row_count(n)} would have no parent" for name, n in found.items()}
                raise Orphaning("; ".join(by_table(told)))

    @cached_property
    def _earlier(self) -> dict[str, Table]:
        """The tables of the copy from before the step, by id. Empty if there is no copy."""
        attached = self.copies.attach(self.connection, "earlier")
        tables = reading.tables(self.connection, "earlier") if attached else {}
        return {pair.id: tables[pair.before] for pair in self.record.pairs if pair.before in tables}

    def _redo(self, lookups: Lookups, merged: Merged, **more: object) -> DatabaseRecord:
        sides = [
            {own: (name, {c: n for n, c in ids.items()}) for name, (own, ids) in side.items()}
            for side in (lookups.now, lookups.wanted)
        ]
        paired = []
        for own in sides[0] | sides[1]:
            (old, was), (new, became) = (side.get(own, (None, {})) for side in sides)
            columns = tuple((each, was.get(each), became.get(each)) for each in was | became)
            paired.append(TablePair(own, old, new, columns))
        fields = {
            "before": lookups.plan.now,
            "after": reading.schema(self.connection),
            "tables": merged.writes,
            "pairs": tuple(paired),
            "is_redo": True,
            "files": {end: both[::-1] for end, both in self.record.files.items()},
        }
        return self.record.model_copy(update=fields | more)


def _has_rows(merged: Merged) -> bool:
    return any(each.rows > each.carried for each in merged.writes)


def _by_id(tables: dict[str, Table], ids: Ids) -> dict[str, Table]:
    return {own: tables[name] for name, (own, _) in ids.items() if name in tables}


def _unordered(schema: Schema) -> Schema:
    return schema.model_copy(update={"objects": tuple(sorted(schema.objects))})
