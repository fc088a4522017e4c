"""A shared cluster: what it allows, what is lost where it does not, and who else polls a queue."""

import re
import socket
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest, DescribeTaskQueueRequest
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from backout.connection.endpoint import is_not_found
from backout.engine.maintenance import believed_open
from backout.engine.runtime import Runtime, log
from backout.local.wire import new_id
from backout.model.errors import BackoutError, BadInput
from backout.model.settings import Settings
from backout.model.text import count, one_line
from backout.store.store import Store
from backout.worker import attributes

_PATIENCE = timedelta(seconds=10)
_LONGEST_POLL = timedelta(seconds=75)
_REFUSED = (RPCStatusCode.PERMISSION_DENIED, RPCStatusCode.UNAUTHENTICATED)


def identity(store: Store, term: int | None = None) -> str:
    """How the cluster sees this worker. Its first part belongs to the home, not to the machine.

    `term` counts the workers that have held the home's storage.
    """
    if not (home := store.blobs.recall("home-id")):
        store.blobs.remember("home-id", home := new_id()[:12])
    return f"backout-{home}@{socket.gethostname()}" + (f"#{term}" if term else "")


def succeeds(other: str, own: str) -> bool:
    """Whether that is the identity of a later worker of the same home."""
    theirs, ours = (re.fullmatch(r"(.*?)@.*#([0-9]{1,18})", each) for each in (other, own))
    return bool(theirs and ours and theirs[1] == ours[1] and int(theirs[2]) > int(ours[2]))


async def join(runtime: Runtime) -> None:
    """Raise unless this home may work on its queue, and say what the cluster does not offer."""
    client = runtime.link.temporal
    kept = await retention(client)
    await _check_queue(runtime)
    for loss in losses(kept, await attributes.register(runtime), runtime.settings()):
        log.warning(loss)


async def retention(client: Client, seconds: float = _PATIENCE.seconds) -> timedelta:
    """Also the proof that the namespace can be reached."""
    where = f"{one_line(client.namespace)} at {client.service_client.config.target_host}"
    try:
        described = await client.workflow_service.describe_namespace(
            DescribeNamespaceRequest(namespace=client.namespace), timeout=timedelta(seconds=seconds)
        )
    except RPCError as error:
        if is_not_found(error):
            raise BadInput(f"There is no namespace {where}. Create it, or name another.") from None
        advice = "Check the certificate or API key." if error.status in _REFUSED else "Is it up?"
        raise BackoutError(f"Cannot use namespace {where}: {error}. {advice}") from None
    return described.config.workflow_execution_retention_ttl.ToTimedelta()


def losses(kept: timedelta, known: tuple[str, ...], settings: Settings) -> list[str]:
    lost = []
    if kept < timedelta(days=1) * min(settings.store.max_age_days, 36_500):
        lost.append(
            f"The namespace keeps closed workflows for {count(kept.days, 'day')}. After that a "
            "task is gone from the web UI and from other clients, and so are its rollbacks' "
            "reports. Its own home can still read its ledger and roll it back."
        )
    if missing := attributes.loss(known):
        lost.append(missing)
    return lost


async def pollers(client: Client, queue: str) -> list[str] | None:
    """Who has polled the queue just now. None if the cluster does not say."""
    request = DescribeTaskQueueRequest(
        namespace=client.namespace,
        task_queue=TaskQueue(name=queue),
        task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY,
    )
    try:
        described = await client.workflow_service.describe_task_queue(request, timeout=_PATIENCE)
    except RPCError:
        return None
    since = datetime.now(UTC) - _LONGEST_POLL
    return [p.identity for p in described.pollers if p.last_access_time.ToDatetime(UTC) > since]


async def _check_queue(runtime: Runtime) -> None:
    """A step that reached another home would find no ticket there, and no before-state."""
    client, queue = runtime.link.temporal, runtime.endpoint.task_queue
    home = client.identity.partition("@")[0]
    for other in await pollers(client, queue) or ():
        if other.partition("@")[0] != home:
            raise BackoutError(
                f"Task queue {one_line(queue)} is in use by {one_line(other)}, and each home needs "
                "its own. Choose another with --task-queue. If that worker has just stopped for "
                "good, try again in two minutes."
            )


async def check_no_task_is_left(runtime: Runtime) -> None:
    """Raise if a workflow of this home still runs on a queue that the worker would not poll."""
    queue = runtime.endpoint.task_queue
    for workflow in believed_open(runtime.store, starting=True):
        with suppress(RPCError):
            found = await runtime.link.running(workflow)
            if found and found.task_queue != queue:
                raise BadInput(
                    f"{workflow} is still open on this home's task queue {found.task_queue}. "
                    f"Keep that queue, or finish it before you move to {one_line(queue)}."
                )
