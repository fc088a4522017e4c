"""An undo beside other programs: their writes, their locks, and a kill."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace

import pytest

from backout.compensations.sqlite import undo
from backout.model.errors import BackoutError, Conflict, FirmConflict
from tests.databases.sqlite_undoing import (
    FAMILY,
    INDEXED,
    UNDO,
    Database,
    T,
)
from tests.support.trees import tree


@pytest.fixture
def db(tmp_path):
    return Database(tmp_path)


APP = """import sqlite3, sys
database = sqlite3.connect(sys.argv[1], isolation_level=None, timeout=60)
database.execute("PRAGMA synchronous = OFF")
for line in sys.stdin:
    print(database.execute(line).fetchall(), flush=True)
"""


@contextmanager
def app(path):
    """Another process, which keeps one connection."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-S", "-c", APP, path], **pipes) as process:

        def ask(statement):
            print(statement, file=process.stdin, flush=True)
            return process.stdout.readline().strip()

        yield ask


@pytest.mark.parametrize("journal", ["wal", "delete"])
def test_a_running_app_sees_the_undo_and_keeps_what_it_writes_meanwhile(db, journal):
    db.sql(f"PRAGMA journal_mode = {journal}; {INDEXED}")
    db.path.chmod(0o640)
    with app(db.path) as ask:
        assert ask("SELECT rowid FROM f('x')") == "[(1,)]"
        [change], status = (
            db.step("DELETE FROM t WHERE id = 1; ALTER TABLE t DROP b"),
            db.path.stat(),
        )
        ask("UPDATE t SET a = a")
        files, intended = tree(db.root), []
        reversal = UNDO.check(change, db.context, force=False)
        assert tree(db.root) == files
        ask("INSERT INTO t VALUES (3, 'z')")
        redo = UNDO.undo(change, reversal, replace(db.context, intend=intended.append))
        assert intended == [redo]
        ask("INSERT INTO t (id, a, b) VALUES (4, 'x', 8)")
        UNDO.verify(change, reversal, db.context)
        assert ask("SELECT b FROM t") == "[(5,), (6,), (None,), (8,)]"
        assert ask("SELECT rowid FROM f('x OR z')") == "[(1,), (3,), (4,)]"
        assert ask("PRAGMA journal_mode") == str([(journal,)])
    assert db.path.stat()[:6] == status[:6]


@pytest.mark.parametrize("force", [False, True])
def test_a_write_to_the_same_row_after_the_check_is_left_alone(db, force):
    [change] = db.given(T, "UPDATE t SET a = 'ours'")
    reversal = UNDO.check(change, db.context, force=force)
    db.sql("UPDATE t SET a = 'theirs' WHERE id = 2")
    with pytest.raises(Conflict):
        UNDO.undo(change, reversal, db.context)
    assert db.ask("SELECT a FROM t") == [("ours",), ("theirs",)]
    with pytest.raises(BackoutError, match="reading it back"):
        UNDO.verify(change, reversal, db.context)


def test_a_lock_that_is_kept_ends_in_a_refusal(db, monkeypatch):
    monkeypatch.setattr(undo, "LOCK_SECONDS", 0.05)
    changes = db.given(f"PRAGMA journal_mode = WAL; {T}", "DELETE FROM t")
    with app(db.path) as ask:
        ask("BEGIN IMMEDIATE")
        with pytest.raises(BackoutError, match=r"keeps app\.db locked, so nothing was changed"):
            db.undo(changes)
    assert db.ask("SELECT * FROM t") == []


@pytest.mark.parametrize("journal", ["wal", "delete"])
def test_a_kill_before_the_commit_leaves_nothing_and_another_attempt_carries_on(
    db, journal, monkeypatch
):
    db.sql(f"PRAGMA journal_mode = {journal}; {FAMILY}")
    before, [change] = db.dump(), db.step("DELETE FROM c; ALTER TABLE p DROP name")
    after, children, popen = db.dump(), [], subprocess.Popen
    reversal = replace(UNDO.check(change, db.context, force=False), redo=())
    monkeypatch.setattr(undo, "_SETTINGS", "PRAGMA cache_size = 1")  # So that it writes early.
    monkeypatch.setattr(
        subprocess, "Popen", lambda *a, **k: children.append(popen(*a, **k)) or children[-1]
    )

    def kill(_redo):
        os.kill(children[-1].pid, signal.SIGKILL)
        children[-1].wait()

    with pytest.raises(BackoutError, match="ended"):
        UNDO.undo(change, reversal, replace(db.context, intend=kill))
    assert not UNDO.check(change, db.context, force=False).done
    assert db.dump() == after
    db.undo([change])
    assert db.dump() == before


def test_something_else_at_the_path_is_a_conflict(db, tmp_path):
    changes, aside = db.given(T, "DELETE FROM t"), tmp_path / "aside.db"
    db.path.rename(aside)
    db.refuses(changes, FirmConflict, "deleted or moved", force=True)
    db.path.symlink_to(aside)
    db.refuses(changes, FirmConflict, "a link", force=True)
    db.path.unlink()
    db.sql(f"{T} UPDATE t SET id = id + 5")
    db.refuses(changes, Conflict, "another database")
    db.path.write_bytes(aside.read_bytes())  # As when its deletion is undone.
    db.undo(changes)
    assert db.ask("SELECT id FROM t") == [(1,), (2,)]
