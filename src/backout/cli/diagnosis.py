"""The checks of `backout doctor`. One that cannot run fails, and the others still do."""

import asyncio
import os
import shutil
import stat
import time
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path

from backout.agents import health as agents
from backout.cli.databases import check_databases
from backout.cli.workspace_check import check_workspace
from backout.compensations.registry import load_tools, use_plugins
from backout.connection.endpoint import Endpoint, connect_temporal, quiet_runtime
from backout.connection.processes import is_alive
from backout.connection.session import client_endpoint, is_as_set, published_endpoint
from backout.connection.settings import cluster_settings, read_settings
from backout.engine.exposure import check_approvers
from backout.engine.runtime import describe
from backout.local import wire
from backout.local.home import settings_path, socket_path
from backout.local.launch import last_line, worker_is_alive
from backout.model.errors import BackoutError, StoreError
from backout.model.health import Check
from backout.model.settings import ClusterSettings, Settings
from backout.model.text import command_line
from backout.store.gc import HEADROOM
from backout.store.store import Store
from backout.store.verify import unreadable, verify
from backout.worker import attributes, cluster
from backout.worker.edition import mismatch
from backout.worker.program import check_history, choose
from backout.worker.storage import check_without_worker
from backout.worker.trial import TRIAL_SECONDS

_ANSWER_SECONDS = 10


async def diagnose(home: Path, *, copies: bool) -> list[Check]:
    checks: list[Check] = []
    settings, shared = Settings(), ClusterSettings()

    async def run(name: str, find: Callable[[], Iterator[Check] | list[Check]]) -> None:
        await add(name, asyncio.to_thread(lambda: list(find())))

    async def add(name: str, found: Awaitable[list[Check]]) -> None:
        try:
            checks.extend(await found)
        except Exception as error:
            detail = describe(error, os.environ).removesuffix(' Run "backout doctor".')
            checks.append(Check(name=name, result="failed", detail=detail))

    def read() -> Iterator[Check]:
        nonlocal settings, shared
        settings, shared = read_settings(home), cluster_settings(home)
        use_plugins(settings.plugins)
        path = Path(settings_path(str(home)))
        detail = str(path) if path.exists() else f"the defaults, since there is no {path}"
        yield Check(name="settings", result="ok", detail=detail)
        for problem in load_tools({}):
            yield Check(name="plugins", result="failed", detail=problem)

    await run("home", lambda: _privacy(home))
    await run("settings", read)
    published = published_endpoint(home)
    if remote := client_endpoint(shared, published):
        await add("cluster", _cluster(remote, settings, own_worker=False))
    else:
        await run("worker", lambda: _worker(home, published, shared))
        published = published_endpoint(home)
        if published and not published.embedded and (published.foreground or shared.address):
            await add("cluster", _cluster(published, settings, own_worker=True))
        elif shared.address:
            await add("cluster", _cluster(Endpoint.of(shared), settings, own_worker=True))
        else:
            await add("server", _server(home, published))
        await run("approvers", lambda: check_approvers(home, settings))
        await run("store", lambda: _store(home, settings, copies))
        if settings.store.url:
            await run("storage", lambda: [_storage(home, copies)])
        if worker_is_alive(str(home)) and not _failed(checks, "worker"):
            await run("step", lambda: _trial(home))
        await run("workspace", lambda: check_workspace(home, settings))
        await run("database", lambda: check_databases(home, settings))
    await run("agents", lambda: agents.checks(home))
    return checks


def _failed(checks: list[Check], name: str) -> bool:
    return any(check.name == name and check.result == "failed" for check in checks)


def _privacy(home: Path) -> Iterator[Check]:
    if not home.exists():
        yield Check(name="home", result="ok", detail=f"{home} will be made by the first command")
        return
    paths = [home, home / "store", Path(socket_path(str(home)))]
    paths += sorted([*home.glob("temporal.db*"), *home.glob("store/store.db*")])
    found = {path: path.stat() for path in paths if path.exists()}
    if foreign := [str(path) for path, status in found.items() if status.st_uid != os.getuid()]:
        detail = (
            f"Another user owns {', '.join(foreign)}. Run Backout as that user, or set "
            "BACKOUT_HOME to a folder of yours."
        )
        yield Check(name="home", result="failed", detail=detail)
    elif exposed := [str(p) for p, status in found.items() if stat.S_IMODE(status.st_mode) & 0o077]:
        remedy = command_line(["chmod", "go=", *exposed])
        detail = f"Saved copies hold secrets, and these are open to other users. Run: {remedy}"
        yield Check(name="home", result="failed", detail=detail)
    else:
        yield Check(name="home", result="ok", detail=f"{home} is private to you")


