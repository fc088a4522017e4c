"""An undo on a real PostgreSQL beside later writes, other sessions and failures."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import count

import pytest

from backout.compensations.postgres import undo_database, undo_locks, undo_transaction
from backout.compensations.postgres.link import Link, Unreachable, connect
from backout.compensations.shared.waiting import PROGRESS, Progress
from backout.model.errors import (
    BackoutError,
    Conflict,
    DependencyError,
    FirmConflict,
    LeftForNow,
    PartlyUndone,
    RowConflict,
    TargetUnavailable,
)
from tests.databases.postgres_undoing import SHOP, Undoable
from tests.support.isolation import eventually

NAMES = "SELECT string_agg(name, ',' ORDER BY id) FROM users"


class Killed(BaseException):
    pass


def kill(*_):
    raise Killed


@pytest.fixture
def db(postgres, tmp_path):
    postgres.sql(SHOP)
    return Undoable(postgres, tmp_path)


def drop(db):
    return db.step(f"DROP DATABASE {db.database.name}", db.database.server.admin)


def exists(db):
    query = f"SELECT count(*) FROM pg_database WHERE datname = '{db.database.name}'"
    return db.database.server.admin.sql(query) == "1"


def test_a_later_row_with_an_old_key_is_a_conflict_with_two_ways_on(db):
    changes = db.step("TRUNCATE users RESTART IDENTITY CASCADE")
    db.sql("INSERT INTO users (email, name) VALUES ('c@x', 'cy')")
    with pytest.raises(RowConflict, match="users: 1 row whose key a later row has"):
        db.undo(changes)
    assert db.check(changes, keep=True).left == "users: 1 row; orders: 1 row"
    db.undo(changes, keep=True)
    assert (db.sql(NAMES), db.sql("SELECT n FROM orders")) == ("cy,bob", "20")
    kept = db.dump()
    redo = db.undo(changes, force=True)
    assert (db.sql(NAMES), db.sql("SELECT sum(n) FROM orders")) == ("ann,bob", "30")
    db.undo(redo)
    assert db.dump() == kept


def test_keeping_theirs_spares_the_tables_and_columns_that_hold_it(db):
    before = db.dump()
    changes = db.step(
        """CREATE TYPE mood AS ENUM ('sad', 'glad'); ALTER TABLE users ADD mood mood;
        CREATE TABLE tags (id serial PRIMARY KEY, user_id int REFERENCES users); DELETE FROM orders;
        INSERT INTO users VALUES (7, 'c@x', 'cy')"""
    )
    db.sql("UPDATE users SET mood = 'glad' WHERE id = 1; INSERT INTO tags (user_id) VALUES (7)")
    db.undo(changes, keep=True)
    assert db.sql("TABLE users ORDER BY id") == "1|a@x|ann|glad\n2|b@x|bob|\n7|c@x|cy|"
    assert db.sql("SELECT count(*) FROM orders") == "2"
    assert db.sql("INSERT INTO tags DEFAULT VALUES RETURNING id") == "2"
    db.undo(changes, force=True)
    assert db.dump() == before


def test_constraints_that_later_rows_break_are_foretold_and_can_be_finished(db):
    db.sql("ALTER TABLE users ADD CONSTRAINT short CHECK (length(name) < 4)")
    schema = sorted(db.dump("-s").replace(",\n", "\n").split("\n"))
    changes = db.step("ALTER TABLE users DROP email, DROP CONSTRAINT short")
    db.sql("INSERT INTO users (name) VALUES ('cynthia')")
    reversal = db.check(changes)
    plan = " ".join(reversal.notes)
    assert "NOT NULL on users.email is left off, as 1 later row" in plan and "users.short" in plan
    redo = db.finish(changes, reversal)
    assert db.sql("SELECT email FROM users ORDER BY id") == "a@x\nb@x\n"
    told = [each for each in db.compensation.remarks(reversal) if "run: " in each]
    assert ["left off" in told[0], "NOT VALID" in told[1], len(told)] == [True, True, 2]
    assert not db.check(redo).done
    db.sql("UPDATE users SET name = 'cy', email = 'c@x' WHERE id = 3")
    db.sql(";".join(each.partition("run: ")[2] for each in told))
    assert sorted(db.dump("-s").replace(",\n", "\n").split("\n")) == schema


def test_the_redo_that_is_stored_before_the_commit_is_that_of_the_merge_under_the_lock(db):
    changes = db.step("DELETE FROM orders")
    reversal, stored = db.check(changes), []
    db.sql("INSERT INTO orders VALUES (1, 1, 10)")

    def intend(redo):
        stored.append((redo, db.sql("SELECT count(*) FROM orders")))

    redo = db.finish(changes, reversal, intend=intend)
    assert stored == [(redo, "1")]
    db.undo(redo)
    assert db.sql("TABLE orders") == "1|1|10"


def test_a_table_that_is_made_during_an_undo_is_no_part_of_its_redo(db, monkeypatch):
    changes = db.step("DROP TABLE orders")
    theirs = "CREATE TABLE theirs (id serial PRIMARY KEY)"
    with monkeypatch.context() as patch:
        patch.setattr(undo_transaction.Transaction, "_sequences", lambda *_: db.sql(theirs))
        redo = db.undo(changes)
    db.undo(redo)
    assert db.sql("SELECT to_regclass('theirs'), to_regclass('orders')") == "theirs|"


def test_a_write_between_the_check_and_the_lock_is_a_conflict(db):
    changes = db.step("UPDATE users SET name = 'ours'")
    reversal = db.check(changes)
    db.sql("UPDATE users SET name = 'theirs' WHERE id = 1")
    with pytest.raises(RowConflict):
        db.finish(changes, reversal)
    forced = db.check(changes, force=True)
    db.sql("UPDATE users SET name = 'again' WHERE id = 1")
    with pytest.raises(FirmConflict):
        db.finish(changes, forced)
    assert db.sql(NAMES) == "again,ours"


def test_an_app_that_keeps_writing_loses_nothing_and_meets_no_error(db):
    changes = db.step(
        """DELETE FROM users WHERE id = 2; UPDATE orders SET user_id = NULL;
        ALTER TABLE users DROP name"""
    )
    stop = threading.Event()

    def app():
        with connect(db.url) as link:
            done = 0
            while not stop.wait(0.002):
                with link.transaction(lock_seconds=60):
                    link.execute("UPDATE public.orders SET n = n + 1 WHERE id = 1")
                    link.execute("INSERT INTO public.users (email) VALUES ($1)", str(done))
                done += 1
        return done

    with ThreadPoolExecutor() as thread:
        writing = thread.submit(app)
        try:
            eventually(lambda: db.sql("SELECT count(*) > 2 FROM users") == "t", "the app")
            db.undo(changes)
        finally:
            stop.set()
    done = writing.result()
    assert db.sql("TABLE orders ORDER BY id") == f"1|1|{10 + done}\n2|2|20"
    assert (db.sql(NAMES), db.sql("SELECT count(*) FROM users")) == ("ann,bob", str(done + 2))


@pytest.mark.parametrize("many", [0, 10_000])
def test_reading_back_minds_only_rows_that_are_as_the_step_left_them(db, monkeypatch, many):
    monkeypatch.setattr(undo_transaction, "MANY_ROWS", many)
    changes = db.step("DELETE FROM orders")
    reversal = db.check(changes)
    db.finish(changes, reversal)
    for later in ("INSERT INTO orders (n) VALUES (30)", "UPDATE orders SET n = 0 WHERE id = 1"):
        db.sql(later)
        db.compensation.verify(changes[0], reversal, db.context)
    db.sql("DELETE FROM orders WHERE id = 2")
    with pytest.raises(BackoutError, match="orders: 1 row inserted"):
        db.compensation.verify(changes[0], reversal, db.context)


def test_a_check_takes_no_write_lock_and_an_undo_gives_up_on_one(db, monkeypatch):
    changes = db.step("DELETE FROM orders")
    monkeypatch.setattr(undo_transaction, "LOCK_SECONDS", 0)
    monkeypatch.setattr(undo_locks, "_FIRST_SECONDS", 0.01)
    with connect(db.url) as link, link.transaction():
        link.execute("LOCK public.orders IN EXCLUSIVE MODE")
        reversal = db.check(changes)
        assert "orders: will insert 2 rows" in reversal.notes[0]
        with pytest.raises(DependencyError, match="orders"):
            db.finish(changes, reversal)
    assert db.sql("TABLE orders") == ""


def test_a_check_waits_for_the_session_of_an_earlier_attempt(db, monkeypatch):
    changes = db.step("DELETE FROM orders")
    monkeypatch.setattr(undo_locks, "EARLIER_UNDO_SECONDS", 0)

    def intend(_redo):
        with ThreadPoolExecutor() as thread, pytest.raises(DependencyError, match="Another undo"):
            thread.submit(db.check, changes).result()

    db.finish(changes, db.check(changes), intend=intend)
    assert db.check(changes).done


@pytest.mark.parametrize("arrives", [True, False])
def test_a_commit_with_no_answer_is_asked_about(db, monkeypatch, arrives):
    changes = db.step("TRUNCATE orders RESTART IDENTITY")
    reversal, real = db.check(changes), Link._wait

    def lose_the_next(link, work, seconds=None):
        if work.cr_frame.f_locals.get("query") != "COMMIT":
            return real(link, work, seconds)
        monkeypatch.undo()
        real(link, work) if arrives else work.close()
        link._connection.terminate()
        raise Unreachable("lost")

    def intend(_redo):
        monkeypatch.setattr(Link, "_wait", lose_the_next)

    try:
        told = bool(db.finish(changes, reversal, intend=intend))
    except Unreachable:
        told = False
    found = db.sql("SELECT count(*), nextval('orders_id_seq') FROM orders")
    assert (told, found) == (arrives, "2|3" if arrives else "0|1")


def test_steps_are_joined_into_one_transaction(db):
    before = db.dump()
    changes = db.step("ALTER TABLE users RENAME TO people; UPDATE people SET name = 'x'")
    changes += db.step("DROP TABLE orders; DELETE FROM people WHERE id = 1")
    changes += drop(db)
    (redo,) = db.undo(changes)
    assert db.dump() == before and redo.effect == "create"
    assert db.sql("INSERT INTO orders DEFAULT VALUES RETURNING id") == "3"


def test_dropping_and_creating_go_back_together_under_a_connected_app(db):
    before, changes = db.dump(), drop(db)
    changes += db.step(f"CREATE DATABASE {db.database.name} OWNER app", db.database.server.admin)
    changes += db.step(SHOP.replace("ann", "seed"))
    with connect(db.url):
        assert len(db.undo(changes)) == 1
    assert db.dump() == before


def test_a_cancel_changes_nothing_and_leaves_nothing_in_doubt(db):
    changes = drop(db)
    reversal, progress = db.check(changes), Progress()
    progress.cancelled.set()
    token = PROGRESS.set(progress)
    with pytest.raises(LeftForNow):
        db.finish(changes, reversal)
    PROGRESS.reset(token)
    assert not exists(db)


def test_a_table_that_hides_its_rows_is_still_safe_from_a_cascade(db):
    db.sql("ALTER TABLE orders ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY")
    db.undo(db.step("INSERT INTO users VALUES (7, 'c@x', 'cy')"))
    changes = db.step("INSERT INTO users VALUES (8, 'd@x', 'di')")
    db.database.admin.sql("INSERT INTO orders (user_id) VALUES (8)")
    with pytest.raises(Conflict):
        db.undo(changes)
    assert (db.sql(NAMES), db.database.admin.sql("SELECT count(*) FROM orders")) == (
        "ann,bob,di",
        "3",
    )


def test_a_dropped_database_is_filled_after_a_kill_and_its_redo_spares_later_rows(db):
    before, changes = db.dump(), drop(db)
    with pytest.raises(Killed):
        db.finish(changes, db.check(changes), intend=kill)
    assert db.sql("SELECT to_regclass('users')") == ""
    redo = db.undo(changes)
    assert db.dump() == before
    db.sql("INSERT INTO orders (n) VALUES (30)")
    with pytest.raises(Conflict):
        db.undo(redo)
    assert db.sql("SELECT count(*) FROM orders") == "3"


def test_a_created_database_is_dropped_only_with_nothing_of_others(db, monkeypatch):
    before = db.dump()
    created = db.undo(drop(db))
    with connect(db.url), pytest.raises(DependencyError, match="1 other session"):
        db.undo(created)
    db.sql("CREATE TABLE theirs AS SELECT 1")
    assert db.check(created).left == "the database itself"
    db.sql("DROP TABLE theirs")
    again = db.undo(created)
    assert not exists(db)
    created = db.undo(again)
    assert db.dump() == before

    real, looks = undo_database._require_unused, count()

    def write_after_the_first_look(link):
        real(link)
        if not next(looks):
            db.sql("CREATE TABLE theirs AS SELECT 1")

    monkeypatch.setattr(undo_database, "_require_unused", write_after_the_first_look)
    with pytest.raises(PartlyUndone, match="not dropped"):
        db.undo(created)
    assert db.sql("TABLE theirs") == "1"


def test_missing_rights_and_another_server_are_named(db):
    admin, target = db.database.admin, db.address.target
    assert db.compensation.preflight(target, db.context) == "role app"
    other = target.model_copy(update={"identity": target.identity | {"system": "1"}})
    with pytest.raises(TargetUnavailable, match="not the one"):
        db.compensation.preflight(other, db.context)
    with pytest.raises(TargetUnavailable, match="URL does not lead"):
        db.compensation.preflight(target, replace(db.context, env={}))
    admin.sql("CREATE TABLE t AS SELECT 1; GRANT SELECT, DELETE ON t TO app")
    with pytest.raises(TargetUnavailable, match="lacks INSERT on table t"):
        db.check(db.step("DELETE FROM t"))
    changes = drop(db)
    admin.server.admin.sql("ALTER ROLE app NOCREATEDB")
    try:
        with pytest.raises(TargetUnavailable, match="may not create databases"):
            db.check(changes)
    finally:
        admin.server.admin.sql("ALTER ROLE app CREATEDB")


def test_the_diff_has_the_schema_and_the_rows(db):
    (change,) = db.step("DELETE FROM orders WHERE id = 1; ALTER TABLE users ADD age int")
    diff = db.compensation.diff(change, db.context)
    assert "+column users.age: integer" in diff and "-id='1', user_id='1', n='10'" in diff
