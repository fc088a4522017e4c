"""What every earlier release stored still opens, replays and rolls back."""

import json
import os
import shutil
import sqlite3
import tarfile
from contextlib import closing

import pytest
from temporalio.client import WorkflowHistory
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.worker import Replayer

from backout.local.launch import locked
from backout.store.schema import MIGRATIONS
from backout.worker.main import workflow_runner
from backout.workflows.rollback import RollbackWorkflow
from backout.workflows.task import TaskWorkflow
from tests.compatibility.save import ORDERS, ORIGINAL, PLACE, SAVED, SHOP, TASKS
from tests.support.homes import product
from tests.support.trees import tree

ARCHIVES = sorted(SAVED.glob("*.tar.xz"))


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name)
def saved(request, proxy):
    with locked(f"{PLACE}.lock"):
        shutil.rmtree(PLACE, ignore_errors=True)
        with tarfile.open(request.param) as archive:
            archive.extraction_filter = getattr(tarfile, "tar_filter", None)  # New in 3.11.4.
            archive.extractall(PLACE)
        # However old the archive grows, its tasks must not expire.
        (PLACE / "home/settings.toml").write_text("[store]\nmax_age_days = 36500\n")
        backout = product(PLACE, PLACE / "home", proxy)
        yield backout
        backout("down")
        shutil.rmtree(PLACE)


def holds(now, then):
    """Whether nothing that was there has gone or changed. Keys may have been added."""
    if isinstance(then, dict):
        return isinstance(now, dict) and all(k in now and holds(now[k], v) for k, v in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


def test_the_current_format_has_been_saved():
    assert SAVED / f"format-{len(MIGRATIONS)}.tar.xz" in ARCHIVES


async def test_its_histories_replay(saved):
    replayer = Replayer(
        workflows=[TaskWorkflow, RollbackWorkflow],
        data_converter=pydantic_data_converter,
        workflow_runner=workflow_runner(),
    )
    histories = list((PLACE / "histories").iterdir())
    assert len(histories) > 8
    for path in histories:
        await replayer.replay_workflow(
            WorkflowHistory.from_json(path.name.split()[0], path.read_text())
        )


@pytest.mark.slow
def test_its_ledgers_read_the_same_and_roll_back(saved):
    ledgers = json.loads((PLACE / "ledgers.json").read_text())
    for task in TASKS:
        assert holds(saved.json("log", "--task", task), ledgers[task]), task
    saved("run", "--task", "running", "--", "touch", PLACE / "running/later")
    for task in TASKS:
        items = ["--item", "1-999"] if task == "running" else ["all"]
        state = saved.json("rollback", *items, "--task", task)
        # The files were saved as root's, and only root can give them back their owner.
        expect = 0 if os.geteuid() == 0 else None
        saved("confirm", state["rollback"], "--plan", state["plan"], "--by", "sam", expect=expect)
        files = {
            name: content.decode()
            for name, (_, content) in tree(PLACE / task).items()
            if content is not None
        }
        assert files == ORIGINAL, task
    if SHOP.exists():
        saved("gc")
        saved.rollback("all", "--task", "rows")
        with closing(sqlite3.connect(SHOP)) as shop:
            assert shop.execute("SELECT * FROM orders").fetchall() == ORDERS
