"""Runs a home's worker until it is told to stop."""

import asyncio
import inspect
import logging
import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, ExitStack, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path

from temporalio.worker import Worker
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner, SandboxRestrictions

from backout.activities.rollback import RollbackActivities
from backout.activities.runbook import RunbookActivities
from backout.activities.supervise import Supervisor
from backout.activities.task import TaskActivities
from backout.compensations.shared.guarded import stop_before_exit
from backout.connection.codec import data_converter
from backout.connection.endpoint import Endpoint, Link, connect_temporal
from backout.connection.processes import identify, kill, stop
from backout.connection.services import started_for
from backout.connection.session import published_endpoint
from backout.connection.settings import cluster_settings, read_settings
from backout.engine.engine import Engine
from backout.engine.environments import Environments
from backout.engine.exposure import check_approvers
from backout.engine.runtime import Runtime, log
from backout.engine.takeover import close_unrun, take_over
from backout.local import startup
from backout.local.home import make_private, socket_path
from backout.local.launch import locked, only_a_client, scrubbed, unusable_home
from backout.local.wire import new_id
from backout.model.errors import BackoutError, BadInput
from backout.model.settings import ClusterSettings, WorkerSettings
from backout.model.text import one_line
from backout.store.store import Store
from backout.worker import attributes, cluster, storage
from backout.worker.broker import Broker
from backout.worker.database_operations import DATABASE_OPERATIONS
from backout.worker.edition import PACKAGE, edition
from backout.worker.health import Health
from backout.worker.logs import start_logging
from backout.worker.maintenance_operations import Maintenance
from backout.worker.metrics import Metrics, start_telemetry
from backout.worker.occupancy import Occupancy
from backout.worker.operations import OPERATIONS
from backout.worker.plugin_tools import PluginTools
from backout.worker.queries import HomeQueries
from backout.worker.runbook_operations import RUNBOOK_OPERATIONS
from backout.worker.server import EmbeddedServer
from backout.worker.step_queries import StepQueries
from backout.worker.trial import try_a_step
from backout.worker.upgrade import Upgrade
from backout.worker.warm import WarmProcess
from backout.worker.workload import Workload
from backout.workflows.rollback import RollbackWorkflow
from backout.workflows.runbook import RunbookWorkflow
from backout.workflows.task import TaskWorkflow

_THREADS = 64
_WATCH_SECONDS = 0.3
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_QUEUE_NOTE = "task-queue"


@dataclass(frozen=True)
class Options:
    foreground: bool = False
    address: str | None = None
    namespace: str | None = None
    task_queue: str | None = None
    profile: str | None = None
    accept_tasks: str | None = None
    health: str | None = None
    metrics: str | None = None
    log_format: str = "text"
    edition: str = field(default_factory=edition)


def serve(home: Path, options: Options) -> bool:
    """True if it stopped to make way for upgraded code."""
    if hooks := sys.modules.get(f"{startup.COPY}.link"):
        # Started from a step's shell, it would record its own undos in that step.
        vars(hooks)["step"] = lambda: None
    storage.withhold_secrets()
    start_logging(as_json=options.log_format == "json", with_events=options.foreground)
    named = {
        key: getattr(options, key) for key in ("address", "namespace", "task_queue", "profile")
    }
    shared = cluster_settings(home, **named)
    if shared.client_only:
        raise BadInput(only_a_client(shared.address))
    if options.namespace and not shared.address:
        raise BadInput("--namespace is for a shared cluster. Add --address or --profile.")
    data_converter(shared.codec)  # Refused here, before any server is started for it.
    with ExitStack() as held:
        _take_home(home, held)
        # They lost this path's earlier home without noticing, and would write to the new one.
        for stray in started_for(home, "worker"):
            kill(stray)
        return asyncio.run(_serve(Occupancy(home), options, shared))


def workflow_runner() -> SandboxedWorkflowRunner:
    """The import contracts keep I/O out of what the workflows import, so it is loaded once."""
    restrictions = SandboxRestrictions.default.with_passthrough_modules("backout", "pydantic_core")
    return SandboxedWorkflowRunner(restrictions=restrictions)


def _take_home(home: Path, held: ExitStack) -> None:
    # A command that only looks whether a worker runs holds the lock for an instant.
    for _ in range(20):
        try:
            make_private(str(home))
            held.enter_context(locked(str(home / "worker.lock"), wait=False))
            return
        except BlockingIOError:
            time.sleep(0.05)
        except OSError as error:
            raise BackoutError(unusable_home(str(home), error)) from None
    raise BackoutError(f'A worker already runs in {home}. Stop it with "backout down".')


