"""What a task's workflow must be told for its search attributes, since only the home knows it."""

import asyncio
import re
from contextlib import suppress

from temporalio import activity
from temporalio.service import RPCError

from backout.connection.history import ledger_at_home
from backout.engine.runtime import Runtime
from backout.model.entries import StepResult, StepStart
from backout.model.errors import BackoutError
from backout.model.text import one_line, shorten
from backout.planning.search import outcome_of, resources_of


async def completed(
    runtime: Runtime, task: str, start: StepStart, result: StepResult
) -> StepResult:
    """An ordinary step's result says it all already."""
    if result.count <= len(result.changes) and not start.rollback:
        return result

    def read() -> StepResult:
        store = runtime.store
        changes, workspace = (
            store.changes.of_step(task, result.step),
            store.tasks.get(task).workspace,
        )
        outcome = outcome_of(ledger_at_home(store, task)) if start.rollback else None
        resources = tuple(resources_of(changes, one_line(workspace)))
        return result.model_copy(update={"resources": resources, "outcome": outcome})

    with suppress(BackoutError):  # History must hear how the step ended, whatever else is damaged.
        return await asyncio.to_thread(read)
    return result


async def starter(runtime: Runtime) -> str | None:
    """The identity of the client that started this activity's workflow, without a process id."""
    info = activity.info()
    handle = runtime.link.temporal.get_workflow_handle(
        info.workflow_id or "", run_id=info.workflow_run_id
    )
    with suppress(RPCError):
        async for event in handle.fetch_history_events(page_size=1):
            identity = event.workflow_execution_started_event_attributes.identity
            return shorten(one_line(re.sub(r"^temporal-cli:|^\d+@", "", identity)), 100) or None
    return None
