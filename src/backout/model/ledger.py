"""A task as people and programs read it."""

from collections.abc import Iterator
from datetime import datetime

from pydantic import BaseModel, ConfigDict, Field

from backout.model.change import Change
from backout.model.entries import (
    Answer,
    Gate,
    Header,
    Note,
    Rejected,
    StepStart,
    StepState,
    TaskState,
)


class _Readable(BaseModel):
    model_config = ConfigDict(defer_build=True)


class Step(_Readable):
    step: int
    summary: str
    command: str | None = None
    """The whole command, where `summary` has only its start. Only its home has it."""
    state: StepState = "running"
    detail: str = ""
    error: str = ""
    """The last lines that it printed, if it failed in a task that came through the cluster."""
    at: datetime | None = None
    ran: bool = True
    exit_code: int | None = None
    interrupted: bool = False
    detached: bool = False
    rollback: str | None = None
    turn: int | None = None
    gate: Gate | None = None
    answers: list[Answer] = Field(default_factory=list)
    violations: list[str] = Field(default_factory=list)
    changes: list[Change] = Field(default_factory=list)
    omitted: int = 0
    """How many more changes are listed only in a home that this reader cannot reach."""
    questions: dict[str, str] = Field(default_factory=dict, exclude=True)
    """The reason of each gate that it met, by the key that its answer has."""

    @property
    def denials(self) -> list[str]:
        """A sentence for each call that was denied while the step went on."""
        return [
            f"a call was {each.sentence} ({self.questions.get(each.key, '').rstrip('.')})"
            for each in self.answers
            if self.ran and not each.approved
        ]


class Unrun(_Readable):
    """A step of the task file that was never started."""

    position: int
    summary: str


class Prompt(_Readable):
    turn: int
    prompt: str
    id: str = Field(default="", exclude=True)


class Ledger(_Readable):
    task: str
    state: TaskState = "running"
    reason: str = ""
    """Why it was aborted."""
    header: Header = Field(default_factory=Header)
    steps: list[Step] = Field(default_factory=list)
    never_ran: list[Unrun] = Field(default_factory=list)
    turns: list[Prompt] = Field(default_factory=list)
    notes: list[Note] = Field(default_factory=list)
    rejected: list[Rejected] = Field(default_factory=list)
    warnings: list[str] = Field(default_factory=list)
    """What could not be read."""
    unended: list[StepStart] = Field(default_factory=list, exclude=True)
    left_alone: dict[str, int] = Field(default_factory=dict, exclude=True)
    """For each item that a rollback skipped to spare other people's work, that rollback's step."""
    plan_answers: list[Answer] = Field(default_factory=list, exclude=True)
    """To the question about a runbook's plan, which belongs to no step."""

    def changes(self) -> Iterator[Change]:
        """Oldest first."""
        return (change for step in self.steps for change in step.changes)

    @property
    def quality_block(self) -> Note | None:
        """The block that stands. A later pass does not lift it; only a force-pass does."""
        verdicts = [note for note in self.notes if note.kind in ("quality-block", "force-pass")]
        return verdicts[-1] if verdicts and verdicts[-1].kind == "quality-block" else None
