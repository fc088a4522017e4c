"""What the worker has in hand, so that it can stop, and collect garbage, at a safe moment."""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from backout.engine.engine import Engine
from backout.worker.broker import Operation, Request

_MAY_ONLY_WAIT = frozenset(("step", "request", "runbook_part", "runbook_close"))


class Workload:
    def __init__(self, engine: Engine, observe: Callable[[Any, Any], None]) -> None:
        """`observe` is given the argument and the result of each activity that succeeds."""
        self.engine, self.observe = engine, observe
        self._held: Counter[str] = Counter()

    @property
    def is_idle(self) -> bool:
        return not self._held.total()

    def counting(self, operations: Mapping[str, Operation]) -> dict[str, Operation]:
        def counted(operation: Operation) -> Operation:
            async def run(engine: Engine, request: Request) -> Any:
                with self.holding("request"):
                    return await operation(engine, request)

            return run

        return {name: counted(operation) for name, operation in operations.items()}

    async def activity(self, name: str, given: Any, work: Awaitable[Any]) -> Any:
        with self.holding(name):
            try:
                result = await work
            finally:
                # A worker that was replaced also finds out here, before history hears from it.
                await self.engine.runtime.offer_to_storage()
        self.observe(given, result)
        return result

    @contextmanager
    def holding(self, kind: str) -> Iterator[None]:
        self._held[kind] += 1
        try:
            yield
        finally:
            self._held[kind] -= 1

    @property
    def is_acting(self) -> bool:
        """A step that only waits, for a person or for its caller, is the next worker's."""
        return any(n for kind, n in self._held.items() if kind not in _MAY_ONLY_WAIT) or any(
            (active.executing or active.ending) and active.work and not active.work.done()
            for active in self.engine.steps.active.values()
        )
