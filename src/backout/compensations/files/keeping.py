"""Keeps what a program is about to destroy, where comparing the workspace would not bring it back:
paths outside it, and inside it the large files and repositories' records."""

import os
import stat
import sys
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from backout.compensations.files.birth import born
from backout.compensations.files.entry import Entry, is_folder, read_entry
from backout.compensations.files.ground import Ground, look, read_tree, walk
from backout.compensations.files.kept import KeptBatch, KeptFiles, fingerprint, unread_file
from backout.compensations.files.names import (
    VERSION_CONTROL,
    folders_above,
    is_inside,
    is_terraform_state,
    is_too_deep,
    listing,
)
from backout.compensations.files.paths import resolve
from backout.compensations.files.repository import part_of
from backout.compensations.files.uses import Act, PathUse
from backout.model.text import count, listed, one_line, size_in_words

_WRITES = ("overwrite", "wipe", "append")


class _Wanted(NamedTuple):
    """A file whose content is needed."""

    path: str
    entry: Entry
    use: PathUse
    """With `certain` only if losing it is reason to wait."""


def real(use: PathUse) -> PathUse:
    if use.path.startswith(("/dev/std", "/dev/fd/", "/proc/")):
        return use  # Here it would lead to the worker's own files.
    follows = use.act in _WRITES or use.path.endswith("/")
    to = use.to and resolve(use.to, follow=False)
    return use._replace(path=resolve(use.path, follow=follows), to=to)


