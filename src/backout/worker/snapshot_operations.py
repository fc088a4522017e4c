"""What `backout snapshot` asks of the worker, which guards the store's quota and its ledgers."""

import asyncio

from backout.engine.engine import Engine
from backout.model.errors import BadInput
from backout.model.order import Ending, Order
from backout.snapshots import Snapshot, Snapshots
from backout.worker.broker import Operation, Request


async def create(engine: Engine, request: Request) -> Snapshot:
    return await asyncio.to_thread(
        _snapshots(engine).create,
        *(request["name"], request["folder"], request["by"], engine.runtime.make_room),
        replace=request["replace"],
    )


async def record_differences(engine: Engine, request: Request) -> None:
    """A step that touches nothing. Undoing its changes restores the snapshot."""
    store, snapshots, ticket = engine.runtime.store, _snapshots(engine), request["ticket"]
    snapshot, task = snapshots.get(request["name"]), store.tasks.get(request["task"])
    if task.workspace != snapshot.folder:
        raise BadInput(f"The folder of snapshot {snapshot.name} has become a link. Put it back.")
    found = await asyncio.to_thread(snapshots.findings, snapshot, engine.runtime.make_room)
    summary = f"differences from snapshot {snapshot.name}"
    order = Order(task=task.id, summary=summary, paths=[], processes=request.processes())
    step = await engine.steps.begin(ticket, order, request.notice)
    # A request is repeated if the worker restarts under it.
    if not store.changes.count(task.id, step):
        await asyncio.to_thread(store.changes.add, task.id, step, found)
    await engine.steps.end(ticket, Ending())


def _snapshots(engine: Engine) -> Snapshots:
    return Snapshots(engine.runtime.store.blobs, engine.runtime.settings().files)


SNAPSHOT_OPERATIONS: dict[str, Operation] = {
    "snapshot.create": create,
    "snapshot.differences": record_differences,
}
