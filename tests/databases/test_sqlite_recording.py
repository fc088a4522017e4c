"""What is recorded of a SQLite database, with no worker. Its writer is another process."""

import os
import random
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from backout.compensations.files import database_files, databases
from backout.compensations.files.findings import file_findings
from backout.compensations.files.index import WorkspaceIndex
from backout.compensations.files.record import FileRecord
from backout.compensations.shared.rows import pairs
from backout.compensations.sqlite import live, watch
from backout.compensations.sqlite.record import KIND, DatabaseRecord
from backout.model.errors import StoreError
from backout.model.settings import DatabaseSettings, FileSettings
from backout.store import blobs, parts
from backout.store.gc_roots import Surveyor
from backout.store.store import Store

USERS = "CREATE TABLE t (id INTEGER PRIMARY KEY, a, b); INSERT INTO t VALUES (1,'x',5), (2,'y',6);"
BIG = """CREATE TABLE t (id INTEGER PRIMARY KEY, a);
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 3000)
INSERT INTO t SELECT i, randomblob(1000) FROM n;"""


class Workspace:
    def __init__(self, folder):
        self.root, self.store = folder / "root", Store(folder / "home")
        self.root.mkdir()
        self.path, self.blobs, self.limit = self.root / "app.db", self.store.blobs, 1000
        self.index = WorkspaceIndex(
            str(self.root),
            self.blobs,
            lambda _: None,
            database_settings=lambda: DatabaseSettings(max_mb=self.limit),
        )

    def sql(self, script):
        with closing(sqlite3.connect(self.path, isolation_level=None)) as database:
            database.create_collation("own", lambda a, b: (a < b) - (a > b))
            database.create_function("own", 1, str, deterministic=True)
            database.executescript(script)

    def step(self, act, settings=None):
        self.index.mark("step", settings := settings or FileSettings())
        self.sql(act) if isinstance(act, str) else act()
        found = []
        for each in file_findings(
            str(self.root), self.index.since("step", settings), {}, self.blobs
        ):
            rows = each.kind == "file" and databases.may_have_rows(FileRecord.of(each), self.blobs)
            found += watch.by_rows(each, self.blobs) if rows else [each]
        return found

    def rows(self, change):
        tables = DatabaseRecord.of(change).tables
        return {each.name: sorted(pairs(each, self.blobs), key=repr) for each in tables}


@pytest.fixture
def space(tmp_path):
    return Workspace(tmp_path)


def rebuild(columns, copied):
    return (
        f"CREATE TABLE new_t ({columns}); INSERT INTO new_t SELECT {copied} FROM t;"
        "DROP TABLE t; ALTER TABLE new_t RENAME TO t"
    )


ROWS = {
    "keyed": (
        USERS,
        "DELETE FROM t WHERE id = 1; UPDATE t SET b = 6.0; INSERT INTO t VALUES (3, NULL, x'00')",
        [((1, "x", 5), None), ((2, "y", 6), (2, "y", 6.0)), (None, (3, None, b"\0"))],
    ),
    "only the case": (
        "CREATE TABLE t (id INTEGER PRIMARY KEY, a COLLATE NOCASE); INSERT INTO t VALUES (1, 'x')",
        "UPDATE t SET a = 'X'",
        [((1, "x"), (1, "X"))],
    ),
    "no key": (
        "CREATE TABLE t (a); INSERT INTO t VALUES (1), (2), (2), (3)",
        "DELETE FROM t WHERE rowid IN (1, 2); VACUUM",
        [((1,), None), ((2,), (2,)), ((2,), None)],
    ),
    "without rowid": (
        "CREATE TABLE t (k PRIMARY KEY, a) WITHOUT ROWID; INSERT INTO t VALUES ('a', 1), ('b', 2)",
        "UPDATE t SET a = 3 WHERE k = 'b'",
        [(("b", 2), ("b", 3))],
    ),
    "its app's collation and function": (
        "CREATE TABLE t (k PRIMARY KEY COLLATE own, a CHECK (own(a) > ''), g AS (own(a)))"
        " WITHOUT ROWID; CREATE INDEX i ON t (own(a)); INSERT INTO t VALUES ('a', 1), ('b', 2)",
        "DELETE FROM t WHERE a = 1",
        [(("a", 1), None)],
    ),
    "a column called rowid": (
        "CREATE TABLE t (rowid, a); INSERT INTO t VALUES (1, 1), (1, 1)",
        "DELETE FROM t WHERE _rowid_ = 1",
        [((1, 1), (1, 1)), ((1, 1), None)],
    ),
    "UTF-16": (
        f"PRAGMA encoding = 'UTF-16be'; {USERS}",
        "UPDATE t SET a = 'é😀' WHERE id = 1",
        [((1, "x", 5), (1, "é😀", 5))],
    ),
    "not UTF-8": (
        f"{USERS} UPDATE t SET a = CAST(x'ff' AS TEXT) WHERE id = 2",
        "DELETE FROM t",
        [((1, "x", 5), None), ((2, "\udcff", 6), None)],
    ),
    "FTS5": (
        "CREATE VIRTUAL TABLE t USING fts5(a); INSERT INTO t VALUES ('one'), ('two')",
        "DELETE FROM t WHERE t MATCH 'two'",
        [((2, "two"), None)],
    ),
    "an index of another table's text": (
        f"{USERS} CREATE VIRTUAL TABLE f USING fts5(a, content=t)",
        "DELETE FROM t WHERE id = 1; INSERT INTO f (f) VALUES ('rebuild')",
        [((1, "x", 5), None)],
    ),
    "R-tree": (
        "CREATE VIRTUAL TABLE t USING rtree(id, x, y); INSERT INTO t VALUES (1, 0, 1), (2, 2, 3)",
        "DELETE FROM t WHERE id = 2",
        [((2, 2.0, 3.0), None)],
    ),
}


