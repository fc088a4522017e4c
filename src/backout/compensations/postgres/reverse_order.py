"""The statements that lead from the present schema to the wanted one, in an order that works.

First things are dropped under their present names, then renamed, then made under the wanted ones.
"""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from graphlib import CycleError, TopologicalSorter

from backout.compensations.postgres import reverse_cast
from backout.compensations.postgres.catalog import CONSTRAINTS, KEYS, LINKS, Catalog, Thing
from backout.compensations.postgres.link import identifier, literal
from backout.compensations.postgres.reverse_compare import (
    DEFINITION,
    GRANTS,
    grants,
    usual_grants,
)
from backout.compensations.postgres.reverse_ddl import Ddl, can_set
from backout.compensations.postgres.reverse_merge import Merge
from backout.compensations.postgres.reverse_plan import Statement
from backout.compensations.postgres.reverse_work import Work

_TYPES = ("extension", "collation", "enum", "domain", "type")
_EARLY = ("database", "schema", *_TYPES, "sequence", "function", "table", "column", "field")
_RULES = ("default", "not null", "identity", "check", *KEYS, "index", *LINKS, "foreign key")
_LATE = (*_RULES, "view", "materialized view", "statistics", "trigger", "rule", "policy")
_RANK = {kind: n for n, kind in enumerate((*_EARLY, *_LATE, "setting", "ownership", "other"))}
_BROKEN_BY_ROWS = (*CONSTRAINTS, "not null", "index", "identity")
_OPTIONAL_FACTS = ("owner", "tablespace", "not null", "constraint name", "compression", "comment")


