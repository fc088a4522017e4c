"""A runbook's run: accept, dry-run, ask, carry out, close.

Its commands are steps of a task of its own, and its questions are that task's gates. So they are
answered, signed and timed out as any gate is. The home checks the order again.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ActivityError, ApplicationError, is_cancelled_exception

from backout.model import signals
from backout.model.entries import Rejected
from backout.model.runbook import Outline, RunbookState, Verdict, task_of
from backout.model.text import markdown, safe_part
from backout.workflows.calls import DAYS, MINUTES, UNTIL_DONE, call, cause
from backout.workflows.signals import publish, read_signal, rejection

INPUTS = {"cancel": signals.Plain}
_UNLESS_REFUSED = replace(UNTIL_DONE, non_retryable_error_types=["BackoutError"])
"""A question may wait through any number of restarts."""


@workflow.defn(name="Runbook")
class RunbookWorkflow:
    def __init__(self) -> None:
        self.now = RunbookState(task=task_of(workflow.info().workflow_id))
        self.cancel: signals.Plain | None = None

    @workflow.run
    async def run(self, *_: Any) -> RunbookState:
        """It takes no input: what runs is what the home registered under this workflow's id."""
        now, first_run, trouble = self.now, workflow.info().first_execution_run_id, ""
        try:
            outline = await call(
                "runbook_accept", first_run, Outline, "Accept the run", MINUTES, _UNLESS_REFUSED
            )
        except ActivityError as error:
            if not is_cancelled_exception(error):
                raise ApplicationError(cause(error), non_retryable=True) from None
            outline = Outline()
        now.parts = outline.parts
        stopping = asyncio.create_task(self._stop_when_told())
        try:
            while now.passed < len(now.parts) and not self.cancel and await self._next_part():
                now.passed += 1
        except ActivityError as error:
            trouble = "" if is_cancelled_exception(error) else cause(error)
        if self.cancel:
            await stopping
        else:
            stopping.cancel()
        now.verdict = await call(
            "runbook_close", trouble, Verdict, "Close the run", MINUTES, _UNLESS_REFUSED
        )
        self._show()
        return now

    @workflow.signal(dynamic=True)
    def signal(self, name: str, arguments: Sequence[RawValue]) -> None:
        if name in INPUTS:
            given = read_signal(name, arguments, INPUTS)
        else:
            answers = f"send approve or deny to the workflow {self.now.task}"
            given = rejection(name, f"this takes only cancel. To answer a question, {answers}")
        if isinstance(given, signals.Plain):
            self.cancel = self.cancel or given
        elif isinstance(given, Rejected):
            publish(self.now.rejected, given)
            self._show()

    @workflow.query
    def state(self) -> RunbookState:
        return self.now

    async def _next_part(self) -> bool:
        self._show()
        number = self.now.passed
        summary = self.now.parts[number].title.capitalize()
        return await call("runbook_part", number, bool, summary, DAYS, _UNLESS_REFUSED)

    async def _stop_when_told(self) -> None:
        await workflow.wait_condition(lambda: self.cancel is not None)
        await call("runbook_stop", self.cancel, bool, "Cancel the run", MINUTES, UNTIL_DONE)

    def _show(self) -> None:
        now = self.now
        if now.verdict:
            lines = [f"Ended {now.verdict.outcome}. {safe_part(now.verdict.detail)}"]
        else:
            lines = [f"Now at {part.title}." for part in now.parts[now.passed :][:1]]
        lines.append(f"Its commands and questions are in the workflow {now.task}.")
        lines += [f"Rejected signal {each.signal}: {each.reason}" for each in now.rejected[-3:]]
        workflow.set_current_details("\n\n".join(map(markdown, lines)))
