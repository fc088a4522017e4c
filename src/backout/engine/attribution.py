"""Which step a tool's call belongs to."""

from collections.abc import Sequence

from backout.client.processes import ancestors
from backout.engine.calls import CallRequest
from backout.engine.flight import Notice
from backout.engine.runtime import Runtime
from backout.engine.steps import Steps
from backout.engine.tasks import Tasks
from backout.model.order import Ending, Order, Process
from backout.store.calls import OpenCall
from backout.store.tickets import Ticket


class StepFinder:
    def __init__(self, runtime: Runtime, tasks: Tasks, steps: Steps) -> None:
        self.runtime, self.store, self.tasks, self.steps = runtime, runtime.store, tasks, steps

    def find(self, request: CallRequest, processes: Sequence[Process]) -> Ticket | None:
        """The step that it names, even a closed one, or else the one whose command started it."""
        ticket = self.store.tickets.find(request.step) if request.step else None
        if not (ticket and ticket.claimed):
            parents = ancestors(processes[0] if processes else None)
            starters = [
                each
                for each in self.store.tickets.running()
                if each.order.processes and each.order.processes[-1].pid in parents
            ]
            ticket = max(starters, key=lambda each: each.claimed or 0, default=None)
        if ticket and ticket.id in self.steps.flights:
            self.steps.flights[ticket.id].tools.add(request.tool)
        return ticket

    async def open_step(self, call: OpenCall, notice: Notice) -> Ticket:
        env = self.runtime.environments.known(call.env)
        named = self.store.tasks.find(env.get("BACKOUT_TASK", ""))
        task = named or await self.tasks.default(call.cwd, env)
        order = Order(
            task=task.id,
            summary=f"{call.intent['summary']} (unattributed)",
            paths=[],
            unattributed=True,
            loose=True,
        )
        await self.steps.begin(f"call.{call.id}", order, notice)
        ticket = self.store.tickets.find(f"call.{call.id}")
        assert ticket is not None
        return ticket

    async def close_step(self, ticket: str, exit_code: int | None) -> None:
        known = self.store.tickets.find(ticket)
        if known and known.result is None:
            await self.steps.end(ticket, Ending(exit_code=exit_code, in_doubt=exit_code is None))