class Keeping:
    """One program's uses. Nothing counts until `commit`."""

    def __init__(self, kept: KeptFiles, ground: Ground, began: int, *, creations: bool) -> None:
        """What came into being after `began` is the step's own. With `creations`, a path that is
        written and does not exist yet is followed too."""
        self.kept, self.ground, self.began, self.creations = kept, ground, began, creations
        self.batch = KeptBatch()
        self.outside: list[str] = []
        """The paths that will certainly be touched there, for the task's limits."""
        self._needs_contents = False
        self._trees_seen: set[tuple[str, bool]] = set()
        self._wanted: dict[str, _Wanted] = {}
        self._losses: dict[tuple[str, str, str], list[tuple[str, int]]] = defaultdict(list)
        """By verb, named path and reason: each thing's key and size."""

    def find(self, uses: Iterable[PathUse]) -> None:
        """The uses' paths are real ones."""
        uses = list(uses)
        # A program that clears out an older folder may also take what a person just saved there.
        own = all(
            self._is_new(use.path)
            for use in uses
            if use.act != "name" and os.path.lexists(use.path)
        )
        for use in uses:
            if use.act == "move":
                self._move(use)
            elif use.act == "name":
                self._name(use.path)
            else:
                self._use(use, own=own)

    def secure(self) -> None:
        """Keep the contents."""
        kept, cap = self.kept, self.ground.settings.max_file_bytes
        files = [each for each in self._wanted.values() if self._is_readable(each)]
        if not kept.shares_blocks:
            cap = sys.maxsize
        # A copy is safe from later writes, and a link is not. So the smallest files are copied.
        total = sum(each.entry.size for each in files if each.entry.size <= cap)
        allowance = cap if files and kept.has_room(min(total, cap)) else -1
        copies = []
        for each in sorted(files, key=lambda each: each.entry.size):
            small, share = each.entry.size <= cap, kept.link
            allowance -= each.entry.size
            if each.use.act in _WRITES:
                share = kept.clone
            if allowance >= 0 or not (kept.shares_blocks and share(each.path, each.entry)):
                if small:
                    copies.append(each)
                else:
                    self._lose(each, "over files.max_file_mb, and no link or clone can keep it")
        if copies and kept.has_room(sum(each.entry.size for each in copies)):
            self.batch.copies = kept.copy({each.path: each.entry for each in copies})
        for each in copies:
            if fingerprint(each.entry) not in self.batch.copies and os.path.lexists(each.path):
                self._lose(each, 'the store has no room; see "backout gc"')

    @property
    def lost(self) -> set[str]:
        """Keys for what would be lost, and that nobody has agreed to lose yet."""
        keys = {key for things in self._losses.values() for key, _ in things}
        return keys.difference(self.kept.given_up)

    def commit(self) -> None:
        """Any losses count as agreed to."""
        self.batch.given_up = sorted(self.lost)
        if self._needs_contents or any(vars(self.batch).values()):
            self.kept.add(self.batch)

    def _name(self, path: str) -> None:
        """No copy is kept. But if it is gone afterwards, that is known."""
        ground = self.ground
        if is_inside(path, ground.workspace) or is_inside(path, ground.home):
            return
        if (entry := look(path, None)) and not ground.quiet.holds_top(path):
            self.batch.above.setdefault(path, entry._replace(type="unseen"))

    def _move(self, use: PathUse) -> None:
        """A move loses nothing of its own unless it leads to where nothing is followed."""
        inside = is_inside(use.to, self.ground.workspace)
        followed = inside or not self.ground.quiet.holds_top(use.to)
        new = self._is_new(use.path)
        self._use(use._replace(act="move" if followed else "delete"), own=new)
        act: Act = "rmdir" if is_folder(look(use.to, None)) else "replace"
        onto = PathUse(act, use.to, certain=use.certain)
        arrives = os.path.lexists(use.path) and not new
        self._use(onto, own=self._is_new(use.to), arrives=arrives)

    def _use(self, use: PathUse, *, own: bool, arrives: bool = False) -> None:
        ground, path = self.ground, use.path
        whole = use.act in ("delete", "replace", "move")
        if is_inside(path, ground.home) or (whole and is_inside(ground.home, path)):
            # A step's own output goes to a file there.
            ruins = whole or use.act == "wipe" or path.endswith(".db")
            if use.certain and ruins and os.path.lexists(path):
                self._lose_home(use)
            return
        inside = is_inside(path, ground.workspace)
        if ground.quiet.holds(path) if inside else ground.quiet.holds_top(path):
            return
        if records := next((f for f in folders_above(path) if _is_records(f)), None):
            self._in_records(records, use, inside=inside)
            return
        if (whole or use.act == "wipe") and (inside or is_inside(ground.workspace, path)):
            self._uncopied(path if inside else ground.workspace, use)
        if not inside or path == ground.workspace:
            written = self.creations and use.act in (*_WRITES, "replace")
            self._outside(use, whole=whole, own=own, follows=arrives or written)

    def _outside(self, use: PathUse, *, whole: bool, own: bool, follows: bool) -> None:
        path, top = use.path, look(use.path, self.ground)
        if top is None:
            if follows and not os.path.lexists(path):
                self._note(path, None, use)
            return
        if use.act == "append" and top.size > self.ground.settings.max_file_bytes:
            self.batch.appended += {top.inode}.difference(self.kept.appended)
            return
        if own and not self._is_known(path):
            return
        found = {}
        for each, entry in walk(path, self.ground) if whole else [(path, top)]:
            found[each] = entry
            if len(found) > (most := self.ground.settings.max_workspace_files):
                if use.certain and use.act != "move":
                    size = sum(each.size for each in found.values())
                    why = f"and more, in over {most:,} paths (files.max_workspace_files)"
                    self._losses["delete", path, why].append((path, size))
                found = {path: top._replace(type="many")}
                break
        for each, entry in found.items():
            original = self._note(each, entry, use) or fingerprint(entry) in self.kept.originals
            if entry.type == "git" and original and whole:
                self._records(each, use)
            elif entry.type == "large" and original:
                self._want(each, entry, use)
            elif entry.type in ("deep", "unreadable") and use.certain and use.act == "delete":
                self._losses["delete", path, "and a folder that Backout cannot read"].append(
                    (each, 0)
                )

    def _note(self, path: str, entry: Entry | None, use: PathUse) -> bool:
        """False if the path's state before the step is known already."""
        if use.certain and not (is_folder(entry) and listing(path)):
            self.outside.append(path)
        if self._is_known(path) or (entry and is_folder(entry) and entry.born > self.began):
            return False
        for folder in folders_above(path) if path == use.path else ():
            if not os.path.lexists(folder):
                self.batch.above[folder] = None
            elif not (self._is_known(folder) or is_folder(self.batch.above.get(folder))):
                found = read_entry(folder, None, 0)
                if not (is_new := found and found.born > self.began) or entry is None:
                    self.batch.above[folder] = None if is_new else found
        self.batch.states[path] = entry
        return True

    def _is_known(self, path: str) -> bool:
        for states in (self.kept.states, self.batch.states):
            if path in states:
                return True
            if any(f in states and not is_folder(states[f]) for f in folders_above(path)):
                return True
        return False

    def _is_new(self, path: str) -> bool:
        entry = look(path, None)
        if entry and is_folder(entry) and entry.born > self.began:
            return all(e.born > self.began for _, e in walk(path, self.ground, everything=True))
        return bool(entry and entry.born > self.began)

    def _uncopied(self, top: str, use: PathUse) -> None:
        """What the workspace's index has no copy of."""
        ground, pending = self.ground, [top]
        skipped = ground.settings.regenerable | ground.settings.ignored
        while pending:
            path = pending.pop()
            try:
                status = os.lstat(path)
            except OSError:
                continue
            if _is_records(path):
                if use.act != "wipe" and born(path, status) <= self.began:
                    self._records(path, use)
            elif stat.S_ISDIR(status.st_mode) and use.act != "wipe" and not is_too_deep(path):
                pending += (child.path for child in listing(path) if child.name not in skipped)
            elif stat.S_ISREG(status.st_mode) and (
                status.st_size > ground.settings.max_file_bytes
                or is_terraform_state(os.path.basename(path))
            ):
                entry = unread_file(path, status)
                if entry.born <= self.began:
                    self._want(path, entry, use)

    def _in_records(self, records: str, use: PathUse, *, inside: bool) -> None:
        part, entry = part_of(use.path, records, inside=inside), look(use.path, None)
        if not (part and entry) or born(records, os.lstat(records)) > self.began:
            return
        self._records(part, use._replace(act="delete"))
        if use.certain:
            self.batch.struck.append(use.path)
        if use.act in _WRITES and entry.type == "large":
            self._want(use.path, entry, use)

    def _records(self, top: str, use: PathUse) -> None:
        if (top, use.certain) in self._trees_seen:
            return
        self._trees_seen.add((top, use.certain))
        if top not in self.kept.trees and top not in self.batch.trees:
            self.batch.trees[top] = read_tree(top, self.ground)
        for rest, entry in (self.kept.trees.get(top) or self.batch.trees[top]).items():
            if entry.type == "large" and os.path.lexists(top + rest):
                # Where the repository stays, all but its objects may yet be written to.
                may_change = not (is_inside(top, use.path) or "/objects/" in top + rest)
                act: Act = "overwrite" if may_change and top.endswith("/.git") else use.act
                self._want(top + rest, entry, use._replace(act=act))

    def _want(self, path: str, entry: Entry, use: PathUse) -> None:
        key, kept, self._needs_contents = fingerprint(entry), self.kept, True
        if key in kept.copies or (use.act not in _WRITES and kept.is_linked(entry)):
            return
        waits = use.certain and use.act not in ("move", "append")
        if earlier := self._wanted.get(key):
            # A write needs more than a link, so it is the use that counts.
            use, waits = use if use.act in _WRITES else earlier.use, waits or earlier.use.certain
        self._wanted[key] = _Wanted(path, entry, use._replace(certain=waits))

    def _is_readable(self, file: _Wanted) -> bool:
        if not (readable := os.access(file.path, os.R_OK)):
            self._lose(file, "Backout cannot read it")
        return readable

    def _lose(self, file: _Wanted, why: str) -> None:
        if file.use.certain:
            verb = "overwrite" if file.use.act in _WRITES else "delete"
            self._losses[verb, file.use.path, why].append(
                (fingerprint(file.entry), file.entry.size)
            )

    def _lose_home(self, use: PathUse) -> None:
        home = self.ground.home
        part = use.path if is_inside(use.path, home) else home
        size = sum(entry.size for _, entry in walk(part, self.ground, everything=True))
        why = f"that much is in Backout's own home, {one_line(home)}, which holds every undo"
        if part == home and (top := look(use.path, None)):
            self.batch.states[use.path] = top._replace(type="many")
        verb = "overwrite" if use.act in _WRITES else "move" if use.act == "move" else "delete"
        self._losses[verb, use.path, why].append((home, size))

    def describe_loss(self) -> str:
        lost, parts = self.lost, []
        for (verb, path, why), things in self._losses.items():
            if sizes := [size for key, size in things if key in lost]:
                files = f" in {count(len(sizes), 'file')}" if len(sizes) > 1 else ""
                parts.append(f"{verb} {one_line(path)} ({size_in_words(sum(sizes))}{files}: {why})")
        return f"it would {listed(parts, 5, '; ')}, and no copy can be kept"


def _is_records(path: str) -> bool:
    return os.path.basename(path) in VERSION_CONTROL
