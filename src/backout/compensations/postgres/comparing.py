"""The difference between two copies of a database. It reads only the home."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import partial
from itertools import filterfalse

from backout.compensations.postgres import copy_text, row_shapes
from backout.compensations.postgres.catalog import Catalog, pair
from backout.compensations.postgres.copy import LARGE_OBJECTS, Chunk, Copy, read_catalog
from backout.compensations.postgres.record import DatabaseRecord, SavedTable
from backout.compensations.postgres.registered import Address
from backout.compensations.postgres.undo_live import foreign_keys
from backout.compensations.shared import rows
from backout.model.text import listed
from backout.store.blobs import Blobs

_MEMORY_BYTES = 8 << 20
_STRIDE = 2048
_HIDDEN = (
    "The earlier rows of {} are saved. Once the role may read them, an undo puts back each that is"
    " missing, whoever deleted it, and leaves the rows that were added."
)
Chunks = Mapping[int, Chunk]
_Lines = tuple[Iterable[bytes], Iterable[bytes]]
_Held = tuple[rows.Table | None, Chunks]
_Side = tuple[rows.Table, Chunks | None]
"""A table and its rows, or None if they were left out."""


def compare(address: Address, old: Copy | None, new: Copy | None, blobs: Blobs) -> DatabaseRecord:
    """None is an absent database."""
    before, after = (read_catalog(blobs, copy.catalog) if copy else None for copy in (old, new))
    ids = pair(before, after) if before and after and before is not after else {}
    same = _untouched(old, new)
    olds, news = _sides(old, before, ids, same), _sides(new, after, {}, same)
    changes, hidden, missed = [], [], _missed(old, new)
    retyped = row_shapes.retyped(before.with_ids(ids), after) if ids and before and after else {}
    left_out = {each.name: str(each) for each in new.left_out.values()} if new else {}
    for id in olds | news:
        (was, old_chunks), (now, new_chunks) = (side.get(id, (None, {})) for side in (olds, news))
        if old_chunks is not None and new_chunks is not None:
            change = _difference(was, now, old_chunks, new_chunks, blobs)
            whole = partial(_all_rows, (was, old_chunks), (now, new_chunks), blobs)
            changes.append(rows.with_conversions(change, whole, blobs, retyped))
        elif old_chunks is not None and now:
            missed.append(left_out.get(now.name, now.name))
            hidden += [_difference(was, now, old_chunks, {}, blobs)] if was else []
    hidden = [each for each in hidden if each.rows]
    others = [each for each in left_out.values() if each not in missed]
    return DatabaseRecord(
        address=address,
        before=before,
        after=after,
        tables=tuple(each for each in changes if not each.empty),
        hidden=tuple(hidden),
        relatives=tuple(_relatives(old, before, ids, changes)) if old and before else (),
        positions=old.positions if old else {},
        remade=bool(old and new and old.oid != new.oid),
        missed=tuple(f"Not recorded, and may have changed: {listed(missed)}." for _ in missed[:1]),
        remarks=(
            *(f"Backout does not copy {listed(others)}." for _ in others[:1]),
            *(_HIDDEN.format(listed([each.name for each in hidden])) for _ in hidden[:1]),
        ),
    )


def set_back(old: Copy | None, new: Copy | None, record: DatabaseRecord) -> list[str]:
    """For a record with nothing to undo: a sentence, if sequences will give out old values."""
    was, now = (copy.positions if copy else {} for copy in (old, new))
    names = [
        row_shapes.name_of(each.schema, each.name)
        for each in (record.after.sequences if record.after else ())
        if abs(now.get(each.id, 0)) < abs(was.get(each.id, 0))
    ]
    return [f"Restarted or set back: sequence {listed(names)}."] if names else []


def written(old: Copy | None, new: Copy | None) -> list[str]:
    """The names of the tables that both have, with different rows."""
    both = [(old.tables.get(oid), each) for oid, each in new.tables.items()] if old and new else []
    return [now.name for was, now in both if was and any(_changed(was.chunks, now.chunks))]


def _untouched(old: Copy | None, new: Copy | None) -> set[int]:
    if not (old and new and old.catalog == new.catalog):
        return set()
    return {oid for oid, table in new.tables.items() if table == old.tables.get(oid)}


def _sides(
    copy: Copy | None, catalog: Catalog | None, ids: Mapping[str, str], skipped: Collection[int]
) -> dict[str, _Side]:
    found: dict[str, _Side] = {}
    for table in catalog.tables if catalog else ():
        if copy and not table.partitioned and table.oid not in skipped:
            shape, held = row_shapes.shape(table, copy.fills, ids), copy.tables.get(table.oid)
            found[shape.id] = shape, held.chunks if held else None
    return found


def _relatives(
    old: Copy, before: Catalog, ids: Mapping[str, str], changes: Iterable[rows.TableChange]
) -> Iterator[SavedTable]:
    losing = {each.id for each in changes if each.deleted or each.updated or each.dropped}
    related: set[str] = set()
    for key in foreign_keys({each.id: each for each in before.tables}) if losing else ():
        ends = ((key.table, key.parent), (key.parent, key.table))
        related.update(far for near, far in ends if ids.get(near, near) in losing)
    for table in before.tables:
        if table.id in related and (held := old.tables.get(table.oid)):
            columns = tuple(each.id for each in row_shapes.stored(table))
            pieces = tuple(piece for chunk in held.chunks.values() for piece in chunk.pieces)
            yield SavedTable(id=table.id, columns=columns, pieces=pieces).with_ids(ids)


def _missed(old: Copy | None, new: Copy | None) -> list[str]:
    """Of what `old` left out: what was written to, or is gone with its rows."""
    was, now = (copy.left_out if copy else {} for copy in (old, new))
    found = [
        each
        for oid, each in was.items()
        if (each.mark != now[oid].mark if oid in now else not each.derived)
    ]
    if LARGE_OBJECTS in now.keys() - was.keys():
        found.append(now[LARGE_OBJECTS])
    return list(map(str, found))


def _difference(
    before: rows.Table | None, after: rows.Table | None, old: Chunks, new: Chunks, blobs: Blobs
) -> rows.TableChange:
    olds: Iterable[bytes] = _lines(old.values(), blobs)
    news: Iterable[bytes] = _lines(new.values(), blobs)
    if before and after and before.ids == after.ids:
        few, keyless = _few(_surpluses(old, new, blobs)), rows.needs_all_rows(before, after)
        if few and keyless:
            # The equal rows that stayed are counted too, wherever they are.
            changed = {*few[0], *few[1]}
            olds, news = (filter(changed.__contains__, e if changed else ()) for e in (olds, news))
        elif few:
            olds, news = few
        elif not keyless:
            olds = (line for gone, _ in _surpluses(old, new, blobs) for line in gone)
            news = (line for _, come in _surpluses(old, new, blobs) for line in come)
    return rows.difference(before, after, _decoded(olds, before), _decoded(news, after), blobs)


def _all_rows(
    old: _Held, new: _Held, blobs: Blobs
) -> tuple[Iterable[rows.Row], Iterable[rows.Row]]:
    olds, news = (_decoded(_lines(chunks.values(), blobs), table) for table, chunks in (old, new))
    return olds, news


def _changed(these: Chunks, others: Chunks) -> Iterator[tuple[Chunk | None, Chunk | None]]:
    for number in sorted(these.keys() | others.keys()):
        this, other = these.get(number), others.get(number)
        if not (this and other and this.pieces == other.pieces):
            yield this, other


def _surpluses(old: Chunks, new: Chunks, blobs: Blobs) -> Iterator[_Lines]:
    """For each changed chunk, its lines on each side, less those on both if memory allows."""
    for was, now in _changed(old, new):
        if was and now and max(was.size, now.size) < _MEMORY_BYTES:
            texts = (b"".join(map(blobs.get, each.pieces)) for each in (was, now))
            yield _cancelled(*(text.split(b"\n")[:-1] for text in _middles(*texts)))
        else:
            yield _lines([was] if was else [], blobs), _lines([now] if now else [], blobs)


def _middles(old: bytes, new: bytes) -> tuple[bytes, bytes]:
    """Without most of the lines that both start with, and that both end with."""
    start, cut, most = 0, 0, min(len(old), len(new))
    while start < most and old[start : start + _STRIDE] == new[start : start + _STRIDE]:
        start += _STRIDE
    start = old.rfind(b"\n", 0, start) + 1
    while (more := cut + _STRIDE) <= most - start:
        if old[-more : len(old) - cut] != new[-more : len(new) - cut]:
            break
        cut = more
    # The line that the shared end begins in stays whole.
    cut = len(old) - old.index(b"\n", len(old) - cut) - 1 if cut else 0
    return old[start : len(old) - cut], new[start : len(new) - cut]


def _cancelled(olds: list[bytes], news: list[bytes]) -> _Lines:
    had, has = set(olds), set(news)
    if len(had) == len(olds) and len(has) == len(news):
        return filterfalse(has.__contains__, olds), filterfalse(had.__contains__, news)
    return (Counter(olds) - Counter(news)).elements(), (Counter(news) - Counter(olds)).elements()


def _few(surpluses: Iterable[_Lines]) -> tuple[list[bytes], list[bytes]] | None:
    """All of each side, unless that is too much for memory."""
    found: tuple[list[bytes], list[bytes]] = [], []
    size = 0
    for sides in surpluses:
        for kept, lines in zip(found, sides, strict=True):
            for line in lines:
                kept.append(line)
                if (size := size + len(line) + 100) > _MEMORY_BYTES:
                    return None
    return found


def _lines(chunks: Iterable[Chunk], blobs: Blobs) -> Iterator[bytes]:
    return copy_text.lines_in(blobs.get(piece) for chunk in chunks for piece in chunk.pieces)


def _decoded(lines: Iterable[bytes], table: rows.Table | None) -> Iterable[rows.Row]:
    return map(copy_text.decode, lines) if table and table.columns else (() for _ in lines)
