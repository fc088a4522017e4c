"""Events must find exactly what a full scan finds, and look at far less."""

import mmap
import os
import random
import shutil
import subprocess
import sys
import time
from contextlib import closing
from itertools import cycle
from pathlib import Path

import pytest

from backout.compensations.files import events, holders
from backout.compensations.files.events import MAX_WORKSPACES, Watches, mounts_of
from backout.compensations.files.index import WorkspaceIndex
from backout.compensations.files.queues import Budget
from backout.compensations.files.scan import Scan, TooLarge
from backout.model.errors import StoreError
from backout.model.settings import FileSettings
from backout.store.store import Store
from tests.performance.edits import Editor

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has inotify")
DEFAULTS = FileSettings()


@pytest.fixture
def root(tmp_path):
    folder = tmp_path.resolve() / "workspace"
    for name in ("top", "src/one", "src/two", "node_modules/left/pad.js"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"the text of {name}")
    return folder


LIMITS = {
    "inotify": lambda: Watches(),
    "fanotify": lambda: Watches(Budget(1)),
    "both": lambda: Watches(Budget(9), Budget(9)),
    "too few": lambda: Watches(Budget(6), Budget(0)),
    "none": lambda: Watches(Budget(0)),
}
past_the_limit = pytest.mark.parametrize(
    "watches", ["inotify", "fanotify", "too few"], indirect=True
)


@pytest.fixture
def watches(request):
    with closing(LIMITS[getattr(request, "param", "inotify")]()) as made:
        yield made


class Forgetful(dict):
    def __setitem__(self, key, value):
        pass


@pytest.fixture
def index(tmp_path, root, watches):
    return _index(root, tmp_path / "home", watches)


@pytest.fixture
def full_scans(monkeypatch):
    """The homes of the full scans so far."""
    homes, everything = [], Scan.everything
    monkeypatch.setattr(
        Scan, "everything", lambda scan: homes.append(Path(scan.home).name) or everything(scan)
    )
    return homes


def _index(root, home, watches=None):
    return WorkspaceIndex(str(root), Store(home).blobs, lambda _: None, watches)


def _changed(index, act, settings=DEFAULTS):
    index.mark("step", settings)
    act()
    found = index.since("step", settings)
    index.release("step")
    return {os.path.relpath(path, index.root) for path in found}


def _comparable(differences):
    """A folder's own time is no part of its state."""
    return {path: [state and state[:5] for state in both] for path, both in differences.items()}


@pytest.mark.parametrize(
    ("seed", "watches"),
    [
        pytest.param(seed, limit, marks=[pytest.mark.slow] * (seed >= 12))
        for seed, limit in zip(range(30), cycle(LIMITS))
    ],
    indirect=["watches"],
)
def test_events_equal_the_full_scan(seed, tmp_path, root, index, watches, full_scans, monkeypatch):
    """The reference compares every path with its index, every time."""
    reference, chance = _index(root, tmp_path / "reference"), random.Random(seed)
    reference.warm(DEFAULTS)
    reference._summaries = Forgetful()
    if seed % 2:  # Or what was just written is read again, and no folder gets a summary.
        monkeypatch.setattr("backout.compensations.files.entry.CLOCK_TICK_NS", 0)
    (tmp_path / "outside").mkdir()
    seen = 0
    with Editor(root, tmp_path / "outside", chance) as editor:
        for _ in range(40):
            between = [editor.edit() for _ in range(chance.randrange(3))]
            for each in (index, reference):
                each.mark("step", DEFAULTS)
            during = [editor.edit() for _ in range(chance.randrange(8))]
            found, wanted = (each.since("step", DEFAULTS) for each in (index, reference))
            assert _comparable(found) == _comparable(wanted), (between, during)
            seen += len(wanted)
            for each in (index, reference):
                each.release("step")
    assert seen > 10
    assert full_scans.count("home") == (1 if watches.inotify.limit else 80)


def test_every_batch_of_a_large_change_is_stored(root, index, monkeypatch):
    monkeypatch.setattr("backout.compensations.files.batches._BATCH_FILES", 3)
    texts = {str(root / f"file-{number}"): b"text %d" % number for number in range(20)}
    for path, text in texts.items():
        Path(path).write_bytes(text)
    index.mark("step", DEFAULTS)
    for path in texts:
        os.unlink(path)
    found = index.since("step", DEFAULTS)
    assert {path: index.blobs.get(old.content) for path, (old, _) in found.items()} == texts


def test_a_step_looks_only_at_what_changed(root, index, monkeypatch):
    index.warm(DEFAULTS)
    looked, lstat = [], os.lstat
    monkeypatch.setattr(os, "lstat", lambda path: looked.append(str(path)) or lstat(path))
    assert _changed(index, lambda: (root / "src/one").write_text("new")) == {"src/one"}
    assert {path for path in looked if not path.startswith("/proc/")} == {str(root / "src/one")}


