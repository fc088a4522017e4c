"""Who collects a home's garbage: its worker, or a command that takes the worker's place."""

import asyncio
import time
from contextlib import suppress
from pathlib import Path

from backout.engine.engine import Engine
from backout.engine.maintenance import GcRequest, collect_alone, collect_beside
from backout.engine.runtime import log, report
from backout.local import wire
from backout.local.launch import START_SECONDS, locked
from backout.store.gc import DAY, Collected
from backout.worker.broker import Request
from backout.worker.workload import Workload

_FIRST_SECONDS = 600


class Maintenance:
    def __init__(self, engine: Engine, workload: Workload) -> None:
        self.engine, self.workload = engine, workload
        self._one_at_a_time = asyncio.Lock()

    async def gc(self, _: Engine, request: Request) -> Collected:
        wanted = GcRequest.model_validate(request.fields)
        done: Collected = await asyncio.shield(self.engine.runtime.spawn(self._collect(wanted)))
        return done

    async def daily(self) -> None:
        """Only the age limit acts unattended: a person decides what a full disk may cost."""
        await asyncio.sleep(_FIRST_SECONDS)
        while True:
            try:
                done = await self._collect(GcRequest(by_age_only=True))
                names = [each.name for each in done.tasks]
                log.info("gc freed %d bytes", done.freed_bytes, extra={"facts": {"expired": names}})
            except Exception as error:
                report(error)
            await asyncio.sleep(DAY)

    async def _collect(self, request: GcRequest) -> Collected:
        async with self._one_at_a_time:
            return await collect_beside(self.engine, request, idle=self.workload.is_idle)


def collect(home: Path, request: GcRequest) -> Collected:
    """For a command. It starts nothing."""
    if not (home / "store" / "store.db").exists():
        return Collected(dry_run=request.dry_run)
    deadline = time.monotonic() + START_SECONDS
    while True:
        with suppress(BlockingIOError), locked(str(home / "worker.lock"), wait=False):
            return collect_alone(home, request)
        try:
            answer = wire.ask_once(str(home), {"op": "gc", **request.model_dump()})
            return Collected.model_validate(answer)
        except wire.Unreachable:
            if time.monotonic() > deadline:
                raise
        time.sleep(0.1)
