"""Running steps through Backout from a Temporal workflow of your own.

Give your worker `activities(client)`. In the workflow, import this module under
`workflow.unsafe.imports_passed_through()` and call `start`. Payloads are plain JSON, so any data
converter will do.
"""

import asyncio
import hashlib
import json
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from datetime import timedelta
from typing import Any

from temporalio import activity, workflow
from temporalio.exceptions import ApplicationError

from backout.client.api import Client
from backout.client.steps import Result, Steps
from backout.model.errors import BadInput, Refused, StepFailed, StepNotRun

__all__ = ["WorkflowTask", "activities", "start"]

_TIMEOUT = timedelta(hours=24)
_HEARTBEAT_TIMEOUT = timedelta(seconds=30)
_HEARTBEAT_SECONDS = 2
_OUTPUT_CHARACTERS = 20_000
_Request = dict[str, Any]


async def start(
    workspace: str = ".",
    title: str = "",
    *,
    id: str | None = None,
    task_queue: str | None = None,
    **policy: Any,
) -> "WorkflowTask":
    """As `Client.start`. `task_queue` is that of the activities, by default the workflow's own."""
    spec = {"workspace": workspace, "title": title, **policy}
    return WorkflowTask(await _call("start", task_queue, spec=spec, id=id), task_queue=task_queue)


class WorkflowTask(Steps):
    """A task, inside a workflow. Each method is one activity.

    A step that fails or does not run raises `ActivityError`. Its cause is an `ApplicationError`
    whose `type` is `StepFailed`, `StepNotRun`, `BadInput` or `Refused`.
    """

    def __init__(self, id: str, *, task_queue: str | None = None) -> None:
        self.id, self._queue = id, task_queue

    async def execute(self, step: Mapping[str, Any]) -> Result:
        return Result.model_validate(await _call("step", self._queue, task=self.id, step=step))

    async def rollback(self, filter: str | None = None, *, items: Sequence[str] = ()) -> str | None:
        """Propose a rollback, which then waits for a person. Its id, or None if nothing matches."""
        found: str | None = await _call(
            "rollback", self._queue, task=self.id, filter=filter, items=items
        )
        return found

    async def finish(self) -> None:
        await _call("finish", self._queue, task=self.id)


def activities(client: Client) -> list[Callable[..., Any]]:
    """The activities behind `start` and `WorkflowTask`. Steps get this process's environment."""

    async def start(request: _Request) -> str:
        key = _key(request)
        prefix = re.sub(r"\W+", "-", activity.info().workflow_id or "", flags=re.ASCII)
        task = request["id"] or f"{prefix.strip('-')[:100] or 'task'}-{key[:8]}"
        return (await client._open(request["spec"], task, key)).id

    async def step(request: _Request) -> dict[str, Any]:
        result = await client.task(request["task"]).execute(request["step"], ticket=_key(request))
        return result._trimmed(_OUTPUT_CHARACTERS).model_dump(mode="json")

    async def rollback(request: _Request) -> str | None:
        task = client.task(request["task"])
        proposed = await task.rollback(request["filter"], items=request["items"])
        return proposed.id if proposed else None

    async def finish(request: _Request) -> None:
        await client.task(request["task"]).finish()

    return [_as_activity(each) for each in (start, step, rollback, finish)]


async def _call(name: str, task_queue: str | None, **request: Any) -> Any:
    return await workflow.execute_activity(
        f"backout.{name}",
        {**request, "run": workflow.info().original_execution_run_id},
        task_queue=task_queue,
        start_to_close_timeout=_TIMEOUT,
        heartbeat_timeout=_HEARTBEAT_TIMEOUT,
    )


def _key(request: _Request) -> str:
    """The same in every attempt of an activity, and after a reset that schedules the same request.

    The request names the workflow's run, since activity ids start again in each.
    """
    info = activity.info()
    named = json.dumps([info.workflow_id, info.activity_id, request], sort_keys=True)
    return hashlib.sha256(named.encode()).hexdigest()[:32]


def _as_activity(body: Callable[[_Request], Awaitable[Any]]) -> Callable[..., Any]:
    @activity.defn(name=f"backout.{body.__name__}")
    async def run(request: _Request) -> Any:
        work = asyncio.ensure_future(body(request))
        try:
            while not (await asyncio.wait([work], timeout=_HEARTBEAT_SECONDS))[0]:
                activity.heartbeat()
            return work.result()
        except (BadInput, Refused, StepFailed, StepNotRun) as error:
            kind = type(error).__name__
            raise ApplicationError(str(error), type=kind, non_retryable=True) from None
        finally:
            work.cancel()

    return run
