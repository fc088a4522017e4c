"""What a task has still changed, once a rollback has ended."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import get_args

from backout.model.change import Change, Ties
from backout.model.rollback import LEFT_BEHIND, Item, Remaining, RemainingChange, WhyItRemains
from backout.planning.selection import is_of_files

MOST_LISTED = 50
_GONE: WhyItRemains = "on a thing that is gone"
"""It most likely went with the thing. It is still listed, since it may have made something else."""


def remaining(
    changes: Sequence[Change], chosen: Sequence[Item], ties: Callable[[Change], Ties]
) -> Remaining:
    """Those that most need a person's eye come first."""
    tried, ranking = {item.item: item for item in chosen}, get_args(WhyItRemains)
    found = [(_why(each, tried.get(each.item)), each) for each in changes if each.stands]
    if any(why == "manual" for why, _ in found):
        deleted = (each for each in changes if each.state == "undone" and each.effect == "create")
        gone = {name for each in deleted if not is_of_files(each) for name in _names(each, ties)}
        found = [
            (_GONE if why == "manual" and gone.intersection(ties(each).part_of) else why, each)
            for why, each in found
        ]
    found.sort(key=lambda pair: ranking.index(pair[0]))
    undone = {each.item for each in changes if each.state == "undone"}
    left = {c.id: c for c in changes if c.id.startswith(LEFT_BEHIND) and c.undoes in undone}
    # They come last, but no long list crowds them out.
    last: list[tuple[WhyItRemains, Change]] = [("left behind", each) for each in left.values()]
    listed = (found[: max(MOST_LISTED - len(last), MOST_LISTED // 2)] + last)[:MOST_LISTED]
    return Remaining(
        counts=Counter(why for why, _ in found + last),
        changes=tuple(RemainingChange(**vars(each), why=why) for why, each in listed),
    )


def went_along(changes: Sequence[Change], ties: Callable[[Change], Ties]) -> set[str]:
    """The manual items whose thing a rollback has deleted since. They no longer need anything."""
    manual = [c for c in changes if c.reversibility == "manual" and c.state == "applied"]
    undos = {
        each.undoes: each.position for each in changes if each.undoes and each.effect == "delete"
    }
    lives = [
        (_names(each, ties), each.position, undos[each.item])
        for each in changes
        if manual and each.effect == "create" and each.item in undos and not is_of_files(each)
    ]
    about = ((each, ties(each).part_of) for each in manual if lives)
    return {
        each.item
        for each, owners in about
        if any(born < each.position < died and names & {*owners} for names, born, died in lives)
    }


def _names(change: Change, ties: Callable[[Change], Ties]) -> set[str]:
    return {change.id, *ties(change).names}


def _why(change: Change, item: Item | None) -> WhyItRemains:
    if not change.reversible:
        return "manual" if change.reversibility == "manual" else "irreversible"
    if item and not (item.hunks and item.result == "ok"):
        return "held back" if item.held else "not undone"
    return "kept" if change.state == "kept" else "backup" if change.backup else "not selected"
