"""What changed between two states of a table."""

from collections.abc import Collection, Iterable, Iterator
from itertools import chain, zip_longest

from backout.compensations.shared.rows.pages import PageWriter
from backout.compensations.shared.rows.scratch import Groups
from backout.compensations.shared.rows.tables import (
    Row,
    Table,
    TableChange,
    Value,
    exact,
    identifier,
)
from backout.store.blobs import Blobs


def needs_all_rows(before: Table | None, after: Table | None) -> bool:
    """Whether `difference` must be given the whole table, and not only the parts that changed."""
    change = TableChange(before=before, after=after)
    return not (before and after and change.key) or bool(change.added or change.dropped)


def difference(
    before: Table | None,
    after: Table | None,
    old_rows: Iterable[Row],
    new_rows: Iterable[Row],
    blobs: Blobs,
    converted: Collection[str] = (),
) -> TableChange:
    """The change between two multisets of rows, in any order. None is an absent table.

    Unless `needs_all_rows`, a row that has its key and is on both sides may be left out of both.
    The two are read in turns. It is quickest if they are in the same order.

    A row whose key changed is a delete and an insert. With a dropped or converted column every row
    is stored, and with an added one those that hold something other than its fill.
    """
    writer = PageWriter(before, after, blobs, converted)
    filled: dict[int, Value] = {}
    if writer.change.added:
        new_rows = _noting_fillers(new_rows, writer.change, filled)
    olds, news = _peek(old_rows), _peek(new_rows)
    if before and after and olds and news:
        with Groups(blobs) as groups:
            _pair(before, after, olds, news, groups, writer)
    else:
        for old in olds or ():
            writer.add(old, None)
        for new in news or ():
            writer.add(None, new)
    return writer.finish().model_copy(update={"filled": tuple(filled.items())})


def _noting_fillers(
    rows: Iterable[Row], change: TableChange, filled: dict[int, Value]
) -> Iterator[Row]:
    added = [(change.table.ids.index(each.id), each.fill) for each in change.added]
    for number, row in enumerate(rows):
        if not number:
            filled |= {n: row[n] for n, fill in added if row[n] not in (None, fill)}
        for n in [n for n, value in filled.items() if exact(row[n]) != exact(value)]:
            del filled[n]
        yield row


def _peek(rows: Iterable[Row]) -> Iterator[Row] | None:
    rest = iter(rows)
    first = next(rest, None)
    return None if first is None else chain([first], rest)


def _pair(
    before: Table,
    after: Table,
    olds: Iterator[Row],
    news: Iterator[Row],
    groups: Groups,
    writer: PageWriter,
) -> None:
    change = writer.change
    identify = [identifier(table, change.key, change.shared) for table in (before, after)]
    carry, keeps_all = after.adapt(before), bool(change.dropped or change.converted)

    def differs(old: Row, new: Row) -> bool:
        return keeps_all or exact(carry(old)) != exact(new)

    for both in zip_longest(olds, news):
        old, new = both
        if old and new and not differs(old, new) and identify[0](old)[0] is not None:
            continue
        for side, row in enumerate(both):
            if row is None:
                continue
            identity = identify[side](row)
            other = None if identity[0] is None else groups.take(identity, 1 - side)
            if other is None:
                groups.add(identity, side, row)
            elif differs(*(pair := (other, row) if side else (row, other))):
                writer.add(*pair)
    for left, right in groups:
        if len(left) != len(right) or any(map(differs, left, right)):
            for old, new in zip_longest(left, right):
                writer.add(old, new)
