"""Which processes have which files open. Replacing such a file would cut its writer off."""

import fcntl
import os
import signal
import stat
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import psutil

from backout.compensations.files.holders import shared_mappings
from backout.compensations.files.names import is_inside
from backout.model.errors import FirmConflict
from backout.model.text import one_line


class InUse(FirmConflict):
    """A process has it open, so no command can finish the undo by hand either."""


class HoldingProcess(NamedTuple):
    pid: int
    writes: bool
    path: str
    """As the process sees it, which in a container is not as Backout does."""
    file: tuple[int, int]
    """Its device and inode."""

    def __str__(self) -> str:
        try:
            return f"{one_line(psutil.Process(self.pid).name())} (process {self.pid})"
        except psutil.Error:
            return f"process {self.pid}"


class OpenFiles:
    """One look at all processes, taken when it is first needed."""

    def holder(self, path: str, *, readers: bool = False) -> HoldingProcess | None:
        """A process that has the file open for writing, or with `readers`, at all."""
        return next((each for each in self.holders(path) if each.writes or readers), None)

    def refuse_if_written(self, path: str) -> None:
        if holder := self.holder(path):
            raise InUse(f"{holder} has it open for writing. Stop it, and roll back again.")

    def holders(self, path: str) -> list[HoldingProcess]:
        try:
            status = os.lstat(path)
        except OSError:
            return []
        if not stat.S_ISREG(status.st_mode) or _is_certainly_closed(path):
            return []
        return self._by_file.get((status.st_dev, status.st_ino), [])

    def writer_under(self, folder: str) -> HoldingProcess | None:
        every = (each for holders in self._by_file.values() for each in holders)
        return next((each for each in every if each.writes and is_inside(each.path, folder)), None)

    @cached_property
    def _by_file(self) -> dict[tuple[int, int], list[HoldingProcess]]:
        found = defaultdict(list)
        for holder in _from_proc() if sys.platform == "linux" else _from_psutil():
            # The worker only ever reads the workspace, for some other step or plan.
            if holder.writes or holder.pid != os.getpid():
                found[holder.file].append(holder)
        return found


def _is_certainly_closed(path: str) -> bool:
    """Linux grants a lease only on a file that nobody else has open. It saves the slow search."""
    if sys.platform == "linux":
        with suppress(OSError), open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as stream:
            # Whoever opens it meanwhile signals the holder, and the usual signal would end it.
            fcntl.fcntl(stream, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(stream, fcntl.F_SETLEASE, fcntl.F_WRLCK)
            fcntl.fcntl(stream, fcntl.F_SETLEASE, fcntl.F_UNLCK)
            return True
    return False


def _from_proc() -> Iterator[HoldingProcess]:
    """psutil leaves out what it cannot find by name, such as a container's files."""
    for pid in psutil.pids():
        with suppress(OSError):  # It has ended, or is another user's.
            for name in os.listdir(f"/proc/{pid}/fd"):
                yield from _linked(pid, f"/proc/{pid}/fd/{name}", by_name=False)
            for name in shared_mappings(f"/proc/{pid}"):
                yield from _linked(pid, f"/proc/{pid}/map_files/{name}", by_name=True)
    yield from _locks()


def _linked(pid: int, link: str, *, by_name: bool) -> Iterator[HoldingProcess]:
    """The link's own mode says how the file was opened. Only root may follow a mapping's."""
    with suppress(OSError):
        if (path := os.readlink(link)).startswith("/"):
            status = os.stat(path if by_name else link)
            if stat.S_ISREG(status.st_mode):
                writes = bool(os.lstat(link).st_mode & stat.S_IWUSR)
                yield HoldingProcess(pid, writes, path, (status.st_dev, status.st_ino))


def _locks() -> Iterator[HoldingProcess]:
    """Locks show for every user's processes, and a database in WAL mode always holds one."""
    with suppress(OSError), open("/proc/locks") as table:
        for line in table:
            with suppress(ValueError):
                access, pid, file = line.split()[-5:-2]
                major, minor, inode = file.split(":")
                device = os.makedev(int(major, 16), int(minor, 16))
                yield HoldingProcess(int(pid), access == "WRITE", "", (device, int(inode)))


def _from_psutil() -> Iterator[HoldingProcess]:
    """It does not say how a file was opened, so every holder counts as a writer."""
    for process in psutil.process_iter(["open_files"]):
        for each in process.info["open_files"] or () if process.pid != os.getpid() else ():
            with suppress(OSError):
                status = os.stat(each.path)
                yield HoldingProcess(process.pid, True, each.path, (status.st_dev, status.st_ino))
