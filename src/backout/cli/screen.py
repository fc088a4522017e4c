"""The terminal. Users' text is always passed as text, never as markup."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from functools import cache
from typing import TypeVar

from rich.console import COLOR_SYSTEMS, Console
from rich.segment import Segment
from rich.text import Text

from backout.model.text import printable
from backout.reports.lines import STYLES as STYLES
from backout.reports.lines import columns, diff_lines, wrapped
from backout.reports.lines import text as text
from backout.reports.lines import word as word

BURST_SECONDS = 0.08
"""Keys that come closer together than this were pasted, and confirm nothing."""
_PIPE_WIDTH = 240
_Row = TypeVar("_Row")


@cache
def console() -> Console:
    width = None if sys.stdout.isatty() else _PIPE_WIDTH
    return Console(highlight=False, markup=False, emoji=False, width=width)


def is_interactive() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty()


def is_full_screen() -> bool:
    """Whether the picker can open. It draws on stderr."""
    dumb = os.environ.get("TERM", "") in ("", "dumb", "unknown")
    return is_interactive() and sys.stderr.isatty() and not dumb


def line(*parts: str | Text, style: str = "") -> None:
    """Never wrapped by Backout, so that a command can be copied whole."""
    screen = console()
    plain = "".join(part.plain if isinstance(part, Text) else printable(part) for part in parts)
    # With no colours and no tabs there is nothing to lay out, which is most of a log's time.
    if screen.color_system is None and "\t" not in plain:
        print(plain, flush=True)
        return
    whole = Text.assemble(
        *(part if isinstance(part, Text) else text(part, style) for part in parts)
    )
    if "\t" in plain or "\n" in plain:
        screen.print(whole, soft_wrap=True)
        return
    pieces = whole.render(screen)
    system = COLOR_SYSTEMS[screen.color_system or ""]
    styled = (
        look.render(words, color_system=system) if look else words
        for words, look, _ in (Segment.remove_color(pieces) if screen.no_color else pieces)
    )
    print("".join(styled), flush=True)


def paragraph(words: str, style: str = "") -> None:
    """Prose, which is wrapped at spaces."""
    print_lines(wrapped(text(words, style), console().width))


def print_table(heads: Sequence[str], rows: Sequence[Sequence[object]], *, empty: str) -> None:
    cells = [[cell if isinstance(cell, Text) else text(cell) for cell in row] for row in rows]
    if rows:
        print_lines(columns(heads, cells, console().width))
    else:
        line(empty)


def first(rows: Sequence[_Row], most: int | None, rest: str) -> Iterator[_Row]:
    """The rows to print. After the last it prints `rest`, with the number of any others as `{}`."""
    yield from rows[:most]
    if more := len(rows) - len(rows[:most]):
        line(rest.replace("{}", f"{more:,}", 1), style="dim")


def minute(at: datetime) -> str:
    return f"{at.astimezone():%Y-%m-%d %H:%M}"


def print_lines(lines: Iterable[Text]) -> None:
    for each in lines:
        line(each)


def print_diff(diff: str) -> None:
    if sys.stdout.isatty():
        print_lines(diff_lines(diff))
    elif diff:
        print(printable(diff.removesuffix("\n")))
