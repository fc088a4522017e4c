"""What a run writes into its task's history. Its records are derived from that alone."""

import asyncio
from collections.abc import Mapping
from functools import partial
from typing import Any

from backout.connection import messages
from backout.connection.boundary import for_history
from backout.engine.runtime import Runtime
from backout.model.base import Payload
from backout.model.entries import Note
from backout.model.task import Progress
from backout.model.text import redact, summarize
from backout.runbooks.model import EVENT, RUN, PlannedCommand, RunOpened
from backout.runbooks.runs import RunRecord
from backout.runbooks.trust import Trust

_PATIENCE_SECONDS = 60


async def write_opening(runtime: Runtime, run: RunRecord) -> None:
    runbook, env = run.runbook, runtime.environments.known(run.env)
    opened = RunOpened(
        name=runbook.name,
        file=run.file,
        hash=run.hash,
        trusted_by=Trust(runtime.store.blobs).trusters(run.loaded),
        interactive=not run.refusal,
        subject=run.subject,
        reason=run.reason,
        pre_approved=tuple(runbook.pre_approved),
        steps=tuple(
            PlannedCommand(
                name=summarize(step.name),
                operation=step.operation,
                command=summarize(step.run, env),
                has_dry_run=step.dry_run is not None,
            )
            for step in runbook.steps
        ),
    )
    await write(runtime, run, f"runbook {runbook.name}, hash {run.hash[:12]}, was started", opened)
    if run.subject:
        said = f"runbook {runbook.name} was started, as task {run.task}"
        await _remark(runtime, run.subject, said, run.by, {RUN: run.task})


async def write(
    runtime: Runtime, run: RunRecord, text: str, event: Payload | None = None, by: str | None = None
) -> None:
    # A remark goes into history as it is, and these quote commands and errors.
    text, event = await for_history(
        runtime.store, (redact(text), event), run.runbook.name, run.task
    )
    data = {EVENT: event.model_dump(mode="json")} if event else {}
    await _remark(runtime, run.task, text, by or run.by, data)


async def _remark(runtime: Runtime, task: str, text: str, by: str, data: Mapping[str, Any]) -> None:
    """It returns once the task has taken it in, so that it stands before the next step."""
    note = Note(kind="remark", text=text, by=by, data=dict(data))
    await messages.signal(runtime.link, task, "_note", note, reopen=True)
    # A workflow that is terminated meanwhile would answer for ever that it is busy.
    async with asyncio.timeout(_PATIENCE_SECONDS):
        state = partial(messages.query, runtime.link, task, Progress)
        await messages.until(state, lambda now: not now.busy)
