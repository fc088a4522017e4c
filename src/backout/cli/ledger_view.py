"""A ledger on the terminal."""

from collections import Counter, defaultdict

from rich.text import Text

from backout.cli.screen import first, line, text, word
from backout.model.approvals import key_option, proof_of
from backout.model.change import Change
from backout.model.entries import Note
from backout.model.ledger import Ledger, Step
from backout.model.text import count, listed
from backout.planning.items import pack_items
from backout.reports.searching import Found

SHOWN_PER_STEP = 25
SHOWN_LINES = 5
_INDENT = " " * 13
_NOTES = {
    "quality-pass": "quality passed",
    "quality-block": "quality blocked rollbacks",
    "force-pass": "the quality block was force-passed",
    "widen": "the scope was widened",
    "pause": "GAP: recording was paused",
    "resume": "recording resumed",
    "evidence": "evidence",
    "remark": "remark",
}


def print_ledger(
    ledger: Ledger, *, whole: bool = False, found: Found | None = None, empty: str = "No steps."
) -> None:
    """Without `whole`, a step's long command and long list of changes are cut.

    `found` is given for the result of a search, in which no row is folded.
    """
    header = ledger.header
    title = f": {header.title}" if header.title else ""
    reason = f" ({ledger.reason.removeprefix('aborted ')})" if ledger.reason else ""
    line(text(f"Task {ledger.task}{title}", "bold"), "  ", word(ledger.state), reason)
    line(header.workspace + (f", owned by {header.owner}" if header.owner else ""), style="dim")
    notes: dict[int, list[Note]] = defaultdict(list)
    for note in ledger.notes:
        notes[note.after_step].append(note)
    prompts, turn = {each.turn: each.prompt for each in ledger.turns}, None
    day = None
    line()
    for step in ledger.steps:
        for after in sorted(number for number in notes if number < step.step):
            _print_notes(notes.pop(after))
        if step.at and day != (began := step.at.astimezone().date()):
            day = began
            line(f"{day:%Y-%m-%d %A}", style="dim")
        if step.turn not in (None, turn):
            turn = step.turn
            line(f"Turn {turn}: {prompts.get(turn or 0, '')}", style="bold cyan")
        _print_step(ledger, step, whole, found)
    _print_notes([note for after in sorted(notes) for note in notes[after]])
    if not ledger.steps:
        line(empty)
    most = None if whole else SHOWN_PER_STEP
    for unrun in first(ledger.never_ran, most, "           and {} more that never ran"):
        line(
            "        -  ",
            text("never ran", "dim"),
            f"  {unrun.summary}",
            text(f"  (step {unrun.position} of the task file)", "dim"),
        )
    for warning in ledger.warnings:
        line(f"Warning: {warning}", style="yellow")


def marks(change: Change) -> list[str]:
    return [*change.marks, f"undid {change.undoes}"] if change.undoes else change.marks


def _print_step(ledger: Ledger, step: Step, whole: bool, found: Found | None) -> None:
    state = word(step.state)
    state.pad_right(9 - len(state))
    approvals = [
        answer.sentence + (f"; {proof_of(answer.signed_with)}" if answer.by else "")
        for answer in step.answers
        if answer.approved
    ]
    detail = step.detail if step.ran or not step.detail else f"did not run: {step.detail}"
    remarks = "; ".join(filter(None, [*approvals, "detached" if step.detached else "", detail]))
    line(
        text(f"{step.at.astimezone():%H:%M}" if step.at else " " * 5, "dim"),
        text(f"{step.step:>4}  ", "bold"),
        state,
        f"  {step.summary}",
        text(f"  ({remarks})" if remarks else "", "dim"),
    )
    # Whoever is to approve a step must see all of it.
    if step.command and (whole or step.state == "waiting"):
        for each in step.command.splitlines():
            line(f"{_INDENT}| {each}", style="dim")
    for each in step.denials:
        line(f"{_INDENT}{each}", style="red")
    for each in step.error.splitlines():
        line(f"{_INDENT}> {each}", style="red")
    if step.state == "waiting":
        signed = key_option(ledger.header.owner, step.gate.approvers if step.gate else ())
        line(f"{_INDENT}backout approve {step.step} --task {ledger.task}{signed}", style="yellow")
    rows = [[each] for each in step.changes] if whole or found is not None else _rows(step.changes)
    for changes in rows if whole else rows[:SHOWN_PER_STEP]:
        first_one, several = changes[0], len(changes) > 1
        runs = pack_items(change.item for change in changes)
        items = listed(runs, 2) if several else first_one.item
        label = f"{first_one.fold}: {count(len(changes), 'change')}" if several else first_one.label
        tally = Counter(mark for change in changes for mark in marks(change))
        flags = [
            Text.assemble("  [", "" if number == len(changes) else f"{number:,} ", word(mark), "]")
            for mark, number in tally.items()
        ]
        line(_INDENT, text(items, "cyan"), f"  {label}", *flags)
        hits = (found or {}).get(first_one.item, [])
        rest = f"{_INDENT}  and {{}} more; backout diff {first_one.item} --task {ledger.task}"
        for hit in first(hits, SHOWN_LINES, rest):
            hunk = text("" if hit.item == first_one.item else f"{hit.item}  ", "cyan")
            line(f"{_INDENT}  ", hunk, text(hit.excerpt, "green" if hit.line[0] == "+" else "red"))
    if more := step.omitted + (0 if whole else sum(map(len, rows[SHOWN_PER_STEP:]))):
        where = "only its home lists them" if step.omitted else "--all lists them"
        line(f"{_INDENT}and {count(more, 'more change')}; {where}", style="dim")


def _rows(changes: list[Change]) -> list[list[Change]]:
    """The changes that have one `fold` share the row of the first."""
    rows: dict[tuple[str, str], list[Change]] = defaultdict(list)
    for change in changes:
        rows[change.fold, "" if change.fold else change.item].append(change)
    return list(rows.values())


def _print_notes(notes: list[Note]) -> None:
    for note in notes:
        by, said = f" by {note.by}" if note.by else "", f": {note.text}" if note.text else ""
        proof = f" ({proof_of(note.signed_with)})" if note.kind in ("widen", "force-pass") else ""
        line(f"        *  {_NOTES[note.kind]}{by}{said}{proof}", style="yellow")
