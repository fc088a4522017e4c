"""What a task's workflow must be told for its search attributes, since only the home knows it."""

import asyncio
import re
from contextlib import suppress

from temporalio import activity
from temporalio.service import RPCError

from backout.engine.engine import Engine
from backout.engine.runtime import Runtime
from backout.model.entries import StepResult, StepStart
from backout.model.errors import BackoutError
from backout.model.text import one_line, shorten
from backout.planning.search import resources_of


async def completed(engine: Engine, task: str, start: StepStart, result: StepResult) -> StepResult:
    """An ordinary step's result says it all already."""
    if result.count <= len(result.changes) and not start.rollback:
        return result

    def resources() -> tuple[str, ...]:
        store = engine.runtime.store
        workspace = one_line(store.tasks.get(task).workspace)
        return tuple(resources_of(store.changes.each_of(task, result.step), workspace))

    with suppress(BackoutError):  # History must hear how the step ended, whatever else is damaged.
        outcome = await engine.rollbacks.outcome(task, start.ticket) if start.rollback else None
        found = {"resources": await asyncio.to_thread(resources), "outcome": outcome}
        return result.model_copy(update=found)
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
