"""gc in a worker that is at work. It is as harsh as it can be: the age limit is nothing."""

import asyncio
import os
from dataclasses import replace

import pytest

from backout import connect
from backout.engine.maintenance import GcRequest, collect
from backout.store.store import Store
from backout.store.verify import verify
from tests.maintenance.conftest import MB, sql, tasks_with_undo
from tests.support.terraform import offline, resources

pytestmark = pytest.mark.slow


@pytest.fixture
async def api(running):
    async with connect() as client:
        yield client


async def gc(product):
    return await asyncio.to_thread(collect, product.home, GcRequest(older_than_days=0))


async def undo(rollback):
    await rollback.confirm((await rollback.state()).plan, "ana")
    return [item.result for item in (await rollback.wait()).items if item.selected]


def indexed(product):
    query = "SELECT count(*) FROM files JOIN workspaces ON id = workspace WHERE root = ?"
    return sql(product.home, query, os.fsencode(product.workspace))[0][0]


async def test_an_undo_that_has_ended_is_no_work_under_way(running, api):
    (running.workspace / "a").write_text("before")
    task = await api.start()
    await task.write("a", "after")
    assert await undo(await task.rollback("all")) == ["ok"]
    await task.finish()
    assert (await gc(running)).notes == []


async def test_an_expired_change_says_so_and_its_file_is_left_alone(running, api):
    (running.workspace / "a").write_text("before")
    task = await api.start()
    await task.write("a", "after")
    await task.finish()
    await gc(running)

    assert [change.label for change in (await task.ledger()).changes()] == ["edited a"]
    assert "has expired" in running("diff").stdout
    rollback = await task.rollback("all")
    assert "has expired" in (await rollback.state()).items[0].forecast[0]
    assert await undo(rollback) == ["failed"]
    assert (running.workspace / "a").read_text() == "after"


async def test_a_waiting_rollback_keeps_its_finished_task(running, api):
    content = os.urandom(2 * MB)
    (running.workspace / "big").write_bytes(content)
    task = await api.start()
    await task.shell("rm big")
    await task.finish()
    rollback = await task.rollback("all")
    await rollback.state()
    kept = {each.name: each.why for each in (await gc(running)).kept}
    assert kept[task.id] == "it has a rollback that has not ended"
    assert await undo(rollback) == ["ok"]
    assert (running.workspace / "big").read_bytes() == content


async def test_an_open_step_keeps_its_before_state_and_its_neighbour(running, api):
    (running.workspace / "a").write_text("only the open step has a copy of this")
    task, neighbour = await api.start(), await api.start()
    async with task.step("slow"):
        (running.workspace / "a").unlink()
        await neighbour.write("b", "new")
        await neighbour.finish()
        await gc(running)
    assert await undo(await task.rollback("all")) == ["ok"]
    assert (running.workspace / "a").read_text() == "only the open step has a copy of this"
    assert (running.workspace / "b").exists()


async def test_a_workspace_whose_index_was_dropped_is_captured_afresh(running, api):
    (running.workspace / "folder").mkdir()
    for name in ("a", "folder/b"):
        (running.workspace / name).write_text(f"the first {name}")
    first = await api.start()
    await first.shell("true")
    await gc(running)
    assert indexed(running) == 3
    await first.finish()
    await gc(running)
    assert indexed(running) == 0

    second = await api.start()
    result = await second.shell("echo edited > folder/b")
    assert [change.label for change in result.changes] == ["edited folder/b"]
    assert await undo(await second.rollback("all")) == ["ok"]
    assert (running.workspace / "folder/b").read_text() == "the first folder/b"


async def test_a_terminated_task_and_its_terminated_rollback_are_not_live(running, api):
    task = await api.start()
    await task.write("a", "new")
    rollback = await task.rollback("all")
    await rollback.state()
    for workflow in (task.id, rollback.id):
        running.temporal("workflow", "terminate", "-w", workflow)
    await gc(running)
    assert task.id not in tasks_with_undo(running.home)


async def test_steps_that_store_again_what_gc_is_dropping_lose_nothing(running, api):
    contents = {"big": os.urandom(2 * MB), "small": os.urandom(100)}
    working = True

    async def collect_always():
        while working:
            await gc(running)

    collecting = asyncio.create_task(collect_always())
    try:
        for name, content in contents.items():
            (running.workspace / name).write_bytes(content)
        for _ in range(25):
            task = await api.start()
            await task.shell("rm big small")
            assert await undo(await task.rollback("all")) == ["ok", "ok"]
            assert {name: (running.workspace / name).read_bytes() for name in contents} == contents
            await task.finish()
    finally:
        working = False
        await collecting
    assert [check.result for check in verify(Store(running.home))] == ["ok"]


def test_terraform_needs_an_expired_tasks_configuration_and_a_plan_that_waits_at_a_gate(running):
    product = replace(running, env=offline(running.env))
    main, state = product.workspace / "main.tf", product.workspace / "terraform.tfstate"
    main.write_text('resource "terraform_data" "a" { input = "one" }\n')
    product.sh("terraform apply -auto-approve")
    product("finish")
    assert product.json("gc", "--older-than", "0")["tasks"]

    main.write_text('resource "terraform_data" "a" { input = "two" }\n')
    apply = ("terraform", "apply", "-auto-approve")
    product("run", "--", *apply)
    product("gc", "--older-than", "0")
    product.rollback("--item", "1")
    assert resources(state)["terraform_data.a"]["input"]["value"] == "one"

    with product.spawn("run", "--", *apply, "-destroy") as waiting:
        step = product.waiting_step()["step"]
        product("gc", "--older-than", "0")
        product("approve", step)
        waiting.communicate(timeout=120)
    assert resources(state) == {}
    assert "terraform_data.a" in product("diff", step).stdout
    assert "No diff" not in product("diff", step).stdout
    assert [check.result for check in verify(Store(product.home))] == ["ok"]
