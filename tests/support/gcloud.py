"""A loopback emulator of Pub/Sub topics and Compute Engine disks, for the real gcloud."""

import json
import threading
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

from tests.support.tools import need

TOKEN = "emulator-access-token"


class Emulator(ThreadingHTTPServer):
    """A JSON service whose `resources` are keyed by path. Subclasses give `answer`."""

    daemon_threads = True

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            raw = self.rfile.read(int(self.headers.get("Content-Length") or 0))
            body = json.loads(raw) if raw.startswith(b"{") else {}
            bearer = self.headers.get("Authorization", "").removeprefix("Bearer ")
            status, answer = self.server.answer(self.command, urlsplit(self.path), body, bearer)
            content = b"" if answer is None else json.dumps(answer).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_PUT = do_POST = do_PATCH = do_DELETE = do_HEAD = respond

        def log_message(self, *_):
            pass

    def __init__(self):
        super().__init__(("127.0.0.1", 0), self.Handler)
        self.reset()

    def reset(self):
        self.resources = {}
        self.token = TOKEN
        self.denies_reads = False
        self.fails_after_deleting = False

    @contextmanager
    def serving(self):
        with self:
            threading.Thread(target=self.serve_forever, daemon=True).start()
            try:
                yield self
            finally:
                self.shutdown()


class Google(Emulator):
    @property
    def url(self):
        return f"http://127.0.0.1:{self.server_port}"

    def env(self, env, project="shop"):
        """`env` with the tests' gcloud first on PATH, and a configuration that leads here."""
        folder = Path(env["CLOUDSDK_CONFIG"])
        (folder / "configurations").mkdir(parents=True, exist_ok=True)
        (folder / "active_config").write_text("default")
        (folder / "token").write_text(TOKEN)
        (folder / "configurations/config_default").write_text(
            f"[core]\nproject = {project}\n[compute]\nzone = europe-west1-b\n"
            f"[auth]\naccess_token_file = {folder}/token\n[api_endpoint_overrides]\n"
            f"pubsub = {self.url}/\ncompute = {self.url}/compute/v1/\n"
        )
        return {**env, "PATH": f"{need('gcloud') / 'bin'}:{env['PATH']}"}

    def answer(self, method, url, body, bearer):
        name = url.path.partition("v1/")[2]
        if bearer != self.token:
            return _error(401, "UNAUTHENTICATED", "Request had invalid authentication credentials.")
        if method == "GET" and self.denies_reads:
            return _error(403, "PERMISSION_DENIED", "Not authorized (or it may not exist).")
        if name.split("/")[-2:-1] == ["zones"]:
            return 200, {"name": name.rpartition("/")[2], "status": "UP"}
        if method in ("PUT", "POST"):
            return self._create(name, body)
        if name not in self.resources:
            return _error(404, "NOT_FOUND", f"The resource '{name}' was not found")
        if method == "PATCH":
            self.resources[name] |= {
                key: body["topic"][key] for key in body["updateMask"].split(",")
            }
        if method != "DELETE":
            return 200, self.resources[name]
        del self.resources[name]
        if self.fails_after_deleting:
            return _error(400, "FAILED_PRECONDITION", "The operation could not be confirmed.")
        return 200, self._done(name, "delete") if "/disks/" in name else {}

    def _create(self, name, body):
        if name.endswith("/disks"):
            name = f"{name}/{body['name']}"
            body |= {"id": str(uuid.uuid4().int >> 66), "selfLink": f"{self.url}/compute/v1/{name}"}
        if name in self.resources:
            return _error(409, "ALREADY_EXISTS", "Resource already exists in the project.")
        self.resources[name] = {"name": name, **body}
        return 200, self._done(name, "insert") if "/disks/" in name else self.resources[name]

    def _done(self, disk, act):
        zone = f"{self.url}/compute/v1/{disk.partition('/disks/')[0]}"
        return {
            "name": "operation",
            "status": "DONE",
            "operationType": act,
            "zone": zone,
            "selfLink": f"{zone}/operations/operation",
            "targetLink": f"{self.url}/compute/v1/{disk}",
        }


def _error(code, status, message):
    details = [{"message": message}]
    return code, {"error": {"code": code, "status": status, "message": message, "errors": details}}


def google():
    """A context manager that serves the emulator."""
    return Google().serving()
