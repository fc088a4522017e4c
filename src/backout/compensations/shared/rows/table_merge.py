"""The three-way merge of one table, row by row and column by column."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from itertools import zip_longest
from typing import TypeVar

from backout.compensations.shared.rows.edits import Edit, Edits, Kind, State, token
from backout.compensations.shared.rows.live import Live
from backout.compensations.shared.rows.pages import PAGE_BYTES, pairs
from backout.compensations.shared.rows.sameness import Sameness, is_stamp
from backout.compensations.shared.rows.scratch import Groups
from backout.compensations.shared.rows.tables import (
    Column,
    Pair,
    Picker,
    Row,
    Table,
    TableChange,
    exact,
    identifier,
    picker,
    plain,
)
from backout.compensations.shared.rows.text import SHOWN
from backout.store.blobs import Blobs

CHANGED = "changed since"
DELETED = "deleted since"
KEY_TAKEN = "whose key a later row has"
REPLACED = "whose key may now be another row's"
LATER_ROW = "added to a table that would be dropped"
LATER_DATA = "with later data in a column that would be dropped"
UNMATCHED = "that cannot be told apart from later changes, as there is no key"
_BATCH = 2000
FEW = 200_000
T = TypeVar("T")


def batches(items: Iterable[T]) -> Iterator[list[T]]:
    batch, size = [], 0
    for item in items:
        batch.append(item)
        size += len(exact(item))
        if len(batch) == _BATCH or size > 8 * PAGE_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


class TableMerge:
    """Works in `wide` rows: the columns that the table has now, then those that come back."""

    def __init__(self, change: TableChange, now: Table | None, live: Live, edits: Edits) -> None:
        self.change, self.now, self.live, self.edits = change, now, live, edits
        self.id = change.id
        before, after = change.before, change.after
        have = now.ids if now else ()
        later = after.ids if after else ()
        back = [c for c in (before.columns if before else ()) if c.id not in later + have]
        self.wide = wide = (now or change.table).model_copy(
            update={"columns": (*(now.columns if now else ()), *back)}
        )
        self.have = len(have)
        self.with_later_data: list[Row] = []
        """The first rows that have some in a column that the step added."""
        self.empty = now is None or live.is_empty(self.id)
        self.widen, self._old, self._new = wide.adapt(now), wide.adapt(before), wide.adapt(after)
        self._common = [each for each in change.shared if each in wide.ids]
        self._shared = [wide.ids.index(each) for each in self._common]
        self._of_shared = picker(self._shared)
        dropped, added = _ids(change.dropped), _ids(change.added)
        self._back = [n for n, each in enumerate(wide.columns) if each.id in dropped]
        self._going = [n for n, each in enumerate(have) if each in added]
        self._others = [n for n, each in enumerate(have) if each not in later]
        fillers = change.fillers
        self._idle = [{*map(exact, (None, c.fill, fillers.get(c.id)))} for c in wide.columns]
        self._doubts: list[tuple[int, tuple[int, ...], bytes]] = []
        """Edits of rows that only the step's own values vouch for: their places, and their hash."""
        self.used: set[str] = set()
        """The added columns that hold later data."""
        types = [{c.id: c.type for c in side.columns} for side in (before, after) if side]
        self.converted = [
            n
            for n, each in enumerate(wide.columns[: self.have])
            if each.id in change.converted
            and (each.type != types[0][each.id] or each.type == types[1][each.id])
        ]
        """The places of the converted columns that do not have their earlier type again."""
        self.unconvertible: Counter[str] = Counter()
        """By the name of such a column, how many later values it has."""

    def run(self, blobs: Blobs) -> None:
        change, add = self.change, self.edits.add
        old, new = self._old, self._new
        found = (
            (None if a is None else old(a), None if b is None else new(b))
            for a, b in pairs(change, blobs)
        )
        if self.empty and change.deleted == change.rows and not change.stayed:
            for earlier, _ in found:
                add(self.id, (None, earlier, None, Kind.STEP))
            return
        identify = identifier(self.wide, change.key, self._common)
        whole = bool(self._going or self.converted) or change.before is None
        wanted: set[int] | None = None if whole or change.rows > FEW else set()
        with Groups(blobs) as groups:
            scans = whole
            for batch in batches(found):
                keyed = []
                for pair in batch:
                    identity = identify(pair[0] or pair[1] or ())
                    if whole or identity[0] is None:
                        scans = True
                        groups.add(identity, 0, pair)
                        if wanted is not None:
                            wanted.add(hash(identity))
                    else:
                        keyed.append((identity, pair))
                self._look_up(keyed)
            for row in map(self.widen, self.live.scan(self.id)) if scans and not self.empty else ():
                identity = identify(row)
                if whole or (identity[0] is None and (wanted is None or hash(identity) in wanted)):
                    groups.add(identity, 1, row)
            self._groups(groups)
        self._settle_doubts()

    def sameness_by(self, columns: Collection[str]) -> Sameness:
        uniques = (key.columns for key in self.live.unique_keys() if key.table == self.id)
        links = {c for key in self.live.foreign_keys() if key.table == self.id for c in key.columns}
        return Sameness(self.wide, set(columns) & set(self.wide.ids[: self.have]), uniques, links)

    @cached_property
    def _sameness(self) -> Sameness:
        return self.sameness_by(self._common)

    def turns(self, edit: Edit) -> bool:
        """Whether it may turn a row that the step put in another's place back into that one."""
        now, wanted, earlier, kind = edit
        if kind != Kind.STEP or now is None or wanted is None:
            return False
        return self._sameness.replaced(earlier or wanted, now)

    def wanted(self, *, keeps: bool) -> Table | None:
        """The table once the undo is done. `keeps` leaves it the columns that hold later data."""
        before, after, now = self.change.before, self.change.after, self.now
        if not (before and now):
            return before
        was = {column.id: column for column in (after or before).columns}
        columns = {column.id: column for column in self.wide.columns}
        first = [
            _revert(column, was.get(column.id, column), columns.pop(column.id))
            for column in before.columns
            if column.id in columns
        ]
        going = _ids(self.change.added) - (self.used if keeps else set())
        rest = [column for column in columns.values() if column.id not in going]
        return _revert(before, after or before, now).model_copy(update={"columns": (*first, *rest)})

    def _look_up(self, keyed: list[tuple[Row, Pair]]) -> None:
        probes = [identity for identity, _ in keyed]
        found: dict[int, list[Row]] = {}
        if probes and not self.empty:
            for place, row in self.live.find(self.id, self.change.key, probes):
                found.setdefault(place, []).append(self.widen(row))
        key = self.wide.pick(self.change.key)
        for place, (identity, pair) in enumerate(keyed):
            # Under a collation a probe may find another spelling, which is another pair's row.
            same = exact(plain(identity))
            self._keyed(pair, [r for r in found.get(place, ()) if exact(plain(key(r))) == same])

    def _groups(self, groups: Groups) -> None:
        key = self.wide.pick(self.change.key)
        loose: list[range] = []
        missing = restores = False
        for recorded, rows in groups:
            if not recorded:
                for row in rows:
                    self._untouched(row)
                continue
            values = key(recorded[0][0] or recorded[0][1] or ())
            if values and None not in values and len(recorded) == 1:
                self._keyed(recorded[0], rows)
                continue
            start = len(self.edits.states)
            olds, news = (sum(pair[side] is not None for pair in recorded) for side in (0, 1))
            missing |= olds < news and len(rows) < news
            restores |= news < olds and len(rows) < olds
            self._copies(recorded, rows, olds, news)
            if olds != news:
                start = loose.pop().start if loose and loose[-1].stop == start else start
                loose.append(range(start, len(self.edits.states)))
        # With no key an update is a delete and an insert. If the inserted row was changed again,
        # any of the deleted rows may be its earlier self.
        for numbers in loose if missing and restores else ():
            for number in numbers:
                now, wanted, _, kind = self.edits.get(number)
                if kind == Kind.STEP and self.edits.states[number] == State.GOES:
                    self.edits.contest(number, self.id, UNMATCHED, (now, wanted))

    def _keyed(self, pair: Pair, rows: list[Row]) -> None:
        if len(rows) < 2:
            self._row(*pair, rows[0] if rows else None)
            return
        for row in rows:
            self.edits.block(self._add((row, None, None, Kind.STEP)), self.id, UNMATCHED)

    def _copies(self, recorded: list[Pair], rows: list[Row], olds: int, news: int) -> None:
        """Rows with no key that are equal in all the columns that the step kept."""
        have = len(rows)
        earlier = [old for old, _ in recorded if old is not None]
        going = picker(self._going)
        later = {exact(going(new)): new for _, new in recorded if new is not None}
        if self._back and self._back[0] < self.have:
            earlier, rows = _aligned(earlier, rows, picker(self._back))
        disputed = have < news < olds or olds < news < have or (have < news and bool(self._back))
        for old, row in zip_longest(earlier, rows):
            used = row is not None and self._note_data(row, later.get(exact(going(row))))
            if row is None:
                if olds <= news and not disputed:
                    continue
                number = self._add((None, old, None, Kind.STEP))
            elif old is not None:
                self._update(old, self._new_from(old), row)
                continue
            elif news <= olds:
                self._add((row, row, None, Kind.OTHER))
                continue
            else:
                number = self._add((row, None, None, Kind.STEP))
            if disputed or used or (row is not None and self._holds(row, self._others)):
                self.edits.contest(number, self.id, UNMATCHED, (row, have))

    def _new_from(self, old: Row) -> Row:
        return tuple(
            column.fill if n in self._back else old[n] for n, column in enumerate(self.wide.columns)
        )

    def _untouched(self, row: Row) -> None:
        if self.change.before is None:
            self.edits.contest(self._add((row, None, None, Kind.STEP)), self.id, LATER_ROW, row)
        else:
            self._note_data(row, None)
            self._add((row, row, None, Kind.OTHER))

    def _row(self, old: Row | None, new: Row | None, now: Row | None) -> None:
        shared, contest = self._of_shared, self.edits.contest
        if now is None:
            if old is not None and new is None:
                self._add((None, old, None, Kind.STEP))
            elif old is not None and new is not None and exact(shared(old)) != exact(shared(new)):
                contest(self._add((None, old, None, Kind.STEP)), self.id, DELETED, old)
            return
        used = self._note_data(now, new)
        if old is None:
            number = self._add((now, None, None, Kind.STEP))
            changed = exact(shared(now)) != exact(shared(new or ()))
            if changed or used or self._holds(now, self._others):
                contest(number, self.id, CHANGED, now)
        elif exact(now) == exact(old):
            self._add((now, now, None, Kind.CARRY))
        elif new is not None:
            self._update(old, new, now)
        elif exact(shared(now)) == exact(shared(old)):
            self._update(old, self._new_from(old), now)
        else:
            contest(self._add((now, old, None, Kind.REPLACE)), self.id, KEY_TAKEN, now)

    def _update(self, old: Row, new: Row, now: Row) -> None:
        wanted, whole, theirs, kind = list(now), list(now), [], Kind.CARRY
        for n in self._shared:
            whole[n] = old[n]
            was, became = exact(old[n]), exact(new[n])
            if was != became and (found := exact(now[n])) != was:
                if found != became and is_stamp(self.wide.columns[n]):
                    continue
                wanted[n], kind = old[n], Kind.STEP
                if found != became:
                    theirs.append((n, now[n]))
        for n in self._back:
            wanted[n] = whole[n] = old[n]
            if n < self.have and exact(now[n]) != exact(old[n]) and self._holds(now, [n]):
                theirs.append((n, now[n]))
        earlier = None if exact(whole) == exact(wanted) else tuple(whole)
        number = self._add((now, tuple(wanted), earlier, kind))
        if theirs:
            self.edits.contest(number, self.id, CHANGED, (old, theirs))
        elif earlier and exact(now) != exact(tuple(wanted)):
            self._check_sameness(number, old, new, now)

    def _check_sameness(self, number: int, old: Row, new: Row, now: Row) -> None:
        """For a row that gets earlier values back, and whose other values changed since."""
        sameness = self._sameness
        ours = [n for n in self._shared if exact(old[n]) != exact(new[n])]
        if not sameness.replaced(new, now, ours):
            return
        if sameness.replaced(new, now) or len(self._doubts) > FEW:
            self.edits.contest(number, self.id, REPLACED, now)
        else:
            places = tuple(n for n in ours if sameness.tells(new, n))
            self._doubts.append((number, places, token([now[n] for n in places])))

    def _settle_doubts(self) -> None:
        """What the step wrote vouches for a row only if no row has it that got it otherwise."""
        if not (asked := {each[1:] for each in self._doubts}):
            return
        shapes = {places for places, _ in asked}

        def holders(rows: Iterable[Row]) -> Counter[tuple[tuple[int, ...], bytes]]:
            found = ((at, token([row[n] for n in at])) for row in rows for at in shapes)
            return Counter(filter(asked.__contains__, found))

        edits = (edit for _, page in self.edits.pages(table=self.id) for _, edit in page)
        ours = (now for now, _, _, kind in edits if now and kind == Kind.STEP)
        others = holders(self.live.scan(self.id)) - holders(ours)
        for number, places, values in self._doubts:
            if others[places, values]:
                self.edits.contest(number, self.id, REPLACED, self.edits.get(number)[0])

    def _note_data(self, now: Row, new: Row | None) -> bool:
        """Whether the row has later data in a column that the step added."""
        for n in self.converted:
            if now[n] is not None and (new is None or exact(now[n]) != exact(new[n])):
                self.unconvertible[self.wide.columns[n].name] += 1
                self.edits.override(("converted", now[n]))
        theirs = [
            (self.wide.columns[n].id, now[n])
            for n in self._going
            if self._holds(now, [n]) and (new is None or exact(now[n]) != exact(new[n]))
        ]
        if theirs:
            self.used.update(column for column, _ in theirs)
            self.edits.contest(None, self.id, LATER_DATA, theirs)
            self.with_later_data += [now] * (len(self.with_later_data) < SHOWN)
        return bool(theirs)

    def _holds(self, row: Row, places: list[int]) -> bool:
        """Whether someone put a value in any of these columns."""
        return any(exact(row[n]) not in self._idle[n] for n in places)

    def _add(self, edit: Edit) -> int:
        return self.edits.add(self.id, edit)


def _ids(columns: Iterable[Column]) -> set[str]:
    return {column.id for column in columns}


Shape = TypeVar("Shape", Table, Column)


def _revert(before: Shape, after: Shape, now: Shape) -> Shape:
    """`now`, with each field back that the step changed and nobody has since."""
    back = {
        name: value
        for name, value in before
        if getattr(now, name) == getattr(after, name) and name != "columns"
    }
    return now.model_copy(update=back)


def _aligned(earlier: list[Row], rows: list[Row], pick: Picker) -> tuple[list[Row], list[Row]]:
    """Both in a new order, with the rows that agree in some columns first, and side by side."""
    waiting: dict[bytes, list[Row]] = {}
    for old in earlier:
        waiting.setdefault(exact(pick(old)), []).append(old)
    olds, matched, rest = [], [], []
    for row in rows:
        if found := waiting.get(exact(pick(row))):
            olds.append(found.pop())
            matched.append(row)
        else:
            rest.append(row)
    return olds + [old for left in waiting.values() for old in left], matched + rest
