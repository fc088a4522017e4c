"""Carries out a confirmed plan, a batch at a time. One item's failure never stops another."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any

from backout.compensations.base import Reversal
from backout.compensations.files.record import paths_of
from backout.compensations.manual import manual
from backout.compensations.shared.by_hand import finishing_command
from backout.compensations.shared.drift import hold_to_plan
from backout.engine.path_locks import PathLocks
from backout.engine.rollback.context import (
    BATCH,
    RecordedChange,
    UndoContext,
    hold_behind,
    is_batched,
    why_not,
)
from backout.engine.runtime import Runtime, describe, report
from backout.local.launch import locked
from backout.model.change import Finding
from backout.model.errors import (
    BackoutError,
    Conflict,
    DependencyError,
    HeldBack,
    LeftAlone,
    PartlyUndone,
    TargetUnavailable,
)
from backout.model.rollback import PASSES, Batch, Cursor, Item, ItemResult, Result
from backout.model.text import count, hide_values, printable, shorten
from backout.planning.selection import MOVE
from backout.store.rollbacks import Undo
from backout.store.store import Store


def task_lock(runtime: Runtime, task: str) -> AbstractContextManager[None]:
    """A workflow id is no lock: a terminated run's activity goes on beside its successor's."""
    folder = runtime.home / "locks"
    folder.mkdir(mode=0o700, exist_ok=True)
    return locked(str(folder / hashlib.sha256(task.encode()).hexdigest()[:32]))


@dataclass
class _ItemAttempt:
    undo: Undo
    subject: RecordedChange | None = None
    reversal: Reversal | None = None
    redo: Sequence[Finding] = ()
    """What the undo changed in the world."""
    fields: dict[str, Any] = field(default_factory=dict)
    """How it ended. Empty while it is under way; a result of None means later."""

    @property
    def acts(self) -> bool:
        return self.reversal is not None and not self.reversal.done

    @property
    def planned_redo(self) -> Sequence[Finding]:
        return (self.reversal and self.reversal.redo) or _no_redo(self.undo.item)

    def end(self, result: Result | None, detail: str, **more: Any) -> None:
        self.fields = {"result": result, "detail": shorten(printable(detail), 6000), **more}
        if result not in (None, "ok") and self.undo.item.reversible:
            # The recorded command would overwrite whatever stopped the undo.
            self.fields.setdefault("manual_command", None)


class Executor:
    def __init__(
        self, runtime: Runtime, context: UndoContext, locks: PathLocks, key: str, ticket: str
    ) -> None:
        self.runtime, self.store, self.context = runtime, runtime.store, context
        self.locks, self.key, self.ticket = locks, key, ticket
        self._moved_back: set[str] = set()

    def batch(self, cursor: Cursor) -> Batch:
        """Repeating a batch undoes only the items that have no result yet."""
        rollbacks = self.store.rollbacks
        with task_lock(self.runtime, self.context.task):
            ticket = self.store.tickets.find(self.ticket)
            due = _next_batch(rollbacks.due(self.key, cursor.attempt, cursor.position, BATCH))
            ended = {undo.position: undo.item for undo in due}
            if any(undo.item.behind for undo in due):
                self._moved_back = rollbacks.undone(self.key)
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

    def _run(self, group: list[Undo], number: int, step: int) -> dict[int, Item]:
        """Check all, write down what will change, undo all, and only then read all back."""
        attempts = [_ItemAttempt(undo) for undo in group]

        def stage(work: Callable[[_ItemAttempt], None]) -> None:
            for each in attempts:
                if not each.fields:
                    self._guarded(work, each, number)

        self.context.forget()
        stage(self._find)
        paths = [
            path for each in attempts if each.subject for path in paths_of(each.subject.finding)
        ]
        with self.locks.holding(self.ticket, paths):
            stage(self._check)
            acting = [each for each in attempts if each.acts and not each.fields]
            with self.store.database.transaction():
                self.context.copies.flush()
                for each in acting:
                    self.store.rollbacks.intend(self.key, each.undo, each.planned_redo)
            stage(self._apply)
            for each in acting:
                assert each.subject is not None
                each.subject.compensation.flush(each.subject.context)
            fresh: dict[str, Any] = {}
            stage(lambda each: self._read_back(each, fresh, bool(acting)))
            return self._record(attempts, number, step)

    def _find(self, attempt: _ItemAttempt) -> None:
        undo, item, rollbacks = attempt.undo, attempt.undo.item, self.store.rollbacks
        if not item.reversible:
            raise LeftAlone(why_not(item))
        if newer := rollbacks.newer_unfinished(self.key, undo, undo.position):
            if newer.result is None:
                raise DependencyError(f"it waits for {newer.item}")
            if newer.unreachable:
                raise TargetUnavailable(newer.detail)
            raise LeftAlone(f"{newer.item}, a newer change to the same thing, was not undone")
        if item.behind:
            hold_behind(item, [move for move in item.behind if move not in self._moved_back])
        attempt.subject = self.context.subject(item)

    def _check(self, attempt: _ItemAttempt) -> None:
        """Against the world as it is now."""
        subject, undo = attempt.subject, attempt.undo
        assert subject is not None
        subject.preflight()
        reversal = subject.compensation.check(
            subject.finding, subject.context, force=undo.item.forced
        )
        if not reversal.done:
            hold_to_plan(undo.binds, reversal, forced=undo.item.forced)
        attempt.reversal = reversal
        if reversal.done:
            # With a stored redo, it was this rollback that did it, just before a crash.
            attempt.redo = undo.redo or ()
        else:
            redo = subject.compensation.keep(subject.finding, reversal, subject.context)
            attempt.reversal = replace(reversal, redo=redo)

    def _apply(self, attempt: _ItemAttempt) -> None:
        subject, reversal, item = attempt.subject, attempt.reversal, attempt.undo.item
        if subject is None or reversal is None or reversal.done:
            return
        subject.compensation.dry_run(subject.finding, reversal, subject.context)
        try:
            redo = subject.compensation.undo(subject.finding, reversal, subject.context)
        except (Conflict, LeftAlone, DependencyError, PartlyUndone):
            raise
        except Exception as error:
            if subject.compensation.batched or _is_still_to_do(subject, item):
                raise
            raise PartlyUndone(describe(error, self.context.secrets)) from error
        attempt.redo = attempt.planned_redo if redo is None else redo or _no_redo(item)

    def _read_back(self, attempt: _ItemAttempt, memo: dict[str, Any], written: bool) -> None:
        """From a fresh look, since another item of the batch may have touched the same thing."""
        subject, reversal, item = attempt.subject, attempt.reversal, attempt.undo.item
        assert subject is not None and reversal is not None
        compensation, context = subject.compensation, replace(subject.context, memo=memo)
        said = self.context.shown(item, reversal.summary)
        if not reversal.done:
            compensation.verify(subject.finding, reversal, context)
            lost = item.notes if item.reversibility == "lossy" else ()
            attempt.end("ok", "; ".join([said, *lost]))
        elif written and not compensation.check(subject.finding, context, force=item.forced).done:
            raise BackoutError("It was as before the step, and no longer is. Roll back again.")
        else:
            attempt.end("ok", item.reverse if attempt.undo.redo else said)

    def _guarded(
        self, stage: Callable[[_ItemAttempt], None], attempt: _ItemAttempt, number: int
    ) -> None:
        item, env = attempt.undo.item, self.context.secrets
        try:
            stage(attempt)
        except Exception as error:
            login = getattr(error, "login_command", None)
            said = self.context.explain(item, error) + (f" Log in with: {login}" if login else "")
            cut_off = attempt.undo.redo is not None and attempt.reversal is None
            if cut_off or isinstance(error, PartlyUndone):
                attempt.redo = attempt.undo.redo or () if cut_off else attempt.planned_redo
                how = "The worker stopped during this undo" if cut_off else "It did not end cleanly"
                attempt.end("in_doubt", f"{how}, so it may be undone in whole or in part. {said}")
            elif isinstance(error, LeftAlone | HeldBack | TargetUnavailable):
                held, unreachable = (
                    isinstance(error, kind) for kind in (HeldBack, TargetUnavailable)
                )
                attempt.end("skipped", said, held=held, unreachable=unreachable)
            elif isinstance(error, DependencyError) and number < PASSES:
                attempt.end(None, "")
            else:
                report(error, env)
                attempt.end("failed", said, manual_command=self._by_hand(attempt, error))

    def _by_hand(self, attempt: _ItemAttempt, error: Exception) -> str | None:
        subject, forced = attempt.subject, attempt.undo.item.forced
        command = subject and finishing_command(
            subject.compensation, subject.finding, error, attempt.reversal, forced=forced
        )
        return hide_values(printable(command), self.context.secrets) if command else None

    def _record(self, attempts: list[_ItemAttempt], number: int, step: int) -> dict[int, Item]:
        ended, task, env = {}, self.context.task, self.context.secrets
        with self.store.database.transaction():
            for each in attempts:
                item = ended[each.undo.position] = each.undo.item.model_copy(update=each.fields)
                doubtful = item.result == "in_doubt"
                self.store.changes.add(
                    task, step, each.redo, env, undoes=item.item, doubtful=doubtful
                )
                self.store.rollbacks.end(self.key, each.undo, item, number)
                if item.kind == MOVE and item.result == "ok":
                    self._moved_back.add(item.item)
        return ended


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
    """Two changes to one thing are in different groups, so a crash leaves at most one unclear.

    A move is alone in its group, since it changes where the others would be read back.
    """
    group: dict[str, Undo] = {}
    kind = ""
    for undo in undos:
        if undo.item.id in group or (group and MOVE in (undo.item.kind, kind)):
            yield list(group.values())
            group = {}
        group[undo.item.id], kind = undo, undo.item.kind
    if group:
        yield list(group.values())


def _is_still_to_do(subject: RecordedChange, item: Item) -> bool:
    """A service may have acted though its answer was an error, or was lost on the way."""
    fresh = replace(subject.context, memo={})
    try:
        return not subject.compensation.check(subject.finding, fresh, force=item.forced).done
    except Exception:
        return False


def _no_redo(item: Item) -> list[Finding]:
    why = "Backout cannot undo this undo; run the original step again"
    return [manual(f"undid {item.item}: {item.reverse}", why, target=item.target)]
