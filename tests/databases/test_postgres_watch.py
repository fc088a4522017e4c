"""What a step did to a PostgreSQL database, found from two looks at a real server."""

import json
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace

import pytest

from backout.compensations.postgres import copy, fingerprints, watch
from backout.compensations.postgres.link import Link, connect
from backout.compensations.postgres.record import DatabaseRecord
from backout.compensations.postgres.registered import Address
from backout.compensations.postgres.url import Url
from backout.compensations.shared.rows import counts, pairs
from backout.model.settings import StoreSettings
from backout.store.gc import Collector, Surroundings
from backout.store.store import Store
from tests.support.isolation import free_port

USERS = "CREATE TABLE users (id int PRIMARY KEY, name text); INSERT INTO users VALUES (1, 'ann');"
MANY = (
    "CREATE TABLE users (id int PRIMARY KEY, name text) WITH (fillfactor = 10);"
    "INSERT INTO users SELECT n, 'user ' || n FROM generate_series(1, 6000) n;"
)
"""Ten chunks, with room for HOT updates."""


class Watched:
    def __init__(self, database, home):
        self.database, self.home, self.url, self.sql = database, home, database.url, database.sql
        self.store, self.limit = Store(home), 10**9
        with connect(self.url) as link:
            self.address = Address.of(Url.parse(self.url), "/work", "URL", link.identity().system)

    def before(self):
        found = watch.before(self.address, self.url, self.store.blobs, self.limit)
        return watch.Before.model_validate(json.loads(json.dumps(found.model_dump(mode="json"))))

    def after(self, start):
        return watch.after(start, self.url, self.store.blobs)

    def step(self, sql, client=None):
        start = self.before()
        assert start.kept, start.why
        (client or self.database).sql(sql)
        return self.after(start)

    def rows(self, found):
        """For each table, its pairs."""
        (finding,) = found.findings
        tables = DatabaseRecord.of(finding).tables
        return {each.name: Counter(pairs(each, self.store.blobs)) for each in tables if each.rows}


@pytest.fixture
def db(postgres, tmp_path):
    return Watched(postgres, tmp_path)


@pytest.fixture
def copied(monkeypatch):
    """The queries whose rows were read."""
    queries, real = [], Link.copy_out
    monkeypatch.setattr(Link, "copy_out", lambda link, q: queries.append(q) or real(link, q))
    return queries


def once(*found):
    return Counter(found)


def test_a_change_has_counts_by_table_and_no_value(db):
    db.sql(USERS + "INSERT INTO users VALUES (2, E'b\\t\\\\N\\nö'); CREATE TABLE log (line text)")
    found = db.step(
        "DELETE FROM users WHERE id = 2; UPDATE users SET name = NULL; INSERT INTO log VALUES ('')"
    )
    assert db.rows(found) == {
        "users": once((("2", "b\t\\N\nö"), None), (("1", "ann"), ("1", None))),
        "log": once((None, ("",))),
    }
    (finding,) = found.findings
    assert finding.label == (
        f"changed database {db.database.name}:"
        " deleted 1 row from users, updated 1 row in users, inserted 1 row into log"
    )
    assert counts(DatabaseRecord.of(finding).tables) == [
        "users: 1 row deleted, 1 updated",
        "log: 1 row inserted",
    ]
    assert (finding.reversibility, found.why_doubtful) == ("exact", None)
    assert finding.target.identity["database"] == db.database.name
    assert "ann" not in finding.model_dump_json(exclude={"data"})
    assert db.database.password not in finding.model_dump_json() + db.before().model_dump_json()


def test_only_changed_chunks_are_read_and_upkeep_is_no_change(db, copied, monkeypatch):
    db.sql(MANY)
    db.before()
    assert len(copied) > 4
    copied.clear()
    hot = db.step("UPDATE users SET name = 'new' WHERE id = 3000")
    assert db.rows(hot) == {"users": once((("3000", "user 3000"), ("3000", "new")))}
    assert len(copied) == 1
    assert db.step("VACUUM FREEZE users; ANALYZE").findings == []
    assert db.step("BEGIN; DELETE FROM users; ROLLBACK; SELECT 1").findings == []
    assert len(copied) == 1
    frozen = db.step("UPDATE users SET name = 'cold' WHERE id = 1; VACUUM FREEZE users")
    assert db.rows(frozen) == {"users": once((("1", "user 1"), ("1", "cold")))}
    assert db.step("UPDATE users SET name = name").findings == []
    moved = db.step("DELETE FROM users WHERE id = 2; VACUUM FULL users")
    assert db.rows(moved) == {"users": once((("2", "user 2"), None))}
    monkeypatch.setattr(copy.Copier, "update", None)
    assert db.step("SELECT count(*) FROM users").findings == []


