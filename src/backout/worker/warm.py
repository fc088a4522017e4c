"""Keeps the process that answers commands without their start-up, once one has asked for it."""

import os
import subprocess
import sys
import threading
from pathlib import Path

from backout.engine.engine import Engine
from backout.local.launch import scrubbed
from backout.worker.broker import Request


class WarmProcess:
    def __init__(self, home: Path) -> None:
        self.home = home
        self._process: subprocess.Popen[bytes] | None = None

    async def start(self, _engine: Engine, _request: Request) -> None:
        if self._process and self._process.returncode is None:
            return
        self.stop()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "backout.cli.warm"],
            cwd="/",
            env={**scrubbed(os.environ), "BACKOUT_HOME": str(self.home)},
            stdin=subprocess.PIPE,  # It closes if the worker is killed, too.
            start_new_session=True,
            umask=0o077,
        )
        threading.Thread(target=self._process.wait, daemon=True).start()

    def stop(self) -> None:
        if self._process:
            self._process.kill()
            self._process.communicate()
            self._process = None
