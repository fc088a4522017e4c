"""A worker whose home is kept in `[store] url`: starting, being replaced, and doctor's check."""

import asyncio
import logging
import os
import signal
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from backout.connection import processes
from backout.connection.settings import read_settings
from backout.engine.engine import Engine
from backout.engine.runtime import Runtime, log
from backout.local.home import STORE_VARIABLES
from backout.model.errors import BackoutError, BadInput, StoreError
from backout.model.health import Check
from backout.model.text import one_line
from backout.store.remote.rows import stop_watching
from backout.store.store import Store
from backout.worker import cluster
from backout.worker.broker import Request

if TYPE_CHECKING:
    from backout.store.remote.mirror import Mirror

SECRETS: dict[str, str] = {}
"""The store's variables, once they are out of the environment that a program could inherit."""
_LOOK_SECONDS = 2


def withhold_secrets() -> None:
    for name in [name for name in os.environ if name.startswith(STORE_VARIABLES)]:
        SECRETS[name] = os.environ.pop(name)


def open_storage(home: Path, store: Store, served: str | None = None) -> "Mirror | None":
    """Returns once the home is this worker's, and as new as the storage.

    `served` is None for a background worker, and otherwise the address of any cluster.
    """
    settings, earlier = read_settings(home).store, store.database.mirrored_at
    if settings.url is None and earlier:
        raise BadInput(
            f"This home is kept in {earlier}, where another worker may have taken it over. Put "
            'store.url back, or set it to "" to go on from this volume alone.'
        )
    if not settings.url:
        stop_watching(store.database)
        return None
    # Only here, since botocore takes long to import.
    from backout.store.remote.bucket import Bucket
    from backout.store.remote.head import Lease
    from backout.store.remote.opening import Position, open_mirror

    lease = Lease(Bucket(settings, SECRETS), settings.lease_seconds, partial(_give_way, store))
    head = lease.head
    if served is None and head.served and Position.of(store.database).number < head.number:
        # It would lack that worker's options and credentials, and keep its replacement out.
        raise BadInput(
            f"{lease.bucket.url} holds the home of a worker for {one_line(head.served)}. Start it "
            'again with "backout worker" and its options.'
        )
    return open_mirror(store.blobs, lease, log.info, served or "")


async def watch_for_a_successor(runtime: Runtime) -> None:
    """Cut off from the storage alone, it would go on taking its successor's activities."""
    assert runtime.mirror is not None
    lease, client, troubled = runtime.mirror.lease, runtime.link.temporal, False
    while True:
        await asyncio.sleep(_LOOK_SECONDS)
        if troubled != bool(trouble := runtime.mirror.trouble):
            troubled = not troubled
            log.warning(f"No step runs for now. {trouble}" if trouble else "The storage is back")
        if lease.age > lease.seconds:
            for other in await cluster.pollers(client, runtime.endpoint.task_queue) or ():
                if cluster.succeeds(other, client.identity):
                    _give_way(runtime.store, other.partition("@")[2].rpartition("#")[0])


async def check_storage(engine: Engine, request: Request) -> Check | None:
    """Here rather than in `backout doctor`, whose caller may not have the key."""
    if (mirror := engine.runtime.mirror) is None:
        return None
    from backout.store.remote.verify import verify_storage

    def check() -> Check:
        try:
            mirror.secure()
        except StoreError as error:
            return Check(name="storage", result="failed", detail=f"Steps are refused. {error}")
        with mirror.tidying:
            return verify_storage(mirror.bucket, copies=request.get("copies", True))

    return await asyncio.to_thread(check)


def check_without_worker(home: Path, secrets: Mapping[str, str], *, copies: bool) -> Check:
    from backout.store.remote.bucket import Bucket
    from backout.store.remote.head import read_head
    from backout.store.remote.opening import check_same_home
    from backout.store.remote.verify import verify_storage

    bucket = Bucket(read_settings(home).store, secrets)
    if (home / "store" / "store.db").exists():
        check_same_home(Store(home).database, bucket, read_head(bucket)[0])
    return verify_storage(bucket, copies=copies)


def _give_way(store: Store, host: str) -> None:
    """Ends the process at once, and asks the commands that it started to end too."""
    with suppress(BackoutError):
        for order in (ticket.order for ticket in store.tickets.running()):
            if order.action and len(order.processes) > 1:
                processes.send(order.processes[-1], signal.SIGTERM, with_children=True)
    log.error(f"Stopped: a worker on {one_line(host)} has taken this home over")
    logging.shutdown()
    os._exit(1)
