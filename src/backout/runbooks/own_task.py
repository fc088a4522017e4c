"""The task that records a runbook's run or a snapshot's restore."""

import os
from typing import Any

from backout.client.task import Task
from backout.connection.session import Session
from backout.connection.starting import new_task_id
from backout.local.wire import new_id


async def start_own_task(
    session: Session, kind: str, name: str, workspace: str, **policy: Any
) -> Task:
    """It never becomes the folder's default, so an agent's task keeps its place and its limits."""
    task = f"{kind}-{name}-{new_task_id().removeprefix('task-')}"
    # The project's evidence is about an agent's work, which this is not.
    spec = {"title": f"{kind.title()} {name}", "workspace": workspace, "evidence": None, **policy}
    fields = {"spec": spec, "submitted": False, "aside": True, "env": dict(os.environ)}
    await session.ask("task.start", task=task, seed=new_id(), **fields)
    return Task(session, task)
