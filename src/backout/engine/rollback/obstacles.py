"""What stands in the way of an undo when its turn comes: other items, and live things."""

from collections.abc import Sequence

from backout.engine.rollback.arranging import MOST_REASONS
from backout.engine.rollback.context import UndoContext, held_back, hold_behind
from backout.model.errors import BackoutError, DependencyError, LeftForNow, TargetUnavailable
from backout.model.rollback import Item
from backout.model.text import listed
from backout.planning.holds import may_be_a_copy
from backout.planning.selection import is_of_files
from backout.store.rollbacks import Undo

_LETTING_GO_SECONDS = 60


class Waiting(BackoutError):
    """An item that goes before this one has been put off."""


class StillUsed(DependencyError):
    """A live thing names it. One that this rollback changed may take a while to let go."""


class Obstacles:
    """For one group of undos."""

    def __init__(
        self, context: UndoContext, key: str, group: Sequence[Undo], undone: set[str]
    ) -> None:
        """`undone` has the moves that went back, if any item of the group is `behind` one."""
        self._context, self._key, self._table = context, key, context.store.rollbacks
        self._group, self._undone = {undo.item.item for undo in group}, undone
        follows = any(undo.item.after for undo in group)
        self._not_undone = self._table.not_undone(key, group[-1].position) if follows else {}

    def among_items(self, undo: Undo) -> BackoutError | None:
        """Raise if it cannot go now. Returns what stops it only if anything is left to undo."""
        item = undo.item
        if newer := self._table.newer_unfinished(self._key, undo, undo.position):
            if newer.result is None:
                raise Waiting(newer.item)
            if newer.unreachable:
                raise TargetUnavailable(newer.detail)
            behind = LeftForNow(f"{newer.item}, a newer change to the same thing, was not undone")
            if newer.reversible or item.effect != "create" or is_of_files(item):
                raise behind
            return behind  # That may have deleted the thing.
        hold_behind(item, [move for move in item.behind if move not in self._undone])
        # A bundle's one operation sees to the order of its members.
        first = [each for each in item.after if not (item.bundle and each in self._group)]
        users = [self._not_undone[each] for each in first if each in self._not_undone]
        if is_of_files(item) and not may_be_a_copy(item):
            users = [each for each in users if not each.only_rows_left]
        if pending := next((each for each in users if each.result is None), None):
            raise Waiting(pending.item)
        staying = [f"{each.item} ({each.label}) was not undone, and needs it" for each in users]
        return held_back(item, item.held_by or staying[:MOST_REASONS])

    def among_live_things(self, item: Item) -> None:
        """Raise if one uses it, or the thing that it is a part of, which will then stay."""
        if is_of_files(item):
            return
        self._refuse(self._users(item), "it")
        for owner_id in () if item.forced else item.part_of:
            for owner in self._selected(owner_id):
                if owner.effect == "create" and not (owner.result or owner.undone_with):
                    users = self._users(owner)
                    # Those whose undo is still to come were ordered by the plan.
                    staying = {
                        user: title
                        for user, title in users.items()
                        if all(each.result for each in self._selected(user))
                    }
                    self._refuse(staying, f"what {owner.item} made, to which it belongs")

    def _users(self, item: Item) -> dict[str, str]:
        """Force covers those that the plan showed."""
        users = self._context.subject(item).users()
        return {id: title for id, title in users.items() if not (item.forced and id in item.users)}

    def _refuse(self, users: dict[str, str], what: str) -> None:
        if users:
            said = f"{listed(users.values())} {'uses' if len(users) == 1 else 'use'} {what}"
            raise StillUsed(said, _LETTING_GO_SECONDS * all(map(self._selected, users)))

    def _selected(self, change_id: str) -> list[Item]:
        items = [undo.item for undo in self._table.about(self._key, change_id)]
        self._context.know(items)
        return items
