"""Sends a home's changes to the storage, and clears out what is no longer needed there."""

import hashlib
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from typing import BinaryIO

from backout.model.errors import StoreError
from backout.store.blobs import Blobs
from backout.store.gc_roots import snapshot
from backout.store.remote.head import Lease, Series
from backout.store.remote.rows import PART_BYTES, Rows, in_parts

_TAIL_BYTES = 32 << 10
_LONGEST_LOG = 200
_LOOK_SECONDS = 1
_SURE = 2 / 3
"""For this share of a lease, no other worker can have taken over."""
_LOST = Series("", 0)
_NOT_UPLOADED = (
    "SELECT ref FROM blobs INDEXED BY large_blobs WHERE body IS NULL"
    " AND ref NOT IN (SELECT ref FROM uploads)"
)


class Mirror:
    def __init__(self, blobs: Blobs, rows: Rows, lease: Lease) -> None:
        self.blobs, self.database, self.rows = blobs, blobs.database, rows
        self.lease, self.bucket = lease, lease.bucket
        self.trouble: StoreError | None = None
        """Why the last attempt failed, if it did."""
        self.tidying = threading.Lock()
        self._sending = threading.Lock()
        self._rest_until = 0.0
        self._closed = threading.Event()

    def hold(self) -> None:
        """In its own thread, so that neither a busy worker nor a long upload costs the lease."""
        threading.Thread(target=self._renew, daemon=True).start()

    def follow(self) -> None:
        for work in (self._follow, self._shorten):
            threading.Thread(target=work, daemon=True).start()

    def close(self) -> None:
        self.offer()
        self.release()

    def release(self) -> None:
        """So that the next worker need not wait."""
        self._closed.set()
        with self._sending, suppress(StoreError):
            if not self.trouble:
                self.lease.write(holder="")

    def secure(self) -> None:
        """Raise unless all that the store has committed is in the storage, and the home is ours."""
        assert not self.database.in_transaction
        with self._turn():
            if self.rows.newest_change():
                self._send()
            if self.trouble or self.lease.age > self.lease.seconds * _SURE:
                self.lease.write()

    def offer(self) -> None:
        """`secure`, for what has happened already. If the storage is down, it is sent later."""
        if not self.trouble:
            with suppress(StoreError):
                self.secure()

    def rewrite(self) -> None:
        """Replace the log with the rows as they are. Steps go on meanwhile."""
        with self._turn():
            if self.lease.head.tail:
                self._send(spill=True)
            replaced = len(self.lease.head.log)
        with snapshot(self.database):
            whole = Series.write(self.bucket, in_parts(self.rows.everything()))
        with self._turn():
            self._send(log=(whole, *self.lease.head.log[replaced:]))

    def tidy(self, *, rewrite: bool) -> int:
        """Store again what is missing, and delete what nothing names. Returns the latter's size."""
        with self.tidying:
            with self._turn():
                self.database.execute(
                    "DELETE FROM uploads WHERE parts = 0"
                    " OR ref NOT IN (SELECT ref FROM blobs WHERE body IS NULL)"
                )
                there = self.bucket.sizes().keys()
                for ref, series in uploads(self.blobs).items():
                    if not there >= {*series.names(self.bucket)}:
                        self.database.execute("DELETE FROM uploads WHERE ref = ?", ref)
                rewrite = rewrite or not there >= self._names(*self.lease.head.log)
            if rewrite:
                self.rewrite()
            with self._turn():
                # Listed before the lease is proved, so that none of a successor's is among them.
                sizes = self.bucket.sizes()
                self._send()
                needed = self._names(*self.lease.head.log, *uploads(self.blobs).values())
            unnamed = list(filter(self.bucket.is_own, sizes.keys() - needed))
            for name in unnamed:
                self.bucket.delete(name)
            return sum(sizes[name] for name in unnamed)

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Those who queued behind a request that timed out do not each wait as long again."""
        with self._sending:
            began = time.monotonic()
            if self._closed.is_set():
                raise StoreError("The worker is stopping. Try again.")
            if self.trouble and began < self._rest_until:
                raise type(self.trouble)(*self.trouble.args)
            try:
                yield
            except StoreError as error:
                self.trouble, now = error, time.monotonic()
                self._rest_until = now + min(now - began, _LOOK_SECONDS / 2)
                raise
            self.trouble = None

    def _send(self, log: tuple[Series, ...] | None = None, *, spill: bool = False) -> None:
        head = self.lease.head
        log, tail = log or head.log, ""
        with self._with_every_copy_uploaded():
            newest = self.rows.newest_change()
            parts = in_parts(chain([head.tail.encode()], self.rows.changed()))
            first = next(parts, b"")
            if spill or len(first) > _TAIL_BYTES:
                log += (Series.write(self.bucket, chain([first], parts)),)
            else:
                tail = first.decode()
        number, stamp = head.number + 1, os.urandom(8).hex()
        self.lease.write(log=log, tail=tail, number=number, stamp=stamp)
        # If a crash takes this, the home looks stale, and is restored from the storage.
        with self.database.transaction(sync=False):
            self.rows.sent(newest)
            self.database.execute("UPDATE mirrored SET number = ?, stamp = ?", number, stamp)

    @contextmanager
    def _with_every_copy_uploaded(self) -> Iterator[None]:
        """A snapshot of the database in which no row names a file that the storage lacks."""
        while True:
            with snapshot(self.database):
                if not (waiting := self.database.rows(_NOT_UPLOADED)):
                    yield
                    return
            for (ref,) in waiting:
                inode = self._inode(ref)
                series = self._upload(ref)
                with self.database.transaction(sync=False):
                    if series.parts or self._inode(ref) == inode:  # Or it was just stored again.
                        self.database.execute("INSERT INTO uploads VALUES (?, ?, ?)", ref, *series)

    def _inode(self, ref: str) -> int | None:
        with suppress(OSError):
            return self.blobs.path(ref).stat().st_ino
        return None

    def _upload(self, ref: str) -> Series:
        """A damaged copy counts as lost, or it would stand in for a whole one for good."""
        digest = hashlib.sha256()

        def parts(stream: BinaryIO) -> Iterator[bytes]:
            # An empty file has one part, since none means a lost copy.
            rest = iter(lambda: stream.read(PART_BYTES), b"")
            for part in chain([stream.read(PART_BYTES)], rest):
                digest.update(part)
                yield part

        try:
            with self.blobs.path(ref).open("rb") as stream:
                series = Series.write(self.bucket, parts(stream))
            return series if ref.endswith(digest.hexdigest()) else _LOST
        except FileNotFoundError:  # gc has just taken it, or doctor will report it.
            return _LOST
        except OSError as error:
            raise StoreError(
                f'A saved copy cannot be read: {error}. Run "backout doctor".'
            ) from None

    def _names(self, *every: Series) -> set[str]:
        return {name for series in every for name in series.names(self.bucket)}

    def _renew(self) -> None:
        while not self._closed.wait(self.lease.seconds / 12):
            if self.lease.age > self.lease.seconds / 4:
                with suppress(StoreError):  # `_follow` meets the same trouble, and notes it.
                    self.lease.write()

    def _follow(self) -> None:
        """For what no effect waits for, such as other processes' writes."""
        while not self._closed.wait(_LOOK_SECONDS):
            with suppress(StoreError):
                self.secure()

    def _shorten(self) -> None:
        while not self._closed.wait(60):
            if len(self.lease.head.log) > _LONGEST_LOG:
                with suppress(StoreError):
                    self.tidy(rewrite=True)


def uploads(blobs: Blobs) -> dict[str, Series]:
    rows = blobs.database.rows("SELECT ref, series, parts FROM uploads")
    return {ref: Series(series, parts) for ref, series, parts in rows}