async def _serve(occupancy: Occupancy, options: Options, shared: ClusterSettings) -> bool:
    loop, stopping, health = asyncio.get_running_loop(), asyncio.Event(), Health()
    loop.set_default_executor(ThreadPoolExecutor(_THREADS))
    signalled = asyncio.Event()

    def on_signal() -> None:
        signalled.set()
        stopping.set()

    for number in _STOP_SIGNALS:
        loop.add_signal_handler(number, on_signal)
    telemetry = start_telemetry(options.metrics)
    async with AsyncExitStack() as running:
        if options.health:
            running.enter_context(health.serving(options.health))
        runtime = await _connect(occupancy, options, shared, running)
        engine, metrics = Engine(runtime), Metrics(telemetry, runtime)
        workload = Workload(engine, metrics.observe)
        maintenance = Maintenance(engine, workload)
        upgrade, plugins = Upgrade(workload, stopping.set), PluginTools(runtime)

        async def admits() -> bool:
            occupancy.renew()
            await plugins.refresh()
            return await upgrade.admits()

        operations = workload.counting(
            {**OPERATIONS, **RUNBOOK_OPERATIONS, **DATABASE_OPERATIONS, "trial": try_a_step}
        )
        warm = WarmProcess(runtime.home)
        running.callback(warm.stop)
        upkeep = {"gc": maintenance.gc, "storage": storage.check_storage, "warm": warm.start}
        broker = Broker(engine, {**operations, **upkeep}, admits)
        await plugins.refresh()
        if runtime.mirror:
            await close_unrun(runtime, engine.steps.closing)
        async with _worker(engine, workload):
            occupancy.publish(runtime.endpoint)
            engine.resume()
            runtime.spawn(maintenance.daily())
            if options.metrics:
                runtime.spawn(metrics.measure())
            await broker.listen(socket_path(str(runtime.home)))
            running.callback(broker.close)
            for watching in (_watch_home(occupancy, broker), upgrade.watch(), plugins.watch()):
                running.callback(runtime.spawn(watching).cancel)
            health.runtime = runtime
            _announce(runtime)
            await stopping.wait()
            runtime.stopping = True
            stopping.clear()
        # The socket stays open meanwhile, for the shims of the steps that still run.
        drained = await _drain(runtime, workload, stopping)
        if not drained:
            stop_before_exit()
    log.info("Stopped")
    if not drained:
        # Python would wait for the threads. The next worker takes up their work, as after a crash.
        logging.shutdown()
        os._exit(0)
    return upgrade.is_restarting and not signalled.is_set()


async def _watch_home(occupancy: Occupancy, broker: Broker) -> None:
    """A cleaner of temporary files may take only the socket, which is mended."""
    home = occupancy.home
    while True:
        await asyncio.sleep(_WATCH_SECONDS)
        occupancy.check()
        with suppress(OSError):
            if not os.path.exists(path := socket_path(str(home))):
                await broker.listen(path)
            if occupancy.endpoint and not (home / "server.json").exists():
                occupancy.publish(occupancy.endpoint)


