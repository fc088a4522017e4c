"""`/rollback` alone, or with a filter: what could be undone, and what waits for an answer."""

from backout.model.change import Change
from backout.model.ledger import Ledger
from backout.model.signals import Scope
from backout.model.text import command_line, count, one_line
from backout.planning.selection import candidates, starts_ticked

HELP = """\
/rollback last           plan the undo of the last request; repeat it to go back
/rollback to N           of request N and all after it
/rollback ITEM...        of steps or changes, such as 3, 3-7 or 3.2
/rollback redo           plan to bring back what was last undone
/rollback confirm CODE   carry out the plan; or: /rollback cancel
/rollback status         the plan again, the progress, or the report
/rollback approve STEP   answer a gate; or: /rollback deny STEP [REASON]
/rollback [TEXT]         list what can be undone""".splitlines()
_LISTED = 30


def offer(ledger: Ledger, wanted: str) -> list[str]:
    """It starts nothing."""
    scope = Scope(filter=wanted or None)
    lines = [
        f"Step {step.step} ({one_line(step.summary)}) waits: {step.gate.reason}\n"
        f"  /rollback approve {step.step}, or /rollback deny {step.step}"
        for step in ledger.steps
        if step.gate
    ]
    if not (offered := candidates(ledger, scope)):
        matching = f' that matches "{one_line(wanted)}"' if wanted else ""
        return [*lines, f"Backout has nothing to undo in this conversation{matching}."]
    rows, request = [], None
    for change in offered[:_LISTED]:
        turn = next(step.turn for step in ledger.steps if step.step == change.step)
        if turn and turn != request:
            rows.append(f"Request {turn}: {one_line(ledger.turns[turn - 1].prompt)}")
        request = turn
        rows.append(_row(change, scope))
    words = ["backout", "rollback", "--task", ledger.task]
    words += ["--", wanted] if wanted.startswith("-") else [wanted] if wanted else []
    return [
        *lines,
        f"Backout can offer {count(len(offered), 'change')}, newest first:",
        *rows,
        *([f"  and {len(offered) - _LISTED:,} more"] if offered[_LISTED:] else []),
        "",
        'Nothing is undone yet. Go on with "/rollback last", "/rollback ITEM..." or',
        '"/rollback help". Or choose in another terminal:',
        f"  {command_line(words)}",
    ]


def _row(change: Change, scope: Scope) -> str:
    marks = "".join(f"  [{mark}]" for mark in change.marks)
    tick = "x" if starts_ticked(change, scope) else " "
    return f"  [{tick}] {change.item}  {one_line(change.label)}{marks}"
