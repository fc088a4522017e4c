"""Writes that AWS accepted and does not show yet, and reads that may still be from before one."""

import time
from dataclasses import dataclass, replace
from typing import Any

from backout.compensations.aws.asked import Fact, accounts_for
from backout.compensations.aws.changes import VERSION, Transition
from backout.compensations.aws.states import State, absent, changed_entries, visible
from backout.compensations.aws.ties import ties_asked
from backout.compensations.manual import manual
from backout.compensations.shared.diffs import state_diff
from backout.model.change import Effect, Finding, Target
from backout.model.text import redact

SAID = "unconfirmed"
"""In a change's data: the facts of the call and its answer, which stand in for the state after."""
_UNKNOWN = {"$unconfirmed": True}
"""A value that equals none, so that whatever is there counts as someone else's."""
_NOTE = (
    "Unconfirmed: AWS accepted the call, but did not show its effect. The undo puts back what the "
    "call accounts for. Any other difference is a conflict."
)


@dataclass(frozen=True)
class Unconfirmed(Transition):
    """Its `after` is only the last reading."""

    said: frozenset[Fact] = frozenset()
    deletes: bool = False

    @property
    def effect(self) -> Effect:
        return "delete" if self.deletes else "create" if absent(self.before) else "update"

    def finding(self, target: Target, extra: dict[str, Any] | None = None) -> Finding:
        thing, before = self.thing, self.before
        label = f"{'changed' if self.effect == 'update' else f'{self.effect}d'} {self.subject}"
        if self.deletes:
            found = Transition(thing, before, None, parts=self.parts).finding(target, extra)
            return found.model_copy(update={"label": f"{found.label} (unconfirmed)"})
        label += " (unconfirmed)"
        if self.obstacle:
            return manual(label, self.obstacle, reversibility="irreversible", target=target)
        ties = ties_asked(thing, self.part, [value for _, value in self.said], self.effect)
        by_hand = (self.part or thing.resource).by_hand
        if why := by_hand and by_hand(before or {}, before or {}):
            old = redact(state_diff(self.id, None if absent(before) else visible(before), None))
            listed = manual(label, why, change_id=self.id, target=target, details=old)
            return listed.model_copy(update={"effect": self.effect}).tied(ties)
        lost = self.part.lost if self.part else ""
        return Finding(
            kind=thing.resource.kind,
            id=self.id,
            effect=self.effect,
            label=label,
            reverse=self.reverse,
            reversibility="lossy" if lost else "exact",
            notes=tuple(filter(None, [_NOTE, lost, thing.resource.remark])),
            target=target,
            depends_on=(thing.id,) if self.part else (),
            backup=bool(thing.resource.backup_of) and self.effect == "create",
            data={
                "version": VERSION,
                "key": thing.key,
                "part": self.part and self.part.name,
                "before": before,
                "after": before,
                "parts": self.parts,
                SAID: sorted(self.said),
            },
        ).tied(ties)


def as_shown(change: Transition, said: list[list[str]], now: State | None) -> Transition:
    """The unconfirmed change, with as much of the state now as its call accounts for."""
    known, before = _facts(said), change.before
    if now is None or absent(now):
        # A thing that is gone cannot get its settings back. One that never showed needs nothing.
        return replace(change, after=dict.fromkeys(visible(before), _UNKNOWN))
    if absent(before) and change.thing.resource.assigned:
        return replace(change, after=now)  # Nothing else can have that id.
    after = now | {n: v for n, v in (before or {}).items() if n == "_born"}
    recorded = change.thing.account.context.recorded(change.id)
    others = [_facts(each.data[SAID]) for each in recorded if SAID in each.data]
    for name in changed_entries(before, now):
        old, new = (before or {}).get(name), now.get(name)
        if accounts_for(known, name, old, new):
            continue
        if before is not None and any(accounts_for(each, name, old, new) for each in others):
            # Another of the task's calls did that, and has its own undo.
            before = {n: v for n, v in (before | {name: new}).items() if v is not None}
        else:
            after[name] = _UNKNOWN
    return replace(change, before=before, after=after)


def is_shown(change: Transition) -> bool:
    """Whether `as_shown` found the call's effect, and nothing else."""
    return change.changes_anything and not has_others_work(change)


def has_others_work(change: Transition) -> bool:
    """Whether `as_shown` found something that no call of the task accounts for."""
    return _UNKNOWN in (change.after or {}).values()


def both_unconfirmed(older: Finding, newer: Finding) -> Finding | None:
    """One change for two: from the older one's state, with what either call accounts for."""
    if newer.effect != "update":
        return None
    said = sorted(_facts(older.data[SAID]) | _facts(newer.data[SAID]))
    uses = (*older.ties.uses, *newer.ties.uses)
    both = older.model_copy(update={"data": older.data | {SAID: said}})
    return both.tied(older.ties.model_copy(update={"uses": uses}))


def _facts(stored: list[list[str]]) -> set[Fact]:
    return {(name, value) for name, value in stored}


def may_lag(change: Transition, seconds: float) -> None:
    """Note that for so long a read may show the state before the change. Zero ends that."""
    if change.thing.resource.lag and (seconds > lag_left(change) or not seconds):
        change.thing.account.context.blobs.remember(_note(change), time.time() + seconds)


def lag_left(change: Transition) -> float:
    resource = change.thing.resource
    until = change.thing.account.context.blobs.recall(_note(change)) if resource.lag else None
    return max(0, min((until or 0) - time.time(), max(resource.lag, resource.longest_lag)))


def _note(change: Transition) -> str:
    return f"aws:lags:{change.id}"
