"""Notices that the package was upgraded, and finds a safe moment for the worker to start again.

A worker looks only at its own installation, so two that share a home never restart each other's.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from temporalio.service import RPCError

from backout.engine.maintenance import believed_open
from backout.engine.runtime import log
from backout.model.errors import BackoutError
from backout.worker.edition import edition, stamp
from backout.worker.workload import Workload

_LOOK_SECONDS = 2
_ASKING_SECONDS = 5


class Upgrade:
    def __init__(self, workload: Workload, stop: Callable[[], None]) -> None:
        self.workload, self.runtime, self.stop = workload, workload.engine.runtime, stop
        self.is_restarting = False
        self._is_outdated = False
        self._own_file = stamp(__file__)
        self._busy_until = 0.0

    async def admits(self) -> bool:
        """Whether to take a request. An installer replaces every file, so one of them tells."""
        if self._is_outdated or stamp(__file__) != self._own_file:
            await self._restart_if_safe()
        return not self.is_restarting

    async def watch(self) -> None:
        """Unasked, it restarts only once the files have stopped changing."""
        loaded = seen = self.runtime.endpoint.edition
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            earlier, seen = seen, await asyncio.to_thread(edition)
            if seen != loaded and not self._is_outdated:
                log.warning("Backout's code has changed since this worker started")
            self._is_outdated = seen != loaded
            if self._is_outdated and seen == earlier:
                await self._restart_if_safe()

    async def _restart_if_safe(self) -> None:
        # Whoever runs a worker in the foreground decides when it stops.
        if self.runtime.endpoint.foreground or time.monotonic() < self._busy_until:
            return
        if self._is_idle() and await self._has_work_ahead():
            self._busy_until = time.monotonic() + _LOOK_SECONDS
        elif self._is_idle() and not (self.is_restarting or self.runtime.stopping):
            self.is_restarting = True
            self.stop()

    def _is_idle(self) -> bool:
        return self.workload.is_idle and not self.workload.engine.steps.active

    async def _has_work_ahead(self) -> bool:
        """A rollback that waits, and a submitted task, rely on credentials that are in memory."""
        store = self.runtime.store

        def unattended() -> list[str]:
            records = {each: store.tasks.find(each) for each in believed_open(store, starting=True)}
            return [each for each, task in records.items() if task is None or task.submitted]

        with suppress(RPCError, TimeoutError, BackoutError):
            async with asyncio.timeout(_ASKING_SECONDS):
                for workflow in await asyncio.to_thread(unattended):
                    if await self.runtime.link.running(workflow):
                        return True
                return False
        return True
