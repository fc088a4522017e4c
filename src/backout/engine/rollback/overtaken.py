"""What became of a plan's items between the plan and its confirmation."""

from backout.engine.rollback.results import end_chain
from backout.model.ledger import Ledger
from backout.store.rollbacks import RollbackRecord
from backout.store.store import Store


def skip_the_overtaken(store: Store, record: RollbackRecord, ledger: Ledger) -> None:
    """An item may have been kept, or undone by another rollback, since the plan was made."""
    changes, rollbacks = {c.item: c for c in ledger.changes()}, store.rollbacks
    ended = {}
    for undo in (each for each in rollbacks.selected(record.key) if not each.item.result):
        now, lead = changes.get(undo.item.item, undo.item), undo.item.undone_with
        if now.settles != undo.item.settles and now.id == undo.item.id:
            why = "its database was compared after the plan was made. Roll back again"
            ended[now.item] = {"result": "skipped", "detail": why}
        elif now.id != undo.item.id:
            why = "its step went on after the plan was made. Roll back again for a new plan"
            ended[lead or now.item] = {"result": "failed", "detail": why}
        elif now.undone_hunks != undo.item.undone_hunks and now.state != "undone":
            why = "a hunk of it was undone or redone after the plan was made. Roll back again"
            ended[now.item] = {"result": "failed", "detail": why}
        elif any(changes[part].state == "undone" for part in undo.item.parts):
            why = "some of its rows were redone after the plan was made. Roll back again"
            ended[lead or now.item] = {"result": "failed", "detail": why}
        elif now.state in ("applied", undo.item.state):
            continue
        elif lead or undo.item.chain:
            why = f"{now.item} was {now.state} after the plan was made. Roll back again"
            ended[lead or now.item] = {"result": "failed", "detail": why}
        else:
            why = f"it was {now.state} after the plan was made"
            ended[now.item] = {"result": "skipped", "detail": why}
    with store.database.transaction():
        for undo in rollbacks.selected(record.key) if ended else ():
            if undo.item.item in ended and not undo.item.result:
                update = ended[undo.item.item] | {"manual_command": None}
                end_chain(rollbacks, record.key, undo, undo.item.model_copy(update=update), 1)
