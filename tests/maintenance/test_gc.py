"""gc in a home where nothing runs."""

import os
import shutil
import time

import pytest

from backout.engine.maintenance import GcRequest, collect
from backout.model.errors import StoreError
from backout.store.store import Store
from backout.store.verify import verify
from tests.maintenance.conftest import MB, large_copies, sql, tasks_with_undo

DAY = 86_400


def gc(product, **request):
    return collect(product.home, GcRequest(**request))


def age(product, task, days):
    sql(product.home, "UPDATE tasks SET created = created - ? WHERE id = ?", days * DAY, task)
    sql(product.home, "UPDATE steps SET closed = closed - ? WHERE task = ?", days * DAY, task)


def limit(product, text):
    (product.home / "settings.toml").write_text(f"[store]\n{text}\n")


@pytest.mark.slow
def test_within_its_limits_it_expires_nothing(stopped):
    before = large_copies(stopped.home)
    assert gc(stopped).tasks == []
    assert large_copies(stopped.home) == before
    assert tasks_with_undo(stopped.home) == {"live", "old", "new"}


def test_the_age_limit_takes_finished_tasks_and_never_a_running_one(stopped):
    age(stopped, "old", 91)
    age(stopped, "live", 400)
    age(stopped, "new", 89)
    shown = stopped("gc").stdout
    assert "Expired task old: too old.\nKept task live: it is still running.\nFreed 2.0 MB" in shown
    assert tasks_with_undo(stopped.home) == {"live", "new"}
    assert len(large_copies(stopped.home)) == 2
    assert [check.result for check in verify(Store(stopped.home))] == ["ok"]
    assert not (stopped.home / "worker.sock").exists(), "gc started the worker"


def test_a_dry_run_changes_nothing_and_foretells_the_real_one(stopped):
    everything = "SELECT ref FROM blobs UNION ALL SELECT data FROM changes"
    before = sql(stopped.home, everything), large_copies(stopped.home)
    foretold = gc(stopped, dry_run=True, older_than_days=0)
    assert (sql(stopped.home, everything), large_copies(stopped.home)) == before
    done = gc(stopped, older_than_days=0)
    assert [each.name for each in done.tasks] == ["old", "new"]
    assert (done.tasks, done.copies, done.freed_bytes) == (
        foretold.tasks,
        foretold.copies,
        foretold.freed_bytes,
    )


def test_the_quota_takes_the_oldest_and_no_more(stopped):
    limit(stopped, "quota_mb = 5.5")
    assert [(each.name, each.why) for each in gc(stopped).tasks] == [("old", "quota")]
    assert len(large_copies(stopped.home)) == 2
    assert 4 * MB < Store(stopped.home).blobs.used_bytes() < 4.4 * MB


def test_the_free_space_floor_takes_the_oldest(stopped, monkeypatch):
    usage = shutil.disk_usage(stopped.home)._replace(free=4 * MB)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    limit(stopped, "min_free_mb = 4.5")
    assert [(each.name, each.why) for each in gc(stopped).tasks] == [("old", "free_space")]
    assert tasks_with_undo(stopped.home) == {"live", "new"}


@pytest.mark.parametrize("setting", ["quota_mb = 1", "min_free_mb = 1e12"])
def test_a_limit_that_cannot_be_met_costs_no_undo(stopped, setting):
    limit(stopped, setting)
    report = stopped.json("gc", expect=1)
    assert report["unmet"] == [f"store.{setting.split()[0]}"]
    assert report["kept"] == [{"name": "live", "why": "it is still running"}]
    assert tasks_with_undo(stopped.home) == {"live", "old", "new"}


def test_the_unattended_run_obeys_the_age_limit_only(stopped):
    limit(stopped, "quota_mb = 5.5")
    assert gc(stopped, by_age_only=True).tasks == []


def test_a_note_keeps_what_it_names_through_any_depth_of_json(stopped):
    blobs = Store(stopped.home).blobs
    leaf, garbage = blobs.put(b"leaf"), blobs.put(b"garbage")
    # The reference lies across the end of a large copy's first chunk.
    middle = blobs.put_json(["x" * (2**20 - 40), leaf, os.urandom(9).hex()])
    blobs.remember("last applied", {"configuration": blobs.put_json({"files": middle})})
    output = blobs.put(b"a check's output")
    blobs.remember("task:old output", output)
    gc(stopped)
    assert blobs.get(output) == b"a check's output"
    gc(stopped, older_than_days=0)
    assert blobs.get(leaf) == b"leaf"
    for gone in (garbage, output):
        with pytest.raises(StoreError, match="is missing"):
            blobs.get(gone)


def test_the_database_file_shrinks(stopped):
    store = Store(stopped.home)
    with store.database.transaction():
        for _ in range(30):
            store.blobs.put(os.urandom(200_000))
    store.database.rows("PRAGMA wal_checkpoint(TRUNCATE)")
    assert store.database.path.stat().st_size > 6 * MB
    gc(stopped)
    assert store.database.path.stat().st_size < 1 * MB


def test_a_damaged_record_keeps_what_it_may_have_named_and_stops_nothing_else(stopped):
    sql(stopped.home, "UPDATE changes SET data = x'00' WHERE task = 'live'")
    report = gc(stopped, older_than_days=0)
    assert "A record of live is damaged" in report.notes[0]
    assert len(large_copies(stopped.home)) == 1


def test_only_old_leftovers_go(stopped):
    tmp, objects = stopped.home / "store/tmp", stopped.home / "store/objects"
    (tmp / "call-crashed").mkdir()
    for path in (tmp / "call-crashed/plan", tmp / "half", tmp / "fresh", objects / ("0" * 64)):
        path.write_text("x")
    (tmp / "link").symlink_to(stopped.workspace)
    for path in {*tmp.iterdir(), *objects.iterdir()} - {tmp / "fresh"}:
        os.utime(path, (time.time() - 2 * DAY,) * 2, follow_symlinks=False)
    assert gc(stopped).leftovers == 4
    assert [path.name for path in tmp.iterdir()] == ["fresh"]
    assert [check.result for check in verify(Store(stopped.home))] == ["ok"]
    assert (stopped.workspace / "old/small").exists()


def test_a_home_that_was_never_used_is_left_unmade(own_backout):
    assert own_backout.json("gc")["freed_bytes"] == 0
    assert "--older-than" in own_backout("gc", "--older-than", "-1", expect=2).stderr
    assert not own_backout.home.exists()