@pytest.mark.parametrize("case", ROWS)
def test_a_step_gives_one_change_with_just_its_rows(space, case):
    arrange, step, expected = ROWS[case]
    space.sql(arrange)
    (change,) = space.step(step)
    assert (change.kind, change.id) == (KIND, f"file:{space.path}")
    assert repr(space.rows(change)) == repr({"t": expected})


@pytest.mark.parametrize(
    ("step", "told"),
    [
        ("DELETE FROM t", "t: 2 rows deleted"),
        ("DROP TABLE t", "dropped table t with 2 rows"),
        ("ALTER TABLE t RENAME TO u", "renamed table t to u"),
        ("ALTER TABLE t RENAME b TO c", "renamed t.b to c"),
        ("ALTER TABLE t DROP b; ALTER TABLE t ADD c", "dropped t.b; added t.c"),
        ("ALTER TABLE t RENAME TO u; ALTER TABLE u DROP b", "dropped u.b; renamed table t to u"),
        (rebuild("id INTEGER PRIMARY KEY, c, a", "id, b, a"), "renamed t.b to c"),
        (rebuild("id INTEGER PRIMARY KEY, a", "id, a"), "dropped t.b"),
        (rebuild("id INTEGER PRIMARY KEY, a NOT NULL, b", "*"), "changed table t"),
        (
            "DROP TABLE t; CREATE TABLE u (id INTEGER PRIMARY KEY, c);"
            "INSERT INTO u VALUES (1, 0), (2, 0)",
            "dropped table t with 2 rows; added table u",
        ),
        ("CREATE INDEX i ON t (a); PRAGMA user_version = 4", "added index i; set user_version"),
    ],
)
def test_tables_and_columns_are_paired_across_renames_and_rebuilds(space, step, told):
    space.sql(USERS)
    assert [each.label for each in space.step(step)] == [f"changed database app.db ({told})"]


@pytest.mark.parametrize("step", ["VACUUM", "ANALYZE", "DELETE FROM t;" + USERS.split(";")[1]])
def test_other_bytes_with_the_same_rows_are_no_change(space, step):
    space.sql(
        f"{USERS} CREATE TABLE n (a); INSERT INTO n VALUES (1), (2); DELETE FROM n WHERE a = 1"
    )
    assert space.step(step) == []


def test_a_log_is_read_with_its_database_and_left_as_it_is(space, monkeypatch):
    def disk():
        return {
            each.name: (each.read_bytes(), each.stat().st_mtime_ns) for each in space.root.iterdir()
        }

    space.sql("PRAGMA journal_mode = WAL")
    with live.connect(str(space.path)) as app:
        app.execute(USERS)
        (change,) = space.step(lambda: app.execute("DELETE FROM t WHERE id = 1"))
        assert space.rows(change) == {"t": [((1, "x", 5), None)]}
        assert space.step(lambda: app.execute("PRAGMA wal_checkpoint(TRUNCATE)")) == []
        before = disk()
        with monkeypatch.context() as patch:
            patch.setattr(database_files, "_copy", None)
            assert space.step(lambda: app.execute("SELECT * FROM t")) == []
        assert {**disk(), "app.db-shm": 0} == {**before, "app.db-shm": 0}
    assert space.step("DELETE FROM t") and list(disk()) == ["app.db"]