def _worker(home: Path, published: Endpoint | None, shared: ClusterSettings) -> Iterator[Check]:
    log = home / "worker.log"
    try:
        answer = _ask(home, "status", _ANSWER_SECONDS)
    except (wire.WorkerError, TimeoutError):
        if worker_is_alive(str(home)):
            detail = f'It holds the home but does not answer. See {log}, and run "backout down".'
            yield Check(name="worker", result="failed", detail=detail)
        elif published and published.is_started_by_hand:
            detail = f'Stopped, so its tasks wait. Start "backout worker" for {published.address}.'
            yield Check(name="worker", result="warning", detail=detail)
        else:
            last = f". Its log ends: {last_line(str(log))}" if log.exists() else ""
            detail = f"stopped; a command that needs it starts it{last}"
            yield Check(name="worker", result="ok", detail=detail)
        return
    running = Endpoint.model_validate(answer)
    if not (running.foreground or is_as_set(running, shared)):
        detail = 'The [cluster] settings changed after it started. Run "backout down".'
        yield Check(name="worker", result="warning", detail=detail)
    elif warning := mismatch(running):
        yield Check(name="worker", result="warning", detail=warning)
    else:
        yield Check(name="worker", result="ok", detail=f"running, on queue {running.task_queue}")


def _ask(home: Path, op: str, seconds: float) -> object:
    """Waits for a worker that is starting or stopping, but starts none."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            return wire.ask_once(str(home), {"op": op}, timeout=seconds)
        except wire.Unreachable:
            if not worker_is_alive(str(home)) or time.monotonic() > deadline:
                raise
        time.sleep(0.1)


def _storage(home: Path, copies: bool) -> Check:
    if not worker_is_alive(str(home)):
        return check_without_worker(home, os.environ, copies=copies)
    if answer := wire.ask_once(str(home), {"op": "storage", "copies": copies}):
        return Check.model_validate(answer)
    detail = "store.url was set after the worker started, so nothing is stored there. Restart it."
    return Check(name="storage", result="failed", detail=detail)


def _trial(home: Path) -> Iterator[Check]:
    if not getattr(published_endpoint(home), "edition", None):
        detail = 'Not tried: the worker is of an earlier release. Run "backout down" first.'
        yield Check(name="step", result="warning", detail=detail)
        return
    try:
        _ask(home, "trial", 2 * TRIAL_SECONDS + _ANSWER_SECONDS)
    except (wire.WorkerError, TimeoutError) as error:
        cause = str(error).replace(' Run "backout doctor".', "")
        raise BackoutError(
            f'A trial step failed: {cause} See the logs in {home}. After "backout down", '
            '"backout doctor" also checks the files of the stopped services.'
        ) from None
    yield Check(name="step", result="ok", detail="a trial step was recorded, and then erased")


async def _server(home: Path, published: Endpoint | None) -> list[Check]:
    if published and is_alive(published.server):
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                await cluster.retention(await connect_temporal(published, runtime=quiet_runtime()))
        except (BackoutError, TimeoutError):
            raise BackoutError(
                f"It runs but does not answer at {published.address}. "
                f'See {home / "server.log"}, and run "backout down".'
            ) from None
        return [Check(name="server", result="ok", detail=f"running at {published.address}")]
    if (history := home / "temporal.db").exists():
        await asyncio.to_thread(check_history, history)
    if program := await asyncio.to_thread(choose, home):
        return [Check(name="server", result="ok", detail=f"stopped; it will be {program}")]
    detail = 'There is no "temporal" on PATH, so the first command will download it (about 50 MB).'
    return [Check(name="server", result="warning", detail=detail)]


async def _cluster(endpoint: Endpoint, settings: Settings, *, own_worker: bool) -> list[Check]:
    client = await connect_temporal(endpoint, runtime=quiet_runtime())
    kept = await cluster.retention(client)
    losses = cluster.losses(kept, await attributes.usable(client), settings)
    where = f"namespace {endpoint.namespace} at {endpoint.address}"
    checks = [Check(name="cluster", result="ok", detail=where)]
    checks += (Check(name="cluster", result="warning", detail=loss) for loss in losses)
    queue = endpoint.task_queue
    if queue and not own_worker:
        if await cluster.pollers(client, queue) == []:
            detail = f"No worker polls task queue {queue}, so its tasks and rollbacks wait."
            checks.append(Check(name="worker", result="warning", detail=detail))
        else:
            checks.append(Check(name="worker", result="ok", detail=f"elsewhere, on queue {queue}"))
    return checks


def _store(home: Path, settings: Settings, copies: bool) -> Iterator[Check]:
    if not (home / "store" / "store.db").exists():
        yield Check(name="store", result="ok", detail="empty")
        return
    try:
        store = Store(home)
        used = store.blobs.used_bytes() / 1e6
    except StoreError as error:
        yield unreadable(error)
        return
    yield from verify(store, copies=copies)
    limits, free = settings.store, shutil.disk_usage(home).free / 1e6
    room = (
        f"{used:,.1f} MB used of {limits.quota_mb:,g} (store.quota_mb); "
        f"{free:,.0f} MB free, of which {limits.min_free_mb:,g} must stay (store.min_free_mb)"
    )
    if used > limits.quota_mb or free < limits.min_free_mb:
        detail = f'{room}. Steps are refused. Run "backout gc".'
        yield Check(name="space", result="failed", detail=detail)
    elif used > limits.quota_mb * (1 - HEADROOM) or free < limits.min_free_mb * (1 + HEADROOM):
        yield Check(name="space", result="warning", detail=f'{room}. Run "backout gc".')
    else:
        yield Check(name="space", result="ok", detail=room)
