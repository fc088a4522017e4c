"""Files that a program holds open, and SQLite databases that go back whole, as a tool's cache does.

They are judged by what the program then reads.
"""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from tests.support.trees import changes, confirm, plan, results, tree, undo

APP = """
import sqlite3, sys
database = sqlite3.connect(".cache.db", isolation_level=None)
for line in sys.stdin:
    print(database.execute(line).fetchall(), flush=True)
"""
DELETE = f"""{sys.executable} -c '
import sqlite3
with sqlite3.connect(".cache.db") as database: database.execute("DELETE FROM t WHERE n < 3")'"""


class App:
    def __init__(self, folder):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen([sys.executable, "-c", APP], cwd=folder, **pipes)

    def __call__(self, sql):
        print(sql, file=self.process.stdin, flush=True)
        return self.process.stdout.readline().strip()

    def end(self, how):
        if how == "killed":
            self.process.kill()
        self.process.communicate()


@pytest.fixture(params=["WAL", "DELETE"])
def app(request, here):
    app = App(here)
    app(f"PRAGMA journal_mode={request.param}")
    app("CREATE TABLE t (n)")
    app("INSERT INTO t VALUES (1), (2), (3)")
    yield app
    if app.process.returncode is None:
        app.end("killed")


def rows(here):
    with closing(sqlite3.connect(here / ".cache.db")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return [n for (n,) in database.execute("SELECT n FROM t ORDER BY n")]


@pytest.mark.parametrize("force", [[], ["1"]])
async def test_an_open_database_is_refused_naming_the_process(task, here, app, force):
    await task.shell(DELETE)
    assert len(await changes(task)) == 1
    (item,) = (await undo(task, "1", force=force)).items
    assert (item.result, item.manual_command) == ("failed", None)
    assert f"(process {app.process.pid}) has this database open" in item.detail
    app("INSERT INTO t VALUES (4)")
    app.end("closed")
    assert rows(here) == [3, 4]


@pytest.mark.parametrize("how", ["closed", "killed"])
async def test_its_rows_come_back_once_the_program_has_ended(task, here, app, how):
    await task.shell(DELETE)
    app.end(how)
    report = await undo(task)
    assert (results(report), rows(here)) == ({"1.1": "ok"}, [1, 2, 3])
    await undo(task, str(report.step))
    assert rows(here) == [3]


@pytest.mark.parametrize("how", ["closed", "killed"])
async def test_a_later_commit_is_a_conflict_and_force_can_be_undone(task, here, app, how):
    await task.shell(DELETE)
    app("INSERT INTO t VALUES (4)")
    app.end(how)
    theirs = tree(here)
    assert (results(await undo(task)), tree(here)) == ({"1.1": "failed"}, theirs)
    report = await undo(task, "1", force=["1"])
    assert rows(here) == [1, 2, 3]
    await undo(task, str(report.step))
    assert rows(here) == [3, 4]


@pytest.mark.parametrize("app", ["WAL"], indirect=True)
async def test_commits_that_are_only_in_the_log_are_not_overlooked(task, here, app):
    app.end("closed")
    await task.shell(DELETE)
    later = App(here)
    later("INSERT INTO t VALUES (4)")
    later.end("killed")
    assert (results(await undo(task)), rows(here)) == ({"1.1": "failed"}, [3, 4])


@pytest.mark.parametrize("step", ["echo 1 > d/log", "echo 1 >> d/old", "mv d e"])
async def test_a_file_that_is_opened_for_writing_after_the_plan_stays(task, here, in_process, step):
    in_process.outside("mkdir d; touch d/old")
    await task.shell(step)
    rollback, state = await plan(task)
    path = max(here.glob("*/*"), key=lambda each: each.stat().st_size)
    with path.open("a") as log:
        (item,) = (await confirm(rollback, state)).items
        log.write("later\n")
    assert item.result == "failed" and f"(process {os.getpid()})" in item.detail
    assert path.read_text().endswith("later\n")


async def test_a_reader_does_not_stop_an_undo(task, here):
    await task.write("a", "1\n")
    with (here / "a").open():
        assert results(await undo(task)) == {"1.1": "ok"}
    assert tree(here) == {}


@pytest.mark.parametrize("command", ["mv .cache.db old.db", "mkdir old; mv .cache.db* old"])
async def test_a_database_never_goes_back_under_another_ones_log(task, here, app, command):
    app.end("closed" if command.endswith(".db") else "killed")
    await task.shell(command)
    other = App(here)
    other("PRAGMA journal_mode=WAL")
    other("CREATE TABLE t AS SELECT 7 AS n")
    other.end("killed")
    theirs = tree(here)
    report = await undo(task, "1", force=["1"])
    assert any("Another SQLite database" in item.detail for item in report.items)
    assert tree(here) == theirs
