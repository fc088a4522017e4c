import asyncio
import os
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

from backout import connect
from backout.store.blobs import CHUNK
from tests.support.homes import own_home
from tests.support.team import within

MB = 1_000_000


def sql(home, statement, *values):
    with closing(sqlite3.connect(home / "store/store.db")) as database, database:
        return database.execute(statement, values).fetchall()


def large_copies(home):
    return sql(home, "SELECT ref FROM blobs WHERE size > ? ORDER BY ref", CHUNK)


def tasks_with_undo(home):
    return {row[0] for row in sql(home, "SELECT task FROM changes WHERE data IS NOT NULL")}


async def _record_three_tasks(folder):
    async with connect() as client:
        for name in ("live", "old", "new"):
            workspace = folder / name
            workspace.mkdir()
            (workspace / "big").write_bytes(os.urandom(2 * MB))
            (workspace / "small").write_text(f"{name} before\n")
            task = await client.start(workspace, id=name)
            await task.remove("big")
            await task.write("small", f"{name} after\n")
            if name != "live":
                await task.finish()


@pytest.fixture(scope="session")
def _three_tasks(proxy):
    """`old` and `new` are finished and `live` is not. Each deleted a 2 MB file and edited one."""
    with own_home(proxy) as product:
        with within(product):
            asyncio.run(_record_three_tasks(product.workspace))
        product("down")
        yield product


@pytest.fixture
def stopped(_three_tasks, tmp_path):
    """A copy of that home, with nothing running. Its workspaces are shared: do not change them."""
    shutil.copytree(_three_tasks.home, tmp_path / "home", ignore=shutil.ignore_patterns("*.sock"))
    product = replace(_three_tasks, env={**_three_tasks.env, "BACKOUT_HOME": f"{tmp_path}/home"})
    yield product
    if (product.home / "worker.sock").exists():
        product("down")


@pytest.fixture(scope="module")
def _running_home(proxy):
    with own_home(proxy) as product:
        yield product


@pytest.fixture
def running(_running_home, tmp_path):
    """A new workspace in a home that only this module's tests use, in this process too."""
    product = replace(_running_home, workspace=tmp_path.resolve())
    with within(product):
        yield product
