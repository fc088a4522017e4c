"""Writes a large copy's parts. Each is a copy in its own right, which any other may share.

One that compresses is a row. Any other is a file, since a row is written twice: to SQLite's log,
and then to the database.
"""

import hashlib
import os
import tempfile
import time
import zlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from isal import isal_zlib

from backout.model.errors import StoreError
from backout.store.cutting import PAGES, Part

if TYPE_CHECKING:
    from backout.store.blobs import Blobs

INSERT = (
    "INSERT INTO blobs VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET body = excluded.body "
    "WHERE body IS NOT excluded.body"
)
"""Storing a copy again mends a damaged one."""
_FILES_AT_ONCE = 64
_MOST_CHECKSUMS = 1 << 15
_SAMPLES, _SAMPLE = 4, 1 << 12


class PartWriter:
    """For one copy. If it is cut off, nothing names the parts that it wrote, and gc takes them."""

    def __init__(self, blobs: "Blobs") -> None:
        self.blobs, self.database = blobs, blobs.database
        self._drafts: dict[str, tuple[str, int]] = {}
        """The name and size of each file that is not yet synced."""

    def write(self, parts: Iterable[Part]) -> tuple[str, int, bytes]:
        """Returns the row of the whole, which lists its parts. By then they are all stored."""
        digest, size, refs = hashlib.sha256(), 0, []
        try:
            with ThreadPoolExecutor(1) as beside:
                for part in parts:
                    hashing = beside.submit(digest.update, part)
                    refs.append(ref := f"sha256:{hashlib.sha256(part).hexdigest()}")
                    self._store(ref, part)
                    size += len(part)
                    hashing.result()
            self._publish()
        finally:
            for name, _ in self._drafts.values():
                Path(name).unlink(missing_ok=True)
        return f"sha256:{digest.hexdigest()}", size, zlib.compress(" ".join(refs).encode())

    def _store(self, ref: str, part: Part) -> None:
        """Unless it is there, and whole."""
        checksums = self.blobs.checksums
        # In a transaction, so that gc cannot remove it between the look and the touch.
        with self.database.transaction(sync=False):
            self.blobs.touched[ref] = time.monotonic()
            row = self.database.row("SELECT CAST(body AS BLOB) FROM blobs WHERE ref = ?", ref)
        if row and row[0] is not None:
            if isal_zlib.crc32(row[0]) != checksums.get(ref):
                self._write_row(ref, part)
        elif row:
            if not _holds(self.blobs.path(ref), part):
                self._draft(ref, part)
        elif len(part) <= PAGES or _compresses(part):
            self._write_row(ref, part)
        else:
            self._draft(ref, part)

    def _write_row(self, ref: str, part: Part) -> None:
        body, checksums = compressed(part), self.blobs.checksums
        with self.database.transaction(sync=False):
            self.database.execute(INSERT, ref, len(part), body)
        if len(checksums) > _MOST_CHECKSUMS:
            checksums.clear()
        checksums[ref] = isal_zlib.crc32(body)

    def _draft(self, ref: str, part: Part) -> None:
        if ref in self._drafts:
            return
        try:
            descriptor, name = tempfile.mkstemp(dir=self.blobs.temporary)
            self._drafts[ref] = name, len(part)
            with open(descriptor, "wb") as draft:
                draft.write(part)
                draft.flush()
                start_sync(descriptor)
        except OSError as error:
            raise self._no_room(error) from error
        if len(self._drafts) == _FILES_AT_ONCE:
            self._publish()

    def _publish(self) -> None:
        if not self._drafts:
            return
        try:
            for name, _ in self._drafts.values():
                sync(name)
            # In a transaction, so that gc cannot remove a file between the rename and the row.
            with self.database.transaction(sync=False):
                for ref, (name, size) in self._drafts.items():
                    os.replace(name, self.blobs.path(ref))
                    self.database.execute(
                        "INSERT OR REPLACE INTO blobs VALUES (?, ?, NULL)", ref, size
                    )
                sync(self.blobs.objects)
        except OSError as error:
            raise self._no_room(error) from error
        self._drafts = {}

    def _no_room(self, error: OSError) -> StoreError:
        return StoreError(
            f'Cannot keep a copy in {self.blobs.objects}: {error}. Free space or run "backout gc".'
        )


def parts_in(body: bytes) -> list[str]:
    """The references in the row of a copy that is stored in parts."""
    return zlib.decompress(body).decode(errors="replace").split()


def compressed(content: Part) -> bytes:
    # The format is zlib's, made in a third of the time.
    return isal_zlib.compress(content, 1)


def start_sync(descriptor: int) -> None:
    """Start the writing that a sync will wait for, so that several files' syncs overlap."""
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)


def sync(path: str | Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _compresses(part: Part) -> bool:
    starts = range(0, len(part), len(part) // _SAMPLES)
    sample = b"".join(part[at : at + _SAMPLE] for at in starts)
    return len(isal_zlib.compress(sample, 1)) < 0.9 * len(sample)


def _holds(path: Path, part: Part) -> bool:
    with suppress(OSError), path.open("rb") as stream:
        return stream.read(len(part) + 1) == bytes(part)
    return False
