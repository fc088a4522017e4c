"""Storing a table's changed rows in pages, and reading them back."""

from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

from backout.compensations.shared.rows.tables import (
    Pair,
    Row,
    Table,
    TableChange,
    exact,
    from_json,
    to_json,
)
from backout.model.errors import StoreError
from backout.store.blobs import Blobs

PAGE_BYTES = 1 << 19
"""A page ends with the row that takes it past this."""


class PageWriter:
    """Makes a `TableChange` from pairs, in constant memory."""

    def __init__(
        self,
        before: Table | None,
        after: Table | None,
        blobs: Blobs,
        converted: Collection[str] = (),
    ) -> None:
        change = TableChange(before=before, after=after)
        kept = tuple(each for each in change.shared if before and after and each in converted)
        self.change = change = change.model_copy(update={"converted": kept})
        self._blobs = blobs
        self._old = (before or change.table).pick(change.shared)
        self._new = change.table.pick(change.shared)
        self._reshaped = bool(change.added or change.dropped)
        self._counts: Counter[str] = Counter()
        self._pages: list[str] = []
        self._page: list[Pair] = []
        self._size = 0

    def add(self, old: Row | None, new: Row | None) -> None:
        if old is None:
            self._counts["inserted"] += 1
        elif new is None:
            self._counts["deleted"] += 1
        elif exact(self._old(old)) != exact(self._new(new)):
            self._counts["updated"] += 1
        else:
            self._counts["carried" if self._reshaped else "stayed"] += 1
        pair = old, new
        self._page.append(pair)
        self._size += len(exact(pair))
        if self._size > PAGE_BYTES:
            self._turn()

    def finish(self) -> TableChange:
        if not (self._counts.keys() - {"stayed"} or self.change.converted):
            return self.change
        self._turn()
        return self.change.model_copy(update={**self._counts, "pages": tuple(self._pages)})

    def _turn(self) -> None:
        if self._page:
            self._pages.append(self._blobs.put(to_json(self._page).encode()))
        self._page, self._size = [], 0


def pairs(change: TableChange, blobs: Blobs) -> Iterator[Pair]:
    """Every stored pair, with one page in memory at a time."""
    if change.format != 1:
        raise StoreError("A newer Backout recorded these rows. Upgrade Backout to read them.")
    for page in change.pages:
        for old, new in from_json(blobs.get(page)):
            yield None if old is None else tuple(old), None if new is None else tuple(new)


class Write(NamedTuple):
    """One row to insert, delete or update. Of equal rows with no key, it is about just one."""

    old: Row | None
    """In the columns of `before`. None for an insert."""
    new: Row | None
    """In the columns of `after`. None for a delete."""
    columns: tuple[int, ...] = ()
    """For an update: the places in `new` to set. They include every added column."""


def writes(change: TableChange, blobs: Blobs) -> Iterator[Write]:
    """What leads from `before` to `after`, besides changing the table itself, in no set order.

    The constraints hold once all are made, not after each.
    """
    earlier = change.before.ids if change.before else ()
    places = [earlier.index(each) if each in earlier else None for each in change.table.ids]
    for old, new in pairs(change, blobs):
        if old is None or new is None:
            yield Write(old, new)
        elif columns := tuple(
            n for n, at in enumerate(places) if at is None or exact(old[at]) != exact(new[n])
        ):
            yield Write(old, new, columns)
