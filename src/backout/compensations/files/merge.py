"""Takes a step's edit out of a file that has changed since.

The maintained Python library for this, merge3, is under the GPL, and `git merge-file` needs git.
"""

from difflib import SequenceMatcher
from typing import NamedTuple

from backout.model.errors import Conflict

MAX_BYTES = 4_000_000


class _Hunk(NamedTuple):
    """Lines `start` to `end` of the base become `lines`."""

    start: int
    end: int
    lines: tuple[bytes, ...]


def merge(base: bytes, current: bytes, wanted: bytes) -> bytes:
    """Apply the difference from `base` to `wanted` to `current`. Edits that touch conflict."""
    if any(b"\0" in content for content in (base, current, wanted)):
        raise Conflict("changed since the step, and not text")
    lines = base.splitlines(keepends=True)
    theirs, ours = _hunks(lines, current), _hunks(lines, wanted)
    merged: list[bytes] = []
    reached, last = 0, None
    for hunk in sorted(theirs | ours):
        if last is not None and hunk.start <= reached:
            start = (hunk if hunk in theirs else last).start
            shift = sum(len(h.lines) - (h.end - h.start) for h in theirs if h.start < start)
            raise Conflict(f"changed since the step (line {start + shift + 1})")
        merged += [*lines[reached : hunk.start], *hunk.lines]
        reached, last = hunk.end, hunk
    return b"".join([*merged, *lines[reached:]])


def _hunks(base: list[bytes], content: bytes) -> set[_Hunk]:
    other = content.splitlines(keepends=True)
    # Matching is quadratic at worst, so the common start and end are set aside first.
    head = _common(base, other)
    tail = _common(base[head:][::-1], other[head:][::-1])
    left, right = base[head : len(base) - tail], other[head : len(other) - tail]
    return {
        _Hunk(head + start, head + end, tuple(right[low:high]))
        for tag, start, end, low, high in SequenceMatcher(None, left, right).get_opcodes()
        if tag != "equal"
    }


def _common(one: list[bytes], other: list[bytes]) -> int:
    differing = (n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))
