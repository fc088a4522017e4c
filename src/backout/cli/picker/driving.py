"""Driving a rollback from a terminal: the picker, and what has to happen outside it."""

import sys
import termios

from backout.cli.picker.app import Ending, Picker, stop
from backout.cli.rollback_view import confirm, follow, print_plan
from backout.cli.screen import line
from backout.client.rollback import Rollback
from backout.client.signing import chosen_key
from backout.model.rollback import RollbackState


async def drive(
    rollback: Rollback,
    state: RollbackState,
    by: str | None,
    key: str | None = None,
    *,
    footnote: str = "",
    remark: str = "",
    ticked: bool = True,
) -> RollbackState:
    """Returns the final state, or one that awaits a reviewer.

    `remark` is shown first, and `footnote` under the plan. Without `ticked`, a choice starts with
    nothing ticked.
    """
    signs = bool(chosen_key(key) or state.header.approvers)
    picker = Picker(
        rollback, state, by, footnote=footnote, remark=remark, signs=signs, ticked=ticked
    )
    ending = await _run(picker)
    if ending == "sign":
        print_plan(picker.state)
        picker = Picker(rollback, await confirm(rollback, picker.state, by, key), by)
        ending = await _run(picker) if picker.state.phase == "running" else "over"
    state = picker.state
    if ending == "elsewhere":
        line("It was answered from somewhere else.")
        state = await rollback.state()
    elif ending == "cancel" and state.phase != "done":
        state = await stop(rollback, by)
    return await follow(rollback) if state.phase == "running" else state


async def _run(picker: Picker) -> Ending:
    termios.tcflush(sys.stdin, termios.TCIFLUSH)  # What was typed before is no answer.
    ending = await picker.run_async()
    if isinstance(ending, Exception):
        raise ending
    return ending or "cancel"
