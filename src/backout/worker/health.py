"""HTTP probes: /healthz says that the worker runs, and /readyz that it could take a step."""

import asyncio
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from backout.engine.runtime import Runtime
from backout.model.errors import BackoutError, BadInput
from backout.worker.cluster import retention

_ANSWER_SECONDS = 4


class Health:
    """Both answers come through the event loop, so a worker that hangs fails both."""

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.runtime: Runtime | None = None
        """Set once the worker polls its queue."""

    @contextmanager
    def serving(self, address: str) -> Iterator[None]:
        health, (host, _, port) = self, address.rpartition(":")

        class Handler(BaseHTTPRequestHandler):
            timeout = _ANSWER_SECONDS

            def do_GET(self) -> None:
                status, text = health.answer(self.path.partition("?")[0])
                self.send_response_only(status)
                self.send_header("Content-Type", "text/plain")
                self.end_headers()
                self.wfile.write(f"{text}\n".encode())

            def log_message(self, format: str, *args: object) -> None:
                """A probe is not news."""

        class Server(ThreadingHTTPServer):
            address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

            def handle_error(self, request: object, client_address: object) -> None:
                """The prober hung up."""

        try:
            server = Server((host.strip("[]"), int(port)), Handler)
        except OSError as error:
            raise BadInput(
                f"Cannot serve health checks at {address}: {error.strerror}. Change --health."
            ) from None
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with server:
            try:
                yield
            finally:
                server.shutdown()

    def answer(self, path: str) -> tuple[HTTPStatus, str]:
        if path not in ("/healthz", "/readyz"):
            return HTTPStatus.NOT_FOUND, "try /healthz or /readyz"
        probe = self._obstacle() if path == "/readyz" else asyncio.sleep(0, None)
        asked = asyncio.run_coroutine_threadsafe(probe, self.loop)
        try:
            obstacle = asked.result(_ANSWER_SECONDS)
        except TimeoutError:
            asked.cancel()
            obstacle = "no answer in time"
        return (HTTPStatus.SERVICE_UNAVAILABLE, obstacle) if obstacle else (HTTPStatus.OK, "ok")

    async def _obstacle(self) -> str | None:
        """Anyone who reaches the port may ask, so this names no path and no address."""
        runtime = self.runtime
        if runtime is None or runtime.stopping:
            return "stopping" if runtime else "starting"
        try:
            await asyncio.to_thread(runtime.make_room, 1)
        except (BackoutError, OSError):
            return "the store is full or unusable, or the settings are wrong"
        if runtime.mirror and runtime.mirror.trouble:
            return "the storage does not answer"
        try:
            await retention(runtime.link.temporal, _ANSWER_SECONDS - 1)
        except BackoutError:
            return "Temporal does not answer"
        return None
