"""A SQLite database in real steps: whose rows they are, and rows beside changes to the file."""

import shlex
import sqlite3
import sys
from contextlib import closing

import pytest

from backout import StepFailed
from backout.compensations.sqlite import live
from tests.support.trees import changes, confirm, plan, results, undo

CLIENT = "import sqlite3, sys; sqlite3.connect('app.db').executescript(sys.argv[1])"
TABLE = "CREATE TABLE t (id INTEGER PRIMARY KEY, a); INSERT INTO t VALUES (1, 1), (2, 2), (3, 3);"
ALL = [(1, 1), (2, 2), (3, 3)]


def sql(script):
    """A command that does not name the database."""
    return shlex.join([sys.executable, "-c", CLIENT, script])


def rows(path):
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return database.execute("SELECT * FROM t ORDER BY 1").fetchall()


@pytest.fixture
def here(in_process):
    return in_process.workspace


@pytest.fixture
async def task(client, here):
    return await client.start(here)


@pytest.fixture(params=["WAL", "DELETE"])
def app(request, here):
    (here / "app.db").touch()
    with live.connect(str(here / "app.db")) as connection:
        connection.call("execute", f"PRAGMA journal_mode = {request.param}; {TABLE}")
        yield connection


async def test_only_an_app_that_writes_meanwhile_unticks_the_rows(task, here, app, in_process):
    in_process.outside("git init -q; echo '*.db*' > .gitignore; echo '*.tmp' >> .gitignore")
    await task.shell(f"{sql('DELETE FROM t WHERE id = 1')}; touch a.tmp b.tmp")
    async with task.step("migrate"):
        app.execute("INSERT INTO t VALUES (4, 4)")
    first, second = (each for each in await changes(task) if each.kind == "sqlite:database")
    assert (first.label, first.doubtful, first.fold) == (
        "changed database app.db (t: 1 row deleted)",
        False,
        "",
    )
    assert second.doubtful and "was writing while the step ran" in second.notes[-1]


@pytest.mark.parametrize("app", ["WAL"], indirect=True)
async def test_a_limit_on_its_path_catches_a_write_to_its_log(client, here, app):
    (here / ".backout.yaml").write_text("block: [app.db]")
    task = await client.start(here)
    with pytest.raises(StepFailed, match=r"app\.db is blocked"):
        await task.shell(sql("DELETE FROM t"))


@pytest.mark.parametrize("app", ["WAL"], indirect=True)
@pytest.mark.parametrize("command", ["rm app.db*", "rm app.db", None])
async def test_a_deleted_one_comes_back_with_the_rows_in_its_log(task, here, app, command):
    app.call("config", 1006, 1)  # SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE
    app.call("close")
    await (task.shell(command) if command else task.remove("app.db"))
    assert (results(await undo(task)), rows(here / "app.db")) == ({"1.1": "ok"}, ALL)


@pytest.mark.parametrize("mode", ["WAL", "DELETE"])
async def test_one_that_was_made_and_then_changed_goes_and_comes_back(task, here, mode):
    await task.shell(sql(f"PRAGMA journal_mode = {mode}; {TABLE}"))
    await task.shell(sql("DELETE FROM t WHERE id = 1; ALTER TABLE t ADD b"))
    await task.shell(sql("UPDATE t SET b = 7; ALTER TABLE t DROP a"))
    report = await undo(task)
    assert (set(results(report).values()), list(here.iterdir())) == ({"ok"}, [])
    assert set(results(await undo(task, str(report.step))).values()) == {"ok"}
    assert rows(here / "app.db") == [(2, 7), (3, 7)]


async def test_later_rows_keep_one_that_the_task_made(task, here, in_process):
    await task.shell(sql(TABLE))
    await task.shell(sql("DELETE FROM t WHERE id = 1"))
    in_process.outside(sql("INSERT INTO t VALUES (4, 4)"))
    report = await undo(task, f"path:{here / 'app.db'}")
    assert results(report) == {"2.1": "ok", "1.1": "failed"}
    assert rows(here / "app.db") == [*ALL, (4, 4)]


@pytest.mark.parametrize(
    "steps",
    [
        [sql("DELETE FROM t"), "rm app.db"],
        [sql("DELETE FROM t"), "mv app.db old.db"],
        [f"{sql('DELETE FROM t')}; mv app.db old.db"],
        [f"rm app.db; {sql('CREATE TABLE t (id INTEGER PRIMARY KEY, a)')}; chmod 600 app.db"],
        ["chmod 600 app.db", sql("DELETE FROM t")],
        ["rm app.db", sql(TABLE), sql("DELETE FROM t")],
    ],
    ids=["deleted", "moved", "moved in the step", "reset", "its mode", "made anew"],
)
async def test_rows_and_the_file_go_back_in_one_rollback(task, here, in_process, steps):
    in_process.outside(sql(TABLE))
    mode = (here / "app.db").stat().st_mode
    for step in steps:
        await task.shell(step)
    rollback, state = await plan(task)
    assert [each.forecast for each in state.items if each.trouble] == []
    report = await confirm(rollback, state)
    assert set(results(report).values()) == {"ok"}, [each.detail for each in report.items]
    assert [(each.name, each.stat().st_mode) for each in here.iterdir()] == [("app.db", mode)]
    assert rows(here / "app.db") == ALL
