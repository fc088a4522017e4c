"""What activities have in common: heartbeats, one attempt at a time, safe text, and errors."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError
from temporalio.worker import ActivityInboundInterceptor, ExecuteActivityInput, Interceptor

from backout.connection.boundary import for_history, whole
from backout.engine.runtime import report
from backout.model.errors import BackoutError, Damaged
from backout.store.store import Store

_BEAT_SECONDS = 1

_Watch = Callable[[str, Any, Awaitable[Any]], Awaitable[Any]]


class Supervisor(Interceptor):
    def __init__(self, store: Store, watch: _Watch, offer: Callable[[], Awaitable[None]]) -> None:
        """`watch` is given each activity's name, its argument and its work, and awaits that.
        `offer` sends the store's changes to any storage."""
        self.store, self.watch, self.offer = store, watch, offer
        self.running: dict[tuple[str | None, str], asyncio.Task[Any]] = {}

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return _Supervised(next, self)


class _Supervised(ActivityInboundInterceptor):
    def __init__(self, next: ActivityInboundInterceptor, owner: Supervisor) -> None:
        super().__init__(next)
        self.running, self.store, self.watch = owner.running, owner.store, owner.watch
        self.offer = owner.offer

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
        names = (info.workflow_id or "",)
        try:
            input.args = [whole(self.store, each) for each in input.args]
            given, work = next(iter(input.args), None), self.next.execute_activity(input)
            result = await self.watch(info.activity_type, given, work)
            result = await for_history(self.store, result, *names)
            if info.activity_type != "step":  # That one has waited for the storage already.
                await self.offer()  # A new worker is never asked again for what history has.
            return result
        except Exception as error:
            kind = "BackoutError" if isinstance(error, BackoutError) else None
            message = await for_history(self.store, report(error), *names)
            # The workflow's retry policy goes by the type.
            raise ApplicationError(
                message, type=kind, non_retryable=isinstance(error, Damaged)
            ) from None

    def _forget(self, key: tuple[str | None, str], done: asyncio.Task[Any]) -> None:
        del self.running[key]
        if not done.cancelled():
            done.exception()
