"""Finds what differs between a workspace and its index, by stat alone."""

import hashlib
import os
import stat
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from backout.compensations.files.entry import Entry, fingerprinted, stamp
from backout.compensations.files.events import FILE, FOLDER, Watch
from backout.compensations.files.names import (
    VERSION_CONTROL,
    folded,
    is_terraform_state,
    is_too_deep,
    listing,
    spelled,
)
from backout.local.home import settings_path
from backout.model.errors import BackoutError
from backout.model.settings import FileSettings
from backout.model.text import one_line

Known = Callable[[str, list[str] | None], dict[str, str | None]]
"""For a folder, the index's stamp of each of those names, or of all its names. A stamp of None
means that the path must be read again."""
OVER_THE_CAP = " over"
"""Ends the stamp of a file that is too large to copy, so that a change of the cap takes effect."""
_Children = Iterable[tuple[str, bool]]
"""Each name, and whether it is a folder."""


class SuspectPath(NamedTuple):
    """A path that may have changed."""

    path: str
    stamp: str | None
    """None if the path is gone."""
    ctime: int = 0
    size: int = 0
    entry: Entry | None = None
    """Already known, for what is never copied."""
    indexed: bool = True


@dataclass
class Scan:
    """In what it returns, parents come before their children."""

    root: str
    settings: FileSettings
    known: Known
    home: str
    """Backout's own folder, which may lie inside the workspace."""
    watch: Watch | None = None
    files: int = 0
    bytes: int = 0
    """The workspace's size so far. A scan of only some paths keeps it an upper bound."""

    def __post_init__(self) -> None:
        self._prefix = os.path.join(self.root, "")
        self._cap = self.settings.max_file_bytes
        self._suspects: list[SuspectPath] = []
        self._whole = False

    def everything(self) -> list[SuspectPath]:
        self._whole, self.files, self.bytes = True, 0, 0
        self._add_watch("", FOLDER)
        self._descend([""])
        return self._suspects

    def only(self, paths: Iterable[str]) -> list[SuspectPath]:
        """Look at these relative paths, and at everything under them."""
        self._count(0, 0)
        tops = set(map(self._owner, paths))
        by_folder = defaultdict(list)
        for path in sorted(tops):
            if tops.isdisjoint(_parents(path)):
                folder, _, name = path.rpartition("/")
                by_folder[folder].append(name)
        for folder, names in by_folder.items():
            full = {name: os.path.join(self.root, folder, name) for name in names}
            if len(set(map(folded, names))) < len(names):
                # Where case is ignored, a renamed file still answers to its old name.
                full = {name: path for name, path in full.items() if spelled(path) == path}
            children = ((name, _is_folder(path)) for name, path in full.items())
            self._descend(self._compare(folder, children, self.known(folder, names)))
        return self._suspects

    def _owner(self, path: str) -> str:
        """What lies in a regenerable folder is known only as part of it."""
        regenerable = self.settings.regenerable
        return next((p for p in _parents(path) if p.rpartition("/")[2] in regenerable), path)

    def _descend(self, pending: list[str]) -> None:
        while pending:
            folder = pending.pop()
            pending += self._compare(folder, self._children(folder), self.known(folder, None))

    def _compare(self, folder: str, children: _Children, known: dict[str, str | None]) -> list[str]:
        """Returns the folders to go into."""
        inner, above = [], f"{folder}/" if folder else ""
        for name, is_folder in children:
            path = above + name
            if not (status := self._status(path, name, is_folder, FOLDER if is_folder else FILE)):
                continue
            size = status.st_size if stat.S_ISREG(status.st_mode) else 0
            entry = self._uncopied(path, name, status)
            entry = entry and entry.of(self._prefix + path, status)
            now = indexed_stamp(status, self._cap, entry)
            indexed = name in known
            differs = known.pop(name, None) != now
            if differs:
                self._suspects.append(
                    SuspectPath(path, now, status.st_ctime_ns, size, entry, indexed)
                )
            if differs or self._whole:
                self._count(self._whole or not indexed, size)
            if entry is None and stat.S_ISDIR(status.st_mode):
                inner.append(path)
        self._suspects += (SuspectPath(above + name, None) for name in known)
        return inner

    def _children(self, folder: str) -> _Children:
        children = listing(self._prefix + folder)
        return [(child.name, child.is_dir(follow_symlinks=False)) for child in children]

    def _status(self, path: str, name: str, is_folder: bool, events: int) -> os.stat_result | None:
        """None for what is gone or ignored. The watch comes first, so no write falls between."""
        full = self._prefix + path
        if _is_ignored(name, is_folder, self.settings) or full == self.home:
            return None
        if events and name not in VERSION_CONTROL:
            self._add_watch(path, events)
        try:
            status = os.lstat(full)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return None
        return None if stat.S_ISSOCK(status.st_mode) else status

    def _add_watch(self, path: str, events: int) -> None:
        if self.watch is not None:
            self.watch.add(path, events)

    def _uncopied(self, path: str, name: str, status: os.stat_result) -> Entry | None:
        if name in VERSION_CONTROL:
            return Entry("git")
        if not stat.S_ISDIR(status.st_mode):
            return fingerprinted("state", status) if is_terraform_state(name) else None
        if name in self.settings.regenerable:
            return self._regenerable(path)
        if is_too_deep(self._prefix + path):
            if self.watch is not None:
                self.watch.look_again(path)
            return deep_folder(self._prefix + path)
        return None

    def _regenerable(self, top: str) -> Entry:
        digest, pending, size, newest = hashlib.sha256(), [top], 0, 0
        while pending:
            folder = pending.pop()
            if self.watch is not None:
                self.watch.add_part(top, folder)
            for name, is_folder in sorted(self._children(folder)):
                path = f"{folder}/{name}"
                if not (status := self._status(path, name, is_folder, 0)):
                    continue
                if stat.S_ISDIR(status.st_mode):
                    pending += [] if is_too_deep(self._prefix + path) else [path]
                    mark = ""
                else:
                    # Not ctime: package managers hard-link these files from other projects.
                    mark = f"{status.st_mtime_ns} {status.st_size} {status.st_ino}"
                    size, newest = size + status.st_size, max(newest, status.st_mtime_ns)
                digest.update(os.fsencode(f"{path} {status.st_mode} {mark}\0"))
        return Entry("regenerable", 0, digest.hexdigest()[:32], size=size, mtime=newest)

    def _count(self, files: int, size: int) -> None:
        self.files += files
        self.bytes += size if size <= self._cap else 0
        if self.files > self.settings.max_workspace_files:
            self._refuse(f"{self.settings.max_workspace_files:,} files", "max_workspace_files")
        if self.bytes > self.settings.max_workspace_mb * 1e6:
            self._refuse(f"{self.settings.max_workspace_mb:,g} MB to copy", "max_workspace_mb")

    def _refuse(self, limit: str, setting: str) -> None:
        raise TooLarge(
            f"The workspace {one_line(self.root)} is over the limit of {limit}. Use a smaller "
            'workspace (run "backout start" in the project), '
            f"or raise files.{setting} in {settings_path(str(self.home))}."
        )


