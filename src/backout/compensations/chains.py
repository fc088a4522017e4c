"""Joins the changes to one thing, so that its undo goes straight to the earlier state."""

from collections.abc import Sequence

from backout.compensations.base import Compensation
from backout.compensations.context import Chosen, Context
from backout.compensations.registry import compensation_for
from backout.model.change import Finding


def can_join(change: Finding) -> bool:
    """Whether its kind joins changes at all."""
    return type(compensation_for(change.kind)).join is not Compensation.join


def join_newest(changes: Sequence[Chosen], context: Context) -> tuple[Finding, int]:
    """One change for as many as can be joined, from the newest on, and how many those are."""
    whole = changes[0].change
    for joined, (older, forced) in enumerate(changes[1:], 1):
        places = {
            str(each.target and sorted(each.target.identity.items())) for each in (older, whole)
        }
        both = len(places) == 1 and compensation_for(whole.kind).join(
            older, whole, context, force=forced
        )
        if not both:
            return whole, joined
        whole = both
    return whole, len(changes)


def leaders(undos: Sequence[Finding]) -> dict[int, int]:
    """The place of each undo that follows the leader of its bundle, with the place of that one.

    Of several leaders it follows the last before it. None follows if it would have to pass another
    change to its own thing.
    """
    compensations = [compensation_for(each.kind) for each in undos]
    if not any(each.leads_bundle for each in compensations):
        return {}
    names = [own.bundle(each) for own, each in zip(compensations, undos, strict=True)]
    leading = {names[n]: n for n in reversed(range(len(undos))) if compensations[n].leads_bundle}
    found = {}
    for place, name in enumerate(names):
        if compensations[place].leads_bundle:
            leading[name] = place
        elif name and name in leading:
            start, end = sorted((place, leading[name]))
            if sum(each.id == undos[place].id for each in undos[start : end + 1]) == 1:
                found[place] = leading[name]
    return found
