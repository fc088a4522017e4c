"""Content-addressed copies. A reference is `sha256:` and the hash of the content.

A copy is kept for as long as a record names its reference, directly or through a JSON blob.
One larger than `CHUNK` is stored in parts, and its own row lists their references. Only an adopted
file, or a large copy from the store's first version, is one file.
"""

import hashlib
import io
import json
import os
import shutil
import threading
import time
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import zip_longest
from pathlib import Path
from typing import Any, BinaryIO, cast

from isal import isal_zlib

from backout.model.errors import StoreError
from backout.store.cutting import CHUNK as CHUNK
from backout.store.cutting import DATABASE_HEADER as DATABASE_HEADER
from backout.store.cutting import Part, cut
from backout.store.database import Database, pack, unpack
from backout.store.parts import INSERT, PartWriter, compressed, parts_in, sync

sync_folder = sync
ADOPTED = "adopted:"
"""Starts the key of the note that marks an adopted file. Its hash follows."""
_USUAL = 1 << 16
"""Most files are smaller, and a buffer of `CHUNK` bytes takes longer to get than they to read."""
_ISAL_ERROR = cast(type[Exception], isal_zlib.error)
_Row = tuple[str, int, bytes]
_Reader = Callable[[str], bytes]


def reference(chunks: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return f"sha256:{digest.hexdigest()}"


def chunks_of(stream: BinaryIO) -> Iterator[bytes]:
    return iter(lambda: stream.read(CHUNK), b"")


class Blobs:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.objects = database.folder / "objects"
        self.temporary = database.folder / "tmp"
        for folder in (self.objects, self.temporary):
            folder.mkdir(mode=0o700, exist_ok=True)
        self.touched: dict[str, float] = {}
        """When this process last stored each copy. gc spares those that a record may yet name."""
        self.indexed: dict[str, float] = {}
        """The same for a `PendingBlobs`, whose copies need sparing only for as long as it lives."""
        self.pending: dict[int, float] = {}
        """When each `PendingBlobs` that still lives was made."""
        self._holding = threading.RLock()
        self.checksums: dict[str, int] = {}
        """Of the parts that this process has compressed. They tell that a row is still whole."""

    def put(self, content: bytes) -> str:
        if len(content) > CHUNK:
            return self._put_parts(cut(content, io.BytesIO()))
        self._insert(row := _row(content))
        return row[0]

    def put_stream(self, stream: BinaryIO) -> str:
        """Store content of any size in constant memory."""
        head = stream.read(_USUAL)
        if len(head) == _USUAL:
            head += stream.read(CHUNK + 1 - _USUAL)
        if len(head) <= CHUNK:
            return self.put(head)
        return self._put_parts(cut(head, stream))

    def adopt(self, path: Path) -> str:
        """Store a file of the store's own file system by linking it, whatever its size.

        That takes no more of the disk than the file did, so the quota does not count it.
        """
        with path.open("rb") as stream:
            ref, size = reference(chunks_of(stream)), stream.tell()
        with self.database.transaction():
            if not self.renew(ref):
                self.path(ref).unlink(missing_ok=True)
                os.link(path, self.path(ref))
                sync(self.objects)
                self.database.execute("INSERT OR REPLACE INTO blobs VALUES (?, ?, NULL)", ref, size)
                self.remember(ADOPTED + self.path(ref).name, True)
        return ref

    def put_json(self, value: Any) -> str:
        return self.put(json.dumps(value, separators=(",", ":"), sort_keys=True).encode())

    def get(self, ref: str) -> bytes:
        return b"".join(self.stream(ref))

    def get_json(self, ref: str) -> Any:
        return json.loads(self.get(ref))

    def stream(self, ref: str) -> Iterator[bytes]:
        """The content. If it is damaged this raises at the end, so use none of it until then."""
        return _checked(ref, self._stored(ref))

    def side_by_side(self, *refs: str) -> Iterator[tuple[bytes, ...]]:
        """`stream` for several versions of a file at once. Parts that they share are read once."""
        part = lru_cache(len(refs))(lambda ref: b"".join(self._stored(ref)))
        streams = (_checked(ref, self._stored(ref, part)) for ref in refs)
        return zip_longest(*streams, fillvalue=b"")

    def verify(self, ref: str) -> None:
        """Raise unless the copy is whole."""
        for _ in self.stream(ref):
            pass

    def renew(self, ref: str) -> bool:
        """Have gc spare a copy, and those that it names, as if just stored. False if it is gone."""
        self.touched[ref] = time.monotonic()
        sql = "SELECT body IS NULL, CASE WHEN size > ? THEN body END FROM blobs WHERE ref = ?"
        if (row := self.database.row(sql, CHUNK, ref)) is None:
            return False
        is_a_file, listed = row
        if listed is None:
            return not is_a_file or self.path(ref).exists()
        # A gc that is under way, or was cut off, may have taken some parts and left their list.
        with suppress(zlib.error, TypeError), self.database.transaction(sync=False):
            is_there = self.database.row("SELECT 1 FROM blobs WHERE ref = ?", ref)
            return bool(is_there) and all(map(self.renew, parts_in(listed)))
        return False

    def path(self, ref: str) -> Path:
        """Where a copy lives if its row has no body."""
        return self.objects / ref.partition(":")[2]

    def remember(self, key: str, value: Any) -> None:
        """Keep JSON under a name, across tasks: the configuration that was last applied."""
        self.database.execute("INSERT OR REPLACE INTO notes VALUES (?, ?)", key, pack(value))

    def recall(self, key: str) -> Any:
        """What was remembered, or None."""
        row = self.database.row("SELECT body FROM notes WHERE key = ?", key)
        return unpack(row[0]) if row else None

    def free_bytes(self) -> int:
        return shutil.disk_usage(self.objects).free

    def used_bytes(self) -> int:
        pages, free, size = (
            self.database.row(f"PRAGMA {name}")[0]
            for name in ("page_count", "freelist_count", "page_size")
        )
        files, adopted = self.database.row(
            "SELECT (SELECT total(size) FROM blobs WHERE body IS NULL), total(size) FROM notes"
            " CROSS JOIN blobs ON ref = 'sha256:' || substr(key, ?)"
            f" WHERE key GLOB '{ADOPTED}*' AND blobs.body IS NULL",
            len(ADOPTED) + 1,
        )
        return int((pages - free) * size + files - adopted)

    def hold_indexed(self, holder: object, since: float = float("inf")) -> None:
        """`indexed` is emptied when the last of those that write or read it is gone."""
        with self._holding:
            self.pending[id(holder)] = since
        weakref.finalize(holder, self._let_go, id(holder))

    def _let_go(self, holder: int) -> None:
        with self._holding:
            del self.pending[holder]
            if not self.pending:
                self.indexed.clear()

    def _insert(self, row: _Row) -> None:
        self.touched[row[0]] = time.monotonic()
        self.database.execute(INSERT, *row)

    def _stored(self, ref: str, part: _Reader | None = None) -> Iterator[bytes]:
        row = self.database.row("SELECT body, size FROM blobs WHERE ref = ?", ref)
        if row is None:
            raise _lost(ref, "is missing")
        if row[0] is not None and row[1] > CHUNK:
            for each in parts_in(row[0]):
                yield from [part(each)] if part else self._stored(each)
            return
        if row[0] is not None:
            yield isal_zlib.decompress(row[0])
            return
        with self.path(ref).open("rb") as stream:
            yield from chunks_of(stream)

    def _put_parts(self, parts: Iterable[Part]) -> str:
        ref, size, listed = PartWriter(self).write(parts)
        with self.database.transaction(sync=False):
            self.touched[ref] = time.monotonic()
            is_a_file = self.database.row("SELECT 1 FROM blobs WHERE ref = ? AND body IS NULL", ref)
        if is_a_file:
            with suppress(StoreError):  # It stays one, unless it is damaged.
                self.verify(ref)
                return ref
        with self.database.transaction():
            self.database.execute(INSERT, ref, size, listed)
            self.database.execute("DELETE FROM notes WHERE key = ?", ADOPTED + self.path(ref).name)
        return ref


class PendingBlobs(Blobs):
    """Holds small copies in memory until `flush`, so that reading them holds no lock.

    Keep it until a record names its copies: after that, gc spares none of them.
    """

    def __init__(self, blobs: Blobs) -> None:
        vars(self).update(vars(blobs), touched=blobs.indexed)
        self._rows: dict[str, _Row] = {}
        blobs.hold_indexed(self, time.monotonic())

    def flush(self) -> None:
        self.touched.update(dict.fromkeys(self._rows, time.monotonic()))
        self.database.execute_many(INSERT, list(self._rows.values()))
        self._rows = {}

    def _insert(self, row: _Row) -> None:
        self._rows[row[0]] = row

    def _stored(self, ref: str, part: _Reader | None = None) -> Iterator[bytes]:
        held = self._rows.get(ref)
        return iter([zlib.decompress(held[2])]) if held else super()._stored(ref, part)


def _row(content: bytes) -> _Row:
    return reference([content]), len(content), compressed(content)


def _checked(ref: str, chunks: Iterable[bytes]) -> Iterator[bytes]:
    digest = hashlib.sha256()
    try:
        for chunk in chunks:
            digest.update(chunk)
            yield chunk
    except (zlib.error, _ISAL_ERROR, OSError, TypeError) as error:
        raise _lost(ref, f"cannot be read ({error})") from None
    if f"sha256:{digest.hexdigest()}" != ref:
        raise _lost(ref, "is damaged")


def _lost(ref: str, how: str) -> StoreError:
    return StoreError(f'The saved copy {ref[:19]} {how}. Run "backout doctor".')
