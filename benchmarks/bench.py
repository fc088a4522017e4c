"""What the rows share: homes, trees and the baseline's worker. Each starts when first needed."""

import json
import os
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import AsyncExitStack, closing
from dataclasses import dataclass
from functools import wraps
from itertools import count
from pathlib import Path
from unittest.mock import patch

from temporalio.client import Client

import backout
from benchmarks import bare
from benchmarks.trees import Tree
from tests.support.isolation import RefusingProxy, clean_env
from tests.support.product import BACKOUT
from tests.support.tools import need


@dataclass(frozen=True)
class Sizes:
    trees: tuple[int, int, int]
    rounds: int
    first_captures: int
    undos: int
    undone_steps: int
    long_task: int
    large_file_mb: int
    applies: int
    database_rows: int
    history: int


FULL = Sizes((1_000, 10_000, 100_000), 30, 5, 3, 1_000, 5_000, 1_000, 5, 2_000_000, 150)
QUICK = Sizes((100, 1_000, 10_000), 10, 2, 1, 100, 300, 100, 3, 200_000, 30)
TINY = Sizes((5, 10, 20), 1, 1, 1, 3, 10, 2, 1, 2_000, 2)


def once(measure):
    """Several rows come from one measurement, and it is taken when the first of them asks."""

    @wraps(measure)
    async def shared(bench, *arguments):
        key = (measure, *arguments)
        if key not in bench.taken:
            bench.taken[key] = await measure(bench, *arguments)
        return bench.taken[key]

    return shared


class Home:
    def __init__(self, folder, env):
        self.folder, self.env = folder, {**env, "BACKOUT_HOME": str(folder)}

    def run(self, *command, cwd=None, stdin=None):
        """Run any program in this home's environment, and return its output."""
        done = subprocess.run(command, cwd=cwd, env=self.env, input=stdin, capture_output=True)
        if done.returncode:
            said = (done.stdout + done.stderr).decode()
            raise RuntimeError(f"{command} exited {done.returncode}: {said}")
        return done.stdout

    def backout(self, *arguments, cwd=None):
        return self.run(BACKOUT, *arguments, cwd=cwd)

    def changes(self, workspace):
        steps = json.loads(self.backout("log", "--json", cwd=workspace))["steps"]
        return sum(len(step["changes"]) for step in steps)

    def endpoint(self):
        return json.loads((self.folder / "server.json").read_text())

    def memory_mb(self, field):
        status = Path(f"/proc/{self.endpoint()['worker']['pid']}/status").read_text()
        return int(status.partition(f"{field}:")[2].split()[0]) * 1024 / 1e6

    def reset_peak_memory(self):
        Path(f"/proc/{self.endpoint()['worker']['pid']}/clear_refs").write_text("5")

    def store_bytes(self):
        objects = sum(path.stat().st_size for path in (self.folder / "store/objects").iterdir())
        return objects + self._database_bytes("store/store.db")

    def history_bytes(self):
        return self._database_bytes("temporal.db")

    def _database_bytes(self, name):
        """With its write-ahead log applied. The log itself is reused, and does not grow."""
        with closing(sqlite3.connect(self.folder / name)) as database:
            sql = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
            return database.execute(sql).fetchone()[0]


class Bench(AsyncExitStack):
    def __init__(self, sizes):
        super().__init__()
        self.sizes, self.taken, self._names = sizes, {}, count()

    async def __aenter__(self):
        temporal = need("temporal")
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory("", "bench-"))).resolve()
        proxy = RefusingProxy()
        self.callback(proxy.shutdown)
        self.env = clean_env(self.folder, proxy, temporal)
        del self.env["BACKOUT_WARM"]
        self.enter_context(patch.dict(os.environ, self.env, clear=True))
        return self

    def name(self, kind):
        return f"{kind}-{next(self._names)}"

    def tree(self, files):
        return Tree(self.folder / self.name("tree"), files, self.env)

    @once
    async def home(self, name):
        home = Home(self.folder / name, self.env)
        self.callback(home.backout, "down")
        home.backout("up")
        return home

    @once
    async def client(self):
        return await self.enter_async_context(backout.connect((await self.home("api")).folder))

    @once
    async def temporal(self):
        """A client of the same server as `client`, with the baseline's worker on it."""
        address = (await self.home("api")).endpoint()["address"]
        worker = self.enter_context(subprocess.Popen([sys.executable, bare.__file__, address]))
        self.callback(worker.kill)
        client = await Client.connect(address)
        await client.execute_workflow(bare.Saga.run, 1, id="ready", task_queue=bare.QUEUE)
        return client
