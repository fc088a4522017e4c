"""What a task's history holds. Folding these in order gives the ledger."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field

from backout.model.base import Payload, Text
from backout.model.change import Change, Hunks
from backout.model.spec import Limits, OnFailure

StepState = Literal["waiting", "running", "done", "failed", "denied", "in_doubt"]
TaskState = Literal["running", "aborted", "finished"]
Outcome = Literal["undone", "partly-undone", "undo-failed"]
NoteKind = Literal[
    "quality-pass", "quality-block", "force-pass", "widen", "pause", "resume", "evidence", "remark"
]


class Layer(Limits):
    """One source of limits."""

    prefix: str = ""
    """The workspace's path from the folder that the patterns are relative to."""


class Header(Payload):
    """What a task is and who answers for it. Commands in it are redacted."""

    title: Text = ""
    workspace: Text = ""
    owner: Text | None = None
    submitter: Text | None = None
    reviewer: Text | None = None
    must_agree: bool = False
    limits: tuple[Layer, ...] = ()
    """The project's and the task's own. A step must pass each."""
    evidence: Text | None = None
    check_after_rollback: Text | None = None
    approvers: tuple[Text, ...] = ()
    """Whose signatures the worker asked for, when last heard. It only shapes printed commands."""


class Opened(Payload):
    type: Literal["opened"] = "opened"
    header: Header
    planned: tuple[Text, ...] = ()
    """The summaries of a task file's steps."""
    submitted: bool = False
    """It finishes after its last planned step."""
    seed: str = ""
    """A planned step's ticket is this, a dot and its position."""
    accepted: bool = False
    stays_open: bool = False
    on_failure: OnFailure = "wait"
    attributes: tuple[str, ...] = ()
    """The search attributes that the namespace has."""


class Turn(Payload):
    """One request to an agent."""

    id: Text
    prompt: Text = ""


class StepStart(Payload):
    type: Literal["start"] = "start"
    step: int = 0
    ticket: str
    summary: Text
    at: datetime | None = None
    position: int | None = None
    """Its place in the task file, from 1."""
    rollback: Text | None = None
    turn: Turn | None = None


class StepResult(Payload):
    type: Literal["result"] = "result"
    step: int
    state: StepState
    detail: Text = ""
    ran: bool = True
    exit_code: int | None = None
    interrupted: bool = False
    detached: bool = False
    violations: tuple[Text, ...] = ()
    changes: tuple[Change, ...] = ()
    """The first few of `count` changes. The home has them all."""
    count: int = 0
    undone: tuple[str, ...] = ()
    """For a rollback: the items that it undid, as `pack_items` writes them."""
    undone_hunks: dict[str, Hunks] = Field(default_factory=dict, exclude_if=lambda some: not some)
    """For a rollback: the hunks that it took out of items which still stand."""
    left_alone: tuple[str, ...] = Field(default=(), exclude_if=lambda some: not some)
    """For a rollback: the items that it skipped to spare other people's work."""
    outcome: Outcome | None = None
    """For a rollback: what it has made of the task."""
    released: tuple[int, ...] = ()
    """For a rollback: the steps that had broken the limits, and no longer hold the task."""
    resources: tuple[str, ...] = ()
    """What all of its changes touched, if `changes` has only some."""
    error: Text = ""
    """The last lines that it printed, if it failed in an accepted task."""


class Recorded(Payload):
    """A write in mid-step: first its intent, and then, settled, what it changed."""

    type: Literal["recorded"] = "recorded"
    step: int
    call: str
    summary: Text
    settled: bool = False
    in_doubt: bool = False
    changes: tuple[Change, ...] = ()
    count: int = 0
    """How many changes the whole step has by now."""


class Gate(Payload):
    type: Literal["gate"] = "gate"
    step: int
    key: str
    reason: Text
    deadline: datetime
    approvers: tuple[Text, ...] = ()
    """As in `Header`."""
    holds: tuple[int, ...] | None = None
    """The steps whose breach of the limits it also asks about. None in an earlier release's."""


class Answer(Payload):
    type: Literal["answer"] = "answer"
    step: int
    key: str
    approved: bool
    by: Text | None = None
    reason: Text = ""
    signed_with: str | None = None
    """The fingerprint of the key that proved `by`. None if the name is only declared."""

    @property
    def sentence(self) -> str:
        verdict = "approved" if self.approved else "denied"
        by = f" by {self.by}" if self.by else ""
        return f"{verdict}{by}{f': {self.reason}' if self.reason else ''}"


class Kept(Payload):
    type: Literal["kept"] = "kept"
    items: tuple[str, ...]
    """As `pack_items` writes them."""
    at: datetime | None = None
    steps: tuple[int, ...] = ()
    """Steps that were named whole, so that what they record later is kept too."""


class Stopped(Payload):
    type: Literal["stopped"] = "stopped"
    state: TaskState
    reason: Text = ""
    at: datetime | None = None


class Note(Payload):
    """Something that happened to the task between steps."""

    type: Literal["note"] = "note"
    kind: NoteKind
    text: Text = ""
    by: Text | None = None
    signed_with: str | None = None
    """As in `Answer`."""
    after_step: int = 0
    at: datetime | None = None
    passed: bool | None = None
    """For evidence. None if it could not run."""
    output: str | None = None
    """For evidence: the reference of its output in the home."""
    data: dict[str, Any] = Field(default_factory=dict)
    """For a remark: the same thing for programs. Whoever writes it keeps secrets out."""


class Rejected(Payload):
    type: Literal["rejected"] = "rejected"
    signal: Text
    reason: Text
    bad_input: bool = False
    """It was malformed or named nothing, as opposed to being refused."""


class Sealed(Payload):
    """A run's entries are stored in the home under this hash."""

    type: Literal["sealed"] = "sealed"
    run_id: str
    part: str
    attributes: tuple[str, ...] = ()


Entry = Annotated[
    Opened
    | StepStart
    | StepResult
    | Recorded
    | Gate
    | Answer
    | Kept
    | Stopped
    | Note
    | Rejected
    | Sealed,
    Field(discriminator="type"),
]


class RunEntries(Payload):
    """The entries of one run of a task."""

    format: int = 1
    run_id: str
    previous_run: str | None = None
    entries: tuple[Entry, ...] = ()
