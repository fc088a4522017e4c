"""A SQLite database to undo steps in, with no worker. Python's own SQLite is the oracle."""

import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

from backout.compensations.context import Context
from backout.compensations.sqlite import undo
from backout.testing import undo_all
from tests.databases.test_sqlite_recording import Workspace
from tests.support.trees import tree

UNDO = undo.DatabaseUndo()
T = "CREATE TABLE t (id INTEGER PRIMARY KEY, a, b); INSERT INTO t VALUES (1,'x',5), (2,'y',6);"
FAMILY = """CREATE TABLE p (id INTEGER PRIMARY KEY, name);
CREATE TABLE c (id INTEGER PRIMARY KEY, p REFERENCES p ON DELETE CASCADE);
INSERT INTO p VALUES (1, 'a'), (2, 'b'); INSERT INTO c VALUES (1, 1), (2, 2);"""
STRICT = """CREATE TABLE t (id INTEGER PRIMARY KEY, a TEXT NOT NULL, b INT);
INSERT INTO t VALUES (1, 'x', 5), (2, 'y', 6);"""
TEXT = "CREATE VIRTUAL TABLE f USING fts5(body); INSERT INTO f VALUES ('red fox'), ('blue jay');"
INDEXED = f"""{T} CREATE VIRTUAL TABLE f USING fts5(a, content='t', content_rowid='id');
CREATE TRIGGER ti AFTER INSERT ON t BEGIN INSERT INTO f (rowid, a) VALUES (new.id, new.a); END;
CREATE TRIGGER td AFTER DELETE ON t BEGIN
    INSERT INTO f (f, rowid, a) VALUES ('delete', old.id, old.a); END;
INSERT INTO f (f) VALUES ('rebuild');"""
CONTENTLESS = """CREATE VIRTUAL TABLE f USING fts5(a, content='');
INSERT INTO f (rowid, a) VALUES (1, 'fox');"""
TREE = "CREATE VIRTUAL TABLE r USING rtree(id, lo, hi); INSERT INTO r VALUES (1, 0, 1), (2, 5, 6);"


class Database(Workspace):
    def __init__(self, folder):
        super().__init__(folder.resolve())
        self.context = Context(blobs=self.blobs, env={})

    def sql(self, script):
        super().sql(f"PRAGMA synchronous = OFF; {script}")

    def ask(self, query):
        with closing(sqlite3.connect(self.path)) as database:
            return database.execute(query).fetchall()

    def dump(self):
        """All that is stored, in its order and with its rowids, apart from sequences."""
        listed = "SELECT type, name, sql, rootpage > 0 FROM sqlite_master ORDER BY rowid"
        found = [self.ask("PRAGMA user_version"), self.ask("PRAGMA integrity_check")]
        with closing(sqlite3.connect(self.path)) as database:
            database.text_factory = lambda raw: ("text", raw)
            for kind, name, sql, stored in self.ask(listed):
                if name != "sqlite_sequence":
                    found.append((name, sql))
                    rowid = "" if "WITHOUT ROWID" in (sql or "") else "_rowid_,"
                    table = '"' + name.replace('"', '""') + '"'
                    query = f"SELECT {rowid} * FROM {table} NOT INDEXED"
                    found += map(
                        repr, database.execute(query) if stored and kind == "table" else ()
                    )
        return found

    def given(self, before, step, later=""):
        self.sql(before)
        changes = self.step(step)
        assert [each.kind for each in changes] == [UNDO.kind]
        self.sql(later)
        return changes

    def undo(self, changes, *, force=False, keep=False):
        return undo_all(changes, replace(self.context, keep_theirs=keep), force=force)

    def refuses(self, changes, error, match, **how):
        found = tree(self.root)
        with pytest.raises(error, match=match) as raised:
            UNDO.check(changes[0], self.context, force=how.get("force", False))
        assert tree(self.root) == found
        return str(raised.value)
