"""Content-addressed copies. A reference is `sha256:` and the hash of the content.

A copy is kept for as long as a record names its reference, directly or through a JSON blob.
"""

import hashlib
import json
import os
import shutil
import tempfile
import time
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any, BinaryIO, cast

from isal import isal_zlib

from backout.model.errors import StoreError
from backout.store.database import Database, pack, unpack

CHUNK = 1 << 20
"""Content up to this size lives in the database, where many copies share one sync."""
DATABASE_HEADER = b"SQLite format 3\0"
_OF_PAGES = (DATABASE_HEADER, b"\x37\x7f\x06\x82", b"\x37\x7f\x06\x83")
"""How a SQLite database and its log start. A write changes few pages of one, so a larger one than
`CHUNK` is stored in parts, which its versions share. Its own row then lists their references."""
_PART, _PARTS_AT_ONCE = 1 << 17, 64
_MOST_CHECKSUMS = 1 << 15
ADOPTED = "adopted:"
"""Starts the key of the note that marks an adopted file. Its hash follows."""
_USUAL = 1 << 16
"""Most files are smaller, and a buffer of `CHUNK` bytes takes longer to get than they to read."""
_INSERT = (
    "INSERT INTO blobs VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET body = excluded.body "
    "WHERE body IS NOT excluded.body"
)
"""Storing a copy again mends a damaged one."""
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
        self._checksums: dict[str, int] = {}
        """Of the parts that this process has compressed. They tell that a row is still whole."""

    def put(self, content: bytes) -> str:
        if len(content) > CHUNK:
            return self._put_file([content])
        self._insert(row := _row(content))
        return row[0]

    def put_stream(self, stream: BinaryIO) -> str:
        """Store content of any size in constant memory."""
        head = stream.read(_USUAL)
        if len(head) == _USUAL:
            head += stream.read(CHUNK + 1 - _USUAL)
        if len(head) <= CHUNK:
            return self.put(head)
        if head.startswith(_OF_PAGES):
            return self._put_parts(head, stream)
        return self._put_file(chain([head], chunks_of(stream)))

    def adopt(self, path: Path) -> str:
        """Store a file of the store's own file system by linking it, whatever its size.

        That takes no more of the disk than the file did, so the quota does not count it.
        """
        with path.open("rb") as stream:
            ref, size = reference(chunks_of(stream)), stream.tell()
        with self.database.transaction():
            self.touched[ref] = time.monotonic()
            if not self.database.row("SELECT 1 FROM blobs WHERE ref = ?", ref):
                self.path(ref).unlink(missing_ok=True)
                os.link(path, self.path(ref))
                sync_folder(self.objects)
                self.database.execute("INSERT INTO blobs VALUES (?, ?, NULL)", ref, size)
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
        return bool(self.database.row("SELECT 1 FROM blobs WHERE ref = ?", ref))

    def path(self, ref: str) -> Path:
        """Where an adopted file lives, or a copy larger than `CHUNK`."""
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
        large = self.database.row(
            "SELECT coalesce(sum(size), 0) FROM blobs WHERE body IS NULL"
            " AND NOT EXISTS (SELECT 1 FROM notes WHERE key = ? || substr(ref, 8))",
            ADOPTED,
        )
        return int((pages - free) * size + large[0])

    def _insert(self, row: _Row) -> None:
        self.touched[row[0]] = time.monotonic()
        self.database.execute(_INSERT, *row)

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

    def _put_parts(self, head: bytes, stream: BinaryIO) -> str:
        head += stream.read(-len(head) % _PART)
        first = (head[at : at + _PART] for at in range(0, len(head), _PART))
        parts = chain(first, iter(lambda: stream.read(_PART), b""))
        digest, size, names = hashlib.sha256(), 0, list[str]()
        while batch := list(islice(parts, _PARTS_AT_ONCE)):
            for part in batch:
                digest.update(part)
                size += len(part)
            names += (refs := [reference([part]) for part in batch])
            self._write_parts(dict(zip(refs, batch, strict=True)))
        ref = f"sha256:{digest.hexdigest()}"
        self._write([(ref, size, zlib.compress(" ".join(names).encode()))])
        return ref

    def _write_parts(self, parts: dict[str, bytes]) -> None:
        """Those that are missing or damaged."""
        # In a transaction, so that gc cannot remove a part between the look and the touch.
        with self.database.transaction(sync=False):
            self.touched.update(dict.fromkeys(parts, time.monotonic()))
            lacking = [ref for ref in parts if not self._is_as_written(ref)]
        rows = [(ref, len(parts[ref]), _compressed(parts[ref])) for ref in lacking]
        if len(self._checksums) > _MOST_CHECKSUMS:
            self._checksums.clear()
        self._checksums.update((ref, isal_zlib.crc32(body)) for ref, _, body in rows)
        self._write(rows)

    def _is_as_written(self, ref: str) -> bool:
        if (known := self._checksums.get(ref)) is None:
            return False
        row = self.database.row(
            "SELECT body FROM blobs WHERE ref = ? AND typeof(body) = 'blob'", ref
        )
        return bool(row) and isal_zlib.crc32(row[0]) == known

    def _write(self, rows: list[_Row]) -> None:
        with self.database.transaction(sync=False):
            self.touched.update((row[0], time.monotonic()) for row in rows)
            # A copy that is a file already stays one.
            self.database.execute_many(f"{_INSERT} AND body IS NOT NULL", rows)

    def _put_file(self, chunks: Iterable[bytes]) -> str:
        digest = hashlib.sha256()
        descriptor, name = tempfile.mkstemp(dir=self.temporary)
        try:
            with open(descriptor, "wb") as copy:
                for chunk in chunks:
                    digest.update(chunk)
                    copy.write(chunk)
                copy.flush()
                os.fsync(descriptor)
                size = copy.tell()
            ref = f"sha256:{digest.hexdigest()}"
            # In a transaction, so that gc cannot remove the file between the rename and the row.
            with self.database.transaction():
                self.touched[ref] = time.monotonic()
                os.replace(name, self.path(ref))
                sync_folder(self.objects)
                self.database.execute("INSERT OR REPLACE INTO blobs VALUES (?, ?, NULL)", ref, size)
        except OSError as error:
            raise StoreError(
                f'Cannot keep a copy in {self.objects}: {error}. Free space or run "backout gc".'
            ) from error
        finally:
            Path(name).unlink(missing_ok=True)
        return ref


