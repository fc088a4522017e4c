"""The `Rollback` workflow's state, and what it exchanges with its activities."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from backout.model.base import Payload, Text
from backout.model.change import Change, Effect, Flag, ItemNumber, SomeHunks
from backout.model.entries import Header, Note, Rejected
from backout.model.signals import Scope, Select
from backout.model.text import listed

Phase = Literal[
    "discovering", "empty", "selecting", "confirming", "running", "done", "cancelled", "refused"
]
Result = Literal["ok", "failed", "skipped", "in_doubt"]
"""`in_doubt`: the undo began, and how far it got is not known. Its redo is recorded."""
WAITING: tuple[Phase, ...] = ("selecting", "confirming")
FINAL: tuple[Phase, ...] = ("empty", "done", "cancelled", "refused")
PHASE_ATTRIBUTE = "BackoutPhase"
"""The search attribute. It is `waiting` while a person is needed, and otherwise the phase."""
NOT_UNDONE = ("failed", "in_doubt", "unreachable", "held", "cancelled")
"""The counts that keep a rollback from being a success."""
NO_MATCH = "no applied change matches"
NOTHING_REMAINS = "Nothing that this task recorded is still changed."
LEFT_BEHIND = "left-behind:"
"""Starts the id of a rollback's own change for a thing that an undo made or left."""
WhyItRemains = Literal[
    "not undone",
    "held back",
    "manual",
    "irreversible",
    "backup",
    "kept",
    "not selected",
    "on a thing that is gone",
    "left behind",
]


class RollbackRequest(Scope):
    task: str


class Item(Change):
    """A change in a rollback."""

    selected: bool = False
    forced: bool = False
    keeps_theirs: Flag = False
    """Its rows that are in conflict stay, and the others go back."""
    can_keep_theirs: Flag = False
    """The plan found a conflict in some of its rows."""
    left: Text = Field(default="", exclude_if=lambda left: not left)
    """What its undo leaves in place, as `users: 2 rows`. It then ends as skipped and `held`."""
    only_rows_left: Flag = False
    """It ended with `left`, and with its schema as before."""
    parts: tuple[ItemNumber, ...] = Field(default=(), exclude_if=lambda parts: not parts)
    """The changes of earlier rollbacks that took back some of its rows."""
    hunks: SomeHunks = None
    """The hunks that its undo takes out, unless it takes all at once."""
    can_settle: bool = False
    """The plan found a conflict among the lines of a text file, which a person can settle."""
    settled: bool = False
    """Its undo writes what a person settled that conflict with."""
    forecast: tuple[Text, ...] = ()
    """From the plan: a predicted merge or conflict, what force destroys, what depends on it."""
    trouble: bool = False
    """The plan predicts that it will fail, or be skipped for credentials."""
    result: Result | None = None
    detail: Text = ""
    unreachable: bool = False
    """It was skipped because its target could not be reached with the right credentials."""
    held: bool = False
    """It was skipped because something that stays needs it."""
    left_alone: bool = Field(default=False, exclude_if=lambda left: not left)
    """It was skipped for good, since its undo would take other people's work with it."""
    behind: tuple[ItemNumber, ...] = ()
    """The later moves that took its file elsewhere, and so must be undone first."""
    chain: tuple[ItemNumber, ...] = ()
    """The changes to its thing that go back in one write, itself included, newest first."""
    undone_with: ItemNumber | None = None
    """On the others of a chain: the item that stands for them, and whose result they get."""
    bundle: str = ""
    """Shared by the items that one operation undoes, such as a saved Terraform plan."""
    held_by: tuple[Text, ...] = ()
    """Why the plan holds it back, unless it is forced."""
    after: tuple[ItemNumber, ...] = ()
    """The selected changes that need it. It is held back unless they are undone."""
    users: tuple[Text, ...] = ()
    """The ids of the live things that named it when the plan was made."""
    part_of: tuple[Text, ...] = ()
    """The ids of the selected things that it belongs to."""
    place: int = 0
    """Items are undone by this, lowest first, and otherwise newest first."""
    first_attempt: int = 0
    """The pass in which its system first asked to be tried later."""
    cancelled: bool = False
    """It was skipped because the rollback was cancelled."""
    preview: str = ""
    """For a merge: the diff from the file now to the result. Only its home has it."""
    reverts: tuple[Text, ...] = ()
    """For a resource: the values that go back, as `replicas: 5 → 2`. Only its home has them."""
    net_effect: Effect | Literal["none"] | None = None
    """From the plan: the effect that its undo reverses, which for a chain is that of the whole."""

    @property
    def names(self) -> list[str]:
        """What selects just as much of it as is selected."""
        numbers = self.hunks.numbers if self.hunks and self.leaves_hunks else ()
        return [f"{self.item}@{number}" for number in numbers] or [self.item]

    @property
    def leaves_hunks(self) -> bool:
        """It still stands after its undo."""
        gone = len(self.undone_hunks.numbers) if self.undone_hunks else 0
        return self.hunks is not None and gone + len(self.hunks.numbers) < self.hunks.total

    @property
    def urgency(self) -> int:
        """How much an approver needs to see it, when not every item can be shown."""
        if self.result:
            return {"failed": 4, "in_doubt": 4, "skipped": 2, "ok": 1}[self.result]
        warned = self.trouble or self.left
        return 4 if self.forced else 3 if warned else 2 if self.forecast else int(self.selected)


