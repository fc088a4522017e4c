"""Taking one step's schema changes back, and keeping those made since."""

import hashlib
from collections.abc import Iterator, Mapping

from backout.compensations.postgres.catalog import Catalog, Thing, pair
from backout.compensations.postgres.reverse_compare import DEFINITION, NAME, SCHEMA, differences
from backout.compensations.postgres.reverse_ddl import create_database
from backout.compensations.postgres.reverse_merge import Merge
from backout.compensations.postgres.reverse_order import Migration
from backout.compensations.postgres.reverse_plan import Joined, SchemaConflict, SchemaPlan
from backout.compensations.shared.diffs import text_diff


def reverse(
    before: Catalog | None,
    after: Catalog | None,
    now: Catalog | None,
    positions: Mapping[str, int] | None = None,
) -> SchemaPlan:
    """None is an absent database. It is pure, so for a forecast pass a newer plan's `result`.

    `positions` has sequences' last values, by id in `before`. One that is made again starts there.
    With no `before`, the plan empties the database, and dropping it is left to the caller.
    """
    create = None
    if not now:
        if not before:
            return SchemaPlan(Catalog())
        if after:
            gone = SchemaConflict("The database was dropped since. Undo that first.", False)
            return SchemaPlan(Catalog(), conflicts=(gone,))
        now, create = empty(before), create_database(before.by_id["database"])
    after = after or empty(now)
    merge = Merge(before or empty(after), after, now)
    starts = {merge.ids[id]: value for id, value in (positions or {}).items() if id in merge.ids}
    migration = Migration(merge, starts)
    first, second = migration.halves()
    result = now.of(sorted(merge.wanted.things, key=lambda each: each.id in migration.made))
    for table in _reordered(merge.before, result):
        if _column_ids(merge.before, table) != _column_ids(merge.after, table):
            merge.lose(table, "has its columns in another order, since one that is added goes last")
    contested = sorted(
        (e.id, e.name, e.definition, sorted(e.facts.items())) for e in merge.contested
    )
    return SchemaPlan(
        result,
        tuple(first),
        tuple(second),
        tuple(dict.fromkeys(merge.conflicts)),
        tuple(dict.fromkeys(merge.losses)),
        merge.ids,
        migration.staged,
        create,
        hashlib.sha256(repr(contested).encode()).hexdigest() if merge.conflicts else "",
        merge.relabels,
    )


def empty(catalog: Catalog) -> Catalog:
    """What CREATE DATABASE gives."""
    given = (("database", catalog.by_id["database"].name), ("schema", "public"))
    return catalog.of(each for each in catalog.things if (each.kind, each.name) in given)


def _column_ids(catalog: Catalog, table: str) -> list[str]:
    return [each.id for each in catalog.children(table, "column")]


def _reordered(one: Catalog, other: Catalog) -> Iterator[str]:
    for table in (each.id for each in one.things if each.kind == "table"):
        ours, theirs = _column_ids(one, table), _column_ids(other, table)
        if [id for id in ours if id in theirs] != [id for id in theirs if id in ours]:
            yield table


def join(older: tuple[Catalog, Catalog], newer: tuple[Catalog, Catalog]) -> Joined | None:
    """Each is a step's (before, after). None if they must be undone one at a time.

    What others changed between the steps is in both catalogs of the result, so it stays.
    """
    merge = Merge(*older, newer[0])
    if merge.conflicts or merge.losses or merge.stale.keys() - merge.now.by_id.keys():
        return None
    place = {id: n for n, id in enumerate(merge.before.by_id)}
    before = merge.wanted.of(sorted(merge.wanted.things, key=lambda e: place.get(e.id, len(place))))
    across = pair(*newer)
    again = {a: b for a, b in pair(before.with_ids(across), newer[1]).items() if a != b}
    if not set(again.values()).isdisjoint(across.values()):
        return None
    ids = across | again
    return Joined(
        before.with_ids(ids),
        newer[1],
        {id: ids.get(common, common) for id, common in merge.ids.items()},
        {id: ids.get(id, id) for each in newer for id in each.by_id},
    )


def _aligned(before: Catalog | None, after: Catalog | None) -> tuple[Catalog, Catalog]:
    before, after = before or Catalog(), after or Catalog()
    return before.with_ids(pair(before, after)), after


def describe(before: Catalog | None, after: Catalog | None) -> list[str]:
    """What a step did, by name: "dropped table users". Empty if the schemas are the same.

    What came or went with something else is not named. Tables and columns are first.
    """
    if not before or not after:
        whole, verb = (before, "dropped") if before else (after, "created")
        return [f"{verb} {whole.title('database')}"] if whole else []
    old, new = _aligned(before, after)
    found = []
    for verb, one, other in (("dropped", old, new), ("added", new, old)):
        for thing in (each for each in one.things if each.id not in other.by_id):
            links = [thing, *one.children(thing.id, "ownership")]
            owners = [
                id for e in links if e.kind in ("identity", "ownership") for id in e.references
            ]
            holders = [thing.parent] * (thing.kind != "table") + owners
            if thing.kind != "field" and all(not id or id in other.by_id for id in holders):
                found.append((thing, f"{verb} {one.title(thing.id)}"))
    for thing in (each for each in old.things if each.id in new.by_id):
        id = thing.id
        changes = differences(thing, new.by_id[id], new.version) - {"inherited"}
        if changes & {NAME, SCHEMA}:
            place = ".".join(new.path(id)) if SCHEMA in changes else new.by_id[id].name
            found.append((thing, f"renamed {old.title(id)} to {place}"))
        if changes := changes - {NAME, SCHEMA}:
            what = "" if changes == {DEFINITION} else f" ({', '.join(sorted(changes))})"
            found.append((thing, f"changed {new.title(id)}{what}"))
    found += [
        (new.by_id[id], f"reordered the columns of {new.title(id)}") for id in _reordered(old, new)
    ]
    found.sort(key=lambda each: (each[0].kind != "table", each[0].kind != "column"))
    return [line for _, line in found]


def schema_diff(before: Catalog | None, after: Catalog | None) -> str:
    """A unified diff of the things that differ, for `backout diff`. Not for history."""
    old, new = _aligned(before, after)
    ids = [
        id
        for id in {**old.by_id, **new.by_id}
        if id not in old.by_id
        or id not in new.by_id
        or differences(old.by_id[id], new.by_id[id], new.version)
    ]
    ids.sort(key=lambda id: (old.path(id) or new.path(id))[:2])

    def text(catalog: Catalog) -> str:
        things = (catalog.by_id[id] for id in ids if id in catalog.by_id)
        return "".join(line + "\n" for thing in things for line in _lines(catalog, thing))

    return text_diff("schema", text(old), text(new)) if ids else ""


def _lines(catalog: Catalog, thing: Thing) -> Iterator[str]:
    # A setting may be a secret, and another's definition is only a digest.
    definition = "" if thing.kind == "setting" else thing.definition.strip()
    if thing.kind == "other":
        definition = f"digest {definition[:8]}"
    yield catalog.title(thing.id) + (definition and f": {definition}")
    for key, value in sorted(thing.facts.items()):
        if (key, value) != ("owner", catalog.user) and key != "constraint name":
            yield f"    {key}: {value}"
