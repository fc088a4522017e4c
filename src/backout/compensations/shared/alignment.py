"""Which lines of two texts are the same lines, in bounded time and memory.

Lines that occur once in each text are paired first. They cut the texts into gaps, and rapidfuzz
aligns each gap while a fixed allowance lasts. The allowance counts work and not time, so the
same texts give the same answer on every machine.
"""

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import compress, count, pairwise
from operator import ne
from typing import NamedTuple

from rapidfuzz.distance import LCSseq

MAX_LINES = 150_000
BLANK = 1 << 30
"""The depth of a blank line, which is under everything."""

# In cells of the table that an alignment fills. The other two are Python's work, in that unit.
_ALLOWANCE, _PER_GAP, _PER_LINE = 150_000_000, 20_000, 3_000
_MOST_GAPS = 18_000
_LONGEST_SLIDE = 100
_FIELD = re.compile(rb"""[ \t]*+(?:- )?["']?[\w.-]++["']? ?[:=](?=[ \t]*+\S)""")
_CLOSERS = (b"}", b"]", b")", b"</")


class Lines:
    def __init__(self, lines: list[bytes]) -> None:
        self.lines = lines

    @cached_property
    def unique(self) -> set[bytes]:
        """The lines that say where one is. The only `admin: true` among many `false` does not."""
        counts = Counter(self.lines)
        once = {line for line, times in counts.items() if times == 1}
        shared: Counter[bytes] = Counter()
        for line in counts.keys() - once:
            if field := _FIELD.match(line):
                shared[field[0]] += counts[line]
        if not shared:
            return once
        values = defaultdict(list)
        for field in filter(None, map(_FIELD.match, once)):
            values[field[0]].append(field.string)
        return once.difference(*(each for key, each in values.items() if len(each) <= shared[key]))


class Stretch(NamedTuple):
    """Lines `start` to `end` of the old text stand where the new one has `low` to `high`."""

    start: int
    end: int
    low: int
    high: int

    @property
    def growth(self) -> int:
        return (self.high - self.low) - (self.end - self.start)

    def flipped(self) -> "Stretch":
        return Stretch(self.low, self.high, self.start, self.end)


def depth(line: bytes) -> int:
    """Its indentation. A section's heading and a document's start are above the first column."""
    if not (rest := line.lstrip()):
        return BLANK
    return -1 if line.startswith((b"[", b"---")) else len(line) - len(rest)


def differences(old: Lines, new: Lines) -> list[Stretch]:
    """One short way from `old` to `new`, to show to a reader."""
    whole = Stretch(0, len(old.lines), 0, len(new.lines))
    if max(whole.end, whole.high) > MAX_LINES:
        return [] if old.lines == new.lines else [_trimmed(old.lines, new.lines, whole)]
    found, allowance = [], _ALLOWANCE
    for wide in _gaps(old, new):
        gap = _trimmed(old.lines, new.lines, wide)
        if min(gap.end - gap.start, gap.high - gap.low) == 0 or _cost(gap) > allowance:
            found.append(gap)
        else:
            allowance -= _cost(gap)
            found += _between(gap, _pairs(*_numbered(old.lines, new.lines, gap)))
    return found


def doubts(old: Lines, new: Lines) -> list[Stretch]:
    """All that is not surely the same in both texts.

    A stretch holds a change, and every line that could as well have been part of that change.
    """
    found: list[Stretch] = []
    aligner = _Aligner(old, new)
    for gap in _gaps(old, new):
        for each in aligner.doubts(gap):
            if found and aligner.are_one(last := found[-1], each):
                found[-1] = Stretch(last.start, each.end, last.low, each.high)
            else:
                found.append(each)
    return found


def is_moved(old: Lines, new: Lines, unpaired: list[bytes]) -> bool:
    """Whether one of these lines is in both texts, once, and so has only changed its place."""
    return not new.unique.isdisjoint(old.unique.intersection(unpaired))


