"""A database's schema, as things with a kind, an identity, a definition and dependencies."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

from pydantic import Field

from backout.compensations.postgres import catalog_digests, catalog_sql
from backout.compensations.postgres.link import Link, identifier
from backout.model.base import Payload

KEYS = ("primary key", "unique constraint", "exclusion constraint")
CONSTRAINTS = (*KEYS, "foreign key", "check")
LINKS = ("partition", "inheritance")
OPTION = "option "
"""Starts the name of a fact that is a storage option."""


class Thing(Payload):
    id: str
    """From its oid, and a column's number. Only `pair` relates the ids of two catalogs."""
    kind: str
    """A "field" is a view's or a type's column. An "other" is noticed, and cannot be made."""
    parent: str = ""
    name: str = ""
    definition: str = ""
    shape: str = ""
    """A digest of its oid and definition that no rename changes."""
    facts: dict[str, str] = Field(default_factory=dict)
    """What can be set apart from the definition, such as the owner. A usual value is absent."""
    hints: dict[str, str] = Field(default_factory=dict)
    """What follows from the rest, and is never compared."""
    needs: tuple[str, ...] = ()
    """What its definition depends on, other than its parent."""
    columns: tuple[str, ...] = ()
    references: tuple[str, ...] = ()
    """A foreign key's far columns, a partition's table, or the column that owns a sequence."""
    arguments: tuple[str, ...] = ()
    """A function's types, or the role that a setting is for."""

    def with_ids(self, ids: Mapping[str, str]) -> "Thing":
        if ids.keys().isdisjoint((self.id, self.parent, *self.needs, *self.columns)):
            return self
        update: dict[str, Any] = {"id": ids.get(self.id, self.id)}
        update["parent"] = ids.get(self.parent, self.parent)
        for key in ("needs", "columns", "references"):
            update[key] = tuple(ids.get(each, each) for each in getattr(self, key))
        return self.model_copy(update=update)


class Column(NamedTuple):
    id: str
    name: str
    type: str
    """As SQL, with any length."""
    not_null: bool
    default: str | None
    generated: bool
    """Computed from other columns, so never written."""
    identity: bool


class ForeignKey(NamedTuple):
    name: str
    columns: tuple[str, ...]
    table: str
    """The id of the table that it refers to, which may be partitioned."""
    references: tuple[str, ...]


class Table(NamedTuple):
    """Keys list their columns by name."""

    id: str
    schema: str
    name: str
    columns: tuple[Column, ...]
    key: tuple[str, ...]
    """The primary key, or else a unique key with no NULLs, or else empty."""
    unique_keys: tuple[tuple[str, ...], ...]
    """With the primary key. Partial and expression indexes are left out."""
    foreign_keys: tuple[ForeignKey, ...]
    partitioned: bool
    """Its rows are all in its partitions, which are tables too."""
    partition_of: str | None
    layout: str
    """Changes if a row's text may have changed with no write, as when an enum value is renamed."""

    @property
    def oid(self) -> int:
        """Only true of a catalog that was read, not of a forecast."""
        return int(self.id.partition(":")[2])

    @property
    def sql(self) -> str:
        return identifier(self.schema, self.name)


class Counter(NamedTuple):
    """A sequence. Its position is not part of the schema."""

    id: str
    schema: str
    name: str
    column: str | None
    """The id of the column that owns it."""

    @property
    def sql(self) -> str:
        return identifier(self.schema, self.name)


