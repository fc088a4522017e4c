"""Connecting to a home, and starting or finding its tasks."""

import logging
import os
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

from temporalio.client import WorkflowExecution

from backout.client.paths import here
from backout.client.rollback import Rollback
from backout.client.task import StrPath, Task
from backout.connection.naming import task_named
from backout.connection.session import Session, open_session
from backout.connection.starting import new_task_id, start_task_workflow
from backout.local.home import find_home
from backout.local.wire import new_id
from backout.model.checked import checked
from backout.model.errors import BadInput
from backout.model.reading import read_task_file
from backout.model.spec import TaskSpec, check_task_id
from backout.model.text import one_line

_MAX_REMOTE_TASK_BYTES = 1 << 20


@asynccontextmanager
async def connect(
    home: StrPath | None = None, *, notice: Callable[[str], None] | None = None
) -> AsyncIterator["Client"]:
    """Connect to a home, by default BACKOUT_HOME, starting its services if need be.

    `notice` is told how to approve a step that waits. By default that is logged as a warning.
    """
    folder = Path(os.path.abspath(home or find_home()))
    yield Client(await open_session(folder, notice or logging.getLogger("backout").warning))


class Client:
    def __init__(self, session: Session) -> None:
        self._session = session

    async def start(
        self, workspace: StrPath = ".", title: str = "", *, id: str | None = None, **policy: Any
    ) -> Task:
        """`policy` takes a task file's other keys: `owner`, `allow`, `evidence` and so on."""
        return await self._open({"workspace": workspace, "title": title, **policy}, id, new_id())

    async def submit(self, file: StrPath | Mapping[str, Any], *, id: str | None = None) -> Task:
        """Run a task file, or its contents. It stops at its first failed or denied step."""
        spec = checked(TaskSpec, file) if isinstance(file, Mapping) else read_task_file(file)
        return await self._start(spec, id, new_id(), submitted=True)

    def task(self, id: str | None = None) -> Task:
        """By default BACKOUT_TASK, and then the newest task whose workspace holds this folder."""
        store = self._session.store
        found = id or os.environ.get("BACKOUT_TASK")
        found = found or (store.tasks.newest_holding(here()) if store else None)
        if found is None:
            raise BadInput(
                f"No task has {one_line(here())} in its workspace. "
                'Name one from "backout tasks" with --task, or begin with "backout run".'
            )
        return Task(self._session, one_line(found))

    async def find_task(self, name: str | None = None, *, reading: bool = False) -> Task:
        """Like `task`, but it also takes the start of one task's id, or its title.

        `reading` lets a part of a title do, which is too loose for changing anything.
        """
        return self.task(name and await task_named(self._session, name, reading=reading))

    def rollback(self, id: str) -> Rollback:
        return Rollback(self._session, one_line(id))

    async def tasks(self, limit: int = 20) -> list[Task]:
        """The home's tasks, newest first. A client with no home gets the namespace's."""
        if store := self._session.store:
            return [self.task(each) for each in store.tasks.ids()[:limit]]
        newest: dict[str, datetime] = {}
        run: WorkflowExecution
        async for run in self._session.temporal.list_workflows(
            "WorkflowType = 'Task' AND ExecutionStatus != 'ContinuedAsNew'", limit=limit * 5
        ):
            newest.setdefault(run.id, run.start_time)
        return [self.task(each) for each in sorted(newest, key=newest.__getitem__)[::-1][:limit]]

    async def page(self, id: str | None = None) -> str | None:
        """The web UI's address for a task or a rollback, or for the list of them all."""
        await self._session.wake_worker()  # The UI's tables are queries.
        return self._session.endpoint.page(id)

    def _last_rolled_back(self) -> Task:
        """Of the default task's workspace. An undo in an older conversation takes no new step."""
        default, store = self.task(), self._session.store
        if store is None or os.environ.get("BACKOUT_TASK"):
            return default
        workspace = store.tasks.get(default.id).workspace
        nearby = set(store.tasks.overlapping(workspace))
        records = (store.tasks.get(each) for each in store.tickets.rolled_back() if each in nearby)
        own = (each.id for each in records if each.workspace == workspace and not each.aside)
        return self.task(next(own, default.id))

    async def _open(self, given: Mapping[str, Any], id: str | None, seed: str) -> Task:
        """Repeating it with the same id and seed gives the same task."""
        spec = checked(TaskSpec, {**given, "workspace": os.fspath(given["workspace"])})
        if self._session.store is None:
            spec = spec.model_copy(update={"open": given.get("open", True)})
        if spec.steps:
            raise BadInput('A started task takes its steps one by one. Use "submit" for a list.')
        return await self._start(spec, id, seed, submitted=False)

    async def _start(self, spec: TaskSpec, id: str | None, seed: str, *, submitted: bool) -> Task:
        session, task = self._session, new_task_id() if id is None else check_task_id(id)
        given = spec.model_dump(mode="json", exclude_unset=True)
        if session.store:
            given["workspace"] = os.path.realpath(spec.workspace)
            fields = {"spec": given, "submitted": submitted, "env": dict(os.environ)}
            await session.ask("task.start", task=task, seed=seed, **fields)
        elif not session.endpoint.task_queue:
            raise BadInput("Name the worker's queue in BACKOUT_TASK_QUEUE or cluster.task_queue.")
        elif len(spec.model_dump_json(exclude_unset=True).encode()) > _MAX_REMOTE_TASK_BYTES:
            raise BadInput("A task sent through the cluster is limited to 1 MiB. Split it.")
        else:
            await start_task_workflow(session, task, given, spec.title, spec.workspace)
        return Task(session, task)
