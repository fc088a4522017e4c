"""Waiting for a person. The question and its answer are the `Task` workflow's state."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime

from temporalio.service import RPCError

from backout.connection import messages
from backout.connection.standing import LOST, takes_steps
from backout.engine.approvals import UNPROVED, Approvals
from backout.engine.runtime import Runtime
from backout.engine.scripts import notify
from backout.model.approvals import approve_command
from backout.model.entries import Answer, Gate
from backout.model.task import HOLD
from backout.model.text import redact, shorten
from backout.planning.items import position

Overtaken = Callable[[], tuple[bool, str] | None]
"""Says when a question no longer needs a person: whether to go on, and why."""

CALLER_GONE = "its caller stopped waiting"
_LOST_CHECK_SECONDS = 2
_GRACE_SECONDS = 30


class Gates:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime, self.store = runtime, runtime.store
        self.approvals = Approvals(runtime)
        # A signal names only the step, so a step asks one question at a time.
        self._turns: dict[tuple[str, int], asyncio.Lock] = defaultdict(asyncio.Lock)

    async def ask(
        self,
        task: str,
        step: int,
        key: str,
        reason: str,
        notice: Callable[[str], None],
        overtaken: Overtaken,
        holds: Sequence[int] = (),
    ) -> Answer:
        """Asking again with the same key, after a restart, picks the wait up."""

        def ruling(approved: bool, why: str) -> Answer:
            return Answer(step=step, key=key, approved=approved, reason=why)

        reason = shorten(redact(reason), 1500)
        async with self._turns[task, step]:
            if answer := self.store.gates.answer(key):
                return answer
            deadline = self.store.gates.deadline(key)
            if deadline is None:
                deadline = time.time() + self.runtime.settings().gate_timeout_seconds
                gate = self._gate(step, key, reason, deadline)
                if refusal := await self._put(
                    task, gate.model_copy(update={"holds": tuple(holds)})
                ):
                    return ruling(False, refusal)
            else:
                await self.approvals.asking(task, self._gate(step, key, reason, deadline))
            notice(self._instructions(task, step, reason))
            checked = time.monotonic()
            try:
                while not (answer := self.store.gates.answer(key)):
                    overdue = time.time() > deadline + _GRACE_SECONDS
                    if settled := (False, "nobody answered in time") if overdue else overtaken():
                        await self._withdraw(task, ruling(*settled))
                    elif time.monotonic() < checked + _LOST_CHECK_SECONDS:
                        await self.runtime.news()
                    elif await self._is_lost(task):
                        await self._withdraw(task, ruling(False, LOST))
                    else:
                        checked = time.monotonic()
            except asyncio.CancelledError:
                if not self.runtime.stopping:
                    self.runtime.spawn(self._withdraw(task, ruling(False, CALLER_GONE)))
                raise
            return answer

    async def answer(self, task: str, answer: Answer) -> None:
        if answer.approved and not self.approvals.allows_answer(task, answer):
            answer = Answer(step=answer.step, key=answer.key, approved=False, reason=UNPROVED)
        if answer.key != HOLD:
            await asyncio.to_thread(self.store.gates.put_answer, answer)
        elif answer.approved:
            held = self.store.tasks.get(task).held_by
            seen = [item for item in held if position(item)[0] == answer.step]
            await asyncio.to_thread(self.lift_hold, task, answer, seen)
        self.runtime.announce()

    def lift_hold(self, task: str, answer: Answer, seen: Sequence[str]) -> None:
        """A signature accepts only the items that were `seen`, and none that broke out later."""
        with self.store.database.transaction():
            held = self.store.tasks.get(task).held_by if answer.signed_with else ()
            self.store.tasks.update(task, held_by=tuple(item for item in held if item not in seen))

    async def _is_lost(self, task: str) -> bool:
        """A gate whose workflow is gone can get no answer."""
        with suppress(RPCError):
            return not await takes_steps(self.runtime.link, task)
        return False

    async def _withdraw(self, task: str, ruling: Answer) -> None:
        await asyncio.to_thread(self.store.gates.put_answer, ruling)
        with suppress(messages.Closed):
            await messages.signal(self.runtime.link, task, "_withdraw", ruling)

    def _gate(self, step: int, key: str, reason: str, deadline: float) -> Gate:
        until, approvers = datetime.fromtimestamp(deadline, UTC), tuple(self.approvals.approvers)
        return Gate(step=step, key=key, reason=reason, deadline=until, approvers=approvers)

    async def _put(self, task: str, gate: Gate) -> str | None:
        await self.approvals.asking(task, gate)
        admission = await messages.update(self.runtime.link, task, "hold", gate)
        if admission.refusal is None:
            await asyncio.to_thread(self.store.gates.asked, gate.key, gate.deadline.timestamp())
            message = self._instructions(task, gate.step, gate.reason)
            notify(self.runtime, self.store.tasks.get(task), "gate", str(gate.step), message)
        return admission.refusal

    def _instructions(self, task: str, step: int, reason: str) -> str:
        owner = self.store.tasks.get(task).header.owner
        return (
            f"Step {step} waits for approval: {reason}\n"
            f"A person answers in their own terminal with one of:\n"
            f"  {approve_command(task, step, owner, list(self.approvals.approvers))}\n"
            f"  backout deny {step} --task {task}"
        )
