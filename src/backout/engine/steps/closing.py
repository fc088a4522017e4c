"""Closing a step: its changes, its limits and its result become durable together."""

import os
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import partial
from itertools import groupby, starmap

from backout.compensations.files.doubts import (
    BEFORE_IT_BEGAN,
    Circumstances,
    Doubts,
    saved_too_early,
)
from backout.compensations.files.entry import is_folder
from backout.compensations.files.record import ROWS, file_id, records_of
from backout.compensations.manual import manual
from backout.compensations.manual.review import review
from backout.engine.remote.replies import Replies
from backout.engine.rollback.executor import task_lock
from backout.engine.rollback.results import undone_by
from backout.engine.runtime import Runtime, report
from backout.engine.steps import whose_rows
from backout.engine.steps.active import ActiveStep
from backout.engine.steps.admission import hold_reason, judge_paths
from backout.engine.steps.capture import Capture, Captured
from backout.model.change import Change, Finding
from backout.model.entries import StepResult, StepStart, StepState
from backout.model.errors import BackoutError, Damaged, StoreError
from backout.model.order import Ending, Order, TaskRecord
from backout.planning.items import pack_items, steps_of
from backout.planning.policy import is_ignored
from backout.store.tickets import Ticket

_UNSURE = "another step ran at the same time, and may have made this change"
_UNENDED = "the step's end was never reported, so this may be someone's later edit"


