"""The `Runbook` workflow's activities."""

from temporalio import activity

from backout.activities.task import workflow_id
from backout.engine.engine import Engine
from backout.model.runbook import Outline, Verdict, task_of
from backout.model.signals import Plain


class RunbookActivities:
    def __init__(self, engine: Engine) -> None:
        self.runbooks = engine.runbooks

    @activity.defn(name="runbook_accept")
    async def accept(self, first_run: str) -> Outline:
        return await self.runbooks.accept(workflow_id(), first_run)

    @activity.defn(name="runbook_part")
    async def part(self, number: int) -> bool:
        return await self.runbooks.carry_out(task_of(workflow_id()), number)

    @activity.defn(name="runbook_stop")
    async def stop(self, given: Plain) -> bool:
        await self.runbooks.cancel(task_of(workflow_id()), given)
        return True

    @activity.defn(name="runbook_close")
    async def close(self, trouble: str) -> Verdict:
        return await self.runbooks.close(task_of(workflow_id()), trouble)
