"""Runs a home's worker until it is told to stop."""

import asyncio
import inspect
import logging
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from temporalio.api.enums.v1 import IndexedValueType
from temporalio.api.operatorservice.v1 import AddSearchAttributesRequest
from temporalio.client import Client
from temporalio.service import RPCError
from temporalio.worker import Worker
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner, SandboxRestrictions

from backout.activities.rollback import RollbackActivities
from backout.activities.supervise import Supervisor
from backout.activities.task import TaskActivities
from backout.client.endpoint import Endpoint, Link, connect_temporal
from backout.client.processes import identify, stop
from backout.client.session import published_endpoint
from backout.client.settings import cluster_settings
from backout.compensations.files.write import replace
from backout.engine.engine import Engine
from backout.engine.environments import Environments
from backout.engine.runtime import Runtime, log
from backout.local.home import make_private, socket_path
from backout.local.launch import locked, scrubbed
from backout.model.errors import BackoutError
from backout.model.rollback import PHASE_ATTRIBUTE
from backout.store.store import Store
from backout.worker.broker import Broker
from backout.worker.fetch import temporal_program
from backout.worker.operations import OPERATIONS
from backout.worker.server import EmbeddedServer
from backout.workflows.rollback import Rollback
from backout.workflows.task import Task

_THREADS = 64


@dataclass(frozen=True)
class Options:
    foreground: bool = False
    address: str | None = None
    namespace: str | None = None
    task_queue: str | None = None
    accept_tasks: str | None = None


def serve(home: Path, options: Options) -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    for library in ("botocore", "boto3", "urllib3", "kubernetes", "python_terraform"):
        logging.getLogger(library).setLevel(logging.ERROR)
    make_private(str(home))
    with ExitStack() as held:
        _take_home(home, held)
        asyncio.run(_serve(home, options))


def workflow_runner() -> SandboxedWorkflowRunner:
    """The import contracts keep I/O out of what the workflows import, so it is loaded once."""
    restrictions = SandboxRestrictions.default.with_passthrough_modules("backout", "pydantic_core")
    return SandboxedWorkflowRunner(restrictions=restrictions)


def _take_home(home: Path, held: ExitStack) -> None:
    # A command that only looks whether a worker runs holds the lock for an instant.
    for _ in range(20):
        try:
            held.enter_context(locked(str(home / "worker.lock"), wait=False))
            return
        except BlockingIOError:
            time.sleep(0.05)
    raise BackoutError(f'A worker already runs in {home}. Stop it with "backout down".')


async def _serve(home: Path, options: Options) -> None:
    loop, stopping = asyncio.get_running_loop(), asyncio.Event()
    loop.set_default_executor(ThreadPoolExecutor(_THREADS))
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, stopping.set)

    def publish(endpoint: Endpoint) -> None:
        replace(str(home / "server.json"), [endpoint.model_dump_json().encode()], None)

    store, server = Store(home), None
    endpoint = _endpoint(home, store, options)
    if endpoint.embedded:
        server = EmbeddedServer(home, await asyncio.to_thread(temporal_program), endpoint, publish)
        endpoint = await server.start()
    client = await connect_temporal(endpoint)
    runtime = Runtime(
        home=home,
        link=Link(client, endpoint, store),
        store=store,
        environments=Environments(
            store.blobs, os.environ if options.foreground else scrubbed(os.environ)
        ),
        accepts_under=options.accept_tasks and os.path.realpath(options.accept_tasks),
        searchable=endpoint.embedded or await _add_search_attribute(client),
    )
    engine = Engine(runtime)
    async with _worker(client, engine):
        publish(endpoint)
        engine.resume()
        supervising = runtime.spawn(server.supervise()) if server else None
        listener = await Broker(engine, OPERATIONS).listen(socket_path(str(home)))
        log.info("Working on task queue %s at %s", endpoint.task_queue, endpoint.address)
        await stopping.wait()
        runtime.stopping = True
        listener.close()
    if server and supervising:
        supervising.cancel()
        if options.foreground:
            await asyncio.to_thread(stop, server.endpoint.server)


def _endpoint(home: Path, store: Store, options: Options) -> Endpoint:
    cluster, earlier = cluster_settings(home), published_endpoint(home)
    queue = options.task_queue or cluster.task_queue or store.blobs.recall("task-queue")
    queue = queue or f"backout-{os.urandom(4).hex()}"
    store.blobs.remember("task-queue", queue)
    own = {"task_queue": queue, "foreground": options.foreground, "worker": identify(os.getpid())}
    if address := options.address or cluster.address:
        namespace = options.namespace or cluster.namespace or "default"
        where = {
            "address": address,
            "namespace": namespace,
            "ui": cluster.ui,
            "profile": cluster.profile,
        }
        return Endpoint.model_validate(own | where)
    if earlier is None or not earlier.embedded:
        earlier = Endpoint(address="", embedded=True)
    return earlier.model_copy(update=own)


async def _add_search_attribute(client: Client) -> bool:
    attributes = {PHASE_ATTRIBUTE: IndexedValueType.INDEXED_VALUE_TYPE_KEYWORD}
    request = AddSearchAttributesRequest(namespace=client.namespace, search_attributes=attributes)
    try:
        await client.operator_service.add_search_attributes(request)
    except RPCError as error:
        log.warning("Waiting rollbacks cannot be found by %s: %s", PHASE_ATTRIBUTE, error)
        return False
    return True


def _worker(client: Client, engine: Engine) -> Worker:
    activities = [
        method
        for group in (TaskActivities(engine), RollbackActivities(engine))
        for _, method in inspect.getmembers(group, inspect.iscoroutinefunction)
    ]
    return Worker(
        client,
        task_queue=engine.runtime.endpoint.task_queue,
        workflows=[Task, Rollback],
        activities=activities,
        interceptors=[Supervisor()],
        workflow_runner=workflow_runner(),
        # An open step is an activity that only waits, so there may be very many.
        max_concurrent_activities=5_000,
        max_heartbeat_throttle_interval=timedelta(seconds=1),
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=1),
        graceful_shutdown_timeout=timedelta(seconds=1),
    )
