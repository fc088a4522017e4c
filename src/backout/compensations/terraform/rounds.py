"""Finds saved plans that undo as many changes as they can, and touch nothing else."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from backout.compensations.base import Reversal
from backout.compensations.shared.drift import hold_to_plan
from backout.compensations.terraform.destroy import Created
from backout.compensations.terraform.revert import Updated
from backout.compensations.terraform.runner import SavedPlan
from backout.compensations.terraform.state import State, without_keys
from backout.compensations.terraform.undo import AppliedChange, Approach
from backout.model.errors import BackoutError, Conflict


class Round(NamedTuple):
    saved: SavedPlan
    members: Sequence[AppliedChange]


class Rounds:
    """Every round is planned against the same state, so only one of them can be applied."""

    def __init__(
        self, members: Sequence[AppliedChange], state: State, binds: Mapping[str, str] | None = None
    ) -> None:
        """`members` are newest first. `binds` has what was approved for each address."""
        self.members, self.state, self.binds = members, state, binds or {}
        self.verdicts: dict[str, Reversal | BackoutError] = {}
        self._plans: dict[tuple[object, ...], SavedPlan | BackoutError] = {}

    def __iter__(self) -> Iterator[Round]:
        for member in self.members:
            try:
                if verdict := member.look(self.state):
                    self.verdicts[member.address] = verdict
            except BackoutError as error:
                self.verdicts[member.address] = error
        for approach, group in self._approaches():
            if found := self._together(approach, self._open(group)):
                yield found
        for member in self._open(self.members):
            try:
                if found := self._alone(member):
                    yield found
            except BackoutError as error:
                self.verdicts[member.address] = error

    def _open(self, members: Sequence[AppliedChange]) -> list[AppliedChange]:
        return [each for each in members if each.address not in self.verdicts]

    def _approaches(self) -> Iterator[tuple[Approach, Sequence[AppliedChange]]]:
        """The earliest configuration updates what it has, and destroys what it lacks."""
        creates = [each for each in self._open(self.members) if isinstance(each, Created)]
        updates = [each for each in self._open(self.members) if isinstance(each, Updated)]
        earliest = None
        if updates:
            oldest = min(updates, key=lambda each: each.since)
            earliest = oldest.approach.configuration
            for each in updates:
                each.trust_if_unchanged_since(oldest)
        elif _are_tied_to_others(creates):
            earliest = creates[-1].applied.previous
        if earliest:
            yield Approach(earliest), [*updates, *(c for c in creates if c.can_go_by(earliest))]
        for approach in dict.fromkeys(each.approach for each in updates):
            yield approach, [each for each in updates if each.approach == approach]
        if creates:
            yield creates[0].approach, creates

    def _together(self, approach: Approach, group: list[AppliedChange]) -> Round | None:
        """Plan again without those that do not fit, until the plan touches only the rest."""
        while group := self._unneeded(group):
            try:
                saved = self._plan(approach, group)
            except BackoutError as error:
                if type(error) is not BackoutError or "state lock" in str(error):
                    self.verdicts |= dict.fromkeys((each.address for each in group), error)
                    return None
                group = _without(group, [each for each in group if each.address in str(error)])
                continue
            fitting = {e: found for e in group if (found := self._fit(e, approach, saved))}
            unfit = [each for each in group if each not in fitting]
            others = _others(saved, list(fitting))
            # A plan drops from the state what its refresh did not find, and does not list that.
            if unfit and (others or any(isinstance(each, Created) for each in unfit)):
                group = list(fitting)
            elif others:
                group = _without(group, [e for e in group if self._draws_in(e, others, approach)])
            else:
                self.verdicts |= {each.address: found for each, found in fitting.items()}
                return Round(saved, list(fitting)) if fitting else None
        return None

    def _fit(self, member: AppliedChange, approach: Approach, saved: SavedPlan) -> Reversal | None:
        """None if the plan must leave it alone. Another approach may still undo it."""
        try:
            reversal = self._judged(member, approach, saved)
        except BackoutError as error:
            if isinstance(error, Conflict) and member.goes_by(approach):
                self.verdicts[member.address] = error
            return None
        if reversal.done:
            self.verdicts[member.address] = reversal
        return None if reversal.done else reversal

    def _alone(self, member: AppliedChange) -> Round | None:
        others, approach = member.dependents(self.state), member.approach
        if not others:
            saved = self._plan(approach, [member])
            others, previous = _others(saved, [member]), member.applied.previous
            if others and previous and approach.destroy:
                # The step's configuration may tie older resources to it. The one before does not.
                earlier = self._plan(Approach(previous), [member])
                if earlier.plan.touched == earlier.plan.doing("delete") == [member.address]:
                    approach, saved, others = Approach(previous), earlier, []
        if others:
            self.verdicts[member.address] = member.after_others(others)
            return None
        reversal = self.verdicts[member.address] = self._judged(member, approach, saved)
        return None if reversal.done else Round(saved, [member])

    def _judged(self, member: AppliedChange, approach: Approach, saved: SavedPlan) -> Reversal:
        reversal = member.judge(self.state, approach, saved)
        if member.address in self.binds:
            hold_to_plan(self.binds[member.address], reversal, forced=member.forced)
        return reversal

    def _plan(self, approach: Approach, group: Sequence[AppliedChange]) -> SavedPlan:
        addresses = sorted(each.address for each in group)
        key = (approach, *addresses)
        if key not in self._plans:
            # Without targets, the state's outputs and data sources go too.
            whole = group[0].context.everything and addresses == sorted(self.state.instances)
            try:
                with group[0].runner(approach.configuration, group) as runner:
                    targets = [] if whole and approach.destroy else addresses
                    self._plans[key] = runner.plan(targets, destroy=approach.destroy)
            except BackoutError as error:
                self._plans[key] = error
        found = self._plans[key]
        if isinstance(found, BackoutError):
            raise found
        return found

    def _unneeded(self, group: list[AppliedChange]) -> list[AppliedChange]:
        """Terraform would destroy a resource before it updates the one that still uses it."""
        needs = {each: set(each.dependents(self.state)) for each in group}
        while True:
            going = {each.address for each in group if isinstance(each, Created)}
            if all(needs[each] <= going for each in group):
                return group
            group = [each for each in group if needs[each] <= going]

    def _draws_in(self, member: AppliedChange, others: list[str], approach: Approach) -> bool:
        instances = self.state.instances
        own = instances[member.address]
        if approach.destroy:
            return any(own.resource in instances[a].dependencies for a in others if a in instances)
        return any(without_keys(each) in own.dependencies for each in others)


def _others(saved: SavedPlan, members: Sequence[AppliedChange]) -> list[str]:
    own = {each.address for each in members}
    going = {each.address for each in members if isinstance(each, Created)}
    touched = [each for each in saved.plan.touched if each not in own]
    return touched + [each for each in saved.plan.deposed if each not in going]


def _without(group: list[AppliedChange], blamed: list[AppliedChange]) -> list[AppliedChange]:
    """With none to blame, each must be planned by itself."""
    return [each for each in group if blamed and each not in blamed]


def _are_tied_to_others(creates: Sequence[Created]) -> bool:
    """Whether a destroy from the step's configuration would take along what the step left."""
    own = {each.address for each in creates}
    resources = {without_keys(address) for address in own}
    return bool(creates) and any(
        address not in own and not resources.isdisjoint(instance.dependencies)
        for address, instance in creates[0].applied.after.instances.items()
    )
