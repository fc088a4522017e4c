"""A whole rollback of a SQLite database, through the worker and the commands."""

import sqlite3
from contextlib import closing

import pytest

from tests.databases.test_steps import lite  # noqa: F401


@pytest.mark.slow
def test_three_steps_go_back_in_one_transaction_that_can_be_redone(lite):  # noqa: F811
    path = lite.workspace / "app.db"

    def rows():
        with closing(sqlite3.connect(path)) as database:
            return database.execute("SELECT * FROM people").fetchall()

    def commits():
        return int.from_bytes(path.read_bytes()[24:28])

    table = "CREATE TABLE people (id INTEGER PRIMARY KEY, mail TEXT NOT NULL, n)"
    lite.outside(f"sqlite3 app.db \"{table}; INSERT INTO people VALUES (1,'zoe',1), (2,'yan',2)\"")
    lite.sh("sqlite3 app.db 'UPDATE people SET n = 9'; touch notes")
    lite.sh("sqlite3 app.db 'DELETE FROM people WHERE id = 1'")
    lite.sh("sqlite3 app.db 'ALTER TABLE people DROP mail'")
    lite.outside("sqlite3 app.db 'INSERT INTO people VALUES (3, 3)'")
    assert "zoe" in lite("diff", "2.1").stdout
    earlier, report = commits(), lite.rollback("all")
    assert rows() == [(1, "zoe", 1), (2, "yan", 2), (3, None, 3)]
    assert commits() == earlier + 1 and not (lite.workspace / "notes").exists()
    assert "SET NOT NULL" in str(report)
    assert "zoe" not in lite.history_and_logs(report["rollback"])
    lite.rollback("--item", "4")
    assert rows() == [(2, 9), (3, 3)]
