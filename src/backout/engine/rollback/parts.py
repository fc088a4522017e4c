"""Which hunks of each selected change a plan takes out."""

from collections.abc import Collection

from backout.compensations.files.hunks import Edit, Indivisible
from backout.engine.rollback.context import UndoContext
from backout.model.change import Hunks
from backout.model.errors import BadInput
from backout.model.rollback import Item
from backout.model.text import count


def with_hunks(item: Item, named: Collection[int], context: UndoContext) -> Item:
    """With none `named`, all that still stand."""
    if not item.selected or not (named or item.undone_hunks):
        return item
    gone = item.undone_hunks.numbers if item.undone_hunks else ()
    total = item.undone_hunks.total if item.undone_hunks else _total(item, context)
    for number in sorted(named):
        name = f'"{item.item}@{number}"'
        if not 1 <= number <= total:
            has = f"{item.item} has {count(total, 'hunk')}"
            raise BadInput(f'{name} is no hunk: {has}. See "backout diff {item.item}".')
        if number in gone:
            raise BadInput(f'{name} is already undone. See "backout log".')
    going = tuple(sorted(named or set(range(1, total + 1)).difference(gone)))
    if len(going) == total:
        return item
    return item.model_copy(update={"hunks": Hunks(numbers=going, total=total)})


def _total(item: Item, context: UndoContext) -> int:
    try:
        if item.undoes:
            raise Indivisible("it is a rollback's own change")
        return len(Edit.of(context.finding(item), context.store.blobs).hunks)
    except Indivisible as why:
        raise BadInput(f"{item.item} has no hunks, since {why}. Select it whole.") from None
