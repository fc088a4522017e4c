"""Carries out a confirmed plan, a batch at a time. One item's failure never stops another."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from backout.compensations.base import Reversal
from backout.compensations.context import Chosen
from backout.compensations.files.drafts import discard_drafts, drafted
from backout.compensations.files.record import paths_of
from backout.compensations.files.writes import DiskCompensation
from backout.compensations.manual import manual
from backout.compensations.shared.by_hand import finishing_command
from backout.compensations.shared.drift import hold_to_plan
from backout.compensations.shared.waiting import is_cancelled, tell
from backout.engine.path_locks import PathLocks
from backout.engine.rollback.batches import groups, next_batch, next_cursor, seconds_tried
from backout.engine.rollback.context import (
    BATCH,
    RecordedChange,
    UndoContext,
    why_not,
)
from backout.engine.rollback.obstacles import Obstacles, StillUsed, Waiting
from backout.engine.rollback.results import end_chain, redo_marks
from backout.engine.runtime import Runtime, describe, report
from backout.local.launch import locked
from backout.model.change import Finding
from backout.model.errors import (
    BackoutError,
    Conflict,
    DependencyError,
    HeldBack,
    Interrupted,
    LeftAlone,
    LeftForNow,
    PartlyUndone,
    TargetUnavailable,
)
from backout.model.rollback import Batch, Cursor, Item, ItemResult, Result
from backout.model.text import hide_values, printable, shorten
from backout.store.rollbacks import Undo

_CANCELLED_AT_ONCE = 5000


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
    objection: BackoutError | None = None
    """What stops it, unless it turns out to be undone already."""
    failure: Exception | None = None
    """What its undo raised. Reading back tells whether it acted all the same."""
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

    def batch(self, cursor: Cursor) -> Batch:
        """Repeating a batch undoes only the items that have no result yet."""
        rollbacks, number = self.store.rollbacks, cursor.attempt
        with task_lock(self.runtime, self.context.task):
            ticket = self.store.tickets.find(self.ticket)
            if not (ticket and ticket.start and ticket.claimed and not ticket.result):
                return Batch()
            if is_cancelled():
                due = rollbacks.due(self.key, number, cursor.position, _CANCELLED_AT_ONCE)
            else:
                due = next_batch(rollbacks, self.key, number, cursor.position)
            ended = {undo.position: undo.item for undo in due}
            open_ones = [u for u in due if u.item.result is None and not u.item.undone_with]
            undone = rollbacks.undone(self.key) if any(u.item.behind for u in due) else set()
            for group in groups(open_ones):
                ran = self._run(group, number, ticket.start.step, undone)
                undone |= {item.item for item in ran.values() if item.result == "ok"}
                ended |= ran
        results = tuple(
            ItemResult(item=item.item, result=item.result, detail=item.detail)
            for item in (ended[undo.position] for undo in due[:BATCH])
            if item.result
        )
        after = due[-1].position + 1 if due else cursor.position
        return Batch(results=results, next=next_cursor(rollbacks, self.key, number, after))

    def _run(self, group: list[Undo], number: int, step: int, undone: set[str]) -> dict[int, Item]:
        """Check all, write down what will change, undo all, and only then read all back."""
        attempts = [_ItemAttempt(undo) for undo in group]

        def stage(work: Callable[[_ItemAttempt], None]) -> None:
            for each in attempts:
                if not each.fields:
                    self._guarded(work, each, number)

        self.context.forget()
        obstacles = Obstacles(self.context, self.key, group, undone)
        stage(lambda each: self._find(each, obstacles))
        _bundle([each for each in attempts if each.undo.item.bundle and not each.fields])
        paths = [
            path for each in attempts if each.subject for path in paths_of(each.subject.finding)
        ]
        with self.locks.holding(self.ticket, paths):
            discard_drafts(redo for undo in group for redo in undo.redo or ())
            stage(lambda each: self._check(each, obstacles))
            if is_cancelled():
                stage(_unless_cancelled)
            acting = [each for each in attempts if each.acts and not each.fields]
            with self.store.database.transaction():
                self.context.copies.flush()
                for each in acting:
                    if not (each.subject and each.subject.compensation.intends):
                        self.store.rollbacks.intend(self.key, each.undo, each.planned_redo)
            with self._drafted(acting):
                stage(self._apply)
            for each in acting:
                assert each.subject is not None
                each.subject.compensation.flush(each.subject.context)
            fresh: dict[str, Any] = {}
            stage(lambda each: self._read_back(each, fresh, bool(acting)))
            return self._record(attempts, number, step)

    def _find(self, attempt: _ItemAttempt, obstacles: Obstacles) -> None:
        undo, item, rollbacks = attempt.undo, attempt.undo.item, self.store.rollbacks
        if not item.reversible:
            raise LeftAlone(why_not(item))
        _unless_cancelled(attempt)
        tell(f"{item.item}: {item.reverse}")
        attempt.objection = obstacles.among_items(undo)
        if item.bundle and attempt.objection:
            raise attempt.objection
        if item.chain:
            self.context.know(each.item for each in rollbacks.about(self.key, item.id))
        attempt.subject = self.context.subject(item)

    def _check(self, attempt: _ItemAttempt, obstacles: Obstacles) -> None:
        """Against the world as it is now."""
        subject, undo = attempt.subject, attempt.undo
        assert subject is not None
        subject.preflight()
        try:
            reversal = subject.compensation.check(
                subject.finding, subject.context, force=undo.item.forced
            )
        except Exception:
            if attempt.objection:  # A failure would offer a command that does what was held back.
                raise attempt.objection from None
            raise
        if not reversal.done:
            if attempt.objection:
                raise attempt.objection
            obstacles.among_live_things(undo.item)
            hold_to_plan(undo.binds, reversal, forced=undo.item.forced)
        attempt.reversal = reversal
        if reversal.done:
            # With a stored redo, it was this rollback that did it, just before a crash.
            attempt.redo = undo.redo or ()
        else:
            redo = subject.compensation.keep(subject.finding, reversal, subject.context)
            attempt.reversal = replace(reversal, redo=redo)

    def _drafted(self, acting: Sequence[_ItemAttempt]) -> AbstractContextManager[None]:
        subjects = [each.subject for each in acting if each.subject]
        if not (subjects and all(isinstance(e.compensation, DiskCompensation) for e in subjects)):
            return nullcontext()
        return drafted([e.reversal.data for e in acting if e.reversal], subjects[0].context)

    def _apply(self, attempt: _ItemAttempt) -> None:
        subject, reversal, item = attempt.subject, attempt.reversal, attempt.undo.item
        if subject is None or reversal is None or reversal.done:
            return
        subject.compensation.dry_run(subject.finding, reversal, subject.context)
        if self.runtime.mirror:
            self.runtime.mirror.secure()
        intend, cut_off = partial(self._intend, attempt), attempt.undo.redo or ()
        context = replace(subject.context, intend=intend, cut_off=cut_off)
        try:
            redo = subject.compensation.undo(subject.finding, reversal, context)
        except (Conflict, LeftAlone, DependencyError, PartlyUndone):
            raise
        except Interrupted as error:
            raise PartlyUndone(str(error)) from error
        except Exception as error:
            if subject.compensation.batched:
                raise
            attempt.failure = error
            return
        attempt.redo = attempt.planned_redo if redo is None else redo or _no_redo(item)

    def _intend(self, attempt: _ItemAttempt, redo: Sequence[Finding]) -> None:
        assert attempt.reversal is not None
        attempt.reversal = replace(attempt.reversal, redo=redo)
        with self.store.database.transaction():
            self.store.rollbacks.intend(self.key, attempt.undo, redo)
        if self.runtime.mirror:
            self.runtime.mirror.secure()

    def _read_back(self, attempt: _ItemAttempt, memo: dict[str, Any], written: bool) -> None:
        """From a fresh look, since another item of the batch may have touched the same thing."""
        subject, reversal, item = attempt.subject, attempt.reversal, attempt.undo.item
        assert subject is not None and reversal is not None
        compensation, context = subject.compensation, replace(subject.context, memo=memo)
        if failure := attempt.failure:
            if _is_still_to_do(replace(subject, context=context), item):
                raise failure
            raise PartlyUndone(describe(failure, self.context.secrets)) from failure
        said = self.context.shown(item, reversal.summary)
        if not reversal.done:
            # Even force may leave rows, and they are still in conflict when read back.
            keeps = context.keep_theirs or bool(reversal.left)
            compensation.verify(subject.finding, reversal, replace(context, keep_theirs=keeps))
            change = subject.finding if item.chain else item
            lost = change.notes if change.reversibility == "lossy" else ()
            found = compensation.remarks(reversal)
            notes = [*lost, *(self.context.shown(item, note) for note in found)]
            said = "; ".join([said, *dict.fromkeys(notes)])
        elif written and not compensation.check(subject.finding, context, force=item.forced).done:
            raise BackoutError("It was as before the step, and no longer is. Roll back again.")
        elif attempt.undo.redo:
            said = item.reverse
        if left := shorten(printable(reversal.left), 1000):
            what = f"partly undone: {said}" if attempt.redo else "nothing more could go back"
            then = "A later rollback can finish it"
            how = {"held": True, "left": left, "only_rows_left": reversal.only_rows_left}
            attempt.end("skipped", f"{what}. Held back: {left}. {then}.", **how)
        else:
            attempt.end("ok", said, left="")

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
            first = item.first_attempt or number
            tried = seconds_tried(first, number)
            if cut_off or isinstance(error, PartlyUndone):
                attempt.redo = attempt.undo.redo or () if cut_off else attempt.planned_redo
                how = "The worker stopped during this undo" if cut_off else "It did not end cleanly"
                attempt.end("in_doubt", f"{how}, so it may be undone in whole or in part. {said}")
            elif isinstance(error, Interrupted) and attempt.redo:
                attempt.end("in_doubt", f"It was undone, but not read back. {said}")
            elif isinstance(error, Interrupted):
                attempt.end("skipped", "the rollback was cancelled", cancelled=True)
            elif isinstance(error, Waiting):
                attempt.end(None, f"waits for {error}")
            elif isinstance(error, DependencyError) and tried < error.patience:
                attempt.end(None, f"will be tried again: {said}", first_attempt=first)
            elif isinstance(error, StillUsed):
                attempt.end("skipped", self.context.explain(item, HeldBack(str(error))), held=True)
            elif isinstance(error, LeftAlone | HeldBack | TargetUnavailable):
                held, unreachable = (
                    isinstance(error, kind) for kind in (HeldBack, TargetUnavailable)
                )
                left = item.reversible and not (
                    held or unreachable or isinstance(error, LeftForNow)
                )
                attempt.end("skipped", said, held=held, unreachable=unreachable, left_alone=left)
            else:
                report(error, env)
                attempt.end("failed", said, manual_command=self._by_hand(attempt, error))

    def _by_hand(self, attempt: _ItemAttempt, error: Exception) -> str | None:
        subject, forced, command = attempt.subject, attempt.undo.item.forced, None
        with suppress(Exception):  # Or the batch would be tried again for ever.
            command = subject and finishing_command(
                subject.compensation, subject.finding, error, attempt.reversal, forced=forced
            )
        return hide_values(printable(command), self.context.secrets) if command else None

    def _record(self, attempts: list[_ItemAttempt], number: int, step: int) -> dict[int, Item]:
        ended: dict[int, Item] = {}
        task, env = self.context.task, self.context.secrets
        with self.store.database.transaction():
            for each in attempts:
                item = each.undo.item.model_copy(update=each.fields)
                marks = redo_marks(item, doubtful=item.result == "in_doubt")
                self.store.changes.add(task, step, each.redo, env, **marks)
                ended |= end_chain(self.store.rollbacks, self.key, each.undo, item, number)
        return ended


def _unless_cancelled(_attempt: _ItemAttempt) -> None:
    if is_cancelled():
        raise Interrupted("The rollback was cancelled.")


def _bundle(attempts: Sequence[_ItemAttempt]) -> None:
    members = [Chosen(a.subject.finding, a.undo.item.forced) for a in attempts if a.subject]
    for each in attempts:
        each.subject = each.subject and each.subject.among(members)


def _is_still_to_do(subject: RecordedChange, item: Item) -> bool:
    """A service may have acted though its answer was an error, or was lost on the way."""
    check = subject.compensation.check
    try:
        return not check(subject.finding, subject.context, force=item.forced).done
    except Exception:
        return False


def _no_redo(item: Item) -> list[Finding]:
    why = "Backout cannot undo this undo; run the original step again"
    return [manual(f"undid {item.item}: {item.reverse}", why, target=item.target)]
