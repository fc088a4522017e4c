"""What an undo makes of a SQLite database's rows and schema."""

from dataclasses import replace

import pytest

from backout.model.errors import Conflict, FirmConflict, RowConflict
from tests.databases.sqlite_undoing import (
    CONTENTLESS,
    FAMILY,
    INDEXED,
    STRICT,
    TEXT,
    TREE,
    UNDO,
    Database,
    T,
)
from tests.databases.test_sqlite_recording import rebuild


@pytest.fixture
def db(tmp_path):
    return Database(tmp_path)


EXACT = {
    "rows": (T, "DELETE FROM t WHERE id = 1; UPDATE t SET b = 6.0; INSERT INTO t (a) VALUES (x'')"),
    "text keys keep their rowids": (
        "CREATE TABLE t (k TEXT PRIMARY KEY, a); INSERT INTO t (rowid, k) VALUES (3,'z'), (7,'a'),"
        " (9,'m'), (10, NULL), (11, NULL)",
        "DELETE FROM t WHERE rowid IN (3, 10); REPLACE INTO t VALUES ('a', 1)",
    ),
    "no key": (
        "CREATE TABLE t (a); INSERT INTO t VALUES (1), (2), (1.0), (2), ('1'), (3)",
        "DELETE FROM t WHERE rowid IN (1, 2); UPDATE t SET a = 9 WHERE a = 3",
    ),
    "without rowid": (
        "CREATE TABLE t (a, b, c, PRIMARY KEY (b, a)) WITHOUT ROWID;"
        "INSERT INTO t VALUES (1, 2, 3), (4, 5, 6)",
        "UPDATE t SET a = 9 WHERE a = 1; UPDATE t SET c = 0",
    ),
    "odd names and text": (
        'CREATE TABLE "a ""b" ("rowid", [x,y] DEFAULT \';\');'
        "INSERT INTO \"a \"\"b\" VALUES (CAST(x'ff00fe' AS TEXT), 9e999), ('', -0.0)",
        'DELETE FROM "a ""b" WHERE _rowid_ = 1; ALTER TABLE "a ""b" DROP [x,y]',
    ),
    "swapped unique values": (
        "CREATE TABLE t (id INTEGER PRIMARY KEY, a UNIQUE ON CONFLICT REPLACE);"
        "INSERT INTO t VALUES (1, 'x'), (2, 'y')",
        "UPDATE t SET a = NULL; UPDATE t SET a = iif(id = 1, 'y', 'x')",
    ),
    "triggers and cascades": (
        f"{FAMILY} CREATE TABLE log (n); CREATE TRIGGER d AFTER DELETE ON p BEGIN INSERT INTO log"
        " VALUES (1); END; CREATE TRIGGER i BEFORE INSERT ON p BEGIN SELECT raise(FAIL, 'n'); END",
        "PRAGMA foreign_keys = ON; DELETE FROM p WHERE id = 1; UPDATE p SET name = 'z'",
    ),
    "a step that orphans": (FAMILY, "DELETE FROM p"),
    "orphans from before": (f"{FAMILY} DELETE FROM p WHERE id = 1", "DELETE FROM c"),
    "added": (T, "ALTER TABLE t ADD c DEFAULT 1; CREATE TABLE u (a); INSERT INTO u VALUES (1)"),
    "dropped column": (f"{T} CREATE INDEX i ON t (b)", "ALTER TABLE t DROP a"),
    "dropped table": (f"{FAMILY} CREATE INDEX i ON p (name); {T}", "DROP TABLE c; DROP TABLE p"),
    "renamed": (
        f"{FAMILY} CREATE VIEW v AS SELECT name FROM p; CREATE INDEX i ON p (name)",
        "ALTER TABLE p RENAME TO people; ALTER TABLE people RENAME name TO title",
    ),
    "rebuilt": (
        f"{STRICT} CREATE INDEX i ON t (b); CREATE TABLE u (t REFERENCES t)",
        rebuild("b TEXT CHECK (b > 0), id INTEGER PRIMARY KEY, a", "b, id, a"),
    ),
    "a reference to a new table": (
        T,
        "CREATE TABLE p (id INTEGER PRIMARY KEY); DELETE FROM t WHERE id = 1;"
        + rebuild("id INTEGER PRIMARY KEY, a, b REFERENCES p", "*"),
    ),
    "rebuilt with another key": (
        "CREATE TABLE t (a TEXT PRIMARY KEY, b); INSERT INTO t (rowid, a) VALUES (4,'y'), (8,'x')",
        rebuild("id INTEGER PRIMARY KEY AUTOINCREMENT, a TEXT, b", "NULL, a, b"),
    ),
    "generated": (
        "CREATE TABLE t (a INT, g INT AS (a + 1) STORED, b ANY) STRICT;INSERT INTO t VALUES (1, 2)",
        "ALTER TABLE t DROP g; UPDATE t SET a = 5",
    ),
    "other objects": (
        f"{T} CREATE VIEW v AS SELECT 1 AS n; CREATE INDEX i ON t (a); CREATE INDEX j ON t (b);"
        "CREATE TRIGGER v INSTEAD OF INSERT ON v BEGIN SELECT 1; SELECT 2; END",
        "DROP VIEW v; CREATE VIEW v AS SELECT 2; DROP INDEX i; PRAGMA user_version = 4",
    ),
    "a view in a table's place": (T, "DROP TABLE t; CREATE VIEW t AS SELECT 1"),
    "text search": (TEXT, "DELETE FROM f WHERE rowid = 1"),
    "text search dropped": (TEXT + TREE, "DROP TABLE f; DROP TABLE r"),
    "older text search": (TEXT.replace("fts5", "fts4"), "UPDATE f SET body = 'owl'"),
    "text index": (INDEXED, "DELETE FROM t"),
    "text index dropped": (INDEXED, "DROP TABLE f; DROP TABLE t"),
    "contentless": (CONTENTLESS, "INSERT INTO f (rowid, a) VALUES (2, 'jay')"),
    "contentless dropped": (CONTENTLESS + T, "DROP TABLE f"),
    "tree": (TREE, "UPDATE r SET hi = 9"),
}


