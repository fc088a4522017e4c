"""Writes a merge's rows, as their tables' owner and with no superuser's setting.

All go in one statement, since foreign keys are checked at its end: cycles need no order, and a
cascade finds nothing left to do. Where values change hands among rows, that is not enough. Then
updated rows are deleted and inserted, with the foreign keys to them dropped and added again.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from backout.compensations.postgres import catalog
from backout.compensations.postgres.link import Link, ServerError, identifier
from backout.compensations.postgres.undo_live import Types
from backout.compensations.shared.rows import Row, TableChange, writes
from backout.compensations.shared.waiting import pause, tell
from backout.model.errors import FirmConflict
from backout.model.text import listed
from backout.store.blobs import Blobs

MANY_DELETES = 1000
"""For each deleted row a foreign key may scan its whole table. Adding it again scans it once."""
_IDENTITY_ALWAYS = "428C9"
_UNDEFINED = ("42883", "42P01", "42704")
_SWITCHES = """SELECT format('ALTER TABLE ONLY %s DISABLE %s %I', relation::regclass, kind, name),
    format('ALTER TABLE ONLY %s ENABLE %s %s %I', relation::regclass,
        CASE state WHEN 'A' THEN 'ALWAYS' WHEN 'R' THEN 'REPLICA' END, kind, name)
    FROM (SELECT tgrelid, 'TRIGGER', tgname, tgenabled FROM pg_trigger WHERE NOT tgisinternal
        UNION ALL SELECT ev_class, 'RULE', rulename, ev_enabled FROM pg_rewrite
    ) x(relation, kind, name, state)
    WHERE state <> 'D' AND relation = ANY($1::text[]::regclass[])"""
_FAMILY = """WITH family AS (SELECT unnest(t || ARRAY(SELECT pg_partition_ancestors(t))) AS oid
    FROM unnest($1::text[]::regclass[]) t)"""
_CASCADES = f"""{_FAMILY} SELECT conname::text FROM pg_constraint WHERE confrelid IN (TABLE family)
    AND NOT ARRAY[confdeltype, confupdtype]::text[] <@ ARRAY['a', 'r']"""
_ASIDE = f"""{_FAMILY}
    SELECT format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname),
        format('ALTER TABLE %1$s ADD CONSTRAINT %2$I %3$s;
            COMMENT ON CONSTRAINT %2$I ON %1$s IS %4$L',
            conrelid::regclass, conname, pg_get_constraintdef(k.oid),
            obj_description(k.oid, 'pg_constraint'))
    FROM pg_constraint k JOIN pg_class c ON c.oid = conrelid
    WHERE conparentid = 0 AND coninhcount = 0 AND pg_has_role(relowner, 'USAGE') AND CASE contype
        WHEN 'f' THEN convalidated AND confrelid IN (TABLE family)
            AND NOT (row_security_active(conrelid) OR row_security_active(confrelid))
        WHEN 'c' THEN NOT convalidated AND conrelid IN (TABLE family)
            AND 'pg_constraint:' || k.oid = ANY($2::text[]) END
    ORDER BY k.oid"""
_TOUCHED = """SELECT schemaname || '.' || relname, n_tup_ins + n_tup_upd + n_tup_del
    FROM pg_stat_xact_user_tables WHERE schemaname !~ '^pg_'"""


class Strayed(FirmConflict):
    """The statement did not touch just the rows that were planned."""


class _Part(NamedTuple):
    table: str
    sql: str
    """It returns a hash of the values that it wrote to each row."""
    rows: int
    hashes: str
    """An expression for what their sum must be."""


def _text(values: Iterable[str]) -> str:
    """The same for values and for their text."""
    return f'ROW({", ".join(values)})::text COLLATE "C"'


def _hash(values: Iterable[str]) -> str:
    return f"hashtext({_text(values)})"


class _Staged:
    """One table's writes, in a temporary table: the kind, the old identity, and the new row."""

    def __init__(
        self, link: Link, number: int, write: TableChange, table: catalog.Table, retyped: bool
    ) -> None:
        assert write.after
        self.write, self.table, self.name = write, table, f"backout_rows_{number}"
        self.source = f"pg_temp.{self.name}"
        self.types = Types(link, table)
        self.title = f"{table.schema}.{table.name}"
        self.columns = {each.id: each for each in table.columns if not each.generated}
        self.keyed = bool(write.key) and not retyped and set(write.key) <= set(self.columns)
        known = (write.key if self.keyed else write.shared) if write.before else ()
        self.old = {id: f"o{n}" for n, id in enumerate(known) if id in self.columns}
        self.new = {id: f"n{n}" for n, id in enumerate(write.after.ids) if id in self.columns}
        self.counts: Counter[str] = Counter()
        self.changed: set[str] = set()

    def load(self, link: Link, blobs: Blobs) -> None:
        names = ("kind", *self.old.values(), *self.new.values())
        columns = ", ".join(f'{name} text COLLATE "C"' for name in names)
        link.execute(f"CREATE TEMPORARY TABLE {self.name} ({columns}) ON COMMIT DROP")
        link.copy_in(self.name, self._rows(blobs), schema="pg_temp")
        link.execute(f"ANALYZE {self.source} (kind)")

    def _rows(self, blobs: Blobs) -> Iterator[Row]:
        after = self.write.table
        of_old = (self.write.before or after).pick(list(self.old))
        of_new = after.pick(list(self.new))
        no_old, no_new = (None,) * len(self.old), (None,) * len(self.new)
        places: set[int] = set()
        for old, new, columns in writes(self.write, blobs):
            kind = "i" if old is None else "d" if new is None else "u"
            self.counts[kind] += 1
            places.update(columns)
            yield (
                kind,
                *(no_old if old is None else of_old(old)),
                *(no_new if new is None else of_new(new)),
            )
        self.changed = {after.ids[place] for place in places} & set(self.new)

    def parts(self, unsaved: Collection[str], *, moving: bool) -> Iterator[_Part]:
        """In the order to run them."""
        counts, only = self.counts, f"ONLY {self.table.sql} t"
        updated = counts["u"] if self.changed else 0
        source, matches = self._matching()
        if gone := counts["d"] + updated * moving:
            kinds = "'d', 'u'" if moving and updated else "'d'"
            sql = f"DELETE FROM {only} USING {source} WHERE s.kind IN ({kinds}) AND {matches}"
            yield self._part(sql, "d", gone, ())
        if updated and moving:
            yield self._insert("u", list(self.new))
        elif updated:
            ids = sorted(self.changed)
            sets = ", ".join(f"{self._name(id)} = {self._set(id)}" for id in ids)
            sql = f"UPDATE {only} SET {sets} FROM {source} WHERE s.kind = 'u' AND {matches}"
            yield self._part(sql, "u", updated, [id for id in ids if not self._is_back(id)])
        if counts["i"]:
            yield self._insert("i", [id for id in self.new if id not in unsaved])

    def _part(self, sql: str, kind: str, rows: int, ids: Sequence[str]) -> _Part:
        if not ids:
            return _Part(self.title, f"{sql} RETURNING 0 AS hash", rows, "0")
        written = _hash(f"t.{self._name(id)}" for id in ids)
        meant = f"SELECT sum({_hash(self.new[id] for id in ids)}) FROM {self.source}"
        return _Part(
            self.title,
            f"{sql} RETURNING {written} AS hash",
            rows,
            f"({meant} WHERE kind = '{kind}')",
        )

    def _name(self, id: str) -> str:
        return identifier(self.columns[id].name)

    def _value(self, id: str) -> str:
        return self.types.cast(self.columns[id].name, f"s.{self.new[id]}")

    def _is_back(self, id: str) -> bool:
        """In such a column a later row keeps the default that the server has just given it."""
        return self.columns[id].not_null and id not in self.write.shared

    def _set(self, id: str) -> str:
        kept = (
            f"CASE WHEN s.{self.new[id]} IS NULL THEN t.{self._name(id)} ELSE {self._value(id)} END"
        )
        return kept if self._is_back(id) else self._value(id)

    def _insert(self, kind: str, ids: Sequence[str]) -> _Part:
        names = f"({', '.join(map(self._name, ids))})" if ids else ""
        sql = (
            f"INSERT INTO {self.table.sql} AS t {names} OVERRIDING SYSTEM VALUE"
            f" SELECT {', '.join(map(self._value, ids))} FROM {self.source} s WHERE kind = '{kind}'"
        )
        return self._part(sql, kind, self.counts[kind], ids)

    def _matching(self) -> tuple[str, str]:
        """With no key, rows are compared as text, which any type has, and copies are numbered."""
        if self.keyed:
            equal = (self.types.equal(self.columns[i].name, f"s.{o}") for i, o in self.old.items())
            return f"{self.source} s", " AND ".join(equal)
        live, saved = _text(f"t.{self._name(id)}" for id in self.old), _text(self.old.values())
        staged = f"FROM {self.source} WHERE kind <> 'i'"
        return (
            f"((SELECT *, {saved} AS whole, row_number() OVER (PARTITION BY {saved} ORDER BY ctid)"
            f" AS copy {staged}) a JOIN (SELECT t.ctid AS place, {live} AS whole, row_number()"
            f" OVER (PARTITION BY {live} ORDER BY t.ctid) AS copy FROM ONLY {self.table.sql} t"
            f" WHERE {live} IN (SELECT {saved} {staged})) b USING (whole, copy)) s",
            "t.ctid = s.place",
        )


