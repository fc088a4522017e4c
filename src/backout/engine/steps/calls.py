"""Writes found in mid-step: store the before-state, tell history, act, record the outcome."""

import asyncio
import json
import os
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from backout.compensations.context import Context
from backout.compensations.manual import manual
from backout.compensations.manual.review import gate_for_call
from backout.compensations.recorder import Call, Intent, Outcome
from backout.compensations.registry import NotRegistered, recorder_for
from backout.connection import messages
from backout.connection.processes import identify, is_alive
from backout.engine.runtime import Runtime, report
from backout.engine.steps.active import Notice
from backout.engine.steps.call_request import Attribution, CallRequest, Prepared
from backout.engine.steps.gates import Gates
from backout.engine.steps.guarded_targets import guarded, with_target
from backout.engine.steps.settling import Settling
from backout.engine.steps.turns import Turns
from backout.local.shim_folder import without_shims
from backout.model.change import Finding
from backout.model.entries import Recorded
from backout.model.errors import StepNotRun
from backout.model.order import Process
from backout.model.text import command_line, hide_values, summarize
from backout.planning.policy import judge_command
from backout.store.calls import OpenCall
from backout.store.tickets import Ticket

_LOOK_SECONDS = 2
_OFFER_SECONDS = 20
"""How long whoever brings credentials waits for the reading, which then goes on without them."""
_LANDING_SECONDS = 2
"""How long a request may still be on its way after the program that sent it was killed."""
_DYING_SECONDS = 2
"""How long a step waits for a tool that may have been killed along with it."""
_REPORT = "outcome.json"
_STORED = {"summary", "saved", "quiet", "collects", "keyed"}


