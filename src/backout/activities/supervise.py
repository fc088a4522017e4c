"""What every activity has in common: heartbeats, one attempt at a time, and error translation."""

import asyncio
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError
from temporalio.worker import ActivityInboundInterceptor, ExecuteActivityInput, Interceptor

from backout.engine.runtime import report
from backout.model.errors import BackoutError, Damaged

_BEAT_SECONDS = 1
_MUST_SUCCEED = frozenset(("step", "answer", "stop", "undo", "report", "forget"))
"""These are tried until they do, through a full disk for example. The rest report a refusal."""
_ATTEMPTS_AT_THE_UNFORESEEN = 8

_Running = dict[tuple[str | None, str], asyncio.Task[Any]]


class Supervisor(Interceptor):
    def __init__(self) -> None:
        self.running: _Running = {}

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return _Supervised(next, self.running)


class _Supervised(ActivityInboundInterceptor):
    def __init__(self, next: ActivityInboundInterceptor, running: _Running) -> None:
        super().__init__(next)
        self.running = running

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        """The work outlives a cancelled attempt, and the next attempt joins it."""
        info = activity.info()
        key = (info.workflow_run_id, info.activity_id)
        if key not in self.running:
            self.running[key] = asyncio.create_task(self._translated(input, info))
            self.running[key].add_done_callback(lambda done: self._forget(key, done))
        work = self.running[key]
        while not (await asyncio.wait([work], timeout=_BEAT_SECONDS))[0]:
            activity.heartbeat()
        return work.result()

    async def _translated(self, input: ExecuteActivityInput, info: activity.Info) -> Any:
        try:
            return await self.next.execute_activity(input)
        except Exception as error:
            final = isinstance(error, Damaged)
            if info.activity_type not in _MUST_SUCCEED:
                foreseen = isinstance(error, BackoutError)
                final = foreseen or info.attempt >= _ATTEMPTS_AT_THE_UNFORESEEN
            raise ApplicationError(report(error), non_retryable=final) from None

    def _forget(self, key: tuple[str | None, str], done: asyncio.Task[Any]) -> None:
        del self.running[key]
        if not done.cancelled():
            done.exception()