class _Aligner:
    def __init__(self, old: Lines, new: Lines) -> None:
        self._old, self._new, self._allowance = old, new, _ALLOWANCE

    def doubts(self, gap: Stretch) -> list[Stretch]:
        a, b = self._old.lines, self._new.lines
        ours, theirs = a[gap.start : gap.end], b[gap.low : gap.high]
        if ours == theirs:
            return []
        if not (common := set(ours).intersection(theirs)):
            return [gap]
        moved = is_moved(self._old, self._new, ours + theirs)
        if not gap.growth and not moved:
            # The usual case needs no table: a run of lines gave way to quite different ones.
            unlike = [*compress(count(), map(ne, ours, theirs))]
            head, tail = unlike[0], unlike[-1] + 1
            if common.isdisjoint(ours[head:tail] + theirs[head:tail]):
                return [Stretch(gap.start + head, gap.start + tail, gap.low + head, gap.low + tail)]
        if not self._affords(_PER_GAP + _PER_LINE * (len(ours) + len(theirs))):
            return [gap]
        if parts := _by_record(a, b, gap):
            return [each for part in parts for each in self.doubts(part)]
        if gap.growth and (slid := _slid(a, b, gap)):
            return [slid]
        # Once names have moved, or several are new, lines that look alike may be another record's.
        if moved or self._renamed_several(ours, theirs) or not self._affords(_cost(gap)):
            return [gap]
        stretches = _between(gap, sure_pairs(*_numbered(a, b, gap)))
        return [(each.growth and _slid(a, b, each)) or each for each in stretches]

    def are_one(self, one: Stretch, other: Stretch) -> bool:
        """Whether they touch, or nothing says that they moved and the lines between did not."""
        if not (between := other.start - one.end):
            return True
        a, b = self._old.lines, self._new.lines
        if not (one.growth and other.growth) or between > 2 * abs(other.growth):
            return False
        ends = (
            a[max(one.start, one.end - 100) : one.end] + b[max(one.low, one.high - 100) : one.high]
        )
        starts = a[other.start : other.end] + b[other.low : other.high]
        return all(is_moved(self._old, self._new, each) for each in (starts, ends))

    def _affords(self, cost: int) -> bool:
        if cost > self._allowance:
            return False
        self._allowance -= cost
        return True

    def _renamed_several(self, ours: list[bytes], theirs: list[bytes]) -> bool:
        old, new = self._old.unique, self._new.unique
        if old.isdisjoint(ours) or new.isdisjoint(theirs):
            return False
        pairs = zip(ours, theirs, strict=False)
        if len(ours) == len(theirs) and all(x == y or (x in old and y in new) for x, y in pairs):
            return False
        level = min(map(depth, ours + theirs))
        return any(
            sum(one == level < other < BLANK for one, other in pairwise(map(depth, side))) > 1
            for side in (ours, theirs)
        )


def _by_record(a: list[bytes], b: list[bytes], gap: Stretch) -> list[Stretch] | None:
    """The end of the record above, whole records, and the start of the record below."""
    ours, theirs = [*map(depth, a[gap.start : gap.end])], [*map(depth, b[gap.low : gap.high])]
    level = min(ours + theirs)
    runs_on = gap.end < len(a) and level < depth(a[gap.end])
    if runs_on and not (level in ours and level in theirs):
        return None
    cuts = [(gap.start, gap.low)]
    if gap.start and depth(a[gap.start - 1]) >= level:
        one, other = ([*side, level].index(level) for side in (ours, theirs))
        cuts.append((gap.start + _solid(ours, one), gap.low + _solid(theirs, other)))
    if runs_on:
        cuts.append(
            (gap.end - 1 - ours[::-1].index(level), gap.high - 1 - theirs[::-1].index(level))
        )
    cuts.append((gap.end, gap.high))
    parts = [Stretch(i, k, j, m) for (i, j), (k, m) in pairwise(cuts) if (i, j) != (k, m)]
    return parts if len(parts) > 1 else None


def _solid(depths: list[int], end: int) -> int:
    """Before any blank lines that lead up to `end`, since they are no more the one record's."""
    while end and depths[end - 1] == BLANK:
        end -= 1
    return end


def sure_pairs(one: list[int], other: list[int]) -> list[tuple[int, int]]:
    """The pairs that every longest common subsequence has."""
    pairs = _pairs(one, other)
    paired = Counter(one[i] for i, _ in pairs)
    ours, theirs = Counter(one), Counter(other)
    if all(ours[n] == theirs[n] == paired[n] for n in ours.keys() & theirs.keys()):
        return pairs
    # rapidfuzz does not say whether there were others. They all lie between the outermost two.
    sure = _outermost(one, other) & {(i, j) for j, i in _outermost(other, one)}
    return [pair for pair in pairs if pair in sure]


def _outermost(one: list[int], other: list[int]) -> set[tuple[int, int]]:
    """The longest common subsequence that is earliest in `one` and latest in `other`."""
    places: dict[int, int] = defaultdict(int)
    for i, number in enumerate(one):
        places[number] |= 1 << i
    # Bit i of row j is set if one[i] adds nothing to the best for one[:i] and other[:j].
    rows = [row := (full := (1 << len(one)) - 1)]
    for number in other:
        matches = row & places[number]
        rows.append(row := ((row + matches) | (row - matches)) & full)
    pairs, i = set(), len(one)
    for j in reversed(range(len(other))):
        i = (~rows[j + 1] & ((1 << i) - 1)).bit_length()
        if i and one[i - 1] == other[j]:
            i -= 1
            pairs.add((i, j))
    return pairs


