"""The writes that an undo consists of. Each looks once more before it acts, and is read back."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from backout.compensations.base import Compensation, Reversal
from backout.compensations.context import Context
from backout.compensations.files import lineage, write
from backout.compensations.files.database_files import has_header, has_pages
from backout.compensations.files.entry import Entry, differs, in_words, read_entry, same
from backout.compensations.files.names import is_real_folder, spelled
from backout.compensations.files.open_files import OpenFiles
from backout.compensations.files.record import display
from backout.model.change import Finding
from backout.model.errors import BackoutError, Conflict, PartlyUndone
from backout.store.blobs import sync_folder

DRAFTS = "drafts"
"""In a context's memo: the `Put`s whose files are written and synced, and need only a rename."""


@dataclass(frozen=True)
class Put:
    path: str
    found: Entry | None
    wanted: Entry | None
    parent: bool = False
    """A folder that is made only to hold something else."""
    built: bool = False

    def run(self, context: Context) -> None:
        if self.parent and os.path.lexists(self.path):
            return
        _check_folder(self.path)
        blobs, ready, drafts = context.blobs, self._check_unchanged, context.memo.get(DRAFTS, set())
        write.put(self.path, self.wanted, self.found, blobs, ready, self.built, self in drafts)
        drafts.discard(self)
        if self.wanted and has_pages(self.wanted.size) and has_header(self.path):
            lineage.succeed(lineage.identity_at(self.path), self.wanted, blobs)

    def _check_unchanged(self) -> None:
        if differs(read_entry(self.path, None, self.found.size if self.found else 0), self.found):
            raise Conflict("changed a moment ago")
        if sys.platform == "linux":  # Elsewhere each file would need a list of all processes.
            OpenFiles().refuse_if_written(self.path)


@dataclass(frozen=True)
class Rename:
    source: str
    path: str

    def run(self, _: Context) -> None:
        _check_folder(self.source)
        _check_folder(self.path)
        write.rename(self.source, self.path)


class DiskCompensation(Compensation):
    """Its reversals' `data` is a list of writes."""

    batched = True

    def undo(self, change: Finding, reversal: Reversal, context: Context) -> None:
        writes: Sequence[Put | Rename] = reversal.data
        for number, each in enumerate(writes):
            paths = (each.path, each.source) if isinstance(each, Rename) else (each.path,)
            context.memo.setdefault("unsynced", set()).update(map(os.path.dirname, paths))
            try:
                each.run(context)
            except (OSError, BackoutError) as error:
                name = display(change.data["root"], each.path)
                said = (
                    f"Cannot write {name}: {error.strerror}." if isinstance(error, OSError) else ""
                )
                if any(isinstance(done, Rename) or not done.parent for done in writes[:number]):
                    raise PartlyUndone(said or f"{name}: {error}") from error
                raise (BackoutError(said) if said else error) from None

    def verify(self, change: Finding, reversal: Reversal, context: Context) -> None:
        for last in {each.path: each for each in reversal.data}.values():
            if isinstance(last, Rename):
                arrived = _read_back(last.path, 0)
                if _read_back(last.source, 0) or not arrived:
                    raise BackoutError("It was moved, but does not read back at its earlier path.")
            elif not last.parent:
                _verify(last.path, last.wanted)

    def flush(self, context: Context) -> None:
        for folder in context.memo.pop("unsynced", ()):
            # A later undo of the batch may have removed or locked it.
            with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                sync_folder(folder)


def _verify(path: str, wanted: Entry | None) -> None:
    found = _read_back(path, max(wanted.size, 1) * 2 if wanted else 0)
    if differs(found, wanted):
        raise BackoutError(f"It was written, but reads back as {in_words(found)}.")
    if wanted and not same(found, wanted):
        raise BackoutError(
            f"Its content is back, but not its owner ({wanted.owner}) or extended attributes. "
            "Set those as root."
        )


def _read_back(path: str, max_bytes: int) -> Entry | None:
    """What has just this path, and not one that leads to it."""
    there = is_real_folder(os.path.dirname(path)) and spelled(path) == path
    return read_entry(path, None, max_bytes) if there else None


def _check_folder(path: str) -> None:
    if not is_real_folder(os.path.dirname(path)):
        raise BackoutError("Its folder is missing, or has become a link.")