@past_the_limit
def test_a_write_deep_in_a_regenerable_folder_names_the_folder(root, index, full_scans):
    deep = root / "node_modules/left/pad.js"
    assert _changed(index, lambda: deep.write_text("patched")) == {"node_modules"}
    assert len(full_scans) == 1


@past_the_limit
@pytest.mark.parametrize("kernel", ["this", "older"])
def test_a_write_through_another_process_s_map_is_seen(kernel, root, index, monkeypatch):
    if kernel == "older":
        monkeypatch.setattr(holders, "PROCMAP_QUERY", 0)
    script = (
        "import mmap, sys; stream = open(sys.argv[1], 'r+b'); view = mmap.mmap(stream.fileno(), 0)"
        "; import os; os.closerange(3, 99)"  # Python keeps a descriptor beside each map.
        "; print(flush=True); input(); view[:3] = b'NEW'; print(flush=True); input()"
        "; os._exit(0)"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([sys.executable, "-c", script, root / "top"], **pipes) as writer:
        writer.stdout.readline()
        index.warm(DEFAULTS)
        found = _changed(index, lambda: writer.stdin.write(b"\n") and writer.stdout.readline())
        writer.stdin.write(b"\n")
    assert found == {"top"}


@pytest.mark.parametrize("most", [None, 0, 2])
@pytest.mark.parametrize("closed", [False, True])
@pytest.mark.parametrize("through", ["its name", "a link outside"])
def test_a_second_write_to_a_mapped_page_is_in_the_before_state(
    tmp_path, root, index, most, closed, through
):
    settings, top = FileSettings(max_watches=most), root / "top"
    os.link(top, outside := tmp_path / "a link outside")
    opened = top if through == "its name" else outside
    with opened.open("r+b") as stream, mmap.mmap(stream.fileno(), 0) as view:
        view[:3] = b"1st"
        time.sleep(0.05)  # Past the clock's tick, within which any file is read again.
        index.warm(settings)
        index.warm(settings)
        view[:3] = b"2nd"
        if closed:
            view.close()
            stream.close()
        index.mark("step", settings)
    top.unlink()
    before, _ = index.since("step", settings)[str(top)]
    assert index.blobs.get(before.content).startswith(b"2nd")


def test_a_write_through_a_map_is_seen_while_only_its_file_stays_open(root, index):
    with (root / "top").open("r+b") as stream:

        def write():
            with mmap.mmap(stream.fileno(), 0) as view:
                view[:3] = b"NEW"

        assert _changed(index, write) == {"top"}


@pytest.mark.parametrize("watches", ["inotify", "fanotify"], indirect=True)
def test_an_overflow_loses_nothing(root, index, full_scans):
    limit = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    if limit > 100_000:
        pytest.skip("this machine's queue takes too long to fill")

    def flood():
        (root / "0").touch()
        for number in range(limit // 2 + 1):  # Each has two events, and no two are alike.
            os.rename(f"{root}/{number}", f"{root}/{number + 1}")
        os.unlink(f"{root}/{number + 1}")
        (root / "top").write_text("written after the queue was full")

    assert _changed(index, flood) == {"top"}
    assert _changed(index, (root / "top").unlink) == {"top"}
    assert len(full_scans) == 2


@pytest.mark.parametrize("watches", ["both"], indirect=True)
def test_a_workspace_that_outgrows_the_limits_is_scanned_only_in_part(root, index, full_scans):
    names = {f"file-{number}" for number in range(20)}
    for text in ("one", "two"):
        found = _changed(index, lambda text=text: [(root / n).write_text(text) for n in names])
        assert found == names
    assert len(full_scans) == 1
    assert "scans 1 folder of" in index.scanned.text
    assert _changed(index, lambda: [(root / name).unlink() for name in names]) == names
    index.warm(DEFAULTS)
    assert index.scanned is None


def test_a_restart_finds_what_happened_meanwhile(tmp_path, root, index, watches):
    index.mark("step", DEFAULTS)
    watches.close()
    (root / "top").write_text("while no worker ran")
    with closing(Watches()) as new:
        found = _index(root, tmp_path / "home", new).since("step", DEFAULTS)
    assert list(found) == [str(root / "top")]


@past_the_limit
@pytest.mark.parametrize("moved", ["the root", "its parent", "nothing"])
def test_a_replaced_root_is_compared_with_the_old_one(moved, tmp_path, root, watches):
    inner = root / "src"
    index = _index(inner, tmp_path / "home", watches)

    def replace():
        if moved == "nothing":
            shutil.rmtree(inner)
        else:
            (inner if moved == "the root" else root).rename(tmp_path / "aside")
        inner.mkdir(parents=True)
        (inner / "one").write_text("another")

    assert _changed(index, replace) == {"one", "two"}
    assert _changed(index, (inner / "one").unlink) == {"one"}


@past_the_limit
def test_a_missing_root_is_watched_again_when_it_returns(tmp_path, root, index):
    assert "top" in _changed(index, lambda: root.rename(tmp_path / "aside"))
    assert "top" in _changed(index, lambda: (tmp_path / "aside").rename(root))
    assert _changed(index, (root / "top").unlink) == {"top"}


def test_changed_settings_take_effect(root, index):
    pad = root / "node_modules/left/pad.js"
    index.warm(FileSettings(max_file_mb=1e-6))
    index.mark("step", FileSettings(regenerable=frozenset()))
    for path in (pad, root / "top"):
        path.unlink()
    found = index.since("step", FileSettings(regenerable=frozenset()))
    assert index.blobs.get(found[str(pad)][0].content) == b"the text of node_modules/left/pad.js"
    assert index.blobs.get(found[str(root / "top")][0].content) == b"the text of top"


def test_the_size_limit_follows_the_true_size(root, index):
    settings = FileSettings(max_workspace_files=6)
    for _ in range(4):
        assert _changed(index, (root / "new").touch, settings) == {"new"}
        assert _changed(index, (root / "new").unlink, settings) == {"new"}
    _changed(index, lambda: [(root / name).touch() for name in "xyz"], settings)
    with pytest.raises(TooLarge):
        index.mark("step", settings)


def test_a_look_that_fails_loses_no_event(root, index):
    def full(_):
        raise StoreError("no room")

    index.warm(DEFAULTS)
    (root / "top").write_text("by a person")
    index.make_room, usual = full, index.make_room
    with pytest.raises(StoreError):
        index.mark("refused", DEFAULTS)
    index.make_room = usual
    index.mark("step", DEFAULTS)
    (root / "top").unlink()
    before, _ = index.since("step", DEFAULTS)[str(root / "top")]
    assert index.blobs.get(before.content) == b"by a person"


@pytest.mark.parametrize("events", [True, False])
def test_a_file_that_found_no_room_is_copied_once_there_is(events, tmp_path, root, watches):
    def full(_):
        raise StoreError("no room")

    index, content = _index(root, tmp_path / "home", watches if events else None), b"x" * 2_000_000
    index.mark("first", DEFAULTS)
    (root / "dump").write_bytes(content)
    index.make_room, usual = full, index.make_room
    assert index.since("first", DEFAULTS)[str(root / "dump")][1].type == "large"
    index.make_room = usual
    index.mark("second", DEFAULTS)
    (root / "dump").unlink()
    before, _ = index.since("second", DEFAULTS)[str(root / "dump")]
    assert index.blobs.get(before.content) == content


def test_an_edit_is_not_taken_for_a_create_after_the_index_was_dropped(root, index):
    index.warm(DEFAULTS)
    index.database.execute("DELETE FROM files")
    index.mark("step", DEFAULTS)
    (root / "top").write_text("edited")
    before, _ = index.since("step", DEFAULTS)[str(root / "top")]
    assert index.blobs.get(before.content) == b"the text of top"


def test_only_the_latest_workspaces_stay_watched(tmp_path, watches):
    def queues():
        return [
            each for each in Path("/proc/self/fd").iterdir() if "inotify" in str(each.resolve())
        ]

    before, indexes = len(queues()), []
    for number in range(MAX_WORKSPACES + 3):
        (folder := tmp_path.resolve() / str(number)).mkdir()
        (folder / "file").touch()
        indexes.append(_index(folder, tmp_path / "home", watches))
        indexes[-1].mark(str(number), DEFAULTS)
        (folder / "file").write_text("edited")
    assert len(queues()) - before == MAX_WORKSPACES
    assert all(len(each.since(str(n), DEFAULTS)) == 1 for n, each in enumerate(indexes))


@pytest.mark.parametrize("kind", ["nfs4", "fuse.sshfs", "9p", "virtiofs", "cifs"])
@pytest.mark.parametrize("place", [".", "src"])
def test_a_remote_file_system_is_always_scanned(kind, place, root, index, full_scans, monkeypatch):
    index.warm(DEFAULTS)
    table = f"1 0 8:1 / / rw - ext4 /dev/a rw\n2 1 0:9 / {root / place} rw shared:1 - {kind} b rw\n"
    monkeypatch.setattr(events, "_mounts", lambda root: mounts_of(root, table))
    assert _changed(index, (root / "top").unlink) == {"top"}
    assert len(full_scans) == 3


def test_mounts_elsewhere_do_not_count():
    table = (
        "1 0 8:1 / / rw - overlay a rw\n"
        "2 1 0:2 / /my\\040disk rw - nfs4 b rw\n"
        "3 2 0:3 / /my\\040disk rw - xfs c rw\n"
        "4 3 0:4 / /my\\040disk/work-2 rw - fuse d rw\n"
    )
    assert mounts_of("/my disk/work", table) == [("3", "/my disk/", "xfs")]
