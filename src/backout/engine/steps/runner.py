"""Sees each step through: admit, capture, claim, run or watch, close.

The work belongs to the worker, not to the activity that waits for it. So an activity that is
retried, reset or scheduled again after a rollover joins the same work, or finds its result.
"""

import asyncio
import math
import signal
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import replace

from backout.connection import messages, processes
from backout.engine.memory import MANY_CHANGES, release_memory
from backout.engine.runtime import Runtime, report
from backout.engine.steps.active import ActiveStep, Notice
from backout.engine.steps.admission import Admission
from backout.engine.steps.calls import Calls
from backout.engine.steps.capture import Capture
from backout.engine.steps.closing import Closing
from backout.engine.steps.execution import Execution
from backout.engine.steps.gates import CALLER_GONE, Gates
from backout.engine.takeover import note_landmarks
from backout.model.entries import StepResult, StepStart, StepState
from backout.model.errors import BackoutError, BadInput, Denied, StepNotRun
from backout.model.order import Ending, Order
from backout.store.tickets import Ticket

ARRIVAL_SECONDS = 60
"""How long a caller waits for history to number its step."""
_UPDATES_IN_FLIGHT = 6
_LOOK_SECONDS = 1.0
_LOOSE_LOCK_SECONDS = 2
"""How long a hook's edit keeps others from its file. It may wait at a prompt, or never end."""
UNREPORTED = Ending(in_doubt=True, error="its end was never reported")


