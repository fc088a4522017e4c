"""Whether another program wrote to a database while a step ran.

SQLite keeps no note of who committed. Linux counts the bytes that each process has written, to
anything, so a program that holds a database open and wrote less than a page did not commit.
"""

import os
import time
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress

import psutil

from backout.compensations.files.open_files import HoldingProcess, OpenFiles

_PAGE_BYTES = 4096


def bytes_written(pids: Iterable[int]) -> dict[str, int]:
    """So far, by each of the processes that says so. It is JSON for a ticket."""
    found = {}
    for pid in pids:
        with suppress(psutil.Error, AttributeError, ValueError):
            found[str(pid)] = psutil.Process(pid).io_counters().write_chars
    return found


def other_writer(
    path: str, files: OpenFiles, before: Mapping[str, int], callers: Collection[int]
) -> HoldingProcess | None:
    """`before` is `bytes_written` at the step's start."""
    now = bytes_written({each.pid for each in files.holders(path)})
    wrote = {pid for pid, total in now.items() if total - before.get(pid, 0) >= _PAGE_BYTES}
    others = (each for each in files.holders(path) if each.writes and each.pid not in callers)
    return next((each for each in others if str(each.pid) in wrote), None)


def written_after(path: str, moment: float) -> bool:
    """A program that connects for each request holds nothing open, but a busy one shows so."""
    for end in ("", "-wal"):
        with suppress(OSError):
            status = os.lstat(path + end)
            if status.st_size and moment < status.st_mtime < time.time():
                return True
    return False
