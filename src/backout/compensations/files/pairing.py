"""Finds the moves among a step's differences.

A move is played on the before-state, and what then still differs is an ordinary change. So the
changes add up to the step even if a pair is wrong.
"""

import os
from collections import defaultdict
from collections.abc import Hashable, Iterator
from itertools import count
from typing import NamedTuple

from backout.compensations.files.entry import COPIED, Differences, Entry, is_folder
from backout.compensations.files.names import folded, folders_above, is_inside, spelled

_PASSES = 100
"""How long a chain of moves may be in which each frees the place for the next."""


class Move(NamedTuple):
    source: str
    path: str
    moved: Entry
    contents: dict[str, Entry]


class PathChange(NamedTuple):
    path: str
    old: Entry | None
    new: Entry | None


def pair(differences: Differences) -> tuple[list[Move | PathChange], Differences]:
    """The moves in order, with the writes that made way for them, and the differences left."""
    pending = dict(_candidates(differences))
    if not pending:
        return [], dict(differences)
    new = {path: after for path, (_, after) in differences.items() if after}
    tree = _Tree({path: old for path, (old, _) in differences.items() if old})
    playing = _MoveSequence(tree, new, pending)
    for _ in range(_PASSES):
        waiting = sorted(playing.pending, key=lambda path: path.split("/"))
        if not (sum(map(playing.move, waiting)) or any(map(playing.make_way, waiting))):
            break
    paths = tree.entries.keys() | new.keys()
    return playing.done, {path: (tree.entries.get(path), new.get(path)) for path in paths}


class _Tree:
    """Some paths' states. The folders between them need not be among them."""

    def __init__(self, entries: dict[str, Entry]) -> None:
        self.entries: dict[str, Entry] = {}
        self._children: dict[str, set[str]] = defaultdict(set)
        for path, entry in entries.items():
            self.put(path, entry)

    def put(self, path: str, entry: Entry) -> None:
        self.entries[path] = entry
        for folder in folders_above(path):
            if path in self._children[folder]:
                break
            self._children[folder].add(path)
            path = folder

    def under(self, top: str) -> list[str]:
        """With the top itself. Parents come before their children."""
        found, pending = [], [top]
        while pending:
            found.append(pending.pop())
            pending += sorted(self._children.get(found[-1], ()), reverse=True)
        return [path for path in found if path in self.entries]


class _MoveSequence:
    def __init__(self, tree: _Tree, new: dict[str, Entry], pending: dict[str, str]) -> None:
        self.tree, self.new = tree, _Tree(new)
        self.pending = pending
        """For each destination, where its source is by now."""
        self._wanted_at = {source: path for path, source in pending.items()}
        self.done: list[Move | PathChange] = []

    def move(self, path: str) -> bool:
        """False if it has to wait, or has already happened."""
        source, tree = self.pending.get(path), self.tree
        folders = list(folders_above(path))
        if source is None or self._in_the_way(path) or any(f in self.pending for f in folders):
            return False
        for each in reversed(tree.under(path)):
            self.done.append(PathChange(each, tree.entries.pop(each), None))
        for folder in reversed(folders):
            old, new = tree.entries.get(folder), self.new.entries.get(folder)
            if new and not is_folder(old):
                # Its own mode comes last, as it may keep anything from being moved in.
                tree.put(folder, made := new._replace(mode=new.mode | 0o700))
                self.done.append(PathChange(folder, old, made))
        self._relocate(source, path)
        return True

    def make_way(self, path: str) -> bool:
        """Set aside what keeps a move waiting, as the step itself must have: in a swap, or
        where a folder goes into, or takes the place of, one that it held or was in."""
        if not (source := self._in_the_way(path)):
            return False
        beside = source if is_inside(path, source) else path
        names = (f"{beside}.moving{number or ''}" for number in count())
        taken = (self.tree.entries, self.new.entries)
        free = (n for n in names if not (os.path.lexists(n) or any(n in each for each in taken)))
        self._relocate(source, next(free))
        return True

    def _in_the_way(self, path: str) -> str | None:
        """The outermost thing above, at or under the path that has yet to move."""
        around = (*reversed(list(folders_above(path))), *self.tree.under(path))
        return next((each for each in around if each in self._wanted_at), None)

    def _relocate(self, source: str, path: str) -> None:
        tree = self.tree
        taken = {each.removeprefix(source): tree.entries.pop(each) for each in tree.under(source)}
        for rest in taken:
            if wanted := self._wanted_at.pop(source + rest, None):
                del self.pending[wanted]
                if wanted != path + rest:
                    self.pending[wanted], self._wanted_at[path + rest] = path + rest, wanted
        moved = taken[""]
        now = self.new.entries.get(path, moved)
        if moved.type != now.type and "folder" in (moved.type, now.type):
            # One of its two names, such as .git, keeps Backout from looking inside.
            arrived = {each: self.new.entries[each] for each in self.new.under(path)}
        else:
            arrived = {
                path + r: _carried(e, self.new.entries.get(path + r)) for r, e in taken.items()
            }
        for each, entry in arrived.items():
            tree.put(each, entry)
        del taken[""]
        self.done.append(Move(source, path, moved, taken))


def _carried(old: Entry, new: Entry | None) -> Entry:
    """A fingerprint changes with a move alone, and so may a type that goes by the name."""
    if new is None or (old.type in COPIED and new.type in COPIED) or old.type == "deep":
        return old
    return new if (old.size, old.mtime, old.inode) == (new.size, new.mtime, new.inode) else old


def _candidates(differences: Differences) -> Iterator[tuple[str, str]]:
    """Each destination with its source."""
    holding_uncopied = {
        each
        for path, (old, _) in differences.items()
        if old and old.type not in COPIED
        for each in (path, *folders_above(path))
    }
    sources: dict[Hashable, list[str]] = defaultdict(list)
    for path, (old, new) in differences.items():
        # One that was set aside and made anew, as by `sed -i.bak`, is an edit: that can merge.
        replaced = old and new and old.type == new.type
        if old and (not replaced or (path in holding_uncopied and not _is_one_file(old, new))):
            for key in _identities(old):
                sources[key].append(path)
            if new is None:
                sources[folded(path)].append(path)
    used: set[str] = set()
    for path in sorted(differences) if sources else ():
        old, new = differences[path]
        if new is None or _is_one_file(old, new):
            continue
        renamed = [s for s in sources.get(folded(path), ()) if _is_renamed(differences, s, path)]
        found = [*renamed, *(s for key in _identities(new) for s in sources.get(key, ()))]
        found = [each for each in found if each not in used and each != path]
        if found:
            used.add(found[0])
            yield path, found[0]


def _identities(entry: Entry) -> list[Hashable]:
    """The second is for file systems that keep no time of birth, or copy a file to move it."""
    keys: list[Hashable] = [(entry.inode, entry.born)] if entry.born else []
    if entry.inode and entry.mtime and entry.type != "regenerable":
        keys.append((entry.inode, entry.size, entry.mtime))
    return keys


def _is_one_file(old: Entry | None, new: Entry | None) -> bool:
    return bool(old and new and (old.inode, old.born) == (new.inode, new.born))


def _is_renamed(differences: Differences, source: str, path: str) -> bool:
    """Only its spelling changed, on a file system that takes both for one name."""
    (old, _), (was, new) = differences[source], differences[path]
    alike = old and new and was is None and old.type == new.type
    answers = alike and os.path.lexists(source)
    return bool(answers) and os.path.basename(spelled(source)) == os.path.basename(path)
