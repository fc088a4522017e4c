from temporalio import workflow
from temporalio.exceptions import ActivityError

with workflow.unsafe.imports_passed_through():
    import backout.temporal


@workflow.defn
class Appending:
    """Each run appends a line with the same activity id and the same request."""

    @workflow.run
    async def run(self, task_id: str, again: bool) -> str:
        task = backout.temporal.WorkflowTask(task_id)
        await task.shell("echo x >> lines")
        if again:
            workflow.continue_as_new(args=[task_id, False])
        try:
            await task.edit("missing", "a", "b")
        except ActivityError as error:
            return error.cause.type
        return "edited"


@workflow.defn
class Starting:
    @workflow.run
    async def run(self, workspace: str) -> str:
        task = await backout.temporal.start(workspace)
        await task.shell("echo x >> lines")
        return task.id
