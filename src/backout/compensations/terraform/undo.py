"""What Terraform's undos share: the pinned state, and one change with its record."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import NamedTuple, TypeVar

from backout.compensations.base import Compensation, Reversal
from backout.compensations.context import Chosen, Context
from backout.compensations.shared.guarded import wait_for_the_stopped
from backout.compensations.terraform.applied import ApplyRecord
from backout.compensations.terraform.configuration import Configuration
from backout.compensations.terraform.location import StateLocation, change_id
from backout.compensations.terraform.masking import Mask
from backout.compensations.terraform.moves import moved_by_selected
from backout.compensations.terraform.plan import TerraformPlan
from backout.compensations.terraform.runner import PlanRunner, SavedPlan, runner_for
from backout.compensations.terraform.state import State, Values, differing
from backout.model.change import Finding, Target
from backout.model.errors import BackoutError, Interrupted, TargetUnavailable
from backout.model.text import listed, redact, shorten

_Value = TypeVar("_Value")
_NO_CREDENTIALS = re.compile(
    r"no valid credential|failed to get shared config profile|ExpiredToken|InvalidClientTokenId"
    r"|InvalidAccessKeyId|SignatureDoesNotMatch|AuthFailure|\bUnauthorized\b|requires auth"
    r"|could not find default credentials|invalid_grant|az login|SSO token",
    re.I,
)


class Approach(NamedTuple):
    """How a plan is made."""

    configuration: str
    destroy: bool = False


class Waits(NamedTuple):
    """The data of a reversal for which there is no plan until other changes are undone."""

    others: Sequence[str]


class AppliedChange(ABC):
    """One create or update, with what was recorded about it."""

    verb: str
    """What its undo does to others that Terraform ties to it."""

    def __init__(self, chosen: Chosen, context: Context) -> None:
        change, self.forced = chosen
        assert change.target
        self.change, self.context, self.target = change, context, change.target
        self.address: str = change.data["address"]
        self.location = StateLocation.of(change.target, context)
        self.applied = self.record(change.data["applied"])
        self.lineage = change.target.identity["lineage"]

    @cached_property
    @abstractmethod
    def approach(self) -> Approach:
        """The one that would undo it alone."""

    @abstractmethod
    def look(self, state: State) -> Reversal | None:
        """Its reversal, if the state alone settles that."""

    @abstractmethod
    def judge(self, state: State, approach: Approach, saved: SavedPlan) -> Reversal:
        """Raise unless what the plan does at its address is its undo."""

    @abstractmethod
    def is_back(self, state: State) -> bool:
        """Whether an apply that failed got as far as undoing it."""

    @abstractmethod
    def read_back(self, reversal: Reversal) -> None: ...

    @abstractmethod
    def redo(self) -> Sequence[Finding]: ...

    @abstractmethod
    def joined(self, newer: Finding) -> Finding | None:
        """One change for this and a later update."""

    def goes_by(self, approach: Approach) -> bool:
        """Whether a conflict that this approach shows is its own."""
        return approach == self.approach

    def dependents(self, state: State) -> list[str]:
        """What must be undone before it, or destroyed with it."""
        return []

    def leads_to(self, newer: Finding, left: Values) -> bool:
        """Whether a later update found what this change left, or may be taken to have."""
        found = newer.data["old"]
        return self.forced or not differing(left, found, left.keys() & found.keys())

    def record(self, ref: str) -> ApplyRecord:
        context = self.context
        return memoized(context, f"terraform:{ref}", lambda: ApplyRecord.load(ref, context))

    def configuration(self, ref: str) -> Configuration:
        context = self.context
        return memoized(context, f"terraform:{ref}", lambda: Configuration.load(ref, context))

    @contextmanager
    def runner(
        self,
        configuration: Configuration | str,
        others: Sequence["AppliedChange"] = (),
        plan: TerraformPlan | None = None,
    ) -> Iterator[PlanRunner]:
        """Terraform's errors quote values and source lines, and they go into history."""
        if isinstance(configuration, str):
            configuration = self.configuration(configuration)
        try:
            with runner_for(self.location, configuration, self.context) as runner:
                yield runner
        except BackoutError as error:
            if type(error) is not BackoutError:
                raise
            mask = self._mask(configuration, plan or TerraformPlan(), others)
            raise explained(mask.text(str(error)), self.context) from None

    def mask(self, saved: SavedPlan) -> Mask:
        key = f"terraform:mask:{self.change.data['applied']}:{id(saved)}"
        # The plan is kept with its mask, so that no other gets its id.
        return memoized(
            self.context, key, lambda: (self._mask(saved.configuration, saved.plan), saved)
        )[0]

    def _mask(
        self,
        configuration: Configuration,
        plan: TerraformPlan,
        others: Sequence["AppliedChange"] = (),
    ) -> Mask:
        records = {each.change.data["applied"]: each.applied for each in (self, *others)}.values()
        secret = [name for each in records for name in each.plan.sensitive_variables]
        earlier = TerraformPlan(variables=configuration.variables, sensitive_variables=secret)
        states = [state for each in records for state in (each.before, each.after)]
        return Mask([*(each.plan for each in records), earlier, plan], states)

    def state(self, *, fresh: bool = False) -> State:
        return pinned_state(self.target, self.context, fresh=fresh)

    def after_its_move(self, state: State) -> Reversal | None:
        if self.address in state.instances or self.address not in self._moved:
            return None
        if self._moved[self.address] not in state.instances:
            return None
        return self._after([f"the move of {self.address}"])

    def after_others(self, others: list[str]) -> Reversal:
        """The reversal for when Terraform would touch these other addresses too."""
        going = self.context.selected
        if staying := [
            address
            for address in others
            if change_id(address, self.lineage) not in going and address not in self._moved
        ]:
            raise BackoutError(
                f"Undoing {self.address} would also {self.verb} {listed(staying, 10)}, which this "
                "rollback does not include. Select that too, or undo it by hand."
            )
        return self._after(others)

    def _after(self, others: list[str]) -> Reversal:
        notes = (f"after {listed(others, 10)}",)
        return Reversal(self.change.reverse, notes=notes, redo=self.redo(), data=Waits(others))

    @cached_property
    def _moved(self) -> dict[str, str]:
        return moved_by_selected(self.location, self.lineage, self.context)


