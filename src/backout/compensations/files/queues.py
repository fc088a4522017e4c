"""The kernel's two sources of events about single files and folders, each with its own limit."""

import ctypes
import errno
import fcntl
import os
import struct
import sys
import termios
import time
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator
from contextlib import suppress
from pathlib import Path

# From inotify(7) and fanotify(7), which agree on these.
_MODIFY, _ATTRIB, _CLOSE_WRITE, _MOVE, _CREATE, _DELETE = 0x2, 0x4, 0x8, 0xC0, 0x100, 0x200
_DELETE_SELF, _MOVE_SELF, _OVERFLOW = 0x400, 0x800, 0x4000
_IN_UNMOUNT, _IN_IGNORED, _IN_DONT_FOLLOW, _IN_MASK_ADD = 0x2000, 0x8000, 1 << 25, 1 << 29
_FAN_EVENT_ON_CHILD, _FAN_ONDIR = 1 << 27, 1 << 30
_FAN_CLOEXEC_AND_NONBLOCK, _FAN_REPORT_FID_AND_DFID_NAME = 0x3, 0xE00
_FAN_MARK_ADD, _FAN_MARK_DONT_FOLLOW, _AT_FDCWD = 0x1, 0x4, -100
_EVENT, _RECORD = struct.Struct("IxxHQ8x"), struct.Struct("xxH8xI")
"""An event's length, where its records start, and its mask. A record's length and its handle's."""
_HANDLE_HEAD, _MAX_HANDLE = 8, 128

FILE = _MODIFY | _ATTRIB | _CLOSE_WRITE | _MOVE_SELF
"""Each file has a watch of its own, since its folder's misses a write through another hard link."""
FOLDER = _CREATE | _DELETE | _MOVE | _ATTRIB
FOLDER_AND_FILES = FOLDER | FILE
"""For what is not copied, where one watch a file would cost more than it tells."""
_SHORT_SECONDS = 600

Event = tuple[Hashable, str, bool]
"""The key of a watch, a name in that folder or none, and whether the watch has ended."""


class Incomplete(Exception):
    """Events were lost."""


class Budget:
    """How many watches of one kind a worker may have, over all its workspaces."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.taken: dict[int, dict[Hashable, str]] = {}
        """The watches of each open queue."""
        self._short = 0, 0.0

    @classmethod
    def share_of(cls, setting: str, share: float) -> "Budget":
        with suppress(OSError, ValueError):
            if sys.platform == "linux":
                return cls(int(int(Path("/proc/sys/fs", setting).read_text()) * share))
        return cls(0)

    def left(self) -> int:
        lower, until = self._short
        return (lower if time.monotonic() < until else self.limit) - self._used()

    def fall_short(self, by: int) -> None:
        """Other programs have the rest of the user's limit. For a while, take less than now."""
        self._short = self._used() - by, time.monotonic() + _SHORT_SECONDS

    def _used(self) -> int:
        return sum(map(len, [*self.taken.values()]))


class Queue(ABC):
    """One workspace's watches of one kind. A key stands for a file, whatever its paths."""

    def __init__(self, prefix: str, budget: Budget) -> None:
        self.prefix, self.budget = prefix, budget
        self.key_of: dict[str, Hashable] = {}
        self._paths_of: dict[Hashable, str] = {}
        """Joined by NUL, so that a file with one name takes no object of its own."""
        budget.taken[id(self)] = self._paths_of

    def __len__(self) -> int:
        return len(self._paths_of)

    def add(self, path: str, events: int) -> bool:
        """Whether its watch is a new one. Raises `OSError`."""
        key = self._watch(self.prefix + path, events)
        if (earlier := self.key_of.get(path)) == key:
            return False
        if earlier is not None:
            self.forget(path)
        self.key_of[path], others = key, self._paths_of.get(key)
        self._paths_of[key] = path if others is None else f"{others}\0{path}"
        return True

    def forget(self, path: str) -> None:
        if (key := self.key_of.pop(path, None)) is None:
            return
        if others := [each for each in self._paths_of.pop(key).split("\0") if each != path]:
            self._paths_of[key] = "\0".join(others)
        else:
            self._unwatch(key)

    def paths(self, key: Hashable) -> list[str]:
        return self._paths_of[key].split("\0") if key in self._paths_of else []

    def names_of(self, path: str) -> list[str]:
        """The watched paths of that file, though this one may have no watch here."""
        with suppress(OSError):
            return self.paths(self.key_of.get(path) or self._key(self.prefix + path))
        return []

    def changed(self) -> set[str]:
        """Empties the queue. Raises `Incomplete`."""
        paths, ended = set(), list[str]()
        for key, name, is_last in self._read():
            for path in self.paths(key):
                paths.add(os.path.join(path, name) if name else path)
                ended += [path] * is_last
        for path in ended:
            self.forget(path)
        return paths

    def make_way(self) -> list[str]:
        """The kernel has refused a watch. Returns the paths that lose theirs."""
        self.budget.fall_short(0)
        return []

    def close(self) -> None:
        self.budget.taken.pop(id(self), None)

    @abstractmethod
    def _watch(self, path: str, events: int) -> Hashable: ...

    @abstractmethod
    def _unwatch(self, key: Hashable) -> None: ...

    @abstractmethod
    def _key(self, path: str) -> Hashable: ...

    @abstractmethod
    def _read(self) -> Iterator[Event]: ...


