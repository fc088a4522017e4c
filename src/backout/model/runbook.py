"""The `Runbook` workflow's state, and what it exchanges with its activities."""

from typing import Literal

from pydantic import BaseModel, Field

from backout.model.base import Payload, Text
from backout.model.entries import Rejected

Stage = Literal["dry_run", "run", "check"]
Ending = Literal["done", "failed", "cancelled", "refused"]

PLAN_STEP = 0
"""The number under which a run's task asks about the plan. No step of a ledger has it."""
_SUFFIX = "-run"
_PARTS = {"dry_run": "the dry run of ", "run": "", "check": "the check of "}


def workflow_of(task: str) -> str:
    """The id of the workflow that drives the run which this task records."""
    return task + _SUFFIX


def task_of(workflow: str) -> str:
    return workflow.removesuffix(_SUFFIX)


class Part(Payload):
    """One command of a run, or the question about its plan."""

    position: int = 0
    """The step's place in the runbook, from 1."""
    stage: Literal["dry_run", "run", "check", "confirm"]

    @property
    def title(self) -> str:
        return (
            "the plan" if self.stage == "confirm" else f"{_PARTS[self.stage]}step {self.position}"
        )


class Outline(Payload):
    """What a run will do, in order. Empty if it is refused. The commands stay in the home."""

    parts: tuple[Part, ...] = ()


class Verdict(Payload):
    outcome: Ending
    detail: Text = ""


class RunbookState(BaseModel):
    """The workflow's result, and the answer to its `state` query."""

    format: int = 1
    task: str
    """The task that records the commands, and whose gates are the questions."""
    parts: tuple[Part, ...] = ()
    passed: int = 0
    verdict: Verdict | None = None
    rejected: list[Rejected] = Field(default_factory=list)
