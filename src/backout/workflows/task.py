"""One job of an agent. Each step is one activity, and the history is the ledger."""

import asyncio
from collections.abc import Coroutine, Sequence
from typing import Any

from pydantic import BaseModel, ValidationError
from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ActivityError, ApplicationError

from backout.model.entries import Answer, Gate, Note, Opened, Sealed, StepResult, StepStart
from backout.model.remote import StepReply
from backout.model.signals import Scope
from backout.model.task import RESUME, Arrival, BeginAnswer, Progress, StepRow
from backout.planning.policy import quality_refusal
from backout.planning.search import ended_badly, touched
from backout.workflows.calls import DAYS, HOURS, MAY_REFUSE, MINUTES, UNTIL_DONE, call, cause
from backout.workflows.search import Attributes
from backout.workflows.signals import read_signal, rejection
from backout.workflows.task_requests import TaskRequests
from backout.workflows.task_signals import INPUTS, TaskSignals

ROLL_OVER_WHEN_IDLE = 1_000
ROLL_OVER_REGARDLESS = 2_000
"""History events. Short runs keep a replay after a restart quick."""
CARRIED_ROWS = 40


@workflow.defn(name="Task")
class TaskWorkflow:
    @workflow.init
    def __init__(self, given: Any = None) -> None:
        self.progress = _resumed(given)
        self.signals = TaskSignals(self.progress)
        self.requests = TaskRequests(self.progress, self._open)
        self.attributes = Attributes()
        self.early: list[tuple[str, BaseModel]] = []
        self.watched: set[int] = set()
        self.background: set[asyncio.Task[None]] = set()

    @workflow.run
    async def run(self, given: Any = None) -> dict[str, Any]:
        progress = self.progress
        if progress.header is None:
            await self._accept(given)
        if earlier := progress.previous_run:
            self.signals.chores.append(("seal", lambda: self._seal(earlier)))
        for gate in progress.gates.values():
            self._spawn(self._expire(gate))
        self._spawn(self._do_chores())
        self._show()

        while True:
            await workflow.wait_condition(self._has_work)
            if self._should_roll_over() and await self._fall_quiet():
                self.attributes.of_task(progress, "continued")
                progress.previous_run = workflow.info().run_id
                progress.recent, progress.resources = progress.recent[-CARRIED_ROWS:], []
                workflow.continue_as_new({RESUME: progress})
            if self._is_between_planned_steps():
                self._start_planned_step()
            for number in sorted(progress.open.keys() - self.watched):
                self.watched.add(number)
                self._spawn(self._watch(progress.open[number]))
            if self._owes_rollback():
                progress.owes_rollback = False
                self.signals.handle("rollback", Scope(filter="all"))
            self._show()
            if self._may_close() and await self._close():
                return {"state": progress.state, "steps": progress.next_step - 1}

    @workflow.update
    def begin(self, start: StepStart) -> BeginAnswer:
        """Number a step and return. `start.step` is the lowest number that its home has free."""
        progress = self.progress
        for known in progress.open.values():
            if known.ticket == start.ticket:
                return BeginAnswer(step=known.step)
        if start.rollback is None and progress.state != "running":
            return BeginAnswer(refusal=f"the task is {progress.state}")
        if start.rollback and progress.quality_block:
            return BeginAnswer(
                refusal=quality_refusal(
                    progress.quality_block, progress.header, workflow.info().workflow_id
                )
            )
        progress.next_step = max(progress.next_step, start.step)
        return BeginAnswer(step=self._open(start))

    @workflow.update
    def hold(self, gate: Gate) -> BeginAnswer:
        """Make a step wait for a person. The answer reaches the home through an activity."""
        if self.progress.state != "running":
            return BeginAnswer(refusal=f"the task is {self.progress.state}")
        current = self.progress.gates.get(gate.step)
        if current is None or current.key != gate.key:
            self.progress.gates[gate.step] = gate
            self.signals.write(gate)
            self._spawn(self._expire(gate))
            self._show()
        return BeginAnswer(step=gate.step)

    @workflow.update
    async def step(self, *arguments: Any) -> StepReply:
        """Take a remote agent's step. It answers early at a gate, or when its `wait` is over."""
        return await self.requests.answer(arguments)

    @step.validator
    def check_step(self, *arguments: Any) -> None:
        self.requests.check(arguments)

    @workflow.query(name="step")
    def step_reply(self, *_: Any) -> None:
        """How a step stands, with its output. `worker.step_queries` answers it from the home."""

    @workflow.signal(dynamic=True)
    def signal(self, name: str, arguments: Sequence[RawValue]) -> None:
        given = read_signal(name, arguments, INPUTS)
        if self.progress.header is None:
            self.early.append((name, given))
        else:
            self.signals.handle(name, given)
            self._show()

    @workflow.query
    def state(self) -> Progress:
        busy = bool(self.signals.chores) or self.progress.header is None
        busy = busy or self.progress.owes_rollback
        recent = self.progress.recent[-CARRIED_ROWS:]
        return self.progress.model_copy(update={"busy": busy, "planned": [], "recent": recent})

    async def _accept(self, given: Any) -> None:
        try:
            arrival = Arrival(first_run=workflow.info().first_execution_run_id, given=given)
            opened = await call("accept", arrival, Opened, "Accept the task", MINUTES, MAY_REFUSE)
        except ActivityError as error:
            await self.requests.turn_away(cause(error))
            raise ApplicationError(cause(error), non_retryable=True) from None
        progress = self.progress
        progress.header, progress.seed = opened.header, opened.seed
        progress.planned, progress.submitted = list(opened.planned), opened.submitted
        progress.accepted, progress.stays_open = opened.accepted, opened.stays_open
        progress.on_failure, progress.attributes = opened.on_failure, opened.attributes
        for name, signal in self.early:
            self.signals.handle(name, signal)
        self._show()

    def _has_work(self) -> bool:
        unwatched = self.progress.open.keys() - self.watched
        waiting = self._is_between_planned_steps() or self._may_close() or self._owes_rollback()
        return bool(unwatched) or waiting or self._should_roll_over()

    def _owes_rollback(self) -> bool:
        return self.progress.owes_rollback and not self.progress.open

    def _is_between_planned_steps(self) -> bool:
        progress = self.progress
        under_way = any(start.position for start in progress.open.values())
        return progress.submitted and progress.state == "running" and not under_way

    def _start_planned_step(self) -> None:
        progress = self.progress
        if not progress.planned and progress.stays_open:
            progress.submitted = False
            return
        if not progress.planned:
            self.signals.stop("finished", "")
            progress.closing = True
            return
        progress.position += 1
        ticket, summary = f"{progress.seed}.{progress.position}", progress.planned.pop(0)
        self._open(StepStart(ticket=ticket, summary=summary, position=progress.position))

    def _open(self, start: StepStart) -> int:
        number = self.progress.next_step
        self.progress.next_step += 1
        self.progress.open[number] = start.model_copy(update={"step": number, "at": workflow.now()})
        return number

    async def _watch(self, start: StepStart) -> None:
        progress, number = self.progress, start.step
        try:
            summary = f"Step {number}: {start.summary}"
            result = await call("step", start, StepResult, summary, DAYS, UNTIL_DONE)
        except ActivityError as error:
            result = StepResult(step=number, state="in_doubt", detail=cause(error))
            self.signals.write(result)
        del progress.open[number]
        self.watched.discard(number)
        if number in progress.gates and progress.gates[number].key == start.ticket:
            del progress.gates[number]
        if result.violations:
            progress.hold([*progress.holds, number])
        progress.release(result.released)
        row = StepRow(step=number, summary=start.summary, state=result.state, changes=result.count)
        progress.recent.append(row)
        progress.resources = touched(progress, result.changes, result.resources)
        if result.ran:
            progress.outcome = result.outcome
        if not start.rollback and result.state != "denied":
            progress.failed = ended_badly(result)
        if result.state != "done" and not start.rollback:
            self._after_failure(start, result)
        self._show()

    def _after_failure(self, start: StepStart, result: StepResult) -> None:
        progress = self.progress
        if progress.state != "running" and progress.failure:
            return  # The failure that stopped the task matters more than those that it caused.
        progress.failure = StepReply.of_failure(result)
        if progress.state == "running" and (start.position or progress.on_failure != "wait"):
            self.signals.stop("aborted", f"stopped at step {start.step}, which is {result.state}")
            progress.closing |= progress.on_failure == "close"
            progress.owes_rollback = progress.on_failure == "rollback"

    async def _expire(self, gate: Gate) -> None:
        left = max((gate.deadline - workflow.now()).total_seconds(), 0.001)
        try:
            await workflow.wait_condition(
                lambda: self.progress.gates.get(gate.step) is not gate,
                timeout=left,
                timeout_summary=f"Step {gate.step} waits for approval",
            )
        except TimeoutError:
            if self.signals.checking:  # An approval that came in time counts.
                await workflow.wait_condition(lambda: not self.signals.checking)
            if self.progress.gates.get(gate.step) is gate:
                reason = "nobody answered in time"
                self.signals.answer(
                    Answer(step=gate.step, key=gate.key, approved=False, reason=reason)
                )
                self._show()

    async def _do_chores(self) -> None:
        """One at a time, so that a `keep` takes effect before the `rollback` sent after it."""
        chores = self.signals.chores
        while True:
            await workflow.wait_condition(lambda: bool(chores))
            name, chore = chores[0]
            try:
                await chore()
            except ActivityError as error:
                self.signals.reject(rejection(name, cause(error), bad_input=True))
            chores.popleft()
            self._show()

    def _should_roll_over(self) -> bool:
        info = workflow.info()
        limit = ROLL_OVER_REGARDLESS if self.watched else ROLL_OVER_WHEN_IDLE
        due = info.get_current_history_length() > limit or info.is_continue_as_new_suggested()
        return due and self._is_settled()

    async def _fall_quiet(self) -> bool:
        """Start no step until the short ones have ended. False if a chore came up meanwhile.

        The server refuses a rollover that races a result, and the retry replays the whole run.
        """
        if self.progress.accepted and self.progress.stays_open:
            return True  # A busy agent's next request would come during every such pause.
        while running := len(self.watched):
            try:
                await workflow.wait_condition(lambda: len(self.watched) < running, timeout=0.5)
            except TimeoutError:
                break
        return self._is_settled()

    def _is_settled(self) -> bool:
        return not self.signals.chores and not self.requests.in_flight

    def _may_close(self) -> bool:
        return self.progress.closing and not self.progress.open and self._is_settled()

    async def _close(self) -> bool:
        """Run the evidence and store this run's entries. False if more arrived meanwhile."""
        progress = self.progress
        if not progress.concluded and progress.header and progress.header.evidence:
            progress.concluded = True
            try:
                summary = f"Evidence: {progress.header.evidence}"
                note = await call("evidence", None, Note, summary, HOURS, MAY_REFUSE)
            except ActivityError as error:
                note = Note(kind="evidence", text=f"could not run: {cause(error)}")
            last = progress.next_step - 1
            self.signals.write(note.model_copy(update={"after_step": last, "at": workflow.now()}))
        seen = (self.signals.written, progress.next_step)
        try:
            await self._seal(workflow.info().run_id)
        except ActivityError as error:
            workflow.upsert_memo({"not_stored": cause(error)})
        return self._may_close() and seen == (self.signals.written, progress.next_step)

    async def _seal(self, run_id: str) -> None:
        sealed = await call(
            "seal", run_id, Sealed, "Store the closed part of the ledger", MINUTES, MAY_REFUSE
        )
        self.progress.attributes = sealed.attributes
        self._show()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self.background.add(task)
        task.add_done_callback(self.background.discard)

    def _show(self) -> None:
        self.attributes.of_task(self.progress)


def _resumed(given: Any) -> Progress:
    """Anything but a valid earlier state is taken for a task file, and judged as one."""
    try:
        return Progress.model_validate(given[RESUME])
    except (KeyError, TypeError, ValidationError):
        return Progress()
