"""Finds what differs between a workspace and its index, by stat alone."""

import hashlib
import os
import stat
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from backout.compensations.files.entry import Entry, stamp
from backout.model.errors import BackoutError
from backout.model.settings import FileSettings
from backout.model.text import one_line

Known = Callable[[str], Mapping[str, str | None]]
"""For a folder, the stamp of each name in the index. None means that it must be read again."""


class Suspect(NamedTuple):
    """A path that may have changed."""

    path: str
    stamp: str | None
    """None if the path is gone."""
    ctime: int = 0
    size: int = 0
    entry: Entry | None = None
    """Already known, for what is never copied."""


@dataclass
class Scan:
    root: str
    settings: FileSettings
    known: Known
    home: str
    """Backout's own folder, which may lie inside the workspace."""
    files: int = 0
    bytes: int = 0
    suspects: list[Suspect] = field(default_factory=list)

    def everything(self) -> list[Suspect]:
        """Parents come before their children."""
        pending = [""]
        while pending:
            pending += self._folder(pending.pop())
        return self.suspects

    def _folder(self, folder: str) -> Iterator[str]:
        known = dict(self.known(folder))
        for child in listing(os.path.join(self.root, folder)):
            try:
                status = child.stat(follow_symlinks=False)
            except (FileNotFoundError, PermissionError):
                continue
            if is_ignored(child.name, status, self.settings) or child.path == self.home:
                continue
            path = f"{folder}/{child.name}" if folder else child.name
            entry = self._uncopied(child, status)
            now = f"{entry.type} {entry.content}" if entry else stamp(status)
            size = status.st_size if stat.S_ISREG(status.st_mode) else 0
            self._count(size)
            if known.pop(child.name, None) != now:
                self.suspects.append(Suspect(path, now, status.st_ctime_ns, size, entry))
            if entry is None and stat.S_ISDIR(status.st_mode):
                yield path
        self.suspects += (Suspect(f"{folder}/{n}" if folder else n, None) for n in known)

    def _uncopied(self, child: os.DirEntry[str], status: os.stat_result) -> Entry | None:
        if child.name == ".git":
            return Entry("git")
        if not stat.S_ISDIR(status.st_mode):
            return Entry("state", 0, stamp(status)) if is_terraform_state(child.name) else None
        if child.name in self.settings.regenerable:
            return Entry("regenerable", 0, self._fingerprint(child.path))
        return None

    def _fingerprint(self, top: str) -> str:
        digest, pending = hashlib.sha256(), [top]
        while pending:
            for child in sorted(listing(pending.pop()), key=lambda each: each.name):
                try:
                    status = child.stat(follow_symlinks=False)
                except (FileNotFoundError, PermissionError):
                    continue
                if is_ignored(child.name, status, self.settings) or child.path == self.home:
                    continue
                if stat.S_ISDIR(status.st_mode):
                    pending.append(child.path)
                    mark = ""
                else:
                    # Not ctime: package managers hard-link these files from other projects.
                    mark = f"{status.st_mtime_ns} {status.st_size} {status.st_ino}"
                digest.update(os.fsencode(f"{child.path} {status.st_mode} {mark}\0"))
        return digest.hexdigest()[:32]

    def _count(self, size: int) -> None:
        self.files += 1
        self.bytes += size if size <= self.settings.max_file_bytes else 0
        if self.files > self.settings.max_workspace_files:
            self._refuse(f"{self.settings.max_workspace_files:,} files", "max_workspace_files")
        if self.bytes > self.settings.max_workspace_mb * 1e6:
            self._refuse(f"{self.settings.max_workspace_mb:,g} MB to copy", "max_workspace_mb")

    def _refuse(self, limit: str, setting: str) -> None:
        raise TooLarge(
            f"The workspace {one_line(self.root)} is over the limit of {limit}. Use a smaller "
            f"workspace, or raise files.{setting} in {self.home}/settings.toml."
        )


class TooLarge(BackoutError):
    """The workspace is over a limit."""


def listing(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as children:
            return list(children)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return []


def is_terraform_state(name: str) -> bool:
    return name.endswith(".tfstate") or ".tfstate." in name


def is_ignored(name: str, status: os.stat_result, settings: FileSettings) -> bool:
    if stat.S_ISDIR(status.st_mode):
        return name in settings.ignored or name == "terraform.tfstate.d"
    own_temporary = name.startswith(".backout-") and name.endswith(".tmp")
    return own_temporary or stat.S_ISSOCK(status.st_mode)
