"""Works out the schema that an undo leaves, from those before the step, after it, and now."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import apsw

from backout.compensations.sqlite import definitions, reading
from backout.compensations.sqlite.reading import Schema, SchemaObject, Table, folded, words
from backout.compensations.sqlite.record import DatabaseRecord, TablePair
from backout.model.errors import FirmConflict

Key = tuple[bool, str]
Needed = Collection[tuple[str, str | None]]
"""As in `Merged.needed`."""
HEADER = ("user_version", "application_id")
PUT_BACK = "Put it back under that name, by hand or by undoing any step that did so, and try again"


class Place(NamedTuple):
    """Where a table is now, and where the undo leaves it. None is nowhere."""

    now: SchemaObject | None
    wanted: SchemaObject | None
    columns: Mapping[str, str]
    """The names that the record's columns have now, by their ids."""

    @property
    def changes(self) -> bool:
        return self.now != self.wanted


@dataclass
class SchemaPlan:
    """It holds what force would do. Without force, any of `conflicts` stops the undo."""

    now: Schema
    live: dict[str, Table]
    wanted: Schema = field(default_factory=Schema)
    tables: dict[str, Table] = field(default_factory=dict)
    """Those of `wanted`, which does not list the shadow tables that a module makes."""
    places: dict[str, Place] = field(default_factory=dict)
    """By the ids of the record's tables."""
    order: dict[Key, int] = field(default_factory=dict)
    """Where each object stood. Triggers fire in this order, and a dump has it too."""
    conflicts: list[str] = field(default_factory=list)
    seen: list[object] = field(default_factory=list)
    """What force would destroy."""

    @property
    def moving(self) -> list[Place]:
        return [place for place in self.places.values() if place.changes]

    def conflict(self, problem: str, seen: object) -> None:
        self.conflicts.append(problem)
        self.seen.append(seen)


def reverse(
    record: DatabaseRecord, now: Schema, live: dict[str, Table], needed: Needed = ()
) -> SchemaPlan:
    """Raises `FirmConflict` where force could not say what to do."""
    plan = SchemaPlan(now, live)
    before, after, present = (_by_key(each.objects) for each in (record.before, record.after, now))
    known = {*before.values(), *after.values()}
    with_rows = {each.id for each in record.tables}
    for pair in record.pairs:
        old, new = (
            None if name is None else side[key_of(name)]
            for side, name in ((before, pair.before), (after, pair.after))
        )
        found = (present.get(key_of(each.name)) for each in (new, old) if each)
        # What has the name may be another of the record's tables, or a view.
        own = (each for each in found if each and (each in (old, new) or each not in known))
        there = next((each for each in own if each.name in live), None)
        if place := _place(plan, pair, old, new, there, pair.id in with_rows):
            plan.places[pair.id] = _keeping(plan, place, pair.id, needed)
    spared = {plan.places[table].now for table, column in needed if column is None}
    wanted = {key: each for key, each in present.items() if each.type != "table"}
    for key in sorted(before.keys() | after.keys()):
        old, new, there = (_other(each.get(key)) for each in (before, after, present))
        if old in (new, there) or (there and not old and present[key_of(there.table)] in spared):
            continue
        if changed := there != new and (there or new):
            how = "changed" if there else "dropped"
            plan.conflict(f"{changed.type} {changed.name} was {how} since", there)
        wanted.pop(key, None)
        wanted |= {key: old} if old else {}
    leaving = {place.now for place in plan.moving}
    staying = [o for o in now.objects if o.type == "table" and o.name in live and o not in leaving]
    for table in (*staying, *(place.wanted for place in plan.moving if place.wanted)):
        if wanted.setdefault(key_of(table.name), table) != table:
            raise FirmConflict(f"something else is now called {table.name}; rename that first")
    plan.tables = _modelled(wanted.values(), plan)
    _drop_broken(plan, wanted, known)
    header = {name: _header(plan, record, name) for name in HEADER}
    plan.order = {key: at for at, key in enumerate(before | present)}
    objects = tuple(wanted[key] for key in sorted(wanted, key=plan.order.__getitem__))
    plan.wanted = Schema(objects=objects, sequences=_sequences(plan, record), **header)
    return plan


