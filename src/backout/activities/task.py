"""The `Task` workflow's activities."""

import asyncio
from typing import Any

from temporalio import activity

from backout.activities.searchable import completed, starter
from backout.engine.approvals import UNPROVED
from backout.engine.engine import Engine
from backout.engine.scripts import run_check
from backout.model.approvals import Claim, Ruling
from backout.model.entries import Answer, Kept, Note, Opened, Sealed, StepResult, StepStart
from backout.model.errors import Refused
from backout.model.remote import Offer, Receipt
from backout.model.signals import Keep, Widen
from backout.model.task import Arrival, Stop


def workflow_id() -> str:
    return activity.info().workflow_id or ""


class TaskActivities:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    @activity.defn(name="accept")
    async def accept(self, arrival: Arrival) -> Opened:
        accept, runtime, task = self.engine.tasks.accept, self.engine.runtime, workflow_id()
        by = None if runtime.store.tasks.has(task) else await starter(runtime)
        opened = await asyncio.to_thread(accept, task, arrival.first_run, arrival.given, by)
        return opened.model_copy(update={"attributes": runtime.attributes})

    @activity.defn(name="step")
    async def step(self, start: StepStart) -> StepResult:
        result = await self.engine.steps.run(workflow_id(), start)
        return await completed(self.engine, workflow_id(), start, result)

    @activity.defn(name="request")
    async def request(self, offer: Offer) -> Receipt:
        return await asyncio.to_thread(self.engine.requests.offer, workflow_id(), offer)

    @activity.defn(name="check_approval")
    async def check_approval(self, claim: Claim) -> Ruling:
        """Rollbacks call it too."""
        return await self.engine.gates.approvals.check(workflow_id(), claim)

    @activity.defn(name="answer")
    async def answer(self, answer: Answer) -> bool:
        await self.engine.gates.answer(workflow_id(), answer)
        return True

    @activity.defn(name="stop")
    async def stop(self, stop: Stop) -> bool:
        if self.engine.runtime.store.tasks.find(workflow_id()):
            await self.engine.steps.stop(workflow_id(), interrupt=stop.interrupt)
        return True

    @activity.defn(name="keep")
    async def keep(self, keep: Keep) -> Kept:
        return await self.engine.tasks.keep(workflow_id(), keep.items)

    @activity.defn(name="widen")
    async def widen(self, widen: Widen) -> bool:
        if not self.engine.gates.approvals.allows_widening(workflow_id(), widen.by, widen.allow):
            raise Refused(UNPROVED)
        await asyncio.to_thread(self.engine.tasks.widen, workflow_id(), widen.allow)
        return True

    @activity.defn(name="recheck")
    async def recheck(self, _: Any) -> bool:
        await self.engine.gates.approvals.note_block(workflow_id())
        # Stored, so that a quality block outlives a lost history.
        run_id = activity.info().workflow_run_id or ""
        await self.engine.tasks.seal(workflow_id(), run_id, final=False)
        await self.engine.rollbacks.recheck(workflow_id())
        return True

    @activity.defn(name="evidence")
    async def evidence(self, _: Any) -> Note:
        task = self.engine.runtime.store.tasks.get(workflow_id())
        return await run_check(self.engine.runtime, task, task.policy.evidence or "")

    @activity.defn(name="seal")
    async def seal(self, run_id: str) -> Sealed:
        final = run_id == activity.info().workflow_run_id
        sealed = await self.engine.tasks.seal(workflow_id(), run_id, final=final)
        return sealed.model_copy(update={"attributes": self.engine.runtime.attributes})
