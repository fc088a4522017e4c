"""Moves one table's rows, by way of temporary tables, so that SQLite does the work in sets."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Protocol

import apsw

from backout.compensations.shared.rows import Row, TableChange, pairs, writes
from backout.compensations.shared.rows.table_merge import batches
from backout.compensations.sqlite import reading
from backout.compensations.sqlite.reading import Table, folded, quoted
from backout.model.errors import FirmConflict
from backout.store.blobs import Blobs


class Writable(reading.Connection, Protocol):
    def executemany(self, statements: str, bindings: Iterable[Any], /) -> object: ...


@contextmanager
def savepoint(connection: reading.Connection) -> Iterator[None]:
    connection.execute("SAVEPOINT attempt")
    try:
        yield
    except BaseException:
        with suppress(apsw.SQLError):  # Some errors end the whole transaction.
            connection.execute("ROLLBACK TO attempt; RELEASE attempt")
        raise
    connection.execute("RELEASE attempt")


def load(connection: Writable, table: str, rows: Sequence[Row]) -> None:
    if not rows:
        return
    try:
        with savepoint(connection):
            slots = ", ".join("?" * len(rows[0]))
            connection.executemany(f"INSERT INTO {table} VALUES ({slots})", rows)
    except UnicodeEncodeError:
        encoding = reading.pragma(connection, "encoding")
        for row in rows:
            texts, values = zip(*(reading.bound(value, encoding) for value in row), strict=True)
            connection.execute(f"INSERT INTO {table} VALUES ({', '.join(texts)})", values)


def one(connection: reading.Connection, query: str, *bindings: object) -> Any:
    found = list(connection.execute(query, bindings))
    return found[0][0] if found else None


def rowid_of(table: Table) -> str | None:
    """A name for its rowid that no column has taken."""
    taken = {folded(each.name) for each in table.columns if table.kind != "virtual"}
    names = () if table.without_rowid else ("rowid", "_rowid_", "oid")
    return next((name for name in names if name not in taken), None)


def signature(columns: Iterable[str]) -> str:
    """SQL that is equal only for the same values of the same types."""
    parts = [f"iif(typeof({c}) = 'text', 't' || hex({c}), quote({c}))" for c in columns]
    groups = (f"concat_ws(',', {', '.join(parts[n : n + 100])})" for n in range(0, len(parts), 100))
    return f"concat_ws(',', {', '.join(groups)})"


def is_written(connection: Writable, change: TableChange, blobs: Blobs) -> bool:
    """Whether its rows read exactly as it left them. It is quicker than a merge, but cannot tell
    for rows with no key, or that were written again."""
    if change.after is None:
        return True
    if not change.key:
        return not change.rows
    table, rows = change.after, 'temp."backout written"'
    slots = {
        each.id: (f"t.{quoted(each.name)}", f"+w.c{n}") for n, each in enumerate(table.columns)
    }
    listed = ", ".join(f"c{n}" for n in range(len(slots)))
    connection.execute(f"DROP TABLE IF EXISTS {rows}; CREATE TABLE {rows} (stays, {listed})")
    adapt = table.adapt(change.before)
    found = ((1, *new) if new else (0, *adapt(old or ())) for old, new in pairs(change, blobs))
    for batch in batches(found):
        load(connection, rows, batch)
    key = " AND ".join("{} = {}".format(*slots[each]) for each in table.key)
    ours, theirs = map(signature, zip(*slots.values(), strict=True))
    there = f"SELECT 1 FROM main.{quoted(table.name)} AS t WHERE {key}"
    there += f" AND (NOT w.stays OR {ours} = {theirs})"
    return not one(connection, f"SELECT 1 FROM {rows} AS w WHERE stays <> EXISTS ({there}) LIMIT 1")


class Move:
    """An update is a delete and an insert, so rows may swap their unique values.

    `now` and `wanted` are the table on each side, and `columns` has each wanted column's name now.
    `earlier` attaches the copy from before the step, and gives the table as that has it.
    """

    def __init__(
        self,
        connection: Writable,
        number: int,
        now: Table | None,
        wanted: Table,
        columns: dict[str, str],
        earlier: Callable[[], Table | None],
    ) -> None:
        self._earlier = earlier
        self.connection, self.now, self.wanted, self.columns = connection, now, wanted, columns
        self._going, self._coming, self._found, self._places = (
            f'temp."backout {what} {number}"' for what in ("going", "coming", "found", "places")
        )
        self._slots = {name: f"c{n}" for n, name in enumerate(wanted.stored)}
        listed = "".join(f", {slot}" for slot in self._slots.values())
        connection.execute(
            f"CREATE TABLE {self._coming} (id INTEGER PRIMARY KEY, rid, whole{listed})"
        )

    def take_out(self, change: TableChange, ids: Sequence[str], blobs: Blobs) -> None:
        """Delete the rows that go or change, and put aside those that come, with these columns."""
        run, now = self.connection.execute, self.now
        if now:
            listed = ", ".join(f"c{n}" for n in range(len(now.stored)))
            run(f"CREATE TABLE {self._going} (id INTEGER PRIMARY KEY, {listed})")
        pick, going = change.table.pick(ids), 0
        for batch in batches((n, *write[:2]) for n, write in enumerate(writes(change, blobs))):
            olds = [(n, *old) for n, old, _ in batch if old is not None]
            load(self.connection, self._going, olds)
            news = [(n, None, 1, *pick(new)) for n, _, new in batch if new is not None]
            load(self.connection, self._coming, news)
            going += len(olds)
        if now and going and self._delete(now) != going:
            raise FirmConflict(f"the rows of {now.name} cannot be told apart, so none was changed")

    def carry_over(self) -> None:
        """Put aside all other rows too, so that the table can be made anew."""
        if now := self.now:
            slots = "".join(f", {self._slots[name]}" for name in self.columns)
            values = "".join(f", {quoted(name)}" for name in self.columns.values())
            self.connection.execute(
                f"INSERT INTO {self._coming} (rid, whole{slots})"
                f" SELECT {rowid_of(now) or 'NULL'}, 0{values} FROM main.{quoted(now.name)}"
            )

    def altered_by_type(self) -> list[str]:
        """The columns in which the earlier type would change a value for good, as '007' to 7."""
        types = {each.name: each.type for each in (self.now.columns if self.now else ())}
        found, tried = [], 'temp."backout types"'
        for column in (each for each in self.wanted.columns if each.name in self.columns):
            both = column.type, types[self.columns[column.name]]
            if both[0] == both[1] or "ANY" in both:
                continue
            slot, (was, has) = self._slots[column.name], (each and quoted(each) for each in both)
            self.connection.execute(
                f"CREATE TABLE {tried} (given, kept {was}, back {has} AS (kept));"
                f"INSERT INTO {tried} SELECT {slot}, {slot} FROM {self._coming}"
            )
            lost = f"SELECT 1 FROM {tried} WHERE +given <> +kept AND +given <> +back LIMIT 1"
            found += [column.name] if one(self.connection, lost) else []
            self.connection.execute(f"DROP TABLE {tried}")
        return found

    def _has_own_rowids(self) -> bool:
        """Whether rows are to come whose rowids are in none of their columns."""
        table = self.wanted
        if table.kind == "virtual" or not rowid_of(table):
            return False
        indexed = "SELECT 1 FROM pragma_index_list(?, 'main') WHERE origin = 'pk'"
        own = not table.key or one(self.connection, indexed, table.name)
        return bool(own and one(self.connection, f"SELECT 1 FROM {self._coming} LIMIT 1"))

    def recall_rowids(self) -> None:
        """Give each row the rowid that it had before the step, if that is free."""
        if not (earlier := self._has_own_rowids() and self._earlier()):
            return
        known = earlier.key or earlier.stored
        if not (rowid := rowid_of(earlier)) or not {*known} <= {*self._slots}:
            return
        ours, theirs = signature(self._slots[n] for n in known), signature(map(quoted, known))
        later = f"id NOT IN (SELECT id FROM {self._places})"
        taken = f"SELECT 1 FROM main.{quoted(self.wanted.name)} AS t"
        self.connection.execute(
            f"CREATE TABLE {self._places} AS SELECT id, was FROM"
            f" ({_numbered(f'SELECT id, rid, {ours} AS sign FROM {self._coming}', 'rid, id')})"
            " JOIN ("
            + _numbered(
                f"SELECT {rowid} AS was, {theirs} AS sign FROM earlier.{quoted(earlier.name)} AS e"
                f" NOT INDEXED WHERE NOT EXISTS ({taken} WHERE t.{rowid} = e.{rowid})",
                "was",
            )
            + ") USING (sign, nth);"
            # A later row keeps its rowid, unless the step had renumbered the table.
            f"DELETE FROM {self._places} WHERE"
            f" was IN (SELECT rid FROM {self._coming} WHERE {later})"
            f" AND id IN (SELECT id FROM {self._coming} WHERE rid IS NULL);"
            f"UPDATE {self._coming} SET rid = NULL"
            f" WHERE {later} AND rid IN (SELECT was FROM {self._places});"
            f"UPDATE {self._coming} AS c SET rid = was FROM {self._places} AS p WHERE c.id = p.id"
        )

    def put_in(self) -> None:
        """OR ABORT overrules a table's own ON CONFLICT, which could delete or skip a row."""
        rowid = rowid_of(self.wanted) if self._has_own_rowids() else None
        for placed in ("rid IS NOT NULL", "rid IS NULL") if rowid else ("1",):
            for whole, names in ((1, self.wanted.stored), (0, tuple(self.columns))):
                slots = {quoted(name): self._slots[name] for name in names}
                slots |= {rowid: "rid"} if rowid else {}
                # With no column in common, only the merge could have said what a row becomes.
                slots = slots or {quoted(self.wanted.stored[0]): "NULL"}
                rest = f"FROM {self._coming} WHERE whole = {whole} AND {placed}"
                if one(self.connection, f"SELECT 1 {rest} LIMIT 1"):
                    self.connection.execute(
                        f"INSERT OR ABORT INTO main.{quoted(self.wanted.name)} ({', '.join(slots)})"
                        f" SELECT {', '.join(slots.values())} {rest}"
                    )

    def _delete(self, table: Table) -> int:
        """Returns how many rows went."""
        run, name = self.connection.execute, f"main.{quoted(table.name)}"
        slots = {each: f"g.c{n}" for n, each in enumerate(table.stored)}
        same = " AND ".join(
            f"t.{quoted(each)} = +{slots[each]}"
            f" AND +t.{quoted(each)} = +{slots[each]} COLLATE BINARY"
            for each in table.key
        )
        keyed = f"FROM {self._going} AS g CROSS JOIN {name} AS t ON {same or 0}"
        if not (rowid := rowid_of(table)):
            key = [quoted(each) for each in table.key]
            found = f"SELECT {', '.join(f't.{each}' for each in key)} {keyed}"
            run(f"DELETE FROM {name} WHERE ({', '.join(key)}) IN ({found})")
            return int(one(self.connection, "SELECT changes()"))
        run(f"CREATE TABLE {self._found} (id INTEGER PRIMARY KEY, rid)")
        if same:
            run(f"INSERT INTO {self._found} SELECT g.id, t.{rowid} {keyed}")
        loose = " OR ".join(f"{slots[each]} IS NULL" for each in table.key) or "1"
        if one(self.connection, f"SELECT 1 FROM {self._going} AS g WHERE {loose} LIMIT 1"):
            going = f"SELECT id, {signature(slots.values())} AS sign FROM {self._going} AS g"
            live = f"SELECT {rowid} AS rid, {signature(map(quoted, slots))} AS sign FROM {name}"
            live = f"SELECT * FROM ({live}) WHERE sign IN (SELECT sign FROM going)"
            order, earlier = "rid DESC", self._earlier()
            if earlier and (was := rowid_of(earlier)):  # Of equal rows, those from before stay.
                order = f"rid IN (SELECT {was} FROM earlier.{quoted(earlier.name)}), rid"
            run(
                f"WITH going AS MATERIALIZED ({going} WHERE {loose})"
                f" INSERT INTO {self._found} SELECT id, rid"
                f" FROM ({_numbered('SELECT * FROM going', 'id')})"
                f" JOIN ({_numbered(live, order)}) USING (sign, nth)"
            )
        run(f"UPDATE {self._coming} AS c SET rid = f.rid FROM {self._found} AS f WHERE c.id = f.id")
        run(f"DELETE FROM {name} WHERE {rowid} IN (SELECT rid FROM {self._found})")
        return int(one(self.connection, "SELECT changes()"))


def _numbered(query: str, order: str) -> str:
    """Numbers the rows that have one `sign`, so that equal rows pair off."""
    return f"SELECT *, row_number() OVER (PARTITION BY sign ORDER BY {order}) AS nth FROM ({query})"
