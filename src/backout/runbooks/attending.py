"""A person at a terminal follows a run and answers it. The run does not depend on them."""

import asyncio
import os
from contextlib import suppress
from functools import partial
from typing import Protocol

from temporalio.service import RPCError

from backout.client.signing import chosen_key, signed
from backout.client.task import Task
from backout.connection import messages
from backout.connection.processes import identify, is_alive
from backout.connection.session import Session
from backout.connection.ssh import AUTO
from backout.model import signals
from backout.model.approvals import approve_command, gate_question
from backout.model.entries import Gate
from backout.model.errors import BadInput, Refused
from backout.model.runbook import PLAN_STEP, workflow_of
from backout.model.text import count
from backout.runbooks.lending import Lender
from backout.runbooks.run import runs_of
from backout.runbooks.runs import RunRecord
from backout.runbooks.transcript import Screen, Transcript

_LOOK_SECONDS = 0.1
_ASKED_LOOK_SECONDS = 0.5
_NO_PROMPTS = (
    "Your secret variables differ from those that the run started with, so its commands cannot "
    "prompt on this terminal."
)


class Person(Screen, Protocol):
    async def agrees(self, question: str) -> bool: ...


class Attendance:
    def __init__(
        self, session: Session, task: str, person: Person, by: str, key: str | None
    ) -> None:
        self.session, self.person, self.by, self.key = session, person, by, key
        self.runs, self.task = runs_of(session), Task(session, task)
        self.transcript = Transcript(self.runs, person)
        self.lender, self._me = Lender(session, self.runs, task), identify(os.getpid())
        self._can_lend, self._offered = True, set[str]()
        self.interrupted = False

    async def until_it_ends(self) -> None:
        """An interrupt cancels the run. A second one leaves it to end by itself."""
        try:
            await self._attend()
            await self._follow()
        except asyncio.CancelledError:
            self.interrupted = True
            self.lender.note_interrupt()
            workflow = self.session.temporal.get_workflow_handle(workflow_of(self.task.id))
            with suppress(RPCError):  # It has just ended.
                await workflow.signal("cancel", signals.Plain(by=self.by))
            await self._follow()

    async def _follow(self) -> None:
        while True:
            gates = await self._look()
            self.transcript.catch_up(run := self.runs.get(self.task.id))
            if run.closed:
                return
            await self._start_command(run)
            if gates and not (self.interrupted or run.verdict):
                await self._ask(run, gates[0])
            else:
                await asyncio.sleep(_LOOK_SECONDS)

    async def _attend(self) -> None:
        if self._can_lend and not self.runs.get(self.task.id).closed:
            self._can_lend = await self.lender.attend() is not None
            if not self._can_lend:
                self.person.show(_NO_PROMPTS)

    async def _start_command(self, run: RunRecord) -> None:
        if not is_alive(run.attendant):
            await self._attend()
        elif run.attendant == self._me and run.to_start and run.to_start not in self._offered:
            self._offered.add(run.to_start)
            await self.lender.start(run, run.to_start)

    async def _look(self) -> list[Gate]:
        """The open questions. It starts a worker that has died, and gives it what it lost."""
        session, task = self.session, self.task.id
        then = f'The run goes on. Return to it with "backout runbook resume {task}".'
        running = partial(session.running, workflow_of(task))
        if not await messages.reconnecting(session, running, then):
            if not self.runs.get(task).closed:
                await session.ask("runbook.lost", task=task)
            return []
        if self.runs.get(task).lacks:
            await session.ask("runbook.env", task=task, env=dict(os.environ))
        return list((await self.task._state()).gates.values())

    async def _ask(self, run: RunRecord, gate: Gate) -> None:
        owner = self.runs.store.tasks.get(run.task).header.owner
        command = approve_command(run.task, gate.step, owner, gate.approvers)
        self.person.show(f"To say yes from another terminal: {command}")
        question = f"This needs a yes: {gate.reason.rstrip('.')}. Run it?"
        if gate.step == PLAN_STEP:
            question = f"The dry run is over. Carry out {count(len(run.runbook.steps), 'step')}?"
        asking = asyncio.ensure_future(self.person.agrees(question))
        try:
            while not (await asyncio.wait([asking], timeout=_ASKED_LOOK_SECONDS))[0]:
                if gate.key not in (each.key for each in await self._look()):
                    break
        finally:
            asking.cancel()
            await asyncio.wait([asking])
        if asking.cancelled():
            await self._tell_the_answer(gate)
            return
        try:
            await self._answer(gate, asking.result())
        except (BadInput, Refused) as error:  # If the gate still waits, it is asked again.
            self.person.show(str(error))

    async def _answer(self, gate: Gate, yes: bool) -> None:
        """For this gate alone: the step may have moved on to one that was never shown."""
        given = {"step": gate.step, "by": self.by, "gate": gate.key}
        if yes:
            await self._attend()  # Of two terminals, the one that says yes gets the prompts.
            approval = signals.Approve.model_validate(given)
            if key := chosen_key(self.key) or (AUTO if gate.approvers else None):
                approval = await signed(approval, "approve", self.task.id, gate_question(gate), key)
            await self.task._send("approve", approval)
        else:
            await self.task._send("deny", signals.Deny.model_validate(given))

    async def _tell_the_answer(self, gate: Gate) -> None:
        ledger = await self.task.ledger()
        for answer in (*ledger.plan_answers, *(a for step in ledger.steps for a in step.answers)):
            if answer.key == gate.key:
                self.person.show(f"It was {answer.sentence}.")
