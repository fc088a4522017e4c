"""A ledger on the terminal."""

from collections import defaultdict

from rich.text import Text

from backout.cli.screen import first, line, text, word
from backout.model.approvals import key_option, proof_of
from backout.model.change import Change
from backout.model.entries import Note
from backout.model.ledger import Ledger, Step
from backout.model.text import count

SHOWN_PER_STEP = 25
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


def print_ledger(ledger: Ledger, *, whole: bool = False) -> None:
    """Without `whole`, a step's long command and long list of changes are cut."""
    header = ledger.header
    title = f": {header.title}" if header.title else ""
    reason = f" ({ledger.reason.removeprefix('aborted ')})" if ledger.reason else ""
    line(text(f"Task {ledger.task}{title}", "bold"), "  ", word(ledger.state), reason)
    line(header.workspace + (f", owned by {header.owner}" if header.owner else ""), style="dim")
    notes: dict[int, list[Note]] = defaultdict(list)
    for note in ledger.notes:
        notes[note.after_step].append(note)
    prompts, turn = {each.turn: each.prompt for each in ledger.turns}, None
    line()
    for step in ledger.steps:
        for after in sorted(number for number in notes if number < step.step):
            _print_notes(notes.pop(after))
        if step.turn not in (None, turn):
            turn = step.turn
            line(f"Turn {turn}: {prompts.get(turn or 0, '')}", style="bold cyan")
        _print_step(ledger, step, whole)
    _print_notes([note for after in sorted(notes) for note in notes[after]])
    if not ledger.steps:
        line("No steps.")
    most = None if whole else SHOWN_PER_STEP
    for unrun in first(ledger.never_ran, most, "      and {} more that never ran"):
        line(
            "   -  ",
            text("never ran", "dim"),
            f"  {unrun.summary}",
            text(f"  (step {unrun.position} of the task file)", "dim"),
        )
    for warning in ledger.warnings:
        line(f"Warning: {warning}", style="yellow")


def marks(change: Change) -> list[str]:
    return [*change.marks, f"undid {change.undoes}"] if change.undoes else change.marks


def _print_step(ledger: Ledger, step: Step, whole: bool) -> None:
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
        text(f"{step.step:>4}  ", "bold"),
        state,
        f"  {step.summary}",
        text(f"  ({remarks})" if remarks else "", "dim"),
    )
    # Whoever is to approve a step must see all of it.
    if step.command and (whole or step.state == "waiting"):
        for each in step.command.splitlines():
            line(f"{'':17}| {each}", style="dim")
    for each in step.error.splitlines():
        line(f"{'':17}> {each}", style="red")
    if step.state == "waiting":
        signed = key_option(ledger.header.owner, step.gate.approvers if step.gate else ())
        line(f"{'':17}backout approve {step.step} --task {ledger.task}{signed}", style="yellow")
    shown = step.changes if whole else step.changes[:SHOWN_PER_STEP]
    for change in shown:
        flags = [Text.assemble("  [", word(mark), "]") for mark in marks(change)]
        line(f"{'':17}", text(change.item, "cyan"), f"  {change.label}", *flags)
    if more := len(step.changes) - len(shown) + step.omitted:
        where = "only its home lists them" if step.omitted else "--all lists them"
        line(f"{'':17}and {count(more, 'more change')}; {where}", style="dim")


def _print_notes(notes: list[Note]) -> None:
    for note in notes:
        by, said = f" by {note.by}" if note.by else "", f": {note.text}" if note.text else ""
        proof = f" ({proof_of(note.signed_with)})" if note.kind in ("widen", "force-pass") else ""
        line(f"   *  {_NOTES[note.kind]}{by}{said}{proof}", style="yellow")