@pytest.mark.parametrize("connections", [1, 2])
def test_a_second_connection_shares_the_snapshot_or_is_done_without(db, monkeypatch, connections):
    db.sql(MANY)
    monkeypatch.setattr(fingerprints, "_SHARED_PAGES", 1)
    monkeypatch.setattr(fingerprints, "_CHUNKS_IN_A_PART", 1)
    real, waiting = fingerprints.connect, ["DELETE FROM users WHERE id % 500 = 0"]

    def late(url):
        if waiting:
            db.sql(waiting.pop())
        return real(url if connections == 2 else replace(url, port=free_port()))

    monkeypatch.setattr(fingerprints, "connect", late)
    assert db.after(db.before()).findings[0].label.endswith("deleted 12 rows from users")


def test_a_rewrite_that_only_moves_rows_does_not_spoil_later_steps(db):
    db.sql(MANY + "CREATE INDEX backwards ON users (id DESC)")
    moved = db.step("CLUSTER users USING backwards; ALTER TABLE users SET WITHOUT CLUSTER")
    assert (moved.findings, moved.why_doubtful) == ([], None)
    found = db.step("DELETE FROM users WHERE id = 7")
    assert db.rows(found) == {"users": once((("7", "user 7"), None))}


def test_values_that_change_with_no_write_are_read_again(db):
    db.sql(
        "CREATE TYPE mood AS ENUM ('sad'); CREATE TYPE spot AS (x int); CREATE TABLE far ();"
        "CREATE TABLE t (id int PRIMARY KEY, m mood[], s spot, r regclass, at timestamp);"
        "INSERT INTO t VALUES (1, '{sad}', '(1)', 'far', '2020-01-02')"
    )
    row = ("1", "{sad}", "(1)", "public.far", "2020-01-02 00:00:00")
    for sql, place, value in [
        ("ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'", 1, "{blue}"),
        ("ALTER TYPE spot ADD ATTRIBUTE y int", 2, "(1,)"),
        ("ALTER TABLE far RENAME TO near", 3, "public.near"),
        ("ALTER TABLE t ALTER at TYPE timestamptz", 4, "2020-01-02 00:00:00+00"),
    ]:
        old, row = row, (*row[:place], value, *row[place + 1 :])
        assert db.rows(db.step(sql)) == {"t": once((old, row))}


def test_added_and_dropped_columns(db):
    db.sql(USERS)
    constants = (
        "n numeric(5,2) DEFAULT -1, ADD v varchar(9) DEFAULT 'it''s', ADD b bool DEFAULT true"
    )
    added = db.step(f"ALTER TABLE users ADD {constants}, ADD g int GENERATED ALWAYS AS (id) STORED")
    (change,) = DatabaseRecord.of(added.findings[0]).tables
    assert ([each.fill for each in change.added], change.rows) == (["-1.00", "it's", "t"], 0)
    dropped = db.step("ALTER TABLE users DROP name; ALTER TABLE users ALTER n SET DEFAULT 1e9")
    rest = ("-1.00", "it's", "t")
    assert db.rows(dropped) == {"users": once((("1", "ann", *rest), ("1", *rest)))}


def test_partitions_heirs_unlogged_and_odd_tables(db):
    db.sql(
        "CREATE TABLE p (n int PRIMARY KEY) PARTITION BY LIST (n);"
        "CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1); CREATE TABLE p2 PARTITION OF p DEFAULT;"
        "CREATE TABLE base (n int); CREATE TABLE heir () INHERITS (base); CREATE TABLE bare ();"
        'CREATE SCHEMA "a b"; CREATE UNLOGGED TABLE "a b"."q""t" ("x%y" text);'
        "INSERT INTO p VALUES (1); INSERT INTO heir VALUES (5);"
        """INSERT INTO "a b"."q""t" VALUES (repeat('long', 600000))"""
    )
    found = db.step(
        'UPDATE p SET n = 2; DELETE FROM base; TRUNCATE "a b"."q""t";'
        "INSERT INTO bare DEFAULT VALUES"
    )
    assert db.rows(found) == {
        "p1": once((("1",), None)),
        "p2": once((None, ("2",))),
        "heir": once((("5",), None)),
        'a b.q"t': once((("long" * 600000,), None)),
        "bare": once((None, ())),
    }


def test_equal_rows_with_no_key_are_counted_across_chunks(db):
    db.sql(
        "CREATE TABLE log (line text) WITH (fillfactor = 10); INSERT INTO log VALUES ('twin');"
        "INSERT INTO log SELECT generate_series(1, 6000); INSERT INTO log VALUES ('twin')"
    )
    found = db.step("DELETE FROM log WHERE ctid = '(0,1)'")
    assert db.rows(found) == {"log": once((("twin",), None), (("twin",), ("twin",)))}