def test_a_crashed_transaction_is_no_change_and_its_journal_stays(space):
    space.sql(BIG)
    crash = (
        "import os, sqlite3; c = sqlite3.connect('app.db'); c.execute('PRAGMA cache_size = 1');"
        "c.execute('UPDATE t SET a = 0'); os._exit(0)"
    )
    whole = space.path.read_bytes()
    assert space.step(lambda: subprocess.run([sys.executable, "-c", crash], cwd=space.root)) == []
    assert space.path.read_bytes() != whole and (space.root / "app.db-journal").stat().st_size


TRANSFERS = """
import random, sqlite3, sys
database = sqlite3.connect("app.db", isolation_level=None, timeout=30)
database.executescript("PRAGMA synchronous = OFF; PRAGMA wal_autocheckpoint = 20")
print(flush=True)
while True:
    a, b = random.randint(1, 3000), random.randint(1, 3000)
    database.executescript(
        f"BEGIN; UPDATE t SET n = n + 1 WHERE id = {a}; UPDATE t SET n = n - 1 WHERE id = {b}; END"
    )
"""


@pytest.mark.parametrize("mode", ["WAL", "DELETE"])
def test_a_copy_is_of_one_moment_while_an_app_writes_without_a_pause(space, mode):
    space.sql(f"{BIG} ALTER TABLE t ADD n DEFAULT 0; PRAGMA journal_mode = {mode}")
    command = [sys.executable, "-c", TRANSFERS]
    with subprocess.Popen(command, cwd=space.root, stdout=subprocess.PIPE) as app:
        try:
            app.stdout.readline()
            moved = set()
            for _ in range(8):
                space.index.warm(FileSettings())
                files = {e: space.index.entry(f"{space.path}{e}") for e in database_files.WITH_ROWS}
                with (
                    databases.restored(files, space.blobs) as path,
                    closing(sqlite3.connect(path)) as copy,
                ):
                    assert copy.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
                    total, size = copy.execute("SELECT sum(n), sum(abs(n)) FROM t").fetchone()
                assert total == 0
                moved.add(size)
            assert len(moved) > 1 and app.poll() is None
        finally:
            app.kill()


def test_a_small_write_stores_little_and_gc_knows_the_parts(space):
    space.sql(BIG)
    space.index.warm(FileSettings())
    used = space.blobs.used_bytes()
    (change,) = space.step("UPDATE t SET a = zeroblob(1000) WHERE id = 1500")
    assert used > 3e6 > 6 * (space.blobs.used_bytes() - used)
    now = DatabaseRecord.of(change).files[""][1]
    assert space.blobs.get(now.content) == space.path.read_bytes()
    space.store.changes.add("task", 1, [change])
    survey = Surveyor(space.blobs).survey()
    assert survey.tasks["task"].copies.keys() == survey.sizes.keys()


@pytest.mark.parametrize("harm", ["UPDATE blobs SET body = x'00'", "DELETE FROM blobs"])
def test_only_parts_that_are_lacking_are_stored_again(space, monkeypatch, harm):
    def store():
        with space.path.open("rb") as stream:
            return space.blobs.put_stream(stream)

    space.sql(BIG)
    ref, whole = store(), space.path.read_bytes()
    part = whole[1 << 17 : 2 << 17]
    space.store.database.execute(f"{harm} WHERE ref = ?", blobs.reference([part]))
    with pytest.raises(StoreError):
        list(space.blobs.side_by_side(ref, ref))
    compressed, real = [], parts.compressed
    monkeypatch.setattr(parts, "compressed", lambda each: compressed.append(each) or real(each))
    assert store() == ref and compressed == [part]
    assert space.blobs.get(ref) == whole


@pytest.mark.parametrize("size", [512, 65536])
def test_a_write_to_only_an_overflow_page_is_found_beside_one_to_a_leaf(space, size):
    def write():
        with closing(sqlite3.connect(space.path)) as database, database:
            with database.blobopen("t", "a", 7) as value:
                value[-1] = 1
            database.execute("DELETE FROM t WHERE id = 2900")

    long = bytes(200_000)
    space.sql(f"PRAGMA page_size = {size}; {BIG} UPDATE t SET a = zeroblob(200000) WHERE id = 7")
    space.sql("UPDATE t SET a = 0 WHERE id = 2900")
    (change,) = space.step(write)
    assert space.rows(change) == {"t": [((2900, 0), None), ((7, long), (7, long[1:] + b"\1"))]}


