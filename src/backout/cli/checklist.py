"""Driving a rollback from a terminal: checklist, plan, confirmation, progress."""

import asyncio
from collections.abc import Coroutine
from itertools import groupby
from typing import Any, TypeVar

import questionary
from questionary import Choice
from questionary.prompts.common import InquirerControl

from backout.cli.ledger_view import marks
from backout.cli.rollback_view import follow, print_plan
from backout.cli.screen import line
from backout.client.rollback import Rollback
from backout.connection.ssh import AUTO
from backout.model.errors import Refused
from backout.model.rollback import Item, RollbackState
from backout.model.text import count, one_line

_Answer = TypeVar("_Answer")
_CANCEL = "cancel"
_LISTED_PER_STEP = 40


async def drive(
    rollback: Rollback,
    state: RollbackState,
    by: str | None,
    footnote: str = "",
    key: str | None = None,
) -> RollbackState:
    """Ctrl-C at any question cancels. Returns the final state, or one that awaits a reviewer."""
    try:
        state = await _ask(rollback, state, by, footnote, key)
    except _AnsweredElsewhere:
        line("It was answered from somewhere else.")
        state = await rollback.state()
    return await follow(rollback) if state.phase == "running" else state


class _AnsweredElsewhere(Exception):
    """A signal or a timeout ended the wait while a question was on the screen."""


async def _ask(
    rollback: Rollback, state: RollbackState, by: str | None, footnote: str, key: str | None
) -> RollbackState:
    choosing = state.phase == "selecting"
    while True:
        if choosing:
            names = await _unless_answered(rollback, _choose(state.items))
            if not names:
                return await rollback.cancel(by)
            forced = [item.item for item in state.items if item.forced and item.item in names]
            state = await rollback.select(names, forced)
        line()
        print_plan(state)
        line(f"{footnote}\n" if footnote else "")
        answer = await _unless_answered(rollback, _decide(state))
        if answer == "confirm" and state.plan:
            key = key or (AUTO if state.header.approvers else None)
            try:
                return await rollback.confirm(state.plan, by, key=key)
            except Refused as error:
                raise Refused(f'{error} See "backout show {rollback.id}".') from None
        if answer != "change":
            return await rollback.cancel(by)
        choosing = True


async def _unless_answered(rollback: Rollback, question: Coroutine[Any, Any, _Answer]) -> _Answer:
    async def stops_waiting() -> None:
        while await rollback.is_waiting():
            await asyncio.sleep(1)

    asking, watching = asyncio.create_task(question), asyncio.create_task(stops_waiting())
    done, pending = await asyncio.wait([asking, watching], return_when=asyncio.FIRST_COMPLETED)
    for task in pending:
        task.cancel()
    await asyncio.gather(*pending, return_exceptions=True)
    if asking in done:
        return asking.result()
    watching.result()
    raise _AnsweredElsewhere


async def _choose(items: list[Item]) -> list[str]:
    choices = [
        choice for _, step in groupby(items, lambda i: i.step) for choice in _choices(list(step))
    ]
    choices.append(Choice("Cancel: undo nothing", _CANCEL))
    question = questionary.checkbox(
        "Undo which changes?",
        choices,
        instruction="(arrows move, space ticks, enter shows the plan)",
    )
    picked = await question.ask_async(kbi_msg="") or []
    # Enter on the last row means cancel, whether or not it was ticked first.
    controls = question.application.layout.find_all_controls()
    pointed = [
        each.get_pointed_at().value for each in controls if isinstance(each, InquirerControl)
    ]
    return [] if _CANCEL in (*picked, *pointed) else list(picked)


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