@pytest.mark.parametrize(
    ("sql", "left"),
    [
        ("TRUNCATE users; INSERT INTO users VALUES (2, 'bob')", ("2", "bob")),
        ("ALTER TABLE users ALTER name TYPE text USING upper(name)", ("1", "ANN")),
        ("DROP TABLE users;" + USERS.replace("ann", "cy"), ("1", "cy")),
    ],
)
def test_a_rewrite_between_the_snapshot_and_the_lock(db, monkeypatch, sql, left):
    db.sql(USERS)
    real, waiting = fingerprints.lock, [sql]

    def late(link, tables):
        if waiting:
            db.sql(waiting.pop())
        real(link, tables)

    monkeypatch.setattr(fingerprints, "lock", late)
    assert db.rows(db.step("DELETE FROM users")) == {"users": once((left, None))}


def test_a_dropped_database_and_one_made_again(db):
    name, beside = db.database.name, replace(db.database, name="postgres")
    db.sql(USERS + "CREATE SEQUENCE ids; SELECT setval('ids', 41)")
    again = db.step(f"DROP DATABASE {name}; CREATE DATABASE {name};\n\\c {name}\n{USERS}", beside)
    record = DatabaseRecord.of(again.findings[0])
    assert again.findings[0].label == f"dropped database {name} and created it again"
    assert (db.rows(again), list(record.positions.values())) == ({}, [41])
    dropped = db.step(f"DROP DATABASE {name}", beside)
    assert db.rows(dropped) == {"users": once((("1", "ann"), None))}
    assert dropped.findings[0].effect == "delete"
    assert DatabaseRecord.of(dropped.findings[0]).after is None
    assert db.step("SELECT 1", beside).findings == []
    assert db.step(f"CREATE DATABASE {name}", beside).findings[0].effect == "create"


def test_a_sequence_counts_only_if_it_is_set_back(db):
    db.sql("CREATE SEQUENCE ids")
    for sql in ("SELECT setval('ids', 3)", "ALTER SEQUENCE ids RESTART"):
        assert db.step("SELECT setval('ids', 41), nextval('ids')").findings == []
        (finding,) = db.step(sql).findings
        assert (finding.kind, finding.notes[0]) == (
            "manual",
            "Restarted or set back: sequence ids.",
        )


def test_what_cannot_be_copied_is_said(db):
    db.sql(
        USERS + "CREATE MATERIALIZED VIEW tally AS SELECT count(*) FROM users;"
        "CREATE TABLE private AS SELECT 1 n; SELECT lo_from_bytea(77777, 'old')"
    )
    db.database.admin.sql(
        "CREATE TABLE theirs AS SELECT 1 n; CREATE FOREIGN DATA WRAPPER none;"
        "CREATE SERVER away FOREIGN DATA WRAPPER none; CREATE FOREIGN TABLE far () SERVER away;"
        "CREATE EXTENSION citext; CREATE TABLE extra (); ALTER EXTENSION citext ADD TABLE extra"
    )
    assert db.before().left_out == (
        "tally (a materialized view)",
        "theirs (the role may not read it)",
        "far (a foreign table)",
        "extra (an extension's table)",
        "large objects",
    )
    hide = "ALTER TABLE private ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY"
    hidden = db.step(hide)
    assert (db.rows(hidden), hidden.findings[0].reversibility) == ({}, "lossy")
    for sql, client, what in [
        ("REFRESH MATERIALIZED VIEW tally", None, "tally (a materialized view)"),
        ("SELECT lo_put(77777, 0, 'new')", None, "large objects"),
        ("DELETE FROM theirs; SELECT pg_stat_force_next_flush()", db.database.admin, "theirs"),
        ("TRUNCATE private", None, "private (row-level security hides its rows)"),
    ]:
        (finding,) = db.step(sql, client).findings
        assert finding.kind == "manual"
        assert finding.notes[0].startswith(f"Not recorded, and may have changed: {what}")
    (finding,) = db.step("DELETE FROM users").findings
    assert finding.reversibility == "exact"
    assert finding.notes[-1].startswith("Backout does not copy tally")
    (finding,) = db.step("DROP TABLE private").findings
    assert finding.reversibility == "lossy"


def test_both_sides_of_the_size_limit(db, copied):
    db.sql(MANY)
    with connect(db.url) as link:
        size = copy.size(link)
    assert size == int(db.sql("SELECT pg_table_size('users')"))
    db.limit = size - 1
    start = db.before()
    assert (start.kept, copied, db.after(start).findings) == (False, [], [])
    db.sql("DELETE FROM users WHERE id = 1")
    (finding,) = db.after(start).findings
    assert (finding.kind, "databases.max_mb" in finding.notes[0]) == ("manual", True)
    db.limit = size
    grown = db.step("INSERT INTO users SELECT generate_series(7001, 8000)")
    assert grown.findings[0].label.endswith("inserted 1,000 rows into users")
    assert not db.before().kept