@pytest.mark.parametrize("case", EXACT)
def test_with_no_later_write_all_is_as_before_and_a_redo_as_after(db, case):
    db.sql(EXACT[case][0])
    before, changes = db.dump(), db.step(EXACT[case][1])
    after = db.dump()
    redo = db.undo(changes)
    assert db.dump() == before
    assert UNDO.check(changes[0], db.context, force=False).done
    db.undo(redo)
    assert db.dump() == after


SURVIVING = {
    "another column and row": (
        (T, "UPDATE t SET a = 'lost'", "UPDATE t SET b = 0; INSERT INTO t VALUES (3, 'z', 7)"),
        ("SELECT * FROM t", [(1, "x", 0), (2, "y", 0), (3, "z", 7)]),
    ),
    "a default in a column that comes back": (
        (
            "CREATE TABLE t (k TEXT PRIMARY KEY, a NOT NULL DEFAULT 2, b);"
            "INSERT INTO t VALUES ('x', 5, 6)",
            "ALTER TABLE t DROP a",
            "INSERT INTO t VALUES ('y', 7)",
        ),
        ("SELECT * FROM t", [("x", 5, 6), ("y", 2, 7)]),
    ),
    "a renamed table": (
        (T, "ALTER TABLE t RENAME TO u", "UPDATE u SET a = 'z' WHERE id = 2"),
        ("SELECT a FROM t", [("x",), ("z",)]),
    ),
    "an index and a trigger on a rebuilt table": (
        (
            T,
            "ALTER TABLE t DROP a",
            "CREATE INDEX i ON t (b); CREATE TRIGGER g AFTER INSERT ON t BEGIN SELECT new.b; END;"
            "CREATE TABLE u (n)",
        ),
        ("SELECT name FROM sqlite_master", [("t",), ("i",), ("g",), ("u",)]),
    ),
    "a column of a table whose rows were deleted": (
        (T, "DELETE FROM t WHERE id = 1", "ALTER TABLE t ADD c DEFAULT 3; UPDATE t SET c = 4"),
        ("SELECT id, c FROM t", [(1, 3), (2, 4)]),
    ),
    "a rowid that a delete had freed": (
        (
            "CREATE TABLE t (k, n); INSERT INTO t (k) VALUES ('a'), ('b')",
            "DELETE FROM t WHERE k = 'b'",
            "INSERT INTO t (k) VALUES ('c')",
        ),
        ("SELECT rowid, k FROM t ORDER BY 1", [(1, "a"), (2, "c"), (3, "b")]),
    ),
    "statistics": (
        (
            f"{T} CREATE INDEX i ON t (a); ANALYZE",
            "ALTER TABLE t DROP b",
            "DELETE FROM t WHERE id = 1",
        ),
        ("SELECT * FROM sqlite_stat1", [("t", "i", "2 1")]),
    ),
    "a sequence": (
        (
            "CREATE TABLE t (id INTEGER PRIMARY KEY AUTOINCREMENT, a, b);"
            "INSERT INTO t VALUES (1,1,1)",
            "ALTER TABLE t DROP a",
            "INSERT INTO t VALUES (9, 9); DELETE FROM t WHERE id = 9",
        ),
        ("SELECT * FROM sqlite_sequence", [("t", 9)]),
    ),
    "an orphan of their own": (
        (FAMILY, "DELETE FROM c WHERE id = 1", "INSERT INTO c VALUES (7, 7)"),
        ("SELECT p FROM c", [(1,), (2,), (7,)]),
    ),
    "text search": (
        (TEXT, "DELETE FROM f WHERE rowid = 1", "INSERT INTO f VALUES ('red kite')"),
        ("SELECT body FROM f('red')", [("red fox",), ("red kite",)]),
    ),
    "text index": (
        (INDEXED, "DELETE FROM t", "INSERT INTO t VALUES (3, 'z', 7)"),
        ("SELECT rowid FROM f('x OR z')", [(1,), (3,)]),
    ),
    "tree": (
        (TREE, "DELETE FROM r WHERE id = 1", "INSERT INTO r VALUES (3, 0, 2)"),
        ("SELECT id, rtreecheck('r') FROM r WHERE lo < 1 ORDER BY 1", [(1, "ok"), (3, "ok")]),
    ),
}


