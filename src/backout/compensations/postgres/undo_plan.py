"""What an undo would do to a database as it is now: its schema's plan and its rows' merge."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from backout.compensations.postgres import copy_text, row_shapes
from backout.compensations.postgres.catalog import Catalog, Thing, pair
from backout.compensations.postgres.link import Link
from backout.compensations.postgres.record import DatabaseRecord
from backout.compensations.postgres.reverse import describe, reverse
from backout.compensations.postgres.reverse_plan import SchemaPlan, Statement
from backout.compensations.postgres.undo_live import LiveRows, unreadable
from backout.compensations.shared import rows
from backout.compensations.shared.drift import fingerprint
from backout.compensations.shared.rows import Merged, Mode, TableChange
from backout.model.errors import Conflict, FirmConflict
from backout.model.text import listed
from backout.store.blobs import Blobs

_HOLD_DATA = ("table", "column")


@dataclass(frozen=True)
class UndoPlan:
    """Its ids are those of `now`, and of `schema.result` for what comes back."""

    record: DatabaseRecord
    now: Catalog | None
    schema: SchemaPlan
    merged: Merged
    unread: tuple[TableChange, ...] = ()
    """Those of `record.hidden` that the role still may not read, so that their rows must wait."""

    @property
    def statements(self) -> tuple[Statement, ...]:
        return self.schema.before_rows + self.schema.after_rows

    @property
    def writes(self) -> list[TableChange]:
        return [each for each in self.merged.writes if each.rows]

    @property
    def drops_database(self) -> bool:
        return bool(self.now and not self.record.before and is_bare(self.schema.result))

    @property
    def done(self) -> bool:
        whole = self.schema.create_database or self.drops_database
        return not (whole or self.statements or self.writes)

    @property
    def binds(self) -> str:
        seen = [self.schema.binds, self.merged.fingerprint]
        return fingerprint(seen) if any(seen) else ""

    @property
    def left(self) -> str:
        stays = self.now and not self.record.before and not self.drops_database
        hidden = (
            f"the earlier rows of {listed([each.name for each in self.unread])}, which can be"
            " compared only once the role may read them again"
        )
        parts = [self.merged.left, hidden * bool(self.unread), "the database itself" * bool(stays)]
        return "; ".join(filter(None, parts))

    @property
    def summary(self) -> str:
        name = f"database {self.record.address.database}"
        if self.done and self.unread:
            return "nothing more can go back"
        if self.done:
            return rows.nothing_to_do(self.left) if self.now or self.left else "already gone"
        if self.drops_database:
            return f"drop {name}"
        if self.schema.create_database:
            return f"create {name} again, with its rows"
        database = self.record.address.database
        return rows.restoring(database, schema=bool(self.statements), rows=bool(self.writes))

    def effects(self, notes: Iterable[str], *, done: bool) -> list[str]:
        """Its writes and statements, but for what `notes` say is left off."""
        off = {f"added {note.partition(' is left off')[0]}" for note in notes}
        alters = self.statements and self.now and not self.drops_database
        schema = describe(self.now, self.schema.result) if alters else []
        return rows.effects(self.writes, [each for each in schema if each not in off], done=done)

    @property
    def notes(self) -> tuple[str, ...]:
        """What the undo overrides and cannot bring back. Only names and counts."""
        forced = [f"force overrides this: {each.message}" for each in self.schema.conflicts]
        return (*forced, *self.merged.notes, *self.schema.losses)

    @cached_property
    def positions(self) -> dict[str, int]:
        """The sequences' last values before the step."""
        ids = self.schema.ids
        return {ids[id]: value for id, value in self.record.positions.items() if id in ids}

    def redo(self, positions: dict[str, int], final: Catalog | None = None) -> DatabaseRecord:
        """`final` is the schema as it was read once the statements had run."""
        result = self.schema.result
        ids = pair(result, final) if final else {}
        if read := final:
            # Another session may have made things meanwhile, except in the tables that are locked.
            ours = set(ids.values())
            named = {
                ids.get(thing.id)
                for each in self.statements
                for thing in result.lineage(each.id)[1:]
            }
            relabelled = {ids.get(id): id for id in self.schema.relabels}
            final = read.of(
                self._traced(thing, relabelled[thing.id]) if thing.id in relabelled else thing
                for thing in read.things
                if thing.id in ours or any(each.id in named for each in read.lineage(thing.id))
            )
        return DatabaseRecord(
            address=self.record.address,
            before=self.now,
            after=None if self.drops_database else final or result,
            tables=tuple(with_ids(each, ids) for each in self.merged.writes),
            positions=positions,
        )

    def _traced(self, enum: Thing, id: str) -> Thing:
        """An enum that was made again, with its values under the oids that they had. That is how
        a redo tells a renamed value from a new one."""
        assert self.now
        renamed, had = (
            self.schema.relabels[id],
            json.loads(self.now.by_id[id].hints.get("labels", "{}")),
        )
        labels = {oid: renamed.get(label, label) for oid, label in had.items()}
        return enum.model_copy(update={"hints": {"labels": json.dumps(labels)}})