class Calls:
    attribution: Attribution

    def __init__(self, runtime: Runtime, gates: Gates) -> None:
        self.runtime, self.store, self.gates = runtime, runtime.store, gates
        self.settling, self._turns = Settling(runtime), Turns()
        self._locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._watched: set[str] = set()
        """The open calls that this worker began."""

    async def begin(
        self,
        request: CallRequest,
        processes: Sequence[Process],
        notice: Notice,
        typed: dict[str, Any] | None = None,
    ) -> Prepared:
        """Returns once the call may go ahead. With no intent it is a read, and needs no `end`."""
        try:
            return await self._begin(request, processes, notice, typed)
        except BaseException:
            self._turns.leave(request.id)
            raise

    async def _begin(
        self,
        request: CallRequest,
        processes: Sequence[Process],
        notice: Notice,
        typed: dict[str, Any] | None,
    ) -> Prepared:
        parent = self.store.calls.find(request.parent) if request.parent else None
        again = self.store.calls.find(request.id) or parent
        ticket = self.store.tickets.find(again.ticket) if again else None
        ticket = ticket or self.attribution.find(request, processes)
        task = ticket.order.task if ticket else self.store.tasks.newest_holding(request.cwd)
        if ticket and request.tool not in self.tools_of(ticket):
            await asyncio.to_thread(self._note_tool, ticket, request.tool)
        env = without_shims(request.env)
        context = self.runtime.context(task, env)
        call = await asyncio.to_thread(self._call, request, typed, context)
        if task:
            await self.offer(task, env | await asyncio.to_thread(_credentials, call))
        things = await asyncio.to_thread(_things, call, context)
        collector = parent.id if parent and parent.intent.get("collects") else None
        take_turn = partial(self._turns.take, request.id, things, collector, request.thread)
        await take_turn()
        intent, uncaptured = await asyncio.to_thread(self._prepare, call, context)
        if intent is None or intent.gate:
            self._turns.leave(request.id)
        if intent is None:
            self.settling.tidy(request.id)
            return Prepared(call, None, context)

        summary = summarize(intent.summary, env)
        record = OpenCall(
            id=request.id,
            ticket=ticket.id if ticket else "",
            cwd=request.cwd,
            parent=collector,
            things=things,
            tool=request.tool,
            intent=intent.model_dump(include=_STORED) | {"summary": summary},
            processes=tuple(processes),
            env=await asyncio.to_thread(self.runtime.environments.keep, env),
            uncaptured=uncaptured,
        )
        self._watched.add(request.id)
        try:
            if not (intent.quiet and ticket is None):
                record, ticket = await self._with_step(record, notice)
                limits = self.store.tasks.get(ticket.order.task).header.limits
                if not intent.gate and any(layer.ask_without_undo for layer in limits):
                    intent = await asyncio.to_thread(guarded, call, intent, limits, context)
                    if intent.gate:
                        self._turns.leave(request.id)
                record = await self._announce(record, intent, request.argv, notice)
            if intent.gate:
                await take_turn()
            if intent.gate and not (uncaptured or intent.fixed):
                intent = await asyncio.to_thread(self._afresh, call, intent, context)
                fresh = intent.model_dump(include=_STORED) | {"summary": summary}
                record = record.model_copy(update={"intent": fresh})
            await asyncio.to_thread(
                self.store.calls.put, record.model_copy(update={"released": True})
            )
            await self.runtime.secure()
        except BaseException:
            if not self.runtime.stopping:
                self.runtime.spawn(self._drop(request.id))
            raise
        if typed is not None:
            context = replace(context, started=partial(self._follow, request.id))
        report_file = os.path.join(call.folder, _REPORT)
        return Prepared(call, intent.model_copy(update={"report_file": report_file}), context)

    async def end(
        self, call_id: str, outcome: Outcome, env: Mapping[str, str] | None = None
    ) -> None:
        """Record what the call changed. An outcome with no exit code leaves it in doubt.

        `env` is the caller's, whose secrets a restart may have taken from the worker.
        """
        await self._end(call_id, outcome, without_shims(env or {}), late=False)

    async def offer(self, task: str, env: Mapping[str, str], *, insist: bool = False) -> None:
        """Read the task's unread calls with these credentials, before their bearer acts.

        Without `insist`, credentials that have just failed are not tried again.
        """
        orphans = list(filter(self._is_over, self.store.calls.outermost_of_task(task)))
        if not (orphans or self.store.calls.unread(task)):
            return

        async def settle() -> None:
            for call in orphans:
                await self._abandon(call)
            await self.settling.read_again(task, without_shims(env), insist=insist)

        # Steps share one wait, or a service that is silent would hold up each of them in turn.
        spent = 0 if insist else self.settling.busy_for(task)
        await asyncio.wait([self.runtime.spawn(settle())], timeout=max(0, _OFFER_SECONDS - spent))

    async def settle_orphans(self, ticket: Ticket | None = None) -> bool:
        """Settle the calls that nobody will end, of one step or of all.

        True if any wrote, and left no word of how it went.
        """
        caller = ticket.order.processes[:1] if ticket else ()
        in_doubt, deadline = False, time.monotonic() + (_DYING_SECONDS if ticket else 0)
        for call in self.store.calls.outermost(ticket.id if ticket else None):
            if call.owns_step and ticket:
                continue
            its_own = bool(caller) and call.processes == caller
            while not (its_own or self._is_over(call)) and time.monotonic() < deadline:
                await asyncio.sleep(0.05)
            if its_own or self._is_over(call):
                wrote = not call.intent.get("quiet") or self.store.calls.children(call.id)
                in_doubt |= call.released and bool(wrote) and self._left_behind(call) is None
                try:
                    await self._abandon(call)
                except Exception as error:
                    if ticket:
                        raise
                    report(error)  # One task's trouble must not hold up the others' calls.
        return in_doubt

    def tools_of(self, ticket: Ticket) -> set[str]:
        """The tools whose calls were seen in the step, also by an earlier worker."""
        return set(self.store.blobs.recall(_tools_key(ticket)) or ())

    async def watch(self) -> None:
        """For as long as the worker runs."""
        for call in self.store.calls.under_way():
            self.runtime.spawn(self._turns.take(call.id, call.things, call.parent))
        while True:
            try:
                await self.settle_orphans()
                await self.settling.deliver()
            except Exception as error:
                report(error)
            await asyncio.sleep(_LOOK_SECONDS)

    async def list_late_end(self, ticket: Ticket) -> None:
        why = "it went on after its step was closed, and what it did then was not captured"
        found = [manual(ticket.order.summary, why)]
        await asyncio.to_thread(
            self.settling.record, ticket, ticket.id, ticket.order.summary, found, {}
        )
        await self.settling.deliver()

    def _note_tool(self, ticket: Ticket, tool: str) -> None:
        with self.store.database.transaction(sync=False):
            self.store.blobs.remember(_tools_key(ticket), sorted({tool, *self.tools_of(ticket)}))

    def _call(self, request: CallRequest, typed: dict[str, Any] | None, context: Context) -> Call:
        folder = self.settling.folder(request.id)
        folder.mkdir(mode=0o700, exist_ok=True)
        fields = request.model_dump(include={"id", "tool", "argv", "cwd", "stdin", "data"})
        call = Call(**fields, folder=str(folder))
        return call if typed is None else recorder_for(call.tool).call_for(typed, call, context)

    def _prepare(self, call: Call, context: Context) -> tuple[Intent | None, str | None]:
        try:
            return recorder_for(call.tool).prepare(call, context), None
        except Exception as error:
            why = f"its before-state could not be read: {report(error, context.env)}"
            # A shim outlives its plugin, whose removal or fault must not stop the program.
            waits = not isinstance(error, NotRegistered)
        named = [str(call.data[key]) for key in ("service", "operation") if key in call.data]
        summary = command_line([call.tool, *call.argv[1:], *named])
        gate = f"it would run with no undo, since {why}" if waits else None
        return Intent(summary=summary, gate=gate), why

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
        earlier = self.store.gates.answer(ticket.id)
        asked_already = earlier is not None and earlier.approved
        pid = call.processes[0].pid if call.processes else None
        inside = await asyncio.to_thread(gate_for_call, argv, call.cwd, pid, ticket)
        if reason := intent.gate or inside or (verdict and not asked_already and verdict.reason):

            def overtaken() -> tuple[bool, str] | None:
                return (
                    (False, "the task was aborted") if self.store.tasks.get(task).aborted else None
                )

            reason = with_target(reason, intent)
            why = hide_values(f"{summary}: {reason}", self.runtime.environments.known(call.env))
            answer = await self.gates.ask(task, step, call.id, why, notice, overtaken)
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

    def _follow(self, call_id: str, pid: int) -> None:
        """A typed step's program outlives a killed worker, so the next one must wait for it."""
        call, program = self.store.calls.find(call_id), identify(pid)
        if not (call and program and (ticket := self.store.tickets.find(call.ticket))):
            return
        worker = call.processes[:1]
        caller = ticket.order.processes[:1] or worker
        with self.store.database.transaction(sync=False):
            self.store.calls.put(call.model_copy(update={"processes": (*worker, program)}))
            amended = ticket.order.model_copy(update={"processes": (*caller, program)})
            self.store.tickets.amend(ticket.id, amended)

    def _is_over(self, call: OpenCall) -> bool:
        return not any(map(is_alive, call.processes)) or self._left_behind(call) is not None

    def _left_behind(self, call: OpenCall) -> Outcome | None:
        """The outcome, if its caller found no worker to report to."""
        try:
            report_file = self.settling.folder(call.id) / _REPORT
            return Outcome.model_validate(json.loads(report_file.read_bytes()))
        except (OSError, ValueError):
            return None

    def _was_cut_off(self, call: OpenCall, outcome: Outcome) -> bool:
        if not call.intent.get("collects"):
            return outcome.exit_code is None or not 0 <= outcome.exit_code < 128
        unended = (each for each in self.store.calls.children(call.id) if each.found is None)
        return any(self._left_behind(child) is None for child in unended)

    async def _abandon(self, call: OpenCall) -> None:
        if not call.released:
            await self._drop(call.id)
            return
        # A worker that watched the call sees its end at once. Any other may come hours later.
        late = call.id not in self._watched and not call.intent.get("keyed")
        await self._end(call.id, self._left_behind(call) or Outcome(), {}, late=late)

    async def _end(
        self, call_id: str, outcome: Outcome, offered: Mapping[str, str], *, late: bool
    ) -> None:
        async with self._locks[call_id]:
            call = self.store.calls.find(call_id)
            if call is not None and call.found is None:
                await self._settle(call, outcome, offered, late)
            self._locks.pop(call_id, None)
        self._turns.end(call_id)
        self._watched.discard(call_id)

    async def _settle(
        self, call: OpenCall, outcome: Outcome, offered: Mapping[str, str], late: bool
    ) -> None:
        settling, nested = self.settling, list[Finding]()
        if call.parent is None and self._was_cut_off(call, outcome):
            await asyncio.sleep(_LANDING_SECONDS)
        for child in self.store.calls.children(call.id):
            if child.found is None and child.released:
                await self._end(child.id, self._left_behind(child) or Outcome(), offered, late=late)
                child = self.store.calls.find(child.id) or child
            nested += child.found or ()
            settling.tidy(child.id, child.found or ())
        env = self.runtime.environments.refilled(call.env, offered)
        found = await asyncio.to_thread(settling.read, call, outcome, nested, env)
        if call.parent and self.store.calls.find(call.parent):
            await asyncio.to_thread(self.store.calls.put, call.model_copy(update={"found": found}))
            return
        if found or not call.intent.get("quiet"):
            call, ticket = await self._with_step(call, lambda _text: None)
            summary, in_doubt = call.intent["summary"], outcome.exit_code is None
            await asyncio.to_thread(
                settling.record, ticket, call.id, summary, found, env, in_doubt=in_doubt, late=late
            )
            await settling.deliver()
        else:
            await asyncio.to_thread(self.store.calls.remove, call.id)
        settling.tidy(call.id, found)
        if call.owns_step:
            await self.attribution.close_step(call.ticket, outcome.exit_code)

    async def _drop(self, call_id: str) -> None:
        """Forget a call that was never let go."""
        call = self.store.calls.find(call_id)
        await asyncio.to_thread(self.store.calls.remove, call_id)
        self._watched.discard(call_id)
        self._turns.leave(call_id)
        self.settling.tidy(call_id)
        if call and call.owns_step:
            await self.attribution.close_step(call.ticket, StepNotRun.exit_code)


def _credentials(call: Call) -> dict[str, str]:
    with suppress(NotRegistered):
        return recorder_for(call.tool).credentials(call)
    return {}


def _things(call: Call, context: Context) -> tuple[str, ...]:
    with suppress(Exception):  # `prepare` meets the same fault, and says what it means.
        return tuple(recorder_for(call.tool).things_written(call, context))
    return ()


def _tools_key(ticket: Ticket) -> str:
    return f"task:{ticket.order.task} tools {ticket.id}"
