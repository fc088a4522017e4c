"""Driving a rollback from a terminal: checklist, plan, confirmation, progress."""

from itertools import groupby

import questionary
from questionary import Choice

from backout.cli.ledger_view import marks
from backout.cli.rollback_view import follow, print_plan
from backout.cli.screen import line
from backout.client.rollback import Rollback
from backout.model.errors import Refused
from backout.model.rollback import WAITING, Item, RollbackState
from backout.model.text import count, one_line

_CANCEL = "cancel"
_LISTED_PER_STEP = 40


async def drive(rollback: Rollback, state: RollbackState, by: str | None) -> RollbackState:
    """Ctrl-C at any question cancels. Returns the final state, or one that awaits a reviewer."""
    choosing = state.phase == "selecting"
    while state.phase in WAITING:
        if choosing:
            names = await _choose(state.items)
            if not names:
                return await rollback.cancel(by)
            forced = [item.item for item in state.items if item.forced and item.item in names]
            state = await rollback.select(names, forced)
            if state.phase != "confirming":
                break
        line()
        print_plan(state)
        line()
        answer = await _decide(state)
        if answer == "confirm" and state.plan:
            try:
                state = await rollback.confirm(state.plan, by)
            except Refused as error:
                raise Refused(f'{error} It still waits: "backout show {rollback.id}".') from None
            return state if state.phase in WAITING else await follow(rollback)
        if answer != "change":
            return await rollback.cancel(by)
        choosing = True
    return state


async def _choose(items: list[Item]) -> list[str]:
    choices = [
        choice for _, step in groupby(items, lambda i: i.step) for choice in _choices(list(step))
    ]
    choices.append(Choice("Cancel: undo nothing", _CANCEL))
    picked = await questionary.checkbox(
        "Undo which changes?",
        choices,
        instruction="(arrows move, space ticks, enter shows the plan)",
    ).ask_async(kbi_msg="")
    return [] if not picked or _CANCEL in picked else list(picked)


def _choices(items: list[Item]) -> list[Choice]:
    """One step's rows. What cannot be undone is shown, and cannot be ticked."""
    undoable = [item for item in items if item.reversible]
    rows = []
    if len(undoable) > _LISTED_PER_STEP:
        step, ticked = str(items[0].step), all(item.selected for item in undoable)
        title = f"{step:<6} all {len(undoable):,} of its changes, such as {undoable[0].label}"
        rows.append(Choice(one_line(title), step, checked=ticked))
        items = [item for item in items if not item.reversible]
    for item in items:
        title = one_line(f"{item.item:<6} {item.label}")
        if item.reversible:
            flags = "".join(f" [{mark}]" for mark in marks(item))
            rows.append(Choice(title + flags, item.item, checked=item.selected))
        else:
            rows.append(Choice(title, item.item, disabled=f"{item.reversibility}: {item.reverse}"))
    return rows


async def _decide(state: RollbackState) -> str | None:
    """It starts on no, so that a stray Enter undoes nothing."""
    answer: str | None = await questionary.select(
        "Carry out this plan?",
        [
            Choice("No, cancel", _CANCEL),
            Choice(f"Yes, undo {count(state.selected, 'item')}", "confirm"),
            Choice("Change the selection", "change"),
        ],
        instruction="(arrows move, enter answers)",
    ).ask_async(kbi_msg="")
    return answer
