"""Unified diffs for `backout diff`."""

import json
from collections.abc import Iterator
from io import BytesIO
from typing import Any

from backout.compensations.shared.alignment import Lines, Stretch, differences

_CONTEXT = 3


def text_diff(name: str, before: str | None, after: str | None) -> str:
    """None means that the thing was absent."""
    old, new = _lines(before or ""), _lines(after or "")
    if old == new:
        return ""
    names = (
        "--- /dev/null\n" if before is None else f"--- a/{name}\n",
        "+++ /dev/null\n" if after is None else f"+++ b/{name}\n",
    )
    body = b"".join(hunk_text(old, new, hunk) for hunk in hunks_between(old, new))
    return "".join(names) + body.decode(errors="surrogatepass")


def state_diff(name: str, before: Any, after: Any) -> str:
    """A diff of two JSON states. Mask their secrets first."""
    old, new = (
        None if state is None else json.dumps(state, indent=2, sort_keys=True, default=str) + "\n"
        for state in (before, after)
    )
    return text_diff(name, old, new)


def _lines(text: str) -> list[bytes]:
    return BytesIO(text.encode(errors="surrogatepass")).readlines()


def hunks_between(old: list[bytes], new: list[bytes]) -> list[list[Stretch]]:
    """Ledgers name hunks by their numbers, so the same texts must always give the same hunks."""
    groups: list[list[Stretch]] = []
    for each in differences(Lines(old), Lines(new)):
        if not groups or each.start - groups[-1][-1].end > 2 * _CONTEXT:
            groups.append([])
        groups[-1].append(each)
    return groups


def hunk_text(old: list[bytes], new: list[bytes], hunk: list[Stretch]) -> bytes:
    return b"".join(_hunk(old, new, hunk))


def _hunk(old: list[bytes], new: list[bytes], group: list[Stretch]) -> Iterator[bytes]:
    first, last = group[0], group[-1]
    above, below = min(first.start, _CONTEXT), min(len(old) - last.end, _CONTEXT)
    reached = first.start - above
    spans = _span(reached, last.end + below), _span(first.low - above, last.high + below)
    yield b"@@ -%b +%b @@\n" % spans
    for each in group:
        yield _marked(b" ", old[reached : each.start])
        yield _marked(b"-", old[each.start : each.end])
        yield _marked(b"+", new[each.low : each.high])
        reached = each.end
    yield _marked(b" ", old[reached : reached + below])


def _span(start: int, end: int) -> bytes:
    return b"%d" % end if end - start == 1 else b"%d,%d" % (min(start + 1, end), end - start)


def _marked(mark: bytes, lines: list[bytes]) -> bytes:
    if not lines:
        return b""
    note = b"" if lines[-1].endswith(b"\n") else b"\n\\ No newline at end of file\n"
    return mark + mark.join(lines) + note
