"""Copies a SQLite database and its log as they were at one moment, with no connection.

A connection would make `-wal` and `-shm` files, recover a crashed program's log, and checkpoint.
Files that stood still while they were copied are what a crash would have left, from which SQLite
recovers the last commit. Where they do not stand still, a reader's locks hold them, as
https://sqlite.org/lockingv3.html and https://sqlite.org/walformat.html lay those out. These locks
belong to a descriptor, so another thread that closes the same file does not drop them.
"""

import fcntl
import os
import shutil
import stat
import struct
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from backout.compensations.files.entry import (
    CLOCK_TICK_NS,
    Entry,
    fingerprinted,
    is_earlier,
    stamp,
    with_metadata,
)
from backout.model.errors import BackoutError
from backout.store.blobs import DATABASE_HEADER, Blobs

LOGS = ("-wal", "-journal")
WITH_ROWS = ("", *LOGS)
"""The ends of the names of the files that hold a database's rows."""
_PATIENCE_SECONDS = 2
_PENDING, _SHARED = (0x40000000, 1), (0x40000002, 510)
_READ_MARKS = (123, 2)
"""In `-shm`. The first keeps a checkpoint from writing, the second the log from starting over."""
_LOG_HEADER_BYTES = 32
_RANGE = struct.Struct("hhqqi4x")

Statuses = dict[str, os.stat_result]
IsKnown = Callable[[str, os.stat_result], bool]


class Locked(BackoutError):
    """A writer kept it to itself for too long."""


class Member(NamedTuple):
    """One of a database's files."""

    entry: Entry | None
    """None if the caller knows it already."""
    status: os.stat_result
    settled: bool
    """It cannot change from what was read and keep that status."""


def has_header(path: str) -> bool:
    with suppress(OSError):
        if stat.S_ISREG(os.lstat(path).st_mode):
            with open(path, "rb", buffering=0) as stream:
                return stream.read(len(DATABASE_HEADER)) == DATABASE_HEADER
    return False


def has_pages(size: int) -> bool:
    """Whether a file of this size could be a database. Few others need then be opened."""
    return size > 0 and size % 512 == 0


@contextmanager
def copied(path: str, blobs: Blobs) -> Iterator[Path]:
    """A private copy of the database as it is now, to connect to. Raises `Locked` or `OSError`."""
    with tempfile.TemporaryDirectory(dir=blobs.temporary) as folder:
        _copy(path, copy := f"{folder}/copy", lambda _end, _status: False)
        yield Path(copy)


def read(
    path: str, blobs: Blobs, fits: Callable[[int], bool], is_known: IsKnown = lambda _e, _s: False
) -> dict[str, Member]:
    """Store those of its files that exist, by the ends of their names, or else none of them."""
    kind, statuses = "large", _statuses(path)
    if fits(max((each.st_size for each in statuses.values()), default=0)):
        try:
            with tempfile.TemporaryDirectory(dir=blobs.temporary) as folder:
                return _store(path, f"{folder}/copy", blobs, is_known)
        except Locked:
            kind = "locked"
        except OSError:
            kind = "unreadable"
    return {
        end: Member(
            fingerprinted(kind, now, stat.S_IMODE(now.st_mode)).of(path + end, now), now, False
        )
        for end, now in _statuses(path).items()
    }


def _store(path: str, copy: str, blobs: Blobs, is_known: IsKnown) -> dict[str, Member]:
    (statuses, moment), found = _copy(path, copy, is_known), {}
    for end, status in statuses.items():
        entry = None
        if not is_known(end, status):
            with open(copy + end, "rb") as stream:
                entry = with_metadata(path + end, status, "file", blobs.put_stream(stream))
                entry = entry._replace(size=stream.tell())
        found[end] = Member(entry, status, is_earlier(status.st_ctime_ns, moment))
    return found


