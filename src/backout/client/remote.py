"""Steps on a worker that this client reaches only through Temporal."""

import asyncio
from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio.client import (
    RPCTimeoutOrCancelledError,
    WorkflowQueryFailedError,
    WorkflowUpdateFailedError,
)
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError, RPCStatusCode

from backout.client.steps import Result
from backout.connection import messages
from backout.connection.history import read_ledger
from backout.connection.session import Session
from backout.local.launch import only_a_client
from backout.model.approvals import signing_options
from backout.model.errors import BackoutError, BadInput, StepNotRun
from backout.model.ledger import Ledger
from backout.model.remote import NOT_OPEN, StepReply, read_request
from backout.model.signals import Deny
from backout.model.task import Progress
from backout.model.text import printable, quote

_WAIT_SECONDS = 5
_PATIENCE_SECONDS = 20
_GLANCE_SECONDS = 3
_ATTEMPTS = 6


class RemoteStep:
    """Every attempt carries the same key, so none can make the step run twice."""

    def __init__(self, session: Session, task: str, key: str) -> None:
        self.session, self.task, self.key = session, task, key
        self.handle = session.temporal.get_workflow_handle(task)
        self.gated: StepReply | None = None
        self.unsure = f'The step may still run: see "backout log --task {quote(task)}".'

    async def run(self, step: dict[str, Any], turn: str | None) -> Result:
        request = {**step, "key": self.key, "turn": turn, "wait": _WAIT_SECONDS}
        read_request([request], self.key)
        try:
            refusal = await self._send(request)
            # Only the query has a service's response, and the output whatever the settings say.
            reply = await messages.until(lambda: self._look(refusal), lambda now: now.has_ended)
        except asyncio.CancelledError:
            if self.gated:
                deny = Deny(step=self.gated.step, reason="its caller stopped waiting")
                with suppress(RPCError):
                    await asyncio.shield(self.handle.signal("deny", deny))
            raise
        if not reply.ran:
            raise StepNotRun(f"Step {reply.step} did not run: {reply.detail.rstrip('.')}.")
        return Result.model_validate(dict(reply))

    async def _send(self, request: dict[str, Any]) -> str | None:
        """Why the task cannot have taken it now, though it may have before."""
        for _ in range(_ATTEMPTS):
            await messages.until(self._state, _is_past_its_own_steps)
            try:
                async with asyncio.timeout(_PATIENCE_SECONDS):
                    await self.handle.execute_update("step", request)
                return None
            except WorkflowUpdateFailedError as error:
                cause = error.cause
                if isinstance(cause, ApplicationError) and cause.type in ("BadInput", "Refused"):
                    raise BadInput(cause.message) from None
                if isinstance(cause, ApplicationError) and cause.type == "StepNotRun":
                    raise StepNotRun(cause.message) from None
            except (TimeoutError, RPCTimeoutOrCancelledError, RPCError) as error:
                if isinstance(error, RPCError) and error.status == RPCStatusCode.NOT_FOUND:
                    return f"Task {self.task} is closed. Start another."
                # The SDK reports this task's own cancellation as such an error too.
                if (current := asyncio.current_task()) and current.cancelling():
                    raise asyncio.CancelledError from None
            await asyncio.sleep(0.5)
        raise BackoutError(f"Task {self.task} did not answer the request. {self.unsure}")

    async def _state(self) -> Progress:
        """It raises if the worker is offline, or the task is not one that takes steps."""

        async def read() -> Progress:
            if not await self.session.running(self.task):
                ledger = await read_ledger(self.session, self.task)
                if not ledger.header.workspace:
                    raise StepNotRun(f"Task {self.task} was not accepted: {ledger.reason}")
                now = await messages.query(self.session, self.task, Progress)
                return now.model_copy(update={"header": ledger.header, "submitted": False})
            return await messages.query(self.session, self.task, Progress)

        now = await messages.reconnecting(self.session, read, self.unsure)
        if now.seed and not (now.accepted and now.stays_open):
            raise BadInput(f"{NOT_OPEN} {only_a_client(self.session.endpoint.address)}")
        return now

    async def _look(self, refusal: str | None) -> StepReply:
        timeout = timedelta(seconds=_PATIENCE_SECONDS / 2)
        for _ in range(_ATTEMPTS):
            try:
                reply: StepReply = await self.handle.query(
                    "step", {"key": self.key}, result_type=StepReply, rpc_timeout=timeout
                )
                break
            except WorkflowQueryFailedError as error:
                raise StepNotRun(refusal or str(error)) from None
            except RPCError:
                try:
                    await self._state()
                except BackoutError as error:
                    raise BackoutError(f"{error} {self.unsure}") from None
        else:
            raise BackoutError(f"Task {self.task} did not give the result. {self.unsure}")
        if reply.state == "waiting" and reply != self.gated:
            now = await self._state()
            gate, owner = now.gates.get(reply.step), now.header.owner if now.header else None
            options = signing_options(owner, gate.approvers if gate else ())
            self.session.notice(
                f"Step {reply.step} waits for approval: {printable(reply.detail)}\n"
                f"A person answers with:\n  backout approve {reply.step} --task {quote(self.task)}"
                f"{options}"
            )
        self.gated = reply if reply.state == "waiting" else None
        return reply


async def add_last_error(session: Session, ledger: Ledger) -> None:
    """History has only the safe part of why a step failed. A worker that is up has the rest."""
    if step := next((each for each in reversed(ledger.steps) if each.error), None):
        handle = session.temporal.get_workflow_handle(ledger.task)
        with suppress(RPCError, WorkflowQueryFailedError, TimeoutError):
            async with asyncio.timeout(_GLANCE_SECONDS):
                reply = await handle.query("step", {"step": step.step}, result_type=StepReply)
            step.error = printable(reply.last_words) or step.error


def _is_past_its_own_steps(now: Progress) -> bool:
    return now.header is not None and not (now.submitted and now.state == "running")
