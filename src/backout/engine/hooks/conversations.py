"""What the home remembers of each conversation, and the task that its steps go to."""

import asyncio
import hashlib
import json
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from backout.connection.history import read_ledger
from backout.connection.standing import corrected
from backout.engine.runtime import Runtime
from backout.engine.tasks import Tasks
from backout.local.agents import AGENTS, agent_named
from backout.local.agents.base import Agent
from backout.model.base import Payload, Text
from backout.model.checked import checked
from backout.model.entries import Turn
from backout.model.errors import Damaged, StoreError
from backout.model.order import TaskRecord
from backout.model.spec import TaskSpec
from backout.store.tickets import Ticket

_TICKET = "hook."


class Conversation(Payload):
    name: str
    agent: str
    workspace: Any
    tasks: int = 0
    """How many it has had. It has none before its first step, and a new one after a finish."""
    turn: Turn | None = None
    prompt_id: Text = ""
    """The agent's id for the latest prompt, which a notification changes and the turn does not."""
    told_through: int = 0
    """The agent knows of the rollbacks up to this step."""
    gaps_through: float = 0
    """The pauses and resumptions up to this time are in the ledger."""
    ended: bool = False

    @property
    def traits(self) -> Agent:
        return agent_named(self.agent)

    @property
    def task(self) -> str:
        return self.numbered(self.tasks)

    def numbered(self, number: int) -> str:
        return self.name if number < 2 else f"{self.name}.{number}"

    def ticket(self, call: object) -> str:
        return _TICKET + digest(self.name, call)[:32]


class Conversations:
    def __init__(self, runtime: Runtime, tasks: Tasks) -> None:
        self.link, self.store, self.tasks = runtime.link, runtime.store, tasks
        self._locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def find(self, name: str) -> Conversation | None:
        """A damaged record counts as none. `with_task` finds the conversation's tasks again."""
        stored = None
        with suppress(Damaged):
            stored = self.store.blobs.recall(f"conversation:{name}")
        return Conversation.model_validate(stored) if stored else None

    def update(self, known: Conversation, **fields: Any) -> Conversation:
        """Events of one conversation overlap, so only the named fields are written."""
        with self.store.database.transaction():
            updated = (self.find(known.name) or known).model_copy(update=fields)
            self.store.blobs.remember(f"conversation:{known.name}", updated.model_dump())
        return updated

    def active(self) -> list[Conversation]:
        """Those that have a running task and have not said that they ended."""
        found = []
        for task in self.store.tasks.ids():
            each = self.find(task.partition(".")[0])
            with suppress(Damaged):
                if each and each.task == task:
                    found += [] if each.ended or self.store.tasks.get(task).closed else [each]
        return found

    async def with_task(self, known: Conversation, env: Mapping[str, str]) -> Conversation:
        """Starts its task if need be. An aborted one stays, so that it refuses further steps."""
        async with self._locks[known.name]:
            known = self.find(known.name) or known
            number, after = max(known.tasks, 1), None
            while self.store.tasks.has(task := known.numbered(number)):
                after = await self._record(task)
                if after and not self.tasks.makes_way(after):
                    return known if number == known.tasks else self.update(known, tasks=number)
                number += 1
            title = AGENTS[known.agent] + (f": {known.turn.prompt}" if known.turn else "")
            given = {"workspace": known.workspace, "submitter": known.agent}
            spec = checked(TaskSpec, {**given, "title": title.rstrip(": ")})
            await self.tasks.start(task, spec, env, seed=digest(task), after=after)
            return self.update(known, tasks=number, told_through=0)

    def running(self, conversation: Conversation) -> list[Ticket]:
        """The steps of its tools that have begun and not ended, oldest first.

        A task that was lost leaves its steps open, so this looks in the earlier ones too.
        """
        tickets: list[Ticket] = []
        for number in range(1, conversation.tasks + 1):
            with suppress(Damaged):
                tickets += self.store.tickets.open(conversation.numbered(number))
        own = (each for each in tickets if each.claimed and each.id.startswith(_TICKET))
        return sorted(own, key=lambda each: each.claimed or 0)

    def any_awaits_its_end(self) -> bool:
        """Whether any conversation has a step open, other than in the background."""
        tickets = self.store.tickets
        with suppress(StoreError):
            unended = (
                each for task in tickets.tasks_with_open_steps() for each in tickets.open(task)
            )
            return any(t.id.startswith(_TICKET) and not t.order.detached for t in unended)
        return True

    def lost_hold(self, conversation: Conversation) -> TaskRecord | None:
        """A step of a lost task may end, and break its limits, after the next task has begun."""
        for number in range(1, conversation.tasks + 1):
            with suppress(Damaged):
                record = self.store.tasks.get(conversation.numbered(number))
                if record.lost and record.held_by:
                    return record
        return None

    async def _record(self, task: str) -> TaskRecord | None:
        """None if it is damaged, unless history shows that the agent may have been stopped."""
        try:
            record = self.store.tasks.get(task)
        except Damaged:
            ledger = await read_ledger(self.link, task)
            if ledger.state == "aborted" or any(step.violations for step in ledger.steps):
                raise
            return None
        return await corrected(self.link, task) if record.lost else record


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()
