"""Having a command started by whoever attends its run, so that it can prompt on their terminal."""

import asyncio
import time
from collections.abc import Mapping

from backout.connection.processes import is_alive
from backout.engine.runtime import Runtime
from backout.model.order import Process
from backout.runbooks.runs import Runs
from backout.store.tickets import Ticket

_PATIENCE_SECONDS = 30
"""For an attendant that lives but does not answer, as after Ctrl-Z."""
_LOOK_SECONDS = 0.05


class Attendants:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime, self.store, self.runs = runtime, runtime.store, Runs(runtime.store)
        self._wanted: set[str] = set()

    def attend(
        self, task: str, caller: Process | None, offered: Mapping[str, str]
    ) -> dict[str, str] | None:
        """The run's environment, but only to a caller who has its secrets already."""
        environments, run = self.runtime.environments, self.runs.get(task)
        env = environments.refilled(run.env, offered)
        theirs = {name: offered[name] for name in env if name in offered}
        if environments.fingerprint(env) != environments.fingerprint(theirs):
            if run.attendant == caller:
                self.runs.update(task, attendant=None)
            return None
        if run.attendant != caller:
            self.runs.update(task, attendant=caller)
        return env

    async def take(self, ticket_id: str, processes: tuple[Process, ...]) -> bool:
        """Whether the caller's waiting child may be the ticket's command. Only one ever may."""
        ticket = self.store.tickets.find(ticket_id)
        if ticket is None:
            return False
        # Nothing is awaited before this is settled, so the worker cannot start it as well.
        if ticket_id in self._wanted:
            if len(processes) > 1:
                order = ticket.order.model_copy(update={"processes": processes})
                self.store.tickets.amend(ticket_id, order)
            self._wanted.remove(ticket_id)
        elif ticket.order.processes != processes:
            return False
        await self.runtime.secure()
        return len(processes) > 1 and not self.store.tasks.get(ticket.order.task).aborted

    async def ran_it(self, ticket: Ticket) -> bool:
        """True once an attendant's process for it has ended. False leaves it to the worker."""
        task, deadline = ticket.order.task, time.monotonic() + _PATIENCE_SECONDS
        if not is_alive(self.runs.get(task).attendant):
            return False
        self._wanted.add(ticket.id)
        try:
            await asyncio.to_thread(self.runs.update, task, to_start=ticket.id)
            while ticket.id in self._wanted and time.monotonic() < deadline:
                if self.store.tasks.get(task).aborted or not is_alive(
                    self.runs.get(task).attendant
                ):
                    break
                await asyncio.sleep(_LOOK_SECONDS)
        finally:
            self._wanted.discard(ticket.id)
        known = self.store.tickets.find(ticket.id)
        if not (known and known.order.processes):
            return False
        while is_alive(known.order.processes[-1]):
            await asyncio.sleep(_LOOK_SECONDS)
        return True
