"""A copy of a database in the home, brought up to date by reading only what changed."""

import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import lru_cache

from pydantic import Field

from backout.compensations.postgres import catalog, fingerprints, row_shapes
from backout.compensations.postgres.catalog import Catalog
from backout.compensations.postgres.fingerprints import COPY_SECONDS, Mark, Relation
from backout.compensations.postgres.link import Link, Locked, ServerError
from backout.model.base import Payload
from backout.model.errors import BackoutError
from backout.model.text import size_in_words
from backout.store.blobs import CHUNK, Blobs

_ATTEMPTS = 4
_LONGEST_TEXT = 4
"""The server compresses long values, so rows may be this many times the limit as text."""
_MOVED = ("42P01", "42703", "3F000", "XX000")
"""What a statement may get if the schema changes under it."""
LARGE_OBJECTS = 0
"""Their key in `Copy.left_out`."""
SNAPSHOT = """CASE WHEN NOT pg_is_in_recovery() THEN pg_current_snapshot()::text END"""
"""Every commit that wrote changes it. A standby's hides transactions, so it has none."""


class TooLarge(BackoutError):
    """The database is over the size limit."""


class GaveUp(TooLarge):
    """That showed only while it was being copied."""


class Chunk(Payload):
    fingerprint: str
    size: int
    pieces: tuple[str, ...]
    """References to its rows in COPY's text format, cut anywhere."""


class TableCopy(Payload):
    name: str
    layout: str
    chunks: dict[int, Chunk]


class LeftOut(Payload):
    name: str
    why: str
    mark: str
    """It changes when the rows do, though perhaps late."""
    derived: bool = False
    """Its rows are kept elsewhere, so dropping it loses none."""

    def __str__(self) -> str:
        return f"{self.name} ({self.why})" if self.why else self.name


class Copy(Payload):
    """The database as one snapshot saw it. Tables are by oid."""

    format: int = 1
    oid: int
    era: str
    """Fingerprints hold only within one run of one server, and one life of the database."""
    size: int
    stamp: str
    catalog: str
    fills: dict[str, str]
    positions: dict[str, int]
    tables: dict[int, TableCopy]
    left_out: dict[int, LeftOut] = Field(default_factory=dict)


@lru_cache(maxsize=2)
def read_catalog(blobs: Blobs, ref: str) -> Catalog:
    return Catalog.model_validate_json(blobs.get(ref))


def size(link: Link) -> int:
    """What the size limit is about: the bytes of the tables that are copied, without indexes."""
    oids = (each.oid for each in fingerprints.relations(link) if not each.left_out)
    return sum(size for _, size in fingerprints.sizes(link, oids).values())


