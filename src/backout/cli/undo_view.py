"""`undo` and `redo` on the terminal: the plan, and one key."""

import asyncio
import sys
import termios
import tty
from contextlib import suppress

from backout.cli import rollback_view
from backout.cli.common import print_json
from backout.cli.keyboard import CTRL_C, listening
from backout.cli.screen import BURST_SECONDS, is_interactive, line, paragraph
from backout.client.approver import inside
from backout.client.rollback import Rollback
from backout.model.rollback import RollbackState
from backout.model.text import quote
from backout.planning.undoing import Proposal, why_unticked
from backout.reports.proposals import (
    DATABASE_STAYS,
    DECIDE_FIRST,
    decision_lines,
    heading,
    left_lines,
)

_INTERRUPTED = 130


async def propose(
    task: str,
    proposal: Proposal,
    rollback: Rollback | None,
    again: str,
    *,
    by: str | None,
    key: str | None,
    no_wait: bool,
    as_json: bool,
) -> int:
    """`again` is the command that made the proposal, after `backout`. Returns the exit code."""
    verb = again.split()[0]
    state = await rollback.state() if rollback else RollbackState(task=task, phase="empty")
    if as_json:
        left = [{"item": c.item, "label": c.label, "why": why_unticked(c)} for c in proposal.left]
        about = {"title": proposal.title, "turns": proposal.turns, "remarks": proposal.remarks}
        if state.phase == "refused":
            return rollback_view.present(state, as_json)
        print_json(rollback_view.as_json(state) | about | {"unticked": left})
        return 0
    for text in heading(proposal):
        paragraph(text, "yellow" if text in proposal.remarks else "bold")
    left_alone = decision_lines if rollback is None and proposal.undecided else left_lines
    if rollback is None and not proposal.undecided:
        line(f"Nothing to {verb} in task {task}.")
        again = f"rollback --task {quote(task)}"
    for text in left_alone(proposal, f"backout {again}", "--item "):
        style = "bold red" if text.startswith((DATABASE_STAYS, DECIDE_FIRST)) else ""
        paragraph(text) if text.startswith(" ") else line(text, style=style)
    if rollback is None:
        return 0
    line()
    pressed = None
    if state.phase == "confirming" and is_interactive() and not (no_wait or inside()):
        rollback_view.print_plan(state, titled=True)
        pressed = await _key(
            f"\n{verb.title()} this? y confirms, any other key cancels: ", rollback
        )
        state = await _answer(rollback, state, pressed, by, key)
        state = await rollback_view.follow(rollback) if state.phase == "running" else state
    code = rollback_view.present(state, as_json, titled=True, fresh=pressed == b"y")
    if verb == "undo" and state.phase == "done" and code:
        paragraph('The next undo tries the rest again. To go past an item: "backout keep ITEM".')
    return _INTERRUPTED if pressed == CTRL_C and state.phase == "cancelled" else code


async def _answer(
    rollback: Rollback, state: RollbackState, pressed: bytes | None, by: str | None, key: str | None
) -> RollbackState:
    line("yes\n" if pressed == b"y" else "no\n" if pressed is not None else "")
    if not await rollback.is_waiting():
        line("It was answered from somewhere else.")
        return await rollback.state()
    if pressed != b"y" or not state.plan:
        return await rollback.cancel(by)
    return await rollback_view.confirm(rollback, state, by, key)


async def _key(question: str, rollback: Rollback) -> bytes | None:
    """All that comes in one burst, so that a paste is no `y`. None if it stops waiting."""
    before = termios.tcgetattr(sys.stdin)
    tty.setcbreak(sys.stdin, termios.TCSAFLUSH)  # It drops whatever was typed ahead.
    try:
        with listening() as pressed:
            print(question, end="", flush=True)
            return await _burst(pressed, rollback)
    finally:
        termios.tcsetattr(sys.stdin, termios.TCSAFLUSH, before)


async def _burst(pressed: asyncio.Queue[bytes], rollback: Rollback) -> bytes | None:
    while True:
        try:
            keys = await asyncio.wait_for(pressed.get(), 1)
            break
        except TimeoutError:
            if not await rollback.is_waiting():
                return None
    with suppress(TimeoutError):
        while more := await asyncio.wait_for(pressed.get(), BURST_SECONDS):
            keys += more
    return keys
