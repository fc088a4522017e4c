"""One task: its steps, its ledger and its signals."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any, Literal, TypeVar

from pydantic import BaseModel
from temporalio.client import WorkflowExecutionStatus

from backout.client import questions
from backout.client.approver import approver, user_name
from backout.client.paths import Paths
from backout.client.remote import RemoteStep, add_last_error
from backout.client.signing import Key, chosen_key, signed
from backout.client.steps import Result, Steps, StrPath
from backout.client.undoing import Undoing
from backout.connection import messages
from backout.connection.history import read_ledger
from backout.connection.session import Session
from backout.connection.standing import corrected
from backout.local.wire import new_id
from backout.model import signals
from backout.model.approvals import Act
from backout.model.checked import checked
from backout.model.entries import Gate, Note, Turn
from backout.model.errors import BackoutError, BadInput, StepFailed
from backout.model.ledger import Ledger
from backout.model.spec import StepSpec
from backout.model.task import Progress
from backout.model.text import hide_values, quote

__all__ = ["Result", "StrPath", "Task"]

_Read = TypeVar("_Read")


class Task(Steps, Undoing):
    """A step that does not run raises `StepNotRun`. One that waits at a gate waits here too."""

    def __init__(self, session: Session, task_id: str) -> None:
        self.id = task_id
        self._session = session
        self._turn: Turn | None = None

    def begin_turn(self, prompt: str) -> None:
        """Group the following steps under a request, which `rollback(turn="last")` undoes."""
        self._turn = Turn(id=new_id(), prompt=hide_values(prompt, os.environ))

    async def execute(self, step: Mapping[str, Any], *, ticket: str | None = None) -> Result:
        """Run one step in a task file's form. Repeating a `ticket` returns the first result."""
        action = checked(StepSpec, step)
        given = action.model_dump(mode="json", exclude_defaults=True)
        if self._session.store is None:
            remote = RemoteStep(self._session, self.id, ticket or new_id())
            result = await remote.run(given, self._turn.id if self._turn else None)
        else:
            env = {} if action.path else dict(os.environ)
            fields = {**self._ticket(ticket), "action": given, "env": env}
            result = Result.model_validate(await self._session.ask("step.execute", **fields))
        if result.state != "done" and (result.violations or not action.shell):
            raise StepFailed(f"Step {result.step} is {result.state}: {result.detail}")
        return result

    @asynccontextmanager
    async def step(
        self, summary: str, *, irreversible: str | None = None, ask: str | None = None
    ) -> AsyncIterator[int]:
        """Record what the block does to the workspace, through libraries and shimmed tools.

        It yields the step's number. With `ask`, it first waits for a person, for that reason.
        """
        from backout.client.observing import observing

        ticket, number = await self._begin(summary, irreversible, ask)
        error = None
        try:
            with observing(str(self._session.home), self.id, ticket):
                yield number
        except BaseException as raised:
            error = raised
            raise
        finally:
            await asyncio.shield(self._end(ticket, error))

    async def ledger(self) -> Ledger:
        return await self._ledger(to_undo=False)

    async def _ledger(self, *, to_undo: bool) -> Ledger:
        session = self._session
        if session.store and session.store.tickets.open(self.id):
            await session.recover(self.id)
        newest = await session.newest_run(self.id) if to_undo else None
        ledger = await self._patiently(lambda: read_ledger(session, self.id, newest))
        if session.store is None:
            await add_last_error(session, ledger)
        return ledger

    async def keep(self, *items: str) -> None:
        """Leave these changes out of `all`, and unticked in the picker."""
        named = await Paths(self.ledger).items(items)
        await self._send("keep", checked(signals.Keep, {"items": named}), reopen=True)

    async def abort(self, reason: str = "", by: str | None = None) -> None:
        """Block further steps and interrupt the running one. It undoes nothing."""
        given = checked(signals.Plain, {"reason": reason, "by": user_name(by)})
        ledger = await self.ledger()
        if ledger.state == "running" or (ledger.state == "finished" and ledger.unended):
            await self._send("abort", given)
        elif await self._is_lost():
            await self._mend(aborted=True)  # Otherwise its agent would go on in a new task.

    async def finish(self) -> None:
        """Allow no further steps, wait for the open ones, run the evidence, and close."""
        if await self._is_lost():
            await self._mend(lost=False)
        if not await self._is_open():
            return
        if self._session.store:
            await self._session.ask("task.env", task=self.id, env=dict(os.environ))
        await self._send("finish", signals.Plain())
        await self._closed()

    async def wait(self) -> Ledger:
        """Wait until it has finished, or has been aborted and runs no step."""

        def has_stopped(now: Progress) -> bool:
            return now.state != "running" and not now.open and not now.busy

        async def state() -> Progress:
            # A terminated workflow would answer for ever with the state that it had.
            return await self._state() if await self._is_open() else Progress(state="aborted")

        if (await messages.until(state, has_stopped)).closing:
            await self._closed()
        return await self.ledger()

    async def approve(self, step: int, by: str | None = None, *, key: Key = None) -> None:
        """`key` signs it, as it does a `widen` and a `force_pass`."""
        given = checked(signals.Approve, await self._at_gate(step, by=approver(by)))
        await self._approve("approve", given, key, reopen=await self._is_lost())

    async def deny(self, step: int, by: str | None = None, reason: str = "") -> None:
        given = await self._at_gate(step, by=user_name(by), reason=reason)
        await self._send("deny", checked(signals.Deny, given))

    async def widen(self, *allow: str, by: str | None = None, key: Key = None) -> None:
        """Let the task touch more paths. It does not lift a `block`."""
        given = checked(signals.Widen, {"allow": allow, "by": approver(by)})
        await self._approve("widen", given, key)

    async def quality(
        self, result: Literal["pass", "block"], reason: str = "", by: str | None = None
    ) -> None:
        given = checked(signals.Quality, {"result": result, "reason": reason, "by": user_name(by)})
        await self._send("quality", given, reopen=True)

    async def force_pass(self, by: str, reason: str, *, key: Key = None) -> None:
        """Let rollbacks go on in spite of the standing quality block."""
        given = checked(signals.ForcePass, {"by": approver(by), "reason": reason})
        await self._approve("force-pass", given, key, reopen=True)

    async def remark(
        self, text: str, *, by: str | None = None, data: Mapping[str, Any] | None = None
    ) -> None:
        """Put a line into the ledger, between steps. `data` goes into history as it is."""
        note = Note(kind="remark", text=text, by=by, data=dict(data or {}))
        await self._send("_note", note, reopen=True)

    async def _begin(
        self, summary: str, irreversible: str | None, ask: str | None
    ) -> tuple[str, int]:
        """An observed step's ticket and number."""
        fields = self._ticket(None)
        begun = await self._session.ask(
            "step.begin",
            **fields,
            summary=summary,
            irreversible=irreversible,
            gate=ask,
            env=dict(os.environ),
        )
        return fields["ticket"], begun["step"]

    async def _end(self, ticket: str, raised: BaseException | None) -> None:
        error = None if raised is None else f"it raised {type(raised).__name__}"
        result = await self._session.ask(
            "step.end", ticket=ticket, error=error, env=dict(os.environ)
        )
        if result["violations"] and raised is None:
            raise StepFailed(result["detail"])

    async def _proposed_rollback(self) -> str | None:
        """The one that `on_failure: rollback` started."""
        now = await self._state() if await self._is_open() else Progress()
        proposed = now.on_failure == "rollback" and now.rollbacks
        return f"{self.id}-rollback-{now.rollbacks}" if proposed else None

    async def _gate(self, ticket: str) -> Gate | None:
        """Where the step with this ticket waits, if it does."""
        known = self._session.store and self._session.store.tickets.find(ticket)
        if not (known and known.start) or known.result:
            return None
        return (await self._state()).gates.get(known.start.step)

    def _ticket(self, ticket: str | None) -> dict[str, Any]:
        turn = self._turn and self._turn.model_dump()
        return {"ticket": ticket or new_id(), "task": self.id, "pid": os.getpid(), "turn": turn}

    async def _gate_of(self, step: int) -> Gate | None:
        return (await self._state()).gates.get(step) if await self._is_open() else None

    async def _at_gate(self, step: int, **given: str) -> dict[str, Any]:
        gate = await self._gate_of(step)
        return {**given, "step": step, "gate": gate and gate.key}

    async def _approve(
        self, act: Act, given: signals.Signed, key: Key, *, reopen: bool = False
    ) -> None:
        if key := chosen_key(key):
            asked = await self._question(given)
            self._session.notice(f"Signing {asked.text}")
            given = await signed(given, act, self.id, asked.digest, key)
        await self._send(act, given, reopen=reopen)

    async def _question(self, given: signals.Signed) -> questions.Question:
        session = self._session
        if isinstance(given, signals.Approve):
            gate = await self._gate_of(given.step)
            return await questions.about_step(session, self.id, given.step, gate)
        if isinstance(given, signals.Widen):
            return await questions.about_widening(session, self.id, given.allow)
        return await questions.about_block(session, self.id)

    async def _makes_way(self) -> bool:
        """Whether its agent should go on in a new task."""
        store = self._session.store
        if not (store and store.tasks.has(self.id)):
            return False
        await self._session.recover(self.id)  # The worker corrects the record from history.
        return store.tasks.get(self.id).makes_way

    async def _is_lost(self) -> bool:
        session = self._session
        if not (session.store and session.store.tasks.has(self.id)):
            return False
        return (await self._patiently(lambda: corrected(session, self.id))).lost

    async def _mend(self, **fields: bool) -> None:
        """A person's decision about a task that has no workflow left to tell the home."""
        assert self._session.store is not None
        await asyncio.to_thread(self._session.store.tasks.update, self.id, **fields)

    async def _send(self, name: str, given: BaseModel, *, reopen: bool = False) -> None:
        """Signal, wait until the workflow has acted on it, and raise if it rejected it."""
        before = (await self._state()).rejections if await self._is_open() else 0
        await self._session.wake_worker()
        unsure = f"The {name} may or may not have arrived. {self._how_to_look}"
        try:
            with messages.if_disconnected(self._session, unsure):
                if await messages.signal(self._session, self.id, name, given, reopen=reopen):
                    before = 0
        except messages.Closed as error:
            raise BadInput(f"{error} It takes no {name} any more.") from None

        async def state() -> Progress:
            now = await self._state()
            if now.busy and not await self._is_open() and (now := await self._state()).busy:
                raise BackoutError(f"The task's workflow ended before the {name}. Try again.")
            return now

        # No Update is waited on here: a task takes only ten at once, and its steps need them.
        after = await messages.until(state, lambda now: not now.busy)
        messages.raise_rejection(name, after.rejections - before, after.rejected)

    async def _state(self) -> Progress:
        await self._session.wake_worker()
        return await self._patiently(lambda: messages.query(self._session, self.id, Progress))

    @property
    def _how_to_look(self) -> str:
        return f'"backout log --task {quote(self.id)}" shows where the task stands.'

    async def _patiently(self, read: Callable[[], Awaitable[_Read]]) -> _Read:
        return await messages.reconnecting(self._session, read, self._how_to_look)

    async def _is_open(self) -> bool:
        return await self._patiently(self._is_open_now)

    async def _is_open_now(self) -> bool:
        described = await self._session.describe(self.id)
        if described and described.workflow_type == "Task":
            return described.status == WorkflowExecutionStatus.RUNNING
        await read_ledger(self._session, self.id)  # It raises if there is no such task.
        return False

    async def _closed(self) -> None:
        async def is_open() -> bool:
            if running := await self._is_open():
                await self._state()  # It restarts a dead worker, or says that the home is offline.
            return running

        async def closing() -> None:
            await self._session.temporal.get_workflow_handle(self.id).result()

        await messages.until(is_open, lambda running: not running, closing)
