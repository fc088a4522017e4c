"""Keeps the shadow tables of virtual tables, such as text indexes and R-trees, consistent.

If nothing has written to them since the step, they go back exactly, from the earlier copy.
Otherwise the module writes the rows itself, or rebuilds its index of another table.
"""

from collections.abc import Collection

import apsw

from backout.compensations.shared.rows import Merged
from backout.compensations.sqlite import reading
from backout.compensations.sqlite.copies import Copies
from backout.compensations.sqlite.lookups import Lookups
from backout.compensations.sqlite.reading import Connection, SchemaObject, folded, quoted, words
from backout.compensations.sqlite.record import DatabaseRecord
from backout.compensations.sqlite.staging import one
from backout.model.errors import FirmConflict


class Indexes:
    """Make it before anything is written, and `finish` afterwards."""

    def __init__(
        self,
        lookups: Lookups,
        record: DatabaseRecord,
        copies: Copies,
        touched: Collection[str],
        merged: Merged,
    ) -> None:
        """`touched` has the ids of the tables that the undo writes to."""
        self.connection, self.plan, self.copies = lookups.connection, lookups.plan, copies
        self._may_be_exact = record.exact and not merged.conflicts
        self.put_back: list[str] = []
        """The virtual tables that go back from the earlier copy, so that no row is written."""
        self._derived: dict[str, bool] = {}
        """Whether each index that must follow its table was in step with that."""
        self.exact = self._may_be_exact
        """Every virtual table that is written goes back from the earlier copy."""
        now = {own: name for name, (own, _) in lookups.now.items()}
        wanted = {own: name for name, (own, _) in lookups.wanted.items()}
        self._check_opaque({now[own] for own in touched if own in now})
        written = {wanted[own] for own in touched if own in wanted}
        views = {folded(each.name) for each in self.plan.wanted.objects if each.type == "view"}
        for own, name in wanted.items():
            table, source = self.plan.tables[name], now.get(own)
            # What a view reads is not known.
            follows = table.owner in written or (touched and table.owner in views)
            if table.kind == "virtual" and name in written:
                self._goes_exactly(name, source)
            indexes = table.kind == "derived" and (name in written or follows)
            if indexes and not self._goes_exactly(name, source):
                self._derived[name] = name in written or self._is_in_step(name)

    def finish(self) -> None:
        for name in self.put_back:
            for each in map(quoted, _shadows(self.connection, "main", name)):
                self.connection.execute(
                    f"DELETE FROM main.{each}; INSERT INTO main.{each} SELECT * FROM earlier.{each}"
                )
        for name, was_in_step in self._derived.items():
            if self._is_in_step(name):
                continue
            if not was_in_step:
                self.plan.conflict(f"text index {name} lacks some rows, and must be rebuilt", name)
            self._command(name, "rebuild")

    def _goes_exactly(self, name: str, source: str | None) -> bool:
        own = _shadows(self.connection, "main", source) if source else set()
        exact = (
            self._may_be_exact
            and self._is_untouched(own)
            and self.copies.attach(self.connection, "earlier")
            and self._object(name) in reading.schema(self.connection, "earlier").objects
        )
        self.put_back += [name] * exact
        self.exact &= exact
        return exact

    def _check_opaque(self, written: set[str]) -> None:
        """Only a module knows how its shadow tables' rows belong together."""
        shadows = [each for each in self.plan.live.values() if each.kind == "shadow"]
        for owner in {each.owner for each in shadows if each.name in written}:
            own = {each.name for each in shadows if each.owner == owner}
            if not (self._may_be_exact and self._is_untouched(own)):
                raise FirmConflict(
                    f"virtual table {owner} can only go back whole, and there are later writes"
                )

    def _is_untouched(self, names: Collection[str]) -> bool:
        """Whether these tables hold exactly what the step left in them."""
        if names and not self.copies.attach(self.connection, "later"):
            return False
        for name in names:
            if not one(self.connection, "SELECT 1 FROM later.sqlite_master WHERE name = ?", name):
                return False
            now, then = (f"SELECT * FROM {each}.{quoted(name)}" for each in ("main", "later"))
            for first, second in ((now, then), (then, now)):
                if one(self.connection, f"SELECT 1 FROM ({first} EXCEPT {second}) LIMIT 1"):
                    return False
        return True

    def _is_in_step(self, name: str) -> bool:
        """Whether a text index has exactly what its table has."""
        try:
            self._command(name, "integrity-check", rank="fts5" in words(self._object(name).sql))
        except (apsw.CorruptError, apsw.SQLError):
            return False
        return True

    def _command(self, name: str, command: str, *, rank: bool = False) -> None:
        columns, values = quoted(name) + ", rank" * rank, "?" + ", 1" * rank
        self.connection.execute(
            f"INSERT INTO main.{quoted(name)} ({columns}) VALUES ({values})", (command,)
        )

    def _object(self, name: str) -> SchemaObject:
        return next(o for o in self.plan.wanted.objects if (o.type, o.name) == ("table", name))


def _shadows(connection: Connection, database: str, owner: str) -> set[str]:
    listed = "SELECT name FROM pragma_table_list WHERE schema = ? AND type = 'shadow'"
    names = (name for (name,) in connection.execute(listed, (database,)))
    return {name for name in names if name.rpartition("_")[0] == owner}
