"""The files that running processes hold open or mapped.

A write through a memory map has no event until the file is closed, so these get a stat anyway.
And only the first write to a page moves the file's times, so a mapped file is read anyway.
"""

import fcntl
import os
import re
import stat
import struct
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import NamedTuple

PROCMAP_QUERY = 0xC0686611
_QUERY = struct.Struct("5Q64x")
"""From linux/fs.h: its size, what to look for and from where, and the mapping's start and end."""
_NEXT_SHARED_FILE = 0x38
_SHARED = re.compile(rb"^(\w+)-(\w+) ...s ", re.MULTILINE)
_KERNEL_THREAD = 0x00200000
_Process = tuple[str, int]
"""Its id, and the inode of its folder in /proc, which a later process with that id does not get."""


class _Held(NamedTuple):
    faults: bytes
    paths: set[str]
    written: set[int]


class HeldFiles:
    def __init__(self, prefix: str) -> None:
        """`prefix` is the workspace's path, with a final slash."""
        self._prefix = prefix
        self._held: dict[_Process, _Held] = {}
        self._skipped: set[_Process] = set()

    def paths(self) -> set[str]:
        """Relative to the workspace. Only root sees the processes of other users."""
        with os.scandir("/proc") as entries:
            running = {(each.name, each.inode()) for each in entries if each.name.isdigit()}
        self._skipped &= running
        earlier, self._held = self._held, {}
        for process in running - self._skipped:
            with suppress(OSError, IndexError):  # It has ended.
                self._look(process, earlier.get(process))
        return {path for held in self._held.values() for path in held.paths}

    def processes(self, paths: Collection[str]) -> set[int]:
        """Those that held any of them when `paths` was last asked."""
        every = self._held.items()
        return {int(pid) for (pid, _), held in every if not held.paths.isdisjoint(paths)}

    def mapped_for_writing(self) -> set[int]:
        """As of then too, the inodes of such files, whichever of their names was opened."""
        return {inode for held in self._held.values() for inode in held.written}

    def _look(self, process: _Process, earlier: _Held | None) -> None:
        folder = f"/proc/{process[0]}"
        fields = _read(f"{folder}/stat").rpartition(b") ")[2].split(b" ", 10)
        if int(fields[6]) & _KERNEL_THREAD:
            self._skipped.add(process)
            return
        # The first write to a mapped page is a page fault, so most processes need no closer look.
        faults = b"%b %b" % (fields[7], fields[9])
        if earlier is None or earlier.faults != faults:
            earlier = _Held(faults, *self._files(folder))
        self._held[process] = earlier

    def _files(self, folder: str) -> tuple[set[str], set[int]]:
        try:
            mapped, names, written = shared_mappings(folder), _links(f"{folder}/fd"), set()
        except PermissionError:
            return set(), set()
        for link in (f"{folder}/map_files/{each}" for each in mapped):
            with suppress(OSError):
                names.append(name := os.readlink(link))
                if os.lstat(link).st_mode & stat.S_IWUSR:  # It says how the file was opened.
                    written.add(os.stat(name).st_ino)
        inside = (name for name in names if name.startswith(self._prefix))
        return {name[len(self._prefix) :] for name in inside}, written


def shared_mappings(folder: str) -> list[str]:
    """Those of the process with this folder in /proc, as their names in its `map_files`."""
    try:
        places = list(_query_shared(f"{folder}/maps"))
    except OSError:  # Before Linux 6.11 there is only the text, which is ten times as slow.
        found = _SHARED.findall(_read(f"{folder}/maps"))
        places = [(int(start, 16), int(end, 16)) for start, end in found]
    return [f"{start:x}-{end:x}" for start, end in places]


def _query_shared(maps: str) -> Iterator[tuple[int, int]]:
    with open(maps, "rb", buffering=0) as stream, suppress(FileNotFoundError):
        end = 0
        while True:
            query = _QUERY.pack(_QUERY.size, _NEXT_SHARED_FILE, end, 0, 0)
            *_, start, end = _QUERY.unpack(fcntl.ioctl(stream, PROCMAP_QUERY, query))
            yield start, end


def _links(folder: str) -> list[str]:
    descriptor, found = os.open(folder, os.O_RDONLY), []
    try:
        for name in os.listdir(descriptor):
            with suppress(FileNotFoundError):
                found.append(os.readlink(name, dir_fd=descriptor))
    finally:
        os.close(descriptor)
    return found


def _read(path: str) -> bytes:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return b"".join(iter(lambda: os.read(descriptor, 1 << 14), b""))
    finally:
        os.close(descriptor)
