"""The embedded Temporal server: SQLite, loopback only, tuned for one step at a time."""

import asyncio
import os
import socket
import subprocess
import threading
import time
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path

from google.protobuf.duration_pb2 import Duration
from temporalio.api.namespace.v1 import NamespaceConfig
from temporalio.api.workflowservice.v1 import UpdateNamespaceRequest
from temporalio.service import RPCError

from backout.client.endpoint import Endpoint, connect_temporal
from backout.client.processes import identify, is_alive, stop
from backout.engine.runtime import log, report
from backout.local.launch import scrubbed
from backout.model.errors import BackoutError
from backout.model.rollback import PHASE_ATTRIBUTE

RETENTION = timedelta(days=36_500)
_START_SECONDS = 60
_TUNING = (
    *("--sqlite-pragma", "journal_mode=WAL", "--sqlite-pragma", "synchronous=FULL"),
    *("--dynamic-config-value", "history.transferProcessorMaxPollRPS=10000"),
    *("--dynamic-config-value", "system.enableActivityEagerExecution=true"),
)


class EmbeddedServer:
    """It has a session of its own, so it outlives a worker that crashes, and the next adopts it."""

    def __init__(
        self, home: Path, program: str, endpoint: Endpoint, publish: Callable[[Endpoint], None]
    ) -> None:
        """`endpoint` is where an earlier server was, if its address is not empty."""
        self.home, self.program, self.endpoint, self.publish = home, program, endpoint, publish

    async def start(self) -> Endpoint:
        """Keeps the earlier ports where they are free, so that saved links go on working."""
        for _ in range(3):
            if not is_alive(self.endpoint.server):
                self._spawn(*(_usable(each) for each in (self.endpoint.address, self.endpoint.ui)))
            if await self._ready():
                return self.endpoint
            await asyncio.to_thread(stop, self.endpoint.server)
        raise BackoutError(f"The Temporal server does not start. See {self.home / 'server.log'}.")

    async def supervise(self) -> None:
        """Restart it whenever it dies, at the address that the worker is connected to."""
        while True:
            await asyncio.sleep(0.3)
            if not is_alive(self.endpoint.server):
                log.warning("The Temporal server died; starting it again")
                try:
                    self._spawn(_port(self.endpoint.address), _usable(self.endpoint.ui))
                    await self._ready()
                except OSError as error:
                    report(error)

    def _spawn(self, port: int, ui_port: int) -> None:
        command = [
            *(self.program, "server", "start-dev", "--ip", "127.0.0.1", "--port", str(port)),
            *("--ui-port", str(ui_port), "--db-filename", str(self.home / "temporal.db")),
            *("--search-attribute", f"{PHASE_ATTRIBUTE}=Keyword", "--log-level", "error", *_TUNING),
        ]
        flags = os.O_CREAT | os.O_APPEND | os.O_WRONLY
        with open(os.open(self.home / "server.log", flags, 0o600), "ab") as output:
            process = subprocess.Popen(
                command,
                cwd=self.home,
                env={**scrubbed(os.environ), "TEMPORAL_VERSION_CHECK_DISABLED": "1"},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                umask=0o077,
            )
        threading.Thread(target=process.wait, daemon=True).start()
        where = {"address": f"127.0.0.1:{port}", "ui": f"http://127.0.0.1:{ui_port}"}
        self.endpoint = self.endpoint.model_copy(update={**where, "server": identify(process.pid)})
        self.publish(self.endpoint)

    async def _ready(self) -> bool:
        """Its port can answer just before it dies, so readiness is a write that succeeds."""
        retention = Duration(seconds=int(RETENTION.total_seconds()))
        request = UpdateNamespaceRequest(
            namespace=self.endpoint.namespace,
            config=NamespaceConfig(workflow_execution_retention_ttl=retention),
        )
        deadline = time.monotonic() + _START_SECONDS
        while is_alive(self.endpoint.server) and time.monotonic() < deadline:
            try:
                _, ui = await asyncio.open_connection("127.0.0.1", _port(self.endpoint.ui))
                ui.close()
                client = await connect_temporal(self.endpoint)
                await client.workflow_service.update_namespace(
                    request, timeout=timedelta(seconds=5)
                )
                return is_alive(self.endpoint.server)
            except (OSError, BackoutError, RPCError):
                await asyncio.sleep(0.05)
        return False


def _port(address: str | None) -> int:
    return int((address or ":0").rpartition(":")[2])


def _usable(address: str | None) -> int:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", _port(address)))
        except OSError:
            probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
