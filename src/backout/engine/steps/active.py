"""A step that this worker process is seeing through."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from backout.connection.processes import is_alive
from backout.model.entries import StepResult
from backout.model.order import Ending, Order

Notice = Callable[[str], None]


@dataclass(frozen=True)
class Reach:
    """A command that changes only databases which Backout copies."""

    position: int
    """Among the commands of the step's text."""
    databases: tuple[str, ...]
    """Paths, and ids of registered ones."""
    skips_gate: bool = False


@dataclass
class ActiveStep:
    """All of it may be lost in a crash. The ticket in the store says how far the step got."""

    work: asyncio.Task[StepResult] | None = None
    arrived: asyncio.Event = field(default_factory=asyncio.Event)
    """History has numbered the step."""
    cleared: asyncio.Event = field(default_factory=asyncio.Event)
    """Its caller need wait no longer: it is claimed, or it will never run."""
    ended: asyncio.Event = field(default_factory=asyncio.Event)
    ending: Ending | None = None
    notice: Notice = lambda _text: None
    env: Mapping[str, str] = field(default_factory=dict)
    """Its caller's."""
    number: int | None = None
    executing: bool = False
    """This process itself carries the step out, and so will end it."""
    remark: str = ""
    withdrawn: bool = False
    interrupted: bool = False
    wrote_nothing: bool = False
    """So whatever differs is someone else's work."""
    idle: bool = False
    """A hook's step of which nothing was seen to run when a rollback began."""
    tools: set[str] = field(default_factory=set)
    """The tools whose shims were called."""
    reaches: list[Reach] = field(default_factory=list)

    def end(self, ending: Ending) -> None:
        """The first ending stands."""
        self.ending = self.ending or ending
        self.ended.set()

    def caller_is_gone(self, order: Order) -> bool:
        return self.withdrawn or bool(order.processes and not is_alive(order.processes[0]))