async def _connect(
    occupancy: Occupancy, options: Options, shared: ClusterSettings, running: AsyncExitStack
) -> Runtime:
    home = occupancy.home
    store, earlier = Store(home), published_endpoint(home)
    occupancy.hold("store/store.db")
    served = (shared.address or "") if options.foreground else None
    if mirror := await asyncio.to_thread(storage.open_storage, home, store, served):
        running.callback(mirror.close)
    earlier_queue = store.blobs.recall(_QUEUE_NOTE)
    queue = shared.task_queue or earlier_queue or f"backout-{new_id()[:8]}"
    if not (shared.task_queue or earlier_queue or store.tasks.ids()):
        store.blobs.remember(_QUEUE_NOTE, queue)  # A start that fails has published it too.
    own = {
        "foreground": options.foreground,
        "worker": identify(os.getpid()),
        "home": os.path.realpath(home) if str(home).isprintable() else None,
        "package": PACKAGE if PACKAGE.isprintable() else None,
        "edition": options.edition,
        "codec": shared.codec,
        # Clients may read this before a new queue has been checked.
        "task_queue": earlier_queue or queue,
    }
    server = None
    if shared.address:
        endpoint = Endpoint.of(shared).model_copy(update=own)
    else:
        known = earlier if earlier and earlier.embedded else Endpoint(address="", embedded=True)
        server = EmbeddedServer(occupancy, known.model_copy(update=own))
        if options.foreground:
            running.callback(lambda: stop(server.endpoint.server))
        endpoint = await server.start()
    endpoint = endpoint.model_copy(update={"task_queue": queue})
    identity = cluster.identity(store, mirror.lease.head.term if mirror else None)
    client = await connect_temporal(endpoint, identity=identity)
    runtime = Runtime(
        home=home,
        link=Link(client, endpoint, store),
        store=store,
        environments=Environments(store.blobs, _own_environment(options)),
        accepts_under=options.accept_tasks and os.path.realpath(options.accept_tasks),
        mirror=mirror,
        withheld=storage.SECRETS,
    )
    if server is None:
        await cluster.join(runtime)
    else:
        await attributes.register(runtime)  # An earlier release may have started the server.
    if queue != earlier_queue:
        await cluster.check_no_task_is_left(runtime)
        store.blobs.remember(_QUEUE_NOTE, queue)
    if mirror:
        await asyncio.to_thread(take_over, runtime)
        await runtime.secure()
        mirror.follow()
        running.callback(runtime.spawn(storage.watch_for_a_successor(runtime)).cancel)
    if server:
        server.endpoint = endpoint
        running.callback(runtime.spawn(server.supervise()).cancel)
    elif earlier:
        await asyncio.to_thread(stop, earlier.server)
    return runtime


def _own_environment(options: Options) -> dict[str, str]:
    """For steps and undos that bring none. The way into the cluster is not theirs."""
    env = os.environ if options.foreground else scrubbed(os.environ)
    return {name: value for name, value in env.items() if not name.startswith("TEMPORAL_")}


def _announce(runtime: Runtime) -> None:
    endpoint = runtime.endpoint
    facts = {name: getattr(endpoint, name) for name in ("address", "namespace", "task_queue")}
    log.info("Working", extra={"facts": facts})
    with suppress(BackoutError, OSError):
        for check in check_approvers(runtime.home, read_settings(runtime.home)):
            if check.result != "ok":
                log.warning(check.detail)  # As an argument, it would lose its uncommon words.
    if runtime.accepts_under:
        log.warning(
            "Whoever can write to namespace %s can run commands here, starting in %s",
            *(endpoint.namespace, one_line(runtime.accepts_under)),
        )


async def _drain(runtime: Runtime, workload: Workload, again: asyncio.Event) -> bool:
    """Let the effects under way end. False if time ran out, or a second signal came."""
    seconds = WorkerSettings().shutdown_seconds
    with suppress(BackoutError, ImportError):
        seconds = runtime.settings().worker.shutdown_seconds
    if workload.is_acting:
        log.info("Stopping: waiting up to %g seconds for the steps and undos under way", seconds)
    deadline = time.monotonic() + seconds
    while workload.is_acting:
        if again.is_set() or time.monotonic() > deadline:
            log.warning("Work is still under way. The next worker will record how it ended")
            return False
        await asyncio.sleep(0.05)
    return True


def _worker(engine: Engine, workload: Workload) -> Worker:
    activities = [
        method
        for group in (TaskActivities(engine), RollbackActivities(engine), RunbookActivities(engine))
        for _, method in inspect.getmembers(group, inspect.iscoroutinefunction)
    ]
    return Worker(
        engine.runtime.link.temporal,
        task_queue=engine.runtime.endpoint.task_queue,
        workflows=[TaskWorkflow, RollbackWorkflow, RunbookWorkflow],
        activities=activities,
        interceptors=[
            Supervisor(engine.runtime.store, workload.activity, engine.runtime.offer_to_storage),
            # First, since it adds to the page that the next one draws.
            StepQueries(engine.requests),
            HomeQueries(engine.runtime),
        ],
        workflow_runner=workflow_runner(),
        # Without one, the SDK hashes every module that is loaded.
        build_id=engine.runtime.endpoint.edition,
        # An open step is an activity that only waits, so there may be very many.
        max_concurrent_activities=5_000,
        max_heartbeat_throttle_interval=timedelta(seconds=1),
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=1),
        graceful_shutdown_timeout=timedelta(seconds=1),
    )