def _copy(path: str, copy: str, is_known: IsKnown) -> tuple[Statuses, int]:
    """The files' statuses, and a moment before they were read."""

    def attempt(statuses: Statuses) -> int:
        moment = time.time_ns()
        for end in WITH_ROWS:
            Path(copy + end).unlink(missing_ok=True)
            if end in statuses and not is_known(end, statuses[end]):
                try:
                    shutil.copyfile(path + end, copy + end)
                except FileNotFoundError:
                    del statuses[end]
        return moment

    deadline, tries = time.monotonic() + _PATIENCE_SECONDS, 0
    while True:
        # Without locks first, since even a reader's can fail an app that sets no busy timeout.
        if tries % 50 == 0 and (statuses := _at_rest(path)) is not None:
            stamps, moment = _stamps(statuses), attempt(statuses)
            if stamps == _stamps(_statuses(path)):
                return statuses, moment
        with ExitStack() as held:
            if locked := _lock(path, held):
                statuses = _statuses(path)
                moment = attempt(statuses)
                if _were_held(path, locked) and _is_one_log(path, copy):
                    return statuses, moment
        if time.monotonic() > deadline:
            raise Locked("Another program keeps the database locked. Try again when it is done.")
        tries += 1
        time.sleep(0.001)


def _statuses(path: str) -> Statuses:
    found = {}
    for end in WITH_ROWS:
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            if stat.S_ISREG((status := os.lstat(path + end)).st_mode):
                found[end] = status
    return found


def _stamps(statuses: Statuses) -> dict[str, str]:
    return {end: stamp(status) for end, status in statuses.items()}


def _at_rest(path: str) -> Statuses | None:
    """The statuses, if any write from now on must change them, and no commit is half written."""
    newest = max((each.st_ctime_ns for each in _statuses(path).values()), default=0)
    time.sleep(max(0, min(newest + CLOCK_TICK_NS - time.time_ns(), CLOCK_TICK_NS)) / 1e9)
    now, statuses = time.time_ns(), _statuses(path)
    if not all(is_earlier(each.st_ctime_ns, now) for each in statuses.values()):
        return None
    # A writer whose journal is off, or in memory, leaves nothing to recover from.
    return None if statuses.keys() == {""} and _is_being_written(path) else statuses


def _is_being_written(path: str) -> bool:
    with suppress(OSError, AttributeError), open(path, "rb", buffering=0) as stream:
        asked = _RANGE.pack(fcntl.F_RDLCK, os.SEEK_SET, *_SHARED, 0)
        held: int = _RANGE.unpack(fcntl.fcntl(stream, fcntl.F_OFD_GETLK, asked))[0]
        return held != fcntl.F_UNLCK
    return False


def _lock(path: str, held: ExitStack) -> Statuses | None:
    """Take a reader's locks. Returns the statuses of the files that have them."""

    def lock(end: str, *ranges: tuple[int, tuple[int, int]]) -> os.stat_result:
        stream = held.enter_context(open(path + end, "rb", buffering=0))  # noqa: SIM115
        for how, where in ranges:
            fcntl.fcntl(stream, fcntl.F_OFD_SETLK, _RANGE.pack(how, os.SEEK_SET, *where, 0))
        return os.fstat(stream.fileno())

    take, drop = fcntl.F_RDLCK, fcntl.F_UNLCK
    with suppress(OSError, AttributeError):  # They are taken, or this system has no such locks.
        locked = {"": lock("", (take, _PENDING), (take, _SHARED), (drop, _PENDING))}
        with suppress(FileNotFoundError):
            locked["-shm"] = lock("-shm", (take, _READ_MARKS))
        return locked
    return None


def _were_held(path: str, locked: Statuses) -> bool:
    """Not if a file was replaced meanwhile, or a program that connected made the `-shm`."""
    with suppress(OSError):
        if "-shm" not in locked and os.path.lexists(f"{path}-shm"):
            return False
        return all(os.path.samestat(os.lstat(path + end), then) for end, then in locked.items())
    return False


def _is_one_log(path: str, copy: str) -> bool:
    """A log that starts over gets a new header before any of its pages is overwritten."""

    def header(name: str) -> bytes:
        with suppress(FileNotFoundError), open(f"{name}-wal", "rb", buffering=0) as stream:
            return stream.read(_LOG_HEADER_BYTES)
        return b""

    return not os.path.exists(f"{copy}-wal") or header(copy) == header(path)
