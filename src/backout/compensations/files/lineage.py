"""Which files are one database. An undo brings a database back in another file than it had."""

import os

from backout.compensations.files.birth import born
from backout.compensations.files.entry import Entry
from backout.store.blobs import Blobs

Identity = tuple[int, int]
"""A file's inode and birth."""


def identity_at(path: str) -> Identity:
    status = os.lstat(path)
    return status.st_ino, born(path, status)


def identity_of(entry: Entry) -> Identity:
    return entry.inode, entry.born


def succeed(file: Identity, earlier: Entry | None, blobs: Blobs) -> None:
    """Note that an undo has made the file the database that `earlier` was, for every task."""
    if earlier and earlier.inode and not are_one(file, identity_of(earlier), blobs):
        blobs.remember(_key(file), sorted(_line(file, blobs) | _line(identity_of(earlier), blobs)))


def are_one(one: Identity, other: Identity, blobs: Blobs) -> bool:
    return not _line(one, blobs).isdisjoint(_line(other, blobs))


def _line(file: Identity, blobs: Blobs) -> set[Identity]:
    return {file, *map(tuple, blobs.recall(_key(file)) or ())}


def _key(file: Identity) -> str:
    return f"database-file:{file[0]} {file[1]}"
