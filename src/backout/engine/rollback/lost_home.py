"""The rollback of a task that this home does not know. It lists what history holds, and no more."""

from backout.connection.history import read_ledger
from backout.engine.runtime import Runtime
from backout.model.change import Change
from backout.model.rollback import PHASE_ATTRIBUTE, Discovery, Item, ItemList, RollbackRequest
from backout.model.text import count, listed
from backout.planning.safe.words import LEFT_OUT
from backout.planning.selection import candidates
from backout.store.rollbacks import SHEET_BYTES, SHEET_ITEMS


async def list_from_history(runtime: Runtime, request: RollbackRequest) -> Discovery:
    """History could be forged, and has no before-states, so nothing is undone from it."""
    ledger = await read_ledger(runtime.link, request.task)
    changes, items, size = candidates(ledger, request), [], 0
    for item in map(_by_hand, changes[:SHEET_ITEMS]):
        if (size := size + len(item.model_dump_json())) > SHEET_BYTES:
            break
        items.append(item)
    refusal = (
        f"this worker's home has no record of task {request.task}, so it can undo nothing. The "
        "changes that history holds are listed, to undo by hand. Their commands check nothing, "
        "so look at each thing first. Set store.url to keep a home from being lost"
    )
    if unlisted := sum(step.omitted for step in ledger.steps):
        refusal += f". Only the lost home listed {count(unlisted, 'more change')}"
    unended = [step for step in ledger.steps if step.state in ("running", "in_doubt")]
    if steps := [f"step {step.step}" for step in unended]:
        refusal += f". More may have been changed by {listed(steps, 20)}"
    sheet = ItemList(items=tuple(items), omitted=len(changes) - len(items))
    return Discovery(sheet=sheet, refusal=refusal, searchable=PHASE_ATTRIBUTE in runtime.attributes)


def _by_hand(change: Change) -> Item:
    command, detail = change.manual_command or "", ""
    if "backout cat " in command or (not command and change.effect in ("update", "delete")):
        command, detail = "", "what was there before was saved only in the lost home"
    elif LEFT_OUT in command:
        detail = f"history leaves out what stands for {LEFT_OUT} in its command"
    fields = vars(change) | {"manual_command": command or None}
    return Item(**fields, result="skipped", detail=detail)
