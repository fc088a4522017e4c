"""A runbook run's records, from the ledger of the task that recorded it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, get_args

from pydantic import TypeAdapter, ValidationError

from backout.model.entries import Answer, Note
from backout.model.ledger import Ledger, Step
from backout.model.runbook import Stage
from backout.model.text import count
from backout.reports.records.model import (
    Approval,
    Done,
    IncidentRecord,
    Moment,
    Operation,
    OperationsRecord,
    Records,
    Remaining,
    Rule,
    StepOutcome,
)
from backout.reports.records.parts import owner_rule, quality_moments, quality_rule, troubles
from backout.runbooks.model import (
    EVENT,
    Approvable,
    PlannedCommand,
    RunConfirmed,
    RunEnded,
    RunEvent,
    RunOpened,
    RunStaged,
)

_EVENT: TypeAdapter[RunEvent] = TypeAdapter(RunEvent)
_LISTED_CHANGES = 10


@dataclass
class Run:
    ledger: Ledger
    opened: RunOpened
    started: datetime
    by: str | None
    confirmed: Note | None = None
    end: RunEnded | None = None
    ended: datetime | None = None
    steps: dict[tuple[int, Stage], Step] = field(default_factory=dict)
    timeline: list[Moment] = field(default_factory=list)

    def ran(self, position: int, stage: Stage = "run") -> Step | None:
        """The task's step for that command, if the command was started."""
        step = self.steps.get((position, stage))
        if step is None or not step.ran or step.state == "waiting":
            return None
        return None if self.end and step.step in self.end.unstarted else step

    def denials(self, position: int) -> list[str]:
        steps = (self.ran(position, stage) for stage in get_args(Stage))
        return [each for step in steps if step for each in step.denials]


def run_of(ledger: Ledger) -> Run | None:
    """None unless the task records a runbook's run."""
    run, numbered = None, {step.step: step for step in ledger.steps}
    for note in ledger.notes:
        try:
            event = _EVENT.validate_python(note.data.get(EVENT))
        except ValidationError:
            continue
        if run is None and isinstance(event, RunOpened) and note.at:
            run = Run(ledger, event, note.at, note.by)
        if run is None or run.end or note.at is None:
            continue
        if isinstance(event, RunStaged):
            step = numbered.get(note.after_step + 1)
            # A worker that dies just after a remark writes it again.
            if step and run.steps.get((event.position, event.stage)) is not step:
                run.steps[event.position, event.stage] = step
                run.timeline.append(_moment(event, step, note.at))
            continue
        answers = ledger.plan_answers if isinstance(event, RunConfirmed) else []
        key = _proofs(answers).get(note.by or "")
        run.timeline.append(Moment(at=note.at, event=note.text, by=note.by, signed_with=key))
        if isinstance(event, RunConfirmed):
            run.confirmed = note
        elif isinstance(event, RunEnded):
            run.end, run.ended = event, note.at
    return run


def runbook_records(run: Run, subject: Ledger | None) -> Records:
    opened, gated = run.opened, subject or run.ledger
    steps = [_operation(run, place, planned) for place, planned in enumerate(opened.steps, 1)]
    common: dict[str, Any] = {
        "kind": "runbook",
        "id": run.ledger.task,
        "task": opened.subject,
        "started": run.started,
        "ended": run.ended,
        "outcome": run.end.outcome if run.end else "unfinished",
        "detail": run.end.detail if run.end else "",
    }
    rules = list(_rules(run, steps, gated))
    asked = f"{run.by} started runbook {opened.name}" + (opened.reason and f": {opened.reason}")
    timeline = [*quality_moments(gated, run.ended), *run.timeline]
    incident = IncidentRecord(
        **common,
        trigger=[asked, *(troubles(subject, run.started) if subject else ())],
        owner=run.ledger.header.owner,
        timeline=sorted(timeline, key=lambda moment: moment.at),
        undone=[
            Done(item=step.item, label=step.action)
            for step in steps
            if step.result == "ok" and step.operation != "read"
        ],
        remains=[
            Remaining(item=step.item, label=step.action, why=_why(run, step))
            for step in steps
            if step.result != "ok"
        ],
    )
    return Records(OperationsRecord(**common, plan=opened.hash, steps=steps, rules=rules), incident)


def _why(run: Run, operation: Operation) -> str:
    return "; ".join([operation.result.replace("_", " "), *run.denials(int(operation.item))])


def _moment(staged: RunStaged, step: Step, at: datetime) -> Moment:
    what = f"{staged.stage.replace('_', ' ')} of step {staged.position} is {step.state}"
    by, key = next(((a.by, a.signed_with) for a in step.answers if a.by), (None, None))
    what = "; ".join([f"{what}: {step.summary}", *step.denials])
    return Moment(at=step.at or at, event=what, by=by, signed_with=key)


