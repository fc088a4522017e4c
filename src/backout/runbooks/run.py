"""A run of a runbook: refuse or dry-run it, ask, and carry it out. All of it goes into history."""

import asyncio
import os
from dataclasses import dataclass, replace

from backout.client.approver import inside
from backout.client.task import Task
from backout.connection.boundary import for_history
from backout.connection.history import read_ledger
from backout.connection.session import Session
from backout.model.base import Payload
from backout.model.entries import Header, StepResult
from backout.model.errors import BackoutError, Refused, StepFailed
from backout.model.text import count, one_line, quote, redact, shorten, summarize
from backout.planning.policy import not_the_owner, quality_refusal
from backout.runbooks.model import (
    EVENT,
    RUN,
    Ending,
    PlannedCommand,
    RunConfirmed,
    RunEnded,
    RunOpened,
    RunStaged,
    Stage,
)
from backout.runbooks.own_task import start_own_task
from backout.runbooks.step import CommandRunner, Declined, Person
from backout.runbooks.trust import Loaded, Trust


@dataclass(frozen=True)
class Attempt:
    loaded: Loaded
    by: str
    reason: str
    subject: str | None
    """The task whose owner and quality gate apply. By default the workspace's newest."""
    interactive: bool


async def run_runbook(session: Session, attempt: Attempt, person: Person) -> str:
    """Returns the id of the task that records the run, however it ended."""
    loaded, store = attempt.loaded, session.store
    if store is None:
        raise BackoutError("A runbook needs a home with its own worker. Run it on that machine.")
    subject = attempt.subject or os.environ.get("BACKOUT_TASK")
    subject = subject or store.tasks.newest_holding(loaded.workspace)
    header = (await read_ledger(session, subject)).header if subject else Header()
    people = {"owner": header.owner, "reviewer": header.reviewer}
    people["review"] = "must-agree" if header.must_agree else None
    named = {key: value for key, value in people.items() if value}
    task = await start_own_task(session, "runbook", loaded.runbook.name, loaded.workspace, **named)
    # The gates are put to the person here, so the usual advice on answering them is dropped.
    quiet = replace(session, notice=lambda _text: None)
    steps = CommandRunner(quiet, task, loaded.workspace, person, attempt.by)
    await _RunbookRun(replace(attempt, subject=subject), Trust(store.blobs), steps).carry_out()
    return task.id


