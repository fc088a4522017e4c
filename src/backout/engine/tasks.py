"""Registering tasks in the home, and what the `Task` workflow asks of it between steps."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

from temporalio.service import RPCError

from backout.compensations.files.git import repository_of
from backout.compensations.files.names import is_inside
from backout.compensations.files.paths import confine
from backout.connection.endpoint import login_name
from backout.connection.history import read_ledger, read_run
from backout.connection.standing import corrected
from backout.connection.starting import new_task_id, start_task_workflow
from backout.engine.runtime import Runtime
from backout.engine.steps.admission import hold_reason
from backout.engine.steps.runner import Unrecorded
from backout.local.wire import new_id
from backout.model.checked import checked
from backout.model.entries import Kept, Opened, Sealed
from backout.model.errors import BadInput, Damaged, Refused, StepNotRun
from backout.model.ledger import Ledger
from backout.model.order import Order, TaskRecord
from backout.model.reading import read_document
from backout.model.spec import Policy, TaskSpec, check_task_id
from backout.model.text import one_line, shorten
from backout.planning.items import pack_items, resolve, steps_named, unpack_items
from backout.planning.policy import PROJECT_FILE, check_patterns, combine

_PLANNED_SUMMARY_BYTES = 100
_Result = TypeVar("_Result")


class Tasks:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime, self.store = runtime, runtime.store
        self._starting = asyncio.Lock()

    async def start(
        self,
        task: str,
        spec: TaskSpec,
        env: Mapping[str, str],
        seed: str,
        *,
        submitted: bool = False,
        aside: bool = False,
        after: TaskRecord | None = None,
    ) -> TaskRecord:
        """Repeating it with the same seed is harmless. `after` is the task whose place it takes."""
        record = self.store.tasks.find(check_task_id(task))
        repeated = record is not None and record.seed == seed
        if record is None or not repeated:
            record = await asyncio.to_thread(
                self._register, task, spec, env, seed, submitted, aside, after
            )
        header = record.header
        given = {"title": header.title, "workspace": header.workspace, "owner": header.owner}
        try:
            await start_task_workflow(
                self.runtime.link, task, given, header.title, header.workspace
            )
        except (BadInput, RPCError) as error:
            if not (repeated and isinstance(error, BadInput)):
                await asyncio.to_thread(self.store.tasks.discard, task)
                raise
        return record

    async def default(self, folder: str, env: Mapping[str, str]) -> TaskRecord:
        """The newest task whose workspace holds the folder. If that has closed, a new one."""
        async with self._starting:
            task = self.store.tasks.newest_holding(folder)
            record = self.store.tasks.get(task) if task else None
            if record and is_another_project(folder, record.workspace):
                record = None
            if record and record.lost:
                record = await corrected(self.runtime.link, record.id)
            if record and record.lost and record.held_by:
                raise StepNotRun(f"Task {record.id} is held: {hold_reason(record)}.")
            finished = record and record.closed and not record.lost
            if record and not (finished or self.makes_way(record)):
                return record
            top = repository_of(os.path.realpath(folder))
            inherits = record and (top is None or is_inside(record.workspace, top))
            workspace = record.workspace if record and inherits else folder
            spec = checked(TaskSpec, {"workspace": workspace})
            return await self.start(new_task_id(), spec, env, new_id(), after=record)

    def makes_way(self, record: TaskRecord) -> bool:
        """Whether it can take no more steps, and nobody has said that the agent must stop."""
        try:
            self.store.tickets.open(record.id)
        except Damaged:  # Every later step would have to read that record.
            return not (record.aborted or record.held_by)
        return record.makes_way

    async def in_open_task(
        self, choose: Callable[[], Awaitable[str]], begin: Callable[[str], Awaitable[_Result]]
    ) -> _Result:
        """Begin a step in the chosen task. If history says that it has closed, choose again.

        The refusal is how the home finds out, so an ordinary step pays for no extra question.
        """
        task = await choose()
        try:
            return await begin(task)
        except Unrecorded:
            with suppress(RPCError):
                if (await corrected(self.runtime.link, task)).closed:
                    return await begin(await choose())
            raise

    def accept(self, task: str, run: str, given: Any, starter: str | None = None) -> Opened:
        """Let a workflow run a task: one that this home registered, or one that it may take on."""
        record = self.store.tasks.find(task)
        if record is None:
            spec = checked(TaskSpec, {} if given is None else given)
            workspace, submitter = self._accepted_workspace(spec), spec.submitter or starter
            spec = spec.model_copy(update={"workspace": workspace, "submitter": submitter})
            record = self._register(
                check_task_id(task), spec, None, new_id(), bool(spec.steps), accepted=True
            )
        if record.first_run not in (None, run):
            raise BadInput(f"The task id {task} is in use. Choose another.")
        self.store.tasks.update(task, first_run=run)
        planned = [self.store.tickets.find(f"{record.seed}.{n + 1}") for n in range(record.planned)]
        return Opened(
            header=record.header,
            planned=tuple(
                shorten(t.order.summary if t else "", _PLANNED_SUMMARY_BYTES) for t in planned
            ),
            submitted=record.submitted,
            seed=record.seed,
            accepted=record.accepted,
            stays_open=record.stays_open,
            on_failure=record.on_failure,
        )

    async def seal(self, task: str, run_id: str, *, final: bool) -> Sealed:
        part = await read_run(self.runtime.link, task, run_id) or self.store.tasks.part(
            task, run_id
        )
        if part is None:
            raise BadInput("the history of its earlier run expired before it could be stored")
        if final:
            await corrected(self.runtime.link, task)  # A reopened run's end is no finish.

        def put() -> str:
            with self.store.database.transaction():
                closed = final or self.store.tasks.get(task).closed
                self.store.tasks.update(task, last_run=run_id, closed=closed)
                return self.store.tasks.put_part(task, part)

        return Sealed(run_id=run_id, part=await asyncio.to_thread(put))

    async def keep(self, task: str, names: list[str]) -> Kept:
        """A step that is named whole is kept with whatever it has yet to record."""
        ledger = await read_ledger(self.runtime.link, task)
        every, unended = list(ledger.changes()), {start.step for start in ledger.unended}
        standing = [change for change in every if change.state != "undone"]
        steps = {name: steps_named(name, ledger.steps) for name in names}
        ended = [name for name in names if not unended & steps[name]]
        kept = Kept(
            items=pack_items(resolve(ended, standing, every)),
            steps=tuple(sorted(set[int]().union(*steps.values()))),
        )
        await asyncio.to_thread(self._store_keep, ledger, kept)
        return kept

    def widen(self, task: str, allow: list[str]) -> None:
        check_patterns(allow)
        with self.store.database.transaction():
            widened = self.store.tasks.get(task).widened
            self.store.tasks.update(task, widened=tuple(dict.fromkeys([*widened, *allow])))

    def _store_keep(self, ledger: Ledger, kept: Kept) -> None:
        """A rollback looks at the keeps once, after its claim. So one of the two sees the other."""
        tickets, items = self.store.tickets, set(unpack_items(kept.items))
        ended = {step.step for step in ledger.steps} - {start.step for start in ledger.unended}
        with self.store.database.transaction():
            for number in set(tickets.numbers(ledger.task)) - ended:
                ticket = tickets.at(ledger.task, number)
                if not (ticket and ticket.claimed and ticket.order.rollback):
                    continue
                for item in self.store.rollbacks.items(ticket.id.removeprefix("rollback.")):
                    if item.selected and (item.item in items or item.step in kept.steps):
                        raise BadInput(
                            f"{ticket.order.rollback} is already undoing {item.item}. When it has "
                            f'ended, "backout rollback --item {number}" redoes what it undid.'
                        )
            self.store.tasks.add_keep(ledger.task, kept)

    def _register(
        self,
        task: str,
        spec: TaskSpec,
        env: Mapping[str, str] | None,
        seed: str,
        submitted: bool,
        aside: bool = False,
        after: TaskRecord | None = None,
        *,
        accepted: bool = False,
    ) -> TaskRecord:
        """The project's limits are read now and never again, so no step can loosen them."""
        workspace = os.path.realpath(spec.workspace)
        if not os.path.isdir(workspace):
            raise BadInput(f"The workspace {one_line(workspace)} is not a folder. Create it first.")
        if is_inside(workspace, os.path.realpath(self.runtime.home)):
            raise BadInput(f"The workspace {one_line(workspace)} is inside Backout's home.")
        for number, step in enumerate(spec.steps, 1):
            try:
                if step.path:
                    confine(workspace, step.path, follow=not step.remove)
            except BadInput as error:
                raise BadInput(f"steps[{number}]: {error} Nothing was run.") from None
        widened: tuple[str, ...] = ()
        if after and after.workspace == workspace and (after.lost or not after.closed):
            # Nobody finished that task, so its owner and its limits still stand.
            policy, header, widened = after.policy, after.header, after.widened
        else:
            project, root = project_policy(workspace)
            policy, header = combine(
                project, spec, spec.title, workspace, os.path.relpath(workspace, root)
            )
            submitter = spec.submitter or (None if accepted else login_name())
            header = header.model_copy(update={"submitter": submitter and one_line(submitter)})
        header = header.model_copy(update={"approvers": tuple(self.runtime.settings().approvers)})
        with self.store.database.transaction():
            record = TaskRecord(
                id=task,
                workspace=workspace,
                header=header,
                policy=policy,
                env=None if env is None else self.runtime.environments.keep(env),
                seed=seed,
                planned=len(spec.steps),
                submitted=submitted,
                accepted=accepted,
                stays_open=spec.open,
                on_failure=spec.on_failure,
                aside=aside,
                widened=widened,
            )
            self.store.tasks.add(record)
            for number, step in enumerate(spec.steps, 1):
                order = Order.executing(task, step, record.env, env)
                order = order.model_copy(update={"accepted": accepted})
                self.store.tickets.issue(f"{seed}.{number}", order)
        return record

    def _accepted_workspace(self, spec: TaskSpec) -> str:
        root = self.runtime.accepts_under
        if root is None:
            raise Refused(
                'This worker runs only tasks that its own home started. Use "backout submit", '
                'or run "backout worker --accept-tasks DIR".'
            )
        workspace = os.path.realpath(os.path.join(root, spec.workspace))
        if not is_inside(workspace, root):
            raise Refused(f"This worker accepts only workspaces under {one_line(root)}.")
        return workspace


def is_another_project(folder: str, workspace: str) -> bool:
    """A task on a parent folder must not take over a project that has limits of its own."""
    project, root = project_policy(os.path.realpath(folder))
    return project is not None and root != workspace and is_inside(root, workspace)


def project_policy(workspace: str) -> tuple[Policy | None, str]:
    """The nearest project file at or above the workspace, within its repository, and its folder."""
    folder, top = workspace, repository_of(workspace) or workspace
    while not os.path.lexists(path := os.path.join(folder, PROJECT_FILE)):
        if folder == top:
            return None, workspace
        folder = os.path.dirname(folder)
    return read_document(path, Policy), folder
