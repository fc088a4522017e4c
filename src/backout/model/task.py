"""The `Task` workflow's state, and what it exchanges with its activities."""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, Field

from backout.model.base import Payload
from backout.model.entries import Gate, Header, Note, Outcome, Rejected, StepStart, TaskState
from backout.model.remote import StepReply
from backout.model.spec import OnFailure
from backout.model.text import safe_part

RESUME = "resume"
"""The input's only key when a run continues an earlier one."""
HOLD = "hold"
"""The key of an answer that lets a task go on after it broke its limits."""


class StepRow(Payload):
    """A step in the web UI's table."""

    step: int
    summary: str
    state: str
    changes: int


class Progress(BaseModel):
    """All that one run hands to the next. It is also the answer to the `state` query."""

    format: int = 1
    header: Header | None = None
    state: TaskState = "running"
    closing: bool = False
    concluded: bool = False
    previous_run: str | None = None
    next_step: int = 1
    open: dict[int, StepStart] = Field(default_factory=dict)
    gates: dict[int, Gate] = Field(default_factory=dict)
    held_by: int | None = None
    also_held_by: list[int] = Field(default_factory=list)
    """Steps that run side by side can each break the limits. `held_by` ended last."""
    planned: list[str] = Field(default_factory=list)
    """The summaries of the task file's steps that have not started."""
    position: int = 0
    submitted: bool = False
    accepted: bool = False
    """Only for early refusals. The home's own record decides whether a request may run."""
    stays_open: bool = False
    on_failure: OnFailure = "wait"
    failure: StepReply | None = None
    """The newest step that did not succeed. The worker adds its output to the query."""
    owes_rollback: bool = False
    """A rollback is to be proposed once no step runs."""
    seed: str = ""
    quality_block: Note | None = None
    rollbacks: int = 0
    approvals: list[str] = Field(default_factory=list)
    """The newest, each with whether its name was proved."""
    recent: list[StepRow] = Field(default_factory=list)
    """This run's ended steps, after the last few of the run before."""
    failed: bool = False
    """Whether the newest step did, rollbacks and denied steps aside."""
    outcome: Outcome | None = None
    attributes: tuple[str, ...] = ()
    resources: list[str] = Field(default_factory=list)
    """What this run's steps touched."""
    rejected: list[Rejected] = Field(default_factory=list)
    rejections: int = 0
    busy: bool = False
    """In the query: a signal is still being carried out."""

    @property
    def holds(self) -> list[int]:
        return [*self.also_held_by, self.held_by] if self.held_by else []

    def hold(self, steps: Sequence[int]) -> None:
        self.also_held_by, self.held_by = list(steps[:-1]), steps[-1] if steps else None

    def release(self, steps: Sequence[int]) -> None:
        self.hold([step for step in self.holds if step not in steps])

    def unended(self, step: int) -> StepReply:
        if gate := self.gates.get(step):
            return StepReply(step=step, state="waiting", detail=safe_part(gate.reason))
        return StepReply(step=step, state="running")


class Arrival(Payload):
    first_run: str
    given: Any = None
    """The workflow's input, not yet validated."""


class BeginAnswer(Payload):
    """The answer to `begin`: the step's number, or why there is no step."""

    step: int = 0
    refusal: str | None = None


class Stop(Payload):
    interrupt: bool
    """An abort interrupts running steps. A finish lets them end."""
