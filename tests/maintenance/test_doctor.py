import json
import os
import signal
import sqlite3
import zlib
from contextlib import closing

import pytest

from backout.planning.policy import PROJECT_FILE
from backout.store.blobs import reference
from backout.store.store import Store
from backout.store.verify import verify
from tests.maintenance.conftest import MB, large_copies, sql
from tests.support.copies import files_of
from tests.support.isolation import eventually

pytestmark = pytest.mark.slow


def problems(product, expect=1):
    report = product.json("doctor", expect=expect)
    assert report["ok"] == (expect == 0)
    return {c["name"]: c["detail"] for c in report["checks"] if c["result"] == "failed"}


def damage(product, **options):
    checks = verify(Store(product.home), **options)
    return {check.name: check.detail for check in checks if check.result != "ok"}


def test_before_first_use_it_passes_and_makes_nothing(own_backout):
    shown = own_backout("doctor").stdout
    assert "will be made by the first command" in shown
    assert not own_backout.home.exists()


def test_it_names_a_plugin_that_does_not_load(own_backout):
    own_backout.home.mkdir(0o700)
    (own_backout.home / "settings.toml").write_text('plugins = ["no_such_plugin"]')
    assert "no_such_plugin" in problems(own_backout)["plugins"]


def test_a_sound_home_passes_with_nothing_running(stopped):
    assert "3 tasks" in stopped("doctor").stdout
    assert not (stopped.home / "worker.sock").exists()


def test_it_names_a_damaged_task_while_the_others_work(stopped):
    sql(stopped.home, "UPDATE tasks SET body = x'00' WHERE id = 'old'")
    sql(stopped.home, "UPDATE changes SET data = x'00' WHERE task = 'old' AND step = 2")
    found = problems(stopped)
    assert list(found) == ["task old"]
    assert found["task old"].startswith("Damaged record: change 2.1, its record.")
    assert "-new before\n+new after" in stopped("diff", "2", "--task", "new").stdout
    assert list(problems(stopped)) == ["task old"], "the same with the services running"


def test_it_names_the_change_whose_copy_is_damaged_or_missing(stopped):
    wrong = zlib.compress(b"something else")
    sql(
        stopped.home, "UPDATE blobs SET body = ? WHERE ref = ?", wrong, reference([b"old before\n"])
    )
    sql(stopped.home, "DELETE FROM blobs WHERE ref = ?", reference([b"new before\n"]))
    found = damage(stopped)
    assert found.keys() == {"task old", "task new"}
    assert found["task old"].startswith("Damaged copy: change 2.1.")
    assert found["task new"].startswith("Missing copy: change 2.1.")
    assert damage(stopped, copies=False).keys() == {"task new"}


def test_it_still_names_the_change_after_its_undo_has_failed(stopped):
    sql(stopped.home, "DELETE FROM blobs WHERE ref = ?", reference([b"new before\n"]))
    planned = json.loads(stopped("rollback", "all", "--task", "new", "--json").stdout)
    stopped("confirm", planned["rollback"], "--plan", planned["plan"], expect=None)
    assert damage(stopped)["task new"].startswith("Missing copy: change 2.1.")


def test_it_finds_large_copies_that_are_gone_or_altered(stopped):
    blobs = Store(stopped.home).blobs
    gone, altered, _ = (files_of(blobs, ref)[0] for (ref,) in large_copies(stopped.home))
    gone.unlink()
    altered.write_bytes(b"\0" * altered.stat().st_size)
    found = sorted(detail.partition(".1.")[0] for detail in damage(stopped).values())
    assert found == ["Damaged copy: change 1", "Missing copy: change 1"]


def test_every_check_runs_however_many_fail(stopped):
    for name in ("store/store.db", "temporal.db"):
        for extra in stopped.home.glob(f"{name}-*"):
            extra.unlink()
        (stopped.home / name).write_bytes(b"not a database" * 1000)
    (stopped.home / "settings.toml").write_text("[store]\nquota = 5\n")
    stopped.home.chmod(0o755)
    (stopped.home / "temporal.db").chmod(0o644)
    found = problems(stopped)
    assert found.keys() == {"home", "settings", "server", "store"}
    assert found["home"].endswith(f"chmod go= {stopped.home} {stopped.home}/temporal.db")
    assert "quota" in found["settings"]
    assert "backup" in found["store"]


def test_a_store_over_its_quota_fails(stopped):
    (stopped.home / "settings.toml").write_text("[store]\nquota_mb = 1\n")
    assert 'Run "backout gc"' in problems(stopped)["space"]


def test_a_worker_that_hangs_is_named(own_backout):
    own_backout("up")
    assert problems(own_backout, expect=0) == {}
    own_backout.kill("worker", signal.SIGSTOP)
    try:
        assert "does not answer" in problems(own_backout)["worker"]
    finally:
        own_backout.kill("worker", signal.SIGCONT)
    assert problems(own_backout, expect=0) == {}


def test_its_trial_step_leaves_nothing(running):
    running("up")
    assert "a trial step was recorded" in running("doctor").stdout
    assert "doctor" not in running("tasks").stdout
    assert sql(running.home, "SELECT task FROM steps WHERE task LIKE '%doctor%'") == []


def test_it_fails_when_the_server_answers_but_cannot_write(own_backout):
    product = own_backout
    product("up")
    assert problems(product, expect=0) == {}
    eventually(lambda: "doctor" not in product.temporal("workflow", "list"), "the trial's deletion")

    # As with a server that expects a newer file: it answers, and cannot write.
    with closing(sqlite3.connect(product.home / "temporal.db", timeout=60)) as history:
        history.execute("ALTER TABLE history_node DROP COLUMN prev_txn_id")

    assert list(problems(product)) == ["step"]
    assert product.json("tasks") == []
    product("down")
    assert "cannot use it" in problems(product)["server"]


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("settings.toml", "[files]\nmax_workspace_files = 2", "files.max_workspace_files"),
        ("settings.toml", "[files]\nmax_workspace_mb = 1", "files.max_workspace_mb"),
        ("settings.toml", "[store]\nquota_mb = {room}", "store.quota_mb"),
        (PROJECT_FILE, "no_such_key: 1", "no_such_key"),
    ],
)
def test_it_names_what_refuses_a_step_in_this_folder(running, name, text, said):
    running("up")
    for each in "abc":
        (running.workspace / each).write_bytes(os.urandom(MB))
    path = (running.home if name == "settings.toml" else running.workspace) / name
    path.write_text(text.format(room=Store(running.home).blobs.used_bytes() / MB + 2))
    try:
        assert said in problems(running)["workspace"]
        assert said in running("run", "--", "true", expect=125).stderr
    finally:
        path.unlink()


def test_what_is_already_copied_needs_no_room(running):
    (running.workspace / "big").write_bytes(os.urandom(3 * MB))
    eventually(lambda: running.sh("true") and "0.0 MB to copy" in running("doctor").stdout)
