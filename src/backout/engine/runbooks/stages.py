"""What the `Runbook` workflow asks of its home. Each stage is safe to repeat.

Others can start workflows and schedule activities, so only the home's record says what may run.
"""

import asyncio
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress

from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError

from backout.connection import messages
from backout.connection.history import read_ledger
from backout.engine.runbooks.commands import WORKFLOW_GONE, Commands
from backout.engine.runbooks.remarks import write, write_opening
from backout.engine.runbooks.rules import against_starting
from backout.engine.runtime import Runtime
from backout.engine.steps.runner import StepRunner
from backout.local.wire import new_id
from backout.model.entries import Answer, StepResult
from backout.model.errors import BadInput, Refused, StepNotRun
from backout.model.order import Process
from backout.model.runbook import PLAN_STEP, Ending, Outline, Part, Verdict, task_of, workflow_of
from backout.model.signals import Plain
from backout.model.text import count, markdown, one_line, redact, shorten
from backout.runbooks.model import RunConfirmed, RunEnded, RunStaged
from backout.runbooks.runs import RunRecord, RunRequest, Runs
from backout.runbooks.trust import load_runbook

_FINISH_SECONDS = 10
_LOOK_SECONDS = 2


class RunbookStages:
    def __init__(self, runtime: Runtime, steps: StepRunner) -> None:
        self.gates = steps.admission.gates
        self.runtime, self.store, self.runs = runtime, runtime.store, Runs(runtime.store)
        self.commands = Commands(runtime, steps)
        self._closing: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def resume(self) -> None:
        for run in await asyncio.to_thread(self.runs.all):
            if run.first_run and not run.closed:
                self.runtime.spawn(self._watch(run.task))

    async def close_if_lost(self, task: str) -> None:
        if not await self.runtime.link.running(workflow_of(task)):
            await self.close(task, WORKFLOW_GONE)

    async def start(
        self, request: RunRequest, env: Mapping[str, str], caller: Process | None
    ) -> None:
        run = self.runs.find(request.task) or await asyncio.to_thread(self._register, request, env)
        await asyncio.to_thread(self.commands.attendants.attend, run.task, caller, env)
        with suppress(WorkflowAlreadyStartedError):
            await self.runtime.link.temporal.start_workflow(
                "Runbook",
                id=workflow_of(run.task),
                task_queue=self.runtime.endpoint.task_queue,
                id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                static_summary=markdown(f"Run of runbook {run.runbook.name}"),
            )

    def hand_over(self, task: str, offered: Mapping[str, str]) -> None:
        """Only the lost secrets are taken, so the rest of the run goes where its dry run went."""
        environments, ref = self.runtime.environments, self.runs.get(task).env
        if missing := [name for name in environments.lost(ref) if name not in offered]:
            raise BadInput(
                f"The worker restarted, and the run needs {one_line(', '.join(missing))} again. "
                f'Set that, and run "backout runbook resume {task}".'
            )
        self.runs.update(task, env=environments.keep(environments.refilled(ref, offered)), lacks=())

    async def accept(self, workflow: str, first_run: str) -> Outline:
        run = self.runs.find(task_of(workflow))
        if not run or workflow != workflow_of(run.task) or run.first_run not in (None, first_run):
            raise Refused(
                "This worker runs only runbooks that were started in its own home. "
                'Use "backout runbook run" there.'
            )
        if not run.opened:
            await asyncio.to_thread(self.runs.update, run.task, first_run=first_run)
            if run.first_run is None:
                self.runtime.spawn(self._watch(run.task))
            await write_opening(self.runtime, run)
            if refusal := await against_starting(self.runtime, run):
                await self._end(run, "refused", refusal)
            run = await asyncio.to_thread(self.runs.update, run.task, opened=True)
        return Outline(parts=() if run.verdict else tuple(run.parts))

    async def carry_out(self, task: str, number: int) -> bool:
        """Whether the part has passed. It runs only when all before it have."""
        run = self.runs.get(task)
        if not run.opened or run.verdict or number != run.passed or number >= len(run.parts):
            return number < run.passed
        part = run.parts[number]
        run = await asyncio.to_thread(self.runs.update, task, reached=number + 1)
        work = self._confirm(run, number) if part.stage == "confirm" else self._command(run, number)
        if failure := await work:
            await self._end(run, *failure)
            return False
        await asyncio.to_thread(self.runs.update, task, passed=number + 1)
        return True

    async def cancel(self, task: str, given: Plain) -> None:
        run = self.runs.get(task)
        if run.passed < len(run.parts):
            by = "" if given.by in (None, run.by) else f" by {given.by}"
            why = given.reason and f": {given.reason}"
            await self._end(run, "cancelled", f"{run.doing} was interrupted{by}{why}")
            await self._abort(self.runs.get(task))

    async def close(self, task: str, trouble: str = "") -> Verdict:
        """`trouble` is why the workflow could not go on."""
        async with self._closing[task]:
            return await self._close(task, trouble)

    async def _watch(self, task: str) -> None:
        """A workflow that is terminated tells nobody."""
        while not self.runs.get(task).closed:
            with suppress(RPCError, TimeoutError):
                await self.close_if_lost(task)
            await asyncio.sleep(_LOOK_SECONDS)

    async def _close(self, task: str, trouble: str) -> Verdict:
        run = self.runs.get(task)
        if run.passed == len(run.parts):
            verdict = await self._end(run, "done", "")
        elif trouble:
            verdict = await self._end(run, "failed", f"{run.doing}: {trouble}")
        else:
            verdict = await self._end(run, "cancelled", f"{run.doing} was interrupted")
        if run.closed:
            return verdict
        if verdict.outcome != "done":
            await self._abort(self.runs.get(task))
        got_through = 0 < run.reached == run.passed
        if run.reached > run.passed and self.store.tickets.find(run.ticket(run.passed)):
            with suppress(StepNotRun):  # The record must have how an interrupted command ended.
                got_through = (await self.commands.run(run, run.passed)).state == "done"
        if got_through and verdict.detail.startswith(cut := f"{run.doing} was interrupted"):
            detail = f"after {run.doing}, the run was interrupted{verdict.detail.removeprefix(cut)}"
            verdict = verdict.model_copy(update={"detail": detail})
            await asyncio.to_thread(self.runs.update, task, verdict=verdict)
        ended = RunEnded(**verdict.model_dump(), outputs=self.runs.get(task).outputs)
        detail = verdict.detail and f": {verdict.detail}"
        await write(self.runtime, run, f"the runbook ended {verdict.outcome}{detail}", ended)
        await self._finish(task)
        await asyncio.to_thread(self.runs.update, task, closed=True, lacks=())
        return verdict

    def _register(self, request: RunRequest, env: Mapping[str, str]) -> RunRecord:
        loaded = load_runbook(request.file)
        if loaded.hash != request.hash:
            raise BadInput(f"{one_line(request.file)} changed while it was read. Try again.")
        with self.store.database.transaction():
            ref = self.runtime.environments.keep(env)
            run = RunRecord(**request.model_dump(), runbook=loaded.runbook, seed=new_id(), env=ref)
            self.runs.put(run)
        return run

    async def _confirm(self, run: RunRecord, number: int) -> tuple[Ending, str] | None:
        def overtaken() -> tuple[bool, str] | None:
            over = self.runs.get(run.task).verdict or self.store.tasks.get(run.task).aborted
            return (False, "the run has ended") if over else None

        steps = count(len(run.runbook.steps), "step")
        why = f"the dry run of runbook {run.runbook.name} is over, and it would run {steps}"
        key = run.ticket(number)
        asking = self.gates.ask(run.task, PLAN_STEP, key, why, lambda _: None, overtaken)
        # An activity that is given up for its retry must not withdraw the question.
        answer = await self.runtime.to_the_end(asking)
        if not answer.approved:
            if (await read_ledger(self.runtime.link, run.task)).state == "running":
                return _declined(run, answer)
            return "failed", f"{run.doing}: {answer.sentence}"
        said = "the plan was confirmed after its dry run"
        await write(self.runtime, run, said, RunConfirmed(), answer.by)
        return None

    async def _command(self, run: RunRecord, number: int) -> tuple[Ending, str] | None:
        part = run.parts[number]
        assert part.stage != "confirm"
        if not self.store.tickets.find(run.ticket(number)):
            operation = run.runbook.steps[part.position - 1].operation
            staged = RunStaged(position=part.position, stage=part.stage)
            await write(self.runtime, run, f"next is {run.doing}, of class {operation}", staged)
        try:
            result = await self.commands.run(run, number)
        except StepNotRun as error:
            return "failed", f"{run.doing}: {error}"
        return await self._failure(run, part, result)

    async def _failure(
        self, run: RunRecord, part: Part, result: StepResult
    ) -> tuple[Ending, str] | None:
        ledger = await read_ledger(self.runtime.link, run.task)
        step = next((each for each in ledger.steps if each.step == result.step), None)
        no = next((each for each in step.answers if not each.approved), None) if step else None
        if step and no and result.ran:  # A script may ignore it, and still exit 0.
            return "failed", f"{run.doing}: {'; '.join(step.denials)}"
        if result.state == "done":
            only_reads = part.stage != "run" or (
                run.runbook.steps[part.position - 1].operation == "read"
            )
            if not (only_reads and result.changes):
                return None
            made = f"{count(result.count, 'change')} ({result.changes[0].label})"
            return "failed", f"{run.doing}: it may only read, but made {made}"
        if no and ledger.state == "running":
            return _declined(run, no)
        unsure = ", so it may have run in whole or in part" * (result.state == "in_doubt")
        return "failed", f"{run.doing}: {result.detail}{unsure}"

    async def _end(self, run: RunRecord, outcome: Ending, detail: str) -> Verdict:
        detail = shorten(redact(detail, self.runtime.environments.known(run.env)), 2000)
        verdict = Verdict(outcome=outcome, detail=detail)
        return (await asyncio.to_thread(self.runs.end, run.task, verdict)).verdict or verdict

    async def _abort(self, run: RunRecord) -> None:
        assert run.verdict is not None
        await self.commands.heed_interrupt(run.task, run.ticket(run.passed))
        if (await read_ledger(self.runtime.link, run.task)).state == "running":
            given = Plain(by=run.by, reason=f"the runbook ended {run.verdict.outcome}")
            with suppress(messages.Closed):
                await messages.signal(self.runtime.link, run.task, "abort", given)

    async def _finish(self, task: str) -> None:
        """A step that a command left running keeps the task open, but not the run."""
        link = self.runtime.link
        with suppress(messages.Closed, TimeoutError):
            await messages.signal(link, task, "finish", Plain())
            async with asyncio.timeout(_FINISH_SECONDS):
                await messages.until(lambda: link.running(task), lambda running: not running)


def _declined(run: RunRecord, no: Answer) -> tuple[Ending, str]:
    said = f"got no yes from {no.by}" if no.by else f"was {no.sentence}"
    return "cancelled", f"{run.doing} {said}"
