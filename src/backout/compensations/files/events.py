"""Which paths may have changed since the last look, from inotify.

The kernel queues an event before the call that caused it returns. So emptying the queue is a
barrier: whatever was written before it is reported. Events only say where to look, and a stat
says what changed. Whenever they may be incomplete, the answer is "look everywhere".
"""

import os
import re
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from backout.compensations.files.holders import HeldFiles

MAX_WORKSPACES = 8
_RETRY_SECONDS = 60
_LOCAL = frozenset(("ext2", "ext3", "ext4", "xfs", "btrfs", "f2fs", "zfs", "tmpfs", "overlay"))
"""Network and FUSE file systems change without this kernel's knowledge."""

# From inotify(7). The library that names them is installed only on Linux.
_MODIFY, _ATTRIB, _CLOSE_WRITE, _MOVE, _CREATE, _DELETE = 0x2, 0x4, 0x8, 0xC0, 0x100, 0x200
_UNMOUNT, _OVERFLOW, _IGNORED, _DONT_FOLLOW = 0x2000, 0x4000, 0x8000, 0x2000000

FILE = _MODIFY | _ATTRIB | _CLOSE_WRITE | _DONT_FOLLOW
"""Each file has a watch of its own, since its folder's misses a write through another hard link."""
FOLDER = _CREATE | _DELETE | _MOVE | _ATTRIB | _DONT_FOLLOW
_FOLDER_AND_FILES = FOLDER | FILE
"""For what is not copied, where one watch a file would cost more than it tells."""


class Watch:
    """The events of one workspace. Paths are relative to it. Add a path before looking at it."""

    def __init__(self, root: str, budget: int) -> None:
        from inotify_simple import INotify

        self.root, self.budget = root, budget
        self.exhausted = False
        self._prefix = os.path.join(root, "")
        self._mounts = _mounts(root)
        if not self._mounts or any(kind not in _LOCAL for _, _, kind in self._mounts):
            raise OSError(f"{root} is not wholly on a local file system")
        self._queue = INotify()
        self._holders = HeldFiles(self._prefix)
        self.holders: HeldFiles | None = None
        """As of the last look, unless that was the first."""
        self._watch_of: dict[str, int] = {}
        self._paths_of: dict[int, tuple[str, ...]] = {}
        self._parts: dict[str, set[str]] = {}
        self._again: set[str] = set()

    def __len__(self) -> int:
        return len(self._paths_of)

    def add(self, path: str, events: int) -> None:
        if self.exhausted:
            return
        try:
            number = self._queue.add_watch(self._prefix + path, events)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            self.look_again(path)
            return
        except OSError:
            self.exhausted = True
            return
        if self._watch_of.get(path) != number:
            self.forget(path)
            self._watch_of[path] = number
            self._paths_of[number] = (*self._paths_of.get(number, ()), path)
            self.exhausted = len(self._paths_of) > self.budget

    def add_part(self, top: str, folder: str) -> None:
        """Watch a folder inside one that is not copied, until `top` is forgotten."""
        self.add(folder, _FOLDER_AND_FILES)
        self._parts.setdefault(top, set()).add(folder)

    def look_again(self, path: str) -> None:
        """Name it at the next look, with or without an event."""
        self._again.add(path)

    def forget(self, path: str) -> None:
        for part in self._parts.pop(path, ()):
            self.forget(part)
        if (number := self._watch_of.pop(path, None)) is None:
            return
        if others := tuple(each for each in self._paths_of.pop(number) if each != path):
            self._paths_of[number] = others
        else:
            with suppress(OSError):  # The kernel drops the watch of a deleted file itself.
                self._queue.rm_watch(number)

    def changed(self) -> set[str] | None:
        """The paths to look at, each with all that is under it. None means everything."""
        root = self._watch_of.get("")
        self.add("", FOLDER)
        if self._watch_of.get("") != root or _mounts(self.root) != self._mounts:
            return None
        # These come before the queue is read, since a file that is closed meanwhile has an event.
        held = (self._watch_of.get(path, 0) for path in self._holders.paths())
        self.holders = self._holders
        paths = {path for number in held for path in self._paths_of.get(number, ())}
        paths, self._again = paths | self._again, set()
        paths |= self._events()
        return None if "" in paths or self.exhausted else paths

    def peek(self) -> set[str]:
        """The paths that had events since it was last asked. `changed` still names them."""
        paths = self._events()
        self._again |= paths
        return paths

    def _events(self) -> set[str]:
        paths = set()
        for number, mask, _, name in self._queue.read(timeout=0):
            if mask & (_OVERFLOW | _UNMOUNT):
                return {""}
            for path in self._paths_of.get(number, ()):
                paths.add(os.path.join(path, name) if name else path)
                if mask & _IGNORED:
                    self.forget(path)
        return paths

    def close(self) -> None:
        self._queue.close()


