"""A database that cannot be read when its step ends is compared later."""

from contextlib import asynccontextmanager

import asyncpg
import pytest

from backout.compensations.files import database_files
from backout.compensations.sqlite import live
from tests.databases.test_sqlite_steps import ALL, TABLE, rows, sql
from tests.databases.test_steps import WIPE, kinds, registered, shop, users  # noqa: F401
from tests.support.trees import changes, results, undo


def cut_off(postgres):
    """A command after which Backout cannot connect. It is its step's first, manual change."""
    statement = f"ALTER DATABASE {postgres.name} CONNECTION LIMIT 0"
    return f"psql \"$DATABASE_URL\" -qc '{statement}'"


def let_in(postgres):
    postgres.server.admin.sql(f"ALTER DATABASE {postgres.name} CONNECTION LIMIT -1")


@asynccontextmanager
async def connected(postgres):
    connection = await asyncpg.connect(postgres.url)
    try:
        yield connection
    finally:
        await connection.close()


def confirmed(backout, *command):
    asked = backout.json(*command)
    return backout.json("confirm", asked["rollback"], "--plan", asked["plan"])


def test_a_drop_is_undone_after_an_outage_a_gc_and_a_restart_without_the_password(
    own_backout, postgres
):
    given = registered(own_backout, postgres)
    given.sh(f'psql "$DATABASE_URL" -qc "DROP TABLE users"; {cut_off(postgres)}')
    assert "kept its copy from before" in given("diff").stdout
    assert kinds(given) == [["manual", "manual"]]
    let_in(postgres)
    # Nothing but the placeholder holds the copy now.
    given("db", "remove")
    given.kill("worker")
    own_backout("gc")
    assert own_backout.json("undo")["unticked"] == []

    shown = " ".join(given("undo").stdout.split())
    assert "A database is left as it is" in shown and "may hold later writes" in shown
    assert "--item 1.2" in shown
    confirmed(given, "undo", "--item", "1.2")
    assert users(postgres) == ["1", "2"]
    assert postgres.password not in given.history_and_logs()


def test_the_next_step_compares_first_and_keeps_its_own_rows(shop, postgres):  # noqa: F811
    shop.sh(f"{WIPE}; {cut_off(postgres)}")
    shop.sh("true")
    let_in(postgres)
    shop.sh('psql "$DATABASE_URL" -qc "INSERT INTO users VALUES (3)"')
    shop.rollback("--item", "1.2")
    assert users(postgres) == ["1", "2", "3"]
    late = shop.changes()[1]
    assert late["doubtful"] and late["notes"][-1].endswith("such as those of step 2")


def test_a_step_that_changed_nothing_loses_its_placeholder(shop, postgres):  # noqa: F811
    admin = f"ALTER DATABASE {postgres.name} ALLOW_CONNECTIONS false"
    shop.using(ADMIN=postgres.server.admin.url).sh(f"psql \"$ADMIN\" -qc '{admin}'")
    assert "was not recorded" in shop("diff").stdout
    postgres.server.admin.sql(admin.replace("false", "true"))
    assert "was not recorded" not in shop("diff").stdout and kinds(shop) == [["manual"]]


def test_rows_over_the_limit_go_once_it_is_raised(shop, postgres):  # noqa: F811
    (settings := shop.home / "settings.toml").write_text("databases.max_mb = 0.1")
    shop.sh('psql "$DATABASE_URL" -qc "INSERT INTO users SELECT generate_series(3, 9000)"')
    assert "databases.max_mb" in shop.changes()[0]["notes"][0]
    settings.write_text("")
    shop.rollback("all")
    assert users(postgres) == ["1", "2"]


async def test_a_lock_that_outlasts_the_step(client, in_process, postgres, monkeypatch):
    monkeypatch.setattr("backout.compensations.postgres.watch.LOCK_SECONDS", 0.05)
    monkeypatch.setenv("DATABASE_URL", postgres.url)
    given = registered(in_process, postgres)
    try:
        task = await client.start(in_process.workspace)
        async with connected(postgres) as app:
            async with task.step("migrate"):
                postgres.sql("DELETE FROM users")
                await app.execute("BEGIN; LOCK users")
            assert await task.undo() is None
            assert "locked" in (await changes(task))[0].notes[0]
        assert results(await undo(task, "1.1")) == {"1.1": "ok"}
        assert users(postgres) == ["1", "2"]
    finally:
        given("db", "remove")


@pytest.mark.parametrize("then", [None, sql("INSERT INTO t VALUES (4, 4)")], ids=["undo", "step"])
async def test_a_locked_sqlite_database(client, in_process, monkeypatch, then):
    monkeypatch.setattr(database_files, "_PATIENCE_SECONDS", 0.05)
    in_process.outside(sql(TABLE))
    path, task = in_process.workspace / "app.db", await client.start(in_process.workspace)
    with live.connect(str(path)) as app:
        async with task.step("migrate"):
            app.call("execute", "PRAGMA journal_mode = MEMORY; DELETE FROM t; BEGIN EXCLUSIVE")
        assert await task.undo() is None
        assert "kept its copy" in (await changes(task))[0].notes[1]
    in_process("gc")
    if then:
        await task.shell(then)
    assert results(await undo(task, "1.1")) == {"1.1": "ok"}
    assert rows(path) == ALL + [(4, 4)] * bool(then)
    late = (await changes(task))[0]
    assert (late.label, late.doubtful) == ("changed database app.db (t: 3 rows deleted)", True)


def test_a_sqlite_database_that_outgrew_its_limit(backout):
    backout.outside(sql(TABLE))
    (settings := backout.home / "settings.toml").write_text("databases.max_mb = 0.1")
    backout.sh(sql("DELETE FROM t; INSERT INTO t VALUES (9, zeroblob(200000))"))
    assert kinds(backout) == [["manual"]]
    settings.write_text("")
    assert "-id=1, a=1" in backout("diff").stdout
    confirmed(backout, "undo", "--item", "1.1")
    assert rows(backout.workspace / "app.db") == ALL
