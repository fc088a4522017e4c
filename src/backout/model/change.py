"""One thing that a step altered."""

from typing import Annotated, Any, Literal

from pydantic import Field, StringConstraints

from backout.model.base import Payload, Text
from backout.model.text import listed

Reversibility = Literal["exact", "lossy", "manual", "irreversible"]
ChangeState = Literal["applied", "kept", "undone"]
Effect = Literal["create", "update", "delete", "other"]
INFERRED = "inferred"
"""The note on a change that was found by comparing the workspace before and after a step."""
ACCOUNTED_FOR = "the command accounts for this change"
"""The note on a database's change that is the step's work, but may hold others' rows too."""
UNFINISHED = "that undo left a constraint or another part of the schema unlike it had been"
"""A note on a rollback's own change."""
OUTSIDE = "outside the workspace"
"""The note on a change to a path there."""
UNCHANGED = "unchanged"
"""The kind that takes a placeholder's place when its call turns out to have changed nothing.
A ledger leaves it out."""
ItemNumber = Annotated[str, StringConstraints(pattern=r"^[0-9]{1,9}\.[0-9]{1,9}$")]


class Target(Payload):
    """Where a change lives. Pinned when recorded and checked before undo. Never a secret."""

    label: Text
    """For people: `AWS account 123456789012, us-east-1`."""
    identity: dict[str, str] = Field(default_factory=dict)
    """What must be the same at undo: account and region, cluster uid, state lineage."""
    source: dict[str, str] = Field(default_factory=dict)
    """Where the credentials came from: profile, kubeconfig, context."""


class Hunks(Payload):
    """Some of the hunks of a file's change, numbered from 1 as its diff has them."""

    numbers: tuple[int, ...]
    total: int

    def __str__(self) -> str:
        noun = "hunk" if len(self.numbers) == 1 else "hunks"
        return f"{noun} {listed(map(str, self.numbers), 8)} of {self.total}"


SomeHunks = Annotated[Hunks | None, Field(exclude_if=lambda hunks: hunks is None)]
Flag = Annotated[bool, Field(exclude_if=lambda flag: not flag)]


class Described(Payload):
    """The part of a change that history may hold."""

    kind: str
    """Names the compensation: `file`, `aws:ec2-instance`. It starts with the family."""
    id: Text
    """Stable, and equal for all changes to one thing: `aws:ec2-instance:i-0abc:us-east-1`."""
    effect: Effect
    label: Text
    """What happened: `created bucket logs`. History gets its names, so it holds no value."""
    safe_label: Text | None = None
    """What history gets in its place, for a label with names that were guessed from a command."""
    reverse: Text
    """What undo does: `delete bucket logs`."""
    reversibility: Reversibility
    notes: tuple[Text, ...] = ()
    """For a lossy change, these say what will not come back."""
    target: Target | None = None
    manual_command: Text | None = None
    """A shell-quoted command that does the undo by hand."""
    depends_on: tuple[Text, ...] = ()
    """Ids of things that this one needs. The plan warns when they are undone without it."""
    touches: tuple[Text, ...] = ()
    """Names to find its task by, where the id does not give them: `s3://logs`."""
    renews: bool = False
    """Set on a redo that made the thing anew under another identity (a uid, an instance id).
    The original change is then undone from this record, since its own names something gone."""
    backup: bool = False
    """It made a backup, such as a snapshot. A rollback never selects that by itself."""
    fold: Text = ""
    """A short label, such as `htmlcov/`. A step's changes that share one are shown as one row."""

    @property
    def is_of_a_database(self) -> bool:
        return self.kind in ("sqlite:database", "postgres:database")

    @property
    def reversible(self) -> bool:
        return self.reversibility in ("exact", "lossy")


class Ties(Payload):
    """How a change is tied to others, for the rule that an undo breaks nothing that stays.

    Names are compared exactly, across all families, so each must say where it is valid.
    """

    names: tuple[str, ...] = ()
    """What others call the thing that this change made. While one is used, the undo is held."""
    uses: tuple[str, ...] = ()
    """The names in the thing's state after the change. An id holds every earlier change to it."""
    part_of: tuple[str, ...] = ()
    """Names of the things that this belongs to. It is held with them, and never holds them."""
    backup_of: tuple[str, ...] = ()
    """Ids of the things that this is a backup of."""


class Finding(Described):
    """A change as a recorder found it, before it has an item number."""

    data: dict[str, Any] = Field(default_factory=dict)
    """JSON that undo needs. It stays in the home, so it may hold contents and secrets."""

    @property
    def ties(self) -> Ties:
        return Ties.model_validate(self.data.get("ties", {}))

    def tied(self, ties: Ties) -> "Finding":
        """The ties are kept in `data`, since a name may be any value of the thing."""
        return self.model_copy(update={"data": {**self.data, "ties": ties.model_dump()}})


class Change(Described):
    """A change as the ledger has it."""

    item: ItemNumber
    state: ChangeState = "applied"
    doubtful: bool = False
    """It may not be the step's own work, so it starts unticked. The last note says why."""
    undoes: ItemNumber | None = None
    """On a rollback's own change: the item that it undid."""
    also_undoes: tuple[ItemNumber, ...] = ()
    """The other changes to that thing which went back in the same write."""
    undid_hunks: SomeHunks = None
    """On a rollback's own change: the hunks that it took out, unless it took all at once."""
    undone_hunks: SomeHunks = None
    """The hunks that are undone, while the others still stand."""
    undid_part: Flag = False
    """On a rollback's own change: its undo left some rows, so the item that it undid stands."""
    kept_theirs: Flag = False
    """That undo was not forced, so it wrote nothing but the step's own rows."""
    partly_undone: Flag = False
    """An undo of it that left some rows still holds."""
    record: ItemNumber | None = None
    """The item whose record undoes this change, when that is not its own. See `renews`."""
    settles: ItemNumber | None = None
    """The placeholder that stood for this change until its call or database could be read.
    The first of its changes takes over that item number."""

    @property
    def step(self) -> int:
        return int(self.item.partition(".")[0])

    @property
    def stands(self) -> bool:
        """A step made it, not a rollback, and it has not been undone."""
        return self.state != "undone" and not self.undoes

    @property
    def marks(self) -> list[str]:
        """What sets it apart from an applied change with an exact undo."""
        found = (self.reversibility, self.state, "doubtful" * self.doubtful, "backup" * self.backup)
        marks = [mark for mark in found if mark not in ("exact", "applied", "")]
        marks += [f"{self.undone_hunks} undone"] if self.undone_hunks else []
        marks += ["partly undone"] * self.partly_undone
        return marks + ["outside"] * (OUTSIDE in self.notes)

    @property
    def position(self) -> tuple[int, int]:
        step, _, number = self.item.partition(".")
        return int(step), int(number)
