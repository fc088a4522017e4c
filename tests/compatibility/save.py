"""Saves what later versions must keep working with. Never change a saved file.

`python -m tests.compatibility.save names RELEASE` saves the public names. Run it for each release.
`python -m tests.compatibility.save N` saves a home of format N, with its histories. Run it for each
release that changes a stored format or a workflow.
"""

import asyncio
import json
import os
import shutil
import sqlite3
import sys
import tarfile
from contextlib import closing
from pathlib import Path

from backout import StepNotRun, connect
from backout.connection.session import stop_services
from tests.compatibility.names import current
from tests.support.tools import need
from tests.support.trees import confirm, plan, undo

# Records hold absolute paths, so the tests unpack it at the same place.
PLACE = Path("/tmp/backout-saved-home")
SAVED = Path(__file__).parent / "saved"
ORIGINAL = {"edited": "one\ntwo\n", "folder/deleted": "gone\n"}
TASKS = ("running", "finished", "aborted", "long")
SHOP = PLACE / "rows/shop.db"
"""From format 2 on. It is large enough to be stored in parts."""
ORDERS = [(number, f"{number:0500}", number % 7) for number in range(1, 3001)]


async def at_gate(task):
    while not (waiting := [s.step for s in (await task.ledger()).steps if s.state == "waiting"]):
        await asyncio.sleep(0.1)
    return waiting[0]


async def fill(client):
    for name in TASKS:
        for path, content in ORIGINAL.items():
            (PLACE / name / path).parent.mkdir(parents=True, exist_ok=True)
            (PLACE / name / path).write_text(content)

    running = await client.start(PLACE / "running", "Still running", id="running", owner="sam")
    running.begin_turn("change things")
    await running.edit("edited", "two", "2")
    await running.shell("rm -r folder; touch made{1..30}; ln -s edited link")
    for answer in (running.approve, running.deny):
        gated = asyncio.create_task(running.shell("true", irreversible="sends mail"))
        await answer(await at_gate(running), "sam")
        await asyncio.gather(gated, return_exceptions=True)
        assert isinstance(gated.exception(), StepNotRun) == (answer == running.deny)
    await running.keep("1")
    await running.widen("more/**", by="sam")
    await running.quality("block", "tests fail", "ci")
    await (await running.rollback("all")).wait()
    await running.force_pass("sam", "known flake")
    await (await running.rollback()).cancel("sam")

    finished = await client.start(
        PLACE / "finished", id="finished", evidence="true", check_after_rollback="true"
    )
    await finished.write("new/file", "1\n")
    await finished.remove("folder")
    await finished.finish()
    rollback, state = await plan(finished, "2")
    state = await rollback.select(["1"])
    await client._session.temporal.get_workflow_handle(rollback.id).signal("nonsense")
    await undo(finished, str((await confirm(rollback, state)).step))

    failing = [
        {"write": {"path": "edited", "content": "x"}},
        {"shell": "exit 1"},
        {"shell": "true"},
    ]
    many = [{"write": {"path": f"f{n}", "content": str(n)}} for n in range(200)]
    for name, steps in (("aborted", failing), ("long", many)):
        await (
            await client.submit({"workspace": str(PLACE / name), "steps": steps}, id=name)
        ).wait()

    SHOP.parent.mkdir()
    with closing(sqlite3.connect(SHOP)) as shop, shop:
        shop.execute("CREATE TABLE orders (id INTEGER PRIMARY KEY, note TEXT, quantity INTEGER)")
        shop.executemany("INSERT INTO orders VALUES (?, ?, ?)", ORDERS)
    rows = await client.start(SHOP.parent, id="rows")
    for sql in ("DELETE FROM orders WHERE id > 10", "ALTER TABLE orders DROP COLUMN quantity"):
        async with rows.step("change the shop"):
            with closing(sqlite3.connect(SHOP)) as shop, shop:
                shop.execute(sql)


async def record():
    async with connect(PLACE / "home") as client:
        await fill(client)
        await asyncio.sleep(3)
        (PLACE / "histories").mkdir()
        temporal = client._session.temporal
        async for run in temporal.list_workflows():
            history = await temporal.get_workflow_handle(run.id, run_id=run.run_id).fetch_history()
            (PLACE / "histories" / f"{run.id} {run.run_id}.json").write_text(history.to_json())
        ledgers = {
            name: (await client.task(name).ledger()).model_dump(mode="json") for name in TASKS
        }
        (PLACE / "ledgers.json").write_text(json.dumps(ledgers))


def without_what_ran(member):
    transient = (
        member.name.endswith((".log", ".lock", ".sock", "server.json", "temporal.json"))
        or "shims" in member.name
    )
    return None if transient else member


def save_names(release):
    lines = current()
    with (SAVED / f"names-{release}.txt").open("x") as saved:
        print(*lines, sep="\n", file=saved)


def save_home(number):
    shutil.rmtree(PLACE, ignore_errors=True)
    (PLACE / "bin").mkdir(parents=True)
    (PLACE / "bin/temporal").symlink_to(need("temporal") / "bin/temporal")
    os.environ.clear()
    os.environ.update(PATH=f"{PLACE}/bin:/usr/bin:/bin", HOME=str(PLACE))
    try:
        asyncio.run(record())
    finally:
        stop_services(PLACE / "home")
    SAVED.mkdir(exist_ok=True)
    with tarfile.open(SAVED / f"format-{number}.tar.xz", "x:xz") as archive:
        for name in ("home", "histories", "ledgers.json", "rows", *TASKS):
            archive.add(PLACE / name, name, filter=without_what_ran)
    shutil.rmtree(PLACE)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["names", release]:
            save_names(release)
        case [number] if number.isdigit():
            save_home(number)
        case _:
            sys.exit(__doc__)