def _proofs(answers: list[Answer]) -> dict[str, str]:
    return {a.by: a.signed_with for a in answers if a.by and a.signed_with}


def _operation(run: Run, position: int, planned: PlannedCommand) -> Operation:
    step, approval = run.ran(position), Approval()
    names = [each.by for each in step.answers if each.approved and each.by] if step else []
    if step and names:
        proofs = _proofs(step.answers)
        approval = Approval(how="inline", by=list(dict.fromkeys(names)), signed_with=proofs)
    elif step and planned.operation in run.opened.pre_approved:
        approval = Approval(how="pre_approved", by=list(run.opened.trusted_by))
    return Operation(
        item=str(position),
        action=f"{planned.name}: {planned.command}",
        operation=planned.operation,
        approval=approval,
        result=_result(run, position, planned),
        evidence=[line for stage in get_args(Stage) for line in _evidence(run, position, stage)],
    )


def _result(run: Run, position: int, planned: PlannedCommand) -> StepOutcome:
    asked, step = run.steps.get((position, "run")), run.ran(position)
    if step is None:
        cancelled = run.end and run.end.outcome == "cancelled"
        return "declined" if asked and cancelled else "not_run"
    if step.state in ("running", "in_doubt"):
        return "in_doubt"
    check = run.steps.get((position, "check"))
    wrote = planned.operation == "read" and step.changes
    checked = check is None or (check.state == "done" and not check.changes)
    whole = step.state == "done" and not run.denials(position)
    return "ok" if whole and checked and not wrote else "failed"


def _evidence(run: Run, position: int, stage: Stage) -> Iterator[str]:
    if step := run.steps.get((position, stage)):
        how = step.detail if step.exit_code is None else f"exit code {step.exit_code}"
        output = run.end and run.end.outputs.get(step.step)
        shown = f"; output: backout cat {output}" if output else ""
        yield f"{stage.replace('_', ' ')}, ledger step {step.step}: {how or step.state}{shown}"
        yield from step.denials
        yield from (f"{change.item} {change.label}" for change in step.changes[:_LISTED_CHANGES])
        if (more := len(step.changes) + step.omitted - _LISTED_CHANGES) > 0:
            yield f"and {count(more, 'more change')}"


def _rules(run: Run, operations: list[Operation], gated: Ledger) -> Iterator[Rule]:
    opened, header, confirmed = run.opened, run.ledger.header, run.confirmed
    started = {key: step for key in run.steps if (step := run.ran(*key))}
    real = [step for (_, stage), step in started.items() if stage == "run"]
    trusters = " and ".join(opened.trusted_by) or "nobody"
    yield Rule(
        rule="trusted",
        held=not started or bool(opened.trusted_by),
        detail=f"{trusters} trusted hash {opened.hash[:12]}",
    )
    first = min((step.step for step in real), default=0)
    yield Rule(
        rule="person_confirmed",
        held=not real or bool(opened.interactive and confirmed and confirmed.after_step < first),
        detail=f"{confirmed.by} confirmed the plan" if confirmed else "nobody confirmed",
    )
    dry = [run.ran(n, "dry_run") for n, each in enumerate(opened.steps, 1) if each.has_dry_run]
    passed = [step for step in dry if step and step.state == "done"]
    yield Rule(
        rule="dry_run_first",
        held=not real or (len(passed) == len(dry) and all(step.step < first for step in passed)),
        detail=f"{len(passed)} of {count(len(dry), 'dry run command')} passed",
    )
    risky = [
        each
        for each in operations
        if each.operation not in get_args(Approvable) and run.ran(int(each.item))
    ]
    inline = sum(each.approval.how == "inline" for each in risky)
    yield Rule(
        rule="asked_inline",
        held=inline == len(risky),
        detail=f"destructive, network and spend steps: {len(risky)} ran, {inline} after a yes",
    )
    wrote = [
        str(step.step)
        for (position, stage), step in started.items()
        if step.changes and (stage != "run" or opened.steps[position - 1].operation == "read")
    ]
    yield Rule(
        rule="reads_changed_nothing",
        held=not wrote,
        detail=f"ledger step {', '.join(wrote)} made changes" if wrote else "no change was seen",
    )
    approvers = [
        by for each in operations if each.approval.how == "inline" for by in each.approval.by
    ]
    yield from owner_rule(header, [confirmed.by or "", *approvers] if confirmed else approvers)
    if header.must_agree:
        agreed = header.reviewer in opened.trusted_by
        detail = f"{header.reviewer} {'trusted' if agreed else 'had not trusted'} the runbook"
        yield Rule(rule="reviewer_heard", held=agreed or not started, detail=detail)
    yield quality_rule(gated, [step.at for step in started.values() if step.at], run.ended)
