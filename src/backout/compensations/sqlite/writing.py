"""Takes a database from its schema and rows now to those of a plan, inside one transaction."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

import apsw

from backout.compensations.shared.rows import TableChange
from backout.compensations.sqlite import definitions, reading
from backout.compensations.sqlite.lookups import Lookups
from backout.compensations.sqlite.reading import Table, folded, quoted, words
from backout.compensations.sqlite.schema import HEADER, Place, create, key_of
from backout.compensations.sqlite.staging import Move, one, savepoint
from backout.model.errors import FirmConflict
from backout.store.blobs import Blobs

_HAS_STATISTICS = "SELECT 1 FROM {}.sqlite_master WHERE name = 'sqlite_stat1'"
_Earlier = Callable[[str], Table | None]


class Writer:
    """Triggers and foreign keys must be off, so that nothing but the plan is written."""

    def __init__(self, lookups: Lookups, blobs: Blobs, skipped: Collection[str]) -> None:
        """The rows of the `skipped` tables are left to the caller."""
        self.connection, self.plan, self.lookups = lookups.connection, lookups.plan, lookups
        self.blobs, self.skipped = blobs, skipped
        self.left_off: list[str] = []
        """The constraints that later rows break, each with the statement that adds it."""

    def write(self, changes: Mapping[str, TableChange], earlier: _Earlier) -> None:
        """`changes` are by id, and so is the argument of `earlier`, which is as in `Move`."""
        plan, run = self.plan, self.connection.execute
        moves = self._take_out(changes, earlier)
        for each in plan.now.objects:
            if each.type != "table" and each not in plan.wanted.objects:
                run(f"DROP {each.type} IF EXISTS main.{quoted(each.name)}")
        # Virtual tables go first and come last, since they own other tables.
        for place in sorted(plan.moving, key=lambda each: not self._is_opaque(each)):
            self._drop(place)
        for place in sorted(plan.moving, key=self._is_opaque):
            self._create(place)
        for own, move in moves.items():
            move.recall_rowids()
            self._put_in(move, plan.places.get(own))
        self._create_others()
        self._set_numbers()
        if plan.moving and one(self.connection, _HAS_STATISTICS.format("main")):
            self._recall_statistics(earlier)
        if set(reading.schema(self.connection).objects) != set(plan.now.objects) or plan.moving:
            self._put_in_order()

    def _take_out(self, changes: Mapping[str, TableChange], earlier: _Earlier) -> dict[str, Move]:
        now = {own: (name, ids) for name, (own, ids) in self.lookups.now.items()}
        moves: dict[str, Move] = {}
        for name, (own, ids) in self.lookups.wanted.items():
            place, table = self.plan.places.get(own), self.plan.tables[name]
            rebuilt = place is not None and place.changes
            if name in self.skipped or not (table.stored and (rebuilt or own in changes)):
                continue
            source, had = now.get(own, (None, {}))
            called = {column: each for each, column in had.items()}
            columns = {each: called[column] for each, column in ids.items() if column in called}
            live = None if source is None else self.plan.live[source]
            move = Move(self.connection, len(moves), live, table, columns, partial(earlier, own))
            moves[own] = move
            if own in changes:
                move.take_out(changes[own], [ids[each] for each in table.stored], self.blobs)
            if rebuilt:
                move.carry_over()
                if altered := move.altered_by_type():
                    raise FirmConflict(
                        f"the earlier type of {name}.{altered[0]} would alter values that were "
                        "written since. Mend those, and roll back again"
                    )
        return moves

    def _is_opaque(self, place: Place) -> bool:
        sides = ((place.now, self.plan.live), (place.wanted, self.plan.tables))
        return any(each and tables[each.name].kind == "opaque" for each, tables in sides)

    def _drop(self, place: Place) -> None:
        if place.now and self.plan.live[place.now.name].kind == "opaque":
            self._edit_schema("DELETE FROM sqlite_master WHERE tbl_name = ?", [(place.now.name,)])
        elif place.now:
            self.connection.execute(f"DROP TABLE main.{quoted(place.now.name)}")

    def _create(self, place: Place) -> None:
        """An opaque table's module is never run: its shadow tables go back as plain ones do."""
        if place.wanted and self.plan.tables[place.wanted.name].kind == "opaque":
            self._edit_schema("INSERT INTO sqlite_master VALUES (?, ?, ?, 0, ?)", [place.wanted])
        elif place.wanted:
            create(self.connection, place.wanted.sql)

    def _put_in(self, move: Move, place: Place | None) -> None:
        """A constraint that the table does not have now is left off if its rows break it."""
        sql = place.wanted.sql if place and place.wanted and place.changes else ""
        while True:
            try:
                with savepoint(self.connection):
                    return move.put_in()
            except apsw.ConstraintError as error:
                name, has = move.wanted.name, self._constraints_now(move, place)
                broken = (
                    each for each in definitions.constraints(sql) if each.failed(name, str(error))
                )
                if not (found := next((c for c in broken if _same(c, c.column) not in has), None)):
                    raise
            sql = definitions.without(sql, found)
            self.left_off.append(found.described(name))
            self.connection.execute(f"DROP TABLE main.{quoted(name)}")
            create(self.connection, sql)

    @staticmethod
    def _constraints_now(move: Move, place: Place | None) -> set[object]:
        called = {folded(now): wanted for wanted, now in move.columns.items()}
        found = definitions.constraints(place.now.sql) if place and place.now else ()
        return {_same(each, called.get(folded(each.column or ""))) for each in found}

    def _create_others(self) -> None:
        present = set(reading.schema(self.connection).objects)
        lacking = [o for o in self.plan.wanted.objects if o.type != "table" and o not in present]
        for each in sorted(lacking, key=lambda each: each.type != "view"):
            try:
                create(self.connection, each.sql)
            except apsw.ConstraintError:
                if each in self.plan.now.objects:
                    raise
                self.left_off.append(definitions.left_off(f"index {each.name}", each.sql))

    def _set_numbers(self) -> None:
        wanted, found = self.plan.wanted, reading.schema(self.connection)
        for name in HEADER:
            if getattr(wanted, name) != getattr(found, name):
                self.connection.execute(f"PRAGMA main.{name} = {getattr(wanted, name):d}")
        for name, reached in wanted.sequences.items():
            if name not in found.sequences:
                self.connection.execute(
                    "INSERT INTO sqlite_sequence VALUES (?, ?)", (name, reached)
                )
            elif found.sequences[name] < reached:
                update = "UPDATE sqlite_sequence SET seq = ? WHERE name = ?"
                self.connection.execute(update, (reached, name))

    def _recall_statistics(self, earlier: _Earlier) -> None:
        """Dropping a table drops what ANALYZE found, without which queries may be slow."""
        for own, place in self.plan.places.items():
            table = earlier(own) if place.changes and place.wanted else None
            if table and one(self.connection, _HAS_STATISTICS.format("earlier")):
                self.connection.execute(
                    "DELETE FROM main.sqlite_stat1 WHERE tbl = ?1; INSERT INTO main.sqlite_stat1"
                    " SELECT * FROM earlier.sqlite_stat1 WHERE tbl = ?1",
                    (table.name, table.name),
                )

    def _put_in_order(self) -> None:
        """SQLite reads its schema in this order, so nothing may come before its table."""
        order, listed = self.plan.order, "SELECT rowid, type, name, tbl_name FROM sqlite_master"
        ranks, rank = [], (len(order), False)
        for rowid, kind, name, table in list(self.connection.execute(f"{listed} ORDER BY rowid")):
            owner = order.get(key_of(table), rank[0])
            own = order.get(key_of(name, kind), owner)
            rank = max(own, owner), kind in ("index", "trigger")
            ranks.append((rank, rowid))
        if ranks != sorted(ranks):
            last = ranks[-1][1]
            moves = [(last + at, rowid) for at, (_, rowid) in enumerate(sorted(ranks), 1)]
            self._edit_schema("UPDATE sqlite_master SET rowid = ? WHERE rowid = ?", moves)

    def _edit_schema(self, statement: str, bindings: Sequence[Sequence[object]]) -> None:
        """As https://sqlite.org/lang_altertable.html#otheralter has it. A new version makes every
        connection read the schema again, and this one proves that it can be read."""
        version = reading.pragma(self.connection, "main.schema_version")
        self.connection.execute("PRAGMA writable_schema = ON")
        self.connection.executemany(statement, bindings)
        self.connection.execute(
            f"PRAGMA main.schema_version = {version + 1}; PRAGMA writable_schema = RESET"
        )
        one(self.connection, "SELECT count(*) FROM main.sqlite_master")


def _same(constraint: definitions.Constraint, column: str | None) -> object:
    return column, *words(constraint.text)
