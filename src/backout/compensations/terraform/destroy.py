"""Undoing a create."""

from typing import Any

from backout.compensations.base import Reversal
from backout.compensations.context import Context
from backout.compensations.manual import manual
from backout.compensations.shared.drift import Several, judge_drift
from backout.compensations.terraform.applied import ApplyRecord
from backout.compensations.terraform.configuration import Configuration
from backout.compensations.terraform.findings import CREATED, by_hand, diff_of
from backout.compensations.terraform.location import LOCAL_PROVIDERS, change_id
from backout.compensations.terraform.plan import TerraformPlan
from backout.compensations.terraform.runner import SavedPlan
from backout.compensations.terraform.state import State, Values, differing, same_object
from backout.compensations.terraform.undo import AppliedChange, PlanOrWait, TerraformCompensation
from backout.model.change import Finding
from backout.model.errors import BackoutError, FirmConflict
from backout.model.text import count, listed

_NOT_FOUND = (
    "its provider cannot find it. It was deleted outside Terraform, or these credentials lead to "
    "another account or cluster"
)
_ONLY_FORGETS = {
    "skip_destroy": True,
    "skip_delete": True,
    "retain_on_delete": True,
    "keep_on_destroy": True,
    "deletion_policy": "ABANDON",
}
"""With one of these a provider reports a deletion, and leaves the resource in place."""


class DestroyCreated(TerraformCompensation):
    kind = CREATED

    def check(self, change: Finding, context: Context, *, force: bool) -> Reversal:
        subject = AppliedChange(change, context)
        address, state = subject.address, subject.state()
        expected, watched = _as_the_task_left_it(subject, address)
        if address not in state.instances:
            _refuse_if_it_lives_on(subject, expected, state)
            return Reversal("already gone", done=True)
        _refuse_if_another(address, expected, state.instances[address].values)
        if setting := _only_forgets(state.instances[address].values):
            raise FirmConflict(
                f"{address} has {setting} set, so Terraform would forget it and not delete it. "
                "Delete it by hand, and take it out of the state."
            )
        if whole := self._everything(subject, state):
            summary = f"destroy all {count(len(state.instances), 'resource')} of the state"
            note = f"The task made them all: {listed(state.instances, 10)}."
            return Reversal(
                summary,
                notes=(note,),
                data=PlanOrWait(whole),
                redo=_redo(subject, *state.instances),
            )
        if dependents := _dependents(subject, state):
            return subject.after_others(dependents, "destroy")
        saved = self._plan(subject)
        if others := [each for each in saved.plan.touched if each != address]:
            return subject.after_others(others, "destroy")
        planned, summary = saved.plan.resources.get(address), change.reverse
        if planned and planned.action == "delete":
            _refuse_if_another(address, expected, planned.before)
            drift = differing(expected, planned.before, watched)
            mask = subject.mask(saved.configuration, saved.plan)
            lines = mask.lines(address, expected, planned.before, drift)
            seen: Any = Several([name, planned.before.get(name)] for name in drift)
            problem = f"changed since the step ({'; '.join(lines)})" if drift else ""
        elif planned and planned.action != "no-op":
            raise BackoutError(f"Terraform would {planned.action} {address}, and not destroy it.")
        else:
            summary, seen = f"drop {address}, which was not found, from the state", "gone"
            local = state.instances[address].provider in LOCAL_PROVIDERS
            problem = "" if local else _NOT_FOUND
        told = [f"{address}: {problem}. The undo would {summary}"] if problem else []
        override = judge_drift(told, seen, force=force)
        return override.reversal(summary, redo=_redo(subject, address), data=PlanOrWait(saved))

    def _plan(self, subject: AppliedChange) -> SavedPlan:
        """The step's configuration may tie older resources to this one. The one before does not."""
        address, previous = subject.address, subject.applied.previous
        with subject.runner(subject.applied.configuration) as runner:
            saved = runner.plan(address, destroy=True)
        if previous and set(saved.plan.touched) - {address}:
            with subject.runner(previous) as runner:
                earlier = runner.plan(address)
            if earlier.plan.touched == earlier.plan.doing("delete") == [address]:
                return earlier
        return saved

    def _everything(self, subject: AppliedChange, state: State) -> SavedPlan | None:
        """One plan for the whole state, if `all` is undone and the task made all that is in it."""
        context, created = subject.context, subject.applied.plan.doing("create")
        if not context.everything or len(state.instances) < 2:
            return None
        if not all(address in created and subject.selected(address) for address in state.instances):
            return None
        key = f"terraform:{subject.change.data['applied']}:{state.serial}"
        if key not in context.memo:
            context.memo[key] = None
            try:
                with subject.runner(subject.applied.configuration) as runner:
                    saved = runner.plan(None, destroy=True)
            except BackoutError:
                return None  # One at a time, only the resource at fault fails.
            deletes = saved.plan.doing("delete")
            if sorted(deletes) == sorted(state.instances) and all(
                _untouched(subject, address, saved.plan) for address in deletes
            ):
                context.memo[key] = saved
        whole: SavedPlan | None = context.memo[key]
        return whole

    def undo(self, change: Finding, reversal: Reversal, context: Context) -> None:
        subject, saved = AppliedChange(change, context), reversal.data.saved
        try:
            with subject.runner(saved.configuration) as runner:
                runner.apply(saved)
        except BackoutError:
            # In a full destroy the failure may be another resource's, whose own item will say so.
            if subject.address in subject.state().instances:
                raise

    def diff(self, change: Finding, context: Context) -> str:
        applied = ApplyRecord.load(change.data["applied"], context)
        return diff_of(applied, change.data["address"], applied.mask())


