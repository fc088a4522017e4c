"""What a ticket in the home entitles a step to do. None of this goes into history."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import Field

from backout.model.base import Payload, Text
from backout.model.entries import Header, Turn
from backout.model.spec import OnFailure, Policy, StepSpec
from backout.model.text import summarize, whole_command


class Process(Payload):
    """A process id with its start time, since ids are reused."""

    pid: int
    started: float
    birth: str = ""
    """When it started, in terms that no change of the clock moves. The first release has none."""


class Order(Payload):
    """With an `action` the worker executes the step. Without one it observes the caller."""

    task: str
    summary: Text
    action: StepSpec | None = None
    command: Any = None
    """The text of a shell command."""
    shown: Text | None = None
    """The command, redacted, where `summary` has only its start. `Tickets.commands` keeps it."""
    cwd: Any = None
    paths: list[Any] | None = None
    """Capture only these absolute paths. None compares the whole workspace."""
    irreversible: Text | None = None
    gate: Text | None = None
    """Another reason why a person must approve it first."""
    manual: Text | None = None
    """Why the step is listed for manual review whatever it changes."""
    turn: Turn | None = None
    rollback: str | None = None
    unattributed: bool = False
    detached: bool = False
    loose: bool = False
    """Its caller leaves after `begin`, and its end may never be reported."""
    grant: str | None = None
    """If the caller stops waiting, an approval holds for one later step with this same value."""
    deadline: float | None = None
    processes: tuple[Process, ...] = ()
    """The caller first, and then the command that it will run."""
    env: str | None = None
    """The reference of the caller's environment, without its secrets."""
    accepted: bool = False
    """It came through the cluster, so its output is kept for whoever sent it."""
    edits: bool = False
    """It is an agent's file tool, so it reaches no database server."""
    databases: tuple[Any, ...] | None = None
    """The only databases that a tool's SQL reaches: paths, and ids of registered ones. Once they
    are copied, `irreversible` and `manual` no longer apply."""

    @classmethod
    def executing(
        cls, task: str, step: StepSpec, env_ref: str | None, env: Mapping[str, str] | None
    ) -> Self:
        return cls(
            task=task,
            summary=summarize(step.shell, env) if step.shell else step.summary,
            action=step,
            command=step.shell,
            shown=whole_command(step.shell, env),
            irreversible=step.irreversible and summarize(step.irreversible, env),
            env=env_ref,
        )


class Ending(Payload):
    """How a step's own work ended."""

    exit_code: int | None = None
    error: Text | None = None
    in_doubt: bool = False
    late: bool = False
    """Its end was learnt long afterwards."""
    began: float | None = None
    """When the tool really did, after any permission prompt. Few agents say."""
    detached: bool = False
    output: dict[str, Any] = Field(default_factory=dict)
    """For the caller alone: `stdout`, `stderr` and `response`."""


class TaskRecord(Payload):
    """A task as its home knows it."""

    id: str
    workspace: Any
    header: Header
    policy: Policy
    """Its commands as they were given."""
    env: str | None = None
    seed: str = ""
    planned: int = 0
    submitted: bool = False
    accepted: bool = False
    """A Temporal client started it, under `--accept-tasks`."""
    stays_open: bool = False
    on_failure: OnFailure = "wait"
    aside: bool = False
    """A runbook's or a snapshot's own task, which is never a folder's default."""
    widened: tuple[str, ...] = ()
    held_by: tuple[str, ...] = ()
    """The items that broke the limits, until a person answers."""
    aborted: bool = False
    closed: bool = False
    lost: bool = False
    """It closed with no finish: its workflow was terminated, or its history is gone."""
    first_run: str | None = None
    last_run: str | None = None

    @property
    def makes_way(self) -> bool:
        """Whether an agent may go on in a new task. After a hold, that could read looser limits."""
        return self.closed and not (self.aborted or self.held_by)
