"""A Temporal server that Backout did not start, and workers in the foreground."""

import json
import os
import subprocess
import urllib.error
import urllib.request
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from tests.support.homes import quick_temporal
from tests.support.isolation import clean_env, eventually, free_port
from tests.support.product import BACKOUT
from tests.support.tools import need


@contextmanager
def within(product):
    """Gives this process the product's environment and workspace."""
    kept = {name: os.environ[name] for name in ("CI", "PYTEST_CURRENT_TEST") if name in os.environ}
    with mock.patch.dict(os.environ, {**kept, **product.env}, clear=True), chdir(product.workspace):
        yield


def get(port, path):
    """The status and the text of a page on loopback, or (None, "") if nothing listens."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(f"http://127.0.0.1:{port}{path}", timeout=30) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()
    except OSError:
        return None, ""


@dataclass
class Cluster:
    """Stock settings, as a cluster that someone else runs would have."""

    address: str
    ui: str
    env: dict
    process: subprocess.Popen

    def __call__(self, *args, expect=0):
        """The Temporal CLI, with no Backout home in reach."""
        command = [need("temporal") / "bin/temporal", *map(str, args), "--address", self.address]
        done = subprocess.run(command, env=self.env, capture_output=True, text=True, timeout=120)
        assert expect in (None, done.returncode), done.stdout + done.stderr
        return done

    def signal(self, workflow, name, value=None):
        given = [] if value is None else ["--input", json.dumps(value)]
        self("workflow", "signal", "-w", workflow, "--name", name, *given)

    def state(self, workflow):
        """The answer to the `state` query, or an empty one."""
        done = self(
            "workflow", "query", "-w", workflow, "--name", "state", "-o", "json", expect=None
        )
        return json.loads(done.stdout)["queryResult"][0] if done.returncode == 0 else {}

    def until(self, workflow, **wanted):
        def reached():
            state = self.state(workflow)
            return all(state.get(key) == value for key, value in wanted.items()) and state

        return eventually(reached, f"{workflow} to have {wanted}")


@contextmanager
def temporal_cluster(folder, proxy, *namespaces):
    port, ui_port = free_port(), free_port()
    env = {**clean_env(folder, proxy), "TEMPORAL_VERSION_CHECK_DISABLED": "1"}
    command = [
        *(quick_temporal() / "bin/temporal", "server", "start-dev", "--ip", "127.0.0.1"),
        *("--port", str(port), "--ui-port", str(ui_port), "--log-level", "error"),
        *(f"--namespace={name}" for name in namespaces),
    ]
    with (folder / "cluster.log").open("wb") as log:
        process = subprocess.Popen(command, env=env, stdout=log, stderr=log)
    try:
        cluster = Cluster(f"127.0.0.1:{port}", f"http://127.0.0.1:{ui_port}", env, process)
        eventually(lambda: get(ui_port, "/api/v1/namespaces/default")[0] == 200, "the cluster")
        yield cluster
    finally:
        process.kill()
        process.wait()


@dataclass
class Worker:
    process: subprocess.Popen
    log_path: Path
    health: int

    def log(self):
        """Every line must be JSON."""
        return [json.loads(line) for line in self.log_path.read_text().splitlines()]

    def messages(self):
        return "\n".join(line["message"] for line in self.log())

    def stop(self):
        self.process.terminate()
        assert self.process.wait(90) == 0, self.log_path.read_text()


@contextmanager
def foreground_worker(product, *options):
    """`backout worker`, once it is ready."""
    health = free_port()
    log_path = product.home.with_name(f"worker-{health}.log")
    command = [BACKOUT, "worker", "--log-format", "json", "--health", health, *options]
    with log_path.open("wb") as log:
        process = subprocess.Popen(
            list(map(str, command)),
            env=product.env,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )

    def ready():
        assert process.poll() is None, log_path.read_text()
        return get(health, "/readyz")[0] == 200

    try:
        eventually(ready, "the worker")
        yield Worker(process, log_path, health)
    finally:
        process.terminate()
        try:
            process.wait(60)
        finally:
            process.kill()