def plan_undo(
    record: DatabaseRecord, now: Catalog | None, link: Link, mode: Mode, blobs: Blobs
) -> UndoPlan:
    """Call it in the transaction that read `now`. Raises for a conflict that `mode` leaves open."""
    schema = reverse(record.before, record.after, now, record.positions)
    if firm := [each.message for each in schema.conflicts if not each.forcible]:
        raise _without_command(FirmConflict(listed(firm, 5, " ")))
    live = now or Catalog()
    fills = row_shapes.read_fills(link, live)
    shapes = {t.id: row_shapes.shape(t, fills) for t in live.tables if not t.partitioned}
    closed = unreadable(link) if record.hidden else set()
    unread = tuple(each for each in record.hidden if schema.ids[each.id] in closed)
    saved = (*record.tables, *(each for each in record.hidden if each not in unread))
    changes = [_still_converted(with_ids(each, schema.ids), schema) for each in saved]
    changes += _unrecorded(shapes, {each.id for each in changes}, schema.result)
    lookups = LiveRows(link, live, schema.result, shapes)
    merged = rows.merge(changes, lookups, mode, blobs, _earlier(record, schema.ids, blobs))
    if schema.conflicts and mode != "force":
        told = [each.message for each in schema.conflicts] + merged.problems
        raise _without_command(Conflict(listed(told, 8, " ")))
    merged.refuse()
    if merged.needed and record.after:
        needed = {column or table for table, column in merged.needed}
        after = _sparing(record.after, needed, schema)
        schema = reverse(record.before, after, now, record.positions)
        if schema.conflicts:
            told = [each.message.partition(" Force ")[0] for each in schema.conflicts]
            raise _without_command(
                Conflict(
                    f"What holds later data cannot stay beside the rest: {listed(told, 5, ' ')}"
                )
            )
    _agree(shapes, merged, schema.result)
    return UndoPlan(record, now, schema, merged, unread)


def _earlier(record: DatabaseRecord, ids: Mapping[str, str], blobs: Blobs) -> rows.Earlier:
    saved = {each.id: each for each in (table.with_ids(ids) for table in record.relatives)}
    known = {ids.get(each.id) for each in (record.after.tables if record.after else ())}

    def read(table: str) -> tuple[Sequence[str], Iterable[rows.Row]] | None:
        if not (found := saved.get(table)):
            return None if table in known else ((), ())
        lines = copy_text.lines_in(map(blobs.get, found.pieces))
        return found.columns, map(copy_text.decode, lines)

    return read


def is_bare(catalog: Catalog) -> bool:
    """Whether it has only what a new database has."""
    return all(
        each.kind in ("database", "setting") or (each.kind, each.name) == ("schema", "public")
        for each in catalog.things
    )


def with_ids(change: TableChange, ids: Mapping[str, str]) -> TableChange:
    def renamed(table: rows.Table | None) -> rows.Table | None:
        if table is None:
            return None
        columns = tuple(c.model_copy(update={"id": ids.get(c.id, c.id)}) for c in table.columns)
        key = tuple(ids.get(id, id) for id in table.key)
        own = ids.get(table.id, table.id)
        return table.model_copy(update={"id": own, "columns": columns, "key": key})

    sides = {"before": renamed(change.before), "after": renamed(change.after)}
    converted = tuple(ids.get(id, id) for id in change.converted)
    return change.model_copy(update={**sides, "converted": converted})


def _still_converted(change: TableChange, schema: SchemaPlan) -> TableChange:
    converted = tuple(id for id in change.converted if id in schema.staged)
    return change.model_copy(update={"converted": converted})


def _unrecorded(
    shapes: Mapping[str, rows.Table], recorded: Collection[str], result: Catalog
) -> Iterator[TableChange]:
    """For tables that the record does not have, and that lose or gain a column all the same, as a
    later partition does. Whatever is in a place that goes is later data."""
    wanted = {each.id: row_shapes.shape(each, {}) for each in result.tables}
    for id, now in shapes.items():
        before = wanted.get(id)
        if id not in recorded and not (before and set(before.ids) == set(now.ids)):
            yield TableChange(before=before, after=now)


def _agree(shapes: Mapping[str, rows.Table], merged: Merged, result: Catalog) -> None:
    """The statements must drop no table or column but those whose rows the merge has looked at."""
    by_rows: dict[str, rows.Table | None] = {**shapes, **{e.id: e.after for e in merged.writes}}
    wanted = {each.id: row_shapes.shape(each, {}) for each in result.tables}
    for id, table in by_rows.items():
        other = wanted.get(id)
        if (table and set(table.ids)) != (other and set(other.ids)):
            name = next(each.name for each in (shapes.get(id), table, other) if each)
            raise _without_command(
                FirmConflict(
                    f"The saved rows of {name} do not fit the columns that it would have, so"
                    ' nothing was changed. "backout diff" shows what to put back by hand.'
                )
            )


def _sparing(after: Catalog, needed: set[str], schema: SchemaPlan) -> Catalog:
    """Without the tables and columns that must stay, and all that those need. The schema's merge
    then takes them for later work."""
    step, result = after.with_ids(schema.ids), schema.result.by_id
    going = {each.id: each for each in step.things if each.id not in result}
    spared = needed & going.keys()
    spared |= {each.id for id in needed for each in step.children(id, "column")}

    def belongs(thing: Thing) -> bool:
        holders = thing.references if thing.kind in ("identity", "ownership") else (thing.parent,)
        # The rows that come back have no value for a column that stays.
        in_the_way = thing.kind == "not null" and thing.parent in needed
        lost = (id for id in thing.needs if id in going and id not in spared)
        whole = thing.kind == "partition" or all(going[id].kind not in _HOLD_DATA for id in lost)
        return whole and not in_the_way and not spared.isdisjoint(holders)

    while (
        more := (
            {id for id, thing in going.items() if belongs(thing)}
            | {
                id
                for each in spared
                for id in (going[each].parent, *going[each].needs)
                if id in going
            }
            | {each.id for id in spared for each in step.children(id, "column", "field")}
        )
        - spared
    ):
        spared |= more
    return after.of(each for each in after.things if schema.ids[each.id] not in spared)


def _without_command(conflict: Conflict) -> Conflict:
    conflict.manual_command = ""
    return conflict
