"""What the records of rollbacks and of runbooks both take from a task's ledger."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from backout.model.entries import Header, Note
from backout.model.ledger import Ledger
from backout.reports.records.model import Moment, Rule

_QUALITY = {
    "quality-pass": "the quality gate passed",
    "quality-block": "the quality gate blocked",
    "force-pass": "the quality gate was force-passed",
}


def troubles(ledger: Ledger, before: datetime) -> Iterator[str]:
    """What had gone wrong in the task by then."""
    if ledger.state == "aborted":
        yield f"the task was stopped: {ledger.reason or 'no reason was given'}"
    bad = [
        step
        for step in ledger.steps
        if step.state in ("failed", "in_doubt") and step.at and step.at <= before
    ]
    for step in bad[-5:]:
        why = "; ".join(step.violations[:3]) or step.detail
        yield f"step {step.step} ({step.summary}) is {step.state}: {why}"
    for note in _notes(ledger, before):
        if note.kind == "evidence" and not note.passed:
            yield f"the evidence {note.text}"
        elif note.kind == "quality-block":
            yield _said(note)


def quality_moments(ledger: Ledger, until: datetime | None) -> Iterator[Moment]:
    for note in _notes(ledger, until):
        if note.at and note.kind in _QUALITY:
            yield Moment(at=note.at, event=_said(note), by=note.by, signed_with=note.signed_with)


def quality_rule(ledger: Ledger, acts: Sequence[datetime], ended: datetime | None) -> Rule:
    """`acts` are the times at which something was allowed to go ahead."""

    def verdict(at: datetime | None) -> Note | None:
        found = [n for n in _notes(ledger, at) if n.kind in ("quality-block", "force-pass")]
        return found[-1] if found else None

    ignored = [note for note in map(verdict, acts) if note and note.kind == "quality-block"]
    last = ignored[0] if ignored else verdict(ended)
    by = f" (by {last.by})" if last and last.by else ""
    return Rule(
        rule="quality_gate",
        held=not ignored,
        detail=f"{_said(last)}{by}" if last else "no block stood",
    )


def owner_rule(header: Header, approvers: Sequence[str]) -> Iterator[Rule]:
    if header.owner:
        allowed = {header.owner, header.reviewer if header.must_agree else None}
        held = not approvers or (header.owner in approvers and allowed.issuperset(approvers))
        names = " and ".join(dict.fromkeys(approvers)) or "nobody"
        detail = f"the owner is {header.owner}; {names} approved"
        yield Rule(rule="owner_only", held=held, detail=detail)


def _notes(ledger: Ledger, until: datetime | None) -> list[Note]:
    return [note for note in ledger.notes if not (until and note.at and note.at > until)]


def _said(note: Note) -> str:
    return _QUALITY[note.kind] + (f": {note.text}" if note.text else "")
