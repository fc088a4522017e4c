"""What a rollback offers, what starts ticked, and the digest that a confirmation is bound to."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

from backout.model.change import Change
from backout.model.errors import BadInput
from backout.model.ledger import Ledger, Step
from backout.model.rollback import Item
from backout.model.signals import Scope, Select
from backout.model.text import listed
from backout.planning.items import position, resolve, without_hunks
from backout.planning.paths import MOVE as MOVE
from backout.planning.paths import changes_at, is_path

FILE_FAMILIES = ("file", "git")


def is_of_files(change: Change) -> bool:
    return change.id.partition(":")[0] in FILE_FAMILIES


def matches(text: str | None, change: Change, step: Step) -> bool:
    """Whether a filter takes a change."""
    wanted = (text or "all").casefold()
    if wanted == "all":
        return True
    if wanted in ("files", "infra"):
        return is_of_files(change) == (wanted == "files")
    return any(wanted in field.casefold() for field in (change.id, change.label, step.summary))


def is_all(scope: Scope) -> bool:
    return (scope.filter or "").casefold() == "all"


def candidates(ledger: Ledger, scope: Scope) -> list[Change]:
    """The changes on offer, newest first. A rollback's own are offered only with no filter."""
    turns, text = _turns(ledger, scope), scope.filter or ""
    at_path = {c.item for c in changes_at(text, list(ledger.changes()))} if is_path(text) else ()
    found = [
        change
        for step in ledger.steps
        if turns is None or step.turn in turns
        if step.rollback is None or not scope.filter
        for change in step.changes
        if change.state != "undone"
        if change.item in at_path or matches(scope.filter, change, step)
    ]
    return found[::-1]


def starts_ticked(change: Change, scope: Scope) -> bool:
    if change.state != "applied" or change.undoes or change.backup:
        return False
    return is_all(scope) or (change.reversible and not change.doubtful)


def chosen_items(
    ledger: Ledger, scope: Scope, selection: Select
) -> tuple[set[str], set[str], set[str]]:
    """The selected items, the forced ones, and those that keep theirs. Either of those selects."""
    every = list(ledger.changes())
    own = [change for change in every if change.undoes and change.state != "undone"]
    offered = [*candidates(ledger, scope), *own]
    items, forced, keeping = (
        resolve(without_hunks(names), offered, every)
        for names in (selection.items, selection.force, selection.keep_theirs)
    )
    if both := sorted(forced & keeping, key=position):
        raise BadInput(f"Choose either force or keeping theirs for {listed(both)}, not both.")
    return items | forced | keeping, forced, keeping


def dependents(changes: Iterable[Change], selected: set[str]) -> dict[str, list[str]]:
    """For each selected item, the later changes that stay and touch or need the same thing."""
    staying: dict[str, list[str]] = defaultdict(list)
    found = {}
    for change in sorted(changes, key=lambda each: each.position, reverse=True):
        if change.item in selected:
            # What others wrote to a database during a step is a later change of the same step.
            beside = f"{change.step}." if change.kind.endswith(":database") else " "
            later = (
                each for each in reversed(staying.get(change.id, ())) if not each.startswith(beside)
            )
            if nearest := list(islice(later, 10)):
                found[change.item] = nearest
        elif change.stands:
            for needed in (change.id, *change.depends_on):
                staying[needed].append(change.item)
    return found


def moves_since(changes: Sequence[Change], selected: set[str]) -> dict[str, tuple[str, ...]]:
    """For each selected item, the later moves of its file, or of a folder around that."""
    moves: dict[str, list[Change]] = defaultdict(list)
    for change in changes:
        if change.kind == MOVE and change.state != "undone" and change.depends_on:
            moves[change.depends_on[0]].append(change)

    found: dict[str, tuple[str, ...]] = {}
    for change in (each for each in changes if moves and each.item in selected and each.reversible):
        ends = [change.id, *change.depends_on[:1]] if change.kind == MOVE else [change.id]
        places = [end[:cut] for end in ends for cut, letter in enumerate(end) if letter == "/"]
        later = tuple(
            move.item
            for place in dict.fromkeys([*places, *([] if change.effect == "delete" else ends[:1])])
            for move in moves.get(place, ())
            if move.position > change.position
            # A move and its undo cancel out, for whatever came before both.
            if not move.undoes or position(move.undoes) < change.position
        )
        found |= {change.item: later} if later else {}
    return found


def with_parts(items: Sequence[Item], changes: Iterable[Change]) -> list[Item]:
    """Each with the standing undos that took back some of its rows, and no other change's."""
    parts = [c for c in changes if c.kept_theirs and c.state != "undone" and not c.doubtful]

    def with_own(item: Item) -> Item:
        members = {item.item, *item.chain}
        own = tuple(each.item for each in parts if members >= {each.undoes, *each.also_undoes})
        return item.model_copy(update={"parts": own}) if own else item

    return [*map(with_own, items)] if parts else list(items)


def notable_first(items: Sequence[Item], limit: int) -> list[Item]:
    """As many as fit, in the order of undoing. The forced and the troubled are cut last."""
    shown = {item.item for item in sorted(items, key=lambda item: -item.urgency)[:limit]}
    return sorted((item for item in items if item.item in shown), key=lambda item: item.place)


def digest(
    rollback: str, selected: Sequence[str], forced: set[str], binds: Mapping[str, str]
) -> str:
    """Of the JSON `[rollback, [[item, forced, binds], ...]]`, which is never all in memory."""
    found = hashlib.sha256(f"[{json.dumps(rollback)}, [".encode())
    for place, item in enumerate(selected):
        row = json.dumps([item, item in forced, binds.get(item, "")])
        found.update(f"{', ' if place else ''}{row}".encode())
    found.update(b"]]")
    return found.hexdigest()[:16]


def last_turn(ledger: Ledger) -> int:
    """The last that changed anything."""
    changed = [step.turn for step in ledger.steps if step.turn and step.changes]
    return max(changed, default=len(ledger.turns))


def _turns(ledger: Ledger, scope: Scope) -> set[int] | None:
    if scope.turn is None:
        return None
    named = str(last_turn(ledger) if scope.turn == "last" else scope.turn).split("-")
    ends = sorted(int(each or 0) for each in named)
    if ends[0] < 1 or ends[-1] > len(ledger.turns):
        raise BadInput(f'Task {ledger.task} has no turn "{scope.turn}". See "backout log".')
    return set(range(ends[0], ends[-1] + 1))
