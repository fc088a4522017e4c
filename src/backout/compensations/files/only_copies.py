"""Tells what a step made from what it brought in, of which an undo would take the only copy."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from backout.compensations.files.entry import Differences, Entry, is_earlier
from backout.compensations.files.names import is_inside
from backout.compensations.files.pairing import Move, PathChange
from backout.compensations.files.record import display
from backout.local.shell_text import parse

_IRREPLACEABLE = ("large", "state", "git", "unreadable", "deep")
_BACKUP = re.compile(r"(\.(t?gz|t?bz2|t?xz|zst|lz4|zip|7z|tar|bundle|ba(c)?k(up)?|old|orig)|~)$")


@dataclass(frozen=True)
class OnlyCopyFinder:
    began: int
    """When the step did, in nanoseconds."""
    command: str = ""
    cwd: str = ""

    def only_copies(
        self, root: str, differences: Differences, changes: Sequence[Move | PathChange]
    ) -> dict[PathChange, str]:
        """For each such write, why."""
        writes = [each for each in changes if isinstance(each, PathChange)]
        olds = [old for old, _ in differences.values() if old and old.type in ("file", "link")]
        kept = {old.content for old in olds} | {(old.inode, old.born) for old in olds}
        lost = [w for w in writes if w.old and w.old.type in _IRREPLACEABLE and w.new is None]
        found = {}
        for write in writes:
            path, old, new = write
            if not new or new.type == "folder" or {new.content, (new.inode, new.born)} & kept:
                continue
            if self._arrived(root, path, old, new):
                found[write] = "it was moved here from outside the workspace"
            elif source := next((each for each in lost if _may_back_up(write, each)), None):
                found[write] = f"it may be all that is left of {display(root, source.path)}"
        return found

    def _arrived(self, root: str, path: str, old: Entry | None, new: Entry) -> bool:
        if old and (old.inode in (0, new.inode)):
            return False
        older = new.born and is_earlier(new.born, self.began)
        # A move from another file system makes a new file, and keeps only its time.
        copied = new.mtime and is_earlier(new.mtime, self.began) and self._moves_in(root)
        return bool(older or copied) and not _has_other_names(path, new)

    def _moves_in(self, root: str) -> bool:
        return any(path is None or not is_inside(path, root) for path in self._moved)

    @cached_property
    def _moved(self) -> list[str | None]:
        """The paths that its command gives to `mv`. None for one that the text does not tell."""
        moved: list[str | None] = []
        for each in parse(self.command).commands:
            program, *words = each.words or [""]
            if os.path.basename(program) == "mv" or "--remove-source-files" in words:
                paths = [os.path.join(each.folder, word) for word in words if word[:1] != "-"]
                moved += [None] if each.wrappers else []
                moved += (
                    None if re.search("[$`~:]", p) else os.path.realpath(os.path.join(self.cwd, p))
                    for p in paths
                )
        return moved


def _has_other_names(path: str, entry: Entry) -> bool:
    try:
        return entry.type == "file" and os.lstat(path).st_nlink > 1
    except OSError:
        return False


def _may_back_up(write: PathChange, lost: PathChange) -> bool:
    assert write.new and lost.old
    name = os.path.basename(write.path)
    alike = os.path.basename(lost.path) in name or 0 < write.new.size == lost.old.size
    return alike or bool(_BACKUP.search(name))
