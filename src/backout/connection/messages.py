"""Signals and updates for a task. A closed task is reopened for those that still apply."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, TypeVar

from pydantic import BaseModel
from temporalio.client import (
    RPCTimeoutOrCancelledError,
    WithStartWorkflowOperation,
    WorkflowQueryFailedError,
    WorkflowUpdateFailedError,
)
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.service import RPCError, RPCStatusCode

from backout.connection.endpoint import Link, is_not_found
from backout.connection.history import read_history
from backout.connection.session import Session
from backout.connection.standing import REOPENED, corrected
from backout.model.entries import Rejected
from backout.model.errors import BackoutError, BadInput, Refused
from backout.model.task import RESUME, BeginAnswer, Progress
from backout.model.text import markdown, one_line
from backout.planning.fold import fold
from backout.planning.items import steps_of
from backout.planning.search import has_failed, outcome_of

_State = TypeVar("_State", bound=BaseModel)
_Read = TypeVar("_Read")
RECONNECT_SECONDS = 60
_QUERY_SECONDS = 20
_UPDATE_ATTEMPTS = 6
_NO_ANSWER = (
    RPCStatusCode.DEADLINE_EXCEEDED,
    RPCStatusCode.CANCELLED,
    RPCStatusCode.FAILED_PRECONDITION,
)
_DISCONNECTED = (
    RPCStatusCode.UNAVAILABLE,
    RPCStatusCode.UNKNOWN,
    RPCStatusCode.CANCELLED,
    RPCStatusCode.DEADLINE_EXCEEDED,
)


class Closed(BackoutError):
    """The workflow has ended."""


async def signal(link: Link, task: str, name: str, value: Any, *, reopen: bool = False) -> bool:
    """Returns once the server has it, and says whether the task had to be reopened."""
    try:
        await link.temporal.get_workflow_handle(task).signal(name, value)
        return False
    except RPCError as error:
        if not is_not_found(error):
            raise
    if not reopen:
        raise Closed(f"Task {one_line(task)} is closed.")
    options = await _reopening(link, task)
    await link.temporal.start_workflow(
        "Task", **options, start_signal=name, start_signal_args=[value]
    )
    return True


async def update(
    link: Link, task: str, name: str, value: BaseModel, *, reopen: bool = False
) -> BeginAnswer:
    """Both updates are safe to repeat, and a run that ends or a server that dies may drop one."""
    handle = link.temporal.get_workflow_handle(task)
    for attempts_left in reversed(range(_UPDATE_ATTEMPTS)):
        try:
            answer: BeginAnswer = await handle.execute_update(name, value, result_type=BeginAnswer)
            return answer
        except (WorkflowUpdateFailedError, RPCTimeoutOrCancelledError, RPCError) as error:
            if isinstance(error, RPCError) and is_not_found(error):
                break
            # The SDK reports this task's own cancellation as such an error too.
            cancelled = (current := asyncio.current_task()) and current.cancelling()
            if cancelled or not attempts_left:
                raise
            await asyncio.sleep(0.5)
    if not reopen:
        return BeginAnswer(refusal="the task is closed")
    start: WithStartWorkflowOperation[Any, Any] = WithStartWorkflowOperation(
        "Task", **await _reopening(link, task)
    )
    reopened: BeginAnswer = await link.temporal.execute_update_with_start_workflow(
        name, value, start_workflow_operation=start, result_type=BeginAnswer
    )
    return reopened


async def query(
    link: Link, workflow_id: str, state: type[_State], name: str = "state", *args: BaseModel
) -> _State:
    handle = link.temporal.get_workflow_handle(workflow_id)
    deadline = time.monotonic() + _QUERY_SECONDS
    while True:
        try:
            timeout = timedelta(seconds=_QUERY_SECONDS / 2)
            answer: _State = await handle.query(
                name, args=args, result_type=state, rpc_timeout=timeout
            )
            return answer
        except (RPCError, WorkflowQueryFailedError) as error:
            if isinstance(error, RPCError) and error.status not in _NO_ANSWER:
                raise
            if time.monotonic() > deadline:
                queue = (await handle.describe()).task_queue
                raise BackoutError(
                    f"The home of {workflow_id} is offline: no worker answers on task queue "
                    f"{queue}. Start its worker; any signal sent meanwhile waits for it."
                ) from None
            if isinstance(link, Session):
                with suppress(BackoutError):
                    await link.wake_worker()  # It may have died under the query.
            await asyncio.sleep(0.2)


async def until(
    read: Callable[[], Awaitable[_Read]],
    ready: Callable[[_Read], bool],
    event: Callable[[], Coroutine[Any, Any, _Read | None]] | None = None,
    *,
    unready: bool = False,
) -> _Read:
    """Read a workflow's state until it is ready, waiting in between for the `event`.

    An event that brings the state saves a read. A dead worker sends none, so it is also read
    each second. With no event, or one that failed or proved false, the reads back off. If it is
    known to be `unready`, the first read waits too, since a query holds up the workflow's work.
    """
    pause, waiting = 0.02, None
    try:
        while unready or not ready(state := await read()):
            unready = False
            waiting = waiting or (event and asyncio.create_task(event()))
            if waiting and not waiting.done():
                await asyncio.wait([waiting], timeout=1)
                came = waiting.done() and not (waiting.cancelled() or waiting.exception())
                if came and (brought := waiting.result()) is not None and ready(brought):
                    return brought
            else:
                await asyncio.sleep(pause)
                pause = min(pause * 1.5, 0.4)
        return state
    finally:
        if waiting:
            waiting.cancel()
            await asyncio.gather(waiting, return_exceptions=True)


async def reconnecting(session: Session, read: Callable[[], Awaitable[_Read]], then: str) -> _Read:
    """Repeat a read while the server is away. `then` says what to do if it does not come back."""
    deadline = None
    while True:
        with if_disconnected(session, then):
            try:
                return await read()
            except RPCError as error:
                deadline = deadline or time.monotonic() + RECONNECT_SECONDS
                if error.status not in _DISCONNECTED or time.monotonic() > deadline:
                    raise
        with suppress(BackoutError):
            await session.wake_worker()  # It starts the embedded server again.
        await asyncio.sleep(0.5)


@contextmanager
def if_disconnected(link: Link, then: str) -> Iterator[None]:
    """`then` is the advice that the error ends with."""
    try:
        yield
    except RPCError as error:
        if error.status not in _DISCONNECTED:
            raise
        address = link.endpoint.address
        raise BackoutError(f"The connection to Temporal at {address} was lost. {then}") from None


def raise_rejection(name: str, new: int, rejected: list[Rejected]) -> None:
    """Raise if one of the `new` latest rejections is of this signal."""
    for each in rejected[::-1][: max(new, 0)]:
        if each.signal == name:
            reason = each.reason.rstrip(".")
            raise (BadInput if each.bad_input else Refused)(f"{name} was rejected: {reason}.")


async def _reopening(link: Link, task: str) -> dict[str, Any]:
    """How to start a run that links to the closed one, and closes again when it is idle."""
    history = await read_history(link, task)
    ledger = fold(task, history.entries)
    record = await corrected(link, task) if link.store and link.store.tasks.find(task) else None
    progress = Progress(
        header=record.header if record else ledger.header,
        state="aborted" if ledger.state == "running" else ledger.state,
        closing=True,
        concluded=True,
        previous_run=history.last_run,
        next_step=ledger.steps[-1].step + 1 if ledger.steps else 1,
        # A planned step has no deadline: only a home that knows of the end keeps it from running.
        open={start.step: start for start in ledger.unended if record or not start.position},
        quality_block=ledger.quality_block,
        failed=has_failed(ledger),
        outcome=outcome_of(ledger),
    )
    progress.hold(steps_of(record.held_by) if record else ())
    return {
        "arg": {RESUME: progress},
        "id": task,
        "task_queue": await link.queue_of(task),
        "memo": {REOPENED: True},
        "id_conflict_policy": WorkflowIDConflictPolicy.USE_EXISTING,
        "static_summary": markdown(ledger.header.title or f"Task {task}"),
    }