class Watches:
    """A worker's watches: on its most recent workspaces, and within half of the user's limit,
    which editors and build tools share."""

    def __init__(self, budget: int | None = None) -> None:
        self.budget = _user_limit() // 2 if budget is None else budget
        self._idle: dict[str, Watch] = {}
        self._retry: dict[str, float] = {}
        self._lock = threading.Lock()

    @contextmanager
    def look(self, root: str, *, afresh: bool) -> Iterator[tuple[Watch | None, set[str] | None]]:
        """The workspace's watch if it can have one, and what `changed` says.

        If the block raises, the watch is dropped, since its events were not acted on.
        """
        with self._lock:
            watch = self._idle.pop(root, None)
        try:
            paths = watch.changed() if watch is not None and not afresh else None
            if paths is None:
                if watch is not None:
                    watch.close()
                watch = self._start(root)
            yield watch, paths
        except BaseException:
            if watch is not None:
                watch.close()
            raise
        if watch is not None:
            self._keep(watch)

    def peek(self, root: str) -> set[str]:
        """Empty if the workspace has no watch, or is being looked at."""
        with self._lock:
            watch = self._idle.get(root)
            return set() if watch is None else watch.peek()

    def holders(self, root: str) -> HeldFiles | None:
        with self._lock:
            watch = self._idle.get(root)
            return None if watch is None else watch.holders

    def close(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.popitem()[1].close()

    def _start(self, root: str) -> Watch | None:
        if not self.budget or time.monotonic() < self._retry.get(root, 0):
            return None
        self._retry.pop(root, None)
        try:
            return Watch(root, self.budget)
        except OSError:
            return None

    def _keep(self, watch: Watch) -> None:
        if watch.exhausted:
            self._retry[watch.root] = time.monotonic() + _RETRY_SECONDS
            watch.close()
            return
        dropped = []
        with self._lock:
            idle = self._idle
            idle[watch.root] = watch
            while len(idle) > MAX_WORKSPACES or sum(map(len, idle.values())) > self.budget:
                dropped.append(idle.pop(next(iter(idle))))
        for oldest in dropped:
            oldest.close()


def _user_limit() -> int:
    if sys.platform == "linux":
        with suppress(OSError, ValueError):
            return int(Path("/proc/sys/fs/inotify/max_user_watches").read_text())
    return 0


def _mounts(root: str) -> list[tuple[str, str, str]]:
    """The id, place and type of the mount that holds the workspace, and of any inside it."""
    with open("/proc/self/mountinfo", "rb") as table:
        return mounts_of(root, os.fsdecode(table.read()))


def mounts_of(root: str, table: str) -> list[tuple[str, str, str]]:
    root = os.path.join(root, "")
    holding, inside = [], []
    for line in filter(None, table.split("\n")):
        number, _, _, _, escaped, rest = line.split(" ", 5)
        place = re.sub(r"\\(\d{3})", lambda code: chr(int(code[1], 8)), escaped).rstrip("/") + "/"
        mount = (number, place, rest.partition(" - ")[2].partition(" ")[0])
        if root.startswith(place):
            holding.append(mount)
        elif place.startswith(root):
            inside.append(mount)
    # Of two mounts in one place, the later hides the earlier.
    return sorted(holding, key=lambda mount: len(mount[1]))[-1:] + inside
