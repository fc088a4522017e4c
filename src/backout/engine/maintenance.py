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
from backout.engine.memory import release_memory
from backout.local import wire
from backout.local.launch import START_SECONDS, locked
from backout.model.base import Payload
from backout.model.errors import Damaged, StoreError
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
    await asyncio.to_thread(release_memory)  # An ended undo spares its copies until it is freed.
    around = Surroundings(
        settled, ended, lambda root: engine.capture.index(root).lock, runtime.is_closing
    )
    done = await asyncio.to_thread(_collect, store, settings, request, around)
    if (mirror := runtime.mirror) and not request.dry_run:
        # What has expired is in the storage's log until that is written anew.
        rewrite = not request.by_age_only or bool(done.tasks or done.copies)
        try:
            done.storage_freed_bytes = await asyncio.to_thread(mirror.tidy, rewrite=rewrite)
        except StoreError as error:
            done.notes.append(f"The storage was not cleared. {error}")
    return done


def believed_open(store: Store, *, starting: bool = False) -> Iterator[str]:
    """The ids of workflows that have started, and that have not told the home of their end.

    With `starting`, also of those that have not yet told it of their start.
    """
    for task in store.tasks.ids():
        with suppress(Damaged):
            record = store.tasks.find(task)
            if record and (record.first_run or starting) and not record.closed:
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
            done = _collect(store := Store(home), read_settings(home), request, Surroundings())
            if url := store.database.mirrored_at:
                done.notes.append(f"No worker runs, so nothing is deleted from {url} yet.")
            return done
        try:
            answer = wire.ask_once(str(home), {"op": "gc", **request.model_dump()})
            return Collected.model_validate(answer)
        except wire.Unreachable:
            if time.monotonic() > deadline:
                raise
        time.sleep(0.1)
