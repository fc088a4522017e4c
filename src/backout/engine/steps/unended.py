"""A hook's steps whose end has not been reported. No hook tells Esc from a command that runs on.

A rollback looks at what such a step has changed so far, and leaves it open until a person confirms
the undo of some of that.
"""

import os
import re
from contextlib import suppress

import psutil

from backout.engine.steps.closing import Closing
from backout.local.hook_state import CONVERSATION_VARIABLE
from backout.model.change import Change, Described, Finding
from backout.model.ledger import Ledger
from backout.model.order import Ending
from backout.store.store import Store
from backout.store.tickets import Ticket

_SHELLS = ("sh", "bash", "dash", "zsh", "fish")
_START_TIME_SECONDS = 1
"""How far off the system's start time of a process may be."""


def idle_steps(store: Store, task: str) -> list[Ticket]:
    """Those of which nothing is seen to run: interrupted, or waiting at a permission prompt."""
    return [
        ticket
        for ticket in store.tickets.open(task)
        if ticket.claimed and ticket.order.loose
        if not (store.calls.outermost(ticket.id) or running_command(ticket))
    ]


def running_command(ticket: Ticket) -> int | None:
    """The id of a process that the agent seems to have started for the step."""
    if not (ticket.order.command and ticket.claimed):
        return None
    command, conversation = letters(ticket.order.command), ticket.order.task.partition(".")[0]
    for pid in psutil.pids():
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            if process.create_time() < ticket.claimed - _START_TIME_SECONDS:
                continue
            words = process.cmdline()
            line, is_shell = (
                letters(" ".join(words)),
                words and os.path.basename(words[0]) in _SHELLS,
            )
            if (command and (line == command or (is_shell and command in line))) or (
                process.environ().get(CONVERSATION_VARIABLE) == conversation
            ):
                return pid
    return None


def add_changes_so_far(ledger: Ledger, store: Store, closing: Closing) -> dict[str, Finding]:
    """Give this copy of the ledger its idle steps' changes, as closing them would number them."""
    steps, unrecorded = {step.step: step for step in ledger.steps}, {}
    for ticket in idle_steps(store, ledger.task):
        if not (ticket.start and (step := steps.get(ticket.start.step))):
            continue
        listed, captured = closing.findings(ticket, (), Ending(), unended=True)
        first = store.changes.count(ledger.task, step.step) + len(listed) + 1
        for number, (finding, _) in enumerate(captured, first):
            fields = {name: getattr(finding, name) for name in Described.model_fields}
            step.changes.append(Change(item=f"{step.step}.{number}", doubtful=True, **fields))
            unrecorded[step.changes[-1].item] = finding
    return unrecorded


def letters(text: str) -> str:
    """What is left of a command however it was quoted."""
    return re.sub(r"\W+", "", text)
