"""What a selection takes back, and what its task has still changed afterwards."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import get_args

from backout.model.change import UNFINISHED, Change, Ties
from backout.model.ledger import Ledger
from backout.model.rollback import (
    LEFT_BEHIND,
    Item,
    Remaining,
    RemainingChange,
    RollbackState,
    TakenBack,
    WhyItRemains,
)
from backout.model.signals import Scope
from backout.model.text import shorten
from backout.planning.selection import is_of_files, starts_ticked

MOST_LISTED = 50
_MOST_REQUESTS = 500
_ANY = Scope()
_GONE: WhyItRemains = "on a thing that is gone"
"""It most likely went with the thing. It is still listed, since it may have made something else."""


def remaining(
    changes: Sequence[Change], chosen: Iterable[Item], ties: Callable[[Change], Ties]
) -> Remaining:
    """Those that most need a person's eye come first. `chosen` is read at most once."""
    standing, ranking = [each for each in changes if each.stands], get_args(WhyItRemains)
    tried: dict[str, WhyItRemains] = {}

    def noted() -> Iterator[Item]:
        for item in chosen if standing else ():
            if not (item.hunks and item.result == "ok"):
                tried[item.item] = "held back" if item.held else "not undone"
            yield item

    near = _near(noted())
    found = [(_why(each, tried.get(each.item)), each) for each in standing]
    if any(why == "manual" for why, _ in found):
        deleted = (each for each in changes if each.state == "undone" and each.effect == "create")
        gone = {name for each in deleted if not is_of_files(each) for name in _names(each, ties)}
        found = [
            (_GONE if why == "manual" and gone.intersection(ties(each).part_of) else why, each)
            for why, each in found
        ]
    found.sort(key=lambda pair: (ranking.index(pair[0]), not near(pair[1])))
    undone = {each.item for each in changes if each.state == "undone"}
    left = {c.id: c for c in changes if c.id.startswith(LEFT_BEHIND) and c.undoes in undone}
    # They come last, but no long list crowds them out.
    last: list[tuple[WhyItRemains, Change]] = [("left behind", each) for each in left.values()]
    listed = (found[: max(MOST_LISTED - len(last), MOST_LISTED // 2)] + last)[:MOST_LISTED]
    return Remaining(
        counts=Counter(why for why, _ in found + last),
        changes=tuple(RemainingChange(**vars(each), why=why) for why, each in listed),
        inexact=_inexact(changes)[:MOST_LISTED],
    )


def _inexact(changes: Sequence[Change]) -> tuple[str, ...]:
    """By this rollback or an earlier one. Nothing is lost of a thing that was not there before."""
    undos = (each for each in changes if each.state != "undone" and UNFINISHED in each.notes)
    unfinished = {each.undoes for each in undos}
    made: set[str] = set()
    found = []
    for each in (each for each in changes if each.state == "undone" and not each.undoes):
        if each.id not in made and (each.reversibility == "lossy" or each.item in unfinished):
            found.append(each.item)
        if each.effect == "create":
            made.add(each.id)
    return tuple(found)


def taken_back(ledger: Ledger, chosen: set[str], in_part: set[str]) -> tuple[TakenBack, ...]:
    """The requests that the selected items belong to, oldest first."""
    made: dict[int | None, list[Change]] = defaultdict(list)
    for step in ledger.steps:
        made[step.turn] += (change for change in step.changes if change.stands)
    return tuple(
        TakenBack(
            turn=each.turn,
            prompt=shorten(each.prompt, 200),
            whole=all(
                c.item in chosen and c.item not in in_part
                for c in made[each.turn]
                if _is_ordinary(c)
            ),
            steps=tuple({c.step: None for c in made[each.turn] if not c.reversible}),
        )
        for each in ledger.turns
        if any(change.item in chosen for change in made[each.turn])
    )[-_MOST_REQUESTS:]


def concerns(state: RollbackState) -> Callable[[Change], bool]:
    """Tells whether a reader of this selection could think that a change goes back with it."""
    chosen = [item for item in state.items if item.selected]
    all_of_it = all(item.selected for item in state.items if _is_ordinary(item))
    if all_of_it and len({item.step for item in chosen}) > 1:
        return lambda _: True
    return _near(chosen, (step for each in state.requests if each.whole for step in each.steps))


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


def _is_ordinary(change: Change) -> bool:
    return starts_ticked(change, _ANY)


def _near(chosen: Iterable[Item], other_steps: Iterable[int] = ()) -> Callable[[Change], bool]:
    """Made by one of the same steps, or about one of the same things."""
    steps, ids = set(other_steps), set()
    for item in chosen:
        steps.add(item.step)
        ids.add(item.id)
    return lambda change: (
        change.step in steps or not ids.isdisjoint((change.id, *change.depends_on))
    )


def _names(change: Change, ties: Callable[[Change], Ties]) -> set[str]:
    return {change.id, *ties(change).names}


def _why(change: Change, tried: WhyItRemains | None) -> WhyItRemains:
    if not change.reversible:
        return "manual" if change.reversibility == "manual" else "irreversible"
    if tried:
        return tried
    return "kept" if change.state == "kept" else "backup" if change.backup else "not selected"