def test_the_limit_is_that_of_databases_and_is_said(space):
    space.sql(BIG)
    small = FileSettings(max_file_mb=1)
    assert [each.kind for each in space.step("DELETE FROM t WHERE id = 1", small)] == [KIND]
    assert space.index.has_database(str(space.path), small)
    space.limit = 1
    space.sql("DELETE FROM t WHERE id = 2")
    assert not space.index.has_database(str(space.path), small)
    (change,) = space.step("DELETE FROM t WHERE id = 3")
    assert change.reversibility == "manual" and "databases.max_mb" in change.notes[0]
    space.limit = 10
    assert [each.kind for each in space.step("DELETE FROM t WHERE id = 4")] == [KIND]


def test_a_half_written_database_with_no_journal_is_said_to_be_locked(space, monkeypatch):
    monkeypatch.setattr(database_files, "_PATIENCE_SECONDS", 0.05)
    space.sql(BIG)
    with live.connect(str(space.path)) as app:
        app.call("execute", "PRAGMA journal_mode = MEMORY; PRAGMA cache_size = 1")
        (change,) = space.step(lambda: app.execute("BEGIN; UPDATE t SET a = 0"))
    assert change.reversibility == "manual" and "locked" in change.notes[0]


def test_a_replaced_database_is_compared_by_rows_and_its_mode_is_a_change_too(space):
    def reset():
        space.path.unlink()
        space.sql(USERS.split(";")[0])

    space.sql(USERS)
    os.chmod(space.path, 0o600)
    assert [each.label for each in space.step(reset)] == [
        "changed database app.db (t: 2 rows deleted)",
        f"changed the mode of app.db to {space.path.stat().st_mode & 0o777:o}",
    ]


@pytest.mark.parametrize("start", [0, 4096])
def test_what_cannot_be_read_goes_back_as_a_file_and_says_so(space, start):
    def overwrite():
        whole = space.path.read_bytes()
        space.path.write_bytes(whole[:start] + random.Random(1).randbytes(len(whole) - start))

    space.sql(USERS)
    (change,) = space.step(overwrite)
    assert change.kind == "file" and "damaged, so it goes back as a whole file" in change.notes[0]


def test_a_lost_copy_does_not_cost_the_step_its_change(space):
    def step():
        space.store.database.execute("DELETE FROM blobs")
        space.sql("DELETE FROM t")

    space.sql(USERS)
    (change,) = space.step(step)
    assert change.kind == "file" and "the store is full or damaged" in change.notes[0]


def test_a_tools_cache_stays_a_file(space):
    space.path = space.root / ".coverage"
    space.sql(USERS)
    assert [(each.kind, each.notes) for each in space.step("DELETE FROM t")] == [("file", ())]


def test_rows_that_another_step_wrote_meanwhile_are_left_to_it(space):
    space.sql(USERS)
    saved = space.path.read_bytes()
    (theirs,) = space.step("DELETE FROM t WHERE id = 1")
    space.path.write_bytes(saved)
    (both,) = space.step("DELETE FROM t")
    (ours,) = watch.without_others(both, [theirs], space.blobs)
    assert space.rows(ours) == {"t": [((2, "y", 6), None)]}
    assert watch.without_others(theirs, [theirs], space.blobs) == []


@pytest.mark.parametrize("seed", range(4))
def test_rows_in_any_page_are_found(space, seed):
    def table():
        with closing(sqlite3.connect(space.path)) as database:
            return set(database.execute("SELECT * FROM t"))

    def write():
        key, size = chance.choice(keys), chance.choice([5, 200, 3000])
        return chance.choice(
            [
                f"REPLACE INTO t VALUES ({key}, printf('%.{size}c', 'x') || {chance.random()})",
                f"REPLACE INTO t VALUES ({key}, printf('%.{size}c', 'x') || 0)",
                # Of the same length, so that only its last overflow page is written.
                f"UPDATE t SET a = substr(a, 1, length(a) - 1) || 'z' WHERE id = {key}",
                f"DELETE FROM t WHERE id IN (SELECT id FROM t WHERE id >= {key} LIMIT 3)",
            ]
        )

    chance = random.Random(seed)
    keys = [chance.getrandbits(chance.randint(1, 63)) * chance.choice([1, -1]) for _ in range(150)]
    space.sql(
        f"PRAGMA page_size = 512; PRAGMA auto_vacuum = {seed % 2}; "
        "CREATE TABLE t (id INTEGER PRIMARY KEY, a)"
    )
    for writes in (400, *[1] * 8, 5, 5, 30):
        old = table()
        found = space.step(f"BEGIN; {';'.join(write() for _ in range(writes))}; END")
        recorded, new = [pair for each in found for pair in space.rows(each)["t"]], table()
        assert {was for was, _ in recorded if was} == old - new
        assert {now for _, now in recorded if now} == new - old
