"""Styled lines for any screen. Users' text is always passed as text, never as markup."""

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


def text(value: object, style: str = "") -> Text:
    return Text(printable(str(value)), style)


def word(value: str) -> Text:
    """A state or a result, in its colour."""
    return text(value, STYLES.get(value, ""))


def table(*heads: str) -> Table:
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, header_style="bold")
    for head in heads:
        made.add_column(head, overflow="fold", no_wrap=head in ("#", "Result", "State"))
    return made


def drawn(rows: Table, width: int) -> list[Text]:
    lines = Console(width=width).render_lines(rows, pad=False)
    return [Text.assemble(*((part.text, part.style or "") for part in each)) for each in lines]


def diff_lines(diff: str) -> list[Text]:
    styles = {"+": "green", "-": "red", "@": "cyan"}
    return [
        text(row, "bold" if row.startswith(("+++ ", "--- ")) else styles.get(row[:1], ""))
        for row in (diff.removesuffix("\n").split("\n") if diff else ())
    ]
