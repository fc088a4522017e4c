"""How a row looks in the tree, and what is shown beside it."""

from collections.abc import Iterator
from datetime import date, datetime

from rich.text import Text

from backout.cli.ledger_view import marks
from backout.cli.picker.outline import Outline, Row
from backout.cli.picker.widgets import prose
from backout.cli.screen import minute
from backout.model.change import INFERRED
from backout.model.rollback import Item
from backout.model.text import count, one_line, printable
from backout.reports.lines import diff_lines, text, word

PREVIEWED = 30
"""Changes whose diffs are shown for a request or a step."""
_LINES = 10_000
_COLUMNS = 2_000
_OF_A_DIFF = ("+", "-", " ", "@")


def row_line(row: Row, width: int, query: str, *, current: bool) -> Text:
    indent = "  " * len(list(row.above()))
    arrow = ("▾" if row.open else "▸") if row.children else " "
    left = Text.assemble(">" if current else " ", indent, arrow, " ", _box(row), " ")
    if row.name:
        left.append(f"{row.name} ", "bold cyan" if row.kind == "request" else "cyan")
    sign = {"+": "green", "-": "red"}.get(row.title[:1], "") if row.hunk else ""
    left.append(one_line(row.title), "bold" if row.kind == "request" else sign)
    right = Text.assemble(*(Text.assemble(" ", word(mark)) for mark in _marks(row)), " ")
    counts = Text.assemble(
        (f"+{row.added}" if row.added else "", "green"),
        (f" -{row.removed}" if row.removed else "", "red"),
    )
    counts.align("right", max(counts.cell_len, 7))
    time = _when(row.step.at) if row.is_whole_step and row.step.at else ""
    right.append_text(Text.assemble(counts, (f" {time:>5} ", "dim")))
    if row.kind == "change" and row.is_whole_step and (said := _adds_to_the_label(row)):
        left.append(f"  {one_line(said)}", "dim")
    if query:
        left.highlight_words([query], "underline bold", case_sensitive=False)
    left.truncate(max(width - right.cell_len, 1), overflow="ellipsis", pad=True)
    whole = left + right
    return Text(whole.plain, "reverse") if current else whole


def _when(at: datetime) -> str:
    at = at.astimezone()
    return f"{at:%H:%M}" if at.date() == date.today() else f"{at:%d %b}"


def _adds_to_the_label(row: Row) -> str:
    """The step's command, unless it is only a tool's name and the same file."""
    words = row.step.summary.split()
    return "" if len(words) == 2 and row.title.endswith(words[1]) else row.step.summary


def _box(row: Row) -> Text:
    leaves = row.leaves()
    ticked = sum(leaf.ticked for leaf in leaves)
    if not leaves:
        return Text(" - ", "dim")
    if ticked and any(leaf.forced for leaf in leaves):
        return Text("[!]", "bold red")
    if ticked:
        return Text("[x]" if ticked == len(leaves) else "[~]", "bold green")
    return Text("[ ]")


def _marks(row: Row) -> list[str]:
    if row.hunk:
        return ["undone"] if row.hunk.undone else []
    if row.item:
        return marks(row.item)
    items = [each.item for each in row.walk() if each.kind == "change" and each.item]
    doubtful = ["doubtful"] if all(item.doubtful for item in items) else []
    return doubtful + ([] if row.open else [count(len(items), "change")])


def details(outline: Outline, row: Row, width: int) -> Iterator[Text]:
    step = row.step
    if step.turn and not step.rollback:
        prompt = f"Request {step.turn}: {outline.prompts.get(step.turn, '')}"
        own = row.kind == "request"
        yield from _cut(prose(prompt, width, "bold" if own else "dim"), None if own else 1, width)
    if row.kind != "request":
        said = f"Step {step.step}{f', {minute(step.at)}' if step.at else ''}: "
        said += (row.is_whole_step and step.command) or step.summary
        yield from _cut(prose(said, width, "dim"), None if row.kind == "step" else 3, width)
    changes = [each for each in outline.inside(row) if each.kind == "change"] or [row]
    room = _LINES
    unfolded = [each for each in changes if not (each.item and each.item.fold)]
    shown = (unfolded or changes)[:PREVIEWED]
    for change in shown:
        assert change.item is not None
        if len(changes) > 1:
            yield Text()
        yield from _heading(change, change.item, width)
        lines = _body(change.diff)
        for line in lines[:room]:
            line = line if len(line) <= _COLUMNS else f"{line[:_COLUMNS]}…"
            yield from diff_lines(line) if line.startswith(_OF_A_DIFF) else prose(line, width)
        if len(lines) > room:
            more = f"and {len(lines) - room:,} more lines: backout diff {change.item.item}"
            yield text(more, "dim")
        room = max(room - len(lines), 0)
    if more_changes := len(changes) - len(shown):
        yield from prose(f"\nand {count(more_changes, 'more change')}", width, "dim")


def _cut(lines: list[Text], most: int | None, width: int) -> list[Text]:
    kept = lines[:most]
    if len(kept) < len(lines):
        kept[-1].truncate(width - 1)
        kept[-1].append("…")
    return kept


def _heading(row: Row, item: Item, width: int) -> Iterator[Text]:
    hunk = row.name if row.hunk else ""
    yield from prose(f"{item.item}{hunk} {one_line(item.label)}", width, "bold")
    notes = [note for note in item.notes if note != INFERRED]
    if why := _why_passed_over(item, notes):
        yield from prose(why, width, "yellow")
    elif notes:
        yield from prose("; ".join(notes), width, "yellow")


def _why_passed_over(item: Item, notes: list[str]) -> str:
    said = "; ".join(notes)
    if not item.reversible:
        return f"Backout cannot undo this: {'; '.join([item.reverse, *notes])}"
    if item.undoes:
        return f"It undid {item.undoes}. Tick it to bring that back."
    if item.state == "kept":
        return "Stays unticked unless you tick it: it was marked to keep"
    if item.backup:
        return "Stays unticked unless you tick it: it is a backup"
    if item.doubtful:
        return f"Stays unticked unless you tick it: {said or 'someone else may have made it'}"
    return ""


def _body(diff: str | None) -> list[str]:
    """Without the two lines that name the file, which the heading does."""
    lines = printable("Reading…" if diff is None else diff).removesuffix("\n").split("\n")
    if len(lines) > 2 and lines[0].startswith("--- ") and lines[1].startswith("+++ "):
        del lines[:2]
    # Where only some lines end in CR, that may be the change.
    if all(line.endswith("\\r") for line in lines if line.startswith(("+", "-", " "))):
        lines = [line.removesuffix("\\r") for line in lines]
    return lines if diff != "" else []