def write_rows(
    link: Link,
    changes: Sequence[TableChange],
    result: catalog.Catalog,
    blobs: Blobs,
    *,
    retyped: Collection[str] = (),
    unsaved: Collection[str] = (),
    earlier: Collection[str] = (),
) -> None:
    """Call it in a transaction that has locked the tables, which have the names of `result`.

    All by id: `retyped` columns have another type for now, and restored rows take the default in
    `unsaved` ones. A NOT VALID check is not applied to them if it is among the `earlier` things.
    """
    tables = {table.id: table for table in result.tables}
    staged: list[_Staged] = []
    for change in (each for each in changes if each.after and each.rows):
        tell(f"sending the rows of {change.name}")
        pause(0)
        other_key = any(id in retyped for id in change.key)
        staged.append(_Staged(link, len(staged), change, tables[change.id], other_key))
        staged[-1].load(link, blobs)
    if not (staged := [each for each in staged if each.counts]):
        return
    tell(f"writing the rows of {listed([each.write.name for each in staged])}")
    names = [each.table.sql for each in staged]
    losing = [each.table.sql for each in staged if each.counts["d"] > MANY_DELETES]
    link.execute("SET CONSTRAINTS ALL IMMEDIATE")
    if any(each.counts["d"] + each.counts["u"] > MANY_DELETES for each in staged):
        # With no statistics on what is joined, the planner may compare every row with every other.
        link.execute("SET LOCAL enable_nestloop = off")
    with _without(link, link.rows(_SWITCHES, names)):
        # With no counters a cascade would go unseen.
        if counting := link.value("SELECT current_setting('track_counts')::bool"):
            try:
                with link.transaction(), _without(link, link.rows(_ASIDE, losing, [])):
                    _run(link, staged, unsaved, moving=False)
                return
            except ServerError as error:
                if not error.sqlstate.startswith(("23", _IDENTITY_ALWAYS)):
                    raise
            except Strayed:
                pass
        with _without(link, link.rows(_ASIDE, names, list(earlier))):
            if not counting and (key := link.value(_CASCADES, names)):
                raise Strayed(
                    f"The foreign key {key} could change other rows unseen, as the server has"
                    " track_counts off. Nothing was changed. Turn that on, and roll back again."
                )
            _run(link, staged, unsaved, moving=True)


