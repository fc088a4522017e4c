"""Registering databases. The worker makes the first copy, and keeps the URL in its memory."""

import asyncio
import time

from backout.compensations.postgres.registered import Address
from backout.engine.engine import Engine
from backout.model.text import size_in_words
from backout.worker.broker import Operation, Request

_PROGRESS_SECONDS = 2


async def add(engine: Engine, request: Request) -> None:
    address, blobs = Address.model_validate(request["address"]), engine.runtime.store.blobs
    began, used = time.monotonic(), await asyncio.to_thread(blobs.used_bytes)
    records = engine.capture.database_records
    work = engine.runtime.spawn(
        asyncio.to_thread(records.add, address, request["url"], request["size"])
    )
    while not (await asyncio.wait([work], timeout=_PROGRESS_SECONDS))[0]:
        stored = size_in_words(max(0, await asyncio.to_thread(blobs.used_bytes) - used))
        request.notice(f"Copying: {stored} stored after {time.monotonic() - began:.0f} seconds.")
    work.result()
    await engine.runtime.secure()


async def remove(engine: Engine, request: Request) -> None:
    address = Address.model_validate(request["address"])
    await asyncio.to_thread(engine.capture.database_records.remove, address)
    await engine.runtime.secure()


async def compare(engine: Engine, request: Request) -> None:
    await engine.runtime.to_the_end(engine.steps.compare_late(request["task"], request["env"]))


DATABASE_OPERATIONS: dict[str, Operation] = {
    "db.add": add,
    "db.remove": remove,
    "db.compare": compare,
}
