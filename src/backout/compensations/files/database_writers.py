"""Whether another program wrote to a database while a step ran.

SQLite keeps no note of who committed. Linux counts the bytes that each process has written, to
anything, so a program that holds a database open and wrote less than a page did not commit.
What it added to its logs is not counted.
"""

import os
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress

import psutil

from backout.compensations.files.open_files import HoldingProcess, OpenFiles

_PAGE_BYTES = 4096


def bytes_written(pids: Iterable[int]) -> dict[str, int]:
    """So far, by each of the processes that says so, and to its logs. It is JSON for a ticket."""
    found: dict[str, int] = {}
    for pid in pids:
        with suppress(psutil.Error):
            # Its parents often share a log. Logs come last, so that none is credited too much.
            family = [pid, *(each.pid for each in psutil.Process(pid).parents())]
            found |= _totals(each for each in family if str(each) not in found)
            found |= {_key(status): status.st_size for status in _logs(pid).values()}
    return found


def other_writer(
    path: str,
    files: OpenFiles,
    before: Mapping[str, int],
    callers: Collection[int],
    is_named: Callable[[str], bool],
) -> HoldingProcess | None:
    """`before` is `bytes_written` at the step's start. `is_named`: the step writes to that file."""

    def since(pids: Iterable[int]) -> int:
        return sum(total - before.get(pid, 0) for pid, total in _totals(pids).items())

    def logged(pid: int) -> int:
        """At the least, since all that a log's other writers wrote may have gone to it."""
        total = 0
        for log, now in _logs(pid).items():
            if _key(now) in before and not (log.startswith(path) or is_named(log)):
                others = {each.pid for each in files.holders(log) if each.writes} - {pid}
                if len(_totals(others)) == len(others):
                    total += max(0, now.st_size - before[_key(now)] - since(others))
        return total

    def may_have_committed(pid: int) -> bool:
        if since([pid]) < _PAGE_BYTES:
            return False
        # Less than nothing is left if someone unknown added to a log.
        to_logs = logged(pid)
        return not 0 <= since([pid]) - to_logs < _PAGE_BYTES

    others = (each for each in files.holders(path) if each.writes and each.pid not in callers)
    return next((each for each in others if may_have_committed(each.pid)), None)


def _totals(pids: Iterable[int]) -> dict[str, int]:
    found = {}
    for pid in pids:
        with suppress(psutil.Error, AttributeError, ValueError):
            found[str(pid)] = psutil.Process(pid).io_counters().write_chars
    return found


def _logs(pid: int) -> dict[str, os.stat_result]:
    """The files that it appends to, or has as its output."""
    found = {}
    with suppress(psutil.Error, AttributeError, OSError):
        for each in psutil.Process(pid).open_files():
            if each.flags & os.O_APPEND or each.fd in (1, 2):
                found[each.path] = os.stat(each.path)
    return found


def _key(status: os.stat_result) -> str:
    return f"{status.st_dev}:{status.st_ino}"


def written_after(path: str, moment: float) -> bool:
    """A program that connects for each request holds nothing open, but a busy one shows so."""
    for end in ("", "-wal"):
        with suppress(OSError):
            status = os.lstat(path + end)
            if status.st_size and moment < status.st_mtime < time.time():
                return True
    return False