def create(connection: reading.Connection, sql: str) -> None:
    """A schema's text is the file's own, and SQLite reads no further than its first statement."""
    ends = (at + 1 for at, letter in enumerate(sql) if letter == ";")
    end = next((at for at in ends if apsw.complete(sql[:at])), len(sql))
    list(connection.execute(sql[:end]))


def is_virtual(table: SchemaObject) -> bool:
    return words(table.sql)[1] == "virtual"


def _place(
    plan: SchemaPlan,
    pair: TablePair,
    old: SchemaObject | None,
    new: SchemaObject | None,
    there: SchemaObject | None,
    with_rows: bool,
) -> Place | None:
    stored = {folded(name): name for name in plan.live[there.name].stored} if there else {}
    earlier, later = (
        {
            column[0]: stored[folded(name)]
            for column in pair.columns
            if (name := column[side]) is not None and folded(name) in stored
        }
        for side in (1, 2)
    )
    if old == new:
        if with_rows:
            _require(pair, there, later)
        return there and Place(there, there, later)
    if there == new:
        return Place(there, old, later)
    if there == old:
        return Place(there, there, earlier)
    if there is None:
        raise _gone(f"table {pair.after}")
    added = {own: later[own] for own, name, _ in pair.columns if name is None and own in later}
    if old and definitions.is_relaxed(
        there.sql, definitions.with_columns(old.sql, there.sql, [*map(folded, added.values())])
    ):
        return Place(there, old, earlier | added)  # An earlier undo took it this far.
    unclaimed = {own: name for own, name in earlier.items() if name not in later.values()}
    _require(pair, there, unclaimed | later)
    plan.conflict(f"the definition of table {there.name} was changed since", there)
    if old:
        known = definitions.column_names(new.sql) if new else set()
        theirs = definitions.column_names(there.sql) - known
        old = old._replace(sql=definitions.with_columns(old.sql, there.sql, theirs))
    return Place(there, old, unclaimed | later)


def _require(pair: TablePair, there: SchemaObject | None, found: Collection[str]) -> None:
    """`found` has the ids of the columns that the table still has."""
    if there is None:
        raise _gone(f"table {pair.after}")
    for own, old, new in pair.columns:
        if None not in (old, new) and own not in found:
            raise _gone(f"column {there.name}.{new}")


def _gone(what: str) -> FirmConflict:
    return FirmConflict(f"{what} was renamed or dropped since. {PUT_BACK}")


def _keeping(plan: SchemaPlan, place: Place, table: str, needed: Needed) -> Place:
    if (table, None) in needed:
        return place._replace(wanted=place.now)
    names = [folded(name) for own, name in place.columns.items() if (table, own) in needed]
    if not (names and place.now and place.wanted):
        return place
    if {*names} & {*map(folded, plan.live[place.now.name].key)}:
        raise FirmConflict(
            f"later rows of {place.now.name} need the key that the step gave it, so they cannot be "
            "kept. Remove them, or force the undo"
        )
    sql = definitions.with_columns(place.wanted.sql, place.now.sql, names)
    return place._replace(wanted=place.wanted._replace(sql=sql))


def _modelled(objects: Iterable[SchemaObject], plan: SchemaPlan) -> dict[str, Table]:
    """The tables as SQLite understands their text, in an empty database."""
    wanted = sorted(objects, key=lambda each: each.type != "table")
    if set(wanted) == {o for o in plan.now.objects if o.type != "table" or o.name in plan.live}:
        return plan.live
    found = {}
    with reading.private(":memory:") as model:
        for each in wanted:
            try:
                create(model, each.sql)
            except apsw.SQLError:
                if each.type == "table" and each in plan.now.objects:
                    found[each.name] = plan.live[each.name]
                elif each.type == "table" and is_virtual(each):
                    found[each.name] = Table(each.name, "opaque")
                elif each.type == "table" and each.name not in reading.tables(model):
                    raise
        return reading.tables(model) | found


