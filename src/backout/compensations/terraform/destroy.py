"""Undoing a create."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from backout.compensations.base import Reversal
from backout.compensations.manual import manual
from backout.compensations.shared.drift import Several, judge_drift
from backout.compensations.shared.waiting import past_a_cancel
from backout.compensations.terraform.blocks import blocks
from backout.compensations.terraform.findings import CREATED, by_hand
from backout.compensations.terraform.location import LOCAL_PROVIDERS
from backout.compensations.terraform.runner import SavedPlan
from backout.compensations.terraform.state import State, Values, differing, same_object
from backout.compensations.terraform.undo import AppliedChange, Approach, memoized
from backout.model.change import Finding
from backout.model.errors import BackoutError, FirmConflict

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
_GUARDS = re.compile(rb'prevent_destroy|\bwhen"?\s*[=:]\s*"?destroy')


class Created(AppliedChange):
    verb = "destroy"

    @cached_property
    def approach(self) -> Approach:
        return Approach(self.change.data.get("made_by", self.applied.configuration), destroy=True)

    def goes_by(self, approach: Approach) -> bool:
        return approach.destroy

    def can_go_by(self, earlier: str) -> bool:
        """Whether a configuration that lacks it would destroy it as its own would."""

        def compare() -> bool:
            own, other = (self.configuration(ref).contents(self.context) for ref in refs)
            ours, theirs = (
                [b for b in blocks(c) if b[0][:1] == ("provider",)] for c in (own, other)
            )
            return ours == theirs and not any(map(_GUARDS.search, own.values()))

        refs = self.approach.configuration, earlier
        return memoized(self.context, f"terraform:alike:{refs}", compare)

    def look(self, state: State) -> Reversal | None:
        if waiting := self.after_its_move(state):
            return waiting
        if self.address not in state.instances:
            self._refuse_if_it_lives_on(state)
            return Reversal("already gone", done=True)
        values = state.instances[self.address].values
        self._refuse_if_another(values)
        if setting := next((n for n, v in _ONLY_FORGETS.items() if values.get(n) == v), None):
            raise FirmConflict(
                f"{self.address} has {setting} set, so Terraform would forget it and not delete "
                "it. Delete it by hand, and take it out of the state."
            )
        return None

    def dependents(self, state: State) -> list[str]:
        """Something that is as it was before the step cannot need it."""
        applied, resource = self.applied, state.instances[self.address].resource
        found = []
        for address, instance in state.instances.items():
            if resource not in instance.dependencies or address == self.address:
                continue
            old, planned = (
                applied.before.instances.get(address),
                applied.plan.resources.get(address),
            )
            was = planned.before if planned else old.values if old else {}
            if not was or differing(was, instance.values, planned.watched if planned else None):
                found.append(address)
        return found

    def judge(self, state: State, approach: Approach, saved: SavedPlan) -> Reversal:
        address, (expected, watched) = self.address, self._as_the_task_left_it
        planned, summary = saved.plan.resources.get(address), self.change.reverse
        action = planned.action if planned else "no-op"
        if planned and action == "delete":
            self._refuse_if_another(planned.before)
            drift = differing(expected, planned.before, watched)
            drift = [n for n in drift if not self._lists_own(n, expected, planned.before)]
            lines = self.mask(saved).lines(address, expected, planned.before, drift)
            seen: Any = Several([name, planned.before.get(name)] for name in drift)
            problem = f"changed since the step ({'; '.join(lines)})" if drift else ""
        elif action != "no-op" or not approach.destroy:
            raise BackoutError(f"Terraform would {action} {address}, and not destroy it.")
        else:
            summary, seen = f"drop {address}, which was not found, from the state", "gone"
            problem = "" if state.instances[address].provider in LOCAL_PROVIDERS else _NOT_FOUND
        told = [f"{address}: {problem}. The undo would {summary}"] if problem else []
        return judge_drift(told, seen, force=self.forced).reversal(summary, redo=self.redo())

    def is_back(self, state: State) -> bool:
        return self.address not in state.instances

    def read_back(self, reversal: Reversal) -> None:
        with past_a_cancel():
            state = self.state()
        if not self.is_back(state):
            raise BackoutError(f"The undo was accepted, but the state still has {self.address}.")
        self._refuse_if_it_lives_on(state)

    def redo(self) -> Sequence[Finding]:
        why = "Applying the step's configuration again makes a new one, without this one's data."
        configuration = self.configuration(self.approach.configuration)
        command = by_hand(self.location, "apply", self.address, configuration)
        label = f"destroyed {self.address}"
        return [manual(label, why, command=command, change_id=self.change.id, target=self.target)]

    def joined(self, newer: Finding) -> Finding | None:
        made = self.applied.after.instances[self.address].values
        if "moved_to" in newer.data or not self.leads_to(newer, made):
            return None
        later = {"updated": newer.data["new"], "made_by": newer.data["made_by"]}
        return self.change.model_copy(update={"data": self.change.data | later})

    @cached_property
    def _as_the_task_left_it(self) -> tuple[Values, list[str]]:
        """Its values, or its successor's if the task itself replaced it, and those that count."""
        data, instance = self.change.data, self.applied.after.instances[self.address]
        updated = data.get("updated", {})
        values = instance.values | updated
        watched = [] if instance.tainted else self.applied.plan.resources[self.address].watched
        watched, later = [*{*watched, *updated}], False
        for each in self.context.recorded(self.change.id):
            if each.kind == CREATED:
                later = each.data["applied"] == data["applied"]
            elif later and "replacement" in each.data:
                values, watched = each.data["replacement"], each.data["watched"]
            elif later and updated and "new" in each.data:
                values = values | {
                    name: updated[name] for name in updated.keys() & each.data["new"]
                }
        return values, watched

    def _lists_own(self, name: str, then: Values, now: Values) -> bool:
        """Whether a list that was not configured differs only in things that the same apply made.

        A default network ACL lists each new subnet, also one made after the ACL was read.
        """
        plan, instances = self.applied.plan, self.applied.after.instances
        planned, lists = plan.resources[self.address], (then.get(name) or [], now.get(name) or [])
        set_in = (*planned.unknown, *self.change.data.get("updated", ()))
        if planned.after.get(name) or name in set_in or any(type(x) is not list for x in lists):
            return False
        own = [instances[a].values.get("id") for a in plan.doing("create") if a in instances]
        first, second = ([each for each in values if each not in own] for values in lists)
        return first == second

    def _refuse_if_another(self, found: Values) -> None:
        if not same_object(self._as_the_task_left_it[0], found):
            raise FirmConflict(
                f"{self.address} was replaced since the step. Backout never destroys what the task "
                "did not make, even with --force. Destroy it by hand if it should go."
            )

    def _refuse_if_it_lives_on(self, state: State) -> None:
        """An address can leave the state while its resource goes on existing."""
        recorded = self.context.recorded(self.change.id)
        if recorded and recorded[-1].data.get("forgotten"):
            raise FirmConflict(
                f"{self.address} was taken out of the state, not destroyed. "
                "Import it and roll back again, or delete it by hand."
            )
        known = self.applied.after.instances
        for address in state.holding(self.address, self._as_the_task_left_it[0]):
            if address not in known and address not in self.applied.before.instances:
                back = self.location.by_hand("state mv", [address, self.address])
                raise FirmConflict(
                    f"{self.address} was moved to {address}. First move it back: {back}"
                )
