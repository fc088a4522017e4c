"""The runbook file, and what a run of it writes into its task's history."""

from typing import Annotated, Literal, get_args

from pydantic import AfterValidator, Field, StringConstraints

from backout.model.base import Input, Payload, Text
from backout.model.runbook import Ending, Stage
from backout.model.spec import Command, Line, Name

OperationClass = Literal["read", "write", "destructive", "network", "spend"]
Approvable = Literal["read", "write"]

EVENT = "runbook"
"""The key of a run's event in a remark's data."""
RUN = "runbook_run"
"""The key under which the task that a run is for names the run."""


def _never_risky(classes: list[OperationClass]) -> list[OperationClass]:
    if risky := [each for each in classes if each not in get_args(Approvable)]:
        raise ValueError(f"{' and '.join(risky)} steps always ask, and cannot be pre-approved")
    return classes


class RunbookStep(Input):
    """One command, with what it may do."""

    name: Name
    operation: OperationClass = Field(alias="class")
    run: Command
    dry_run: Command | None = None
    check: Command | None = None


class Runbook(Input):
    """Reviewed steps that revert a release to a known-good state."""

    name: Annotated[str, StringConstraints(pattern=r"^\w[\w.-]{0,59}$")]
    description: Annotated[str, StringConstraints(max_length=2000)] = ""
    workspace: Line = "."
    pre_approved: Annotated[list[OperationClass], AfterValidator(_never_risky)] = Field(
        default_factory=list, json_schema_extra={"items": {"enum": list(get_args(Approvable))}}
    )
    steps: Annotated[list[RunbookStep], Field(min_length=1, max_length=100)]


class PlannedCommand(Payload):
    name: Text
    operation: OperationClass
    command: Text
    has_dry_run: bool = False


class RunOpened(Payload):
    type: Literal["opened"] = "opened"
    format: int = 1
    name: Text
    file: Text
    hash: str
    trusted_by: tuple[Text, ...] = ()
    interactive: bool
    subject: str | None = None
    """The task whose release it reverts."""
    reason: Text = ""
    pre_approved: tuple[OperationClass, ...] = ()
    steps: tuple[PlannedCommand, ...]


class RunStaged(Payload):
    """The task's next step is this command of the runbook."""

    type: Literal["staged"] = "staged"
    position: int
    stage: Stage


class RunConfirmed(Payload):
    """A person read the dry run and chose to go on."""

    type: Literal["confirmed"] = "confirmed"


class RunEnded(Payload):
    type: Literal["ended"] = "ended"
    outcome: Ending
    detail: Text = ""
    unstarted: tuple[int, ...] = ()
    """The task's steps that passed their gate, but whose command was then not started.
    Only the first release wrote any."""
    outputs: dict[int, str] = Field(default_factory=dict)
    """For each of the task's steps, the reference of what it printed."""


RunEvent = Annotated[RunOpened | RunStaged | RunConfirmed | RunEnded, Field(discriminator="type")]
