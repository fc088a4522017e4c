"""What undoing a create and undoing an update share: a saved plan that changes nothing else."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from backout.compensations.base import Compensation, Reversal
from backout.compensations.context import Context
from backout.compensations.terraform.applied import ApplyRecord
from backout.compensations.terraform.configuration import Configuration
from backout.compensations.terraform.location import StateLocation, change_id
from backout.compensations.terraform.masking import Mask
from backout.compensations.terraform.plan import TerraformPlan
from backout.compensations.terraform.runner import PlanRunner, SavedPlan, runner_for
from backout.compensations.terraform.state import State
from backout.model.change import Finding, Target
from backout.model.errors import BackoutError, DependencyError, TargetUnavailable
from backout.model.text import listed, redact, shorten

_NO_CREDENTIALS = re.compile(
    r"no valid credential|failed to get shared config profile|ExpiredToken|InvalidClientTokenId"
    r"|InvalidAccessKeyId|SignatureDoesNotMatch|AuthFailure|\bUnauthorized\b|requires auth"
    r"|could not find default credentials|invalid_grant|az login|SSO token",
    re.I,
)


@dataclass(frozen=True)
class PlanOrWait:
    """The plan to apply, or else the selected changes that must be undone before there is one."""

    saved: SavedPlan | None = None
    waits_for: Sequence[str] = ()


class AppliedChange:
    """One change, with what was recorded about it."""

    def __init__(self, change: Finding, context: Context) -> None:
        assert change.target
        self.change, self.context, self.target = change, context, change.target
        self.address: str = change.data["address"]
        self.location = StateLocation.of(change.target, context)
        self.applied = ApplyRecord.load(change.data["applied"], context)
        self.lineage = change.target.identity["lineage"]

    @contextmanager
    def runner(self, configuration: Configuration | str) -> Iterator[PlanRunner]:
        """Terraform's errors quote values and source lines, and they go into history."""
        if isinstance(configuration, str):
            configuration = Configuration.load(configuration, self.context)
        try:
            with runner_for(self.location, configuration, self.context) as runner:
                yield runner
        except BackoutError as error:
            if type(error) is not BackoutError:
                raise
            raise _explained(self.mask(configuration).text(str(error)), self.context) from None

    def mask(self, configuration: Configuration, *plans: TerraformPlan) -> Mask:
        own = self.applied.plan
        earlier = TerraformPlan(
            variables=configuration.variables, sensitive_variables=own.sensitive_variables
        )
        return Mask([own, earlier, *plans], [self.applied.before, self.applied.after])

    def state(self) -> State:
        return _pinned_state(self.target, self.context)

    def selected(self, address: str) -> bool:
        return change_id(address, self.lineage) in self.context.selected

    def after_others(self, others: list[str], verb: str) -> Reversal:
        """The reversal for when Terraform would touch these other addresses too."""
        if unselected := [address for address in others if not self.selected(address)]:
            raise BackoutError(
                f"Undoing {self.address} would also {verb} {listed(unselected, 10)}, which this "
                "rollback does not include. Select that too, or undo it by hand."
            )
        notes = (f"after {listed(others, 10)}",)
        return Reversal(self.change.reverse, notes=notes, data=PlanOrWait(waits_for=others))


class TerraformCompensation(Compensation):
    by_hand_repeats_undo = True

    def preflight(self, target: Target, context: Context) -> str:
        _pinned_state(target, context)
        location = StateLocation.of(target, context)
        profile = location.settings.get("AWS_PROFILE")
        return f"{location.tool}, {location.backend_type} backend" + (
            f", profile {profile}" if profile else ""
        )

    def dry_run(self, change: Finding, reversal: Reversal, context: Context) -> None:
        """The plan that `check` made is the dry run."""
        if waits_for := reversal.data.waits_for:
            raise DependencyError(
                f"Undoing {change.data['address']} would also change {listed(waits_for, 10)}. "
                "Undo that first."
            )


def _pinned_state(target: Target, context: Context) -> State:
    location = StateLocation.of(target, context)
    location.environment(context.env)
    try:
        state = location.local_state()
        if state is None:
            configuration = Configuration.load(target.source["configuration"], context)
            with runner_for(location, configuration, context) as runner:
                state = runner.state()
    except TargetUnavailable:
        raise
    except BackoutError as error:
        raise TargetUnavailable(str(_explained(str(error), context))) from None
    if state.lineage != target.identity["lineage"]:
        found = f"has lineage {state.lineage}" if state.lineage else "is missing"
        raise TargetUnavailable(
            f"The {target.label} {found}, and the step's had {target.identity['lineage']}. "
            "Put that state back and roll back again."
        )
    return state


def _explained(message: str, context: Context) -> BackoutError:
    message = shorten(redact(message, context.env), 4000)
    if _NO_CREDENTIALS.search(message):
        return TargetUnavailable(f"missing credentials: {message}")
    return BackoutError(message)
