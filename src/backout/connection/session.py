"""A client's way to its home: the worker's socket, the store and the server."""

import asyncio
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from temporalio.client import WorkflowExecutionDescription

from backout.connection.endpoint import Endpoint, Link, connect_temporal, quiet_runtime
from backout.connection.processes import is_alive, stop
from backout.connection.services import ROLES, recognised, started_for
from backout.connection.settings import cluster_settings, read_settings
from backout.local import wire
from backout.local.guard import is_stopping, stopping_lock
from backout.local.home import socket_path
from backout.local.launch import only_a_client, read_endpoint, start_worker, worker_is_alive
from backout.model.entries import RunEntries
from backout.model.errors import BackoutError, BadInput, Refused, StepNotRun
from backout.model.settings import ClusterSettings, WorkerSettings
from backout.store.store import Store

MAX_MESSAGE = 48 << 20
_RECOVERY_SECONDS = 10
_EXIT_SECONDS = 10
_ERRORS = {error.exit_code: error for error in (BadInput, Refused, StepNotRun)}


@dataclass(frozen=True)
class Session(Link):
    home: Path
    notice: Callable[[str], None]

    async def describe(self, workflow_id: str) -> WorkflowExecutionDescription | None:
        """Whatever waits asks this again and again, and may outlast its home."""
        found = await super().describe(workflow_id)
        # A worker publishes itself only once it has restored the store.
        if self.store and (self.home / "server.json").exists():
            self.store.database.follow_a_replacement()
        return found

    async def ask(self, op: str, **fields: Any) -> Any:
        if self.store is None:
            raise BadInput(only_a_client(self.endpoint.address))
        return await ask_worker(self.home, {"op": op, **fields}, self.notice)

    async def wake_worker(self) -> None:
        """Signals need a worker, though not necessarily one that this client can start."""
        if self.store and not self.endpoint.is_started_by_hand:
            await self.ask("status")

    async def newest_run(self, task: str) -> RunEntries | None:
        """A task's newest run as its worker has it, which fetches only what is new to it."""
        if self.store and worker_is_alive(str(self.home)):
            with suppress(BackoutError, TimeoutError):
                asking = self.ask("task.entries", task=task)
                run = await asyncio.wait_for(asking, _RECOVERY_SECONDS)
                return RunEntries.model_validate_json(run) if run else None
        return None

    async def recover(self, task: str) -> None:
        """Have the worker close the steps whose process died. Reading goes on without it."""
        with suppress(BackoutError, TimeoutError):
            if not worker_is_alive(str(self.home)):
                await self.wake_worker()
            await asyncio.wait_for(self.ask("task.recover", task=task), _RECOVERY_SECONDS)


async def open_session(home: Path, notice: Callable[[str], None]) -> Session:
    """Starts the worker only if the server is not running, since reading needs no worker."""
    await asyncio.to_thread(wire.retire_first_release, str(home))
    cluster, endpoint = cluster_settings(home), published_endpoint(home)
    if remote := client_endpoint(cluster, endpoint):
        temporal = await connect_temporal(remote, runtime=quiet_runtime())
        return Session(temporal, remote, None, home, notice)
    if not (endpoint and _can_be_read(endpoint, cluster)):
        endpoint = Endpoint.model_validate(await ask_worker(home, {"op": "status"}, notice))
    temporal = await connect_temporal(endpoint, runtime=quiet_runtime())
    return Session(temporal, endpoint, Store(home), home, notice)


def client_endpoint(cluster: ClusterSettings, published: Endpoint | None) -> Endpoint | None:
    """The cluster, if this home is only its client: the environment names another's worker."""
    named = os.environ.get("BACKOUT_ADDRESS") or os.environ.get("BACKOUT_PROFILE")
    if cluster.client_only or (named and not (published and is_as_set(published, cluster))):
        return Endpoint.of(cluster)
    return None


def is_as_set(endpoint: Endpoint, cluster: ClusterSettings) -> bool:
    """Whether a worker started with these settings would work in the same place."""
    if cluster.task_queue not in (None, endpoint.task_queue):
        return False
    if cluster.address is None:
        return endpoint.embedded
    return (endpoint.address, endpoint.namespace) == (cluster.address, cluster.namespace)


def published_endpoint(home: Path) -> Endpoint | None:
    try:
        endpoint = Endpoint.model_validate(read_endpoint(str(home)))
    except ValidationError:
        return None
    is_copy = endpoint.home and not _is_same_folder(endpoint.home, home)
    if is_copy or endpoint.database not in (None, history_inode(home)):
        return endpoint.model_copy(update={"worker": None, "server": None})
    worker = recognised(endpoint.worker, home, "worker")
    server = recognised(endpoint.server, home, "server")
    return endpoint.model_copy(update={"worker": worker, "server": server})


def history_inode(home: Path) -> int:
    with suppress(OSError):
        return (home / "temporal.db").stat().st_ino
    return 0


def stop_services(home: Path) -> bool:
    """The worker goes first, or it would start the server again. False if neither ran."""
    patience = _EXIT_SECONDS + WorkerSettings().shutdown_seconds
    with suppress(BadInput):
        patience = _EXIT_SECONDS + read_settings(home).worker.shutdown_seconds
    ran = False
    # The server idles for seconds before it exits, and all that it acknowledged is on disk.
    for role in ROLES:
        for process in (getattr(published_endpoint(home), role, None), *started_for(home, role)):
            ran |= is_alive(process)
            stop(process, patience if role == "worker" else 1)
    while is_stopping(stopping_lock(home)):
        time.sleep(0.05)
    return ran


def _can_be_read(endpoint: Endpoint, cluster: ClusterSettings) -> bool:
    if endpoint.is_started_by_hand:
        return True
    return is_as_set(endpoint, cluster) and (not endpoint.embedded or is_alive(endpoint.server))


def _is_same_folder(earlier: str, home: Path) -> bool:
    """If the earlier path is gone, the home was moved, and its processes are still its own."""
    try:
        return home.samefile(earlier)
    except OSError:
        return True


async def ask_worker(home: Path, request: dict[str, Any], notice: Callable[[str], None]) -> Any:
    """`wire.ask` for an event loop. Cancelling it withdraws the request."""
    message = wire.encode(request)
    if len(message) > MAX_MESSAGE:
        raise BadInput(f"The request is over {MAX_MESSAGE >> 20} MiB. Use an observed step.")
    try:
        for _ in range(wire.ATTEMPTS - 1):
            try:
                return await _ask_once(str(home), message, notice)
            except wire.Unreachable:
                await asyncio.to_thread(start_worker, str(home))
        return await _ask_once(str(home), message, notice)
    except wire.WorkerError as error:
        raise _ERRORS.get(error.exit_code, BackoutError)(str(error)) from None


async def _ask_once(home: str, message: bytes, notice: Callable[[str], None]) -> Any:
    try:
        reader, writer = await asyncio.open_unix_connection(socket_path(home), limit=MAX_MESSAGE)
        try:
            writer.write(message)
            while (line := await reader.readline()).endswith(b"\n"):
                if "result" in (reply := wire.decode(line, notice)):
                    return reply["result"]
        finally:
            writer.close()
    except OSError as error:
        raise wire.unreachable(home, error.strerror or str(error)) from None
    raise wire.unreachable(home, "it hung up")
