"""The `Rollback` workflow's activities."""

import asyncio

from temporalio import activity

from backout.activities.task import workflow_id
from backout.engine.engine import Engine
from backout.model.rollback import (
    Batch,
    Begun,
    Confirmed,
    Cursor,
    Discovery,
    ItemList,
    Opening,
    Planning,
    Report,
)


class RollbackActivities:
    def __init__(self, engine: Engine) -> None:
        self.rollbacks = engine.rollbacks

    @activity.defn(name="discover")
    async def discover(self, opening: Opening) -> Discovery:
        return await self.rollbacks.discover(workflow_id(), opening)

    @activity.defn(name="plan")
    async def plan(self, planning: Planning) -> ItemList:
        return await self.rollbacks.plan(planning)

    @activity.defn(name="quality")
    async def quality(self, task: str) -> str:
        return await self.rollbacks.quality(task)

    @activity.defn(name="begin_undo")
    async def begin_undo(self, confirmed: Confirmed) -> Begun:
        return await self.rollbacks.begin(confirmed)

    @activity.defn(name="undo")
    async def undo(self, cursor: Cursor) -> Batch:
        return await asyncio.to_thread(self.rollbacks.undo, cursor)

    @activity.defn(name="stop_undo")
    async def stop_undo(self, key: str) -> bool:
        await asyncio.to_thread(self.rollbacks.stop, key)
        await self.rollbacks.runtime.secure()  # Or a new worker could go on undoing.
        return True

    @activity.defn(name="report")
    async def report(self, key: str) -> Report:
        return await self.rollbacks.report(key)

    @activity.defn(name="forget")
    async def forget(self, key: str) -> bool:
        await asyncio.to_thread(self.rollbacks.forget, key)
        return True
