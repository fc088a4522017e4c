"""Pieces of Markdown in which users' text stays text."""

import re
from collections.abc import Iterable, Sequence

from backout.model.text import markdown, one_line


def page(*blocks: str | None) -> str:
    return "\n\n".join(filter(None, blocks)) + "\n"


def bullets(lines: Iterable[str]) -> str:
    """The lines are Markdown already."""
    return "\n".join(f"- {each}" for each in lines)


def code(text: str) -> str:
    """A code span that the text cannot close. Not for a table's cell."""
    text = one_line(text)
    ticks = "`" * max([1, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{ticks} {text} {ticks}" if "`" in text else f"`{text}`"


def codes(texts: Iterable[str]) -> str:
    return ", ".join(map(code, texts))


def table(heads: Sequence[str], rows: Sequence[Sequence[object]], limit: int | None = None) -> str:
    lines = [heads, ["---"] * len(heads), *([markdown(str(c)) for c in r] for r in rows[:limit])]
    made = "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
    return f"{made}\n\nAnd {len(rows) - limit:,} more." if limit and len(rows) > limit else made
