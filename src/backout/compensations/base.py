"""The registered inverse of one kind of change.

A rollback calls `preflight`, `check`, `dry_run`, `undo` and `verify`, in that order, from a thread.
Raise the errors of `backout.model.errors` to steer it; any other exception fails that item alone.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from backout.compensations.context import Context
from backout.model.change import Finding, Target
from backout.model.errors import BackoutError


@dataclass(frozen=True)
class Reversal:
    """What undoing a change would do, given the real state now."""

    summary: str
    """For the plan and the report: `delete bucket logs`, or `already gone`."""
    done: bool = False
    """The world is already as it was before the step, so there is nothing to do."""
    notes: tuple[str, ...] = ()
    """More for the plan: what is detached first, what force would destroy. Never a secret."""
    binds: str = ""
    """A fingerprint of the values that force would destroy, from `shared.drift.judge_drift`. If
    the undo would destroy any that the plan did not see, the item fails."""
    redo: Sequence[Finding] = ()
    """The changes that the undo itself will make, durable before it runs. With none, the
    ledger gets a manual change that says that this undo cannot be undone."""
    data: Any = None
    """Whatever `check` wants to hand to `dry_run`, `undo` and `verify`. It stays in memory."""
    preview: str = ""
    """A unified diff from what is there now to what the undo will leave, when that is not simply
    the earlier state. It stays in the home."""
    left: str = ""
    """What of the change this undo leaves in place, as `users: 2 rows`. The change then still
    stands, and can be undone further. With `done`, nothing else is left to undo."""
    only_rows_left: bool = False
    """`left` holds no part of a schema, so the files that go with that need not stay."""


class LiveUser(NamedTuple):
    """A live thing that names another."""

    id: str
    """The id that a change to it would have."""
    title: str
    """For the plan: `ECS service shop/web`."""


class Compensation(ABC):
    """Undoes the findings whose `kind` equals this one's."""

    kind: str
    batched = False
    """`check` follows its own earlier answers through `Context.memo`, so many changes may be
    checked before any is undone."""
    by_hand_repeats_undo = False
    """The manual command makes the calls that `undo` makes. When those fail, it is offered only
    if someone with more rights could succeed."""
    leads_bundle = False
    """The rest of its `bundle` is undone right after it, wherever those changes stand."""
    has_rows = False
    """Its diff is of rows, which a plan does not quote."""
    intends = False
    """Its `undo` commits nothing before it has called `Context.intend`, so no forecast of its redo
    is stored, and a crash before that call is known to have changed nothing."""

    def preflight(self, target: Target, context: Context) -> str:
        """Really call the service, and return who the undo will run as.

        Raises `TargetUnavailable` if the credentials fail or lead to another target. Its message
        starts with `missing credentials` when that is the cause.
        """
        return ""

    def join(
        self, older: Finding, newer: Finding, context: Context, *, force: bool
    ) -> Finding | None:
        """One change that stands for two with one id, so that no state between them is written.

        It leads from the state before `older` to the state after `newer`, which may be a joined
        change itself, and leaves out what others changed in between. If they changed what `older`
        had set, there is none without `force`. With None, each is undone by itself.
        """
        return None

    def only_writes_rows(self, change: Finding) -> bool:
        """If an undo that left some rows did, it is joined to its change, so that the next undo
        is of just those rows and leaves alone what became of the others."""
        return False

    def migrates(self, change: Finding) -> bool:
        """Whether it changed a schema, or a tool's list of applied migrations. The step's files
        then go back only after it has."""
        return False

    def bundle(self, change: Finding) -> str | None:
        """A name that is shared by changes which one operation undoes, such as a saved plan.

        They are all checked, then all undone, and see each other in `Context.bundle`.
        """
        return None

    def users(self, change: Finding, context: Context) -> Iterable[LiveUser]:
        """The live things that the undo would break. Unless they go first, it is held back."""
        return ()

    @abstractmethod
    def check(self, change: Finding, context: Context, *, force: bool) -> Reversal:
        """Read the real state and work out the reversal, changing nothing.

        Raises `Conflict` if the thing drifted and `force` is false. It also runs for the plan,
        when newer selected changes (`Context.selected`) have not been undone yet.
        """

    def keep(self, change: Finding, reversal: Reversal, context: Context) -> Sequence[Finding]:
        """Copy what the undo will overwrite, where that costs too much for every plan.

        Returns the redo, which is durable before `undo` runs.
        """
        return reversal.redo

    def dry_run(self, change: Finding, reversal: Reversal, context: Context) -> None:  # noqa: B027
        """Ask the service whether it would accept the undo, and raise if not."""

    @abstractmethod
    def undo(
        self, change: Finding, reversal: Reversal, context: Context
    ) -> Sequence[Finding] | None:
        """Carry out the reversal and wait for it to finish.

        Returns a better `Reversal.redo` when that is known only afterwards, else None.
        """

    def verify(self, change: Finding, reversal: Reversal, context: Context) -> None:
        """Read the real state afresh, and raise unless it is as before the step.

        It runs after the whole batch, with an empty `Context.memo`.
        """
        if not self.check(change, context, force=False).done:
            raise BackoutError("The undo was accepted, but reading it back shows no such change.")

    def remarks(self, reversal: Reversal) -> Sequence[str]:
        """For the report: the plan's notes, or what only doing the undo showed. Never a secret."""
        return reversal.notes if self.has_rows else ()

    def flush(self, context: Context) -> None:  # noqa: B027
        """Make a batch of undos durable. It runs before any of their results is recorded."""

    def by_hand(self, change: Finding) -> str | None:
        """A shell-quoted command that finishes a failed undo of a thing that has not drifted."""
        return change.manual_command

    def by_hand_with_copy(self, change: Finding) -> str | None:
        """One that first copies whatever it overwrites, and prints where. No other is offered
        for a conflict. None where a copy could not hold all that would be lost."""
        return None

    def diff(self, change: Finding, context: Context) -> str:
        """A unified diff of the change for `backout diff`, from saved states alone. No secrets."""
        return ""
