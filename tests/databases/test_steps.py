"""Steps around databases: what is recorded, what waits, and what is listed by hand."""

import os
import sqlite3
import sys
from contextlib import closing

import pytest

from tests.agents.driver import Conversation, denial, install
from tests.databases.shops import ENV_FILE
from tests.support.isolation import eventually, free_port

WIPE = 'psql "$DATABASE_URL" -qc "DELETE FROM users"'
USERS = "CREATE TABLE users (id int PRIMARY KEY); INSERT INTO users VALUES (1), (2)"


def registered(backout, postgres):
    postgres.sql(USERS)
    given = backout.using(postgres.bin.parent, DATABASE_URL=postgres.url)
    given("db", "add")
    return given


@pytest.fixture
def shop(backout, postgres):
    yield (given := registered(backout, postgres))
    given("db", "remove")


def users(postgres):
    return postgres.sql("SELECT id FROM users ORDER BY id").split()


def kinds(backout):
    return [[each["kind"] for each in step["changes"]] for step in backout.json("log")["steps"]]


def gate(backout, script):
    """Why the step waits. It is then denied."""
    step = backout.spawn("run", "--", "bash", "-ec", script)
    try:
        backout("deny", backout.waiting_step()["step"])
        return step.communicate(timeout=60)[1]
    finally:
        step.kill()


def test_a_wipe_neither_waits_nor_is_manual_and_the_approver_gives_the_url(shop, backout, postgres):
    shop.sh(WIPE)
    assert kinds(shop) == [["postgres:database"]] and users(postgres) == []
    postgres.sql("INSERT INTO users VALUES (3)")
    assert "DATABASE_URL does not lead to" in str(backout.rollback("all", expect=1))
    shop.rollback("all")
    assert users(postgres) == ["1", "2", "3"]
    assert postgres.password not in shop.history_and_logs()
    for path in shop.home.rglob("*"):
        assert not path.is_file() or postgres.password.encode() not in path.read_bytes(), path


def test_a_wipe_of_another_database_or_of_one_with_no_copy_waits(shop, postgres, postgres_server):
    with postgres_server.database() as other:
        why = gate(shop.using(DATABASE_URL=other.url), WIPE)
    assert "discards data" in why and "backout db add --env DATABASE_URL" in why
    (shop.home / "settings.toml").write_text("databases.max_mb = 0.001")
    postgres.sql("INSERT INTO users VALUES (3)")
    assert "databases.max_mb" in gate(shop, WIPE)
    assert users(postgres) == ["1", "2", "3"]


def test_a_step_that_points_env_elsewhere_is_still_recorded(shop, backout, postgres):
    (shop.workspace / ".env").write_text(f"{ENV_FILE}DATABASE_URL={postgres.url}\n")
    elsewhere = f"postgres://a@127.0.0.1:{free_port()}/b"
    script = f". ./.env; {WIPE}; echo DATABASE_URL={elsewhere} > .env"
    backout.using(postgres.bin.parent).sh(script)
    assert sorted(*kinds(shop)) == ["file", "postgres:database"]


def test_a_database_that_cannot_be_reached_is_listed_once_for_each_outage(shop, postgres):
    for allowed in (False, False, True, False):
        postgres.server.admin.sql(f"ALTER DATABASE {postgres.name} ALLOW_CONNECTIONS {allowed}")
        shop.sh("true")
    assert kinds(shop) == [["manual"], [], [], ["manual"]]
    assert shop.json("log")["steps"][1]["detail"] == f"database {postgres.name} was not recorded"


def test_overlapping_steps_do_not_claim_each_others_rows_unmarked(shop, tmp_path):
    began, may_end = tmp_path / "began", tmp_path / "may-end"
    slow = shop.spawn(
        "run", "sh", "-c", f"touch {began}; until [ -e {may_end} ]; do sleep .1; done"
    )
    try:
        eventually(began.exists)
        shop.sh(WIPE)
    finally:
        may_end.touch()
        slow.communicate()
    found = [each for each in shop.changes() if each["kind"] == "postgres:database"]
    assert [each["doubtful"] for each in found] == [True, True]


def test_a_step_outlives_its_worker(own_backout, postgres):
    given = registered(own_backout, postgres)
    given.sh(f"{WIPE}; kill -9 {given.json('status')['pids']['worker']}")
    assert kinds(given) == [["postgres:database"]]


async def test_an_executed_step_is_recorded_and_an_edit_never_connects(
    shop, client, postgres, monkeypatch
):
    monkeypatch.setenv("PATH", f"{postgres.bin}:{os.environ['PATH']}")
    monkeypatch.setenv("DATABASE_URL", postgres.url)
    task = await client.start(shop.workspace, "Wipe")
    await task.shell(WIPE)
    postgres.server.admin.sql(f"ALTER DATABASE {postgres.name} ALLOW_CONNECTIONS false")
    await task.write("a.txt", "a")
    assert kinds(shop) == [["postgres:database"], ["file"]]


def test_an_agents_command_and_mcp_call_are_recorded(shop, postgres):
    install(shop, "claude-code")
    agent = Conversation(shop, "claude-code").started()
    agent.sh('psql "$DATABASE_URL" -c "DELETE FROM users WHERE id = 1"')
    sql = "TRUNCATE users"
    call = agent.begin({"connection_string": postgres.url, "sql": sql}, "mcp__db__execute")
    postgres.sql(sql)
    agent.end(call)
    assert kinds(shop) == [["postgres:database"]] * 2
    assert denial(agent.send("before", **agent.call("backout db remove")))
    agent.undo("all")
    assert users(postgres) == ["1", "2"]


@pytest.fixture
def lite(backout, tmp_path):
    """A workspace with `app.db`, and a `sqlite3` that runs its second argument."""
    program = tmp_path / "tools/bin/sqlite3"
    program.parent.mkdir(parents=True)
    code = "import sqlite3, sys; sqlite3.connect(sys.argv[1]).executescript(sys.argv[2])"
    program.write_text(f"#!{sys.executable} -IS\n{code}")
    program.chmod(0o755)
    with closing(sqlite3.connect(backout.workspace / "app.db")) as database:
        database.executescript(USERS)
    return backout.using(tmp_path / "tools")


def test_a_wipe_of_a_sqlite_file_waits_only_if_it_has_no_copy(lite):
    lite.outside("mkdir .cache; cp app.db .cache; ln -s .cache/app.db link.db")
    lite.sh("sqlite3 app.db 'DELETE FROM users'")
    assert kinds(lite) == [["sqlite:database"]]
    assert "does not copy" in gate(lite, "sqlite3 link.db 'DROP TABLE users'")
    (lite.home / "settings.toml").write_text("files.max_file_mb = 0.001\ndatabases.max_mb = 0.001")
    assert "too large" in gate(lite, "sqlite3 app.db 'DROP TABLE users'")


def test_a_step_that_skipped_its_gate_does_not_run_if_its_copy_then_fails(lite):
    """It waits behind another gate, and meanwhile the database outgrows the limit."""
    step = lite.spawn("run", "--irreversible", "mail", "sqlite3", "app.db", "DROP TABLE users")
    try:
        number = lite.waiting_step()["step"]
        (lite.home / "settings.toml").write_text(
            "files.max_file_mb = 1e-3\ndatabases.max_mb = 1e-3"
        )
        lite("approve", number)
        error = step.communicate(timeout=60)[1]
    finally:
        step.kill()
    assert step.returncode == 125 and "app.db is too large" in error
    with closing(sqlite3.connect(lite.workspace / "app.db")) as database:
        assert database.execute("SELECT count(*) FROM users").fetchone() == (2,)
