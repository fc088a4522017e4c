"""Starting a `Task` workflow."""

import os
import time
from typing import Any

from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError

from backout.connection.endpoint import Link
from backout.model.errors import BadInput
from backout.model.text import markdown, shorten, summarize


def new_task_id() -> str:
    return f"task-{time.strftime('%m%d')}-{os.urandom(3).hex()}"


async def start_task_workflow(
    link: Link, task: str, given: Any, title: str, workspace: str
) -> None:
    try:
        await link.temporal.start_workflow(
            "Task",
            given,
            id=task,
            task_queue=link.endpoint.task_queue,
            id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
            static_summary=shorten(markdown(summarize(title) or f"Task {task}"), 190),
            static_details=f"Workspace: {markdown(workspace)}",
        )
    except WorkflowAlreadyStartedError:
        raise BadInput(f"The task id {task} is in use. Choose another.") from None
