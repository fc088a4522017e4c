"""Telling a process from a later one with the same id."""

import signal
import time
from contextlib import suppress

import psutil

from backout.model.order import Process

_CLOCK_DRIFT_SECONDS = 2


def identify(pid: int) -> Process | None:
    try:
        return Process(pid=pid, started=psutil.Process(pid).create_time())
    except (psutil.Error, ValueError):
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
    for number in (signal.SIGTERM, signal.SIGKILL):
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
    with suppress(psutil.Error):
        found = psutil.Process(process.pid)
        same = abs(found.create_time() - process.started) < _CLOCK_DRIFT_SECONDS
        if same and found.status() != psutil.STATUS_ZOMBIE:
            return found
    return None