@contextmanager
def _without(link: Link, statements: Sequence[Sequence[str]]) -> Iterator[None]:
    """Each pair takes something away and puts it back. After an error the rollback does that."""
    for away, _ in statements:
        link.execute(away)
    yield
    for _, back in statements:
        link.execute(back)


def _run(link: Link, staged: Sequence[_Staged], unsaved: Collection[str], *, moving: bool) -> None:
    if not (parts := [part for each in staged for part in each.parts(unsaved, moving=moving)]):
        return
    try:
        with link.transaction():
            _write(link, parts)
    except ServerError as error:
        if error.sqlstate not in _UNDEFINED:
            raise
        # The functions in checks and indexes may count on the role's own search path.
        with _without(link, [("SET LOCAL search_path TO DEFAULT", "SET LOCAL search_path = ''")]):
            _write(link, parts)


def _write(link: Link, parts: Sequence[_Part]) -> None:
    steps = ", ".join(f"w{n} AS ({part.sql})" for n, part in enumerate(parts))
    # Reading them one after another is what runs them in order.
    checks = ", ".join(
        f"(SELECT count(*) = {part.rows} AND sum(hash) = {part.hashes} FROM w{n})"
        for n, part in enumerate(parts)
    )
    before = Counter(dict(map(tuple, link.rows(_TOUCHED))))
    found = link.value(f"WITH {steps} SELECT ARRAY[{checks}]")
    touched = Counter(dict(map(tuple, link.rows(_TOUCHED)))) - before
    for part in parts:
        touched[part.table] -= part.rows
    if more := sorted(+touched):
        raise Strayed(
            f"The undo would also change rows of {listed(more)} that its plan does not have, as"
            " later rows refer to the step's. Nothing was changed. Deal with those rows first."
        )
    if wrong := sorted({part.table for part, ok in zip(parts, found, strict=True) if not ok}):
        raise Strayed(
            f"The rows of {listed(wrong)} did not come out as planned, as when a column's type"
            " has changed since. Nothing was changed."
        )
