"""Finds what differs between a workspace and its index, by stat alone."""

import hashlib
import os
import stat
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from operator import attrgetter
from typing import NamedTuple

from backout.compensations.files.entry import Entry, fingerprinted, stamp
from backout.compensations.files.events import Watch
from backout.compensations.files.names import (
    VERSION_CONTROL,
    folded,
    is_terraform_state,
    is_too_deep,
    listing,
    spelled,
)
from backout.compensations.files.queues import FILE, FOLDER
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
_STAMPED = attrgetter("st_mtime_ns", "st_ctime_ns", "st_size", "st_ino")
_UNLISTED = (FileNotFoundError, NotADirectoryError, PermissionError)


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


@dataclass(slots=True)
class Summary:
    """A folder's children, as they were when all of them matched the index."""

    digest: int = 0
    """Of their names and stats."""
    files: int = 0
    bytes: int = 0
    inner: list[str] = field(default_factory=list)
    opaque: list[str] = field(default_factory=list)
    """The names of the folders that are known by a fingerprint, which their stat does not show."""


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
    summaries: dict[str, Summary] = field(default_factory=dict)
    """By folder. Whoever changes the index there removes it."""

    def __post_init__(self) -> None:
        self._prefix = os.path.join(self.root, "")
        self._cap = self.settings.max_file_bytes
        self._suspects: list[SuspectPath] = []
        self._whole = False
        self._entered: set[str] = set()
        self._no_folders: set[str] = set()
        """Paths of the index that are gone, or differ and are not folders to go into."""

    def everything(self) -> list[SuspectPath]:
        self._whole, self.files, self.bytes = True, 0, 0
        self._descend([""])
        return self._suspects

    def only(self, paths: Iterable[str]) -> list[SuspectPath]:
        """Look at these relative paths and everything under them, and where a watch is lacking."""
        self._count(0, 0)
        tops = set(map(self._owner, paths))
        by_folder = defaultdict(list)
        for path in sorted(tops):
            if tops.isdisjoint(_parents(path)):
                folder, _, name = path.rpartition("/")
                by_folder[folder].append(name)
        scanned = set[str]() if self.watch is None else self.watch.scanned
        unwatched = scanned.copy()
        for folder in sorted(unwatched.union(by_folder)):
            if self._no_folders and not self._no_folders.isdisjoint(_parents(f"{folder}/")):
                scanned.discard(folder)  # It may now lead through a link.
                continue
            if names := by_folder.get(folder):
                self._descend(self._compare(folder, self._named(folder, names), names).inner)
            if folder in unwatched and folder not in self._entered:
                self._descend([folder], deep=False)
        return list({each.path: each for each in self._suspects}.values())

    def _named(self, folder: str, names: list[str]) -> _Children:
        full = {name: os.path.join(self.root, folder, name) for name in names}
        if len(set(map(folded, names))) < len(names):
            # Where case is ignored, a renamed file still answers to its old name.
            full = {name: path for name, path in full.items() if spelled(path) == path}
        return ((name, _is_folder(path)) for name, path in full.items())

    def _owner(self, path: str) -> str:
        """What lies in a regenerable folder is known only as part of it."""
        regenerable = self.settings.regenerable
        return next((p for p in _parents(path) if p.rpartition("/")[2] in regenerable), path)

    def _descend(self, pending: list[str], *, deep: bool = True) -> None:
        """Unless `deep`, it goes only into folders that differ. The others have their watches."""
        while pending:
            folder, first = pending.pop(), len(self._suspects)
            inner = self._enter(folder, deep=deep)
            if not deep:
                differing = {each.path for each in self._suspects[first:]}
                inner = [each for each in inner if each in differing]
            pending += inner

    def _enter(self, folder: str, *, deep: bool) -> list[str]:
        """Returns the folders in it. Most are as they were, and need no look at the index."""
        self._entered.add(folder)
        adds_watches = self.watch is not None and self.watch.enter(folder)
        followed = not deep and self.watch is not None and self.watch.has_followed(folder)
        summary = None if adds_watches else self.summaries.get(folder)
        if summary and summary.digest == _digest(self._prefix + folder):
            if self._whole:
                self._count(summary.files, summary.bytes)
            if summary.opaque and not followed:
                self._compare(folder, self._named(folder, summary.opaque), summary.opaque)
            return summary.inner
        first = len(self._suspects)
        summary = self._compare(folder, self._children(folder), None, followed=followed)
        if len(self._suspects) == first:
            self.summaries[folder] = summary
        return summary.inner

    def _compare(
        self, folder: str, children: _Children, names: list[str] | None, *, followed: bool = False
    ) -> Summary:
        """With those names in the index, or all. `followed` leaves regenerable ones to events."""
        known, above = self.known(folder, names), f"{folder}/" if folder else ""
        summary, marks = Summary(), []
        for name, is_folder in children:
            path = above + name
            ignored = self._is_ignored(path, name, is_folder)
            left = followed and is_folder and name in self.settings.regenerable
            # The watch comes first, so that no write falls between.
            if self.watch is not None and not (ignored or left or name in VERSION_CONTROL):
                self.watch.add(path, FOLDER if is_folder else FILE)
            try:
                status = os.lstat(self._prefix + path)
            except _UNLISTED:
                continue
            marks.append(hash((name, _STAMPED(status))))
            if ignored or stat.S_ISSOCK(status.st_mode):
                continue
            if left:
                known.pop(name, None)
                summary.opaque.append(name)
                continue
            size = status.st_size if stat.S_ISREG(status.st_mode) else 0
            entry = self._uncopied(path, name, status)
            entry = entry and entry.of(self._prefix + path, status)
            now = indexed_stamp(status, self._cap, entry)
            indexed = name in known
            if differs := known.pop(name, None) != now:
                self._suspects.append(
                    SuspectPath(path, now, status.st_ctime_ns, size, entry, indexed)
                )
            size = size if size <= self._cap else 0
            if differs or self._whole:
                self._count(self._whole or not indexed, size)
            if entry and entry.type in ("regenerable", "deep"):
                summary.opaque.append(name)
                continue
            summary.files, summary.bytes = summary.files + 1, summary.bytes + size
            if entry is None and stat.S_ISDIR(status.st_mode):
                summary.inner.append(path)
            elif differs and indexed:
                self._no_folders.add(path)
        self._no_folders.update(gone := [above + name for name in known])
        self._suspects += (SuspectPath(path, None) for path in gone)
        summary.digest = hash(tuple(marks))
        return summary

    def _children(self, folder: str) -> _Children:
        children = listing(self._prefix + folder)
        return [(child.name, child.is_dir(follow_symlinks=False)) for child in children]

    def _is_ignored(self, path: str, name: str, is_folder: bool) -> bool:
        if is_folder:
            return name in self.settings.ignored or self._prefix + path == self.home
        return name.startswith(".backout-") and name.endswith(".tmp")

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
            for name, status in _statuses(self._prefix + folder):
                path, is_folder = f"{folder}/{name}", stat.S_ISDIR(status.st_mode)
                if self._is_ignored(path, name, is_folder) or stat.S_ISSOCK(status.st_mode):
                    continue
                if is_folder:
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
        self.bytes += size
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


def _digest(folder: str) -> int | None:
    """As `_compare` makes it. This is most of a full scan, so no Python runs for each child."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            names = os.listdir(descriptor)
            stamps = map(_STAMPED, map(partial(os.lstat, dir_fd=descriptor), names))
            return hash(tuple(map(hash, zip(names, stamps, strict=True))))
        finally:
            os.close(descriptor)
    return None


def _statuses(folder: str) -> Iterator[tuple[str, os.stat_result]]:
    """In the order of their names."""
    with suppress(*_UNLISTED):
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            for name in sorted(os.listdir(descriptor)):
                try:
                    yield name, os.lstat(name, dir_fd=descriptor)
                except _UNLISTED:
                    continue
        finally:
            os.close(descriptor)


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _parents(path: str) -> Iterator[str]:
    """Outermost first."""
    return accumulate(path.split("/")[:-1], "{}/{}".format)
