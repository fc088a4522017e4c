"""The items of a plan by the thing that they are about, and what the undo does to each thing."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from backout.model.rollback import Item
from backout.planning.selection import MOVE

Fate = Literal["delete", "recreate", "change", "nothing"]
_FATES: dict[str, Fate] = {"create": "delete", "delete": "recreate", "none": "nothing"}


class Thing(NamedTuple):
    fate: Fate
    lead: Item
    """The item whose undo says best what becomes of it."""
    items: Sequence[Item]
    """In the order of undoing."""

    @property
    def urgency(self) -> int:
        return max(item.urgency for item in self.items)

    @property
    def fold(self) -> str:
        """The row that it is folded into. What the plan warns of keeps a row of its own."""
        acting = [item for item in self.items if not item.undone_with]
        warned = any(i.forced or i.trouble or (i.forecast and not i.chain) for i in acting)
        return "" if warned or len({item.fold for item in acting}) > 1 else self.lead.fold


def things(items: Iterable[Item]) -> list[Thing]:
    """In the order of undoing. A move counts apart from what was done to the moved file."""
    found: dict[str, list[Item]] = defaultdict(list)
    for item in sorted(items, key=lambda each: each.place):
        found[item.item if item.kind == MOVE else item.id].append(item)
    return [_thing(each) for each in found.values()]


def _thing(items: list[Item]) -> Thing:
    acting = [item for item in items if not item.undone_with and _fate(item) != "nothing"]
    if not acting:
        return Thing("nothing", next((i for i in items if not i.undone_with), items[0]), items)
    first, last = acting[0], acting[-1]
    # A file that goes and comes back is only changed. Anything else loses its data on the way.
    if last.kind == "file" and not any(item.trouble for item in items):
        if _fate(last) == "delete":
            return Thing("nothing" if _fate(first) == "recreate" else "delete", last, items)
    elif deleting := [item for item in acting if _fate(item) == "delete"]:
        return Thing("delete", deleting[-1], items)
    if _fate(first) == "recreate":
        return Thing("recreate", first, items)
    return Thing("change", last, items)


def _fate(item: Item) -> Fate:
    if item.result == "ok" and item.detail.startswith("already "):
        return "nothing"
    if item.settled and item.effect == "create" and item.net_effect != "none":
        return "change"
    # What the plan found done may have needed its undo after all.
    stale = item.net_effect == "none" and item.result and item.detail != item.reverse
    return _FATES.get(item.effect if stale else item.net_effect or item.effect, "change")
