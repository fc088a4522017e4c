"""Telling a process from a later one with the same id."""

import signal
import sys
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

from backout.model.order import Process

_CLOCK_STEP_SECONDS = 60
"""How far the clock may have stepped since the first release recorded a start time."""


def identify(pid: int) -> Process | None:
    try:
        found = psutil.Process(pid)
        return Process(pid=pid, started=found.create_time(), birth=_birth(found))
    except (psutil.Error, OSError, ValueError):
        return None


def is_alive(process: Process | None) -> bool:
    return _find(process) is not None


def send(process: Process | None, number: signal.Signals, *, with_children: bool = False) -> None:
    found = _find(process)
    with suppress(psutil.Error):
        targets = (
            [found, *(found.children(recursive=True) if with_children else ())] if found else []
        )
        for each in targets:
            with suppress(psutil.Error):
                each.send_signal(number)


def stop(process: Process | None, patience: float = 20) -> None:
    """Ask it to end, and kill it if it takes too long."""
    _end(process, signal.SIGTERM, patience)
    kill(process)


def kill(process: Process | None) -> None:
    _end(process, signal.SIGKILL, 20)


def _end(process: Process | None, number: signal.Signals, patience: float) -> None:
    send(process, number)
    deadline = time.monotonic() + patience
    while is_alive(process) and time.monotonic() < deadline:
        time.sleep(0.02)


def ancestors(process: Process | None) -> set[int]:
    with suppress(psutil.Error):
        if found := _find(process):
            return {each.pid for each in found.parents()}
    return set()


def _find(process: Process | None) -> psutil.Process | None:
    if process is None:
        return None
    with suppress(psutil.Error, OSError):
        found = psutil.Process(process.pid)
        if process.birth:
            same = _birth(found) == process.birth
        else:
            same = abs(found.create_time() - process.started) < _CLOCK_STEP_SECONDS
        # Linux calls it a zombie once its first thread has ended. The others still hold its files.
        if same and (found.status() != psutil.STATUS_ZOMBIE or found.num_threads() > 1):
            return found
    return None


def _birth(process: psutil.Process) -> str:
    """Linux derives a start time from the present clock, so this takes the ticks since the boot."""
    if sys.platform != "linux":
        # psutil hashes the time that the kernel noted at the start, which it never adjusts.
        return str(hash(process))
    after_name = Path(f"/proc/{process.pid}/stat").read_bytes().rpartition(b")")[2]
    return f"{_boot()}+{int(after_name.split()[19])}"


@cache
def _boot() -> str:
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return ""
