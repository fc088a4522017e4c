"""What an MCP client is told. These have no field that could hold a plan's digest."""

from collections.abc import Iterable
from typing import Literal, Self

from pydantic import BaseModel, Field

from backout.client.task import Result
from backout.model import ledger
from backout.model.change import Change, ChangeState, Reversibility
from backout.model.entries import StepState, TaskState
from backout.model.rollback import WAITING, Phase, RollbackState
from backout.model.text import quote

LISTED_STEPS = 50
_LISTED_CHANGES = 20
_LISTED_ITEMS = 100
_OUTPUT_CHARACTERS = 30_000


class ChangeView(BaseModel):
    item: str
    id: str
    label: str
    reverse: str
    reversibility: Reversibility
    state: ChangeState


class StepView(BaseModel):
    step: int
    summary: str
    state: StepState
    detail: str
    changes: list[ChangeView]
    omitted: int = Field(description="How many more changes it has.")

    @classmethod
    def of(cls, step: ledger.Step) -> Self:
        listed = _changes(step.changes[:_LISTED_CHANGES])
        return cls(
            **step.model_dump(include={"step", "summary", "state", "detail"}),
            changes=listed,
            omitted=len(step.changes) + step.omitted - len(listed),
        )


class LedgerView(BaseModel):
    task: str | None = Field(default=None, description="Null before the first step.")
    state: TaskState | None = None
    steps: list[StepView] = Field(default_factory=list)
    earlier: int = Field(default=0, description="How many steps come before those listed.")


class Ended(BaseModel):
    task: str
    step: int
    state: StepState
    detail: str
    exit_code: int | None
    stdout: str
    stderr: str
    changes: list[ChangeView]
    omitted: int

    @classmethod
    def of(cls, task: str, result: Result) -> Self:
        shown = {"step", "state", "detail", "exit_code", "stdout", "stderr"}
        return cls(
            **result._trimmed(_OUTPUT_CHARACTERS).model_dump(include=shown),
            task=task,
            changes=_changes(result.changes),
            omitted=result.count - len(result.changes),
        )


class Pending(BaseModel):
    task: str
    state: Literal["waiting", "running"]
    call: str = Field(description="Pass it to the wait tool.")
    next: str


class Proposal(BaseModel):
    rollback: str | None = None
    phase: Phase = "empty"
    changes: list[ChangeView] = Field(default_factory=list, description="What it proposes to undo.")
    omitted: int = 0
    next: str = "Nothing to undo: no applied change matches."

    @classmethod
    def of(cls, state: RollbackState) -> Self:
        if state.phase == "empty":
            return cls()
        items = [item for item in state.items if item.selected or state.phase == "selecting"]
        waits = (
            "Nothing is undone yet, and you cannot confirm it. Ask a person to run this in "
            f"their own terminal: backout show {quote(state.rollback or '')}"
        )
        return cls(
            rollback=state.rollback,
            phase=state.phase,
            changes=_changes(items[:_LISTED_ITEMS]),
            omitted=len(items[_LISTED_ITEMS:]) + state.omitted,
            next=waits if state.phase in WAITING else f"It is {state.phase}. {state.detail}",
        )


def _changes(changes: Iterable[Change]) -> list[ChangeView]:
    return [ChangeView.model_validate(each, from_attributes=True) for each in changes]