class Migration(Work):
    def __init__(self, merge: Merge, positions: Mapping[str, int]) -> None:
        super().__init__(merge)
        self._positions = positions
        self._ddl = Ddl(self.now, self.wanted)
        self._late = self._find_late()

    def halves(self) -> tuple[list[Statement], list[Statement]]:
        first = [*self._relabel(), *self._drop(), *self._rename()]
        second: list[Statement] = []
        self._ddl.settle(self.made)
        making = self._in_order(
            self.wanted, self.made | self._replaced | set(self.staged), self._needs_to_make
        )
        for thing in making:
            if thing.kind not in ("schema", "ownership"):
                (second if thing.id in self._late else first).extend(self._make(thing))
        second += self._adjust()
        for thing in making:
            # A sequence can belong only to a table with the same owner.
            second += self._make(thing) if thing.kind == "ownership" else ()
            if "populated" in thing.hints:
                refresh = f"REFRESH MATERIALIZED VIEW {self._ddl.name(thing.id)}"
                second.append(self._say(thing.id, refresh, optional=True, about="the rows of "))
        if any(thing.kind == "function" for thing in making):
            first.insert(0, Statement("SET LOCAL check_function_bodies = off", "functions"))
        if second:
            # A table cannot be altered while checks of its rows are pending.
            second.insert(0, Statement("SET CONSTRAINTS ALL IMMEDIATE", "deferred constraints"))
        return first, second

    def _say(self, id: str, sql: str, *, optional: bool = False, about: str = "") -> Statement:
        catalog = self.wanted if id in self.wanted.by_id else self.now
        return Statement(sql, about + catalog.title(id), id, optional)

    def _needs(self, catalog: Catalog, thing: Thing, whole: set[str]) -> set[str]:
        """`whole` has the tables that are made or dropped with their columns."""
        needs = {thing.parent, *thing.needs}
        if thing.kind == "table" and thing.id in whole:
            columns = catalog.children(thing.id, "column")
            needs |= {id for each in columns for id in each.needs} - {each.id for each in columns}
            for link in catalog.children(thing.id, "inheritance"):
                needs |= {
                    *link.references,
                    *(e.id for e in catalog.children(*link.references, "column")),
                }
        return needs - {thing.id}

    def _needs_to_make(self, thing: Thing) -> set[str]:
        needs = self._needs(self.wanted, thing, self.made)
        if default := self._filling(thing):
            needs |= set(default.needs) - {thing.id}
        if thing.kind == "column" and thing.id in self.made and thing.id not in self._late:
            ahead = self.wanted.children(thing.parent, "column")
            ahead = ahead[: ahead.index(thing)] if thing.parent not in self.made else []
            needs |= {e.id for e in ahead if e.id not in self._late and thing.id not in e.needs}
        return needs

    def _filling(self, column: Thing) -> Thing | None:
        """The default that a column is added with, which the later rows get."""
        if column.kind != "column" or column.id not in self.made or column.parent in self.made:
            return None
        defaults = self.wanted.children(column.id, "default")
        return next((each for each in defaults if self._late.isdisjoint(each.needs)), None)

    def _find_late(self) -> set[str]:
        """What waits for the rows."""
        late = set(self.staged)
        work = self.made | self._replaced
        for thing in self._in_order(
            self.wanted, work, lambda each: self._needs(self.wanted, each, self.made)
        ):
            # A domain that an array column uses cannot be given a check any more.
            of_new_domain = thing.kind == "check" and thing.parent in self.made
            of_new_domain &= thing.parent.startswith("pg_type") and "not valid" not in thing.facts
            waits = thing.kind not in _EARLY and not of_new_domain
            if waits or late & self._needs(self.wanted, thing, self.made):
                late.add(thing.id)
                if thing.kind in ("table", "column") and "generated" not in thing.hints:
                    self._merge.conflict(
                        thing.id, "depends on something that must be made after it"
                    )
        return late

    def _in_order(
        self, catalog: Catalog, ids: set[str], needs: Callable[[Thing], set[str]]
    ) -> list[Thing]:
        """Each after what it needs, and otherwise by kind.

        A partition's index goes before its table's. Partitions are attached from the top down,
        since only then does PostgreSQL pass an identity on to all of them.
        """

        def depth(table: str) -> int:
            return sum(
                1 + depth(each.references[0]) for each in catalog.children(table, "partition")
            )

        def rank(thing: Thing) -> int:
            on_domain = thing.kind == "check" and thing.parent.startswith("pg_type")
            return _RANK["domain" if on_domain else thing.kind]

        keys = {
            each.id: (
                rank(each),
                depth(each.parent) * (1 if each.kind in LINKS else -1),
                n,
                each.id,
            )
            for n, each in enumerate(catalog.things)
            if each.id in ids
        }
        sorter = TopologicalSorter({id: needs(catalog.by_id[id]) & ids for id in keys})
        try:
            sorter.prepare()
        except CycleError as error:
            self._merge.conflict(error.args[1][0], "depends on itself, through other things")
        ready: list[tuple[int, int, int, str]] = []
        order = []
        while sorter.is_active():
            for id in sorter.get_ready():
                heapq.heappush(ready, keys[id])
            id = heapq.heappop(ready)[-1]
            order.append(catalog.by_id[id])
            sorter.done(id)
        return order

    def _relabel(self) -> Iterator[Statement]:
        for id, labels in self._merge.relabels.items():
            spare = {old: f"backout {n}" for n, old in enumerate(labels)}
            for old, new in [*spare.items(), *((spare[k], v) for k, v in labels.items())]:
                rename = f"RENAME VALUE {literal(old)} TO {literal(new)}"
                yield self._say(id, f"{self._ddl.alter(id)} {rename}")

    def _drop(self) -> Iterator[Statement]:
        ids = self.dropped | set(self.staged)
        order = self._in_order(
            self.now, ids, lambda each: self._needs(self.now, each, self.dropped)
        )

        def turn(thing: Thing) -> int:
            own_key = thing.kind == "foreign key" and "inherited" not in thing.facts
            return 0 if own_key else 1 if thing.kind in LINKS else 2

        order.reverse()
        for thing in sorted(order, key=turn):
            id = thing.id
            table = self.now.lineage(id)[1:2]
            with_table = thing.kind in ("column", "not null") and table[0].id in self.dropped
            with_column = thing.kind == "not null" and thing.parent in self.dropped
            if thing.kind == "schema" or with_table or with_column or self._follows(thing):
                continue
            if id in self.staged:
                widen = reverse_cast.widening(thing, self.wanted.by_id[id])
                yield self._say(id, f"{self._ddl.alter_column(id)} {widen}")
            elif sql := self._ddl.drop(thing):
                yield self._say(id, sql, optional=thing.kind == "setting")

    def _rename(self) -> Iterator[Statement]:
        """Schemas are made and dropped here, since things may move into and out of them."""
        ddl, wanted = self._ddl, self.wanted.by_id
        moving = [
            now
            for id, changes in self._changes.items()
            if changes & {"name", "schema"} and id not in self.made
            if not ((now := self.now.by_id[id]).kind in ("column", "check") and self._follows(now))
        ]
        going = [each for each in self.now.children("", "schema") if each.id in self.dropped]
        coming = [each for each in self.wanted.children("", "schema") if each.id in self.made]
        claims = defaultdict(set)
        for thing in (*moving, *coming):
            claims[wanted[thing.id].name].add(thing.id)
        parked = {
            each.id: f"backout {n}"
            for n, each in enumerate((*moving, *going))
            if each.kind != "extension"
            if claims[each.name] - {each.id} or each.parent != wanted.get(each.id, each).parent
        }
        for id, name in parked.items():
            yield self._say(id, ddl.rename(id, name))
        for thing in coming:
            yield from self._make(thing)
        for thing in moving:
            if thing.parent != wanted[thing.id].parent:
                sql = ddl.move(thing.id, wanted[thing.id].parent)
                owners = {each.id for each in self.now.children(thing.id, "ownership")}
                # A table takes its sequences along.
                if thing.kind != "identity" and owners <= self.dropped:
                    yield self._say(thing.id, sql)
        for thing in moving:
            if parked.get(thing.id, thing.name) != wanted[thing.id].name:
                yield self._say(thing.id, ddl.rename(thing.id, wanted[thing.id].name))
        for thing in going:
            yield self._say(thing.id, f"DROP SCHEMA {ddl.name(thing.id)}")

    def _make(self, thing: Thing) -> Iterator[Statement]:
        id, kind, ddl = thing.id, thing.kind, self._ddl
        inherited = kind not in ("index", *KEYS) and self._follows(thing, making=True)
        copied = kind == "foreign key" and "inherited" in thing.facts
        with_table = kind in ("column", "inheritance") and thing.parent in self.made
        if inherited or copied or with_table:
            return
        if id in self.staged:
            yield from self._convert(thing)
            return
        if id in self._replaced and kind in ("sequence", "identity"):
            yield self._say(id, f"{ddl.alter(id)} {thing.definition}", optional=True)
            return
        if not (sql := ddl.create(thing)):
            return
        if default := self._filling(thing):
            sql += f" DEFAULT {default.definition}"
        if id in self._positions and id not in self.now.by_id:
            sql += f"; SELECT setval({literal(ddl.name(id))}, {self._positions[id]:d})"
        statement = self._say(id, sql, optional=self._is_optional(thing))
        if (
            statement.optional
            and kind in ("check", "foreign key")
            and "not valid" not in thing.facts
        ):
            finish = f"{ddl.alter(thing.parent)} VALIDATE CONSTRAINT {identifier(thing.name)}"
            yield statement._replace(fallback=f"{sql} NOT VALID", finish=finish)
        elif kind in (*_BROKEN_BY_ROWS, *LINKS) and not statement.optional:
            yield statement._replace(refusal=f"Later rows would break {statement.thing}.")
        else:
            yield statement

    def _is_optional(self, thing: Thing) -> bool:
        """A rule that holds now, and is dropped only to be out of the way, must hold afterwards."""
        held = thing.id in self._changes and not self._changes[thing.id] & {DEFINITION, "not valid"}
        breakable = (
            thing.kind in _BROKEN_BY_ROWS and thing.id in self._late and thing.id in self.made
        )
        return thing.kind == "setting" or (breakable and not held)

    def _convert(self, column: Thing) -> Iterator[Statement]:
        fits, narrow = reverse_cast.narrowing(self.now.by_id[column.id], column)
        table, guard = self._ddl.alter(column.parent), identifier("backout fits")
        sql = f"{self._ddl.alter_column(column.id)} {narrow}"
        if fits:
            check = f"{table} ADD CONSTRAINT {guard} CHECK ({fits})"
            sql = f"{check}; {table} DROP CONSTRAINT {guard}; {sql}"
        statement = self._say(column.id, sql)
        yield statement._replace(
            refusal=f"{statement.thing} has later values that its earlier type,"
            f" {column.hints['type']}, cannot hold unchanged. Change or delete them first."
        )

    def _adjust(self) -> Iterator[Statement]:
        """Set facts. Tables go before sequences, whose owner they set."""
        turns = {"database": 0, "schema": 1, "table": 2}
        things = sorted(
            self.wanted.things,
            # Taking a mark from one index clears it from all.
            key=lambda e: (
                turns.get(e.kind, 3),
                bool(e.facts.keys() & {"clustered", "replica index"}),
            ),
        )
        for thing in things:
            id, made = thing.id, thing.id in self.made
            had = self._facts_by_then(thing)
            changed = {key for key, _ in thing.facts.items() ^ had.items() if can_set(thing, key)}
            if not made and GRANTS not in self._changes[id]:
                changed.discard(GRANTS)
            if thing.kind == "not null" and self._follows(thing, making=True):
                changed.discard("constraint name")
            if "replica index" in changed and "replica index" not in thing.facts:
                yield from self._reset_replica_identity(thing.parent)
            for fact in sorted(changed - {GRANTS}, key=lambda key: (key != "owner", key)):
                if sql := self._ddl.adjust(thing, fact, had.get(fact)):
                    optional = fact in _OPTIONAL_FACTS or self._is_optional(thing)
                    yield self._say(id, sql, optional=optional, about=f"the {fact} of ")
            defaults = made and usual_grants(thing.kind, self.now.version)
            if GRANTS in changed or (defaults and self.now.default_grantees):
                holders = [*self.now.default_grantees]
                if not made:
                    holders = [e.grantee for e in grants(self.now.by_id[id], self.now.version)]
                sql, optional = self._ddl.grant(thing, holders), self._is_optional(thing)
                yield self._say(id, sql, optional=optional, about="the grants on ")

    def _reset_replica_identity(self, id: str) -> Iterator[Statement]:
        if sql := self._ddl.adjust(self.wanted.by_id[id], "replica identity", None):
            yield self._say(id, sql)

    def _facts_by_then(self, thing: Thing) -> dict[str, str]:
        if thing.id in self.made:
            given = ("constraint name", "generated", *["unlogged"] * (thing.kind == "table"))
            facts = {key: value for key, value in thing.facts.items() if key in given}
            return facts | ({"owner": self.now.user} if "owner" in thing.facts else {})
        lost = ("storage", "compression") if thing.id in self.staged else ()
        return {k: v for k, v in self.now.by_id[thing.id].facts.items() if k not in lost}
