"""A runbook's command as a step, which outlives the worker and the terminal."""

import asyncio
import os
import shutil
import time
from contextlib import suppress
from dataclasses import replace

from backout.engine.runbooks.attendants import Attendants
from backout.engine.runbooks.remarks import write
from backout.engine.runbooks.rules import against
from backout.engine.runtime import Runtime
from backout.engine.steps.active import ActiveStep
from backout.engine.steps.runner import UNREPORTED, StepRunner
from backout.model.entries import StepResult, StepStart
from backout.model.errors import Denied, StepNotRun
from backout.model.order import Ending, Order
from backout.model.runbook import Ending as Outcome
from backout.model.runbook import Verdict, workflow_of
from backout.model.spec import StepSpec
from backout.model.text import one_line
from backout.runbooks.runs import TICKET_PREFIX, RunRecord, Runs
from backout.runbooks.wrapper import wrapper
from backout.store.gc import without_gc
from backout.store.tickets import Ticket

WORKFLOW_GONE = "its workflow ended before the run did"
_KEPT_OUTPUT = 1 << 20
_NOT_STARTED = Ending(error="it was stopped just before it would have started")
_PROMPT_SECONDS = 5
"""An exit code that is found later than this leaves time for a person's edits."""


class Commands:
    def __init__(self, runtime: Runtime, steps: StepRunner) -> None:
        self.runtime, self.store, self.steps = runtime, runtime.store, steps
        self.runs, self.attendants = Runs(runtime.store), Attendants(runtime)
        steps.admit, steps.perform = self._admit, self._perform
        steps.left_behind = self._left_behind

    async def run(self, run: RunRecord, number: int) -> StepResult:
        """Repeating it joins the same step. It raises only if the task took no step."""
        ticket = run.ticket(number)
        try:
            result = (await self.steps.execute(ticket, self._order(run, number), lambda _: None))[0]
        except StepNotRun:
            if not ((known := self.store.tickets.find(ticket)) and known.result):
                raise
            result = known.result
        await asyncio.to_thread(self._keep_output, run.task, ticket, result.step)
        return result

    async def heed_interrupt(self, task: str, ticket: str) -> None:
        """Ctrl-C reaches a command before the run hears of it, and must not reach it twice:
        Terraform takes the second for a kill."""
        active, run = self.steps.active.get(ticket), self.runs.get(task)
        if active and self.runs.output_file(ticket).with_name("interrupted").exists():
            active.interrupted = True
            if not self.store.tasks.get(task).aborted:
                await self._ended(task, "cancelled", f"{run.doing} was interrupted")

    def _order(self, run: RunRecord, number: int) -> Order:
        part, runbook = run.parts[number], run.runbook
        step, env = runbook.steps[part.position - 1], self.runtime.environments.known(run.env)
        asks = part.stage == "run" and step.operation not in runbook.pre_approved
        order = Order.executing(run.task, StepSpec(shell=run.command(part)), run.env, env)
        script = wrapper(self.runs.output_file(run.ticket(number)).parent, run.umask)
        # The gate has the ledger's number, in which dry runs and checks count too.
        why = f"it is a {step.operation} step, the runbook's {run.name_of(part)}" if asks else None
        return order.model_copy(update={"action": StepSpec(shell=script), "gate": why})

    async def _admit(self, ticket: Ticket, start: StepStart, active: ActiveStep) -> Order:
        """The run's own rules are checked after any gate, which may have taken an hour."""
        if not ticket.id.startswith(TICKET_PREFIX):
            return await self.steps.admission.admit(ticket, start, active)
        task = ticket.order.task
        env = ticket.order.env and await self._whole_environment(task, ticket.id)
        # It has no caller who may have given up.
        order = ticket.order.model_copy(update={"env": env, "deadline": None})
        order = await self.steps.admission.admit(replace(ticket, order=order), start, active)
        run = self.runs.get(task)
        if run.verdict:
            raise Denied(f"the runbook ended {run.verdict.outcome}")
        if refusal := await against(self.runtime, run):
            raise await self._ended(task, "refused", refusal)
        if not await self.runtime.link.running(workflow_of(task)):
            raise await self._ended(task, "failed", f"{run.doing}: {WORKFLOW_GONE}")
        await asyncio.to_thread(self._write_command, ticket.id, order.command)
        return order

    async def _perform(self, ticket: Ticket, start: StepStart, active: ActiveStep) -> Ending:
        if not (ticket.id.startswith(TICKET_PREFIX) and await self.attendants.ran_it(ticket)):
            return await self.steps.execution.perform(ticket, start, active)
        await self.heed_interrupt(ticket.order.task, ticket.id)
        output = self.runs.output_file(ticket.id)
        if output.with_name("command").exists() and not output.exists():
            return _NOT_STARTED
        return self._left_behind(ticket)

    async def _whole_environment(self, task: str, ticket: str) -> str:
        """Without its secrets a command could reach another account, so it waits for them."""
        run, deadline = self.runs.get(task), None
        while lacks := tuple(self.runtime.environments.lost(run.env)):
            answer = self.store.gates.answer(ticket)
            if answer and not answer.approved:
                raise Denied(answer.sentence)
            if run.verdict or self.store.tasks.get(task).aborted:
                raise Denied("the task was aborted")
            if deadline is None:
                deadline = time.time() + self.runtime.settings().gate_timeout_seconds
                await asyncio.to_thread(self.runs.update, task, lacks=lacks)
                how = f'Continue it with "backout runbook resume {task}"'
                await write(self.runtime, run, f"the worker restarted and lost its secrets. {how}")
            elif time.time() > deadline:
                why = f"{run.doing} needed {one_line(', '.join(lacks))}, which a restart had lost"
                raise await self._ended(task, "cancelled", f"{why}, and nobody resumed it in time")
            await self.runtime.news()
            run = self.runs.get(task)
        if run.lacks:
            await asyncio.to_thread(self.runs.update, task, lacks=())
        return run.env

    async def _ended(self, task: str, outcome: Outcome, why: str) -> Denied:
        await asyncio.to_thread(self.runs.end, task, Verdict(outcome=outcome, detail=why))
        return Denied(why)

    def _left_behind(self, ticket: Ticket) -> Ending:
        """How a command ended that is not this worker's child."""
        if ticket.id.startswith(TICKET_PREFIX):
            known = self.store.tickets.find(ticket.id)
            if known and not known.order.processes:
                return _NOT_STARTED
            with suppress(OSError, ValueError):
                file = self.runs.output_file(ticket.id).with_name("code")
                late = time.time() - file.stat().st_mtime > _PROMPT_SECONDS
                return Ending(exit_code=int(file.read_text()), late=late)
        return UNREPORTED

    def _write_command(self, ticket: str, command: str) -> None:
        file = self.runs.output_file(ticket).with_name("command")
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        file.write_bytes(os.fsencode(command))

    def _keep_output(self, task: str, ticket: str, step: int) -> None:
        file = self.runs.output_file(ticket)
        with suppress(FileNotFoundError), file.open("rb") as stream:
            stream.seek(max(0, os.fstat(stream.fileno()).st_size - _KEPT_OUTPUT))
            if kept := stream.read(_KEPT_OUTPUT):
                with without_gc(self.store.blobs):
                    outputs = {**self.runs.get(task).outputs, step: self.store.blobs.put(kept)}
                    self.runs.update(task, outputs=outputs)
        shutil.rmtree(file.parent, ignore_errors=True)
