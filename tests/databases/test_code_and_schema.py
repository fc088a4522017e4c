"""A step's files stay for as long as its schema change does."""

import sys

import pytest

from backout.model.text import command_line
from tests.databases.test_keeping_theirs import SHOP, Shop
from tests.support.trees import changes, confirm, plan, undo

PRICE = "ALTER TABLE users ADD price int;"


class Project(Shop):
    async def migrate(self, script):
        """After a step that wrote the migration. Returns the database's item, and the others."""
        await self.task.shell("echo new > migrations/2.py; echo new > notes.txt")
        code = "import sqlite3, sys; sqlite3.connect('shop.db').executescript(sys.argv[1])"
        run = command_line([sys.executable, "-c", code, script])
        await self.task.shell(f"echo new > app.py; {run}; echo new > views.py")
        found = await changes(self.task)
        (own,) = (each.item for each in found if each.kind == "sqlite:database")
        return own, [each.item for each in found if each.kind == "file"]

    @property
    def files(self):
        root = self.path.parent
        return sorted(each.name for each in (*root.rglob("*.py"), *root.glob("*.txt")))


@pytest.fixture
async def project(client, in_process):
    made = Project(None, in_process.workspace / "shop.db")
    made.app(SHOP)
    (in_process.workspace / "migrations").mkdir()
    made.task = await client.start(in_process.workspace)
    return made


@pytest.mark.slow
async def test_files_are_held_while_the_schema_stays_and_go_once_it_has_gone(project):
    database, files = await project.migrate(PRICE + "DELETE FROM orders")
    project.app("UPDATE users SET price = 5")

    rollback, state = await plan(project.task, *files)
    warned = [each for each in state.items if "no longer fit the schema" in str(each.forecast)]
    assert [each.id.rpartition("/")[2] for each in warned] == ["2.py"]
    await rollback.cancel()
    await rollback.wait()

    for ways in ({}, {"keep_theirs": [database]}):
        rollback, state = await plan(project.task, database, *files, **ways)
        told = f"held back unless {database} can be undone, since the app may need it"
        assert sum(told in str(each.forecast) for each in state.items) == 3
        report = await confirm(rollback, state)
        assert report.failed and project.files == ["2.py", "app.py", "views.py"]
        files = [each.item for each in report.items if each.held and each.kind == "file"]

    assert not (await undo(project.task, *files, force=[database])).failed
    assert project.files == []


async def test_rows_that_stay_hold_no_file(project):
    database, files = await project.migrate(PRICE + "UPDATE users SET name = 'x'")
    project.app("UPDATE users SET name = 'theirs' WHERE id = 1")
    rollback, state = await plan(project.task, *files, keep_theirs=[database])
    assert "held back unless" not in str(state.items)
    await confirm(rollback, state)
    assert (project.files, project.rows[0]) == ([], [(1, "theirs"), (2, "Bob"), (3, "Cy")])


@pytest.mark.parametrize("keep_theirs", [False, True])
async def test_a_copy_stays_while_the_rows_cannot_go_back(project, keep_theirs):
    code = "import sqlite3; sqlite3.connect('shop.db').executescript('UPDATE users SET name = 1')"
    fix = command_line([sys.executable, "-c", code])
    deep = "backups/2026/12/shop.gz"
    copies = f"cp shop.db shop.db.bak; mkdir -p backups/2026/12; gzip < shop.db > {deep}"
    await project.task.shell(f"{copies}; echo new > notes.txt; {fix}")
    project.app("UPDATE users SET name = 'theirs' WHERE id = 1")
    found = await changes(project.task)
    keeping = [each.item for each in found if keep_theirs and each.is_of_a_database]
    await confirm(*await plan(project.task, *(each.item for each in found), keep_theirs=keeping))
    assert project.files == [] and project.rows[0][1] == (2, "Bob" if keep_theirs else "1")
    assert project.path.with_name("shop.db.bak").exists()
    assert (project.path.parent / deep).exists()
