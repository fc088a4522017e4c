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
from collections.abc import Iterable, Iterator
from itertools import chain, islice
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
        digest = hashlib.sha256()
        try:
            for chunk in self._stored(ref):
                digest.update(chunk)
                yield chunk
        except (zlib.error, _ISAL_ERROR, OSError, TypeError) as error:
            raise _lost(ref, f"cannot be read ({error})") from None
        if f"sha256:{digest.hexdigest()}" != ref:
            raise _lost(ref, "is damaged")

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

    def _stored(self, ref: str) -> Iterator[bytes]:
        row = self.database.row("SELECT body, size FROM blobs WHERE ref = ?", ref)
        if row is None:
            raise _lost(ref, "is missing")
        if row[0] is not None and row[1] > CHUNK:
            for part in parts_in(row[0]):
                yield from self._stored(part)
            return
        if row[0] is not None:
            yield isal_zlib.decompress(row[0])
            return
        with self.path(ref).open("rb") as stream:
            yield from chunks_of(stream)

    def _put_parts(self, head: bytes, stream: BinaryIO) -> str:
        def write(rows: list[_Row]) -> None:
            with self.database.transaction(sync=False):
                self.touched.update((row[0], time.monotonic()) for row in rows)
                # A copy that is a file already stays one.
                self.database.execute_many(f"{_INSERT} AND body IS NOT NULL", rows)

        head += stream.read(-len(head) % _PART)
        first = (head[at : at + _PART] for at in range(0, len(head), _PART))
        parts = chain(first, iter(lambda: stream.read(_PART), b""))
        digest, size, names = hashlib.sha256(), 0, list[str]()
        while batch := list(islice(parts, _PARTS_AT_ONCE)):
            for part in batch:
                digest.update(part)
                size += len(part)
            write(rows := list(map(_row, batch)))
            names += (row[0] for row in rows)
        ref = f"sha256:{digest.hexdigest()}"
        write([(ref, size, zlib.compress(" ".join(names).encode()))])
        return ref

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

    def _stored(self, ref: str) -> Iterator[bytes]:
        held = self._rows.get(ref)
        return iter([zlib.decompress(held[2])]) if held else super()._stored(ref)


def parts_in(body: bytes) -> list[str]:
    """The references in the row of a copy that is stored in parts."""
    return zlib.decompress(body).decode(errors="replace").split()


def _row(content: bytes) -> _Row:
    # The format is zlib's, made in a third of the time.
    return reference([content]), len(content), isal_zlib.compress(content, 1)


def sync_folder(folder: str | Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _lost(ref: str, how: str) -> StoreError:
    return StoreError(f'The saved copy {ref[:19]} {how}. Run "backout doctor".')
