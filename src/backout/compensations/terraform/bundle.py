"""Undoes the creates and updates of one state together, with a result for each."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from backout.compensations.base import Reversal
from backout.compensations.context import Chosen, Context
from backout.compensations.shared.diffs import state_diff
from backout.compensations.shared.drift import NOTHING
from backout.compensations.shared.waiting import past_a_cancel
from backout.compensations.terraform.applied import ApplyRecord, remember
from backout.compensations.terraform.destroy import Created
from backout.compensations.terraform.findings import CREATED, UPDATED, diff_of
from backout.compensations.terraform.revert import Updated
from backout.compensations.terraform.rounds import Round, Rounds
from backout.compensations.terraform.undo import (
    AppliedChange,
    TerraformCompensation,
    memoized,
)
from backout.model.change import Finding
from backout.model.errors import BackoutError, DependencyError
from backout.model.text import listed


class Bundle:
    """The changes that were checked together. The first `undo` carries out all that may go."""

    def __init__(self, members: Sequence[AppliedChange]) -> None:
        self.members = members
        rounds = Rounds(members, members[0].state())
        self._first = next(iter([*rounds]), None)
        self.verdicts = rounds.verdicts
        self.cleared: dict[str, str] = {}
        """What each address binds, once the engine has let its item go on."""
        self._results: dict[str, Reversal | BackoutError] = {}

    def result(self, address: str) -> Reversal:
        while address not in self._results:
            try:
                self._go_on()
            except BackoutError as error:
                self._results |= dict.fromkeys((each.address for each in self._left()), error)
        return _unless_failed(self._results[address])

    def _left(self) -> list[AppliedChange]:
        left = self.cleared.keys() - self._results.keys()
        return [each for each in self.members if each.address in left]

    def _go_on(self) -> None:
        found, verdicts, left = self._first, self.verdicts, self._left()
        self._first = None
        if found is None or not set(found.members) <= set(left):
            rounds = Rounds(left, left[0].state(fresh=True), self.cleared)
            found, verdicts = next(iter(rounds), None), rounds.verdicts
            for address, verdict in verdicts.items():
                if isinstance(verdict, BackoutError) or verdict.done:
                    self._results[address] = verdict
                elif found is None:
                    others = listed(verdict.data.others, 10)
                    self._results[address] = DependencyError(
                        f"Undoing {address} needs {others} to be undone first."
                    )
        if found:
            self._apply(found, verdicts)

    def _apply(self, found: Round, verdicts: dict[str, Reversal | BackoutError]) -> None:
        first, failure = found.members[0], None
        try:
            with first.runner(found.saved.configuration, found.members) as runner:
                runner.apply(found.saved)
        except BackoutError as error:
            failure = error
        self._results |= {each.address: failure or verdicts[each.address] for each in found.members}
        with suppress(BackoutError):  # Each item's reading back will meet it again.
            with past_a_cancel():
                state = first.state(fresh=True)
            # The failure may be another resource's, whose own item will say so.
            back = [each for each in found.members if not failure or each.is_back(state)]
            self._results |= {each.address: verdicts[each.address] for each in back}
            for restore in {each.approach for each in back if isinstance(each, Updated)}:
                values = {
                    each.address: state.instances[each.address].values
                    for each in back
                    if each.approach == restore and each.address in state.instances
                }
                remember(state, restore.configuration, values, first.context, whole=False)


class _Bundled(TerraformCompensation):
    def bundle(self, change: Finding) -> str:
        """The site holds the settings, backend and providers that a plan runs with."""
        assert change.target
        return f"terraform:{change.target.identity['lineage']}:{change.target.source['site']}"

    def join(
        self, older: Finding, newer: Finding, context: Context, *, force: bool
    ) -> Finding | None:
        if newer.kind != UPDATED or older.kind not in (CREATED, UPDATED):
            return None
        return _member(Chosen(older, force), context).joined(newer)

    def check(self, change: Finding, context: Context, *, force: bool) -> Reversal:
        chosen = context.bundle if Chosen(change, force) in context.bundle else ()
        if chosen:
            key = f"{self.bundle(change)}:{hash(tuple((c.id, forced) for c, forced in chosen))}"
            bundle = memoized(context, key, lambda: Bundle([_member(c, context) for c in chosen]))
        else:
            bundle = Bundle([_member(Chosen(change, force), context)])
        return replace(_unless_failed(bundle.verdicts[change.data["address"]]), data=bundle)

    def keep(self, change: Finding, reversal: Reversal, context: Context) -> Sequence[Finding]:
        """The engine may still refuse an item after its check, but not after this."""
        reversal.data.cleared[change.data["address"]] = reversal.binds or NOTHING
        return reversal.redo

    def undo(self, change: Finding, reversal: Reversal, context: Context) -> Sequence[Finding]:
        bundle: Bundle = reversal.data
        self.keep(change, reversal, context)
        return bundle.result(change.data["address"]).redo

    def verify(self, change: Finding, reversal: Reversal, context: Context) -> None:
        result = reversal.data.result(change.data["address"])
        _member(Chosen(change, False), context).read_back(result)


class DestroyCreated(_Bundled):
    kind = CREATED

    def diff(self, change: Finding, context: Context) -> str:
        applied = ApplyRecord.load(change.data["applied"], context)
        return diff_of(applied, change.data["address"], applied.mask())


class RevertUpdated(_Bundled):
    kind = UPDATED

    def diff(self, change: Finding, context: Context) -> str:
        mask, data = ApplyRecord.load(change.data["applied"], context).mask(), change.data
        marked = data.get("moved_to", data["address"])
        sides = (mask.values(marked, data[side]) for side in ("old", "new"))
        return state_diff(data["address"], *sides)


def _member(chosen: Chosen, context: Context) -> AppliedChange:
    return (Created if chosen.change.kind == CREATED else Updated)(chosen, context)


def _unless_failed(verdict: Reversal | BackoutError) -> Reversal:
    if isinstance(verdict, BackoutError):
        raise verdict
    return verdict
