"""The disk as it will be once the reversals checked so far have run."""

import marshal
import os
from dataclasses import dataclass
from functools import cache, partial

from backout.compensations.context import Context
from backout.compensations.files import git
from backout.compensations.files.entry import Entry, is_folder, read_entry, revive
from backout.compensations.files.names import listing, spelled
from backout.compensations.files.only_copies import losses_in
from backout.compensations.files.open_files import OpenFiles
from backout.compensations.files.write import is_disposable
from backout.model.change import Finding
from backout.model.errors import FirmConflict
from backout.model.text import one_line
from backout.store.blobs import Blobs

_GONE = marshal.dumps(None)


@dataclass(slots=True)
class _Node:
    real: str | None = None
    """Where on disk it is now, with all that is under it."""
    assumed: bytes | None = None
    """The state that it will have, if not the present one. Packed, since a plan may have many."""
    below: dict[str, "_Node"] | None = None
    alias: str | None = None
    """The other spelling under which the disk has this name."""
    rows: list[Finding] | None = None
    """The changes to its rows that will have been undone, newest first."""

    @property
    def children(self) -> dict[str, "_Node"]:
        """Made when first asked for, since most nodes are files."""
        if self.below is None:
            self.below = {}
        return self.below

    @property
    def is_gone(self) -> bool:
        return self.assumed == _GONE


class PlannedDisk:
    def __init__(self, blobs: Blobs) -> None:
        self.blobs = blobs
        self.head = cache(git.read_head)
        self.diverged = cache(git.diverged)
        self.switched = cache(git.switched)
        self.losses = cache(partial(losses_in, blobs))
        self.open_files = OpenFiles()
        self._top = _Node("/")
        self._is_folder = cache(lambda real: os.path.isdir(real) and not os.path.islink(real))

    @classmethod
    def of(cls, context: Context) -> "PlannedDisk":
        if "files" not in context.memo:
            context.memo["files"] = cls(context.blobs)
        view: PlannedDisk = context.memo["files"]
        return view

    def assume(self, path: str, entry: Entry | None) -> None:
        node = self._node(path)
        if not (is_folder(entry) and is_folder(self._entry(node, 0))):
            node.real, node.below, node.rows = None, None, None
        node.assumed = marshal.dumps(entry and tuple(entry))

    def assume_moved(self, source: str, destination: str) -> None:
        moved = self._node(source)
        for path, node in ((source, _Node(assumed=_GONE)), (destination, moved)):
            folder, name = os.path.split(path)
            self._folder(folder).children[name] = node
        moved.alias = None

    def rows_undone(self, path: str) -> list[Finding]:
        """Of the database that will be at the path. A plan adds to it."""
        node = self._node(path)
        if node.rows is None:
            node.rows = []
        return node.rows

    def look(self, path: str, max_bytes: int) -> Entry | None:
        """It keeps a copy of what it reads, so that replacing that can be undone."""
        if taken := self.taken_by(path):
            raise FirmConflict(
                f"{one_line(os.path.basename(taken))} is there now, which this file system takes "
                f"for the same name as {one_line(os.path.basename(path))}. Rename it first."
            )
        return self._entry(self._node(path), max_bytes)

    def taken_by(self, path: str) -> str | None:
        """What answers to the path under another spelling."""
        node = self._node(path)
        other = node.alias and not node.assumed and os.path.join(os.path.dirname(path), node.alias)
        return other if other and not self._node(other).is_gone else None

    def real(self, path: str) -> str | None:
        """Where what will be at the path is now."""
        return self._node(path).real

    def parents(self, path: str) -> tuple[list[str], tuple[str, Entry] | None]:
        """The missing parents, outermost first, and any parent that is not a folder."""
        missing: list[str] = []
        while True:
            node = self._folder(path := os.path.dirname(path))
            if not node.assumed and node.real and self._is_folder(node.real):
                return missing, None
            if entry := self._entry(node, 0):
                return (missing, None) if is_folder(entry) else ([], (path, entry))
            missing.insert(0, path)

    def children(self, folder: str) -> list[str]:
        node = self._node(folder)
        names = {e.name for e in listing(node.real) if not is_disposable(e)} if node.real else set()
        known = {name: child for name, child in node.children.items() if child.assumed}
        names |= {
            name for name, child in node.children.items() if child.real and _moved(node, name)
        }
        return sorted(n for n in names | known.keys() if n not in known or not known[n].is_gone)

    def _entry(self, node: _Node, max_bytes: int) -> Entry | None:
        if node.assumed:
            return revive(marshal.loads(node.assumed))
        return read_entry(node.real, self.blobs, max_bytes) if node.real else None

    def _node(self, path: str) -> _Node:
        folder, name = os.path.split(path)
        return self._child(self._folder(folder), name) if name else self._top

    def _folder(self, path: str) -> _Node:
        """On the way to a file, another spelling of a folder's name leads to the same folder."""
        node = self._top
        for name in filter(None, path.split("/")):
            child = self._child(node, name)
            other = self._child(node, child.alias) if child.alias and not child.assumed else child
            node = child if other.is_gone else other
        return node

    def _child(self, parent: _Node, name: str) -> _Node:
        if name not in parent.children:
            node = parent.children[name] = _Node()
            if parent.real and self._is_folder(parent.real):
                real = os.path.join(parent.real, name)
                if (found := spelled(real)) == real:
                    node.real = real
                else:
                    node.alias = os.path.basename(found)
        return parent.children[name]


def _moved(parent: _Node, name: str) -> bool:
    """Whether the child will have come from somewhere else."""
    return parent.real is None or parent.children[name].real != os.path.join(parent.real, name)