class TooLarge(BackoutError):
    """The workspace is over a limit."""


def indexed_stamp(status: os.stat_result, cap: int, uncopied: Entry | None = None) -> str:
    now = f"{uncopied.type} {uncopied.content} {uncopied.born}" if uncopied else stamp(status)
    over = stat.S_ISREG(status.st_mode) and status.st_size > cap
    # With the inode, so that a row without one is read again.
    return f"{status.st_ino} {now}{OVER_THE_CAP * over}"


def deep_folder(top: str) -> Entry:
    """All that is under it as one fingerprint, read by descriptors, since paths would not reach."""
    digest, pending, flags = hashlib.sha256(), [], os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
    with suppress(OSError):
        pending.append(os.open(top, flags))
    while pending:
        folder = pending.pop()
        with suppress(OSError):
            for name in sorted(os.listdir(folder)):
                status = os.lstat(name, dir_fd=folder)
                digest.update(os.fsencode(f"{name} {stamp(status)}\0"))
                if stat.S_ISDIR(status.st_mode):
                    pending.append(os.open(name, flags, dir_fd=folder))
        os.close(folder)
    return Entry("deep", 0, digest.hexdigest()[:32])


def _is_ignored(name: str, is_folder: bool, settings: FileSettings) -> bool:
    if is_folder:
        return name in settings.ignored
    return name.startswith(".backout-") and name.endswith(".tmp")


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _parents(path: str) -> Iterator[str]:
    """Outermost first."""
    return accumulate(path.split("/")[:-1], "{}/{}".format)
