"""Takes a step's edit out of a file that has changed since, or refuses. See docs/design/merging.md.

The file is aligned with both earlier versions. Each edit of the step must be found in exactly one
state: still there, and then it is taken out, or out already.
"""

import re
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from io import BytesIO
from operator import attrgetter
from typing import NamedTuple

from backout.compensations.files.places import (
    AN_EDIT,
    AlignedVersion,
    FileVersion,
    has_words,
    likeness,
    name,
    opens,
    top,
)
from backout.compensations.shared.alignment import BLANK, MAX_LINES, Stretch, depth, doubts
from backout.model.errors import Conflict

MAX_BYTES = 5 << 20

_KEYWORD = re.compile(
    rb"\W*+(?:break|continue|do|done|else|end|except|fi|finally|pass|raise|return|then|try)\W*+"
)
_CONTINUES = re.compile(rb"\s*(?:(?:else|elif|elsif|except|catch|finally)\b|\.\w)")


class _Replacement(NamedTuple):
    """The step wrote `made` in place of `lost`."""

    stretch: Stretch
    made: list[bytes]
    lost: list[bytes]


def merge(base: bytes, current: bytes, wanted: bytes) -> bytes:
    """Apply the difference from `base` to `wanted` to `current`.

    Merging the result again gives the same result or a conflict, never a third text.
    """
    step = cache(_StepEdits)
    again = merged = _once(base, current, wanted, step)
    if merged != current:
        with suppress(Conflict):
            again = _once(base, merged, wanted, step)
    if again != merged:
        raise Conflict("changed since the step, and its edit fits in two places")
    return merged


def _once(
    base: bytes, current: bytes, wanted: bytes, step: Callable[[bytes, bytes], "_StepEdits"]
) -> bytes:
    if current in (base, wanted):
        return wanted
    if base == wanted:
        return current
    for content in (base, current, wanted):
        if b"\0" in content:
            raise Conflict("changed since the step, and not text")
        if len(content) > MAX_BYTES or content.count(b"\n") > MAX_LINES:
            raise Conflict("changed since the step, and too large to merge")
    return step(*with_endings_of(current, base, wanted)).out_of(current)


def with_endings_of(current: bytes, base: bytes, wanted: bytes) -> tuple[bytes, bytes]:
    """If the whole file has been given other line endings since, the earlier versions get them."""
    now, then, first = map(_ending, (current, base, wanted))
    if then and first and then != first and now != first:
        raise Conflict("changed since the step, which changed its line endings")
    if now and now != then and (then or b"\n" not in base) and (first or b"\n" not in wanted):
        return base.replace(then or now, now), wanted.replace(first or now, now)
    return base, wanted


def _ending(content: bytes) -> bytes | None:
    """The one that every line has."""
    lines, returns = content.count(b"\n"), content.count(b"\r\n")
    return None if not lines or 0 < returns < lines else b"\r\n" if returns else b"\n"


class _File(FileVersion):
    """A byte order mark and a missing last newline belong to the file, and not to a line."""

    def __init__(self, content: bytes, newline: bytes) -> None:
        self.mark = BOM_UTF8 if content.startswith(BOM_UTF8) else b""
        text = content.removeprefix(self.mark)
        self.open_ended = bool(text) and not text.endswith(b"\n")
        super().__init__(BytesIO(text + newline if self.open_ended else text).readlines())


