"""The one object that is ever overwritten. It lists the others, and says which worker may write.

Each write is conditional on the one before. So a change is stored and the lease is proved in one
request, and a worker that was replaced can store nothing.
"""

import os
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from isal import isal_zlib

from backout.model.base import Payload
from backout.model.errors import StoreError
from backout.model.text import one_line
from backout.store.remote.bucket import KEY_VARIABLE, BadObject, Bucket, Overtaken
from backout.store.schema import MIGRATIONS

HEAD = "head"
_LOOK_SECONDS = 0.5


class Series(NamedTuple):
    """Content of any size, as objects that are written once. No name is ever used again."""

    id: str
    parts: int

    @classmethod
    def write(cls, bucket: Bucket, parts: Iterable[bytes]) -> "Series":
        series, number = os.urandom(16).hex(), 0
        for number, part in enumerate(parts, 1):
            bucket.put(bucket.name(series, number), isal_zlib.compress(part, 1))
        return cls(series, number)

    def names(self, bucket: Bucket) -> list[str]:
        return [bucket.name(self.id, number + 1) for number in range(self.parts)]

    def read(self, bucket: Bucket) -> Iterator[bytes]:
        return (isal_zlib.decompress(bucket.get(name)) for name in self.names(bucket))


class Head(Payload):
    home: str = ""
    version: int = len(MIGRATIONS)
    """Of the store's tables."""
    number: int = 0
    """How many times changes were stored. At 0 it holds no home yet."""
    stamp: str = ""
    """New with each number."""
    log: tuple[Series, ...] = ()
    """All rows as they once were, and then the rows that changed, oldest first."""
    tail: str = ""
    """The newest changes, until they are enough for an object of their own."""
    holder: str = ""
    """Empty once its worker has stopped cleanly."""
    host: str = ""
    served: str = ""
    """The cluster's address, if the last worker ran in the foreground for one."""
    term: int = 0
    """How many workers have held it."""
    lease_seconds: float = 0

    def parts(self, bucket: Bucket) -> Iterator[bytes]:
        for series in self.log:
            yield from series.read(bucket)
        yield self.tail.encode()


def read_head(bucket: Bucket) -> tuple[Head, str | None]:
    """With its ETag, which is None only where the prefix is empty."""
    try:
        found = bucket.find(HEAD)
    except BadObject:
        raise BadObject(
            f"{KEY_VARIABLE} is not the key of {bucket.url}, or {bucket.url}/{HEAD} is damaged. "
            "Set the right key, or restore that object."
        ) from None
    if found is None:
        if bucket.sizes():
            raise BadObject(
                f"{bucket.url} holds objects, but {bucket.url}/{HEAD} is missing. Restore it, or "
                "for a new home give store.url an empty prefix."
            )
        return Head(), None
    head = Head.model_validate_json(isal_zlib.decompress(found[0]))
    if head.version > len(MIGRATIONS):
        raise StoreError(f"{bucket.url} was written by a newer Backout. Upgrade Backout.")
    return head, found[1]


class Lease:
    def __init__(self, bucket: Bucket, seconds: float, on_loss: Callable[[str], None]) -> None:
        """`on_loss` is told who has taken over."""
        self.bucket, self.seconds, self.on_loss = bucket, seconds, on_loss
        self.head, self._etag = read_head(bucket)
        self._own = os.urandom(16).hex()
        self._lock = threading.Lock()
        self._proved = (float("-inf"), float("-inf"))

    @property
    def age(self) -> float:
        """By both clocks, since one stops while the machine sleeps, and one may be set back."""
        return max(time.monotonic() - self._proved[0], time.time() - self._proved[1])

    def take(self, home: str, served: str, tell: Callable[[str], None]) -> None:
        """Wait out any holder's lease on this machine's own clock, so that no clocks need agree."""
        found = self.head
        busy = StoreError(
            f"Another worker, on {one_line(found.host) or 'some machine'}, is using "
            f"{self.bucket.url}. Stop it first, or give this one its own store.url."
        )
        if found.holder:
            tell(f"Waiting {found.lease_seconds:g} seconds to see that the last worker is gone")
            deadline = time.monotonic() + found.lease_seconds
            while (left := deadline - time.monotonic()) > 0:
                time.sleep(min(left, _LOOK_SECONDS))
                if read_head(self.bucket)[1] != self._etag:
                    raise busy
        mine = {"holder": self._own, "host": socket.gethostname(), "lease_seconds": self.seconds}
        on_loss, self.on_loss = self.on_loss, lambda _host: None
        try:
            self.write(
                home=home, served=served, term=found.term + 1, version=len(MIGRATIONS), **mine
            )
        except Overtaken:
            raise busy from None
        finally:
            self.on_loss = on_loss

    def write(self, **fields: Any) -> None:
        """With no fields it only renews the lease."""
        with self._lock:
            head, began = self.head.model_copy(update=fields), (time.monotonic(), time.time())
            try:
                self._put(head)
            except Overtaken:
                found, etag = read_head(self.bucket)
                if etag is None:
                    raise self.bucket.missing(HEAD) from None
                if found.holder != self._own:
                    if found.term > self.head.term:
                        self.on_loss(found.host)
                    raise
                self._etag = etag  # An earlier write arrived, and its answer did not.
                self._put(head)
            self.head, self._proved = head, began

    def _put(self, head: Head) -> None:
        condition = {"IfMatch": self._etag} if self._etag else {"IfNoneMatch": "*"}
        content = isal_zlib.compress(head.model_dump_json().encode(), 1)
        self._etag = self.bucket.put(HEAD, content, **condition)
