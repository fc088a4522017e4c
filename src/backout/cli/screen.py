"""The terminal. Users' text is always passed as text, never as markup."""

import sys
from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import cache
from typing import TypeVar

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from backout.model.text import printable

STYLES = {
    **dict.fromkeys(("ok", "done", "finished"), "green"),
    **dict.fromkeys(("failed", "denied", "aborted", "irreversible", "refused"), "red"),
    **dict.fromkeys(("skipped", "waiting", "in_doubt", "manual", "lossy", "doubtful"), "yellow"),
    **dict.fromkeys(("running", "kept", "forced"), "cyan"),
    "undone": "magenta",
}
_PIPE_WIDTH = 240
_Row = TypeVar("_Row")


@cache
def console() -> Console:
    width = None if sys.stdout.isatty() else _PIPE_WIDTH
    return Console(highlight=False, markup=False, emoji=False, width=width)


def is_interactive() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty()


def text(value: object, style: str = "") -> Text:
    return Text(printable(str(value)), style)


def word(value: str) -> Text:
    """A state or a result, in its colour."""
    return text(value, STYLES.get(value, ""))


def line(*parts: str | Text, style: str = "") -> None:
    """Never wrapped by Backout, so that a command can be copied whole."""
    whole = Text.assemble(
        *(part if isinstance(part, Text) else text(part, style) for part in parts)
    )
    console().print(whole, soft_wrap=True)


def table(*heads: str) -> Table:
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, header_style="bold")
    for head in heads:
        made.add_column(head, overflow="fold", no_wrap=head in ("#", "Result", "State"))
    return made


def print_table(heads: Sequence[str], rows: Sequence[Sequence[object]], *, empty: str) -> None:
    made = table(*heads)
    for row in rows:
        made.add_row(*(cell if isinstance(cell, Text) else text(cell) for cell in row))
    if rows:
        console().print(made)
    else:
        line(empty)


def first(rows: Sequence[_Row], most: int | None, rest: str) -> Iterator[_Row]:
    """The rows to print. After the last it prints `rest`, with the number of any others as `{}`."""
    yield from rows[:most]
    if more := len(rows) - len(rows[:most]):
        line(rest.replace("{}", f"{more:,}", 1), style="dim")


def minute(at: datetime) -> str:
    return f"{at.astimezone():%Y-%m-%d %H:%M}"


def print_diff(diff: str) -> None:
    styles = {"+": "green", "-": "red", "@": "cyan"}
    for row in diff.removesuffix("\n").split("\n") if diff else ():
        style = "bold" if row.startswith(("+++ ", "--- ")) else styles.get(row[:1], "")
        if sys.stdout.isatty():
            line(row, style=style)
        else:
            print(printable(row))
