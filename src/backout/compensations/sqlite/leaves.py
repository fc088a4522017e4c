"""Narrows a comparison of two databases to the rows in the pages that differ.

A table with rowids keeps its rows in leaf pages, and what does not fit there in overflow pages.
The layout is that of https://sqlite.org/fileformat2.html.
"""

import struct
from functools import cached_property, partial
from itertools import count, zip_longest
from typing import BinaryIO, NamedTuple

import apsw

from backout.compensations.sqlite.pairing import Side
from backout.compensations.sqlite.reading import pragma

_FILE_HEADER_BYTES, _LEAF_HEADER_BYTES, _INTERIOR_HEADER_BYTES = 100, 8, 12
_INTERIOR, _TABLE_LEAF, _INDEX_LEAF = (2, 5), 13, 10
_PAGE_NUMBER = struct.Struct(">I")
_BLOCK_BYTES = 1 << 17
"""A whole number of pages of any size."""


class _Odd(Exception):
    """A tree is not as SQLite makes them."""


class _Tree(NamedTuple):
    interior: set[int]
    leaves: set[int]


class Leaves:
    """It reads the databases' own files, so their logs must be checkpointed."""

    def __init__(self, connection: apsw.Connection, databases: tuple[str, str]) -> None:
        self._connection, self._databases = connection, databases

    def spans(self, old: Side, new: Side) -> list[tuple[int, int]] | None:
        """The first and last rowid of each run of rows that may differ. Outside
        the runs, both have the same bytes under the same rowids. None if pages cannot tell."""
        if any(side.table.kind == "virtual" or side.table.without_rowid for side in (old, new)):
            return None
        # The same bytes are other values under other columns.
        if old.table.columns != new.table.columns or old.table.key != new.table.key:
            return None
        if len({pragma(self._connection, f"{each}.page_size") for each in self._databases}) > 1:
            return None
        try:
            leaves = [self._trees[e.database][e.table.name].leaves for e in (old, new)]
            shared = (leaves[0] & leaves[1]) - self._changed
            if shared and self._unexplained:
                shared -= self._overflowing_into(new, self._unexplained)
            found: list[tuple[int, int]] = []
            for side, own in zip((old, new), leaves, strict=True):
                with self._open(side.database) as file:
                    for leaf in sorted(own - shared):
                        found += _span(self._page(file, leaf))
        except (_Odd, LookupError, struct.error):
            return None
        return _merged(found)

    @cached_property
    def _size(self) -> int:
        return int(pragma(self._connection, f"{self._databases[0]}.page_size"))

    @cached_property
    def _changed(self) -> set[int]:
        size, found = self._size, set[int]()
        with self._open(self._databases[0]) as one, self._open(self._databases[1]) as other:
            blocks = (iter(partial(each.read, _BLOCK_BYTES), b"") for each in (one, other))
            firsts = count(1, _BLOCK_BYTES // size)
            for first, (was, now) in zip(firsts, zip_longest(*blocks, fillvalue=b""), strict=False):
                for at in range(0, _BLOCK_BYTES, size) if was != now else ():
                    if was[at : at + size] != now[at : at + size]:
                        found.add(first + at // size)
        return found

    @cached_property
    def _unexplained(self) -> set[int]:
        """The changed pages that may be overflow pages in both.

        If a leaf is the same in both and its rows are not, then its overflow pages are the same
        ones up to the first that changed, so that one is among these.
        """
        last = min(pragma(self._connection, f"{each}.page_count") for each in self._databases)
        found = {page for page in self._changed if page <= last}
        for tree in (tree for trees in self._trees.values() for tree in trees.values()):
            found -= tree.interior
            found -= tree.leaves
        return found

    @cached_property
    def _trees(self) -> dict[str, dict[str, _Tree]]:
        """By database, and by the name of the table or index."""
        found = {}
        for database in self._databases:
            listed = f"SELECT name, rootpage FROM {database}.sqlite_master WHERE rootpage > 0"
            roots = [("sqlite_master", 1), *self._connection.execute(listed)]
            with self._open(database) as file:
                found[database] = {name: self._tree(file, root) for name, root in roots}
        return found

    def _tree(self, file: BinaryIO, root: int) -> _Tree:
        """All leaves are at one depth, so only the first of them is read."""
        interior, level = set[int](), {root}
        while self._page(file, first := min(level))[_start(first)] not in (
            _TABLE_LEAF,
            _INDEX_LEAF,
        ):
            if not interior.isdisjoint(level):
                raise _Odd
            interior |= level
            level = {e for page in level for e in _children(self._page(file, page), _start(page))}
        return _Tree(interior, level)

    def _overflowing_into(self, side: Side, pages: set[int]) -> set[int]:
        """The table's leaves that have one of these as an overflow page. It reads all of it."""
        listed = "SELECT pageno, pagetype FROM dbstat WHERE schema = ? AND name = ? ORDER BY path"
        found, leaf = set[int](), 0
        for page, kind in self._connection.execute(listed, (side.database, side.table.name)):
            if kind == "leaf":
                leaf = page
            if page in pages:
                if kind != "overflow":
                    raise _Odd
                found.add(leaf)
        return found

    def _open(self, database: str) -> BinaryIO:
        return open(self._connection.db_filename(database), "rb")

    def _page(self, file: BinaryIO, number: int) -> bytes:
        if number < 1:
            raise _Odd
        file.seek((number - 1) * self._size)
        return file.read(self._size)


def _start(number: int) -> int:
    """Where a page's header is."""
    return _FILE_HEADER_BYTES if number == 1 else 0


def _children(page: bytes, start: int) -> list[int]:
    if page[start] not in _INTERIOR:
        raise _Odd
    first, cells = start + _INTERIOR_HEADER_BYTES, int.from_bytes(page[start + 3 : start + 5])
    places = struct.unpack_from(f">{cells}H", page, first)
    return [_PAGE_NUMBER.unpack_from(page, at)[0] for at in (*places, first - 4)]


def _span(page: bytes) -> list[tuple[int, int]]:
    def rowid(cell: int) -> int:
        at = _LEAF_HEADER_BYTES + 2 * cell
        _, after_size = _varint(page, int.from_bytes(page[at : at + 2]))
        return _varint(page, after_size)[0]

    if page[0] != _TABLE_LEAF:
        raise _Odd
    cells = int.from_bytes(page[3:5])
    return [(rowid(0), rowid(cells - 1))] if cells else []


def _varint(page: bytes, at: int) -> tuple[int, int]:
    """Its value, and where it ends."""
    value = 0
    for end in range(at + 1, at + 9):
        value = value << 7 | page[end - 1] & 0x7F
        if page[end - 1] < 0x80:
            return value, end
    return int.from_bytes((value << 8 | page[at + 8]).to_bytes(8), signed=True), at + 9


def _merged(spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for first, last in sorted(spans):
        if merged and first <= merged[-1][1] + 1:
            merged[-1] = merged[-1][0], max(last, merged[-1][1])
        else:
            merged.append((first, last))
    return merged
