"""Running one command of a runbook as a recorded step, with its gates answered on the terminal."""

import asyncio
import os
import shutil
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Protocol, TypeVar

from backout.client.task import Task
from backout.connection import messages
from backout.connection.session import Session
from backout.connection.settings import read_settings
from backout.local.child import held, shell_code
from backout.local.shim_folder import step_variables
from backout.local.wire import new_id
from backout.model.entries import StepResult
from backout.model.errors import BadInput, StepNotRun
from backout.model.task import Progress
from backout.store.gc import without_gc

_Result = TypeVar("_Result")
_KEPT_OUTPUT = 1 << 20
_LOOK_SECONDS = 0.25
_DRAIN_SECONDS = 1


class Person(Protocol):
    """Whoever is at the terminal."""

    def show(self, text: str) -> None: ...

    def output(self, chunk: bytes) -> None: ...

    async def agrees(self, question: str) -> bool: ...


class Declined(Exception):
    """The person said no, or did not answer in time."""


class CommandRunner:
    def __init__(self, session: Session, task: Task, cwd: str, person: Person, by: str) -> None:
        self.session, self.task, self.cwd, self.person, self.by = session, task, cwd, person, by
        self.outputs: dict[int, str] = {}
        self.unstarted: set[int] = set()
        self._answers: dict[str, bool] = {}

    async def agrees(self, question: str) -> bool:
        try:
            async with asyncio.timeout(read_settings(self.session.home).gate_timeout_seconds):
                return await self.person.agrees(question)
        except TimeoutError:
            self.person.show("Nobody answered in time.")
            return False

    async def run(
        self, command: str, ask: str | None, guard: Callable[[], Awaitable[None]]
    ) -> StepResult:
        """With `ask`, only a yes on this terminal starts the command."""
        ticket, self._answers = new_id(), {}
        added = step_variables(str(self.session.home), os.environ, ticket)
        # It has a process id before it may run, so that an abort can interrupt it.
        process = await asyncio.create_subprocess_exec(
            *held(shutil.which("bash") or "bash", "-e", "-o", "pipefail", "-c", command),
            cwd=self.cwd,
            env={**os.environ, **added, "BACKOUT_TASK": self.task.id},
            stdin=asyncio.subprocess.PIPE,
            stdout=(pipe := os.pipe())[1],
            stderr=asyncio.subprocess.STDOUT,
        )
        os.close(pipe[1])
        assert process.stdin is not None
        ending: dict[str, Any] = {"error": "the runbook stopped before the command started"}
        step = None
        try:
            step = await self._begin(ticket, command, ask, process.pid)
            self.unstarted.add(step)
            if ask and not self._answers:  # A signal answered the gate first.
                self._answers[ticket] = await self.agrees(f"Run it? {ask}.")
            if not all(self._answers.values()):
                raise Declined
            await guard()
            self.unstarted.remove(step)
            ending = {"error": "the runbook was interrupted"}
            process.stdin.write(b"\n")
            ending = {"exit_code": await self._attend(self._watch(process, pipe[0], step))}
        finally:
            process.stdin.close()
            await process.wait()
            os.close(pipe[0])
            if step is not None:
                ended = await self.session.ask("step.end", ticket=ticket, **ending)
        if ending["exit_code"] and not all(self._answers.values()):
            raise Declined
        return StepResult.model_validate(ended)

    async def _begin(self, ticket: str, command: str, ask: str | None, child: int) -> int:
        begin = self.session.ask(
            "step.begin",
            ticket=ticket,
            task=self.task.id,
            cwd=self.cwd,
            argv=["bash", "-c", command],
            gate=ask,
            pid=os.getpid(),
            child=child,
            env=dict(os.environ),
        )
        try:
            return int((await self._attend(begin))["step"])
        except StepNotRun:
            if all(self._answers.values()):
                raise
            raise Declined from None

    async def _attend(self, work: Awaitable[_Result]) -> _Result:
        """Put each gate that the work meets to the person, also a tool's in mid-step."""
        running = asyncio.ensure_future(work)
        try:
            while not (await asyncio.wait([running], timeout=_LOOK_SECONDS))[0]:
                for gate in (
                    await messages.query(self.session, self.task.id, Progress)
                ).gates.values():
                    if gate.key not in self._answers:
                        yes = self._answers[gate.key] = await self.agrees(f"Run it? {gate.reason}.")
                        answer = self.task.approve if yes else self.task.deny
                        with suppress(BadInput):  # It was answered by a signal meanwhile.
                            await answer(gate.step, self.by)
            return running.result()
        finally:
            running.cancel()

    async def _watch(self, process: asyncio.subprocess.Process, reader: int, step: int) -> int:
        """Show and keep the output. A process left in the background is not waited for."""
        loop, kept, drained = asyncio.get_running_loop(), bytearray(), asyncio.Event()

        def take() -> None:
            if chunk := os.read(reader, 1 << 16):
                self.person.output(chunk)
                kept.extend(chunk)
                del kept[:-_KEPT_OUTPUT]
            else:
                loop.remove_reader(reader)
                drained.set()

        loop.add_reader(reader, take)
        try:
            code = await process.wait()
            with suppress(TimeoutError):
                await asyncio.wait_for(drained.wait(), _DRAIN_SECONDS)
        finally:
            loop.remove_reader(reader)
            if kept and (store := self.session.store):
                with without_gc(store.blobs):
                    self.outputs[step] = store.blobs.put(bytes(kept))
                    # The note keeps the copies for as long as the task.
                    store.blobs.remember(f"task:{self.task.id} outputs", self.outputs)
        return shell_code(code)