@pytest.mark.parametrize("case", SURVIVING)
def test_later_work_survives_an_undo_and_its_redo(db, case):
    scripts, (query, expected) = SURVIVING[case]
    changes = db.given(*scripts)
    theirs, dump = db.ask(query) if (virtual := "VIRTUAL" in scripts[0]) else None, db.dump()
    redo = db.undo(changes)
    assert db.ask(query) == expected
    db.undo(redo)
    # A module that writes by rows does not store them as it had.
    assert db.ask(query) == theirs if virtual else db.dump() == dump


FORCED = {
    "the same column": (
        T,
        "UPDATE t SET a = 'ours'",
        "UPDATE t SET a = 'theirs'",
        "2 rows changed",
    ),
    "a unique value under a collation": (
        "CREATE TABLE t (id INTEGER PRIMARY KEY, a COLLATE NOCASE UNIQUE ON CONFLICT REPLACE);"
        "INSERT INTO t VALUES (1, 'THEIRS')",
        "DELETE FROM t",
        "INSERT INTO t VALUES (2, 'theirs')",
        "unique value",
    ),
    "a child of a row that goes": (
        FAMILY,
        "INSERT INTO p VALUES (3, 'c')",
        "INSERT INTO c VALUES (3, 3)",
        "refers to",
    ),
    "data in an added column": (
        T,
        "ALTER TABLE t ADD c",
        "UPDATE t SET c = 'theirs'",
        "later data",
    ),
    "an added column's index": (T, "ALTER TABLE t ADD c", 'CREATE INDEX i ON t ("c")', "index i"),
    "views of a renamed table": (
        T,
        "ALTER TABLE t RENAME TO u",
        "CREATE VIEW v AS SELECT a FROM u; CREATE VIEW w AS SELECT * FROM v",
        "view v .* view w",
    ),
    "a changed index": (
        T,
        "CREATE INDEX i ON t (a)",
        "DROP INDEX i; CREATE INDEX i ON t (b)",
        "index i was changed",
    ),
    "an orphan in a table that goes": (
        FAMILY,
        "CREATE TABLE u (id INTEGER PRIMARY KEY, p REFERENCES p)",
        "INSERT INTO u VALUES (1, 9)",
        "would be dropped",
    ),
    "the version": (T, "PRAGMA user_version = 1", "PRAGMA user_version = 2", "user_version"),
}


