"""One change that stands for two steps' changes to a table."""

from collections.abc import Iterator, Sequence

from backout.compensations.shared.rows.conversions import with_conversions
from backout.compensations.shared.rows.differences import difference
from backout.compensations.shared.rows.pages import pairs
from backout.compensations.shared.rows.sameness import Sameness
from backout.compensations.shared.rows.scratch import Groups
from backout.compensations.shared.rows.tables import (
    Pair,
    Row,
    Table,
    TableChange,
    exact,
    identifier,
)
from backout.store.blobs import Blobs


class _Clash(Exception):
    """Between the steps, someone changed what the older had set."""


def compose(
    older: Sequence[TableChange], newer: Sequence[TableChange], blobs: Blobs, *, force: bool = False
) -> tuple[TableChange, ...] | None:
    """From the state before `older` to the state after `newer`, for `Compensation.join`.

    Tables and columns are paired by id. What others wrote in between is left out. None if they
    changed a table's columns, or without `force` what `older` had set.
    """
    tables = {change.id: change for change in older}
    try:
        for second in newer:
            first = tables.pop(second.id, None)
            if both := _compose(first, second, blobs, force) if first else second:
                tables[second.id] = both
    except _Clash:
        return None
    return tuple(change for change in tables.values() if not change.empty)


def _compose(
    older: TableChange, newer: TableChange, blobs: Blobs, force: bool
) -> TableChange | None:
    before, left, found, after = older.before, older.after, newer.before, newer.after
    if (left and (set(left.ids), left.key)) != (found and (set(found.ids), found.key)):
        raise _Clash
    if not (left and found):

        def sides() -> tuple[Iterator[Row], Iterator[Row]]:
            olds = (old for old, _ in pairs(older, blobs) if old is not None)
            return olds, (new for _, new in pairs(newer, blobs) if new is not None)

        return with_conversions(difference(before, after, *sides(), blobs), sides, blobs)
    if older.key != newer.key and older.rows and newer.rows:
        raise _Clash
    if older.added and newer.inserted and not (newer.key or newer.dropped):
        # A new row may differ only in an added column from an old one, which neither step stored.
        raise _Clash
    chain = _Chain(older, newer, left, force)
    identify, as_left = identifier(left, chain.key, left.ids), left.adapt(found)
    with Groups(blobs) as groups:
        # Each pair is filed under its row between the steps, or under the key that was free then.
        for side, change in enumerate((older, newer)):
            outer = (before, after)[side] or left
            by_key = identifier(outer, chain.key if change.rows else (), ())
            for pair in pairs(change, blobs):
                far, near = pair[side], pair[1 - side]
                near = as_left(near) if side and near is not None else near
                identity = by_key(far or ()) if near is None else identify(near)
                if near is None and identity[0] is None:
                    identity = (None, side, exact(far))
                groups.add(identity, side, (near, far) if side else (far, near))
        if not (before or after):
            for _ in chain.pairs(groups):
                pass
            return None
        olds = (old for old, _ in chain.pairs(groups) if old is not None and before)
        news = (new for _, new in chain.pairs(groups) if new is not None and after)
        both = difference(before, after, olds, news, blobs, older.converted + newer.converted)
    # It was shown only the rows that changed, so it cannot say what all of them hold.
    fillers, added = older.fillers | newer.fillers, {each.id for each in both.added}
    filled = [(n, fillers[c]) for n, c in enumerate(both.table.ids) if c in added and c in fillers]
    return both.model_copy(update={"filled": tuple(filled)})


class _Chain:
    """Follows each row through both steps. Between them it has the columns of `middle`."""

    def __init__(self, older: TableChange, newer: TableChange, middle: Table, force: bool) -> None:
        self.older, self.middle, self.force = older, middle, force
        self.key = older.key if older.rows else newer.key
        self.first, self.last = older.before or middle, newer.after or middle
        self.backward, self.forward = self.first.adapt(middle), self.last.adapt(middle)
        self.sees_all = newer.after is None or bool(newer.dropped)
        """The newer step stored every row, so one that it lacks was gone by then."""
        self.added = [middle.ids.index(column.id) for column in older.added]
        self.converted = [middle.ids.index(each) for each in older.converted]
        self.places = [(self.first.ids.index(c), middle.ids.index(c)) for c in older.shared]
        self.sameness, self.fillers = Sameness(middle, middle.ids), older.fillers

    def pairs(self, groups: Groups) -> Iterator[Pair]:
        for firsts, seconds in groups:
            if not seconds:
                yield from (self._only_older(*pair) for pair in firsts)
            elif not firsts:
                yield from (self._only_newer(*pair) for pair in seconds)
            elif len(firsts) != len(seconds):
                raise _Clash
            else:
                yield from (self._both(*a, *b) for a, b in zip(firsts, seconds, strict=True))

    def _only_older(self, old: Row | None, left: Row | None) -> Pair:
        if left is not None and self.sees_all:
            return self._both(old, left, None, None)
        return old, None if left is None else self.forward(left)

    def _only_newer(self, found: Row | None, new: Row | None) -> Pair:
        if found is None:
            return None, new
        if self.older.before is None:
            self._clash()
            return None, new
        self._check_added(found, None)
        return self.backward(found), new

    def _both(self, old: Row | None, left: Row | None, found: Row | None, new: Row | None) -> Pair:
        if exact(left) == exact(found):
            return old, new
        if found is None:
            if old is None or left is None or not self._set(old, left):
                return None, new
            self._clash()
        elif old is None or left is None:
            if old is None or self._set(old, found):
                self._clash()
        else:
            self._check_added(found, left)
            earlier, changed = list(old), self._set(old, left)
            undoes = self.older.dropped or changed & self._set(old, found)
            if undoes and self.sameness.replaced(left, found, changed):
                self._clash()
            for at, n in self.places:
                if n not in changed:
                    earlier[at] = found[n]
                elif exact(found[n]) not in (exact(left[n]), exact(old[at])):
                    self._clash()
            return tuple(earlier), new
        return old, new

    def _set(self, old: Row, later: Row) -> set[int]:
        """The places in the middle at which the two differ."""
        return {n for at, n in self.places if exact(old[at]) != exact(later[n])}

    def _check_added(self, found: Row, left: Row | None) -> None:
        for n in self.added:
            column = self.middle.columns[n]
            known = (None, column.fill, self.fillers.get(column.id), left[n] if left else None)
            if exact(found[n]) not in map(exact, known):
                self._clash()
        for n in self.converted:
            if found[n] is not None and not (left and exact(found[n]) == exact(left[n])):
                self._clash()

    def _clash(self) -> None:
        if not self.force:
            raise _Clash
