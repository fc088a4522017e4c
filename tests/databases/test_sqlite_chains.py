"""Steps on a database's file and on its rows, in any order, go back as their plan says."""

# ruff: noqa: F811

import os
import random
import subprocess
import sys

import pytest

from tests.databases.test_sqlite_steps import ALL, TABLE, here, rows, sql, task  # noqa: F401
from tests.support.trees import confirm, plan, results, undo

SEEDS = range(*map(int, os.environ.get("CHAIN_SEEDS", "3 13 9").split()))


def on(name, script):
    return sql(script).replace("app.db", name)


def files(folder):
    return sorted(str(each.relative_to(folder)) for each in folder.rglob("*"))


async def cleanly(task, *items):
    rollback, state = await plan(task, *items)
    said = [(each.item, each.label, each.reverse, each.forecast) for each in state.items]
    print(*said, sep="\n")
    assert not any(each.trouble for each in state.items)
    report = await confirm(rollback, state)
    assert set(results(report).values()) == {"ok"}, (said, [e.detail for e in report.items])
    return report, str(said)


def chain(seed):
    """Whether the database is there before the task, and the task's commands."""
    dice = random.Random(seed)
    create = f"PRAGMA journal_mode = {dice.choice(['WAL', 'DELETE'])}; {TABLE}"
    there = dice.random() < 0.5
    name, steps = "app.db" if there else None, []
    for n in range(10, dice.randint(14, 17)):
        if name is None:
            steps.append(on(name := "app.db", create))
            continue
        folder = os.path.dirname(name)
        moved = f"m{n}/{os.path.basename(name)}"
        command, name = dice.choice(
            [
                (on(name, f"INSERT INTO t (id, a) VALUES ({n}, {n})"), name),
                (on(name, f"UPDATE t SET a = {n}"), name),
                (on(name, "DELETE FROM t"), name),
                (on(name, f"ALTER TABLE t ADD c{n}"), name),
                (on(name, f"CREATE TABLE u{n} (x); INSERT INTO u{n} VALUES (1); VACUUM"), name),
                (f"chmod 6{n % 8}0 {name}", name),
                (f"rm {name}", None),
                (f"rm {name}; {on(name, f'{create} UPDATE t SET a = -{n}')}", name),
                (f"mv {name} {n}.db", f"{n}.db"),
                (f"{on(name, f'UPDATE t SET a = {n}')}; mv {name} {n}.db", f"{n}.db"),
                (f"cp {name} {n}.db", f"{n}.db") if folder else (f"cp {name} {n}.bak", name),
                (f"mv {folder} m{n}" if folder else f"mkdir m{n}; mv {name} m{n}", moved),
            ]
        )
        steps.append(command)
    return create if there else None, steps


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
async def test_a_random_chain_goes_back_and_is_redone(task, here, in_process, seed):
    create, steps = chain(seed)
    print(*steps, sep="\n")
    if create:
        in_process.outside(sql(create))
    for step in steps:
        await task.shell(step)
    left = {each: rows(here / each) for each in files(here) if each.endswith(".db")}
    report, _ = await cleanly(task)
    assert files(here) == ["app.db"] * bool(create)
    assert not create or rows(here / "app.db") == ALL
    await cleanly(task, str(report.step))
    assert {each: rows(here / each) for each in files(here) if each.endswith(".db")} == left


async def test_one_that_was_made_changed_and_moved_is_deleted(task, here):
    for step in (sql(TABLE), sql("ALTER TABLE t ADD b"), "mv app.db b.db"):
        await task.shell(step)
    await task.shell(on("b.db", "DELETE FROM t"))
    _, said = await cleanly(task)
    assert files(here) == [] and "changed after the move" not in said


@pytest.mark.parametrize("apart", [False, True])
@pytest.mark.parametrize(
    "step", ["rm app.db", f"{on('new', TABLE)}; mv new app.db"], ids=["rm", "mv"]
)
async def test_one_that_an_undo_brought_back_merges(task, here, in_process, step, apart):
    in_process.outside(sql(TABLE))
    await task.shell(sql("DELETE FROM t"))
    in_process.outside(sql("INSERT INTO t VALUES (5, 5)"))
    await task.shell(step)
    if apart:
        await cleanly(task, "2")
    await cleanly(task)
    assert rows(here / "app.db") == [*ALL, (5, 5)]


async def test_a_later_commit_to_a_leftover_log_is_named(task, here, in_process):
    in_process.outside(sql(f"PRAGMA journal_mode = WAL; {TABLE}"))
    app = (
        "import os, sqlite3; c = sqlite3.connect('app.db', isolation_level=None)\n"
        "for n in 4, 5: c.execute('INSERT INTO t VALUES (?, 4)', [n]); print(flush=True); input()\n"
        "os._exit(0)"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", app], cwd=here, **pipes) as process:
        process.stdout.readline()
        await task.shell("rm app.db")
        process.communicate(b"\n\n", 30)
    (item,) = (await undo(task, "1.1")).items
    assert "leftover app.db-wal" in item.detail and "discards what was committed" in item.detail
    assert results(await undo(task, "1.1", force=["1.1"])) == {"1.1": "ok"}
    assert rows(here / "app.db") == [*ALL, (4, 4)]


async def test_later_rows_that_stay_are_not_said_to_depend_on_it(task, here, in_process):
    in_process.outside(sql(f"{TABLE} ALTER TABLE t ADD phone DEFAULT 7"))
    await task.shell(sql("ALTER TABLE t DROP phone"))
    await task.shell(sql("UPDATE t SET a = 0"))
    assert "depend" not in (await cleanly(task, "1.1"))[1]
    assert rows(here / "app.db") == [(1, 0, 7), (2, 0, 7), (3, 0, 7)]