class Closing:
    def __init__(self, runtime: Runtime, capture: Capture) -> None:
        self.runtime, self.store, self.capture = runtime, runtime.store, capture

    def unrun(self, start: StepStart, order: Order, state: StepState, why: str) -> StepResult:
        result = StepResult(step=start.step, state=state, detail=why, ran=False)
        with self.store.database.transaction():
            self.capture.release(start.ticket, order, self.store.tasks.get(order.task).workspace)
            self.store.tickets.close(start, order, result)
        self.capture.outside.release(start.ticket, order.task)
        return result

    def ran(
        self, ticket: Ticket, start: StepStart, ending: Ending, active: ActiveStep
    ) -> StepResult:
        order, task = ticket.order, self.store.tasks.get(ticket.order.task)
        result = _result(start.step, order, ending, active)
        if order.rollback:
            return self._rollback(ticket, start, result)
        if order.accepted:
            result = Replies(self.runtime).keep(order, result, ending)
        # A crash of the worker alone leaves no gap in which a person could have edited.
        unended = (ending.in_doubt or ending.late) and (order.loose or order.paths is None)
        listed, captured = self.findings(ticket, active.tools, ending, unended=unended)
        captured = [] if active.wrote_nothing else captured
        with self.store.database.transaction():
            self.store.changes.add(task.id, start.step, listed)
            changes: list[Change] = []
            for doubtful, group in groupby(captured, lambda each: each[1]):
                alike = [finding for finding, _ in group]
                changes += self.store.changes.add(task.id, start.step, alike, doubtful=doubtful)
            if order.paths is None:
                found = (finding for finding, _ in captured)
                result = self._judged(task, result, zip(found, changes, strict=True))
            self.capture.release(ticket.id, order, task.workspace)
            self.store.tickets.close(start, order, result)
        self.capture.outside.release(ticket.id, task.id)
        return result

    def findings(
        self, ticket: Ticket, tools: Collection[str], ending: Ending, *, unended: bool
    ) -> tuple[list[Finding], list[tuple[Finding, bool]]]:
        """What its command's text lists, and what the disk shows with whether that is doubtful."""
        order, task, ended = ticket.order, self.store.tasks.get(ticket.order.task), time.time()
        if order.loose:  # Its shell may since have said what it found.
            ticket = self.store.tickets.find(ticket.id) or ticket
        try:
            captured = self.capture.after(ticket, task.workspace, tools)
        except StoreError:
            raise
        except Exception as error:
            why = f"Backout could not compare its files: {report(error)}"
            captured = Captured([manual(order.summary, why)])
        found, reasons, seen = self._doubts(ticket, task, ending, ended, captured)
        for finding in found if captured.early else ():  # Moves and edit tools' changes too.
            for path in {each.path for each in records_of(finding)} & captured.early.keys():
                reasons[finding.id] = captured.early[path]

        parts = list(whose_rows.of_files(ticket, found, seen, self.store.blobs))
        # Apart from the files, so that trouble with one does not cost the step the other.
        parts += self.capture.database_records.after(ticket)

        def judged(finding: Finding, doubt: str | None) -> tuple[Finding, bool]:
            shared = finding.id in captured.shared
            why = _UNENDED if unended else _UNSURE if shared else reasons.get(finding.id, doubt)
            if why is None:
                return finding, False
            return finding.model_copy(update={"notes": (*finding.notes, why)}), True

        return _listed_by_hand(ticket, task, tools), list(starmap(judged, parts))

    def _doubts(
        self, ticket: Ticket, task: TaskRecord, ending: Ending, ended: float, captured: Captured
    ) -> tuple[list[Finding], dict[str, str], dict[str, str | None]]:
        """The findings with their folds, by id why any may be someone else's work, and by id why
        some of a database's rows may be."""
        order, found, started = ticket.order, captured.findings, ticket.before.get("started")
        step = Circumstances(
            root=task.workspace,
            command=order.command or "",
            cwd=os.path.realpath(order.cwd or task.workspace),
            captured=started or ticket.before.get("began", 0) / 1e9 or ticket.claimed or ended,
            ended=ended,
            began=ending.began,
            early=captured.early,
            written=ticket.before.get("written", {}),
            touched=self.capture.prompts.touched(ticket.id),
            detached=order.detached or ending.detached,
            callers=[each.pid for each in order.processes],
            project_ignores=partial(is_ignored, task.header.limits),
        )
        if order.paths is not None:
            # An edit that succeeded wrote its file.
            paths = order.paths if ending.error else ()
            early = (path for path in paths if saved_too_early(path, step, named=False))
            return found, dict.fromkeys(map(file_id, early), BEFORE_IT_BEGAN), {}
        try:
            doubts = Doubts(step, found, self.store.blobs)
            seen = {e.id: doubts.seen_writing(e.data["path"]) for e in found if e.kind == ROWS}
            return doubts.folded(), doubts.reasons, seen
        except Exception as error:  # It must not cost the step its changes.
            why = f"Backout could not tell whose work it is: {report(error)}"
            return found, {each.id: why for each in found}, {}

    def _judged(
        self, task: TaskRecord, result: StepResult, found: Iterable[tuple[Finding, Change]]
    ) -> StepResult:
        """A shell step can only be caught afterwards. The task is then held."""
        if not task.header.limits:
            return result
        items = {}
        for finding, change in found:
            records = records_of(finding)
            for record in records:
                if any(entry and not is_folder(entry) for entry in (record.before, record.after)):
                    items[record.path] = change.item
            if not records and finding.id.startswith("file:"):
                items[finding.id.removeprefix("file:")] = change.item
        verdicts = judge_paths(task, items)
        if not verdicts:
            return result
        held = task.model_copy(update={"held_by": tuple(dict.fromkeys(map(items.get, verdicts)))})
        self.store.tasks.update(task.id, held_by=(*task.held_by, *held.held_by))
        reasons = [f"{items[path]}: {verdict.reason}" for path, verdict in verdicts.items()]
        detail = f"{'; '.join(reasons[:3])}. Further steps wait, since {hold_reason(held)}."
        update = {"state": "failed", "detail": detail, "violations": tuple(reasons[:20])}
        return result.model_copy(update=update)

    def _rollback(self, ticket: Ticket, start: StepStart, result: StepResult) -> StepResult:
        task = ticket.order.task
        with suppress(BackoutError):  # Its step must end all the same.
            self.capture.database_records.after_rollback(ticket)
        with task_lock(self.runtime, task), self.store.database.transaction():
            try:
                key = ticket.id.removeprefix("rollback.")
                undone, hunks, left, sentence = undone_by(self.store, key, start.step)
            except Damaged as error:  # Its step must still end, or every later one would wait.
                undone, hunks, left, sentence = set(), {}, set(), ""
                result = result.model_copy(update={"state": "in_doubt", "detail": str(error)})
            before = self.store.tasks.get(task).held_by
            held = tuple(item for item in before if item not in undone)
            released = tuple(sorted({*steps_of(before)} - {*steps_of(held)}))
            update = {"undone": pack_items(undone), "detail": result.detail or sentence}
            result = result.model_copy(
                update=update
                | {"released": released, "undone_hunks": hunks, "left_alone": pack_items(left)}
            )
            self.store.tasks.update(task, held_by=held)
            self.store.tickets.close(start, ticket.order, result)
        return result


def _result(step: int, order: Order, ending: Ending, active: ActiveStep) -> StepResult:
    failure = ending.error or (f"exit code {ending.exit_code}" if ending.exit_code else "")
    if active.interrupted:
        failure = "cut short by abort"
    return StepResult(
        step=step,
        state="in_doubt" if ending.in_doubt else "failed" if failure else "done",
        detail=failure or active.remark,
        exit_code=ending.exit_code,
        interrupted=active.interrupted,
        detached=order.detached or ending.detached,
    )


def _listed_by_hand(ticket: Ticket, task: TaskRecord, tools: Collection[str]) -> list[Finding]:
    order, captured = ticket.order, ticket.before.get("captured", ())
    if order.databases and captured:
        return []
    try:
        text, folder = order.command, order.cwd or task.workspace
        found = review(text, folder, tools, task.workspace, captured) if text else []
    except Exception as error:
        found = [manual(order.summary, f"Backout could not read its command: {report(error)}")]
    if order.irreversible:
        found = [finding for finding in found if finding.reversibility != "irreversible"]
        label = f"{order.irreversible}: {order.summary}"
        found.append(manual(label, "it was declared irreversible", reversibility="irreversible"))
    if order.manual:
        found.append(manual(order.summary, order.manual))
    return found
