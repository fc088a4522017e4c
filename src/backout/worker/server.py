"""The embedded Temporal server: SQLite, loopback only, tuned for one step at a time."""

import asyncio
import os
import subprocess
import threading
import time
from datetime import timedelta

from google.protobuf.duration_pb2 import Duration
from temporalio.api.namespace.v1 import NamespaceConfig
from temporalio.api.workflowservice.v1 import UpdateNamespaceRequest
from temporalio.service import RPCError

from backout.connection.endpoint import Endpoint, connect_temporal
from backout.connection.processes import ancestors, identify, is_alive, kill, stop
from backout.connection.services import started_for
from backout.connection.session import history_inode
from backout.engine.runtime import log, report
from backout.model.errors import BackoutError
from backout.model.search import ATTRIBUTES
from backout.worker.fetch import temporal_program
from backout.worker.occupancy import Occupancy
from backout.worker.program import choose, free_port, remember, server_environment

RETENTION = timedelta(days=36_500)
_START_SECONDS = 60
_RETRY_SECONDS = 5
_TUNING = (
    *("--sqlite-pragma", "journal_mode=WAL", "--sqlite-pragma", "synchronous=FULL"),
    *("--dynamic-config-value", "history.transferProcessorMaxPollRPS=10000"),
    *("--dynamic-config-value", "system.enableActivityEagerExecution=true"),
)


class EmbeddedServer:
    """It has a session of its own, so it outlives a worker that crashes, and the next adopts it."""

    def __init__(self, occupancy: Occupancy, endpoint: Endpoint) -> None:
        """`endpoint` is where an earlier server was, if its address is not empty."""
        self.occupancy, self.home, self.endpoint = occupancy, occupancy.home, endpoint
        self._started: str | None = None

    async def start(self) -> Endpoint:
        """Keeps the earlier ports where they are free, so that saved links go on working."""
        adopted = self.endpoint.database and self.endpoint.server
        for stray in await asyncio.to_thread(started_for, self.home, "server"):
            if not (adopted and adopted.pid in {stray.pid, *ancestors(stray)}):
                await asyncio.to_thread(kill, stray)
        for is_last in (False, False, True):  # The ports may be why it fails, as when they are one.
            if not is_alive(self.endpoint.server):
                program = await self._program()
                ports = (_port(self.endpoint.address), _port(self.endpoint.ui))
                self._spawn(program, *map(free_port, (0, 0) if is_last else ports))
            if await self._ready():
                return self.endpoint
            await asyncio.to_thread(stop, self.endpoint.server)
        raise BackoutError(f"The Temporal server does not start. See {self.home / 'server.log'}.")

    async def supervise(self) -> None:
        """Restart it whenever it dies, at the address that the worker is connected to."""
        while True:
            try:
                await self._remember_program()
                await asyncio.sleep(0.3)
                if not is_alive(self.endpoint.server):
                    self.occupancy.check()
                    log.warning("The Temporal server died; starting it again")
                    program, ui = await self._program(), free_port(_port(self.endpoint.ui))
                    self._spawn(program, _port(self.endpoint.address), ui)
                    await self._ready()
            except (OSError, BackoutError) as error:
                report(error)
                await asyncio.sleep(_RETRY_SECONDS)

    async def _program(self) -> str:
        if not (program := await asyncio.to_thread(choose, self.home)):
            fetched = await asyncio.to_thread(temporal_program)
            program = await asyncio.to_thread(choose, self.home) or fetched
        return program

    async def _remember_program(self) -> None:
        """In the background, since the copy would slow the first step."""
        program, self._started = self._started, None
        if program and self.endpoint.server:
            await asyncio.to_thread(remember, self.home, program, self.endpoint.server)

    def _spawn(self, program: str, port: int, ui_port: int) -> None:
        command = [
            *(program, "server", "start-dev", "--ip", "127.0.0.1", "--port", str(port)),
            *("--ui-port", str(ui_port), "--db-filename", str(self.home / "temporal.db")),
            *(f"--search-attribute={name}={kind}" for name, kind in ATTRIBUTES.items()),
            *("--log-level", "error", *_TUNING),
        ]
        flags = os.O_CREAT | os.O_APPEND | os.O_WRONLY
        with open(os.open(self.home / "server.log", flags, 0o600), "ab") as output:
            process = subprocess.Popen(
                command,
                cwd=self.home,
                env=server_environment(),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                umask=0o077,
            )
        threading.Thread(target=process.wait, daemon=True).start()
        where = {"address": f"127.0.0.1:{port}", "ui": f"http://127.0.0.1:{ui_port}"}
        self._started = program
        self._publish(**where, server=identify(process.pid), database=None)

    def _publish(self, **fields: object) -> None:
        self.endpoint = self.endpoint.model_copy(update=fields)
        self.occupancy.publish(self.endpoint)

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
                self._publish(database=history_inode(self.home))
                return is_alive(self.endpoint.server)
            except (OSError, BackoutError, RPCError):
                await asyncio.sleep(0.05)
        return False


def _port(address: str | None) -> int:
    return int((address or ":0").rpartition(":")[2])
