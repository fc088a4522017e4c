"""Workspaces that watches do not cover: what a look costs, and what the person is told."""

import json
import os
import sys
import time
from contextlib import closing

import pexpect
import pytest

from backout.compensations.files import events
from backout.compensations.files.events import Watches, mounts_of
from backout.compensations.files.index import WorkspaceIndex
from backout.compensations.files.queues import Budget, Inotify
from backout.compensations.files.scan_reasons import Reasons
from backout.model.settings import FileSettings
from backout.store.store import Store
from tests.agents.driver import Conversation, install
from tests.support.product import BACKOUT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has events")
DEFAULTS = FileSettings()
NAMES = [f"{folder}/{number}" for folder in "abc" for number in range(5)]


def _tree(root):
    for name in NAMES:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("first")
    time.sleep(0.03)  # What is newer than a tick of the clock is read again.
    return root


@pytest.fixture
def root(tmp_path):
    return _tree(tmp_path.resolve() / "workspace")


def _index(root, watches=None):
    index = WorkspaceIndex(str(root), Store(root.parent / "home").blobs, lambda _: None, watches)
    for _ in range(2):
        index.warm(DEFAULTS)
    return index


def _texts(index, differences):
    """Each file's, before and after."""
    return {
        os.path.relpath(path, index.root): [index.blobs.get(each.content) for each in both]
        for path, both in differences.items()
    }


def _write_through_a_passing_link(path, text):
    os.link(path, outside := path.parents[2] / "outside")
    outside.write_text(text)
    outside.unlink()


@pytest.mark.parametrize("limits", [(4, 100), (4, 6), (8, 0), (0, 0)])
def test_past_any_limit_a_write_from_outside_is_not_taken_for_the_step_s(limits, root):
    """No folder has an event for it. An undo to the older text would destroy it."""
    with closing(Watches(*map(Budget, limits))) as watches:
        index = _index(root, watches)
        for name in NAMES:
            _write_through_a_passing_link(root / name, "by a person")
        index.mark("step", DEFAULTS)
        for name in NAMES:
            _write_through_a_passing_link(root / name, "by the step")
        found = _texts(index, index.since("step", DEFAULTS))
    assert found == {name: [b"by a person", b"by the step"] for name in NAMES}


def test_past_inotify_s_limit_nothing_is_scanned(root, monkeypatch):
    with closing(Watches(Budget(4))) as watches:
        index = _index(root, watches)
        if not watches.fanotify.taken:
            pytest.skip("this kernel, container or file system has no fanotify")
        for name in ("listdir", "scandir"):
            real = getattr(os, name)
            monkeypatch.setattr(os, name, _outside_only(real, root))
        index.mark("step", DEFAULTS)
        for name in NAMES:
            (root / name).write_text("second")
        assert len(index.since("step", DEFAULTS)) == len(NAMES)
    assert index.scanned is None


def _outside_only(real, root):
    def listing(folder):
        named = os.readlink(f"/proc/self/fd/{folder}") if isinstance(folder, int) else str(folder)
        assert not named.startswith(str(root))
        return real(folder)

    return listing


def test_a_full_scan_reads_the_index_only_of_folders_that_changed(root, monkeypatch):
    index, asked = _index(root), []
    known = index._known
    monkeypatch.setattr(index, "_known", lambda at, names: asked.append(at) or known(at, names))
    index.mark("step", DEFAULTS)
    status = (path := root / "b/3").stat()
    path.write_text("other")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert _texts(index, index.since("step", DEFAULTS)) == {"b/3": [b"first", b"other"]}
    assert asked == ["b"]


def test_a_scanned_folder_that_becomes_a_link_is_not_followed(root):
    with closing(Watches(Budget(1), Budget(0))) as watches:
        (root / "a/inner").mkdir()
        index = _index(root, watches)
        (root / "a").rename(elsewhere := root.parent / "elsewhere")
        (root / "a").symlink_to(elsewhere)
        index.mark("step", DEFAULTS)
        for name in ("new", "inner/new"):
            (elsewhere / name).touch()
        assert index.since("step", DEFAULTS) == {}


def test_an_idle_workspace_gives_up_its_watches_and_a_busy_one_does_not(root, monkeypatch):
    with closing(Watches(Budget(25), Budget(0))) as watches:
        first, second = (_index(each, watches) for each in (root, _tree(root.parent / "other")))
        first.warm(DEFAULTS)
        assert first.scanned is None
        assert "sudo sysctl fs.inotify.max_user_watches=" in second.scanned.text
        monkeypatch.setattr(events, "_IDLE_SECONDS", 0)
        for _ in range(2):
            second.warm(DEFAULTS)
        assert second.scanned is None