@pytest.mark.parametrize("case", FORCED)
def test_a_conflict_changes_nothing_and_a_redo_brings_back_what_force_destroyed(db, case):
    first, step, later, said = FORCED[case]
    db.sql(first)
    before, changes = db.dump(), db.given("", step, later)
    theirs = db.dump()
    assert "theirs" not in db.refuses(changes, Conflict, said)
    redo = db.undo(changes, force=True)
    assert db.dump() == before
    db.undo(redo)
    assert db.dump() == theirs


FIRM = {
    "a dropped table": (T, "DELETE FROM t", "DROP TABLE t", "table t was renamed or dropped"),
    "a table that refers to one that goes": (
        T,
        "CREATE TABLE p (id INTEGER PRIMARY KEY)",
        "CREATE TABLE c (p REFERENCES p)",
        "table c was made since",
    ),
    "a column that is gone": (T, "ALTER TABLE t ADD c", "ALTER TABLE t DROP a", "column t.a was"),
    "a renamed column": (
        T,
        "DELETE FROM t",
        "ALTER TABLE t RENAME a TO z",
        "column t.a was renamed",
    ),
    "a partial index": (
        f"{T} CREATE UNIQUE INDEX i ON t (a) WHERE b > 0",
        "DELETE FROM t",
        "INSERT INTO t VALUES (3, 'x', 1)",
        "UNIQUE constraint failed: t.a",
    ),
    "a check across columns": (
        "CREATE TABLE t (id INTEGER PRIMARY KEY, a, b, CHECK (a < b));INSERT INTO t VALUES (1,5,6)",
        "UPDATE t SET a = 1",
        "UPDATE t SET b = 2",
        "a CHECK",
    ),
    "a value that the earlier type would alter": (
        STRICT,
        rebuild("id INTEGER PRIMARY KEY, a TEXT NOT NULL, b TEXT", "*"),
        "INSERT INTO t VALUES (3, 'z', '007')",
        r"type of t\.b",
    ),
    "contentless": (
        CONTENTLESS,
        "INSERT INTO f (rowid, a) VALUES (2, 'jay')",
        "INSERT INTO f (rowid, a) VALUES (3, 'kite')",
        "virtual table f",
    ),
    "a collation": (f"{T} CREATE INDEX i ON t (a COLLATE own)", "DELETE FROM t", "", "own program"),
    "a function": (f"{T} CREATE INDEX i ON t (own(a))", "DELETE FROM t", "", "own program"),
}


@pytest.mark.parametrize("case", FIRM)
def test_what_force_cannot_settle_is_refused_in_the_plan(db, case):
    db.refuses(db.given(*FIRM[case][:3]), FirmConflict, FIRM[case][3], force=True)


def test_a_later_row_gives_way_in_a_table_that_the_step_renumbered(db):
    first = "CREATE TABLE t (k TEXT PRIMARY KEY); INSERT INTO t (rowid, k) VALUES (2,'a'), (3,'b')"
    db.undo(db.given(first, rebuild("k PRIMARY KEY", "k"), "INSERT INTO t VALUES ('c')"))
    assert db.ask("SELECT rowid, k FROM t ORDER BY 1") == [(2, "a"), (3, "b"), (4, "c")]


def test_force_keeps_a_column_that_was_added_since(db):
    changes = db.given(T, "ALTER TABLE t DROP a", "ALTER TABLE t ADD c INT; UPDATE t SET c = id")
    db.refuses(changes, Conflict, "definition of table t")
    db.undo(changes, force=True)
    assert db.ask("SELECT * FROM t") == [(1, "x", 5, 1), (2, "y", 6, 2)]


def test_not_even_force_restores_a_row_whose_parent_is_gone(db):
    changes = db.given(FAMILY, "DELETE FROM c", "DELETE FROM p WHERE id = 1")
    db.refuses(changes, RowConflict, "parent row is gone")
    assert UNDO.check(changes[0], db.context, force=True).left == "c: 1 row"
    db.undo(changes, force=True)
    assert db.ask("SELECT * FROM c") == [(2, 2)]


