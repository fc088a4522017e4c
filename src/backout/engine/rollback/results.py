"""Writes down how undos ended, and sums a rollback up for its task."""

from collections import Counter
from typing import Any

from backout.compensations.files.drafts import discard_drafts
from backout.model.change import Hunks
from backout.model.rollback import Item
from backout.store.rollbacks import RollbackTable, Undo
from backout.store.store import Store


def end_chain(
    rollbacks: RollbackTable, key: str, undo: Undo, item: Item, number: int
) -> dict[int, Item]:
    """Write down how an item ended, and with it those that it stands for."""
    ended = {undo.position: item}
    rollbacks.end(key, undo, item, number)
    shared = {
        name: getattr(item, name)
        for name in ("result", "held", "unreachable", "cancelled", "left_alone")
    }
    shared["detail"] = f"{'with' if item.result == 'ok' else 'see'} {item.item}" * bool(item.result)
    for other in rollbacks.about(key, item.id) if item.chain else ():
        if other.item.undone_with == item.item:
            ended[other.position] = other.item.model_copy(update=shared)
            rollbacks.end(key, other, ended[other.position], number)
    return ended


def tally(rollbacks: RollbackTable, key: str) -> tuple[int, Counter[str]]:
    """How many items are selected, and the counts of its report."""
    counts, more = Counter[str](), Counter[str]()
    for item in (undo.item for undo in rollbacks.selected(key)):
        counts[item.result or "skipped"] += 1
        more.update(name for name in ("unreachable", "held", "cancelled") if getattr(item, name))
    return counts.total(), counts + more


def undone_by(
    store: Store, key: str, step: int
) -> tuple[set[str], dict[str, Hunks], set[str], str]:
    """The items that a rollback undid, the hunks that it took out of others, the items that it
    left alone, and a sentence on it. One that was cut off may have done more."""
    record = store.rollbacks.get(key)
    for undo in store.rollbacks.interrupted(key):
        discard_drafts(undo.redo or ())
        store.changes.add(
            record.request.task, step, undo.redo or (), **redo_marks(undo.item, doubtful=True)
        )
    results: Counter[str] = Counter()
    undone, hunks, left = set[str](), dict[str, Hunks](), set[str]()
    for item in (undo.item for undo in store.rollbacks.selected(key)):
        results[item.result or "not reached"] += 1
        if item.result == "ok" and item.hunks and item.leaves_hunks:
            hunks[item.item] = item.hunks
        elif item.result == "ok":
            undone.add(item.item)
        if item.left_alone:
            left.add(item.item)
    sentence = ", ".join(f"{number:,} {result}" for result, number in results.most_common())
    return undone, hunks, left, sentence


def redo_marks(item: Item, *, doubtful: bool) -> dict[str, Any]:
    """Of the changes that its undo made."""
    others = tuple(each for each in item.chain if each != item.item)
    undid = {"undoes": item.item, "also_undoes": others, "undid_hunks": item.hunks}
    part = {"undid_part": bool(item.left), "kept_theirs": bool(item.left) and not item.forced}
    return undid | part | {"doubtful": doubtful}
