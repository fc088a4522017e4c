"""Carrying out an executed step, once its ticket is claimed."""

import asyncio
import os

from backout.compensations.files import actions
from backout.compensations.recorder import Outcome
from backout.compensations.registry import recorder_for
from backout.connection.processes import identify
from backout.engine.runtime import Runtime, describe, report
from backout.engine.scripts import ShellProcess
from backout.engine.steps.active import ActiveStep
from backout.engine.steps.call_request import CallRequest
from backout.engine.steps.calls import Calls
from backout.engine.steps.capture import saved_states
from backout.local.shim_folder import MARKER, step_variables
from backout.local.wire import new_id
from backout.model.entries import StepStart
from backout.model.errors import BackoutError
from backout.model.order import Ending, Order
from backout.model.spec import StepSpec
from backout.store.tickets import Ticket


class Execution:
    def __init__(self, runtime: Runtime, calls: Calls) -> None:
        self.runtime, self.store, self.calls = runtime, runtime.store, calls

    def check(self, order: Order) -> None:
        """Raise if the step could not run, while it is still plain that it never did."""
        if order.action and not order.action.path:
            self.runtime.environments.whole(order.env)

    async def perform(self, ticket: Ticket, start: StepStart, active: ActiveStep) -> Ending:
        order, step = ticket.order, ticket.order.action
        assert step is not None
        env: dict[str, str] = {}
        try:
            if order.paths:
                states = saved_states(ticket.before)
                await asyncio.to_thread(
                    actions.perform, step, order.paths[0], states, self.store.blobs
                )
                return Ending()
            env = self.runtime.environments.whole(order.env)
            workspace = self.store.tasks.get(order.task).workspace
            if step.shell:
                return await self._shell(ticket, step.shell, workspace, env, active)
            return await self._typed(start, step, workspace, env, active)
        except Exception as error:
            active.wrote_nothing = isinstance(error, actions.ChangedSinceCapture)
            return Ending(error=report(error, env))

    async def _shell(
        self, ticket: Ticket, command: str, cwd: str, env: dict[str, str], active: ActiveStep
    ) -> Ending:
        order = ticket.order
        added = step_variables(str(self.runtime.home), env, ticket.id)
        script = ShellProcess(
            self.runtime, command, cwd, {**env, **added, "BACKOUT_TASK": order.task}
        )
        try:
            caller = order.processes[:1] or [identify(os.getpid())]
            processes = (*caller, identify(script.process.pid))
            amended = order.model_copy(update={"processes": processes})
            await asyncio.to_thread(self.store.tickets.amend, ticket.id, amended)
            await self.runtime.secure()
            if self.store.tasks.get(order.task).aborted:
                active.interrupted = True
                raise BackoutError("the task was aborted")
            if self.runtime.mirror:
                # With its shims gone, its effects would run with nothing in the storage.
                script.tie_to(os.path.join(added["BACKOUT_SHIMS"], MARKER))
        except (BackoutError, OSError):
            script.dismiss()
            raise
        code, output = await script.run()
        return Ending(exit_code=code, output=output, detached=script.left_processes())

    async def _typed(
        self, start: StepStart, step: StepSpec, cwd: str, env: dict[str, str], active: ActiveStep
    ) -> Ending:
        assert step.typed is not None
        tool = step.typed.tool
        active.tools.add(tool)
        request = CallRequest(id=new_id(), step=start.ticket, tool=tool, cwd=cwd, env=env)
        worker = tuple(filter(None, [identify(os.getpid())]))
        prepared = await self.calls.begin(
            request, worker, lambda text: active.notice(text), typed=step.typed.model_dump()
        )
        try:
            outcome = await asyncio.to_thread(
                recorder_for(tool).perform, prepared.call, prepared.intent, prepared.context
            )
        except Exception:
            await self.calls.end(request.id, Outcome())
            raise
        await self.calls.end(request.id, outcome)
        failure = describe(BackoutError(outcome.stderr.strip()[-3000:]), env)
        return Ending(
            exit_code=outcome.exit_code,
            error=failure if outcome.exit_code and failure else None,
            output={"stdout": outcome.stdout, "stderr": outcome.stderr, "response": outcome.data},
        )