class _RunbookRun:
    def __init__(self, attempt: Attempt, trust: Trust, steps: CommandRunner) -> None:
        self.attempt, self.trust, self.steps = attempt, trust, steps
        self.session, self.task, self.person = steps.session, steps.task, steps.person
        self.runbook, self.trusters = attempt.loaded.runbook, trust.trusters(attempt.loaded)
        self.doing = "the runbook"

    async def carry_out(self) -> None:
        await self._open()
        outcome: Ending
        try:
            await self._admit()
            await self._dry_run()
            await self._confirm()
            for position in range(1, len(self.runbook.steps) + 1):
                await self._step(position)
        except Refused as error:
            outcome, detail = "refused", str(error)
        except Declined:
            outcome, detail = "cancelled", f"{self.doing} got no yes from {self.attempt.by}"
        except asyncio.CancelledError:
            outcome, detail = "cancelled", f"{self.doing} was interrupted"
        except (BackoutError, OSError) as error:
            outcome, detail = "failed", f"{self.doing}: {error}"
        else:
            outcome, detail = "done", ""
        await self._close(outcome, shorten(redact(detail, os.environ), 2000))

    async def _open(self) -> None:
        attempt, runbook = self.attempt, self.runbook
        opened = RunOpened(
            name=runbook.name,
            file=attempt.loaded.file,
            hash=attempt.loaded.hash,
            trusted_by=self.trusters,
            interactive=attempt.interactive and not inside(),
            subject=attempt.subject,
            reason=summarize(attempt.reason, os.environ, 1000),
            pre_approved=tuple(runbook.pre_approved),
            steps=tuple(
                PlannedCommand(
                    name=summarize(step.name),
                    operation=step.operation,
                    command=summarize(step.run, os.environ),
                    has_dry_run=step.dry_run is not None,
                )
                for step in runbook.steps
            ),
        )
        await self._write(f"runbook {runbook.name}, hash {opened.hash[:12]}, was started", opened)
        if attempt.subject:
            said = f"runbook {runbook.name} was started, as task {self.task.id}"
            await Task(self.session, attempt.subject).remark(
                said, by=attempt.by, data={RUN: self.task.id}
            )

    async def _admit(self) -> None:
        attempt, header = self.attempt, (await read_ledger(self.session, self.task.id)).header
        how = f"backout runbook trust {quote(attempt.loaded.file)}"
        if not self.trusters:
            edited = self.trust.of_file(attempt.loaded.file)
            what = "was edited since it was trusted" if edited else "is not trusted"
            raise Refused(f'it {what}. A person reviews it with "{how}".')
        if agent := inside():
            raise Refused(f"it cannot run inside {agent}. A person runs it in their own terminal.")
        if not attempt.interactive:
            raise Refused("a runbook is always interactive. Run it in a terminal.")
        if refusal := not_the_owner(header, attempt.by, "run a runbook"):
            raise Refused(refusal)
        if header.must_agree and header.reviewer not in self.trusters:
            by = quote(header.reviewer or "")
            raise Refused(f'{header.reviewer} must agree, with "{how} --by {by}".')
        await self._guard()

    async def _guard(self) -> None:
        """A block may arrive at any time, so this comes just before each command too."""
        store = self.session.store
        newest = store.tasks.newest_holding(self.steps.cwd) if store else None
        for task in filter(None, dict.fromkeys((self.attempt.subject, newest, self.task.id))):
            if block := (await read_ledger(self.session, task)).quality_block:
                raise Refused(f"task {task}: {quality_refusal(block)}")

    async def _dry_run(self) -> None:
        self.person.show(f"Dry run of {self.runbook.name} in {one_line(self.steps.cwd)}")
        for position, step in enumerate(self.runbook.steps, 1):
            asks = "pre-approved" if step.operation in self.runbook.pre_approved else "will ask"
            self.person.show(f"\n{position}. {one_line(step.name)} [{step.operation}, {asks}]")
            self._show_command("would run: ", step.run)
            if step.dry_run:
                _changed_nothing(await self._command(position, "dry_run", step.dry_run))

    async def _confirm(self) -> None:
        self.doing = "the plan"
        self.person.show("")
        steps = count(len(self.runbook.steps), "step")
        if not await self.steps.agrees(f"The dry run is over. Carry out {steps}?"):
            raise Declined
        await self._write("the plan was confirmed after its dry run", RunConfirmed())

    async def _step(self, position: int) -> None:
        step = self.runbook.steps[position - 1]
        self.person.show(f"\n{position}. {one_line(step.name)} [{step.operation}]")
        approved = step.operation in self.runbook.pre_approved
        ask = None if approved else f"it is a {step.operation} step"
        result = await self._command(position, "run", step.run, ask)
        if step.operation == "read":
            _changed_nothing(result)
        if step.check:
            _changed_nothing(await self._command(position, "check", step.check))

    async def _command(
        self, position: int, stage: Stage, command: str, ask: str | None = None
    ) -> StepResult:
        step = self.runbook.steps[position - 1]
        part = {"dry_run": "the dry run of ", "run": "", "check": "the check of "}[stage]
        self.doing = f"{part}step {position} ({one_line(step.name)})"
        staged = RunStaged(position=position, stage=stage)
        await self._write(f"next is {self.doing}, of class {step.operation}", staged)
        self._show_command("$ ", command)
        result = await self.steps.run(command, ask, self._guard)
        if result.state != "done":
            raise StepFailed(result.detail)
        return result

    async def _close(self, outcome: Ending, detail: str) -> None:
        steps = self.steps
        ended = RunEnded(
            outcome=outcome, detail=detail, unstarted=tuple(steps.unstarted), outputs=steps.outputs
        )
        await self._write(f"the runbook ended {outcome}{detail and f': {detail}'}", ended)
        if outcome != "done":
            await self.task.abort(f"the runbook ended {outcome}", self.attempt.by)
        await self.task.finish()

    async def _write(self, text: str, event: Payload) -> None:
        # A remark goes into history as it is, and these quote commands and errors.
        said = (redact(text), event)
        text, event = await for_history(self.session.store, said, self.runbook.name)
        data = {EVENT: event.model_dump(mode="json")}
        await self.task.remark(text, by=self.attempt.by, data=data)

    def _show_command(self, lead: str, command: str) -> None:
        self.person.show(f"   {lead}" + command.strip().replace("\n", "\n   " + " " * len(lead)))


def _changed_nothing(result: StepResult) -> None:
    if result.changes:
        first = result.changes[0]
        raise StepFailed(
            f"it may only read, but made {count(result.count, 'change')} ({first.label})"
        )
