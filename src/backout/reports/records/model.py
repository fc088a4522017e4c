"""The records of a rollback or a runbook's run. A later release may add fields, and no more."""

from datetime import datetime
from typing import Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from backout.model.change import ChangeState, Reversibility
from backout.runbooks.model import OperationClass

Kind = Literal["rollback", "runbook"]
Outcome = Literal["unfinished", "done", "failed", "cancelled", "refused", "empty"]
StepOutcome = Literal["ok", "failed", "skipped", "declined", "in_doubt", "not_run"]
RuleName = Literal[
    "person_confirmed",
    "owner_only",
    "reviewer_heard",
    "quality_gate",
    "only_the_plan",
    "in_the_ledger",
    "trusted",
    "dry_run_first",
    "asked_inline",
    "reads_changed_nothing",
]


class _Part(BaseModel):
    model_config = ConfigDict(
        defer_build=True,
        validate_by_name=True,
        use_attribute_docstrings=True,
        json_schema_serialization_defaults_required=True,
    )


class Approval(_Part):
    """How a step came to be allowed."""

    how: Literal["confirmed_plan", "inline", "pre_approved", "none"] = "none"
    by: list[str] = Field(default_factory=list)
    signed_with: dict[str, str] = Field(default_factory=dict, exclude_if=lambda keys: not keys)
    """For each name that a signature proved, its key's fingerprint. Any other is only declared."""


class Operation(_Part):
    """One selected item of a rollback, or one step of a runbook."""

    item: str
    """The change's item number, or the step's place in the runbook."""
    action: str
    operation: OperationClass | None = Field(alias="class")
    """Null for a change that Backout leaves to a person."""
    approval: Approval
    result: StepOutcome
    evidence: list[str]


class Rule(_Part):
    """A safety rule, checked against history."""

    rule: RuleName
    held: bool
    detail: str


class _Record(_Part):
    format: Literal[1] = 1
    kind: Kind
    id: str
    """The rollback's id, or that of the task that records the runbook's run."""
    task: str | None
    """The task that it was for."""
    started: datetime
    ended: datetime | None
    outcome: Outcome
    detail: str


class OperationsRecord(_Record):
    """What a rollback or a runbook did, who allowed it, and which safety rules held."""

    record: Literal["operations"] = "operations"
    plan: str | None
    """The digest of the plan that was confirmed, or the runbook's SHA-256."""
    steps: list[Operation]
    omitted: int = 0
    """How many more items were selected, but neither ran nor are listed in history."""
    rules: list[Rule]
    check: str | None = None
    """How the check after the rollback ended."""


class Moment(_Part):
    """One line of a timeline."""

    at: datetime
    event: str
    by: str | None = None
    signed_with: str | None = None
    """The fingerprint of the key that proved the name. Null if it is only declared."""


class Done(_Part):
    """A change that was undone, or a runbook's step that was carried out."""

    item: str
    label: str


class Remaining(_Part):
    """A change that still stood at the end, or a runbook's step that was not carried out."""

    item: str
    label: str
    why: str
    state: ChangeState | None = None
    reversibility: Reversibility | None = None
    manual_command: str | None = None


class IncidentRecord(_Record):
    """Why a rollback or a runbook was started, what happened when, and what is left."""

    record: Literal["incident"] = "incident"
    trigger: list[str]
    """The request, and then whatever had gone wrong in the task before it."""
    owner: str | None
    timeline: list[Moment]
    undone: list[Done]
    remains: list[Remaining]


class Records(NamedTuple):
    operations: OperationsRecord
    incident: IncidentRecord
