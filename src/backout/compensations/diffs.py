"""Unified diffs for `backout diff`."""

import difflib
import json
from typing import Any


def text_diff(name: str, before: str | None, after: str | None) -> str:
    """None means that the thing was absent."""
    lines = difflib.unified_diff(
        _lines(before or ""),
        _lines(after or ""),
        "/dev/null" if before is None else f"a/{name}",
        "/dev/null" if after is None else f"b/{name}",
    )
    return "".join(
        line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines
    )


def state_diff(name: str, before: Any, after: Any) -> str:
    """A diff of two JSON states. Mask their secrets first."""
    old, new = (
        None if state is None else json.dumps(state, indent=2, sort_keys=True, default=str) + "\n"
        for state in (before, after)
    )
    return text_diff(name, old, new)


def _lines(text: str) -> list[str]:
    *whole, last = text.split("\n")
    return [f"{line}\n" for line in whole] + ([last] if last else [])
