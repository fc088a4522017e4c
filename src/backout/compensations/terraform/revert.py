"""Undoing an update, by planning the configuration that was applied before it."""

from backout.compensations.base import Reversal
from backout.compensations.context import Context
from backout.compensations.shared.diffs import state_diff
from backout.compensations.shared.drift import judge_drift
from backout.compensations.terraform.applied import ApplyRecord, remember
from backout.compensations.terraform.configuration import Configuration
from backout.compensations.terraform.findings import UPDATED, by_hand
from backout.compensations.terraform.state import differing
from backout.compensations.terraform.undo import AppliedChange, PlanOrWait, TerraformCompensation
from backout.model.change import Finding
from backout.model.errors import BackoutError, FirmConflict


class RevertUpdated(TerraformCompensation):
    kind = UPDATED

    def check(self, change: Finding, context: Context, *, force: bool) -> Reversal:
        subject = AppliedChange(change, context)
        address, old, new = subject.address, change.data["old"], change.data["new"]
        if address not in subject.state().instances:
            raise FirmConflict(
                f"{address} is no longer in the state, so there is nothing to update."
            )
        with subject.runner(change.data["restore"]) as runner:
            saved = runner.plan(address)
        planned = saved.plan.resources.get(address)
        if planned and planned.before and not differing(old, planned.before, old):
            return Reversal("already as it was", done=True)
        if planned is None or planned.action != "update":
            action = planned.action if planned and planned.action != "no-op" else "not change"
            raise BackoutError(
                f"The earlier configuration would {action} {address}, where an update is needed. "
                "Put the old values back by hand."
            )
        if others := [each for each in saved.plan.touched + saved.plan.deposed if each != address]:
            return subject.after_others(others, "change")
        names = differing(planned.before, planned.after, {*planned.watched} - {*planned.unknown})
        lines = subject.mask(saved.configuration, saved.plan).lines(
            address, planned.before, planned.after, names
        )
        drift = sorted({*differing(new, planned.before, new)} | ({*names} - {*new}))
        wrong = differing(old, planned.after, {*old} - {*planned.unknown})
        problems = [f"{address} changed since the step ({', '.join(drift)})"] if drift else []
        summary = change.reverse
        if wrong:
            lost = f"no longer gives {address} its old {', '.join(wrong)}"
            problems.append(f"the earlier configuration {lost}")
            summary = f"apply the earlier configuration, which {lost}"
        if problems and not force:
            problems.append(f"the undo would set {'; '.join(lines)}")
        seen = {name: (planned.before.get(name), planned.after.get(name)) for name in names + drift}
        override = judge_drift(problems, seen, force=force)
        # No saved configuration describes what force overwrites.
        redo = () if drift or wrong else [self._swapped(subject)]
        return override.reversal(summary, *lines, redo=redo, data=PlanOrWait(saved))

    def _swapped(self, subject: AppliedChange) -> Finding:
        data, address = subject.change.data, subject.address
        swapped = {"old": data["new"], "new": data["old"]}
        swapped |= {"restore": data["made_by"], "made_by": data["restore"]}
        configuration = Configuration.load(data["made_by"], subject.context)
        return subject.change.model_copy(
            update={
                "manual_command": by_hand(subject.location, "apply", address, configuration),
                "data": {**data, **swapped},
            }
        )

    def undo(self, change: Finding, reversal: Reversal, context: Context) -> None:
        subject, saved = AppliedChange(change, context), reversal.data.saved
        with subject.runner(saved.configuration) as runner:
            runner.apply(saved)
            state = runner.state()
        values = {subject.address: state.instances[subject.address].values}
        remember(state, change.data["restore"], values, context, whole=False)

    def verify(self, change: Finding, reversal: Reversal, context: Context) -> None:
        subject = AppliedChange(change, context)
        meant = reversal.data.saved.plan.resources[subject.address]
        with subject.runner(change.data["restore"]) as runner:
            found = runner.plan(subject.address).plan.resources[subject.address].before
        old = change.data["old"]
        # Only a forced plan, which said so, sets other values than the old ones.
        others = differing(old, meant.after, {*old} - {*meant.unknown})
        if missed := differing(old | {name: meant.after.get(name) for name in others}, found, old):
            raise BackoutError(
                f"The undo was accepted, but {subject.address} reads back with another "
                f"{', '.join(missed)}."
            )

    def diff(self, change: Finding, context: Context) -> str:
        mask, data = ApplyRecord.load(change.data["applied"], context).mask(), change.data
        sides = (mask.values(data["address"], data[side]) for side in ("old", "new"))
        return state_diff(data["address"], *sides)
