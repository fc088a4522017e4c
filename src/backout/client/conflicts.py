"""Reading a planned conflict from its home, and leaving there what settles it."""

from backout.compensations.files.merge import MAX_BYTES
from backout.compensations.files.sides import Sides
from backout.model.errors import BadInput, Refused
from backout.model.rollback import Item, RollbackState
from backout.model.text import one_line
from backout.planning.items import pack_items, without_hunks
from backout.store.blobs import reference
from backout.store.conflicts import Conflicts, Versions
from backout.store.store import Store


class PlannedConflict:
    def __init__(self, store: Store | None, state: RollbackState, name: str) -> None:
        if store is None or not store.tasks.has(state.task):
            raise Refused("A conflict holds a file's contents. Settle it on its worker's machine.")
        self.item, self._blobs = _item(state, name).item, store.blobs
        self._conflicts = Conflicts(store.blobs, state.task, state.key)

    def sides(self) -> Sides:
        found = self._conflicts.planned().get(self.item)
        if found is None:
            raise BadInput(f"The plan has changed. Select {self.item} again.")
        return Sides(found.path, *map(self._blobs.get, (found.before, found.after, found.now)))

    def offer(self, content: bytes, seen: Sides) -> None:
        if not isinstance(content, bytes) or len(content) > 2 * MAX_BYTES:
            raise BadInput(f"Settle it with bytes, and at most {2 * MAX_BYTES >> 20} MiB of them.")
        if line := seen.new_marker(content):
            raise BadInput(f"Line {line} is still a conflict marker. Settle it again without them.")
        refs = (reference([each]) for each in (seen.before, seen.after, seen.now))
        self._conflicts.offer(self.item, Versions(seen.path, *refs), content)


def selection_of(state: RollbackState) -> tuple[list[str], list[str], list[str]]:
    """The items, the forced ones and those that keep theirs, which give this plan again."""

    def names(items: list[Item]) -> list[str]:
        whole = pack_items(item.item for item in items if not item.leaves_hunks)
        return [*whole, *(name for item in items if item.leaves_hunks for name in item.names)]

    chosen = [item for item in state.items if item.selected]
    forced, keeping = [i for i in chosen if i.forced], [i for i in chosen if i.keeps_theirs]
    return names(chosen), names(forced), names(keeping)


def _item(state: RollbackState, name: str) -> Item:
    if state.phase not in ("selecting", "confirming"):
        raise Refused(
            f'{state.rollback} is already {state.phase}. Start another "backout rollback".'
        )
    (number,), shown = without_hunks([name.strip()]), one_line(name[:200])
    item = next((each for each in state.items if each.item == number and each.selected), None)
    if item is None or state.phase == "selecting":
        raise BadInput(f'"{shown}" is not a change in the plan. Select it first, as in 3.2.')
    if not item.can_settle:
        raise BadInput(
            f"{item.item} has no conflict among the lines of a text file, so there is nothing to "
            f'settle. See "backout show {state.rollback}".'
        )
    return item