class TerraformCompensation(Compensation):
    by_hand_repeats_undo = True

    def preflight(self, target: Target, context: Context) -> str:
        pinned_state(target, context)
        location = StateLocation.of(target, context)
        profile = location.settings.get("AWS_PROFILE")
        return f"{location.tool}, {location.backend_type} backend" + (
            f", profile {profile}" if profile else ""
        )


def memoized(context: Context, key: str, work_out: Callable[[], _Value]) -> _Value:
    """A failure is remembered too, so that a bundle's members do not each wait for it."""
    if key not in context.memo:
        try:
            context.memo[key] = work_out()
        except BackoutError as error:
            context.memo[key] = error
    if isinstance(context.memo[key], BackoutError):
        raise context.memo[key]
    found: _Value = context.memo[key]
    return found


def pinned_state(target: Target, context: Context, *, fresh: bool = False) -> State:
    key = f"terraform:state:{target.identity['lineage']}:{target.source['site']}"
    if fresh:
        context.memo.pop(key, None)
    return memoized(context, key, lambda: _read_state(target, context))


def _read_state(target: Target, context: Context) -> State:
    wait_for_the_stopped(context)
    location = StateLocation.of(target, context)
    location.environment(context.env)
    try:
        state = location.local_state()
        if state is None:
            configuration = Configuration.load(target.source["configuration"], context)
            with runner_for(location, configuration, context) as runner:
                state = runner.state()
    except (TargetUnavailable, Interrupted):
        raise
    except BackoutError as error:
        raise TargetUnavailable(str(explained(str(error), context))) from None
    if state.lineage != target.identity["lineage"]:
        found = f"has lineage {state.lineage}" if state.lineage else "is missing"
        raise TargetUnavailable(
            f"The {target.label} {found}, and the step's had {target.identity['lineage']}. "
            "Put that state back and roll back again."
        )
    return state


def explained(message: str, context: Context) -> BackoutError:
    message = shorten(redact(message, context.env), 4000)
    if _NO_CREDENTIALS.search(message):
        return TargetUnavailable(f"missing credentials: {message}")
    return BackoutError(message)