class PendingBlobs(Blobs):
    """Holds small copies in memory until `flush`, so that reading them holds no lock.

    Keep it until a record names its copies: after that, gc spares none of them.
    """

    def __init__(self, blobs: Blobs) -> None:
        vars(self).update(vars(blobs), touched=blobs.indexed)
        self._rows: dict[str, _Row] = {}
        self.pending[id(self)] = time.monotonic()
        weakref.finalize(self, self.pending.pop, id(self))

    def flush(self) -> None:
        self.touched.update(dict.fromkeys(self._rows, time.monotonic()))
        self.database.execute_many(_INSERT, list(self._rows.values()))
        self._rows = {}

    def _insert(self, row: _Row) -> None:
        self._rows[row[0]] = row

    def _stored(self, ref: str, part: _Reader | None = None) -> Iterator[bytes]:
        held = self._rows.get(ref)
        return iter([zlib.decompress(held[2])]) if held else super()._stored(ref, part)


def parts_in(body: bytes) -> list[str]:
    """The references in the row of a copy that is stored in parts."""
    return zlib.decompress(body).decode(errors="replace").split()


def _row(content: bytes) -> _Row:
    return reference([content]), len(content), _compressed(content)


def _compressed(content: bytes) -> bytes:
    # The format is zlib's, made in a third of the time.
    return isal_zlib.compress(content, 1)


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


def sync_folder(folder: str | Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _lost(ref: str, how: str) -> StoreError:
    return StoreError(f'The saved copy {ref[:19]} {how}. Run "backout doctor".')
