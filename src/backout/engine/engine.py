"""The engine's parts, wired together."""

from contextlib import suppress

from temporalio.service import RPCError

from backout.connection.standing import corrected
from backout.engine.hooks.handler import Hooks
from backout.engine.remote.requests import Requests
from backout.engine.rollback.stages import RollbackStages
from backout.engine.runbooks.stages import RunbookStages
from backout.engine.runtime import Runtime
from backout.engine.steps.attribution import StepFinder
from backout.engine.steps.calls import Calls
from backout.engine.steps.capture import Capture
from backout.engine.steps.gates import Gates
from backout.engine.steps.keep_requests import KeepRequests
from backout.engine.steps.runner import StepRunner
from backout.engine.tasks import Tasks
from backout.model.errors import BackoutError


class Engine:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.tasks = Tasks(runtime)
        self.requests = Requests(runtime)
        self.gates = Gates(runtime)
        self.capture = Capture(runtime)
        self.calls = Calls(runtime, self.gates)
        self.steps = StepRunner(runtime, self.gates, self.capture, self.calls)
        runtime.is_closing = self._is_closing
        finder = StepFinder(runtime, self.tasks, self.steps)
        self.calls.attribution = finder
        self.keep_requests = KeepRequests(runtime, self.gates, self.steps, finder)
        self.steps.before_close = self.keep_requests.before_close
        self.hooks = Hooks(runtime, self.steps, finder.conversations)
        self.rollbacks = RollbackStages(runtime, self.steps)
        self.runbooks = RunbookStages(runtime, self.steps)

    def resume(self) -> None:
        """Pick up whatever an earlier worker left open."""
        for task in self.runtime.store.tickets.tasks_with_open_steps():
            self.runtime.spawn(self.steps.recover(task))
        self.runtime.spawn(self.calls.watch())
        self.runtime.spawn(self.runbooks.resume())

    async def recover(self, task: str, *, abandon: bool = False) -> None:
        with suppress(BackoutError, RPCError):
            await corrected(self.runtime.link, task)
        await self.calls.settle_orphans()
        await self.steps.recover(task, abandon=abandon)

    def _is_closing(self, ticket: str) -> bool:
        active = self.steps.active.get(ticket)
        return bool(active and active.ending)
