"""The `Task` workflow's state, and what it exchanges with its activities."""

from typing import Any

from pydantic import BaseModel, Field

from backout.model.base import Payload
from backout.model.entries import Gate, Header, Note, Rejected, StepStart, TaskState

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
    planned: list[str] = Field(default_factory=list)
    """The summaries of the task file's steps that have not started."""
    position: int = 0
    submitted: bool = False
    seed: str = ""
    quality_block: Note | None = None
    rollbacks: int = 0
    recent: list[StepRow] = Field(default_factory=list)
    rejected: list[Rejected] = Field(default_factory=list)
    rejections: int = 0
    busy: bool = False
    """In the query: a signal is still being carried out."""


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
