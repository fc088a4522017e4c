"""Narrows a comparison of two databases to the rows in the pages that differ.

A table with rowids keeps its rows in leaf pages, and what does not fit there in overflow pages.
The layout is that of https://sqlite.org/fileformat2.html.
"""

from functools import cached_property, partial
from itertools import zip_longest
from typing import BinaryIO

import apsw

from backout.compensations.sqlite.pairing import Side
from backout.compensations.sqlite.reading import pragma

_LEAF_HEADER_BYTES = 8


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
        if (changed := self._changed) is None:
            return None
        trees = [self._tree(side) for side in (old, new)]
        found: list[tuple[int, int]] = []
        for side, own, other in zip((old, new), trees, trees[::-1], strict=True):
            size = pragma(self._connection, f"{side.database}.page_size")
            with self._open(side.database) as file:
                for leaf, overflow in own.items():
                    if leaf in changed or leaf not in other or not changed.isdisjoint(overflow):
                        file.seek((leaf - 1) * size)
                        found += _span(file.read(size))
        return _merged(found)

    @cached_property
    def _changed(self) -> set[int] | None:
        old, new = (pragma(self._connection, f"{each}.page_size") for each in self._databases)
        if old != new:
            return None
        with self._open(self._databases[0]) as one, self._open(self._databases[1]) as other:
            both = zip_longest(*(iter(partial(each.read, old), b"") for each in (one, other)))
            return {number for number, (was, now) in enumerate(both, 1) if was != now}

    def _open(self, database: str) -> BinaryIO:
        return open(self._connection.db_filename(database), "rb")

    def _tree(self, side: Side) -> dict[int, list[int]]:
        """Each leaf's page, with its overflow pages."""
        listed = "SELECT pageno, pagetype FROM dbstat WHERE schema = ? AND name = ? ORDER BY path"
        leaves, leaf = dict[int, list[int]](), 0
        for page, kind in self._connection.execute(listed, (side.database, side.table.name)):
            if kind == "leaf":
                leaves[leaf := page] = []
            elif kind == "overflow":
                leaves[leaf].append(page)
        return leaves


def _span(page: bytes) -> list[tuple[int, int]]:
    def rowid(cell: int) -> int:
        at = _LEAF_HEADER_BYTES + 2 * cell
        _, after_size = _varint(page, int.from_bytes(page[at : at + 2]))
        return _varint(page, after_size)[0]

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