class Catalog(Payload):
    format: int = 1
    version: int = 0
    things: tuple[Thing, ...] = ()
    """A table's columns are in their order. What an extension made is left out."""
    user: str = ""
    roles: tuple[str, ...] = ()
    default_grantees: tuple[str, ...] = ()
    """Roles to which default privileges may grant a new thing."""

    def of(self, things: Iterable[Thing]) -> "Catalog":
        """The same database with other things. `model_copy` would keep the cached indexes."""
        fields: dict[str, Any] = {key: getattr(self, key) for key in Catalog.model_fields}
        return Catalog(**fields | {"things": tuple(things)})

    def with_ids(self, ids: Mapping[str, str]) -> "Catalog":
        ids = {old: new for old, new in ids.items() if old != new}
        return self.of(thing.with_ids(ids) for thing in self.things)

    @cached_property
    def by_id(self) -> dict[str, Thing]:
        return {thing.id: thing for thing in self.things}

    @cached_property
    def _children(self) -> dict[str, list[Thing]]:
        found = defaultdict(list)
        for thing in self.things:
            found[thing.parent].append(thing)
        return found

    def children(self, id: str, *kinds: str) -> list[Thing]:
        return [each for each in self._children.get(id, ()) if not kinds or each.kind in kinds]

    def lineage(self, id: str) -> list[Thing]:
        """From the schema down to the thing."""
        thing = self.by_id.get(id)
        return [*self.lineage(thing.parent), thing] if thing else []

    def path(self, id: str) -> tuple[str, ...]:
        return tuple(each.name for each in self.lineage(id) if each.name)

    def title(self, id: str) -> str:
        """For people: "column users.email". It holds only names, and they are not escaped."""
        thing, path = self.by_id[id], self.path(id)
        name = ".".join(path[1:] if path[0] == "public" and path[1:] else path)
        noun = _NOUNS.get(thing.kind, thing.kind)
        return f"{thing.hints.get('noun', noun)} {name}"

    @cached_property
    def tables(self) -> tuple[Table, ...]:
        return tuple(self._table(each) for each in self.things if each.kind == "table")

    @cached_property
    def sequences(self) -> tuple[Counter, ...]:
        def counter(thing: Thing) -> Counter:
            owned = [thing, *self.children(thing.id, "ownership")]
            column = next((id for each in owned for id in each.references), None)
            return Counter(thing.id, self.by_id[thing.parent].name, thing.name, column)

        return tuple(counter(each) for each in self.things if each.kind in ("sequence", "identity"))

    @cached_property
    def _identities(self) -> set[str]:
        return {each.references[0] for each in self.things if each.kind == "identity"}

    def _table(self, table: Thing) -> Table:
        def names(ids: Iterable[str]) -> tuple[str, ...]:
            return tuple(self.by_id[id].name for id in ids)

        members = self.children(table.id, "column")
        columns = tuple(
            Column(
                each.id,
                each.name,
                each.hints["type"],
                any("not valid" not in rule.facts for rule in self.children(each.id, "not null")),
                next((default.definition for default in self.children(each.id, "default")), None),
                "generated" in each.hints,
                each.id in self._identities,
            )
            for each in members
        )
        keys = self.children(table.id, "primary key") + self.children(table.id, "unique constraint")
        keys += [each for each in self.children(table.id, "index") if "unique" in each.hints]
        unique = tuple(dict.fromkeys(names(each.columns) for each in keys))
        filled = {each.name for each in columns if each.not_null and not each.generated}
        foreign = tuple(
            ForeignKey(each.name, names(each.columns), far.parent, names(each.references))
            for each in self.children(table.id, "foreign key")
            if (far := self.by_id.get(each.references[0]))
        )
        layout = [(each.id, each.hints["type"], *self._forms(each)) for each in members]
        return Table(
            table.id,
            self.by_id[table.parent].name,
            table.name,
            columns,
            next((each for each in unique if filled.issuperset(each)), ()),
            unique,
            foreign,
            bool(table.definition),
            next((each.references[0] for each in self.children(table.id, "partition")), None),
            hashlib.sha256(repr(layout).encode()).hexdigest()[:16],
        )

    def _forms(self, thing: Thing) -> Iterator[str]:
        """The definitions of the types that a column's values are made of."""
        for used in filter(None, map(self.by_id.get, thing.needs)):
            if used.kind in ("enum", "domain", "type", "table"):
                yield used.definition
                for part in (used, *self.children(used.id, "column", "field")):
                    yield part.name
                    yield from self._forms(part)


_NOUNS = {
    "default": "default of",
    "not null": "NOT NULL on",
    "ownership": "ownership of sequence",
    "identity": "identity sequence",
    "inheritance": "inheritance of",
    "field": "column",
}


def stamp(link: Link) -> str:
    """Cheap. It changes if the schema did, and now and then, as after TRUNCATE, if it did not."""
    return str(link.value(catalog_digests.stamp(link.version)))


