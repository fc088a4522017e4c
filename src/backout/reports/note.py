"""A task's rollback note: what a reviewer needs to ship the work and to take it back."""

import os
from contextlib import suppress

from pydantic import BaseModel

from backout.model.change import Change
from backout.model.entries import Note, TaskState
from backout.model.errors import StoreError
from backout.model.ledger import Ledger
from backout.model.text import command_line, count, fenced, markdown
from backout.planning.selection import FILE_FAMILIES
from backout.reports.output import end_key
from backout.reports.pages import bullets, code, page, table
from backout.store.store import Store

MARK = {"rollback_note": True}
"""The data of the remark that says that a note was written."""
WIDE_CHANGES = 25
WIDE_FOLDERS = 5
WIDE_TARGETS = 2
_ROWS = 100


class Evidence(BaseModel):
    passed: bool | None
    """None if it did not run."""
    text: str
    output: str | None = None
    output_end: str | None = None
    """Its last lines, redacted. Only the task's home has them."""


class RollbackNote(BaseModel):
    task: str
    title: str
    state: TaskState
    owner: str | None
    reviewer: str | None
    changes: list[Change]
    """Those that stand, oldest first."""
    evidence: Evidence
    revert: list[str]
    """Commands."""
    cannot_revert: list[Change]
    check_after_rollback: str | None
    too_wide: bool
    warnings: list[str]


def note_of(ledger: Ledger, store: Store | None = None) -> RollbackNote:
    header, evidence = ledger.header, evidence_of(ledger)
    if store and evidence.output:
        with suppress(StoreError):
            evidence.output_end = store.blobs.recall(end_key(ledger.task, evidence.output))
    standing = [change for change in ledger.changes() if change.stands]
    wide = _too_wide(standing, header.workspace)
    return RollbackNote(
        task=ledger.task,
        title=header.title,
        state=ledger.state,
        owner=header.owner,
        reviewer=header.reviewer,
        changes=standing,
        evidence=evidence,
        revert=_revert(ledger.task, [change for change in standing if change.reversible]),
        cannot_revert=[change for change in standing if change.reversibility != "exact"],
        check_after_rollback=header.check_after_rollback,
        too_wide=bool(wide),
        warnings=[*wide, *_doubts(ledger, standing)],
    )


def evidence_of(ledger: Ledger) -> Evidence:
    if found := _evidence_note(ledger):
        return Evidence(passed=found.passed, text=found.text, output=found.output)
    if command := ledger.header.evidence:
        return Evidence(passed=None, text=f'{command} has not run; "backout finish" runs it')
    return Evidence(passed=None, text="the task names no evidence command")


def has_note(ledger: Ledger) -> bool:
    """Whether a note was written after the task's last change, and so describes all of it."""
    last = max((s.step for s in ledger.steps if s.changes and not s.rollback), default=0)
    return any(note.data == MARK and note.after_step >= last for note in ledger.notes)


def gaps(ledger: Ledger) -> list[str]:
    """Why the ledger may not be the whole story."""
    found = list(ledger.warnings)
    if any(note.kind == "pause" for note in ledger.notes):
        found.append("Recording was paused, and what happened meanwhile is not in the ledger.")
    if omitted := sum(step.omitted for step in ledger.steps):
        found.append(f"Only the task's own home lists {count(omitted, 'more change')}.")
    return found


def note_page(note: RollbackNote) -> str:
    verdict = {True: "Passed", False: "Failed", None: "Not run"}[note.evidence.passed]
    changed = [(c.item, c.label, c.reverse, ", ".join(c.marks)) for c in note.changes]
    lasting = [
        (c.item, c.label, c.reversibility, "; ".join(c.notes), c.manual_command or "")
        for c in note.cannot_revert
    ]
    check, whole, end = note.check_after_rollback, note.evidence.output, note.evidence.output_end
    return page(
        f"## Rollback note: {markdown(note.title or note.task)}",
        f"Task {code(note.task)} is {note.state}.",
        *(f"> **Warning:** {markdown(warning)}" for warning in note.warnings),
        "### What changed",
        table(("Item", "Change", "Undo", "Remarks"), changed, _ROWS) if changed else "Nothing.",
        "### Evidence",
        f"**{verdict}:** {markdown(note.evidence.text)}.",
        end and f"Its output ends:\n\n{fenced(end, 'text')}",
        whole and f"All of its output, where the task ran: {code(f'backout cat {whole}')}",
        "### How to revert",
        fenced("\n".join(note.revert), "sh") if note.revert else "There is nothing to undo.",
        "Run it on the machine that recorded the task. It shows a plan, newest change first, and "
        "undoes nothing until a person confirms it."
        if note.revert
        else None,
        "### What cannot be reverted",
        table(("Item", "Change", "Undo is", "Why", "By hand"), lasting, _ROWS)
        if lasting
        else "Nothing that Backout saw.",
        "### Check afterwards",
        f"The rollback runs {code(check)} and reports its result."
        if check
        else "The task names no `check_after_rollback`.",
        "### Owner",
        bullets(
            [
                f"Owner: {markdown(note.owner)}" if note.owner else "The task has no owner.",
                *([f"Reviewer: {markdown(note.reviewer)}"] if note.reviewer else []),
            ]
        ),
    )


def _evidence_note(ledger: Ledger) -> Note | None:
    return next((note for note in reversed(ledger.notes) if note.kind == "evidence"), None)


def _revert(task: str, reversible: list[Change]) -> list[str]:
    """`all` leaves out kept changes, so then the steps are named."""
    if all(change.state == "applied" for change in reversible):
        words = ["all"]
    else:
        steps = dict.fromkeys(str(change.step) for change in reversible)
        words = [word for step in steps for word in ("--item", step)]
    return [command_line(["backout", "rollback", *words, "--task", task])] if reversible else []


def _too_wide(standing: list[Change], workspace: str) -> list[str]:
    things = {change.id for change in standing}
    paths = [os.path.relpath(each[5:], workspace) for each in things if each.startswith("file:")]
    folders = {path.partition("/")[0] for path in paths if "/" in path}
    targets = {
        change.target.label
        for change in standing
        if change.target and change.id.partition(":")[0] not in FILE_FAMILIES
    }
    measures = (
        (len(things), WIDE_CHANGES, "files and resources"),
        (len(folders), WIDE_FOLDERS, "top-level folders"),
        (len(targets), WIDE_TARGETS, "accounts, clusters or engines"),
    )
    over = [f"{size:,} {what} (over {most})" for size, most, what in measures if size > most]
    wide = f"This is too wide to revert cleanly: it touches {' and '.join(over)}. Split it."
    return [wide] if over else []


def _doubts(ledger: Ledger, standing: list[Change]) -> list[str]:
    found = gaps(ledger)
    if lasting := sum(change.reversibility != "exact" for change in standing):
        found.append(f"A rollback will not fully undo {count(lasting, 'change')}.")
    if doubtful := sum(change.doubtful for change in standing):
        found.append(f"Someone else may have made {count(doubtful, 'change')}, marked doubtful.")
    evidence = _evidence_note(ledger)
    for step in ledger.steps:
        if step.violations:
            found.append(f"Step {step.step} broke the limits: {'; '.join(step.violations[:3])}.")
        if step.state in ("waiting", "running", "in_doubt"):
            found.append(f"Step {step.step} is {step.state.replace('_', ' ')}.")
        if evidence and step.changes and step.step > evidence.after_step:
            found.append(f"Step {step.step} made changes after the evidence ran.")
    if block := ledger.quality_block:
        found.append(f"The quality gate blocks rollbacks: {block.text or 'no reason was given'}.")
    return found
