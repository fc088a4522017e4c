"""The runs that a home has registered. None of this goes into history."""

from pathlib import Path
from typing import Any

from pydantic import Field

from backout.model.base import Payload, Text
from backout.model.errors import BadInput
from backout.model.order import Process
from backout.model.runbook import Part, Verdict
from backout.model.text import one_line
from backout.runbooks.model import Runbook
from backout.runbooks.trust import Loaded
from backout.store.store import Store

TICKET_PREFIX = "runbook."


class RunRequest(Payload):
    """What a person asked for."""

    task: str
    """The task that records the run."""
    file: Any
    hash: str
    by: Text
    reason: Text = ""
    subject: str | None = None
    """The task whose owner and quality gate apply."""
    cwd: Any = None
    """Where they stood."""
    umask: int = 0o022
    refusal: Text | None = None
    """Why whoever asked is not a person at a terminal."""


class RunRecord(RunRequest):
    """A run, with the runbook as it was when it started, and how far it has got."""

    format: int = 1
    runbook: Runbook
    seed: str
    env: str
    first_run: str | None = None
    opened: bool = False
    reached: int = 0
    """How many parts have begun."""
    passed: int = 0
    lacks: tuple[str, ...] = ()
    """The secret variables that it waits for, since a restart lost them."""
    attendant: Process | None = None
    """The `run` or `resume` that starts the commands, while it lives."""
    to_start: str | None = None
    """The newest ticket whose command the attendant was asked to start."""
    outputs: dict[int, str] = Field(default_factory=dict)
    """For each of the task's steps, the reference of what it printed."""
    verdict: Verdict | None = None
    closed: bool = False

    @property
    def loaded(self) -> Loaded:
        return Loaded(self.file, self.hash, self.runbook)

    @property
    def parts(self) -> list[Part]:
        steps = list(enumerate(self.runbook.steps, 1))
        parts = [Part(position=place, stage="dry_run") for place, step in steps if step.dry_run]
        parts.append(Part(stage="confirm"))
        for place, step in steps:
            parts.append(Part(position=place, stage="run"))
            parts += [Part(position=place, stage="check")] if step.check else []
        return parts

    @property
    def doing(self) -> str:
        """The part that is under way, or that it stopped at."""
        return self.name_of(self.parts[self.reached - 1]) if self.reached else "the runbook"

    def name_of(self, part: Part) -> str:
        name = part.position and one_line(self.runbook.steps[part.position - 1].name)
        return f"{part.title} ({name})" if name else part.title

    def command(self, part: Part) -> str:
        return str(getattr(self.runbook.steps[part.position - 1], part.stage))

    def ticket(self, number: int) -> str:
        return f"{TICKET_PREFIX}{self.seed}.{number}"


class Runs:
    def __init__(self, store: Store) -> None:
        self.store = store

    def find(self, task: str) -> RunRecord | None:
        stored = self.store.blobs.recall(f"task:{task} runbook")
        return RunRecord.model_validate(stored) if stored else None

    def get(self, task: str) -> RunRecord:
        if run := self.find(task):
            return run
        raise BadInput(
            f'This home has no runbook run {one_line(task)}. See "backout runbook runs".'
        )

    def all(self) -> list[RunRecord]:
        """Newest first."""
        tasks = (task for task in self.store.tasks.ids() if task.startswith("runbook-"))
        return list(filter(None, map(self.find, tasks)))

    def put(self, run: RunRecord) -> None:
        self.store.blobs.remember(f"task:{run.task} runbook", run.model_dump(by_alias=True))

    def update(self, task: str, **fields: Any) -> RunRecord:
        with self.store.database.transaction():
            self.put(run := self.get(task).model_copy(update=fields))
        return run

    def end(self, task: str, verdict: Verdict) -> RunRecord:
        """The first verdict stands."""
        with self.store.database.transaction():
            return self.update(task, verdict=self.get(task).verdict or verdict)

    def output_file(self, ticket: str) -> Path:
        """Where a command prints while it runs, so that it needs neither worker nor terminal."""
        return self.store.blobs.temporary / ticket / "output"