class Inotify(Queue):
    def __init__(self, prefix: str, budget: Budget) -> None:
        from inotify_simple import INotify  # It is installed only on Linux.

        self._queue = INotify()
        super().__init__(prefix, budget)

    def make_way(self) -> list[str]:
        """Half of them, or an editor could get no watch at all."""
        paths = list(self.key_of)[len(self.key_of) // 2 :]
        self.budget.fall_short(len(paths))
        for path in paths:
            self.forget(path)
        return paths

    def close(self) -> None:
        super().close()
        self._queue.close()

    def _watch(self, path: str, events: int) -> Hashable:
        return int(self._queue.add_watch(path, events | _IN_DONT_FOLLOW))

    def _unwatch(self, key: Hashable) -> None:
        with suppress(OSError):  # The kernel drops the watch of a deleted file itself.
            self._queue.rm_watch(key)

    def _key(self, path: str) -> Hashable:
        if (key := self._watch(path, _ATTRIB | _IN_MASK_ADD)) not in self._paths_of:
            self._unwatch(key)
        return key

    def _read(self) -> Iterator[Event]:
        for number, mask, _, name in self._queue.read(timeout=0):
            if mask & (_OVERFLOW | _IN_UNMOUNT):
                raise Incomplete
            yield number, name, bool(mask & _IN_IGNORED)


class Fanotify(Queue):
    """Since Linux 5.13 it needs no privilege for this. A key is a file's handle."""

    def __init__(self, prefix: str, budget: Budget) -> None:
        self._libc = libc = ctypes.CDLL(None, use_errno=True)
        if not hasattr(libc, "fanotify_init"):
            raise OSError(errno.ENOSYS, "no fanotify")
        number, text = ctypes.c_int, ctypes.c_char_p
        libc.fanotify_mark.argtypes = number, number, ctypes.c_uint64, number, text
        self._handle = ctypes.create_string_buffer(_HANDLE_HEAD + _MAX_HANDLE)
        self._mount = ctypes.byref(number())
        self._key(prefix)
        flags = _FAN_CLOEXEC_AND_NONBLOCK | _FAN_REPORT_FID_AND_DFID_NAME
        self._queue = open(_checked(libc.fanotify_init(flags, os.O_RDONLY)), "rb", 0)  # noqa: SIM115
        super().__init__(prefix, budget)

    def close(self) -> None:
        super().close()
        self._queue.close()

    def _watch(self, path: str, events: int) -> Hashable:
        mask = events | _DELETE_SELF | (_FAN_ONDIR if events & _CREATE else 0)
        mask |= _FAN_EVENT_ON_CHILD if events == FOLDER_AND_FILES else 0
        how, queue = _FAN_MARK_ADD | _FAN_MARK_DONT_FOLLOW, self._queue.fileno()
        # If another file takes the path between these two, its folder has an event.
        _checked(self._libc.fanotify_mark(queue, how, mask, _AT_FDCWD, os.fsencode(path)))
        return self._key(path)

    def _unwatch(self, key: Hashable) -> None:
        """That takes a path, which may be another file's by now. A mark goes with its file."""

    def _key(self, path: str) -> Hashable:
        handle, name = self._handle, os.fsencode(path)
        struct.pack_into("I", handle, 0, _MAX_HANDLE)
        _checked(self._libc.name_to_handle_at(_AT_FDCWD, name, handle, self._mount, 0))
        raw = handle.raw
        return raw[: _HANDLE_HEAD + int.from_bytes(raw[:4], sys.byteorder)]

    def _read(self) -> Iterator[Event]:
        """Only what is queued by now, or a busy writer would never let it end."""
        (size,) = struct.unpack("i", fcntl.ioctl(self._queue, termios.FIONREAD, bytes(4)))
        left = size // _EVENT.size  # The kernel counts no records.
        while left > 0 and (events := self._queue.read(1 << 16)):
            at = 0
            while at < len(events):
                length, first, mask = _EVENT.unpack_from(events, at)
                if mask & _OVERFLOW:
                    raise Incomplete
                for key, name in _records(events[at + first : at + length]):
                    yield key, name, bool(mask & _DELETE_SELF) and not name
                at, left = at + length, left - 1


def _records(rest: bytes) -> Iterator[tuple[bytes, str]]:
    """The file's own handle, or its folder's with its name, or both."""
    while rest:
        length, size = _RECORD.unpack_from(rest)
        start = _RECORD.size - 4
        end = start + _HANDLE_HEAD + size
        name = os.fsdecode(rest[end:length].partition(b"\0")[0])
        yield rest[start:end], "" if name == "." else name
        rest = rest[length:]


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return result