def _as_the_task_left_it(subject: AppliedChange, address: str) -> tuple[Values, list[str]]:
    """A created resource's values, or its successor's if the task itself replaced it."""
    instance = subject.applied.after.instances[address]
    values = instance.values
    watched = [] if instance.tainted else subject.applied.plan.resources[address].watched
    later = False
    for each in subject.context.recorded(change_id(address, subject.lineage)):
        if each.kind == CREATED:
            later = each.data["applied"] == subject.change.data["applied"]
        elif later and "replacement" in each.data:
            values, watched = each.data["replacement"], each.data["watched"]
    return values, watched


def _untouched(subject: AppliedChange, address: str, plan: TerraformPlan) -> bool:
    if address not in subject.applied.after.instances:
        return False
    expected, watched = _as_the_task_left_it(subject, address)
    found = plan.resources[address].before
    if _only_forgets(found):
        return False
    return same_object(expected, found) and not differing(expected, found, watched)


def _only_forgets(values: Values) -> str | None:
    return next((name for name, value in _ONLY_FORGETS.items() if values.get(name) == value), None)


def _refuse_if_another(address: str, expected: Values, found: Values) -> None:
    if not same_object(expected, found):
        raise FirmConflict(
            f"{address} was replaced since the step. Backout never destroys what the task did not "
            "make, even with --force. Destroy it by hand if it should go."
        )


def _refuse_if_it_lives_on(subject: AppliedChange, expected: Values, state: State) -> None:
    """An address can leave the state while its resource goes on existing."""
    recorded = subject.context.recorded(subject.change.id)
    if recorded and recorded[-1].data.get("forgotten"):
        raise FirmConflict(
            f"{subject.address} was taken out of the state, not destroyed. "
            "Import it and roll back again, or delete it by hand."
        )
    kind = subject.applied.after.instances[subject.address].resource.split(".")[-2]
    for address, instance in state.instances.items():
        if (
            address not in subject.applied.after.instances
            and instance.resource.split(".")[-2] == kind
            and same_object(expected, instance.values)
        ):
            back = subject.location.by_hand("state mv", [address, subject.address])
            raise FirmConflict(
                f"{subject.address} was moved to {address}. First move it back: {back}"
            )


def _dependents(subject: AppliedChange, state: State) -> list[str]:
    """What needs the resource. Something that is as it was before the step cannot."""
    applied, resource = subject.applied, state.instances[subject.address].resource
    found = []
    for address, instance in state.instances.items():
        if resource not in instance.dependencies or address == subject.address:
            continue
        old, planned = applied.before.instances.get(address), applied.plan.resources.get(address)
        was = planned.before if planned else old.values if old else {}
        if not was or differing(was, instance.values, planned.watched if planned else None):
            found.append(address)
    return found


def _redo(subject: AppliedChange, *addresses: str) -> list[Finding]:
    configuration = Configuration.load(subject.applied.configuration, subject.context)
    why = "Applying the step's configuration again makes a new one, without this one's data."
    return [
        manual(
            f"destroyed {address}",
            why,
            command=by_hand(subject.location, "apply", address, configuration),
            change_id=change_id(address, subject.lineage),
            target=subject.target,
        )
        for address in addresses
    ]