def _drop_broken(
    plan: SchemaPlan, wanted: dict[Key, SchemaObject], known: Collection[SchemaObject]
) -> None:
    """What was made later and names something that goes is a conflict. Compiling it would not
    tell, since SQLite takes a quoted name that it does not know for a string."""
    altered: dict[str, set[str] | None] = {
        folded(each.name): None
        for each in plan.now.objects
        if each.type == "view" and wanted.get(key_of(each.name)) != each
    }
    for now, then, _ in plan.places.values():
        if now and now != then:
            kept = then and folded(then.name) == folded(now.name)
            altered[folded(now.name)] = (
                _names(plan.live[now.name]) ^ _names(plan.tables[then.name])
                if then and kept
                else None
            )
    for each in plan.now.objects:
        if each in known or wanted.get(key := key_of(each.name, each.type)) != each:
            continue
        if not (used := _uses(each, plan.live, altered)):
            continue
        problem = f"{each.type} {each.name} was made since, and needs {used} as it is now"
        if each.type == "table":
            raise FirmConflict(f"{problem}. Drop it, or undo any step that made it, and try again")
        plan.conflict(problem, each)
        del wanted[key]
        if each.type == "view":
            altered[folded(each.name)] = None


def _uses(
    user: SchemaObject, live: Mapping[str, Table], altered: Mapping[str, set[str] | None]
) -> str | None:
    """`altered` has the columns that come or go, or None if the whole table or view goes."""
    if user.type == "table" and not is_virtual(user):
        for key in live[user.name].foreign_keys:
            columns = altered.get(folded(key.parent), set())
            if columns is None or columns & set(map(folded, key.parent_columns)):
                return key.parent
        return None
    said = [folded(word.strip("'")) for word in words(user.sql)]
    for name in sorted(altered.keys() & said):
        columns = altered[name]
        if columns is None or columns.intersection(said):
            return name
        text = " ".join(said)
        counts_columns = f"into {name} values" in text or f"into {name} select" in text
        starred = re.search(r"(select|distinct|[.,]) \*", text) and (
            user.type == "trigger" or said[3] == "(" or {"union", "except", "intersect"} & {*said}
        )
        if columns and (counts_columns or starred):
            return name
    return None


def _header(plan: SchemaPlan, record: DatabaseRecord, name: str) -> int:
    old, new, there = (int(getattr(s, name)) for s in (record.before, record.after, plan.now))
    if old != new and there not in (old, new):
        plan.conflict(f"its {name} was changed since", there)
    return there if old == new else old


def _sequences(plan: SchemaPlan, record: DatabaseRecord) -> dict[str, int]:
    """No number is given out twice, so they only move forwards."""
    moved = {place.now.name for place in plan.moving if place.now}
    found = {name: at for name, at in plan.now.sequences.items() if name not in moved}
    for pair in record.pairs:
        place = plan.places.get(pair.id)
        if not (place and place.wanted and "autoincrement" in words(place.wanted.sql)):
            continue
        earlier = record.before.sequences.get(pair.before or "")
        later = record.after.sequences.get(pair.after or "")
        reached = [plan.now.sequences.get(place.now.name) if place.now else None]
        reached += [earlier] if place.changes or earlier != later else []
        if known := [each for each in reached if each is not None]:
            found[place.wanted.name] = max(known)
    return found


def _names(table: Table) -> set[str]:
    return {folded(column.name) for column in table.columns}


def key_of(name: str, kind: str = "table") -> Key:
    """Triggers have names of their own, and all else shares one set."""
    return kind == "trigger", folded(name)


def _by_key(objects: Iterable[SchemaObject]) -> dict[Key, SchemaObject]:
    return {key_of(each.name, each.type): each for each in objects}


def _other(found: SchemaObject | None) -> SchemaObject | None:
    return found if found and found.type != "table" else None
