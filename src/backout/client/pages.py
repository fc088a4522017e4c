"""What a task's home answers page by page, for a client that reaches it only through Temporal."""

from backout.connection import messages
from backout.connection.endpoint import Link
from backout.model.audit import Diffed, DiffsPage, DiffsWanted, ItemsPage, ItemsWanted
from backout.model.checked import checked
from backout.model.errors import BadInput, Refused
from backout.model.rollback import Item, RollbackState


async def remote_diffs(link: Link, task: str, items: list[str]) -> list[Diffed]:
    found: list[Diffed] = []
    wanted: DiffsWanted | None = checked(DiffsWanted, {"items": items})
    while wanted:
        page = await messages.query(link, task, DiffsPage, "diff", wanted)
        if page.refusal:
            raise (BadInput if page.bad_input else Refused)(page.refusal)
        for change in page.changes:
            begun = found.pop().diff if found and found[-1].item == change.item else ""
            found.append(change.model_copy(update={"diff": begun + change.diff}))
        wanted = page.next
    return found


async def remote_items(link: Link, rollback: str, state: RollbackState) -> list[Item]:
    """All the items of that state's plan, or none if the home has moved on from it."""
    found: list[Item] = []
    wanted: ItemsWanted | None = ItemsWanted()
    while wanted:
        page = await messages.query(link, rollback, ItemsPage, "items", wanted)
        if page.refusal or (page.items and page.plan != state.plan):
            return []
        found += page.items
        wanted = page.next
    return sorted(found, key=lambda item: item.position, reverse=True)