def _gaps(old: Lines, new: Lines) -> Iterator[Stretch]:
    """What differs between the lines that are unique in both texts and kept their order."""
    a, b, shared = old.lines, new.lines, old.unique & new.unique
    ours, theirs = (list(compress(count(), map(shared.__contains__, each))) for each in (a, b))
    if any(map(ne, map(a.__getitem__, ours), map(b.__getitem__, theirs))):
        places = {b[j]: j for j in theirs}
        theirs = [places[a[i]] for i in ours]
        kept = _rising(theirs)
        ours, theirs = [ours[n] for n in kept], [theirs[n] for n in kept]
    start = low = found = 0
    for end, high in zip([*ours, len(a)], [*theirs, len(b)], strict=True):
        if (start < end or low < high) and a[start:end] != b[low:high]:
            if (found := found + 1) == _MOST_GAPS:
                yield Stretch(start, len(a), low, len(b))
                return
            yield Stretch(start, end, low, high)
        start, low = end + 1, high + 1


def _rising(values: list[int]) -> list[int]:
    """The indexes of a longest rising subsequence."""
    tops: list[int] = []
    lengths = []
    for value in values:
        length = bisect_left(tops, value)
        if length < len(tops):
            tops[length] = value
        else:
            tops.append(value)
        lengths.append(length)
    kept, length = [], len(tops) - 1
    for index in reversed(range(len(values))):
        if lengths[index] == length:
            kept.append(index)
            length -= 1
    return kept[::-1]


def _slid(a: list[bytes], b: list[bytes], gap: Stretch) -> Stretch | None:
    """If one run of lines was added or removed, every place where that may have been."""
    if gap.growth < 0:
        slid = _slid(b, a, gap.flipped())
        return slid and slid.flipped()
    ours, theirs, size = a[gap.start : gap.end], b[gap.low : gap.high], gap.growth
    first, last = len(ours) - _common(ours[::-1], theirs[::-1]), _common(ours, theirs)
    if first > last:
        return None
    if 0 < last - first <= _LONGEST_SLIDE:
        # Where it can be read as whole records or functions, it was not the halves of two.
        top = min(map(depth, theirs[first : first + size]))
        after = map(depth, b[gap.low + last + size : gap.low + last + size + _LONGEST_SLIDE])
        ends_whole = next((each for each in after if each != BLANK), top) <= top
        depths = {at: depth(theirs[at]) for at in range(first, last + ends_whole)}
        if top in depths.values():
            starts = [at for at, each in depths.items() if each in (top, BLANK)]
            opening = [at for at in starts if not theirs[at].lstrip().startswith(_CLOSERS)]
            starts = opening if any(depths[at] == top for at in opening) else starts
            first, last = starts[0], starts[-1]
    return Stretch(gap.start + first, gap.start + last, gap.low + first, gap.low + last + size)


def _trimmed(a: list[bytes], b: list[bytes], gap: Stretch) -> Stretch:
    ours, theirs = a[gap.start : gap.end], b[gap.low : gap.high]
    head = _common(ours, theirs)
    tail = _common(ours[head:][::-1], theirs[head:][::-1])
    return Stretch(gap.start + head, gap.end - tail, gap.low + head, gap.high - tail)


def _common(one: Sequence[bytes], other: Sequence[bytes]) -> int:
    return next(compress(count(), map(ne, one, other)), min(len(one), len(other)))


def _cost(gap: Stretch) -> int:
    rows, columns = gap.end - gap.start, gap.high - gap.low
    return rows * columns + _PER_LINE * (rows + columns) + _PER_GAP


def _numbered(a: list[bytes], b: list[bytes], gap: Stretch) -> tuple[list[int], list[int]]:
    """Given the lines themselves, rapidfuzz would compare only their hashes."""
    ours, theirs = a[gap.start : gap.end], b[gap.low : gap.high]
    numbers = dict(zip(dict.fromkeys(ours + theirs), count()))
    return [numbers[line] for line in ours], [numbers[line] for line in theirs]


def _pairs(one: list[int], other: list[int]) -> list[tuple[int, int]]:
    blocks = LCSseq.editops(one, other).as_matching_blocks()
    return [(i + n, j + n) for i, j, size in blocks for n in range(size)]


def _between(gap: Stretch, pairs: list[tuple[int, int]]) -> Iterator[Stretch]:
    start, low = gap.start, gap.low
    for i, j in [*pairs, (gap.end - gap.start, gap.high - gap.low)]:
        end, high = gap.start + i, gap.low + j
        if start < end or low < high:
            yield Stretch(start, end, low, high)
        start, low = end + 1, high + 1
