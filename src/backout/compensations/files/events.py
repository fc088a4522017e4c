"""Which paths may have changed since the last look, from the kernel's events.

The kernel queues an event before the call that caused it returns. So emptying the queues is a
barrier: whatever was written before it is reported. Events only say where to look, and a stat
says what changed. Whenever they may be incomplete, the answer is "look everywhere". A folder with
anything in it that got no watch is scanned at every look.
"""

import os
import re
import stat
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from backout.compensations.files.holders import HeldFiles
from backout.compensations.files.queues import (
    FOLDER,
    FOLDER_AND_FILES,
    Budget,
    Fanotify,
    Incomplete,
    Inotify,
    Queue,
)

MAX_WORKSPACES = 8
_IDLE_SECONDS = 300
"""A workspace that has had no step for this long gives up its watches to one that lacks some."""
_WITH_HANDLES = frozenset(("ext2", "ext3", "ext4", "xfs", "btrfs", "f2fs", "tmpfs"))
"""Here a file keeps one handle for life, which is how fanotify names it."""
_LOCAL = _WITH_HANDLES | {"zfs", "overlay"}
"""Network and FUSE file systems change without this kernel's knowledge."""


class Watch:
    """The events of one workspace. Paths are relative to it. Add a path before looking at it."""

    def __init__(self, root: str, inotify: Budget, fanotify: Budget, most: int | None) -> None:
        self.root, self.most, self.limit = root, most, inotify.limit
        self.used = time.monotonic()
        self.scanned: set[str] = set()
        """The folders that have no watch, or hold something that has none."""
        self._prefix = os.path.join(root, "")
        self._mounts = _mounts(root)
        self._queues: list[Queue] = [Inotify(self._prefix, inotify)]
        if fanotify.limit and all(kind in _WITH_HANDLES for _, _, kind in self._mounts):
            with suppress(OSError):  # An older kernel, or a container that forbids it.
                self._queues.append(Fanotify(self._prefix, fanotify))
        self._holders = HeldFiles(self._prefix)
        self.holders: HeldFiles | None = None
        """As of the last look, unless that was the first."""
        self._parts: dict[str, set[str]] = {}
        self._lacking: set[str] = set()
        self._again: set[str] = set()
        self._new_folders: set[str] = set()

    def __len__(self) -> int:
        return sum(map(len, self._queues))

    @property
    def unwatched(self) -> int:
        """How many folders are scanned at every look. A regenerable one counts once."""
        return len(self.scanned) + len(self._lacking)

    def add(self, path: str, events: int) -> None:
        if not self._add(path, events):
            self.scanned.add(path.rpartition("/")[0])

    def enter(self, folder: str) -> bool:
        """Call it before listing a folder. If true, add all that is in it."""
        if not self._add(folder, FOLDER):
            self.scanned |= {folder, folder.rpartition("/")[0]}
        elif self._with_room() is not None:
            self.scanned.discard(folder)
        return folder not in self.scanned

    def has_followed(self, folder: str) -> bool:
        """Whether events have told of every name that came or went there since the last look."""
        return folder not in self._new_folders and self._holding(folder) is not None

    def add_part(self, top: str, folder: str) -> None:
        """Watch a folder inside one that is not copied, until `top` is forgotten."""
        if not self._add(folder, FOLDER_AND_FILES):
            self._lacking.add(top)
        self._parts.setdefault(top, set()).add(folder)

    def look_again(self, path: str) -> None:
        """Name it at the next look, with or without an event."""
        self._again.add(path)

    def forget(self, path: str) -> None:
        for part in self._parts.pop(path, ()):
            self.forget(part)
        self.scanned.discard(path)
        for queue in self._queues:
            queue.forget(path)

    def changed(self) -> set[str] | None:
        """The paths to look at, each with all that is under it. None means everything."""
        self._new_folders = set()
        if not self._add("", FOLDER):
            self.scanned.add("")
        if self._new_folders or _mounts(self.root) != self._mounts:
            return None
        # These come before the queue is read, since a file that is closed meanwhile has an event.
        paths = {name for path in self._holders.paths() for name in self._names_of(path)}
        self.holders = self._holders
        paths |= self._again | self._lacking | self._events()
        self._again, self._lacking = set(), set()
        return None if "" in paths else paths

    def peek(self) -> set[str]:
        """The paths that had events since it was last asked. `changed` still names them."""
        paths = self._events()
        self._again |= paths
        return paths

    def close(self) -> None:
        for queue in self._queues:
            queue.close()

    def _add(self, path: str, events: int) -> bool:
        """False if no watch is to be had."""
        if (queue := self._holding(path)) is None and (queue := self._with_room()) is None:
            return False
        try:
            if queue.add(path, events) and events == FOLDER:
                self._new_folders.add(path)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            self.look_again(path)
        except OSError:
            queue.forget(path)
            self._again.update(queue.make_way())
            return False
        return True

    def _holding(self, path: str) -> Queue | None:
        for queue in self._queues:
            if path in queue.key_of:
                return queue
        return None

    def _with_room(self) -> Queue | None:
        if self.most is None or len(self) < self.most:
            for queue in self._queues:
                if queue.budget.left() > 0:
                    return queue
        return None

    def _names_of(self, path: str) -> list[str]:
        """A file's hard links need not all be in one queue, or have a watch."""
        with suppress(OSError):
            status = os.stat(self._prefix + path, follow_symlinks=False)
            if not stat.S_ISREG(status.st_mode):
                return []
            if status.st_nlink > 1:
                return [name for queue in self._queues for name in queue.names_of(path)]
        return [] if self._holding(path) is None else [path]

    def _events(self) -> set[str]:
        try:
            return {path for queue in self._queues for path in queue.changed()}
        except Incomplete:
            return {""}


class Watches:
    """A worker's watches, on its most recent workspaces.

    It takes half of the user's inotify watches, which editors and build tools share. Past that
    it takes fanotify's, which few other programs use.
    """

    def __init__(self, inotify: Budget | None = None, fanotify: Budget | None = None) -> None:
        self.inotify = inotify or Budget.share_of("inotify/max_user_watches", 0.5)
        self.fanotify = fanotify or Budget.share_of("fanotify/max_user_marks", 0.9)
        self._idle: dict[str, Watch] = {}
        self._lock = threading.Lock()

    @contextmanager
    def look(
        self, root: str, most: int | None, *, afresh: bool
    ) -> Iterator[tuple[Watch | None, set[str] | None]]:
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
                watch = self._start(root, most)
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

    def _start(self, root: str, most: int | None) -> Watch | None:
        with suppress(OSError):
            if self.inotify.limit and most != 0 and silent_file_system(root) is None:
                return Watch(root, self.inotify, self.fanotify, most)
        return None

    def _keep(self, watch: Watch) -> None:
        watch.used = time.monotonic()
        with self._lock:
            idle = self._idle
            idle[watch.root] = watch
            stale = (r for r, each in idle.items() if watch.used - each.used > _IDLE_SECONDS)
            roots = {*list(idle)[:-MAX_WORKSPACES], *(stale if watch.unwatched else ())}
            dropped = [idle.pop(root) for root in roots]
        for each in dropped:
            each.close()


def silent_file_system(root: str) -> str | None:
    """The type of a file system under the workspace that may change with no event."""
    kinds = [kind for _, _, kind in _mounts(root)] or ["unknown"]
    return next((kind for kind in kinds if kind not in _LOCAL), None)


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
