"""Which items are undone together, and when those that were put off are tried again."""

from collections.abc import Iterator, Sequence
from itertools import takewhile

from backout.compensations.registry import compensation_for
from backout.engine.rollback.context import BATCH
from backout.model.errors import BackoutError
from backout.model.rollback import Cursor, Item
from backout.model.text import count
from backout.planning.selection import MOVE
from backout.store.rollbacks import RollbackTable, Undo

_LONGEST_PAUSE = 15
_LARGEST_BUNDLE = 1000


def pause_before(attempt: int) -> float:
    """The seconds before a pass over the items that were put off."""
    return min(1 << min(attempt - 2, 10), _LONGEST_PAUSE) if attempt > 1 else 0


def seconds_tried(first_attempt: int, attempt: int) -> float:
    return sum(map(pause_before, range(first_attempt + 1, attempt + 1)))


def next_batch(rollbacks: RollbackTable, key: str, attempt: int, position: int) -> list[Undo]:
    due = rollbacks.due(key, attempt, position, BATCH)
    if not due:
        return []
    head = due[0].item
    if head.bundle:
        # Files between two applies do not matter to a bundle, and must not split it.
        due = rollbacks.due(key, attempt, position, _LARGEST_BUNDLE)
        return list(takewhile(lambda u: u.item.bundle == head.bundle or _is_batched(u.item), due))
    if _is_batched(head):
        return list(takewhile(lambda undo: _is_batched(undo.item), due))
    return [due[0], *takewhile(lambda undo: undo.item.undone_with, due[1:])]


def next_cursor(rollbacks: RollbackTable, key: str, attempt: int, position: int) -> Cursor | None:
    """Where the next batch starts, going round again for the items that were put off."""
    pause = 0.0
    if not (due := next_batch(rollbacks, key, attempt, position)):
        attempt += 1
        due, pause = next_batch(rollbacks, key, attempt, 0), pause_before(attempt)
    if not due:
        return None
    first, last = due[0].item, due[-1].item
    what = f"{first.item}: {first.reverse}"
    if len(due) > 1:
        what = f"{count(len(due), 'item')}, {first.item} back to {last.item}"
    summary = f"Undo {what}"
    return Cursor(key=key, attempt=attempt, position=due[0].position, summary=summary, pause=pause)


def groups(undos: Sequence[Undo]) -> Iterator[list[Undo]]:
    """Two changes to one thing are in different groups, so a crash leaves at most one unclear.

    A move is alone in its group, since it changes where the others would be read back.
    """
    group: dict[str, Undo] = {}
    last: Item | None = None
    for undo in sorted(undos, key=lambda undo: not undo.item.bundle):
        item = undo.item
        if last and (
            item.id in group or MOVE in (item.kind, last.kind) or item.bundle != last.bundle
        ):
            yield list(group.values())
            group = {}
        group[item.id], last = undo, item
    if group:
        yield list(group.values())


def _is_batched(item: Item) -> bool:
    try:
        return bool(not item.reversible or item.undone_with) or compensation_for(item.kind).batched
    except (BackoutError, ImportError):
        return True
