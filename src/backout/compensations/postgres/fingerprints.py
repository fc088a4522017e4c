"""Telling which parts of a database changed, without reading its rows.

A row never changes in place: each write makes a version whose `xmin` is the writing transaction.
A version that a later snapshot adds therefore has an `xmin` that no version in the earlier one had,
and the `xmin`s in a range of pages differ exactly when its rows do. Freezing keeps `xmin`.
That holds while the table keeps its file and its columns, which is what `Relation.layout` says.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import NamedTuple, TypeVar

from backout.compensations.postgres.link import Link, connect, identifier, literal
from backout.model.errors import BackoutError

T = TypeVar("T")

CHUNK_PAGES = 32
_SETTINGS = {"enable_seqscan": "off", "max_parallel_workers_per_gather": "0"}
"""Otherwise the planner may read a whole table for each of its chunks."""
_SHARED_PAGES = 4096
"""From here on, a second connection shares the work."""
_CHUNKS_IN_A_PART = 64
COPY_SECONDS = 120.0
_LARGE_OBJECT_BYTES = 32_000_000

_RELATIONS = """
SELECT c.oid, n.nspname::text, c.relname::text, c.relkind::text,
  concat_ws(' ', c.relfilenode, a.columns), coalesce(a.by_catalog, false),
  CASE WHEN c.relkind = 'f' THEN 'a foreign table'
    WHEN c.relkind = 'm' THEN 'a materialized view'
    WHEN EXISTS (SELECT FROM pg_depend WHERE deptype = 'e' AND (classid, objid)
        IN (('pg_class'::regclass, c.oid), ('pg_namespace'::regclass, n.oid)))
      THEN 'an extension''s table'
    WHEN NOT (has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT'))
      THEN 'the role may not read it'
    WHEN row_security_active(c.oid) THEN 'row-level security hides its rows'
    WHEN c.relam <> 2 THEN 'not a heap table'
    ELSE '' END
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace, LATERAL (
  SELECT md5(string_agg(
      concat_ws(':', attnum, atttypid, atttypmod, attgenerated), ' ' ORDER BY attnum)),
    bool_or(atttypid >= 16384 OR t.typname ~ '^_?(reg|aclitem)')
  FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
  WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped) a(columns, by_catalog)
WHERE c.oid >= 16384 AND c.relkind IN ('r', 'm', 'f') AND c.relpersistence <> 't'
  AND n.nspname <> 'information_schema'
ORDER BY c.oid
"""


class Relation(NamedTuple):
    """A table, a partition, a materialized view or a foreign table."""

    oid: int
    schema: str
    name: str
    kind: str
    layout: str
    """Its file and its columns' types. TRUNCATE, CLUSTER and every rewrite give it a new file."""
    by_catalog: bool
    """Its values can read differently after a change elsewhere, such as a renamed enum value."""
    left_out: str
    """Why its rows are not copied, if so."""

    @property
    def sql(self) -> str:
        return "ONLY " + identifier(self.schema, self.name)


class Mark(NamedTuple):
    table: int
    chunk: int
    fingerprint: str


def reading(link: Link) -> AbstractContextManager[None]:
    """The transaction that the functions here run in."""
    return link.transaction(
        "repeatable read",
        read_only=True,
        lock_seconds=0.2,
        statement_seconds=COPY_SECONDS,
        settings=_SETTINGS,
    )


def relations(link: Link) -> list[Relation]:
    """It takes no lock on any of them."""
    return [Relation(*row) for row in link.rows(_RELATIONS)]


def lock(link: Link, tables: Iterable[Relation]) -> None:
    """Waiting for one table while holding another could deadlock a migration, so it never waits."""
    if names := ", ".join(each.sql for each in tables):
        link.execute(f"LOCK {names} IN ACCESS SHARE MODE NOWAIT")


def sizes(link: Link, oids: Iterable[int]) -> dict[int, tuple[int, int]]:
    """For each: its pages, and its bytes with long values and without indexes."""
    found = link.rows(
        "SELECT oid, pg_relation_size(oid) / current_setting('block_size')::int, pg_table_size(oid)"
        " FROM unnest($1::oid[]) oid",
        list(oids),
    )
    return {oid: (pages or 0, size or 0) for oid, pages, size in found}


def in_chunk(number: int | str) -> str:
    """The condition on a chunk's rows. `number` may be an expression."""
    start, end = (f"format('(%s,0)', ({number} + {n}) * {CHUNK_PAGES})::tid" for n in (0, 1))
    return f"ctid >= {start} AND ctid < {end}"


@contextmanager
def of_chunks(
    link: Link, pages: Sequence[tuple[Relation, int]], backwards: bool
) -> Iterator[Iterator[Mark]]:
    """The fingerprint of each chunk that has rows, in any order.

    In a large database a second connection starts on them at once, in the same snapshot. It goes
    on while the caller uses `link` for other things, which it may do between any two of them.
    The server still has the pages that were read last, so it pays to go `backwards` by turns.
    """
    waiting, done = deque(_queries(link, pages)), deque[Mark]()
    if backwards:
        waiting.reverse()
    with ThreadPoolExecutor(1) as pool:
        other = None
        if sum(count for _, count in pages) >= _SHARED_PAGES:
            snapshot = link.value("SELECT pg_export_snapshot()")
            other = pool.submit(_run_beside, link, snapshot, waiting, done)

        def marks() -> Iterator[Mark]:
            for query in _taken(waiting):
                yield from _run(link, query)
                yield from _taken(done)
            if other:
                other.result()
            yield from done
            for query in waiting:
                yield from _run(link, query)

        try:
            yield marks()
        finally:
            waiting.clear()


def _queries(link: Link, pages: Sequence[tuple[Relation, int]]) -> Iterator[str]:
    """Each reads about as many chunks. Small tables share one."""
    mark = "sum(hashxidextended(xmin, 0))"
    if link.version < 18:
        mark = "hash_array_extended(array_agg(xmin), 0)"
    parts, chunks = [], 0
    for table, count in pages:
        total = -(-count // CHUNK_PAGES)
        for first in range(0, total, _CHUNKS_IN_A_PART):
            end = min(first + _CHUNKS_IN_A_PART, total)
            if total == 1:
                parts.append(f"SELECT {table.oid}::oid, 0, {mark}::text FROM {table.sql}")
            else:
                parts.append(
                    f"SELECT {table.oid}::oid, n, mark::text"
                    f" FROM generate_series({first}, {end - 1}) n,"
                    f" LATERAL (SELECT {mark} FROM {table.sql} WHERE {in_chunk('n')}) chunk(mark)"
                )
            if (chunks := chunks + end - first) >= _CHUNKS_IN_A_PART:
                yield " UNION ALL ".join(parts)
                parts, chunks = [], 0
    if parts:
        yield " UNION ALL ".join(parts)


def _taken(shared: deque[T]) -> Iterator[T]:
    """Until it is empty. Another thread may take from it too."""
    with suppress(IndexError):
        while True:
            yield shared.popleft()


def _run(link: Link, query: str) -> list[Mark]:
    return [Mark(*row) for row in link.rows(query) if row[2]]


def _run_beside(first: Link, snapshot: str, waiting: deque[str], done: deque[Mark]) -> None:
    """What it fails at goes on waiting, as when the server has no connection to spare."""
    with suppress(BackoutError), connect(first.url) as link:
        first.companions += 1
        with reading(link):
            link.execute(f"SET TRANSACTION SNAPSHOT {literal(snapshot)}")
            for query in _taken(waiting):
                try:
                    done.extend(_run(link, query))
                except BackoutError:
                    waiting.append(query)
                    raise


def of_left_out(link: Link, oids: Iterable[int]) -> dict[int, str]:
    """The server's counts of writes. They can run seconds late."""
    found = link.rows(
        "SELECT oid, concat_ws(' ', pg_stat_get_tuples_inserted(oid),"
        " pg_stat_get_tuples_updated(oid), pg_stat_get_tuples_deleted(oid))"
        " FROM unnest($1::oid[]) oid",
        list(oids),
    )
    return dict(map(tuple, found))


def of_large_objects(link: Link) -> str | None:
    """None if there are none. Their contents count only while there is little to read."""
    found: str | None = link.value(
        "SELECT sum(hashtextextended(concat(oid, CASE WHEN pg_has_role(lomowner, 'USAGE')"
        f" AND (SELECT pg_relation_size('pg_largeobject')) < {_LARGE_OBJECT_BYTES}"
        " THEN md5(lo_get(oid)) END), 0))::text FROM pg_largeobject_metadata"
    )
    return found
