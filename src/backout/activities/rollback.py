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
    Opening,
    Planning,
    Report,
    Sheet,
)


class RollbackActivities:
    def __init__(self, engine: Engine) -> None:
        self.rollbacks = engine.rollbacks

    @activity.defn
    async def discover(self, opening: Opening) -> Discovery:
        return await self.rollbacks.discover(workflow_id(), opening)

    @activity.defn
    async def plan(self, planning: Planning) -> Sheet:
        return await self.rollbacks.plan(planning)

    @activity.defn
    async def quality(self, task: str) -> str:
        return await self.rollbacks.quality(task)

    @activity.defn
    async def begin_undo(self, confirmed: Confirmed) -> Begun:
        return await self.rollbacks.begin(confirmed)

    @activity.defn
    async def undo(self, cursor: Cursor) -> Batch:
        return await asyncio.to_thread(self.rollbacks.undo, cursor)

    @activity.defn
    async def report(self, key: str) -> Report:
        return await self.rollbacks.report(key)

    @activity.defn
    async def forget(self, key: str) -> bool:
        await asyncio.to_thread(self.rollbacks.forget, key)
        return True