class _StepEdits:
    def __init__(self, base: bytes, wanted: bytes) -> None:
        self.newline = b"\r\n" if b"\r\n" in base or b"\r\n" in wanted else b"\n"
        self.after, self.before = _File(base, self.newline), _File(wanted, self.newline)
        self.edits = [
            _Replacement(
                each,
                self.after.lines[each.start : each.end],
                self.before.lines[each.low : each.high],
            )
            for each in self._stretches()
        ]

    def out_of(self, current: bytes) -> bytes:
        now = _File(current, self.newline)
        lines = _MergeAttempt(self, now).lines()
        text = b"".join(lines)
        if lines[-1:] != self.before.lines[-1:]:
            open_ended = now.open_ended and lines[-1:] == now.lines[-1:]
        elif now.open_ended == self.after.open_ended:
            open_ended = self.before.open_ended
        else:
            open_ended = now.open_ended
        if open_ended and len(lines[-1] if lines else b"") > len(self.newline):
            text = text.removesuffix(self.newline if text.endswith(self.newline) else b"\n")
        return (self.before.mark if now.mark == self.after.mark else now.mark) + text

    def _stretches(self) -> list[Stretch]:
        """Where a block was rewritten, the odd line that both versions have is part of it."""
        found: list[Stretch] = []
        for each in doubts(self.after, self.before):
            if found and found[-1].growth and each.growth and self._by_chance(found[-1], each):
                last = found.pop()
                each = Stretch(last.start, each.end, last.low, each.high)
            found.append(each)
        return found

    def _by_chance(self, one: Stretch, other: Stretch) -> bool:
        between = self.after.lines[one.end : other.start]
        return len(between) <= 4 and not any(
            line in self.after.unique and line in self.before.unique for line in between
        )


