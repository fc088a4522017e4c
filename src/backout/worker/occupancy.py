"""Notices that a worker's home was deleted, moved or restored while it ran."""

import os
import signal
from pathlib import Path

from backout.compensations.files.write import replace
from backout.connection.endpoint import Endpoint
from backout.connection.processes import send
from backout.engine.runtime import log


class Occupancy:
    """Made once the home's lock is held."""

    def __init__(self, home: Path) -> None:
        self.home = home
        self.endpoint: Endpoint | None = None
        """What was last published."""
        self._lock = os.open(home / "worker.lock", os.O_RDWR)
        self._inodes = {"worker.lock": os.fstat(self._lock).st_ino}
        self._mark = os.fstat(self._lock).st_mtime_ns

    def hold(self, name: str) -> None:
        """From now on, the home is this worker's only while that is the same file."""
        self._inodes[name] = (self.home / name).stat().st_ino

    def publish(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.check()
        if endpoint.database:
            self._inodes["temporal.db"] = endpoint.database
        replace(str(self.home / "server.json"), [endpoint.model_dump_json().encode()], None)

    def renew(self) -> None:
        """Copying a backup over the home keeps its inodes, but takes the lock's time back."""
        self.check()
        os.utime(self._lock)
        self._mark = os.fstat(self._lock).st_mtime_ns

    def check(self) -> None:
        """Ends the process as a crash would: closing a database would write to the new one."""
        if lost := self._lost():
            server = self.endpoint.server if self.endpoint else None
            send(server, signal.SIGKILL, with_children=True)
            log.error("Stopped: %s was deleted, moved or restored", self.home / lost)
            os._exit(1)

    def _lost(self) -> str | None:
        for name, inode in self._inodes.items():
            try:
                if os.stat(f"{self.home}/{name}").st_ino != inode:
                    return name
            except (FileNotFoundError, NotADirectoryError):
                return name
            except OSError:  # It may well be there still.
                continue
        return "worker.lock" if os.fstat(self._lock).st_mtime_ns != self._mark else None
