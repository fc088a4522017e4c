"""Putting outputs back, once the resources that they may describe are back."""

from backout.compensations.base import Reversal
from backout.compensations.context import Context
from backout.compensations.shared.drift import judge_drift
from backout.compensations.shared.waiting import past_a_cancel
from backout.compensations.terraform.location import StateLocation, change_id
from backout.compensations.terraform.move_back import rewrite_state
from backout.compensations.terraform.moves import moves_id
from backout.compensations.terraform.outputs import OUTPUTS
from backout.compensations.terraform.state import State, Values, differing
from backout.compensations.terraform.undo import TerraformCompensation, pinned_state
from backout.model.change import Finding
from backout.model.errors import BackoutError, DependencyError, LeftForNow
from backout.model.text import listed


class OutputsBack(TerraformCompensation):
    kind = OUTPUTS

    def join(
        self, older: Finding, newer: Finding, context: Context, *, force: bool
    ) -> Finding | None:
        if older.kind != OUTPUTS:
            return None
        first, last = older.data, newer.data
        if not force and any(last["old"].get(n, left) != left for n, left in first["new"].items()):
            return None
        both = {
            "old": last["old"] | first["old"],
            "new": first["new"] | last["new"],
            "resources": last["resources"]
            | {
                address: None if was is None else (last["resources"].get(address) or {}) | was
                for address, was in first["resources"].items()
            },
        }
        # As a create it takes the turn of the oldest, after the resources of all these steps.
        return older.model_copy(update={"effect": "create", "data": both})

    def check(self, change: Finding, context: Context, *, force: bool) -> Reversal:
        assert change.target
        state = pinned_state(change.target, context)
        old = {n: was for n, was in change.data["old"].items() if state.outputs.get(n) != was}
        if not old:
            return Reversal("already as it was", done=True)
        location = StateLocation.of(change.target, context)
        waits = [a for a, was in change.data["resources"].items() if not _is_back(a, was, state)]
        going = context.chosen(moves_id(location.folder)) or all(
            context.chosen(change_id(address, state.lineage)) for address in waits
        )
        if not going:
            raise LeftForNow(f"they may describe {listed(waits)}, which is not as it was")
        # Destroying a resource takes away the outputs that use it.
        theirs = {
            name: state.outputs[name]
            for name in old.keys() & state.outputs.keys()
            if state.outputs[name] != change.data["new"][name]
        }
        problems = [f"output {name} changed since the step" for name in sorted(theirs)]
        return judge_drift(problems, theirs, force=force).reversal(
            f"put back outputs ({listed(old, 10)})",
            *([f"after {listed(waits)}"] if waits else []),
            data=(old, state, waits),
        )

    def dry_run(self, change: Finding, reversal: Reversal, context: Context) -> None:
        if waits := reversal.data[2]:
            raise DependencyError(f"The outputs may describe {listed(waits)}. Undo that first.")

    def undo(self, change: Finding, reversal: Reversal, context: Context) -> None:
        old, checked, _ = reversal.data
        outputs = {name: each for name, each in (checked.outputs | old).items() if each}
        rewrite_state(change, checked, lambda state: state | {"outputs": outputs}, context)

    def verify(self, change: Finding, reversal: Reversal, context: Context) -> None:
        assert change.target
        with past_a_cancel():
            found = pinned_state(change.target, context).outputs
        if missed := [name for name, was in reversal.data[0].items() if found.get(name) != was]:
            raise BackoutError(f"The undo was accepted, but {listed(missed)} reads back otherwise.")


def _is_back(address: str, was: Values | None, state: State) -> bool:
    now = state.instances.get(address)
    if now is None or was is None:
        return now is None and was is None
    return not differing(was, now.values, was)