def read(link: Link) -> Catalog:
    """The schema, in the caller's transaction if there is one. It waits for tables' locks."""
    with link.transaction("repeatable read", read_only=True):
        found: dict[str, dict[str, Any]] = {}
        for query in (*catalog_sql.THINGS, catalog_digests.others(link.version)):
            for (text,) in link.rows(query):
                thing = json.loads(text)
                for option in json.loads(thing["facts"].pop("options", "[]")):
                    key, _, value = option.partition("=")
                    thing["facts"][OPTION + key] = value
                found.setdefault(thing["id"], thing)
        dependencies = link.rows(catalog_sql.DEPENDENCIES)
        comments = link.rows(catalog_sql.COMMENTS)
        ((user, roles, grantees),) = link.rows(catalog_sql.ROLES)
    for id, comment in comments:
        if id in found:
            found[id]["facts"]["comment"] = comment
    # A column that loses its expression cannot get it back, so it counts as another column.
    generated = [id for id, thing in found.items() if "generated" in thing["hints"]]
    ids = {each: f"{each}g" for id in generated for each in (id, f"not null:{id}")}
    things = tuple(Thing(**each).with_ids(ids) for each in _linked(found, dependencies))
    return Catalog(
        version=link.version, things=things, user=user, roles=roles, default_grantees=grantees
    )


def _linked(found: dict[str, dict[str, Any]], dependencies: list[Any]) -> Iterator[dict[str, Any]]:
    """Give things their needs. One that is part of another, such as an array type, counts as it."""
    whole = {id: other for id, other, how in dependencies if how == "i" and id.count(":") == 1}
    members = {id: other for id, other, how in dependencies if how == "e"}
    for id in whole.keys() & found.keys():
        if found[id]["kind"] != "identity":
            del found[id]
    whole |= members

    def outside(id: str) -> bool:
        parent = found[id].get("parent") if id in found else None
        return id in members or id not in found or bool(parent and outside(parent))

    found = {id: thing for id, thing in found.items() if not outside(id)}

    def resolve(id: str) -> str:
        while id and id not in found:
            id = whole.get(id) or (id.rpartition(":")[0] if id.count(":") > 1 else "")
        return id

    needs = defaultdict(set)
    for id, other, how in dependencies:
        if how in "na" and (user := resolve(id)) and (used := resolve(other)):
            kind = found[user]["kind"]
            owns = how == "a" and kind == "sequence"
            # A foreign key has a part for each partition that it refers to.
            if not owns and not (kind in ("extension", "foreign key") and id != user):
                # A type's columns come and go with it.
                is_part = kind == "field"
                needs[found[user]["parent"] if is_part else user].add(used)
    for id, thing in found.items():
        wanted = needs[id] | {resolve(each) for each in thing.get("references", ())}
        if thing["kind"] in ("primary key", "identity"):
            filled = (*thing.get("columns", ()), *thing.get("references", ()))
            wanted |= {rule for each in filled if (rule := f"not null:{each}") in found}
        own = {each for each in wanted if found.get(each, {}).get("parent") == id}
        yield thing | {"needs": sorted(wanted - own - {id, thing.get("parent"), ""})}


def pair(before: Catalog, after: Catalog) -> dict[str, str]:
    """For each thing of `before` that `after` still has, its id there.

    A thing keeps its oid through renames. What is left pairs by name within paired parents, so a
    table that was dropped and made again is the same table. An id that both have is always paired
    with itself, so the ids of two catalogs never clash.
    """
    pairs = {id: id for id in before.by_id if id in after.by_id}

    def key(thing: Thing, ids: Mapping[str, str]) -> tuple[object, ...]:
        parent = "" if thing.kind == "extension" else ids.get(thing.parent, thing.parent)
        if thing.kind == "identity":
            return (thing.kind, *(ids.get(id, id) for id in thing.references))
        detail: object = thing.arguments, thing.hints.get("noun"), thing.hints.get("generated")
        if thing.kind == "table":
            detail = thing.definition
        elif thing.kind == "inheritance":
            detail = ids.get(thing.references[0], thing.references[0])
        return thing.kind, parent, thing.name, detail

    free = {key(each, {}): each.id for each in after.things if each.id not in pairs}
    left = [each for each in before.things if each.id not in pairs]
    for thing in sorted(
        left, key=lambda each: (each.kind == "identity", len(before.lineage(each.id)))
    ):
        if id := free.pop(key(thing, pairs), None):
            pairs[thing.id] = id
    return pairs
