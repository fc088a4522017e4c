"""A shim or a start-up hook says what its program is about to destroy, and waits for the answer."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import Field

from backout.compensations.files.ground import look
from backout.compensations.files.keeping import real
from backout.compensations.files.names import is_inside
from backout.compensations.files.uses import PathUse
from backout.connection.processes import is_alive
from backout.engine.runtime import Runtime, report
from backout.engine.steps.active import Notice
from backout.engine.steps.attribution import StepFinder
from backout.engine.steps.call_request import CallRequest
from backout.engine.steps.gates import Gates
from backout.engine.steps.runner import StepRunner
from backout.local.hook_state import CONVERSATION_VARIABLE, is_off
from backout.local.shim_folder import without_shims
from backout.local.wire import new_id
from backout.model.base import Payload
from backout.model.errors import BackoutError, Denied, StepNotRun
from backout.model.order import Ending, Order, Process
from backout.model.text import command_line, summarize
from backout.store.tickets import Ticket

_LATE = "late."
_LONGEST_DELETE_SECONDS = 600
_IDLE_SECONDS = 5
"""After this long with nothing to do, the step of a background program ends."""


class KeepRequest(Payload):
    step: str | None = None
    cwd: Any = "/"
    env: dict[Any, Any] = Field(default_factory=dict)
    argv: list[Any] = Field(default_factory=list)
    text: Any = ""
    """A shell command that the program is about to start."""
    uses: list[list[Any]] = Field(default_factory=list)


@dataclass
class _Program:
    """One that was told to go ahead, and may not have finished."""

    request: KeepRequest
    process: Process | None
    uses: Sequence[PathUse]
    began: float
    """What was made after this is its own."""
    asked: float = field(default_factory=time.monotonic)
    asked_at: int = field(default_factory=time.time_ns)
    """On the clock of files."""

    def is_deleting(self) -> bool:
        """What is there under the same name but newer than the request was made again."""
        if time.monotonic() > self.asked + _LONGEST_DELETE_SECONDS or not is_alive(self.process):
            return False
        doomed = (look(use.path, None) for use in self.uses if use.act in ("delete", "move"))
        return any(entry and entry.born <= self.asked_at for entry in doomed)


class KeepRequests:
    def __init__(
        self, runtime: Runtime, gates: Gates, steps: StepRunner, finder: StepFinder
    ) -> None:
        self.runtime, self.store, self.outside = runtime, runtime.store, steps.capture.outside
        self.gates, self.steps, self.finder = gates, steps, finder
        self._locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._programs: dict[str, dict[Process | None, _Program]] = defaultdict(dict)
        self._late: dict[Process | None, str] = {}

    async def answer(
        self, request: KeepRequest, processes: Sequence[Process], notice: Notice
    ) -> None:
        """Returns once the program may go ahead."""
        env = without_shims(request.env)
        if is_off(str(self.runtime.home), env) or "DPKG_MAINTSCRIPT_PACKAGE" in env:
            return
        call = CallRequest(id=new_id(), step=request.step, tool="files", env=env)
        ticket = self.finder.find(call, processes)
        if not (ticket or self.finder.conversations.find(env.get(CONVERSATION_VARIABLE, ""))):
            return
        uses = [PathUse(*use) for use in request.uses]
        if request.argv:
            uses += await asyncio.to_thread(self.outside.uses_of, request.argv, request.cwd, env)
            if ticket and self._is_open(ticket):
                keep = self.outside.keep_git_records
                loss = await asyncio.to_thread(keep, ticket, request.argv, request.cwd, env)
                if loss and ticket.start:
                    await self._ask(ticket.order.task, ticket.start.step, loss, notice)
        if request.text:
            uses += await asyncio.to_thread(
                self.outside.uses_in, request.text, request.cwd, env, []
            )
        process = processes[0] if processes else None
        began = (ticket and ticket.claimed) or (process.started if process else time.time())
        if uses:
            await self._keep(ticket, _Program(request, process, uses, began), notice)
        await self.runtime.secure()

    async def before_close(self, ticket: Ticket) -> None:
        """What is still deleting in the background goes on in a step of its own."""
        async with self._locks[ticket.id]:
            programs = self._programs.pop(ticket.id, {}).values()
        del self._locks[ticket.id]
        for program in () if ticket.id.startswith(_LATE) else programs:
            if program.process not in ticket.order.processes and program.is_deleting():
                try:
                    await self._keep(None, program, lambda _text: None, asks=False)
                except BackoutError as error:
                    report(error)

    async def _keep(
        self, ticket: Ticket | None, program: _Program, notice: Notice, *, asks: bool = True
    ) -> None:
        agreed: set[str] | None = set() if asks else None
        while True:
            if not (ticket and self._is_open(ticket)):
                ticket = await self._late_step(ticket, program, notice)
            if ticket is None or ticket.start is None:
                return
            try:
                loss = await self.runtime.to_the_end(self._try(ticket, program, agreed))
            except Denied as denied:
                raise StepNotRun(f"{denied}.") from None
            if loss is None:
                return
            if loss[0]:
                agreed = loss[0]
                await self._ask(ticket.order.task, ticket.start.step, loss[1], notice)

    async def _try(
        self, ticket: Ticket, program: _Program, agreed: set[str] | None
    ) -> tuple[set[str], str] | None:
        """None once it is kept. Otherwise what would be lost: nothing, if the step has ended."""
        async with self._locks[ticket.id]:
            if not self._is_open(ticket):
                return set(), ""
            keeping = await asyncio.to_thread(
                self.outside.keep, ticket, program.uses, program.began, bool(program.request.argv)
            )
            if agreed is not None and not keeping.lost <= agreed:
                return keeping.lost, keeping.describe_loss()
            await asyncio.to_thread(keeping.commit)
            program.asked = time.monotonic()
            self._programs[ticket.id][program.process] = program
        return None

    async def _ask(self, task: str, step: int, reason: str, notice: Notice) -> None:
        def overtaken() -> tuple[bool, str] | None:
            return (False, "the task was aborted") if self.store.tasks.get(task).aborted else None

        answer = await self.gates.ask(task, step, new_id(), reason, notice, overtaken)
        if not answer.approved:
            raise StepNotRun(f"Step {step}: {reason}. That was {answer.sentence}.")

    def _is_open(self, ticket: Ticket) -> bool:
        now, active = self.store.tickets.find(ticket.id), self.steps.active.get(ticket.id)
        return bool(now and now.claimed and not now.result and not (active and active.ending))

    async def _late_step(
        self, ended: Ticket | None, program: _Program, notice: Notice
    ) -> Ticket | None:
        """For a program that has outlived its step. None if it would have nothing to keep."""
        known = self.store.tickets.find(self._late.get(program.process, ""))
        if known and self._is_open(known):
            return known
        request, env = program.request, without_shims(program.request.env)
        own = ended and CONVERSATION_VARIABLE not in env
        task_id = (
            ended.order.task if ended and own else await self.finder.task_for(request.cwd, env)
        )
        if (task := self.store.tasks.get(task_id)).closed and not task.aborted:
            return None  # An editor or a terminal may keep a step's environment for weeks.
        ground = self.outside.ground(task, self.outside.places(env))
        named = (
            path
            for use in map(real, program.uses)
            if use.act not in ("append", "name")
            for path in use[1:3]
        )
        if not any(
            path and not (is_inside(path, ground.workspace) or ground.quiet.holds_top(path))
            for path in map(str, named)
        ):
            return None
        ticket, what = _LATE + new_id(), request.argv or [program.uses[0].act, program.uses[0].path]
        order = Order(
            task=task_id,
            summary=f"{summarize(command_line(what), env)} (unattributed)",
            paths=[],
            unattributed=True,
            detached=True,
            processes=tuple(filter(None, [program.process])),
        )
        await self.steps.begin(ticket, order, notice, env)
        self._late[program.process] = ticket
        self.runtime.spawn(self._end_when_idle(ticket, program))
        return self.store.tickets.find(ticket)

    async def _end_when_idle(self, ticket: str, program: _Program) -> None:
        while is_alive(program.process):
            program = self._programs.get(ticket, {}).get(program.process, program)
            if time.monotonic() > program.asked + _IDLE_SECONDS and not program.is_deleting():
                break
            await asyncio.sleep(0.05)
        if self._late.get(program.process) == ticket:
            del self._late[program.process]
        await self.steps.end(ticket, Ending())
