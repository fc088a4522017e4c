"""What the model is told: the news of a rollback, and what a command destroyed."""

from backout.compensations.files.names import folders_above
from backout.compensations.files.repository import REPOSITORY
from backout.model.change import OUTSIDE
from backout.model.text import count, listed
from backout.planning.items import position, unpack_items
from backout.store.store import Store

_LISTED = 30


def undone_since(store: Store, task: str, step: int) -> tuple[str, int]:
    """What the rollbacks after that step undid, and the step up to which that is now told."""
    items: set[str] = set()
    partly: set[str] = set()
    for number in store.tickets.numbers(task):
        ticket = store.tickets.at(task, number) if number > step else None
        if ticket and ticket.order.rollback:
            if ticket.result is None:
                break
            items.update(unpack_items(ticket.result.undone))
            partly.update(ticket.result.undone_hunks)
            for own in store.changes.of_step(task, number):
                partly.update(
                    (own.undoes, *own.also_undoes) if own.undoes and own.undid_part else ()
                )
        step = max(step, number)
    items, partly = items | partly, partly - items
    if not items:
        return "", step
    steps = sorted({position(item)[0] for item in items})
    changes = [c for n in steps for c in store.changes.of_step(task, n) if c.item in items]
    lines = (
        f"- {change.label}"
        + (" (an earlier undo, so that work is back)" if change.undoes else "")
        + f" (only some of its {'hunks' if change.kind == 'file' else 'rows'})"
        * (change.item in partly)
        for change in changes
    )
    shown = listed(lines, _LISTED, "\n")
    return (
        f"Since your last turn the user undid {count(len(changes), 'change')} with Backout.\n"
        "These earlier changes no longer hold:\n"
        f"{shown}\n"
        "Read these again before you rely on them, and do not redo them unless you are asked to."
    ), step


def destroyed(store: Store, task: str, step: int) -> str:
    """One line on what a command destroyed outside the workspace or in git's records."""
    changes = [
        change
        for change in store.changes.of_step(task, step)
        if change.effect != "create" and not change.label.startswith("created ")
        if OUTSIDE in change.notes or change.kind.startswith(("git:", REPOSITORY))
        if change.kind != "git:index"
    ]
    gone = {change.id for change in changes if change.label.startswith("deleted ")}
    tops = [change.label for change in changes if gone.isdisjoint(folders_above(change.id))]
    if not tops:
        return ""
    whole = all(change.reversible for change in changes)
    return (
        f"Backout: step {step} {listed(tops, 3, '; ')} ({count(len(changes), 'change')} outside "
        "the workspace or in git's records). If you did not mean that, tell the user: "
        f'"backout rollback --item {step}" brings back {"all" if whole else "only some"} of it.'
    )
