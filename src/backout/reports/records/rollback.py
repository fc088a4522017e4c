"""A rollback's records, from its history and its task's ledger."""

from collections.abc import Iterator
from typing import Any

from backout.compensations.files.record import is_file_kind
from backout.model.ledger import Ledger
from backout.model.rollback import Item, RollbackRequest
from backout.model.text import count, one_line, summarize
from backout.reports.records.model import (
    Approval,
    Done,
    IncidentRecord,
    Operation,
    OperationsRecord,
    Outcome,
    Records,
    Remaining,
    Rule,
)
from backout.reports.records.parts import owner_rule, quality_moments, quality_rule, troubles
from backout.reports.records.rollback_history import RollbackHistory
from backout.runbooks.model import OperationClass


def rollback_records(history: RollbackHistory, ledger: Ledger) -> Records:
    """`ledger` is the task as it was when the rollback ended."""
    final, chosen = history.final, _chosen(history, ledger)
    began = history.confirmed if history.step else None
    approval = Approval()
    if began:
        approval = Approval(
            how="confirmed_plan", by=list(began.by), signed_with=history.signed_with
        )
    common: dict[str, Any] = {
        "kind": "rollback",
        "id": history.id,
        "task": history.request and one_line(history.request.task),
        "started": history.started,
        "ended": history.ended,
        "outcome": _outcome(history),
        "detail": final.detail if final else history.stopped or "",
    }
    operations = OperationsRecord(
        **common,
        plan=history.confirmed and history.confirmed.plan,
        steps=[
            Operation(
                item=item.item,
                action=item.reverse if item.reversible else f"{item.reverse}: {item.label}",
                operation=_class_of(item),
                approval=approval,
                result=item.result or "not_run",
                evidence=list(_evidence(item)),
            )
            for item in chosen
        ],
        omitted=max(0, history.sheet.selected - len(chosen)) if history.sheet.plan else 0,
        rules=list(_rules(history, ledger, approval.by)),
        check=final.check.text if final and final.check else None,
    )
    timeline = [*quality_moments(ledger, history.ended), *history.timeline]
    incident = IncidentRecord(
        **common,
        trigger=[_asked(history.request), *troubles(ledger, history.started)],
        owner=ledger.header.owner,
        timeline=sorted(timeline, key=lambda moment: moment.at),
        undone=[Done(item=item.item, label=item.label) for item in chosen if item.result == "ok"],
        remains=list(_remains(ledger, chosen)),
    )
    return Records(operations, incident)


def _outcome(history: RollbackHistory) -> Outcome:
    final = history.final
    if final is None:
        return "failed" if history.stopped else "unfinished"
    if final.phase in ("cancelled", "refused", "empty"):
        return final.phase
    return "failed" if final.failed else "done"


def _chosen(history: RollbackHistory, ledger: Ledger) -> list[Item]:
    """History lists only the first items of a large plan in full, but has every result."""
    if not history.sheet.plan:
        return []
    listed = history.final.items if history.final else ()
    items = {item.item: item for item in (*history.sheet.items, *listed) if item.selected}
    for change in ledger.changes():
        if result := history.results.get(change.item):
            item = items.get(change.item) or Item(**vars(change), selected=True)
            items[change.item] = item if item.result else item.model_copy(update=vars(result))
    return sorted(items.values(), key=lambda item: item.position, reverse=True)


def _class_of(item: Item) -> OperationClass | None:
    if not item.reversible:
        return None
    if item.forced or item.effect == "create":
        return "destructive"
    return "write" if is_file_kind(item.kind) else "network"


def _evidence(item: Item) -> Iterator[str]:
    if item.target:
        yield f"target: {item.target.label}"
    if item.forced:
        yield "it was forced"
    if item.result == "ok":
        yield f"read back: {item.detail or 'as planned'}"
    elif item.detail:
        yield item.detail


def _rules(history: RollbackHistory, ledger: Ledger, approvers: list[str]) -> Iterator[Rule]:
    header, sheet, ran = ledger.header, history.sheet, bool(history.step or history.results)
    signed = {by for plan, by in history.confirmations if plan == sheet.plan}
    if history.must_sign:
        signed &= history.signed_with.keys()
    yield Rule(
        rule="person_confirmed",
        held=not ran or (bool(approvers) and signed.issuperset(approvers)),
        detail=f"{' and '.join(approvers)} confirmed plan {sheet.plan}" if ran else "nothing ran",
    )
    yield from owner_rule(header, approvers)
    if reviewer := header.reviewer:
        objected, agreed = reviewer in history.objectors, reviewer in signed
        said = "objected" if objected else "agreed" if agreed else "did not answer"
        held = not ran or (not objected and (agreed or not header.must_agree))
        yield Rule(rule="reviewer_heard", held=held, detail=f"{reviewer} {said}")
    acts = [history.confirmed_at] if ran and history.confirmed_at else []
    yield quality_rule(ledger, acts, acts[0] if acts else history.ended)
    planned = {item.item for item in sheet.items if item.selected}
    unlisted = len(history.results.keys() - planned)
    yield Rule(
        rule="only_the_plan",
        held=unlisted <= sheet.selected - len(planned),
        detail=f"{count(len(history.results), 'item')} got a result",
    )
    if ran:
        steps = [step.step for step in ledger.steps if step.rollback == history.id]
        detail = f"it is step {steps[0]} of the task" if steps else "the task has no step for it"
        yield Rule(rule="in_the_ledger", held=bool(steps), detail=detail)


def _asked(request: RollbackRequest | None) -> str:
    if request is None:
        return "a malformed request"
    parts = {
        "filter": request.filter,
        "turn": request.turn,
        "items": " ".join(request.items),
        "forcing": " ".join(request.force),
        "keeping theirs in": " ".join(request.keep_theirs),
    }
    named = ", ".join(f"{name} {value}" for name, value in parts.items() if value)
    return summarize("a rollback was requested" + (named and f" with {named}"), limit=500)


def _remains(ledger: Ledger, chosen: list[Item]) -> Iterator[Remaining]:
    selected = {item.item: item for item in chosen}
    for change in ledger.changes():
        item = selected.get(change.item)
        if item and item.result == "ok" and item.leaves_hunks:
            item = None
        if (item and item.result == "ok") or not (item or change.stands):
            continue
        if item and item.result:
            why = f"{item.result}: {item.detail}"
        elif not change.reversible:
            why = "; ".join(change.notes) or change.reverse
        elif item:
            why = "the rollback did not undo it"
        else:
            why = "it was kept" if change.state == "kept" else "it was not selected"
        yield Remaining(
            **change.model_dump(include={"item", "label", "state", "reversibility"}),
            why=why,
            manual_command=(item or change).manual_command,
        )
