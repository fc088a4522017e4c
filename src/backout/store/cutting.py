"""Where a large copy is cut into parts, so that its versions share most of them."""

import io
from collections.abc import Iterator
from typing import BinaryIO

CHUNK = 1 << 20
"""Content up to this size is one row of the database, where many copies share one sync. No part
is larger."""
DATABASE_HEADER = b"SQLite format 3\0"
_OF_PAGES = (DATABASE_HEADER, b"\x37\x7f\x06\x82", b"\x37\x7f\x06\x83")
"""How a SQLite database and its log start. A write changes a few pages, and moves none."""
PAGES = 1 << 17
"""The size of their parts."""
Part = bytes | memoryview


def cut(head: bytes, rest: BinaryIO) -> Iterator[Part]:
    """Other content says itself where it is cut, so an insertion changes only the parts near it.

    A part is valid only until the next is taken.
    """
    stream = _Joined(head, rest)
    if head.startswith(_OF_PAGES):
        return iter(lambda: stream.read(PAGES), b"")
    from pyfastcdc import FastCDC  # Every command loads the store, and few copy a large file.

    cutter = FastCDC(CHUNK // 2, min_size=CHUNK // 2, max_size=CHUNK)
    return (part.data for part in cutter.cut_stream(stream))


class _Joined:
    """A stream with what was read from it put back."""

    def __init__(self, head: bytes, rest: BinaryIO) -> None:
        self._head, self._rest = io.BytesIO(head), rest

    def read(self, n: int) -> bytes:
        n = min(n, PAGES)
        found = self._head.read(n)
        return found + self._rest.read(n - len(found)) if len(found) < n else found
