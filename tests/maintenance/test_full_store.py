"""A store that reaches its quota collects its garbage before it refuses a step."""

import os

import pytest

from backout import StepNotRun, connect
from backout.compensations.files.index import WorkspaceIndex
from backout.model.settings import FileSettings, StoreSettings
from backout.store.blobs import PendingBlobs
from backout.store.gc import Collector, Surroundings
from backout.store.store import Store
from backout.store.verify import verify
from tests.maintenance.conftest import MB
from tests.maintenance.test_gc_beside_steps import undo
from tests.support.copies import parts_of
from tests.support.team import within

pytestmark = pytest.mark.slow

QUOTA_MB = 8


@pytest.fixture
async def task(own_backout):
    own_backout.home.mkdir(0o700)
    (own_backout.home / "settings.toml").write_text(f"[store]\nquota_mb = {QUOTA_MB}\n")
    with within(own_backout):
        async with connect() as client:
            yield await client.start()


async def grow_a_log(task, workspace, size, steps):
    with (workspace / "dev.log").open("ab", buffering=0) as log:
        log.write(os.urandom(size))
        for _ in range(steps):
            log.write(b"a line\n")
            await task.shell("true")


@pytest.mark.parametrize("size", [MB, 2 * MB], ids=["in the database", "in files"])
async def test_a_log_that_grows_between_steps_refuses_no_step(own_backout, task, size):
    precious, content = own_backout.workspace / "precious", os.urandom(MB)
    precious.write_bytes(content)
    await task.shell("rm precious")
    await grow_a_log(task, own_backout.workspace, size, steps=2 * QUOTA_MB * MB // size)
    store = Store(own_backout.home)
    assert store.blobs.used_bytes() < (QUOTA_MB + 0.5) * MB
    assert await undo(await task.rollback("all")) == ["ok"]
    assert precious.read_bytes() == content
    assert [check.result for check in verify(store)] == ["ok"]


async def test_nor_does_it_while_a_server_runs_as_a_step(own_backout, task):
    log, first = own_backout.workspace / "dev.log", os.urandom(MB + MB // 2)
    log.write_bytes(first)
    async with task.step("the server") as number:
        await grow_a_log(task, own_backout.workspace, 1, steps=12)
    assert await undo(await task.rollback(items=[str(number)])) == ["ok"]
    assert log.read_bytes() == first


async def test_a_file_step_collects_too_and_what_undo_needs_never_goes(own_backout, task):
    await grow_a_log(task, own_backout.workspace, 2 * MB, steps=3)
    contents = {name: os.urandom(3 * MB) for name in ("one", "two")}
    for name, content in contents.items():
        (own_backout.workspace / name).write_bytes(content)
    await task.remove("one")
    with pytest.raises(StepNotRun, match=r"store\.quota_mb"):
        await task.remove("two")
    assert await undo(await task.rollback("all")) == ["ok"]
    assert {name: (own_backout.workspace / name).read_bytes() for name in contents} == contents


def test_copies_that_no_record_names_yet_are_no_garbage(tmp_path):
    store = Store(tmp_path)
    indexing = PendingBlobs(store.blobs)
    at_a_gate, being_indexed = store.blobs.put(b"state"), indexing.put(os.urandom(2 * MB))

    def collect():
        Collector(store, StoreSettings(), Surroundings(settled=0)).collect_garbage()
        return {ref for (ref,) in store.database.rows("SELECT ref FROM blobs")}

    whole = {being_indexed, *parts_of(store.blobs, being_indexed)}
    assert collect() == {at_a_gate, *whole}
    del indexing
    assert collect() == {at_a_gate}


def test_an_index_s_copies_are_remembered_only_while_something_may_ask(tmp_path):
    store = Store(tmp_path)
    indexing = PendingBlobs(store.blobs)
    collector = Collector(store, StoreSettings(), Surroundings(settled=0))
    ref = indexing.put(b"named by an index that the collector did not see")
    indexing.flush()
    del indexing
    collector.collect_garbage()
    assert store.blobs.get(ref).startswith(b"named")
    del collector
    assert store.blobs.indexed == {}


@pytest.mark.parametrize("closing", [False, True])
def test_each_open_step_keeps_its_own_before_state(tmp_path, closing):
    store, settings, file = Store(tmp_path / "home"), FileSettings(), tmp_path / "work/f"
    file.parent.mkdir()
    index = WorkspaceIndex(str(file.parent), store.blobs, lambda _needed: None)
    for version in range(1, 9):
        file.write_text("x" * version)
        index.mark(str(version), settings) if version in (1, 4) else index.warm(settings)
    expected = [index.since(ticket, settings) for ticket in "14"]
    around = Surroundings(is_closing=lambda _ticket: closing)
    Collector(store, StoreSettings(), around).collect_garbage()
    assert [index.since(ticket, settings) for ticket in "14"] == expected
    left = [size for (size,) in store.database.rows("SELECT size FROM blobs ORDER BY size")]
    assert left == (list(range(1, 9)) if closing else [1, 4, 8])
