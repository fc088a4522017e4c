"""Writes found in mid-step: store the before-state, tell history, act, record the outcome."""

import asyncio
import shutil
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Protocol

from pydantic import Field, StringConstraints

from backout.client import messages
from backout.client.processes import is_alive
from backout.compensations.context import Context
from backout.compensations.manual import manual
from backout.compensations.recorder import Call, Intent, Outcome
from backout.compensations.registry import recorder_for
from backout.engine.flight import Notice
from backout.engine.gates import Gates
from backout.engine.runtime import Runtime, report
from backout.local.tools import without_shims
from backout.model.base import Payload
from backout.model.change import Finding
from backout.model.entries import Recorded
from backout.model.errors import BackoutError, StepNotRun
from backout.model.order import Process
from backout.model.text import command_line, hide_values, summarize
from backout.planning.policy import judge_command
from backout.store.calls import OpenCall
from backout.store.changes import LISTED_IN_HISTORY
from backout.store.tickets import Ticket

_LOOK_SECONDS = 2
_STORED = {"summary", "saved", "quiet", "collects"}


class CallRequest(Payload):
    id: Annotated[str, StringConstraints(pattern=r"^[\w-]{8,64}$")]
    step: str | None = None
    parent: str | None = None
    tool: str
    argv: list[Any] = Field(default_factory=list)
    cwd: Any = "/"
    stdin: Any = None
    env: dict[Any, Any] = Field(default_factory=dict)
    data: dict[str, Any] = Field(default_factory=dict)


@dataclass(frozen=True)
class Prepared:
    call: Call
    intent: Intent | None
    context: Context


class Attribution(Protocol):
    """Which step a call belongs to."""

    def find(self, request: CallRequest, processes: Sequence[Process]) -> Ticket | None: ...

    async def open_step(self, call: OpenCall, notice: Notice) -> Ticket: ...

    async def close_step(self, ticket: str, exit_code: int | None) -> None: ...


