"""Garbage collection, beside a worker's steps or in a home where nothing runs."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pydantic import Field
from temporalio.service import RPCError

from backout.connection.settings import read_settings
from backout.engine.engine import Engine
from backout.local import wire
from backout.local.launch import START_SECONDS, locked
from backout.model.base import Payload
from backout.model.errors import Damaged
from backout.model.settings import Settings
from backout.store.gc import Collected, Collector, Surroundings
from backout.store.store import Store

_ASKING_SECONDS = 20


class GcRequest(Payload):
    dry_run: bool = False
    older_than_days: float | None = Field(default=None, ge=0)
    by_age_only: bool = False


async def collect_beside(engine: Engine, request: GcRequest, *, idle: bool) -> Collected:
    """`idle` says that the worker has no request and no activity in hand at this moment."""
    runtime, store = engine.runtime, engine.runtime.store
    busy = not idle or engine.capture.is_scanning or engine.steps.active
    busy = busy or store.database.row("SELECT 1 FROM calls")
    settings, settled = runtime.settings(), runtime.settled() if busy else time.monotonic()
    ended = set()
    with suppress(RPCError, TimeoutError):
        async with asyncio.timeout(_ASKING_SECONDS):
            for workflow in await asyncio.to_thread(list, believed_open(store)):
                if not await runtime.link.running(workflow):
                    ended.add(workflow)
    around = Surroundings(
        settled, ended, lambda root: engine.capture.index(root).lock, runtime.is_closing
    )
    return await asyncio.to_thread(_collect, store, settings, request, around)


def believed_open(store: Store) -> Iterator[str]:
    """The ids of workflows that have started, and that have not told the home of their end."""
    for task in store.tasks.ids():
        with suppress(Damaged):
            record = store.tasks.find(task)
            if record and record.first_run and not record.closed:
                yield task
            yield from (rollback.id for rollback in store.rollbacks.unclosed(task))


def _collect(
    store: Store, settings: Settings, request: GcRequest, around: Surroundings
) -> Collected:
    limits = settings.store
    if request.older_than_days is not None:
        limits = limits.model_copy(update={"max_age_days": request.older_than_days})
    collector = Collector(store, limits, around)
    return collector.collect(dry_run=request.dry_run, by_age_only=request.by_age_only)


def collect(home: Path, request: GcRequest) -> Collected:
    """For a command: the worker does it, or else this process does. It starts nothing."""
    if not (home / "store" / "store.db").exists():
        return Collected(dry_run=request.dry_run)
    deadline = time.monotonic() + START_SECONDS
    while True:
        with suppress(BlockingIOError), locked(str(home / "worker.lock"), wait=False):
            # This needs no server, so it works on a full disk.
            return _collect(Store(home), read_settings(home), request, Surroundings())
        try:
            answer = wire.ask_once(str(home), {"op": "gc", **request.model_dump()})
            return Collected.model_validate(answer)
        except wire.Unreachable:
            if time.monotonic() > deadline:
                raise
        time.sleep(0.1)