class Copier:
    def __init__(
        self, link: Link, blobs: Blobs, oid: int, era: str, max_bytes: int, backwards: bool = False
    ) -> None:
        self.link, self.blobs, self.max_bytes = link, blobs, max_bytes
        self.oid, self.era, self.backwards = oid, era, backwards
        self._deadline = time.monotonic() + COPY_SECONDS
        self._text = 0

    def update(self, base: Copy | None, lock_seconds: float) -> tuple[Copy, str | None]:
        """The database now, and its snapshot. Chunks of `base` that still hold are not read.

        While a table is locked it keeps trying for `lock_seconds`.
        """
        base = base if base and base.era == self.era else None
        patience, attempts = time.monotonic() + lock_seconds, _ATTEMPTS
        while attempts:
            try:
                with fingerprints.reading(self.link):
                    snapshot = self.link.value(f"SELECT {SNAPSHOT}")
                    relations = fingerprints.relations(self.link)
                    base = self._read(relations, base)
                if self._still_holds(base, snapshot, relations):
                    return base, snapshot
            except Locked:
                if time.monotonic() > patience:
                    raise BackoutError(
                        f"Another session kept a table locked for {lock_seconds:g} seconds."
                        " Let its transaction end."
                    ) from None
                time.sleep(0.05)
                continue
            except ServerError as error:
                if error.sqlstate not in _MOVED or attempts == 1:
                    raise
            attempts -= 1
        raise BackoutError("Its schema kept changing while it was read. Let the migration end.")

    def _still_holds(self, copy: Copy, snapshot: str | None, relations: list[Relation]) -> bool:
        """A snapshot does not protect against TRUNCATE, a rewrite or a rename that commits after
        it, so what was read counts only if there was none."""
        with fingerprints.reading(self.link):
            if snapshot and snapshot == self.link.value(f"SELECT {SNAPSHOT}"):
                return True
            return fingerprints.relations(self.link) == relations and (
                catalog.stamp(self.link) == copy.stamp or self._schema()[0] == copy.catalog
            )

    def _read(self, relations: list[Relation], base: Copy | None) -> Copy:
        link, copied = self.link, [each for each in relations if not each.left_out]
        fingerprints.lock(link, copied)
        sizes = fingerprints.sizes(link, (each.oid for each in copied))
        if (total := sum(size for _, size in sizes.values())) > self.max_bytes:
            raise TooLarge(f"Its tables hold {size_in_words(total)}, {self._over}")
        pages = [(each, sizes[each.oid][0]) for each in copied]
        with fingerprints.of_chunks(link, pages, self.backwards) as marks:
            stamp = catalog.stamp(link)
            if base and base.stamp == stamp:
                ref, fills, schema = base.catalog, base.fills, None
            else:
                ref, schema = self._schema()
                fills = row_shapes.read_fills(link, schema)
            positions = read_positions(link)
            left_out = dict(_left_out(link, [each for each in relations if each.left_out]))
            tables = self._tables(copied, marks, base, ref, schema)
        return Copy(
            oid=self.oid,
            era=self.era,
            size=total,
            stamp=stamp,
            catalog=ref,
            fills=fills,
            positions=positions,
            tables=tables,
            left_out=left_out,
        )

    def _tables(
        self,
        copied: list[Relation],
        marks: Iterable[Mark],
        base: Copy | None,
        ref: str,
        schema: Catalog | None,
    ) -> dict[int, TableCopy]:
        layouts = {e.oid: f"{e.layout} {ref[7:] if e.by_catalog else ''}" for e in copied}
        earlier = base.tables.items() if base else ()
        known = {oid: each.chunks for oid, each in earlier if each.layout == layouts.get(oid)}
        chunks: dict[int, dict[int, Chunk]] = {oid: {} for oid in layouts}
        queries: dict[int, str] = {}
        self._text = 0
        for oid, number, fingerprint in marks:
            chunk = known.get(oid, {}).get(number)
            if not chunk or chunk.fingerprint != fingerprint:
                queries = queries or _queries(schema or read_catalog(self.blobs, ref))
                query = f"{queries[oid]} WHERE {fingerprints.in_chunk(number)}"
                chunk = self._store(query, fingerprint)
            else:
                self._count(chunk.size)
            chunks[oid][number] = chunk
        return {
            each.oid: TableCopy(
                name=row_shapes.name_of(each.schema, each.name),
                layout=layouts[each.oid],
                chunks=dict(sorted(chunks[each.oid].items())),
            )
            for each in copied
        }

    def _schema(self) -> tuple[str, Catalog]:
        schema = catalog.read(self.link)
        return self.blobs.put(schema.model_dump_json(exclude_defaults=True).encode()), schema

    def _store(self, query: str, fingerprint: str) -> Chunk:
        held, pieces, start = bytearray(), [], self._text
        with closing(self.link.copy_out(query)) as stream:
            for part in stream:
                self._count(len(part))
                held += part
                while len(held) > CHUNK:
                    pieces.append(self._put(held[:CHUNK]))
                    del held[:CHUNK]
        pieces.append(self._put(held))
        return Chunk(fingerprint=fingerprint, size=self._text - start, pieces=tuple(pieces))

    def _put(self, piece: bytearray) -> str:
        # It is synced with the step that names it.
        with self.blobs.database.transaction(sync=False):
            return self.blobs.put(bytes(piece))

    def _count(self, size: int) -> None:
        self._text += size
        if self._text > _LONGEST_TEXT * self.max_bytes:
            raise GaveUp(f"Uncompressed, its rows are far {self._over}")
        if time.monotonic() > self._deadline:
            raise GaveUp(f"Copying it took over {COPY_SECONDS:g} seconds. Back it up yourself.")

    @property
    def _over(self) -> str:
        return f"over the limit of {size_in_words(self.max_bytes)}. Raise `databases.max_mb`."


def _queries(schema: Catalog) -> dict[int, str]:
    return {table.oid: row_shapes.select(table) for table in schema.tables}


def read_positions(link: Link) -> dict[str, int]:
    found = link.rows(
        "SELECT 'pg_class:' || oid, CASE WHEN has_sequence_privilege(oid, 'SELECT, USAGE')"
        " AND NOT pg_is_in_recovery() THEN pg_sequence_last_value(oid) END"
        " FROM pg_class WHERE relkind = 'S' AND relpersistence <> 't'"
    )
    return {id: value for id, value in found if value is not None}


def _left_out(link: Link, relations: list[Relation]) -> Iterator[tuple[int, LeftOut]]:
    writes = fingerprints.of_left_out(link, (each.oid for each in relations)) if relations else {}
    for each in relations:
        name, mark = row_shapes.name_of(each.schema, each.name), f"{each.layout} {writes[each.oid]}"
        yield each.oid, LeftOut(name=name, why=each.left_out, mark=mark, derived=each.kind != "r")
    if objects := fingerprints.of_large_objects(link):
        yield LARGE_OBJECTS, LeftOut(name="large objects", why="", mark=objects)
