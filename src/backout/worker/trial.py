"""`backout doctor`'s step. It takes the path of any other, and is then erased."""

import asyncio
import tempfile
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest
from temporalio.service import RPCError

from backout.connection import messages
from backout.engine.engine import Engine
from backout.engine.runtime import Runtime, describe
from backout.local.wire import new_id
from backout.model.errors import BackoutError
from backout.model.order import Ending, Order
from backout.model.spec import TaskSpec
from backout.model.task import Progress
from backout.worker.broker import Request

TRIAL_SECONDS = 20
_PREFIX = "backout-doctor-trial-"
_ERASING = timedelta(seconds=3)
_one_at_a_time = asyncio.Lock()


async def try_a_step(engine: Engine, _: Request) -> None:
    await engine.runtime.to_the_end(_try(engine))


async def _try(engine: Engine) -> None:
    runtime = engine.runtime
    async with _one_at_a_time:
        task = _PREFIX + new_id()[:12]
        try:
            with tempfile.TemporaryDirectory(prefix="backout-") as workspace:
                async with asyncio.timeout(TRIAL_SECONDS):
                    await _step(engine, task, Path(workspace).resolve())
        except TimeoutError:
            raise BackoutError(f"Temporal did not record it in {TRIAL_SECONDS} seconds.") from None
        except RPCError as error:
            raise BackoutError(f"Temporal did not record it: {describe(error)}.") from None
        finally:
            # Also those that a crash left.
            for each in {task, *(t for t in runtime.store.tasks.ids() if t.startswith(_PREFIX))}:
                await _erase(runtime, each)
            for ticket in [each for each in engine.steps.active if each.startswith(_PREFIX)]:
                if work := engine.steps.active.pop(ticket).work:
                    work.cancel()


async def _step(engine: Engine, task: str, workspace: Path) -> None:
    (file := workspace / "trial").write_text(task)
    spec = TaskSpec(workspace=str(workspace), title="A trial by backout doctor")
    await engine.tasks.start(task, spec, {}, new_id(), aside=True)
    order = Order(task=task, summary="A trial", paths=[str(file)], loose=True)
    await engine.steps.begin(task, order, lambda _text: None)
    result = await engine.steps.end(task, Ending(exit_code=0))
    if result.state != "done":
        raise BackoutError(f"It ended {result.state}: {result.detail}.")
    link = engine.runtime.link
    await messages.until(lambda: messages.query(link, task, Progress), lambda now: not now.open)


async def _erase(runtime: Runtime, task: str) -> None:
    """A shared cluster may not allow the deletion, and then shows a terminated workflow."""
    client = runtime.link.temporal
    with suppress(RPCError):
        await client.get_workflow_handle(task).terminate(rpc_timeout=_ERASING)
        execution = WorkflowExecution(workflow_id=task)
        await client.workflow_service.delete_workflow_execution(
            DeleteWorkflowExecutionRequest(
                namespace=client.namespace, workflow_execution=execution
            ),
            timeout=_ERASING,
        )
    await asyncio.to_thread(runtime.store.tasks.discard, task)