class _MergeAttempt:
    def __init__(self, step: _StepEdits, now: FileVersion) -> None:
        self._step, self._now = step, now
        # Aligning is most of the cost, and the closer version often settles everything.
        before, after = (len(now.unique ^ each.unique) for each in (step.before, step.after))
        self._mostly_out = before < after

    @cached_property
    def _after(self) -> AlignedVersion:
        return AlignedVersion(self._step.after, self._now)

    @cached_property
    def _before(self) -> AlignedVersion:
        return AlignedVersion(self._step.before, self._now)

    def lines(self) -> list[bytes]:
        now = self._now.lines
        merged: list[bytes] = []
        reached, taken = 0, []
        for edit, place in self._placed():
            if place < reached:
                raise self._conflict(edit)
            merged += now[reached:place] + edit.lost
            reached = place + len(edit.made)
            taken.append(edit)
        self._check_strays(taken)
        return merged + now[reached:]

    def _placed(self) -> Iterator[tuple[_Replacement, int]]:
        """The edits that are still there, and where."""
        for edit in self._step.edits:
            start, end, low, high = edit.stretch
            if self._mostly_out and self._before.untouched(low, high):
                continue
            if self._after.untouched(start, end):
                yield edit, self._after.position(start)
                continue
            place = self._after.find(start, end, edit.lost)
            out = self._before.find(low, high, edit.made) is not None
            if place is None and (out or self._put_back_and_edited(edit)):
                continue
            if place is None:
                edit, place = self._without_blanks(edit)
            if place is None or out or self._is_built_on(edit, place):
                raise self._conflict(edit)
            yield edit, place

    def _without_blanks(self, edit: _Replacement) -> tuple[_Replacement, int | None]:
        """Lines added among blank ones need only their own number of them to be left."""
        start, end, low, high = edit.stretch
        if top(edit.lost) == BLANK > top(edit.made) and (size := len(edit.made) - (high - low)) > 0:
            for at in range(start, end - size + 1)[:4]:
                made = self._step.after.lines[at : at + size]
                whole = top(edit.made[: at - start] + edit.made[at - start + size :]) == BLANK
                if whole and (place := self._after.find(at, at + size, [])) is not None:
                    return _Replacement(edit.stretch, made, []), place
        return edit, None

    def _put_back_and_edited(self, edit: _Replacement) -> bool:
        """Whether a block that the step only deleted is back in its place, with every line."""
        if any(map(has_words, edit.made)):
            return False
        kept = set(edit.lost)
        for stretch in self._before.near(edit.stretch.low, edit.stretch.high):
            removed, added = self._before.sides(stretch)
            kept.difference_update(removed)
            removed, added = ([*filter(has_words, each)] for each in (removed, added))
            pairs = zip(removed, added, strict=False)
            if len(removed) > len(added) or any(likeness(*pair) < AN_EDIT for pair in pairs):
                return False
        names = self._step.before.names
        own = [line for line in kept if has_words(line) and names[name(line)] == 1]
        return 2 * len(own) >= sum(map(has_words, edit.lost)) > 0

    def _is_built_on(self, edit: _Replacement, place: int) -> bool:
        """Whether a new line next to the edit would end up belonging to something else."""
        now, end = self._now.lines, place + len(edit.made)
        in_place = len(edit.made) == len(edit.lost)
        for stretch in self._after.near(edit.stretch.start, edit.stretch.end):
            removed, added = self._after.sides(stretch)
            if stretch.growth <= 0 and top(removed) == top(added):
                continue
            above = [*filter(has_words, now[stretch.low : min(stretch.high, place)])]
            if above and above[-1].lstrip().startswith(b"@") and not in_place:
                return True
            below = [line for line in now[max(stretch.low, end) : stretch.high] if line.strip()]
            code = [line for line in below if not line.lstrip().startswith((b"#", b"//"))]
            if code and _CONTINUES.match(code[0]) and not in_place:
                return top(edit.made + edit.lost) <= depth(code[0])
            if below and not _same_heading(edit, depth((code or below)[0])):
                return True
        return False

    def _check_strays(self, taken: list[_Replacement]) -> None:
        """Refuse if lines of an edit were moved, or put back somewhere else."""
        step, now = self._step, self._now
        closer = self._before if self._mostly_out else self._after
        changed = [
            line for each in closer.stretches for side in closer.sides(each) for line in side
        ]
        # The closer version's changes leave out the edits that are in its own state.
        states = {edit.stretch for edit in taken}
        for edit in step.edits:
            if (edit.stretch in states) == self._mostly_out:
                changed += edit.made + edit.lost
        followed = [
            (edit, line)
            for edit in step.edits
            for version, lines in ((step.after, edit.made), (step.before, edit.lost))
            for line in version.unique.intersection(lines)
        ]
        for key, counts in ((bytes.strip, attrgetter("texts")), (name, attrgetter("names"))):
            keys = set(map(key, changed))
            if not (suspects := [(edit, line) for edit, line in followed if key(line) in keys]):
                continue
            gained = Counter(key(line) for edit in taken for line in edit.lost)
            gained.subtract(key(line) for edit in taken for line in edit.made)
            versions = [counts(each) for each in (step.before, step.after, now)]
            for edit, line in suspects:
                before, after, current = (each[key(line)] for each in versions)
                if _says_something(line) and _is_stray(before, after, current, gained[key(line)]):
                    raise self._conflict(edit)

    def _conflict(self, edit: _Replacement) -> Conflict:
        start, end = edit.stretch[:2]
        near = self._after.stretches
        inside = next((each for each in near if each.start < end and each.end > start), None)
        at = self._after.position(max(start, inside.start) if inside else start)
        return Conflict(
            f"changed since the step (line {max(min(at + 1, len(self._now.lines)), 1)})"
        )


def _says_something(line: bytes) -> bool:
    return has_words(line) and not _KEYWORD.fullmatch(line)


def _is_stray(before: int, after: int, current: int, gained: int) -> bool:
    """From how often each version has a line, and how many more the merge would make."""
    if max(before, after) > 1:
        return False
    if before == after:
        return gained != 0
    return current > 0 and (gained > 0 if before else gained >= 0)


def _same_heading(edit: _Replacement, level: int) -> bool:
    """Whether a line of this depth, just after the edit, is under the same thing without it."""
    made, lost = (
        next((line for line in reversed(lines) if opens(line, level)), None)
        for lines in (edit.made, edit.lost)
    )
    if made is None or lost is None:
        return made is lost
    alike = name(made) == name(lost) or likeness(made, lost) >= AN_EDIT
    return alike and depth(made) == depth(lost)