def test_when_other_programs_have_the_watches_it_leaves_them_some(root, monkeypatch):
    def refusing(queue, path, events, real=Inotify._watch):
        if len(queue) == 10 and path.removeprefix(queue.prefix) not in queue.key_of:
            raise OSError(28, "No space left on device")
        return real(queue, path, events)

    monkeypatch.setattr(Inotify, "_watch", refusing)
    with closing(Watches(fanotify=Budget(0))) as watches:
        index = _index(root, watches)
        index.mark("step", DEFAULTS)
        for name in NAMES:
            (root / name).write_text("second")
        assert len(index.since("step", DEFAULTS)) == len(NAMES)
        assert [len(each) for each in watches.inotify.taken.values()] == [5]


def test_each_cause_is_named(root, monkeypatch):
    table = f"1 0 8:1 / / rw - ext4 /dev/a rw\n2 1 0:9 / {root}/a rw - nfs4 b rw\n"
    monkeypatch.setattr(events, "_mounts", lambda root: mounts_of(root, table))
    assert "files on nfs4" in _index(root, Watches()).scanned.text
    monkeypatch.setattr(sys, "platform", "darwin")
    assert "only on Linux" in Reasons(root).expected(str(root), DEFAULTS).text


@pytest.mark.parametrize("text", ["", "[]", '{"now": {"/": 1}}'])
def test_a_damaged_list_of_reasons_is_an_empty_one(text, tmp_path):
    (tmp_path / "scanned.json").write_text(text)
    assert Reasons(tmp_path).texts() == {}


def test_a_step_says_it_once_and_doctor_and_status_always(backout):
    (settings := backout.home / "settings.toml").write_text("[files]\nmax_watches = 3\n")
    workspace = str(_tree(backout.workspace))

    first, second = (backout.sh("echo hello") for _ in range(2))

    said = backout.json("status")["scanning"][workspace]
    assert "files.max_watches is 3. Raise" in said
    assert (first.stdout, first.stderr, second.stderr) == ("hello\n", f"backout: {said}\n", "")
    assert f"scanning    {said}" in backout("status").stdout
    checks = json.loads(backout("doctor", "--json", expect=None).stdout)["checks"]
    assert {"name": "scanning", "result": "warning", "detail": said} in checks
    assert Reasons(backout.home).untold(workspace) == "", "a new worker would say it again"
    settings.unlink()
    assert backout.sh("true").stderr == ""
    assert workspace not in backout.json("status")["scanning"]


def test_a_hook_tells_the_person_and_not_the_model(backout):
    (backout.home / "settings.toml").write_text("[files]\nmax_watches = 0\n")
    install(backout, "claude-code")
    claude = Conversation(backout, "claude-code").started()

    first, second = claude.sh("touch one"), claude.sh("touch two")

    assert (list(first), second) == (["systemMessage"], {})
    assert f"scans all of {backout.workspace}, since" in first["systemMessage"]


SLOW_DISK = """
import os, time
from backout.compensations.files import index

def read_entry(path, *more, real=index.read_entry):
    while path.endswith("/slow") and os.path.exists(path):
        time.sleep(0.02)
    return real(path, *more)

index.read_entry = read_entry
"""


@pytest.mark.slow
def test_a_long_first_capture_shows_progress_only_at_a_terminal(own_backout, tmp_path):
    (plugin := tmp_path / "slow_disk.py").write_text(SLOW_DISK)
    own_backout.home.mkdir(0o700, exist_ok=True)
    (own_backout.home / "settings.toml").write_text(f'plugins = ["{plugin}"]\n')
    (slow := own_backout.workspace / "slow").touch()
    own_backout("start")
    piped = own_backout.spawn("run", "--", "true")
    where = {"cwd": own_backout.workspace, "env": own_backout.env}
    with closing(pexpect.spawn(str(BACKOUT), ["run", "--", "true"], **where)) as terminal:
        try:
            for _ in range(2):
                terminal.expect("backout: Copying the workspace: 0 of 1 paths")
        finally:
            slow.unlink()
        terminal.expect(pexpect.EOF)
    assert (*piped.communicate(), piped.returncode) == ("", "", 0)
