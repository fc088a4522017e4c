"""The files that running processes hold open or mapped.

A write through a memory map has no event until the file is closed, so these get a stat anyway.
"""

import os
from contextlib import suppress

_KERNEL_THREAD = 0x00200000
_Process = tuple[str, int]
"""Its id, and the inode of its folder in /proc, which a later process with that id does not get."""


class Holders:
    def __init__(self, prefix: str) -> None:
        """`prefix` is the workspace's path, with a final slash."""
        self._prefix = os.fsencode(prefix)
        self._held: dict[_Process, tuple[bytes, set[str]]] = {}
        self._skipped: set[_Process] = set()

    def paths(self) -> set[str]:
        """Relative to the workspace. Only root sees the processes of other users."""
        with os.scandir("/proc") as entries:
            running = {(each.name, each.inode()) for each in entries if each.name.isdigit()}
        self._skipped &= running
        earlier, self._held = self._held, {}
        for process in running - self._skipped:
            with suppress(OSError, IndexError):  # It has ended, or it is not ours.
                self._look(process, earlier.get(process))
        return {path for _, paths in self._held.values() for path in paths}

    def _look(self, process: _Process, earlier: tuple[bytes, set[str]] | None) -> None:
        folder = f"/proc/{process[0]}"
        fields = _read(f"{folder}/stat").rpartition(b") ")[2].split(b" ", 10)
        if int(fields[6]) & _KERNEL_THREAD:
            self._skipped.add(process)
            return
        # The first write to a mapped page is a page fault, so most processes need no closer look.
        faults = b"%b %b" % (fields[7], fields[9])
        if earlier is None or earlier[0] != faults:
            earlier = faults, self._files(folder)
        self._held[process] = earlier

    def _files(self, folder: str) -> set[str]:
        names = []
        if self._prefix.replace(b"\n", rb"\012") in (maps := _read(f"{folder}/maps")):
            shared = (line.split(None, 5) for line in maps.split(b"\n") if b"s " in line[:40])
            names = [fields[-1].replace(rb"\012", b"\n") for fields in shared]
        for number in os.listdir(f"{folder}/fd"):
            with suppress(OSError):
                names.append(os.readlink(f"{folder}/fd/{number}".encode()))
        inside = (name for name in names if name.startswith(self._prefix))
        return {os.fsdecode(name[len(self._prefix) :]) for name in inside}


def _read(path: str) -> bytes:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return b"".join(iter(lambda: os.read(descriptor, 1 << 14), b""))
    finally:
        os.close(descriptor)
