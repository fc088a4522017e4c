"""Where a run of lines from an earlier version of a file is now, if that is certain.

Equal lines are not enough: `admin: true` is in many records. So the lines must also still be in
the same record, which is read from indentation, and nothing near them may rival them.
"""

import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable
from functools import cached_property
from itertools import chain

from rapidfuzz.fuzz import ratio

from backout.compensations.shared.alignment import BLANK, Lines, Stretch, depth, doubts, is_moved
from backout.model.errors import Conflict

AN_EDIT = 60
"""The likeness from which one line is taken for an edit of another."""
_REACH = 200
"""How many lines away a change can still put a place in doubt."""
_ALLOWANCE = 250_000
"""How many lines may be looked at, over all places."""
_WIDTH = 300
"""How much of a line is read for its meaning. Whether it is equal is judged on all of it."""

_WORD = re.compile(rb"[A-Za-z0-9\x80-\xff]")
_HEAD = re.compile(rb"[^(=:{]*")
_SETTING = re.compile(rb"""\s*(?:export )?["']?[\w.-]+["']?\s*[:=]""")
_RECORD = re.compile(rb"\s*(?:- [\w.-]+:|\[\[|---)")
_COMMENTS = (b"#", b"//")


def has_words(line: bytes) -> bool:
    return _WORD.search(line, 0, _WIDTH) is not None


def name(line: bytes) -> bytes:
    """What the line defines, sets or calls: the part that an edit usually leaves."""
    head = _HEAD.match(line, 0, _WIDTH)
    return (head and head[0].strip().removeprefix(b"- ")) or line.strip()


def likeness(one: bytes, other: bytes) -> float:
    """From 0 to 100."""
    return ratio(one.strip()[:_WIDTH], other.strip()[:_WIDTH])


def top(lines: list[bytes]) -> int:
    return min(map(depth, lines), default=BLANK)


def parent(lines: list[bytes], at: int, below: int) -> int | None:
    """The line that a line of depth `below` would be under, at `at`."""
    for index in range(at - 1, max(at - _REACH, 0) - 1, -1):
        if opens(lines[index], below):
            return index
    return None


def opens(line: bytes, below: int) -> bool:
    return depth(line) < below and not line.lstrip().startswith(_COMMENTS)


class FileVersion(Lines):
    @cached_property
    def names(self) -> Counter[bytes]:
        return Counter(map(name, self.lines))

    @cached_property
    def texts(self) -> Counter[bytes]:
        return Counter(map(bytes.strip, self.lines))