def test_rows_that_are_far_larger_as_text_are_tried_only_once(db, copied):
    db.sql("CREATE TABLE t AS SELECT repeat('x', 3000000)")
    db.limit = 500_000
    assert ["Uncompressed" in db.before().why for _ in range(2)] == [True, True]
    assert len(copied) == 1


def test_a_locked_table_does_not_stall_the_step(db, monkeypatch):
    monkeypatch.setattr(watch, "LOCK_SECONDS", 0.1)
    db.sql(USERS)
    with connect(db.url) as other, other.transaction():
        other.execute("TRUNCATE public.users")
        start = db.before()
    assert "locked" in start.why
    assert [each.kind for each in db.after(start).findings] == ["manual"]


def test_another_server_or_none_is_said_and_never_compared(db, copied):
    db.sql(USERS)
    start = db.before()
    copied.clear()
    db.sql("DELETE FROM users")
    other = db.address.model_copy(update={"system": "1"})
    (finding,) = db.after(start.model_copy(update={"address": other})).findings
    assert "is not the one that was registered" in finding.notes[0]
    assert (finding.kind, copied) == ("manual", [])
    db.url = db.url.replace(f":{db.database.port}/", f":{free_port()}/")
    for begun in (start, db.before()):
        assert "nothing listens there" in db.after(begun).findings[0].notes[0]


def test_only_the_latest_copy_outlives_gc_and_a_restart(db, copied):
    def collected():
        db.store = Store(db.home)
        Collector(db.store, StoreSettings(), Surroundings()).collect()
        return db.store.database.row("SELECT count(*) FROM blobs")[0]

    db.sql(MANY)
    db.before()
    first = collected()
    for number in range(3):
        db.step(f"UPDATE users SET name = 'round {number}' WHERE id = 1")
    assert collected() == first
    copied.clear()
    found = db.step("DELETE FROM users WHERE id = 5000")
    assert (db.rows(found), len(copied)) == ({"users": once((("5000", "user 5000"), None))}, 1)
    watch.forget(db.address, db.store.blobs)
    assert collected() == 0


def test_a_damaged_copy_costs_one_step(db):
    db.sql(USERS + "INSERT INTO users VALUES (2, 'bob')")
    db.before()
    db.store.database.execute("DELETE FROM blobs WHERE size = ?", len("1\tann\n2\tbob\n"))
    assert db.step("DELETE FROM users WHERE id = 1").findings[0].kind == "manual"
    assert db.rows(db.step("DELETE FROM users")) == {"users": once((("2", "bob"), None))}


@contextmanager
def app(database):
    """A client that stays connected, and sends each statement by itself."""
    with connect(database.url) as link:
        link.execute_alone("SET application_name = 'app'")
        yield link.execute_alone


def test_idle_and_reading_clients_raise_no_doubt(db):
    db.sql(USERS)
    with app(db.database) as pool, app(db.database) as reader, app(db.database.admin):
        pool("INSERT INTO users VALUES (2, 'bob')")
        reader("SELECT 1")
        start = db.before()
        reader("SELECT * FROM users /* update */")
        db.sql("DELETE FROM users WHERE id = 1; UPDATE users SET name = 'x'")
        assert db.after(start).why_doubtful is None
        db.sql("INSERT INTO users VALUES (1, 'ann')")
        watch.note_undo(db.address, ["users"], db.store.blobs)
        assert db.step("DELETE FROM users").why_doubtful is None


def test_writing_clients_raise_doubt(db):
    def doubt(theirs, ours="UPDATE users SET name = name || '!' WHERE id = 1"):
        start = db.before()
        for client, sql in theirs:
            client(sql)
        if ours:
            db.sql(ours)
        return db.after(start).why_doubtful

    db.sql(USERS)
    with app(db.database) as same, app(db.database.admin) as other:
        assert "was writing" in doubt([(same, "/* orm */ insert into users values (2)")])
        other("BEGIN; INSERT INTO users VALUES (3)")
        assert "under way" in doubt([(other, "COMMIT")])
        assert "not only the step's" in doubt([(other, "INSERT INTO users VALUES (4)")], None)
        other("INSERT INTO users VALUES (5)")
        assert "just before" in doubt([])
        assert doubt([]) is None
    for number, expected in ((6, False), (7, True)):
        db.sql(f"INSERT INTO users VALUES ({number})")
        assert bool(doubt([])) is expected