class StepRunner:
    before_close: Callable[[Ticket], Awaitable[None]]

    def __init__(self, runtime: Runtime, gates: Gates, capture: Capture, calls: Calls) -> None:
        self.runtime, self.store, self.capture, self.calls = runtime, runtime.store, capture, calls
        self.admission = Admission(runtime, gates, capture)
        self.admit: Callable[[Ticket, StepStart, ActiveStep], Awaitable[Order]]
        self.admit = self.admission.admit
        self.left_behind: Callable[[Ticket], Ending] = lambda _ticket: UNREPORTED
        """How a step ended of which nobody is left to tell."""
        self.closing = Closing(runtime, capture)
        self.execution = Execution(runtime, calls)
        self.perform: Callable[[Ticket, StepStart, ActiveStep], Awaitable[Ending]]
        self.perform = self.execution.perform
        self.active: dict[str, ActiveStep] = {}
        self._slots: dict[str, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(_UPDATES_IN_FLIGHT)
        )

    async def begin(
        self, ticket: str, order: Order, notice: Notice, env: Mapping[str, str] | None = None
    ) -> int:
        """Returns the number of an observed step once its caller may act."""
        await self._clear(ticket, order, notice, env)
        known = self._ticket(ticket)
        if known.result or known.start is None:
            raise _not_run(known.result)
        return known.start.step

    async def execute(
        self, ticket: str, order: Order, notice: Notice
    ) -> tuple[StepResult, ActiveStep]:
        active = await self._clear(ticket, order, notice)
        result = await self._result(ticket)
        if not result.ran:
            raise _not_run(result)
        return result, active

    async def end(self, ticket: str, ending: Ending) -> StepResult:
        """Returns once what the step changed is durable in the home."""
        known = self._ticket(ticket)
        if known.result is None:
            if known.claimed is None:
                raise BadInput("That step has not begun.")
            self._active(ticket).end(ending)
        elif known.result.state == "in_doubt" and known.order.loose and not ending.in_doubt:
            await self.calls.list_late_end(known)
        return await self._result(ticket)

    async def run(self, task: str, start: StepStart) -> StepResult:
        """The step activity. Without an unused ticket of this task, it runs nothing."""
        known = self.store.tickets.find(start.ticket)
        active = self.active.get(start.ticket)
        number = (known and known.start and known.start.step) or (active and active.number)
        if known is None and not self.store.tasks.has(task):
            why = "its home was lost, so nothing is known of how it ended"
            return StepResult(step=start.step, state="in_doubt", detail=why)
        if known is None or known.order.task != task or number not in (None, start.step):
            why = f"it repeats step {number}" if number else "it holds no ticket from this home"
            return StepResult(step=start.step, state="failed", detail=why, ran=False)
        result = known.result or await asyncio.shield(self._launch(start))
        if result.ran:  # History must not list a change whose record a new worker would lack.
            await self.runtime.secure()
        return self.store.changes.listed(task, result)

    async def stop(self, task: str, *, interrupt: bool) -> None:
        if interrupt:
            await asyncio.to_thread(self.store.tasks.update, task, aborted=True)
            self.runtime.announce()
        for ticket in self.store.tickets.open(task) if interrupt else ():
            active, order = self._active(ticket.id), ticket.order
            if (
                ticket.claimed
                and len(order.processes) > 1
                and not (active.interrupted or active.ending)
            ):
                active.interrupted = True
                processes.send(order.processes[-1], signal.SIGINT, with_children=True)
        await self.recover(task, abandon=True)

    async def recover(self, task: str, *, abandon: bool = False) -> None:
        """Close the steps that nobody will end. `abandon` takes in those whose end may yet come."""
        closing = []
        for ticket in self.store.tickets.open(task):
            assert ticket.start is not None
            active = self._active(ticket.id)
            work = self._launch(ticket.start)
            abandoned = abandon and ticket.order.loose
            watched = ticket.claimed and not active.executing
            if watched and (abandoned or await self._is_orphan(ticket.order)):
                active.end(self.left_behind(ticket))
            if active.ending:
                closing.append(asyncio.shield(work))
        await asyncio.gather(*closing)

    async def compare_late(self, task: str, env: Mapping[str, str]) -> None:
        """Afterwards history has what became of the task's uncompared databases."""
        if self.store.changes.uncompared(task):
            await asyncio.to_thread(self.capture.compare_late, task, env)
        await self.calls.settling.deliver()

    def holds_up_a_rollback(self, ticket: Ticket) -> bool:
        """A background command does not, or a running server would rule out every undo."""
        active = self.active.get(ticket.id)
        return bool(ticket.claimed) and not (ticket.order.detached or (active and active.idle))

    async def _clear(
        self, ticket: str, order: Order, notice: Notice, env: Mapping[str, str] | None = None
    ) -> ActiveStep:
        """Have history number the step, and wait until it is claimed or will never run."""
        known = self.store.tickets.find(ticket)
        if known and known.order.task != order.task:
            raise BadInput("That ticket belongs to another task.")
        if known and known.result:
            return ActiveStep()
        active = self._active(ticket)
        active.notice, active.withdrawn, active.env = notice, False, env or active.env
        try:
            if known and known.start:
                self._launch(known.start)
            elif active.work is None:
                await self._enter(ticket, order, active)
            await active.cleared.wait()
        except asyncio.CancelledError:
            if not self.runtime.stopping:
                active.withdrawn = True
                self.runtime.announce()
            raise
        if active.work and active.work.done():
            active.work.result()
        return active

    async def _enter(self, ticket: str, order: Order, active: ActiveStep) -> None:
        tickets = self.store.tickets
        order = order.model_copy(update={"deadline": time.time() + ARRIVAL_SECONDS})
        await asyncio.to_thread(tickets.issue, ticket, order)
        start = StepStart(
            step=tickets.next_number(order.task),
            ticket=ticket,
            summary=order.summary,
            rollback=order.rollback,
            turn=order.turn,
        )
        try:
            async with asyncio.timeout(ARRIVAL_SECONDS):
                async with self._slots[order.task]:
                    admission = await messages.update(
                        self.runtime.link, order.task, "begin", start, reopen=bool(order.rollback)
                    )
                if admission.refusal is None:
                    await active.arrived.wait()
                    return
            refusal = admission.refusal
        except Exception as error:
            refusal = f'Temporal did not record it ({report(error)}). Run "backout doctor"'
        if active.work is None:
            self.active.pop(ticket, None)
            await asyncio.to_thread(tickets.revoke, ticket)
            raise Unrecorded(order.task, refusal)

    def _launch(self, start: StepStart) -> asyncio.Task[StepResult]:
        active = self._active(start.ticket)
        if active.work is None or active.work.done():
            active.number, active.work = start.step, self.runtime.spawn(self._work(start, active))
            active.work.add_done_callback(lambda _: active.cleared.set())
            active.arrived.set()
        return active.work

    async def _work(self, start: StepStart, active: ActiveStep) -> StepResult:
        try:
            return await self._see_through(start, active)
        finally:
            self.capture.locks.release(start.ticket)
            self.capture.prompts.release(start.ticket)
            self.runtime.announce()

    async def _see_through(self, start: StepStart, active: ActiveStep) -> StepResult:
        ticket = self._ticket(start.ticket)
        result = ticket.result
        if result is None and ticket.claimed is None:
            try:
                ticket = await self._claim(ticket, start, active)
            except Exception as error:
                state: StepState = "denied" if isinstance(error, Denied) else "failed"
                result = await asyncio.to_thread(
                    self.closing.unrun, start, ticket.order, state, report(error)
                )
            else:
                active.cleared.set()
                if ticket.order.action:
                    active.end(await self.perform(ticket, start, active))
        if result is None:
            active.cleared.set()
            ending = await self._ending(ticket, active)
            if await self.calls.settle_orphans(ticket) and not ending.in_doubt:
                ending = ending.model_copy(
                    update={"in_doubt": True, "error": "a call never reported back"}
                )
            await self.before_close(ticket)
            active.tools |= self.calls.tools_of(ticket)
            result = await asyncio.to_thread(self.closing.ran, ticket, start, ending, active)
            if self.store.changes.count(ticket.order.task, start.step) > MANY_CHANGES:
                await asyncio.to_thread(release_memory)
            await self.runtime.offer_to_storage()
        self.active.pop(start.ticket, None)
        return result

    async def _claim(self, ticket: Ticket, start: StepStart, active: ActiveStep) -> Ticket:
        while True:
            order = await self.admit(ticket, start, active)
            if order.action:
                active.executing = True
                self.execution.check(order)
            seconds = math.inf if order.action else _LOOSE_LOCK_SECONDS
            await self.capture.locks.acquire(ticket.id, order.paths or (), seconds)
            if claimed := await asyncio.to_thread(self._capture, ticket, start, order, active):
                return claimed
            self.capture.locks.release(ticket.id)

    def _capture(
        self, ticket: Ticket, start: StepStart, order: Order, active: ActiveStep
    ) -> Ticket | None:
        """Capture and claim. None if a rollback began meanwhile, so that the step must wait."""
        if self.runtime.mirror is None and self.runtime.settings().store.url:
            raise BackoutError("store.url was set after the worker started. Restart the worker")
        task = self.store.tasks.get(order.task)
        before = self.capture.before(ticket.id, order, task.workspace, active)
        before |= self.admission.databases.captured(before, task.workspace, active)
        now = time.time()
        if active.caller_is_gone(order):
            raise BackoutError(CALLER_GONE)
        with self.store.database.transaction():
            others = [each for each in self.store.tickets.open(task.id) if each.id != ticket.id]
            if order.rollback:
                if any(map(self.holds_up_a_rollback, others)):
                    raise BackoutError("another step has just begun. Roll back again when it ends")
            elif self.store.tasks.get(task.id).aborted:
                raise Denied("the task was aborted")
            elif any(each.order.rollback for each in others):
                return None
            if not self.store.tickets.claim(start, order, before, now):
                raise BackoutError("its ticket was revoked")
        claimed = replace(ticket, order=order, start=start, claimed=now, before=before)
        self.capture.outside.after_claim(claimed)
        if mirror := self.runtime.mirror:
            if not order.rollback:
                note_landmarks(self.store, task.id, order.paths or ())
            mirror.secure()
        return claimed

    async def _ending(self, ticket: Ticket, active: ActiveStep) -> Ending:
        while active.ending is None:
            with suppress(TimeoutError):
                await asyncio.wait_for(active.ended.wait(), _LOOK_SECONDS)
            if active.ending is None and await self._is_orphan(ticket.order):
                active.end(self.left_behind(ticket))
        return active.ending

    async def _is_orphan(self, order: Order) -> bool:
        if order.rollback:
            return not await self.runtime.link.running(order.rollback)
        # A client that waits for an executed step cannot end it; only its command counts.
        own = order.processes[1:] if order.action else order.processes
        return not order.loose and not any(map(processes.is_alive, own))

    async def _result(self, ticket: str) -> StepResult:
        known = self._ticket(ticket)
        assert known.start is not None
        result = known.result or await asyncio.shield(self._launch(known.start))
        return self.store.changes.listed(known.order.task, result)

    def _active(self, ticket: str) -> ActiveStep:
        return self.active.get(ticket) or self.active.setdefault(ticket, ActiveStep())

    def _ticket(self, ticket: str) -> Ticket:
        if known := self.store.tickets.find(ticket):
            return known
        raise BadInput(
            "This home has no such step. If the home was deleted while the step ran, nothing of "
            "it is recorded, and it cannot be undone."
        )


class Unrecorded(StepNotRun):
    """History has no step for it."""

    def __init__(self, task: str, reason: str) -> None:
        hint = ' Start another with "backout start".' if reason.startswith("the task is") else ""
        super().__init__(f"Task {task} did not take the step: {reason}.{hint}")
        self.reason = reason


def _not_run(result: StepResult | None) -> StepNotRun:
    if result is None or result.ran:
        return StepNotRun("That step has already run.")
    return StepNotRun(f"Step {result.step} did not run: {result.detail.rstrip('.')}.")