class Calls:
    attribution: Attribution

    def __init__(self, runtime: Runtime, gates: Gates) -> None:
        self.runtime, self.store, self.gates = runtime, runtime.store, gates
        self._locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._posting = asyncio.Lock()

    async def begin(
        self,
        request: CallRequest,
        processes: Sequence[Process],
        notice: Notice,
        typed: dict[str, Any] | None = None,
    ) -> Prepared:
        """Returns once the call may go ahead. With no intent it is a read, and needs no `end`."""
        parent = self.store.calls.find(request.parent) if request.parent else None
        again = self.store.calls.find(request.id) or parent
        ticket = self.store.tickets.find(again.ticket) if again else None
        ticket = ticket or self.attribution.find(request, processes)
        task = ticket.order.task if ticket else self.store.tasks.newest_holding(request.cwd)
        env = without_shims(request.env)
        context = self.runtime.context(task, env)
        call, intent, uncaptured = await asyncio.to_thread(self._prepare, request, typed, context)
        if intent is None:
            shutil.rmtree(call.folder, ignore_errors=True)
            return Prepared(call, None, context)

        summary = summarize(intent.summary, env)
        record = OpenCall(
            id=request.id,
            ticket=ticket.id if ticket else "",
            cwd=request.cwd,
            parent=parent.id if parent and parent.intent.get("collects") else None,
            tool=request.tool,
            intent=intent.model_dump(include=_STORED) | {"summary": summary},
            processes=tuple(processes),
            env=await asyncio.to_thread(self.runtime.environments.keep, env),
            uncaptured=uncaptured,
        )
        try:
            if not (intent.quiet and ticket is None):
                record = await self._announce(record, intent, request.argv, notice)
            if intent.gate and not (uncaptured or intent.fixed):
                intent = await asyncio.to_thread(self._afresh, call, intent, context)
                fresh = intent.model_dump(include=_STORED) | {"summary": summary}
                record = record.model_copy(update={"intent": fresh})
            await asyncio.to_thread(
                self.store.calls.put, record.model_copy(update={"released": True})
            )
        except BaseException:
            if not self.runtime.stopping:
                self.runtime.spawn(self._drop(request.id))
            raise
        return Prepared(call, intent, context)

    async def end(self, call_id: str, outcome: Outcome) -> None:
        """Record what the call changed. An outcome with no exit code leaves it in doubt."""
        async with self._locks[call_id]:
            call = self.store.calls.find(call_id)
            if call is not None and call.found is None:
                await self._settle(call, outcome)
            self._locks.pop(call_id, None)
        if call is None or call.parent is None:
            shutil.rmtree(self._folder(call_id), ignore_errors=True)

    async def settle_orphans(self, ticket: Ticket | None = None) -> bool:
        """Settle the calls that nobody will end, of one step or of all. True if any wrote."""
        caller = ticket.order.processes[:1] if ticket else ()
        any_wrote = False
        for call in self.store.calls.outermost(ticket.id if ticket else None):
            if call.owns_step and ticket:
                continue
            if not any(map(is_alive, call.processes)) or (caller and call.processes == caller):
                wrote = not call.intent.get("quiet") or self.store.calls.children(call.id)
                any_wrote |= call.released and bool(wrote)
                try:
                    await (self.end(call.id, Outcome()) if call.released else self._drop(call.id))
                except Exception as error:
                    if ticket:
                        raise
                    report(error)  # One task's trouble must not hold up the others' calls.
        return any_wrote

    async def watch(self) -> None:
        """For as long as the worker runs."""
        while True:
            try:
                await self.settle_orphans()
                await self._deliver()
            except Exception as error:
                report(error)
            await asyncio.sleep(_LOOK_SECONDS)

    async def list_late_end(self, ticket: Ticket) -> None:
        why = "it went on after its step was closed, and what it did then was not captured"
        found = [manual(ticket.order.summary, why)]
        await asyncio.to_thread(
            self._record, ticket, ticket.id, ticket.order.summary, found, {}, False
        )
        await self._deliver()

    def _prepare(
        self, request: CallRequest, typed: dict[str, Any] | None, context: Context
    ) -> tuple[Call, Intent | None, str | None]:
        folder = self._folder(request.id)
        folder.mkdir(mode=0o700, exist_ok=True)
        fields = request.model_dump(include={"id", "tool", "argv", "cwd", "stdin", "data"})
        call, recorder = Call(**fields, folder=str(folder)), recorder_for(request.tool)
        if typed is not None:
            call = recorder.call_for(typed, call, context)
        try:
            return call, recorder.prepare(call, context), None
        except Exception as error:
            why = f"its before-state could not be read: {report(error, context.env)}"
        named = [str(call.data[key]) for key in ("service", "operation") if key in call.data]
        summary = command_line([request.tool, *call.argv[1:], *named])
        return call, Intent(summary=summary, gate=f"it would run with no undo, since {why}"), why

    def _afresh(self, call: Call, approved: Intent, context: Context) -> Intent:
        """A gate can take an hour, so the before-state is read again once it opens."""
        intent = recorder_for(call.tool).prepare(call, replace(context, memo={}))
        if intent is None or intent.gate not in (None, approved.gate):
            raise StepNotRun("What it would do changed while it waited. Run it again.")
        return intent

    async def _announce(
        self, call: OpenCall, intent: Intent, argv: list[str], notice: Notice
    ) -> OpenCall:
        """Give the call a step, pass any gate, and have the server acknowledge the intent."""
        call, ticket = await self._with_step(call, notice)
        assert ticket.start is not None
        task, step, summary = ticket.order.task, ticket.start.step, call.intent["summary"]
        verdict = judge_command(self.store.tasks.get(task).header.limits, [argv])
        if verdict and verdict.kind == "block":
            raise StepNotRun(f"{verdict.reason}.")
        asked_already = self.store.gates.answer(ticket.id) is not None
        if reason := intent.gate or (verdict and not asked_already and verdict.reason):

            def moot() -> tuple[bool, str] | None:
                return (
                    (False, "the task was aborted") if self.store.tasks.get(task).aborted else None
                )

            why = hide_values(f"{summary}: {reason}", self.runtime.environments.known(call.env))
            answer = await self.gates.ask(task, step, call.id, why, notice, moot)
            if not answer.approved:
                raise StepNotRun(f"Step {step}: {summary} was {answer.sentence}.")
        if not intent.quiet and not (call.parent and self.store.calls.has_children(call.parent)):
            entry = Recorded(step=step, call=call.id, summary=summary)
            await messages.signal(self.runtime.link, task, "_record", entry, reopen=True)
        return call

    async def _with_step(self, call: OpenCall, notice: Notice) -> tuple[OpenCall, Ticket]:
        """A call from outside any step gets one of its own, which its children share."""
        if ticket := self.store.tickets.find(call.ticket):
            owned = call.model_copy(update={"owns_step": ticket.id == f"call.{call.id}"})
            return owned, ticket
        async with self._locks[f"step of {call.parent or call.id}"]:
            owner = (call.parent and self.store.calls.find(call.parent)) or call
            ticket = self.store.tickets.find(owner.ticket) or await self.attribution.open_step(
                owner, notice
            )
            owner = owner.model_copy(update={"ticket": ticket.id, "owns_step": True})
            await asyncio.to_thread(self.store.calls.put, owner)
        return (
            owner if owner.id == call.id else call.model_copy(update={"ticket": ticket.id})
        ), ticket

    async def _settle(self, call: OpenCall, outcome: Outcome) -> None:
        nested: list[Finding] = []
        for child in self.store.calls.children(call.id):
            if child.found is None and child.released:
                await self.end(child.id, Outcome())
                child = self.store.calls.find(child.id) or child
            nested += child.found or ()
            shutil.rmtree(self._folder(child.id), ignore_errors=True)
        env = self.runtime.environments.known(call.env)
        found = await asyncio.to_thread(self._findings, call, outcome, nested, env)
        if call.parent and self.store.calls.find(call.parent):
            await asyncio.to_thread(self.store.calls.put, call.model_copy(update={"found": found}))
            return
        if found or not call.intent.get("quiet"):
            call, ticket = await self._with_step(call, lambda _text: None)
            summary, in_doubt = call.intent["summary"], outcome.exit_code is None
            await asyncio.to_thread(self._record, ticket, call.id, summary, found, env, in_doubt)
            await self._deliver()
        else:
            await asyncio.to_thread(self.store.calls.remove, call.id)
        if call.owns_step:
            await self.attribution.close_step(call.ticket, outcome.exit_code)

    def _findings(
        self, call: OpenCall, outcome: Outcome, nested: list[Finding], env: dict[str, str]
    ) -> list[Finding]:
        intent, ticket = Intent.model_validate(call.intent), self.store.tickets.find(call.ticket)
        if call.uncaptured:
            return [manual(intent.summary, call.uncaptured)]
        try:
            context = self.runtime.context(ticket.order.task if ticket else None, env)
            outcome = outcome.model_copy(update={"nested": nested})
            return list(recorder_for(call.tool).settle(intent, outcome, context))
        except Exception as error:
            why = f"what it changed could not be read: {report(error, env)}"
            return [*nested, manual(intent.summary, why)]

    def _record(
        self,
        ticket: Ticket,
        call_id: str,
        summary: str,
        found: list[Finding],
        env: dict[str, str],
        in_doubt: bool,
    ) -> None:
        assert ticket.start is not None
        task, step, changes = ticket.order.task, ticket.start.step, self.store.changes
        with self.store.database.transaction():
            added = changes.add(task, step, found, env, doubtful=ticket.order.unattributed)
            entry = Recorded(
                step=step,
                call=call_id,
                summary=summary,
                settled=True,
                in_doubt=in_doubt,
                changes=tuple(added[:LISTED_IN_HISTORY]),
                count=changes.count(task, step),
            )
            self.store.calls.post(task, entry)
            self.store.calls.remove(call_id)

    async def _deliver(self) -> None:
        async with self._posting:
            for number, task, entry in self.store.calls.outbox():
                try:
                    await messages.signal(self.runtime.link, task, "_record", entry, reopen=True)
                except BackoutError as error:
                    report(error)  # It stays in the outbox, and other tasks' entries go on.
                else:
                    await asyncio.to_thread(self.store.calls.delivered, number)

    async def _drop(self, call_id: str) -> None:
        """Forget a call that was never let go."""
        call = self.store.calls.find(call_id)
        await asyncio.to_thread(self.store.calls.remove, call_id)
        shutil.rmtree(self._folder(call_id), ignore_errors=True)
        if call and call.owns_step:
            await self.attribution.close_step(call.ticket, StepNotRun.exit_code)

    def _folder(self, call_id: str) -> Path:
        return self.store.blobs.temporary / f"call-{call_id}"
