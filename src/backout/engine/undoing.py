"""Carries out a confirmed plan, a batch at a time. One item's failure never stops another."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from backout.compensations.base import Reversal
from backout.compensations.manual import manual
from backout.compensations.shared.drift import hold_to_plan
from backout.engine.reversing import BATCH, Reversing, Subject, is_batched, why_not
from backout.engine.runtime import Runtime, describe, report
from backout.local.launch import locked
from backout.model.change import Finding
from backout.model.errors import BackoutError, DependencyError, LeftAlone, TargetUnavailable
from backout.model.rollback import PASSES, Batch, Cursor, Item, ItemResult, Result
from backout.model.text import count, hide_values, printable, redact, shorten
from backout.store.rollbacks import Undo
from backout.store.store import Store


def task_lock(runtime: Runtime, task: str) -> AbstractContextManager[None]:
    """A workflow id is no lock: a terminated run's activity goes on beside its successor's."""
    folder = runtime.home / "locks"
    folder.mkdir(mode=0o700, exist_ok=True)
    return locked(str(folder / hashlib.sha256(task.encode()).hexdigest()[:32]))


@dataclass
class _Attempt:
    undo: Undo
    subject: Subject | None = None
    reversal: Reversal | None = None
    redo: Sequence[Finding] = ()
    """What the undo changed in the world."""
    fields: dict[str, Any] = field(default_factory=dict)
    """How it ended. Empty while it is under way; a result of None means later."""

    def end(self, result: Result | None, detail: str, **more: Any) -> None:
        self.fields = {"result": result, "detail": shorten(printable(detail), 6000), **more}


class Undoing:
    def __init__(self, runtime: Runtime, reversing: Reversing, key: str, ticket: str) -> None:
        self.runtime, self.store, self.reversing = runtime, runtime.store, reversing
        self.key, self.ticket = key, ticket

    def batch(self, cursor: Cursor) -> Batch:
        """Repeating a batch undoes only the items that have no result yet."""
        rollbacks = self.store.rollbacks
        with task_lock(self.runtime, self.reversing.task):
            ticket = self.store.tickets.find(self.ticket)
            due = _next_batch(rollbacks.due(self.key, cursor.attempt, cursor.position, BATCH))
            ended = {undo.position: undo.item for undo in due}
            if ticket and ticket.start and ticket.claimed and not ticket.result:
                for group in _apart([undo for undo in due if undo.item.result is None]):
                    ended |= self._run(group, cursor.attempt, ticket.start.step)
        results = tuple(
            ItemResult(item=item.item, result=item.result, detail=item.detail)
            for item in ended.values()
            if item.result
        )
        after = due[-1].position + 1 if due else cursor.position
        return Batch(results=results, next=next_cursor(self.store, self.key, cursor.attempt, after))

    def _run(self, group: list[Undo], attempt: int, step: int) -> dict[int, Item]:
        self.reversing.forget()
        database, attempts = self.store.database, [_Attempt(undo) for undo in group]
        with database.transaction() if is_batched(group[0].item) else nullcontext():
            for each in attempts:
                self._guarded(self._prepare, each, attempt)
        for each in attempts:
            if not each.fields:
                self._guarded(self._apply, each, attempt)
        for each in attempts:
            if each.subject and each.reversal:
                each.subject.compensation.flush(each.subject.context)
        ended = {
            each.undo.position: each.undo.item.model_copy(update=each.fields) for each in attempts
        }
        with database.transaction():
            for each in attempts:
                item = ended[each.undo.position]
                task, env = self.reversing.task, self.reversing.secrets
                self.store.changes.add(task, step, each.redo, env, undoes=item.item)
                self.store.rollbacks.end(self.key, each.undo, item, attempt)
        return ended

    def _prepare(self, attempt: _Attempt) -> None:
        """Check the item against the world as it is now, and write down what is about to change."""
        undo, item = attempt.undo, attempt.undo.item
        if not item.reversible:
            raise LeftAlone(why_not(item))
        if newer := self.store.rollbacks.newer_unfinished(self.key, undo, undo.position):
            if newer.result is None:
                raise DependencyError(f"it waits for {newer.item}")
            if newer.unreachable:
                raise TargetUnavailable(newer.detail)
            raise LeftAlone(f"{newer.item}, a newer change to the same thing, was not undone")
        subject = attempt.subject = self.reversing.subject(item)
        subject.preflight()
        reversal = subject.compensation.check(subject.finding, subject.context, force=item.forced)
        if reversal.done:
            # With a stored redo, it was this rollback that did it, just before a crash.
            attempt.redo = undo.redo or ()
            attempt.end("ok", item.reverse if undo.redo else self._shown(item, reversal))
            return
        hold_to_plan(undo.binds, reversal, forced=item.forced)
        attempt.reversal = reversal
        self.store.rollbacks.intend(self.key, undo, reversal.redo or _no_redo(item))

    def _apply(self, attempt: _Attempt) -> None:
        subject, reversal, item = attempt.subject, attempt.reversal, attempt.undo.item
        assert subject is not None and reversal is not None
        arguments = (subject.finding, reversal, subject.context)
        subject.compensation.dry_run(*arguments)
        redo = subject.compensation.undo(*arguments)
        attempt.redo = (reversal.redo if redo is None else redo) or _no_redo(item)
        subject.compensation.verify(*arguments)
        lost = item.notes if item.reversibility == "lossy" else ()
        attempt.end("ok", "; ".join([self._shown(item, reversal), *lost]))

    def _guarded(self, stage: Callable[[_Attempt], None], attempt: _Attempt, number: int) -> None:
        item, env = attempt.undo.item, self.reversing.secrets
        try:
            stage(attempt)
        except LeftAlone as error:
            attempt.end("skipped", describe(error, env))
        except TargetUnavailable as error:
            login = f" Log in with: {error.login_command}" if error.login_command else ""
            attempt.end("skipped", describe(error, env) + login, unreachable=True)
        except Exception as error:
            if isinstance(error, DependencyError) and number < PASSES:
                attempt.end(None, "")
                return
            report(error, env)
            subject = attempt.subject
            command = error.manual_command if isinstance(error, BackoutError) else None
            command = command or (
                subject.compensation.by_hand(subject.finding) if subject else None
            )
            command = hide_values(printable(command), env) if command else item.manual_command
            attempt.end("failed", self.reversing.explain(item, error), manual_command=command)

    def _shown(self, item: Item, reversal: Reversal) -> str:
        return (
            reversal.summary
            if item.kind == "file"
            else redact(reversal.summary, self.reversing.secrets)
        )


def next_cursor(store: Store, key: str, attempt: int, position: int) -> Cursor | None:
    """Where the next batch starts, going round again for the items that were put off."""
    while attempt <= PASSES:
        if due := _next_batch(store.rollbacks.due(key, attempt, position, BATCH)):
            first, last = due[0].item, due[-1].item
            what = f"{first.item}: {first.reverse}"
            if len(due) > 1:
                what = f"{count(len(due), 'item')}, {first.item} back to {last.item}"
            return Cursor(
                key=key, attempt=attempt, position=due[0].position, summary=f"Undo {what}"
            )
        attempt, position = attempt + 1, 0
    return None


def undone_by(store: Store, key: str, step: int) -> tuple[set[str], str]:
    """What a rollback undid, and a sentence on it. One that was cut off may have done more."""
    record = store.rollbacks.get(key)
    for undo in store.rollbacks.interrupted(key):
        task, item = record.request.task, undo.item.item
        store.changes.add(task, step, undo.redo or (), undoes=item, doubtful=True)
    chosen = [item for item in store.rollbacks.items(key) if item.selected]
    results = Counter(item.result or "not reached" for item in chosen)
    sentence = ", ".join(f"{number:,} {result}" for result, number in results.most_common())
    return {item.item for item in chosen if item.result == "ok"}, sentence


def _next_batch(due: list[Undo]) -> list[Undo]:
    return list(takewhile(lambda undo: is_batched(undo.item), due)) or due[:1]


def _apart(undos: list[Undo]) -> Iterator[list[Undo]]:
    """Two changes to one thing are in different groups, so a crash leaves at most one unclear."""
    group: dict[str, Undo] = {}
    for undo in undos:
        if undo.item.id in group:
            yield list(group.values())
            group = {}
        group[undo.item.id] = undo
    if group:
        yield list(group.values())


def _no_redo(item: Item) -> list[Finding]:
    why = "Backout cannot undo this undo; run the original step again"
    return [manual(f"undid {item.item}: {item.reverse}", why, target=item.target)]
