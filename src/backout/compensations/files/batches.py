"""What a scan found, on its way into the index."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from backout.compensations.files import databases
from backout.compensations.files.entry import COPIED, Entry, is_earlier
from backout.compensations.files.scan import OVER_THE_CAP, SuspectPath
from backout.store.blobs import CHUNK, Blobs, PendingBlobs, reference
from backout.store.parts import compressed

_BATCH_FILES = 1_000
_BATCH_BYTES = 16_000_000


class BatchCopies(PendingBlobs):
    """Leaves compression, a third of the work, to whichever thread has time for it."""

    def __init__(self, blobs: Blobs) -> None:
        super().__init__(blobs)
        self._contents: deque[tuple[str, bytes]] = deque()

    def put(self, content: bytes) -> str:
        if len(content) > CHUNK:
            return super().put(content)
        self._contents.append((ref := reference([content]), content))
        return ref

    def compress(self, until: Callable[[], bool] = lambda: False) -> None:
        """All of it comes before the transaction, which holds up every other step."""
        while self._contents and not until():
            ref, content = self._contents.popleft()
            self._insert((ref, len(content), compressed(content)))


@dataclass
class RowBatch:
    """The rows of one batch."""

    gone: list[tuple[int, bytes, bytes]] = field(default_factory=list)
    present: list[tuple[object, ...]] = field(default_factory=list)
    replaced: list[tuple[object, ...]] = field(default_factory=list)


def without_databases(root: str, suspects: list[SuspectPath]) -> tuple[set[str], list[SuspectPath]]:
    """The databases that any of them belongs to, and the others."""
    mains, others, prefix = set(), [], os.path.join(root, "")
    for each in suspects:
        main = None if each.entry else databases.holding_rows(prefix + each.path, each.size)
        if main and not each.path.endswith("-shm"):
            mains.add(main.removeprefix(prefix))
        else:
            others.append(each)
    return mains, others


def copy_was_missed(suspect: SuspectPath, entry: Entry | None) -> bool:
    """For a reason that may pass with no change to the file: a full store, or an error."""
    if entry is None or suspect.stamp is None or suspect.stamp.endswith(OVER_THE_CAP):
        return False
    return entry.type in ("large", "unreadable")


def may_change_unseen(suspect: SuspectPath, entry: Entry | None, mapped: set[int]) -> bool:
    """SQLite's `-shm` always may, and is rebuilt from the log."""
    is_mapped = entry is not None and entry.type == "file" and entry.inode in mapped
    return is_mapped and not suspect.path.endswith("-shm")


def trusted(suspect: SuspectPath, entry: Entry | None, began: int) -> str | None:
    """A file written in the same clock tick as this look could change again and keep its stamp."""
    racy = entry is not None and entry.type in COPIED and not is_earlier(suspect.ctime, began)
    return None if racy else suspect.stamp


def in_batches(suspects: Sequence[SuspectPath]) -> Iterator[Sequence[SuspectPath]]:
    first = size = 0
    for end, suspect in enumerate(suspects, 1):
        size += suspect.size
        if end == len(suspects) or end - first == _BATCH_FILES or size > _BATCH_BYTES:
            yield suspects[first:end]
            first, size = end, 0
