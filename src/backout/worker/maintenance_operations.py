"""The worker collects its home's garbage: daily, and when asked."""

import asyncio

from backout.engine.engine import Engine
from backout.engine.maintenance import GcRequest, collect_beside
from backout.engine.runtime import log, report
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
        return await self.engine.runtime.to_the_end(self._collect(wanted))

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
