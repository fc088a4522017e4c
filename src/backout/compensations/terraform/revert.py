"""Undoing an update, by planning the configuration that was applied before it."""

from collections.abc import Sequence
from functools import cached_property

from backout.compensations.base import Reversal
from backout.compensations.shared.drift import judge_drift
from backout.compensations.shared.waiting import past_a_cancel
from backout.compensations.terraform.findings import by_hand
from backout.compensations.terraform.runner import SavedPlan
from backout.compensations.terraform.state import State, Values, differing
from backout.compensations.terraform.undo import AppliedChange, Approach, memoized
from backout.model.change import Finding
from backout.model.errors import BackoutError, FirmConflict


class Updated(AppliedChange):
    verb = "change"
    _trusted: Approach | None = None

    @cached_property
    def approach(self) -> Approach:
        return Approach(self.change.data["restore"])

    @property
    def since(self) -> int:
        """The serial of the state before it."""
        return int(self.change.data.get("since", self.applied.before.serial))

    def trust_if_unchanged_since(self, oldest: "Updated") -> None:
        """Then the older configuration gave it the old values, even those that no plan shows."""
        old, first = self.change.data["old"], oldest.change.data.get("first")
        then = (self.record(first) if first else oldest.applied).before.instances.get(self.address)
        if then and not differing(old, then.values, old):
            self._trusted = oldest.approach

    def look(self, state: State) -> Reversal | None:
        if waiting := self.after_its_move(state):
            return waiting
        if self.address not in state.instances:
            raise FirmConflict(
                f"{self.address} is no longer in the state, so there is nothing to update."
            )
        return None

    def judge(self, state: State, approach: Approach, saved: SavedPlan) -> Reversal:
        address, old, new = self.address, self.change.data["old"], self.change.data["new"]
        planned, own = saved.plan.resources.get(address), self.goes_by(approach)
        if planned and planned.before and not differing(old, planned.before, old):
            return Reversal("already as it was", done=True, data=saved)
        if planned is None or planned.action != "update":
            action = planned.action if planned and planned.action != "no-op" else "not change"
            raise BackoutError(
                f"The earlier configuration would {action} {address}, where an update is needed. "
                "Put the old values back by hand."
            )
        if not (own or approach == self._trusted or {*old}.isdisjoint(planned.unknown)):
            raise BackoutError(f"Another step's configuration may not give {address} its values.")
        names = differing(planned.before, planned.after, {*planned.watched} - {*planned.unknown})
        lines = self.mask(saved).lines(address, planned.before, planned.after, names)
        # The plan shows no new value for these, and would overwrite them all the same.
        unseen = {*planned.watched} & {*planned.unknown}
        left = self._left | new
        drift = sorted({*differing(left, planned.before, {*new} | unseen)} | ({*names} - {*new}))
        wrong = differing(old, planned.after, {*old} - {*planned.unknown})
        problems = [f"{address} changed since the step ({', '.join(drift)})"] if drift else []
        summary, force = self.change.reverse, self.forced and own
        if wrong:
            lost = f"no longer gives {address} its old {', '.join(wrong)}"
            problems.append(f"the earlier configuration {lost}")
            summary = f"apply the earlier configuration, which {lost}"
        if problems and not force:
            problems.append(f"the undo would set {'; '.join(lines)}")
        seen = {name: (planned.before.get(name), planned.after.get(name)) for name in names + drift}
        override = judge_drift(problems, seen, force=force)
        # No saved configuration describes what force overwrites.
        return override.reversal(summary, *lines, redo=() if problems else self.redo(), data=saved)

    def is_back(self, state: State) -> bool:
        old, now = self.change.data["old"], state.instances.get(self.address)
        return now is not None and not differing(old, now.values, old)

    def read_back(self, reversal: Reversal) -> None:
        saved: SavedPlan = reversal.data

        def read() -> dict[str, Values]:
            addresses = [*saved.plan.doing("update"), *[self.address] * reversal.done]
            with past_a_cancel(), self.runner(saved.configuration, plan=saved.plan) as runner:
                return runner.refreshed(addresses)

        key = f"terraform:read:{id(saved)}:{self.address * reversal.done}"
        found = memoized(self.context, key, read).get(self.address, {})
        old, meant = self.change.data["old"], saved.plan.resources[self.address]
        # Only a forced plan, which said so, sets other values than the old ones.
        others = [] if reversal.done else differing(old, meant.after, {*old} - {*meant.unknown})
        if missed := differing(old | {name: meant.after.get(name) for name in others}, found, old):
            raise BackoutError(
                f"The undo was accepted, but {self.address} reads back with another "
                f"{', '.join(missed)}."
            )

    def redo(self) -> Sequence[Finding]:
        data = self.change.data
        if "moved_to" in data:  # The step's configuration has it under another address.
            return ()
        swapped = {"old": data["new"], "new": data["old"]}
        swapped |= {"restore": data["made_by"], "made_by": data["restore"]}
        command = by_hand(self.location, "apply", self.address, self.configuration(data["made_by"]))
        return [self.change.model_copy(update={"manual_command": command, "data": data | swapped})]

    def joined(self, newer: Finding) -> Finding | None:
        data, later = self.change.data, newer.data
        if "moved_to" in later or not self.leads_to(newer, data["new"]):
            return None
        both = {
            "old": later["old"] | data["old"],
            "new": data["new"] | later["new"],
            "restore": data["restore"],
            "since": self.since,
            "first": data["applied"],
        }
        update = {"manual_command": self.change.manual_command, "data": later | both}
        return newer.model_copy(update=update)

    @property
    def _left(self) -> Values:
        return self.applied.after.instances[self.change.data.get("moved_to", self.address)].values
