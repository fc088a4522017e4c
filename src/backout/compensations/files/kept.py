"""What a step has had kept while it runs: earlier states, and the contents behind them.

A file's state names its content by a fingerprint at first. The content is a copy in the store, or a
hard link or clone in the step's own folder, which costs no space. Only what the step then really
destroyed is read in from there.
"""

import fcntl
import hashlib
import os
import shutil
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from backout.compensations.files.entry import (
    UNCOPIED_FILES,
    Entry,
    States,
    read_entry,
    revive,
    with_metadata,
)
from backout.compensations.files.open_files import OpenFiles
from backout.model.errors import StoreError
from backout.store.blobs import Blobs, PendingBlobs, sync_folder
from backout.store.database import unpack

Tree = dict[str, Entry]
"""A folder and all that it holds, each by the rest of its path: the folder itself by nothing."""
_FICLONE = 0x40049409
_BATCH_FILES = 200


@dataclass
class KeptBatch:
    states: States = field(default_factory=dict)
    """Of paths outside the workspace."""
    above: States = field(default_factory=dict)
    """Of the folders around those, and of what a command only names. They count only if the step
    makes or removes them."""
    trees: dict[str, Tree] = field(default_factory=dict)
    """Repositories' records."""
    copies: dict[str, str] = field(default_factory=dict)
    """References in the store, by fingerprint."""
    struck: list[str] = field(default_factory=list)
    """The paths in those records that some other program than git was about to destroy."""
    appended: list[int] = field(default_factory=list)
    """The inodes of large files that the step added to."""
    given_up: list[str] = field(default_factory=list)
    """What a person agreed to lose."""


def fingerprint(entry: Entry) -> str:
    """Without the time of change, which linking alters."""
    return f"{entry.inode}-{entry.born}-{entry.size}-{entry.mtime}"


def unread_file(path: str, status: os.stat_result) -> Entry:
    entry = with_metadata(path, status, "large", "")
    return entry._replace(content=fingerprint(entry))


class KeptFiles(KeptBatch):
    def __init__(
        self, blobs: Blobs, task: str, ticket: str, make_room: Callable[[int], None]
    ) -> None:
        super().__init__()
        self.blobs, self._make_room = blobs, make_room
        self.originals: set[str] = set()
        """The fingerprints of the files in `states` and `trees`."""
        self.folder = blobs.temporary / f"kept-{hashlib.sha256(ticket.encode()).hexdigest()[:32]}"
        self._keys = f"task:{task} kept {ticket} ", f"task:{task} kept {ticket}!"
        self._batches = 0
        sql = "SELECT body FROM notes WHERE key > ? AND key < ? ORDER BY key"
        for (body,) in blobs.database.rows(sql, *self._keys):
            self._take(KeptBatch(**unpack(body)))

    @property
    def is_empty(self) -> bool:
        return not self._batches

    @cached_property
    def shares_blocks(self) -> bool:
        """Whether a link or a clone will do. Neither outlives this disk, as the storage must."""
        return self.blobs.database.mirrored_at is None

    def add(self, batch: KeptBatch) -> None:
        """It is durable when this returns, with its links and copies."""
        if self.folder.exists():
            sync_folder(self.folder)
            sync_folder(self.folder.parent)
        self.blobs.remember(f"{self._keys[0]}{self._batches:09}", vars(batch))
        self._take(batch)

    def discard(self) -> None:
        if self._batches:
            with self.blobs.database.transaction(sync=False):
                sql = "DELETE FROM notes WHERE key > ? AND key < ?"
                self.blobs.database.execute(sql, *self._keys)
        shutil.rmtree(self.folder, ignore_errors=True)

    def has_room(self, size: int) -> bool:
        try:
            self._make_room(size)
        except StoreError:
            return False
        return True

    def is_linked(self, entry: Entry) -> bool:
        return self._place(entry).exists()

    def link(self, path: str, entry: Entry) -> bool:
        """Enough for a delete, though not for a write, which would reach the link too."""
        self.folder.mkdir(mode=0o700, exist_ok=True)
        with suppress(OSError):
            os.link(path, self._place(entry))
        return self.is_linked(entry) or self.clone(path, entry)

    def clone(self, path: str, entry: Entry) -> bool:
        """Where the file system can share the blocks, as Btrfs and XFS can."""
        self.folder.mkdir(mode=0o700, exist_ok=True)
        place, draft = self._place(entry), self.folder / "draft"
        if sys.platform != "linux":
            return False
        try:
            with open(path, "rb") as source, draft.open("wb") as clone:
                fcntl.ioctl(clone, _FICLONE, source.fileno())
                with suppress(PermissionError):
                    os.fchown(clone.fileno(), *map(int, entry.owner.split(":")))
                shutil.copystat(path, draft)
                os.fsync(clone.fileno())
            draft.replace(place)
        except OSError:
            draft.unlink(missing_ok=True)
            return False
        return True

    def copy(self, files: dict[str, Entry]) -> dict[str, str]:
        """The references of those that could be read, by fingerprint."""
        found = self.read(list(files)).items()
        return {
            fingerprint(files[p]): new.content for p, new in found if new and new.type == "file"
        }

    def read(self, paths: Sequence[str]) -> States:
        """Their states, with copies. No lock is held while a file is read."""
        found: States = {}
        pending = PendingBlobs(self.blobs)
        pending.touched = self.blobs.touched  # No record names them yet.
        for number, path in enumerate(paths, 1):
            found[path] = read_entry(path, pending, sys.maxsize)
            if number % _BATCH_FILES == 0 or number == len(paths):
                with self.blobs.database.transaction(sync=False):
                    pending.flush()
        return found

    def whole(self, entry: Entry, open_files: OpenFiles) -> Entry:
        """The state with its content in the store, if that was kept."""
        key, place = fingerprint(entry), self._place(entry)
        if entry.type in UNCOPIED_FILES and key in self.copies:
            return entry._replace(type="file", content=self.copies[key])
        if entry.type not in UNCOPIED_FILES or not place.exists():
            return entry
        status = place.lstat()
        now = unread_file(str(place), status)
        # A log that grew before it went comes back as it then was.
        grew = now.size > entry.size and status.st_nlink == 1 and entry.inode in self.appended
        if (now.size, now.mtime) != (entry.size, entry.mtime) and not grew:
            return entry
        # Whoever else has the file may yet write to it, which would damage an adopted one.
        shared = status.st_nlink > 1 or open_files.holder(str(place))
        copies = self.copy({str(place): now}) if shared and self.has_room(now.size) else {}
        ref = copies.get(fingerprint(now)) or self.blobs.adopt(place)
        owner, xattrs = (entry if entry.owner else now)[3:5]  # The index has neither.
        return entry._replace(type="file", content=ref, size=now.size, owner=owner, xattrs=xattrs)

    def _place(self, entry: Entry) -> Path:
        return self.folder / fingerprint(entry)

    def _take(self, batch: KeptBatch) -> None:
        self._batches += 1
        for own, more in ((self.states, batch.states), (self.above, batch.above)):
            for path, entry in more.items():
                if path not in own or (own[path] or Entry("")).type == "unseen":
                    own[path] = revive(entry)
        for path, tree in batch.trees.items():
            self.trees[path] = {rest: Entry(*entry) for rest, entry in tree.items()}
        entries = [*batch.states.values(), *(e for t in batch.trees.values() for e in t.values())]
        self.originals.update(fingerprint(Entry(*entry)) for entry in entries if entry)
        self.copies |= batch.copies
        self.appended += batch.appended
        self.struck += batch.struck
        self.given_up += batch.given_up
