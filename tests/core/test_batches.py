"""A rollback of many files: written ahead in batches, and never all in memory."""

import os
import sys
import tracemalloc

import pytest

from backout.compensations.context import Context
from backout.compensations.files import write
from backout.compensations.files.drafts import drafted
from backout.compensations.files.entry import read_entry
from backout.compensations.files.record import FileRecord
from backout.compensations.files.writes import Put
from backout.model.errors import Conflict, StoreError
from backout.model.rollback import Item, RollbackRequest
from backout.store.rollbacks import Listing, RollbackRecord
from backout.store.store import Store
from tests.core.test_fold import change


@pytest.fixture
def batch(tmp_path):
    """The writes that take three files from `new` back to `old`."""
    context, folder = Context(blobs=Store(tmp_path / "home").blobs, env={}), tmp_path / "work"
    folder.mkdir()

    def state(path, text, mode):
        path.write_text(f"{text} {path.name}")
        path.chmod(mode)
        return read_entry(str(path), context.blobs, 100)

    paths = [folder.resolve() / name for name in "abc"]
    wanted = [state(path, "old", 0o750) for path in paths]
    puts = [Put(str(p), state(p, "new", 0o644), old) for p, old in zip(paths, wanted, strict=True)]
    return context, folder, puts


def texts(folder):
    return [path.read_text() for path in sorted(folder.iterdir())]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can ask about one file")
@pytest.mark.parametrize("kind", ["drafted", "written alone", "deleted"])
def test_a_file_that_is_opened_after_its_check_keeps_its_writer(batch, kind):
    context, folder, (a, b, c) = batch
    b = Put(b.path, b.found, None) if kind == "deleted" else b
    undos = [] if kind == "written alone" else [[a], [b], [c]]
    with (folder / "b").open("a") as log:
        with drafted(undos, context), (folder / "a").open():
            a.run(context)
            with pytest.raises(Conflict, match=rf"process {os.getpid()}\) has it open for writing"):
                b.run(context)
        log.write(" and more")
    assert texts(folder) == ["old a", "new b and more", "new c"]


def test_an_edit_after_a_file_was_drafted_survives_and_no_draft_stays(batch):
    context, folder, (a, b, c) = batch
    with drafted([[a], [b], [c]], context):
        assert len(texts(folder)) == 6
        os.utime(write.temporary_name(a.path), (0, 0))
        (folder / "b").write_text("mine")
        a.run(context)
        with pytest.raises(Conflict):
            b.run(context)
    assert texts(folder) == ["old a", "mine", "new c"]
    status = (folder / "a").stat()
    assert status.st_mode & 0o777 == 0o750 and status.st_mtime_ns >= a.found.mtime


def test_a_missing_copy_fails_only_its_own_file(batch):
    context, folder, (a, b, c) = batch
    context.blobs.database.execute("DELETE FROM blobs WHERE ref = ?", b.wanted.content)
    with drafted([[a], [b], [c]], context):
        a.run(context), c.run(context)
        with pytest.raises(StoreError, match="is missing"):
            b.run(context)
    assert texts(folder) == ["old a", "new b", "old c"]


@pytest.mark.slow
def test_a_worker_that_dies_among_drafts_leaves_none(own_backout, tmp_path):
    folder = own_backout.workspace
    (tmp_path / "dying.py").write_text(
        f"""import os
from backout.compensations.files import write
def put(path, *rest, real=write.put):
    if not os.path.exists(died := {str(tmp_path / "died")!r}):
        open(died, "w").write(" ".join(os.listdir({str(folder)!r})))
        open({str(folder / "b")!r}, "w").write("mine")
        os._exit(9)
    real(path, *rest)
write.put = put
"""
    )
    own_backout.home.mkdir(0o700, exist_ok=True)
    (own_backout.home / "settings.toml").write_text(f'plugins = ["{tmp_path}/dying.py"]\n')
    for name in "abc":
        (folder / name).write_text("old")
    own_backout.sh("sed -i s/old/new/ a b c")
    state = own_backout.json("rollback", "all")
    own_backout("confirm", state["rollback"], "--plan", state["plan"], expect=None)
    own_backout("show", state["rollback"], "--wait", expect=None)
    assert (tmp_path / "died").read_text().count(".backout-") == 3
    assert texts(folder) == ["old", "mine", "old"]


def test_a_large_steps_changes_take_under_a_kilobyte_each(tmp_path):
    changes = Store(tmp_path / "home").changes
    (tmp_path / "file").touch()
    entry, root = read_entry(str(tmp_path / "file"), None, 0), "/home/someone/project"
    found = [FileRecord(root, f"{root}/src/{n}.py", None, entry).finding() for n in range(1_200)]
    added = changes.add("task", 1, found)
    changes.of_step("task", 1, 30)
    tracemalloc.start()
    try:
        read = changes.of_step("task", 1)
        assert tracemalloc.get_traced_memory()[0] < 1_000 * len(found)
    finally:
        tracemalloc.stop()
    assert [each.model_dump() for each in read] == [each.model_dump() for each in added]


def test_a_plan_of_several_pages_comes_back_in_its_order(tmp_path):
    store = Store(tmp_path)
    items = [Item(**vars(change(f"1.{n}")), selected=n % 7 > 0) for n in range(600, 0, -1)]
    record = RollbackRecord(key="k", id="r", request=RollbackRequest(task="t"))
    store.rollbacks.put(record, Listing(store.blobs.temporary, items))
    assert store.rollbacks.items("k") == items
    assert [undo.item for undo in store.rollbacks.selected("k")] == [i for i in items if i.selected]
