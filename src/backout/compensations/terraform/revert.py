"""Undoing an update, by planning the configuration that was applied before it."""

from backout.compensations.base import Reversal
from backout.compensations.context import Context
from backout.compensations.diffs import state_diff
from backout.compensations.terraform.applied import Applied, remember
from backout.compensations.terraform.configuration import Configuration
from backout.compensations.terraform.findings import UPDATED, by_hand
from backout.compensations.terraform.state import differing
from backout.compensations.terraform.undo import ByPlan, Pending, Subject, fingerprint
from backout.model.change import Finding
from backout.model.errors import BackoutError, Conflict, FirmConflict


class RevertUpdated(ByPlan):
    kind = UPDATED

    def check(self, change: Finding, context: Context, *, force: bool) -> Reversal:
        subject = Subject(change, context)
        address, old, new = subject.address, change.data["old"], change.data["new"]
        if address not in subject.state().instances:
            raise FirmConflict(
                f"{address} is no longer in the state, so there is nothing to update."
            )
        with subject.stage(change.data["restore"]) as stage:
            saved = stage.plan(address)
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
        if drift and not force:
            raise Conflict(
                f"{address} changed since the step ({', '.join(drift)}). "
                f"Select it with --force to set {'; '.join(lines)}."
            )
        if wrong and not force:
            raise Conflict(
                f"The earlier configuration no longer gives {address} its old {', '.join(wrong)}. "
                f"Select it with --force to set {'; '.join(lines)}."
            )
        binds = [[side.get(name) for name in names] for side in (planned.before, planned.after)]
        return Reversal(
            change.reverse,
            notes=tuple(lines),
            binds=fingerprint(binds) if drift or wrong else "",
            # No saved configuration describes what force overwrites.
            redo=() if drift or wrong else [self._swapped(subject)],
            data=Pending(saved),
        )

    def _swapped(self, subject: Subject) -> Finding:
        data, address = subject.change.data, subject.address
        swapped = {"old": data["new"], "new": data["old"]}
        swapped |= {"restore": data["made_by"], "made_by": data["restore"]}
        configuration = Configuration.load(data["made_by"], subject.context)
        return subject.change.model_copy(
            update={
                "manual_command": by_hand(subject.site, "apply", address, configuration),
                "data": {**data, **swapped},
            }
        )

    def undo(self, change: Finding, reversal: Reversal, context: Context) -> None:
        subject, saved = Subject(change, context), reversal.data.saved
        with subject.stage(saved.configuration) as stage:
            stage.apply(saved)
            state = stage.state()
        values = {subject.address: state.instances[subject.address].values}
        remember(state, change.data["restore"], values, context, whole=False)

    def verify(self, change: Finding, reversal: Reversal, context: Context) -> None:
        subject = Subject(change, context)
        meant = reversal.data.saved.plan.resources[subject.address]
        with subject.stage(change.data["restore"]) as stage:
            found = stage.plan(subject.address).plan.resources[subject.address].before
        if missed := differing(meant.after, found, {*change.data["old"]} - {*meant.unknown}):
            raise BackoutError(
                f"The undo was accepted, but {subject.address} reads back with another "
                f"{', '.join(missed)}."
            )

    def diff(self, change: Finding, context: Context) -> str:
        mask, data = Applied.load(change.data["applied"], context).mask(), change.data
        sides = (mask.values(data["address"], data[side]) for side in ("old", "new"))
        return state_diff(data["address"], *sides)
