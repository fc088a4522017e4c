"""The disk as it will be once the reversals checked so far have run."""

import os
from functools import cache

from backout.compensations.files import git
from backout.compensations.files.entry import Entry, is_folder, read_entry
from backout.compensations.files.scan import listing
from backout.compensations.files.write import is_disposable
from backout.store.blobs import Blobs


class View:
    def __init__(self, blobs: Blobs) -> None:
        self.blobs = blobs
        self.assumed: dict[str, Entry | None] = {}
        self.added: dict[str, set[str]] = {}
        self.head = cache(git.read_head)
        self._on_disk = cache(is_real_folder)

    def assume(self, path: str, entry: Entry | None) -> None:
        self.assumed[path] = entry
        self.added.setdefault(os.path.dirname(path), set()).add(path)

    def look(self, path: str, max_bytes: int) -> Entry | None:
        """It keeps a copy of what it reads, so that replacing that can be undone."""
        if path in self.assumed:
            return self.assumed[path]
        if not self._on_disk(os.path.dirname(path)):
            return None
        return read_entry(path, self.blobs, max_bytes)

    def parents(self, path: str) -> tuple[list[str], tuple[str, Entry] | None]:
        """The missing parents, outermost first, and any parent that is not a folder."""
        missing: list[str] = []
        parent = os.path.dirname(path)
        while parent in self.assumed or not self._on_disk(parent):
            entry = self.look(parent, 0)
            if is_folder(entry):
                break
            if entry:
                return [], (parent, entry)
            missing.insert(0, parent)
            parent = os.path.dirname(parent)
        return missing, None

    def children(self, folder: str) -> list[str]:
        there = listing(folder) if self._on_disk(folder) else []
        paths = {each.path for each in there if not is_disposable(each)}
        paths |= self.added.get(folder, set())
        return sorted(os.path.basename(path) for path in paths if self.assumed.get(path, True))


def is_real_folder(path: str) -> bool:
    """A folder that is reached through no link."""
    return os.path.isdir(path) and os.path.realpath(path) == path
