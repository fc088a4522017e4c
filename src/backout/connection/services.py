"""Finds a home's worker and server among the processes, when server.json cannot be trusted."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Literal

import psutil

from backout.connection.processes import identify
from backout.model.order import Process

Role = Literal["worker", "server"]
ROLES: tuple[Role, ...] = ("worker", "server")


def started_for(home: Path, role: Role) -> list[Process]:
    """The background processes that were started for this path, whatever is there now."""
    found = (identify(each.pid) for each in psutil.process_iter() if _has_role(each, home, role))
    return [each for each in found if each and each.pid != os.getpid()]


def recognised(recorded: Process | None, home: Path, role: Role) -> Process | None:
    """The first release recorded only a start time, so such a process is known by what it does."""
    if recorded is None or recorded.birth:
        return recorded
    with suppress(psutil.Error, ValueError):
        process, lock = psutil.Process(recorded.pid), os.path.realpath(home / "worker.lock")
        if _has_role(process, home, role) or (
            role == "worker" and any(each.path == lock for each in process.open_files())
        ):
            return identify(recorded.pid)
    return None


def _has_role(process: psutil.Process, home: Path, role: Role) -> bool:
    with suppress(psutil.Error, OSError, LookupError, ValueError):
        words = process.cmdline()
        if role == "worker" and words[-2:] == ["-m", "backout.worker"]:
            named = process.environ()["BACKOUT_HOME"]
        elif role == "server" and "start-dev" in words:
            named, file = os.path.split(words[words.index("--db-filename") + 1])
            if file != "temporal.db" or not os.path.isabs(named):
                return False
        else:
            return False
        return (
            os.path.realpath(named) == os.path.realpath(home)
            and process.uids().real == os.getuid()
            # In a container the same path is another folder.
            and (sys.platform != "linux" or os.path.samefile(f"/proc/{process.pid}/root", "/"))
        )
    return False