def test_constraints_that_later_rows_break_are_left_off_until_those_are_mended(db):
    db.sql(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, a TEXT NOT NULL, b INT CHECK (b > 0), c NOT NULL,"
        " CONSTRAINT one UNIQUE (c, b)); CREATE UNIQUE INDEX i ON t (c);"
        "INSERT INTO t VALUES (1,'x',1,1)"
    )
    before = db.dump()
    step = rebuild("id INTEGER PRIMARY KEY, b INT, c NOT NULL", "id, b, c")
    changes = db.given("", step, "INSERT INTO t VALUES (2, 0, 2), (3, 0, 2)")
    notes = " ".join(UNDO.check(changes[0], db.context, force=False).notes)
    for statement in ('"a" SET NOT NULL', "ADD CHECK (b > 0)", 'ON "t"(c, b)', "INDEX i ON t (c)"):
        assert statement in notes
    assert (
        notes.count("3.53 or later, run: ALTER")
        == notes.count("3.53")
        == notes.count("ALTER T")
        == 2
    )
    db.undo(changes)
    assert db.ask("SELECT * FROM t") == [(1, "x", 1, 1), (2, None, 0, 2), (3, None, 0, 2)]
    definition = "CREATE TABLE t (id INTEGER PRIMARY KEY, a TEXT, b INT, c NOT NULL)"
    assert db.ask("SELECT sql FROM sqlite_master") == [(definition,)]
    assert db.undo(changes) == []
    db.sql("DELETE FROM t WHERE id > 1")
    db.undo(changes)
    assert db.dump() == before


def test_keeping_theirs_takes_back_the_rest_and_can_go_further_later(db):
    db.sql(T)
    before = db.dump()
    step = """ALTER TABLE t ADD c INT; UPDATE t SET a = 'ours';
        CREATE TABLE u (id INTEGER PRIMARY KEY);
        CREATE INDEX i ON u (id)"""
    later = "UPDATE t SET a = 'theirs', c = 1 WHERE id = 2; INSERT INTO u VALUES (1)"
    changes = db.given("", step, later)
    db.undo(changes, keep=True)
    assert db.ask("SELECT id, a, c FROM t") == [(1, "x", None), (2, "theirs", 1)]
    assert db.ask("SELECT name FROM pragma_table_info('t')") == [("id",), ("a",), ("b",), ("c",)]
    assert db.ask("SELECT * FROM u INDEXED BY i") == [(1,)]
    again = UNDO.check(changes[0], replace(db.context, keep_theirs=True), force=False)
    assert again.done and again.left
    db.undo(changes, force=True)
    assert db.dump() == before


def test_several_steps_are_one_transaction_that_leaves_out_what_came_between(db):
    changes = db.given(T, "ALTER TABLE t RENAME a TO n; ALTER TABLE t ADD c; CREATE TABLE u (x)")
    db.sql("INSERT INTO t (id, n) VALUES (3, 'theirs')")
    changes += db.step("ALTER TABLE t DROP c; DROP TABLE u; DELETE FROM t WHERE id = 1")
    changes += db.step("ALTER TABLE t ADD c; UPDATE t SET n = 0 WHERE id = 2; CREATE TABLE u (y)")
    after, commits = db.dump(), lambda: int.from_bytes(db.path.read_bytes()[24:28])
    earlier, [redo] = commits(), db.undo(changes)
    assert commits() == earlier + 1
    assert db.ask("SELECT id, a FROM t") == [(1, "x"), (2, "y"), (3, "theirs")]
    assert db.ask("SELECT name FROM sqlite_master") == [("t",)]
    db.undo([redo])
    assert db.dump() == after


def test_a_schema_change_between_two_steps_is_not_taken_for_theirs(db):
    changes = db.given(T, "DELETE FROM t WHERE id = 1", "CREATE TABLE theirs (n)")
    db.undo(changes + db.step("DELETE FROM t"))
    assert db.ask("SELECT count(*), (SELECT count(*) FROM theirs) FROM t") == [(2, 0)]


def test_the_plan_has_counts_and_the_diff_has_the_schema_and_rows(db):
    [change] = db.given(T, "DELETE FROM t WHERE id = 1; CREATE INDEX i ON t (a)")
    assert "t: will insert 1 row" in UNDO.check(change, db.context, force=False).notes
    lines = UNDO.diff(change, db.context).splitlines()
    assert {"+CREATE INDEX i ON t (a);", "-id=1, a='x', b=5"} <= set(lines)
