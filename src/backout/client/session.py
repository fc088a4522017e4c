"""A client's way to its home: the worker's socket, the store and the server."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from backout.client.endpoint import Endpoint, Link, connect_temporal
from backout.client.processes import is_alive, stop
from backout.client.settings import cluster_settings
from backout.local import wire
from backout.local.home import socket_path
from backout.local.launch import read_endpoint, start_worker, worker_is_alive
from backout.model.errors import BackoutError, BadInput, Refused, StepNotRun
from backout.store.store import Store

MAX_MESSAGE = 48 << 20
_RECOVERY_SECONDS = 10
_ERRORS = {error.exit_code: error for error in (BadInput, Refused, StepNotRun)}


@dataclass(frozen=True)
class Session(Link):
    home: Path
    notice: Callable[[str], None]

    async def ask(self, op: str, **fields: Any) -> Any:
        if self.store is None:
            raise BackoutError(
                "This needs the task's own worker, and this home is only a client of "
                f"{self.endpoint.address}. It can submit, read and approve."
            )
        return await ask_worker(self.home, {"op": op, **fields}, self.notice)

    async def wake_worker(self) -> None:
        """Signals need a worker, though not necessarily one that this client can start."""
        if self.store and not (self.endpoint.foreground and not self.endpoint.embedded):
            await self.ask("status")

    async def recover(self, task: str) -> None:
        """Have the worker close the steps whose process died. Reading goes on without it."""
        with suppress(BackoutError, TimeoutError):
            if not worker_is_alive(str(self.home)):
                await self.wake_worker()
            await asyncio.wait_for(self.ask("task.recover", task=task), _RECOVERY_SECONDS)


async def open_session(home: Path, notice: Callable[[str], None]) -> Session:
    """Starts the worker only if the server is not running, since reading needs no worker."""
    cluster, endpoint = cluster_settings(home), published_endpoint(home)
    named_here_only = "BACKOUT_ADDRESS" in os.environ and not (
        endpoint and endpoint.address == cluster.address
    )
    if cluster.address and (cluster.client_only or named_here_only):
        endpoint = Endpoint(**cluster.model_dump(exclude_none=True))
        return Session(await connect_temporal(endpoint), endpoint, None, home, notice)
    if endpoint is None or (endpoint.embedded and not is_alive(endpoint.server)):
        endpoint = Endpoint.model_validate(await ask_worker(home, {"op": "status"}, notice))
    return Session(await connect_temporal(endpoint), endpoint, Store(home), home, notice)


def published_endpoint(home: Path) -> Endpoint | None:
    try:
        return Endpoint.model_validate(read_endpoint(str(home)))
    except ValidationError:
        return None


def stop_services(home: Path) -> bool:
    """The worker goes first, or it would start the server again. False if neither ran."""
    ran = False
    for name in ("worker", "server"):
        process = getattr(published_endpoint(home), name, None)
        ran |= is_alive(process)
        stop(process)
    return ran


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
