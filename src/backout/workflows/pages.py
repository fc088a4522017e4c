"""The Markdown that the Temporal web UI shows for a task and for a rollback."""

import json
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from backout.model.entries import Rejected
from backout.model.rollback import WAITING, Item, RollbackState
from backout.model.task import Progress
from backout.model.text import count, fenced, markdown, quote, safe_part, shorten
from backout.planning.selection import notable_first

MAX_ROWS = 40
_MAX_BYTES = 19_000
_OPTION = re.compile(r"(?<!\S)--[a-z-]*")


def task_page(task: str, progress: Progress) -> str:
    rows = {
        row.step: (row.step, row.summary, row.state, row.changes) for row in progress.recent
    } | {number: (number, start.summary, "running", 0) for number, start in progress.open.items()}
    blocks = [f"**{progress.state}**, {count(progress.next_step - 1, 'step')}"]
    for gate in list(progress.gates.values())[:5]:
        if gate.step in rows:
            rows[gate.step] = (*rows[gate.step][:2], "waiting", rows[gate.step][3])
        by = (progress.header and progress.header.owner) or "NAME"
        blocks += [
            f"Step {gate.step} waits for approval: {_shown(gate.reason)}",
            _signal("temporal workflow signal", task, "approve", {"step": gate.step, "by": by}),
        ]
    newest = [rows[number] for number in sorted(rows)][-MAX_ROWS:]
    blocks += [_table(("Step", "What", "State", "Changes"), newest), *_rejected(progress.rejected)]
    return shorten("\n\n".join(blocks), _MAX_BYTES)


def rollback_page(state: RollbackState) -> str:
    blocks = [f"**{state.phase}**: rollback of task {markdown(state.task)}", _shown(state.detail)]
    if state.confirmed_by:
        blocks.append(f"Confirmed by **{markdown(' and '.join(state.confirmed_by))}**")
    if state.phase in WAITING:
        blocks += _waiting(state)
    elif state.step:
        blocks += _report(state)
    page = "\n\n".join(filter(None, [*blocks, *_rejected(state.rejected)]))
    return shorten(page, _MAX_BYTES)


def report_lines(state: RollbackState) -> list[str]:
    """The report for the memo, which stays readable when no worker runs."""
    chosen = notable_first([item for item in state.items if item.selected], MAX_ROWS)
    return [
        shorten(safe_part(f"{each.item} {each.label}: {each.result}, {each.detail}"), 300)
        for each in chosen
    ]


def _waiting(state: RollbackState) -> list[str]:
    rollback, chosen = state.rollback or "", [item for item in state.items if item.selected]
    if state.plan is None:
        rows = [
            (i.item, "yes" if i.selected else "", i.label, i.reversibility) for i in state.items
        ]
        ticked = {"items": [item.item for item in chosen[:MAX_ROWS]], "force": []}
        return [
            "Choose what to undo:",
            _signal(state.signal_command, rollback, "select", ticked),
            _table(("#", "Ticked", "Change", "Undo is"), rows, len(rows) + state.omitted),
        ]
    confirm = {"plan": state.plan, "by": state.header.owner or "NAME"}
    plan = [(i.item, i.label, i.reverse, _remarks(i)) for i in notable_first(chosen, MAX_ROWS)]
    check = state.header.check_after_rollback
    return [
        "Nothing is undone until this plan is confirmed:",
        _signal(state.signal_command, rollback, "confirm", confirm),
        _table(("#", "Change", "Undo", "Notes"), plan, state.selected),
        f"Afterwards it runs: {_shown(check)}" if check else "",
        *(
            _shown(f"{access.target}: {access.problem or f'runs as {access.runs_as}'}")
            for access in state.targets
        ),
    ]


def _report(state: RollbackState) -> list[str]:
    chosen = [item for item in state.items if item.selected]
    shown = notable_first(chosen, MAX_ROWS)
    rows = [(item.item, item.label, item.result or "pending", item.detail) for item in shown]
    blocks = [_table(("#", "Item", "Result", "Detail"), rows, state.selected)]
    if state.check:
        blocks.append(f"Check after rollback: {_shown(state.check.text)}")
    unfinished = [item for item in chosen if item.result in ("failed", "in_doubt")]
    for item in [item for item in unfinished if item.manual_command][:10]:
        command = item.manual_command or ""
        if safe_part(command) == command:
            blocks += [f"To finish {item.item} by hand:", fenced(command)]
        else:
            where = f"The command that finishes {item.item} by hand is in the task's home:"
            blocks += [where, fenced(f"backout show {quote(state.rollback or '')}")]
    return blocks


def _shown(text: str) -> str:
    return markdown(safe_part(text))


def _remarks(item: Item) -> str:
    remarks = (item.reversibility, *item.notes, *item.forecast)
    return "; ".join(safe_part(each).rstrip(".") for each in remarks)


def _rejected(rejected: Sequence[Rejected]) -> list[str]:
    return [f"Rejected signal {_shown(f'{r.signal}: {r.reason}')}" for r in rejected[-3:]]


def _signal(command: str, workflow_id: str, name: str, value: object) -> str:
    lines = [
        command,
        f"-w {quote(workflow_id)} --name {name}",
        f"--input {quote(json.dumps(value))}",
    ]
    return fenced(" \\\n  ".join(lines))


def _table(heads: Sequence[str], rows: Sequence[Iterable[object]], total: int = 0) -> str:
    lines = [_line(tuple(heads)), "|" + " :-- |" * len(heads)]
    lines += [_line(tuple(map(str, row))) for row in rows[:MAX_ROWS]]
    more = total - min(len(rows), MAX_ROWS)
    return "\n".join(lines) + (f"\n\nand {more:,} more" if more > 0 else "")


@lru_cache(maxsize=1024)
def _line(row: tuple[str, ...]) -> str:
    """The page is drawn again for every step, and most of its rows stay as they were."""
    # The UI pads no cell, and outside code it prints two hyphens as a dash.
    cells = (
        _OPTION.sub(r"`\g<0>`", markdown(shorten(safe_part(cell), 240))) + "\N{NO-BREAK SPACE}" * 3
        for cell in row
    )
    return f"| {' | '.join(cells)} |"