class TakenBack(Payload):
    """A request to an agent, some of whose changes are selected."""

    turn: int
    prompt: Text = ""
    whole: bool = False
    """All is selected that would start ticked."""
    steps: tuple[int, ...] = ()
    """Those of its steps that changed something which cannot be undone."""


class RemainingChange(Change):
    why: WhyItRemains


class Remaining(Payload):
    """What a task has still changed after a rollback."""

    counts: dict[WhyItRemains, int] = Field(default_factory=dict)
    changes: tuple[RemainingChange, ...] = ()
    """The first of them."""
    inexact: tuple[ItemNumber, ...] = Field(default=(), exclude_if=lambda items: not items)
    """The first of the undone changes whose undo was lossy, or left a constraint unfinished."""

    @property
    def verdict(self) -> str:
        """What the counts do not say. Empty if they say it all."""
        if self.inexact:
            return f"Undone, but not exactly as before: {listed(self.inexact, 10)}."
        return "" if self.counts else NOTHING_REMAINS


class Access(Payload):
    """Whether a target can be reached now, and as whom."""

    target: Text
    runs_as: Text = ""
    problem: Text | None = None
    login_command: Text | None = None


class ItemList(Payload):
    """The items of a rollback, as far as they fit in a payload. The home has them all."""

    items: tuple[Item, ...] = ()
    omitted: int = 0
    selected: int = 0
    plan: str | None = None
    targets: tuple[Access, ...] = ()
    requests: tuple[TakenBack, ...] = ()
    rejection: Text | None = None


class Opening(Payload):
    key: str
    """Names the rollback in its home, even if its workflow id is used again."""
    request: RollbackRequest


class Discovery(Payload):
    sheet: ItemList = Field(default_factory=ItemList)
    header: Header = Field(default_factory=Header)
    refusal: Text | None = None
    timeout_seconds: float = 0
    searchable: bool = False
    attributes: tuple[str, ...] = ()
    signal_command: str = "temporal workflow signal"
    unended: str = ""
    """Follows `NO_MATCH` if a step still runs."""


class Planning(Payload):
    key: str
    selection: Select


class Confirmed(Payload):
    key: str
    plan: str
    by: tuple[Text, ...]


class Cursor(Payload):
    """Where the next batch of undos starts."""

    key: str
    attempt: int = 1
    position: int = 0
    summary: Text = ""
    pause: float = 0
    """Seconds to wait first, since whatever held an item may need time to let go."""


class Begun(Payload):
    step: int = 0
    refusal: Text | None = None
    remark: Text = ""
    next: Cursor | None = None


class ItemResult(Payload):
    item: str
    result: Result
    detail: Text = ""


class Batch(Payload):
    results: tuple[ItemResult, ...] = ()
    next: Cursor | None = None


class Report(Payload):
    sheet: ItemList
    counts: dict[str, int]
    check: Note | None = None
    remaining: Remaining | None = None
    can_redo: bool = True


class RollbackState(BaseModel):
    """The answer to the `state` query, the workflow's result, and what one run hands the next."""

    format: int = 1
    rollback: str | None = None
    task: str = ""
    phase: Phase = "discovering"
    plan: str | None = None
    detail: str = ""
    """Why it was refused or cancelled, or who it waits for."""
    rejected: list[Rejected] = Field(default_factory=list)
    rejections: int = 0
    selections: int = 0
    """How many `select` signals have made a plan."""
    items: list[Item] = Field(default_factory=list)
    omitted: int = 0
    selected: int = 0
    counts: dict[str, int] = Field(default_factory=dict)
    """How many items have each result, and how many of the skipped are `unreachable`, `held` or
    `cancelled`."""
    remaining: Remaining | None = None
    """Once it is done."""
    can_redo: bool = True
    """False if nothing that it did has an undo of its own, as with a refund."""
    targets: list[Access] = Field(default_factory=list)
    requests: list[TakenBack] = Field(default_factory=list)
    confirmed_by: list[str] = Field(default_factory=list)
    signed_with: dict[str, str] = Field(default_factory=dict)
    """For each of those names that was proved, the key's fingerprint. Any other is declared."""
    step: int | None = None
    """The step of the task that records this rollback."""
    check: Note | None = None
    header: Header = Field(default_factory=Header)
    deadline: datetime | None = None
    key: str = ""
    next: Cursor | None = None
    searchable: bool = False
    attributes: tuple[str, ...] = ()
    signal_command: str = ""
    busy: bool = False
    """In the query: a signal is still being carried out."""
    doing: str = ""
    """For a client of its home: what the worker is busy with."""
    shared: bool = False
    """For a client: it is on a cluster that others can reach."""

    @property
    def is_redo(self) -> bool:
        """All that is selected was done by a rollback."""
        chosen = [item for item in self.items if item.selected]
        return bool(chosen) and all(item.undoes for item in chosen)

    @property
    def failed(self) -> bool:
        checked = self.check is None or self.check.passed
        return any(map(self.counts.get, NOT_UNDONE)) or not checked