class AlignedVersion:
    """An earlier version, aligned with the file as it is now."""

    def __init__(self, then: FileVersion, now: FileVersion) -> None:
        self._then, self._now = then, now
        self.stretches = doubts(then, now)
        self._starts = [each.start for each in self.stretches]
        self._ends = [each.end for each in self.stretches]
        self._allowance = _ALLOWANCE

    def position(self, at: int) -> int:
        """Where line `at` is now, or else the change that took it in."""
        index = bisect_right(self._ends, at)
        if index < len(self.stretches) and self._starts[index] <= at:
            return self.stretches[index].low
        return at + (self.stretches[index - 1].high - self._ends[index - 1] if index else 0)

    def untouched(self, start: int, end: int) -> bool:
        return bisect_left(self._ends, start - _REACH) == bisect_right(self._starts, end + _REACH)

    def find(self, start: int, end: int, other: list[bytes]) -> int | None:
        """Where lines `start` to `end` are now. The other version has `other` in their place."""
        if self.untouched(start, end):
            return self.position(start)
        self._spend(40 + end - start + len(other))
        place = self._lines(start, end) if start < end else self._gap(start, other)
        if place is None or self._crowded(start, end, other):
            return None
        if self._rivalled(start, end, place, other):
            return None
        return place if self._same_record(start, end, other) else None

    def near(self, start: int, end: int) -> list[Stretch]:
        """The changes that overlap or touch these lines."""
        found = self.stretches[bisect_left(self._ends, start) : bisect_right(self._starts, end)]
        self._spend(sum(4 + each.end - each.start + each.high - each.low for each in found))
        return found

    def sides(self, stretch: Stretch) -> tuple[list[bytes], list[bytes]]:
        start, end, low, high = stretch
        return self._then.lines[start:end], self._now.lines[low:high]

    def _spend(self, lines: int) -> None:
        self._allowance -= lines
        if self._allowance < 0:
            raise Conflict("changed since the step, in too many places to merge")

    def _lines(self, start: int, end: int) -> int | None:
        lines, near = self._then.lines[start:end], self.near(start, end)
        doubted = {n for each in near for n in range(max(each.start, start), min(each.end, end))}
        # Which blank line or bracket is which makes no difference, as long as they are all there.
        worded = [n for n in range(start, end) if has_words(lines[n - start])]
        sure = worded or [n for n in range(start, end) if n not in doubted]
        if not sure or not doubted.isdisjoint(sure):
            return None
        if self._lost_a_twin(start) or self._lost_a_twin(end):
            return None
        place = self.position(sure[0]) - (sure[0] - start)
        whole = place >= 0 and self._now.lines[place : place + len(lines)] == lines
        return place if whole and self.position(sure[-1]) - place == sure[-1] - start else None

    def _lost_a_twin(self, edge: int) -> bool:
        """Whether the lines on both sides of the edge were alike, and either may have gone."""
        pair = self._then.lines[max(edge - 1, 0) : edge + 1]
        if len(pair) < 2 or pair[0] != pair[1] or not pair[0].strip():
            return False
        sides = map(self.sides, self.near(edge, edge))
        return any(removed.count(pair[0]) > added.count(pair[0]) for removed, added in sides)

    def _crowded(self, start: int, end: int, other: list[bytes]) -> bool:
        """Whether lines would be put where others have come, or gone from, in an unknown order."""
        lines = self._then.lines
        if any(map(has_words, lines[start:end])):
            return len(other) > end - start and any(e.growth > 0 for e in self.near(start, end))
        # Blank lines mark no place, so the spot is as wide as they are.
        low, high = start, end
        while low > max(start - _REACH, 0) and not lines[low - 1].strip():
            low -= 1
        while high < min(end + _REACH, len(lines)) and not lines[high].strip():
            high += 1
        for stretch in self.near(low, high):
            removed, added = self.sides(stretch)
            # Blank lines do keep apart the end of one block and the start of the next.
            ends_above = stretch.end == low < end and top(other) < top(added) < BLANK
            starts_below = stretch.start > end and top(added) < top(other)
            if stretch.growth > 0 and not (ends_above or starts_below):
                return True
            if is_moved(self._then, self._now, removed + added):
                return True
        return False

    def _gap(self, at: int, other: list[bytes]) -> int | None:
        if not (near := self.near(at, at)):
            return self.position(at)
        (stretch,) = near
        if stretch.start < at < stretch.end:
            return None
        if stretch.end == at:
            return stretch.high
        # A decorator or a comment is about the block below it, and not about the next one.
        removed, last = self.sides(stretch)[0], other[-1]
        lost_block = len(removed) > 1 and depth(last) == depth(removed[0]) < depth(removed[1])
        return None if stretch.growth and lost_block and has_words(last) else stretch.low

    def _rivalled(self, start: int, end: int, place: int, other: list[bytes]) -> bool:
        """Whether a new neighbour may be the other version's line, put back or edited."""
        lines, now = self._then.lines[start:end], self._now.lines
        own = set(lines)
        missing = [line for line in other if line not in own and has_words(line)]
        for stretch in self.near(start, end) if missing else []:
            above = stretch.low < place
            outward = -1 if above else 1
            added = now[stretch.low : min(stretch.high, place)]
            added = added if above else now[max(stretch.low, place + len(lines)) : stretch.high]
            if (nearest := next(filter(has_words, added[::outward]), None)) is None:
                continue
            replaced = self.sides(stretch)[0][::outward][:20]
            self._spend(40)
            bar = max([AN_EDIT if replaced else 90, *(likeness(nearest, x) for x in replaced)])
            if nearest in missing and nearest not in replaced:
                return True
            if any(likeness(nearest, line) > bar for line in missing[::outward][:20]):
                return True
        return False

    def _same_record(self, start: int, end: int, other: list[bytes]) -> bool:
        """Whether the lines are under the same headings as then, with no second of their kind."""
        lines = self._then.lines
        own = lines[start:end]
        firsts = [next((d for d in map(depth, each) if d != BLANK), -1) for each in (own, other)]
        if top(own + other) == BLANK:
            return True
        if self._doubled(start, end, other):
            return False
        level, low, high = max(firsts), start, end
        distinct = any(map(self._is_landmark, own))
        first, last = self._between(start, end, self._is_landmark)
        while (heading := parent(lines, low, level)) is not None:
            self._spend(low - heading)
            level = depth(lines[heading])
            low, high = heading, self._block_end(high, level + 1)
            named = any(map(self._is_anchor, chain(lines[low:start], lines[end:high])))
            changes = self.near(max(low, first), min(high, last))
            # A renamed record is known only by its position, so none may have come or gone.
            renamed = not (named or distinct) and any(self._renames(e, low, high) for e in changes)
            if renamed:
                changes = self.near(*self._between(low, high, self._is_anchor))
            for each in changes:
                removed, added = self.sides(each)
                if is_moved(self._then, self._now, removed + added):
                    return False
                gained = _count_like(lines[heading], added) - _count_like(lines[heading], removed)
                regroups = gained > 0 or (gained < 0 and each.growth and not distinct)
                if regroups and (renamed or self._is_inside(each, start, low, high)):
                    return False
            if named:
                break
        return True

    def _doubled(self, start: int, end: int, other: list[bytes]) -> bool:
        """Whether the same block has gained one of these lines, or another value for its key."""
        lines = self._then.lines
        both = lines[start:end] + other
        level = top(both)
        peers = (
            line for line in both if depth(line) == level and not _RECORD.match(line, 0, _WIDTH)
        )
        keys = {_key(line) for line in peers if has_words(line)}
        heading = parent(lines, start, level)
        low = max(start - _REACH, 0) if heading is None else heading + 1
        high = self._block_end(end, level)
        self._spend(start - low)
        gained: Counter[bytes] = Counter()
        for stretch in self.near(low, high):
            for sign, side in zip((-1, 1), self.sides(stretch), strict=True):
                # Only as far as the block goes: from its end above the lines, its start below.
                for line in side[::-1] if stretch.end <= start else side:
                    if opens(line, level):
                        break
                    if (key := _key(line)) in keys:
                        gained[key] += sign
        return any(times > 0 for times in gained.values())

    def _between(self, low: int, high: int, mark: Callable[[bytes], bool]) -> tuple[int, int]:
        """These lines, and those around them as far as the nearest marks."""
        lines = self._then.lines
        up, down = range(low - 1, -1, -1)[:_REACH], range(high, len(lines))[:_REACH]
        first = next((n + 1 for n in up if mark(lines[n])), up.stop + 1)
        last = next((n for n in down if mark(lines[n])), down.stop)
        self._spend((low - first + last - high) // 2)
        return first, last

    def _is_landmark(self, line: bytes) -> bool:
        """An anchor whose very name is unique. No two records are confused across it."""
        return self._is_anchor(line) and self._then.names[name(line)] == 1

    def _is_anchor(self, line: bytes) -> bool:
        return line in self._then.unique and line in self._now.unique and has_words(line)

    def _block_end(self, at: int, level: int) -> int:
        lines = self._then.lines
        limit = min(at + _REACH, len(lines))
        end = next((n for n in range(at, limit) if opens(lines[n], level)), limit)
        self._spend(end - at)
        return end

    def _renames(self, stretch: Stretch, low: int, high: int) -> bool:
        lost = self._then.lines[max(stretch.start, low) : min(stretch.end, high)]
        return not self._then.unique.isdisjoint(lost)

    def _is_inside(self, stretch: Stretch, start: int, low: int, high: int) -> bool:
        """Whether it is inside the record, and not just before or after it."""
        if stretch.start < start or stretch.end <= start:
            return stretch.end > low
        lines = self._then.lines
        level = depth(lines[low])
        after = (depth(line) for line in lines[stretch.end : stretch.end + _REACH])
        return stretch.start < high and next((d for d in after if d != BLANK), level) > level


def _count_like(heading: bytes, lines: list[bytes]) -> int:
    """How many of the lines would open a record of the same kind."""
    level, text = depth(heading), heading.strip()
    peers = (line.strip() for line in lines if depth(line) == level)
    return sum(each[:1] == text[:1] or each[-1:] == text[-1:] for each in peers)


def _key(line: bytes) -> bytes:
    return setting[0] if (setting := _SETTING.match(line, 0, _WIDTH)) else line
