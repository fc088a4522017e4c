"""The `step` Update: a remote agent's request, from its arrival to its answer."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from temporalio import workflow
from temporalio.exceptions import ActivityError, ApplicationError

from backout.model.entries import StepStart, Turn
from backout.model.errors import BackoutError, BadInput, Refused, StepNotRun
from backout.model.remote import (
    NOT_ACCEPTED,
    NOT_OPEN,
    Offer,
    Receipt,
    StepReply,
    StepRequest,
    read_request,
)
from backout.model.task import Progress
from backout.workflows.calls import MAY_REFUSE, MINUTES, call, cause

MOST_WAITING = 8
"""Temporal allows ten Updates in flight, and a gate or a rollback needs one too."""
LONG_RUN_EVENTS, LONG_RUN_BYTES = 2_000, 12 << 20
"""Past either, no Update waits, so that the run can end. Past three times that, none is taken."""


class TaskRequests:
    def __init__(self, progress: Progress, open_step: Callable[[StepStart], int]) -> None:
        self.progress, self.open_step = progress, open_step
        self.in_flight = 0
        self.refusal: str | None = None
        """Why the task itself was not accepted."""
        self.waiting = 0
        # The home learns a step's number only some time after the workflow has given it.
        self.numbers = {start.ticket: number for number, start in progress.open.items()}
        # After a reset, requests come again all at once, and must keep their order.
        self.turn = asyncio.Lock()

    def check(self, arguments: Sequence[Any]) -> None:
        """What is refused here leaves nothing in history. The home judges the rest."""
        try:
            request = _read(arguments)
            # With no seed it is yet to be accepted, or was reopened, and only its home knows.
            if self.progress.seed and not self.progress.accepted:
                raise Refused(NOT_ACCEPTED)
            if self.progress.seed and request.do and not self.progress.stays_open:
                raise Refused(NOT_OPEN)
            if _is_long(times=3):
                raise BackoutError("The task has too many requests at once. Send this one again.")
        except BackoutError as error:
            raise _failure(error) from None

    async def answer(self, arguments: Sequence[Any]) -> StepReply:
        self.in_flight += 1
        try:
            return await self._answer(_read(arguments))
        except ActivityError as error:
            refused = getattr(error.cause, "type", None) == "BackoutError"
            raise _failure((Refused if refused else BackoutError)(cause(error))) from None
        except BackoutError as error:
            raise _failure(error) from None
        finally:
            self.in_flight -= 1

    async def turn_away(self, refusal: str) -> None:
        self.refusal = refusal
        if self.in_flight:
            await workflow.wait_condition(lambda: not self.in_flight)

    async def _answer(self, request: StepRequest) -> StepReply:
        progress, deadline = self.progress, workflow.time() + request.wait
        await workflow.wait_condition(lambda: bool(progress.header or self.refusal))
        if self.refusal:
            raise Refused(self.refusal)
        if request.do:
            await self._wait(lambda: not self._has_own_steps() or bool(progress.gates), deadline)
            if self._has_own_steps():
                raise StepNotRun("The steps of the task file come first. Send this one again.")
        number = request.step
        if number not in progress.open:
            async with self.turn:
                receipt = await _offer(request, "Take a request")
                number = self._number(receipt, request)
            if receipt.reply:
                return receipt.reply
        assert number is not None
        await self._wait(lambda: number not in progress.open or number in progress.gates, deadline)
        if number in progress.open:
            return progress.unended(number)
        receipt = await _offer(StepRequest(step=number), f"Read the result of step {number}")
        return receipt.reply or progress.unended(number)

    def _number(self, receipt: Receipt, request: StepRequest) -> int:
        progress = self.progress
        if number := self.numbers.get(receipt.ticket):
            return number
        if receipt.step and (receipt.step < progress.next_step or not request.do):
            return receipt.step
        if not receipt.step and progress.state != "running":
            raise StepNotRun(f"The task is {progress.state}. Start another.")
        if not request.do:
            raise BadInput("That request did not become a step. Send it again, whole.")
        # A step that a reset cut out is opened under its old number, and finds its result.
        progress.next_step = receipt.step or max(progress.next_step, receipt.next_step)
        turn = Turn(id=request.turn) if request.turn else None
        start = StepStart(ticket=receipt.ticket, summary=receipt.summary, turn=turn)
        number = self.numbers[receipt.ticket] = self.open_step(start)
        return number

    def _has_own_steps(self) -> bool:
        return self.progress.submitted and self.progress.state == "running"

    async def _wait(self, ready: Callable[[], bool], deadline: float) -> None:
        left = deadline - workflow.time()
        if ready() or left <= 0 or self.waiting >= MOST_WAITING:
            return
        self.waiting += 1
        try:
            with suppress(TimeoutError):
                await workflow.wait_condition(
                    lambda: ready() or _is_long(),
                    timeout=max(left, 0.001),
                    timeout_summary="An agent waits for its step",
                )
        finally:
            self.waiting -= 1


async def _offer(request: StepRequest, summary: str) -> Receipt:
    offer = Offer(first_run=workflow.info().first_execution_run_id, request=request)
    return await call("request", offer, Receipt, summary, MINUTES, MAY_REFUSE)


def _read(arguments: Sequence[Any]) -> StepRequest:
    update = workflow.current_update_info()
    assert update is not None
    return read_request(arguments, update.id)


def _is_long(times: int = 1) -> bool:
    info = workflow.info()
    return (
        info.get_current_history_length() > times * LONG_RUN_EVENTS
        or info.get_current_history_size() > times * LONG_RUN_BYTES
    )


def _failure(error: BackoutError) -> ApplicationError:
    return ApplicationError(str(error), type=type(error).__name__, non_retryable=True)
