"""A rollback on the terminal and as JSON: what is on offer, the plan, the progress, the report."""

import json
import sys
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from rich.console import Console
from rich.markup import escape
from rich.progress import MofNCompleteColumn, Progress
from rich.text import Text

from backout.cli.common import print_json, tell
from backout.cli.ledger_view import marks
from backout.cli.screen import console, is_full_screen, line, paragraph, print_lines, text, word
from backout.client.approver import inside
from backout.client.rollback import Rollback
from backout.connection.ssh import AUTO
from backout.model.approvals import next_to_confirm, signing_options
from backout.model.change import INFERRED
from backout.model.errors import Refused
from backout.model.rollback import NO_MATCH, WAITING, Item, RollbackState
from backout.model.text import count, listed, one_line, quote
from backout.planning.items import pack_items
from backout.reports.lines import wrapped
from backout.reports.plan_rows import ROWS, path_in
from backout.reports.plans import plan_lines, proof_lines, report_lines

_UNTOUCHED = "Nothing was undone."
_PUBLIC = {
    *("rollback", "task", "phase", "plan", "detail", "rejected", "items", "omitted", "counts"),
    *("targets", "confirmed_by", "signed_with", "step", "check", "remaining", "busy", "doing"),
}


def as_json(state: RollbackState) -> dict[str, Any]:
    shown = state.model_dump(mode="json", include=_PUBLIC)
    return shown | {"rollback": None} if state.phase == "empty" else shown


def exit_code(state: RollbackState) -> int:
    if state.phase == "refused":
        return Refused.exit_code
    return 1 if state.phase == "done" and state.failed else 0


def present(
    state: RollbackState, wants_json: bool, *, titled: bool = False, fresh: bool = False
) -> int:
    """Print the state and the next command. Returns the exit code. `fresh`: it has just run."""
    if wants_json:
        print_json(as_json(state))
        if state.phase == "refused":
            tell(f"The rollback was refused: {state.detail}")
    elif state.phase == "discovering" or (state.busy and state.phase in WAITING):
        paragraph(f"Rollback {state.rollback} is working out its plan. Nothing is undone yet.")
        _print_doing(state)
    elif state.phase == "selecting":
        _print_offer(state)
    elif state.phase == "confirming":
        print_plan(state, titled=titled)
        _print_how_to_confirm(state)
    elif state.phase in ("running", "done"):
        _print_report(state, fresh=fresh)
    elif state.phase == "empty":
        line(f"Nothing to undo: {state.detail or NO_MATCH}.")
    else:
        why = f": {state.detail.rstrip('.')}" if state.detail else ""
        said = text(f"Rollback {state.rollback} was ") + word(state.phase) + text(f"{why}. ")
        print_lines(wrapped(said + _UNTOUCHED, console().width, keep=_UNTOUCHED))
        _print_by_hand(state)
    for rejected in () if wants_json else state.rejected[-3:]:
        paragraph(f"Rejected signal {rejected.signal}: {rejected.reason}", "yellow")
    return exit_code(state)


@asynccontextmanager
async def presenting_refusal(rollback: Rollback, wants_json: bool) -> AsyncIterator[None]:
    """A script gets its one JSON value even when its signal is refused."""
    try:
        yield
    except Refused:
        if wants_json:
            print_json(as_json(await rollback.state()))
        raise


async def see_through(
    rollback: Rollback,
    by: str | None,
    *,
    no_wait: bool,
    as_json: bool,
    key: str | None = None,
    remark: str = "",
    ticked: bool = True,
) -> int:
    """Open the picker, or else print the next command. Returns the exit code."""
    state = await rollback.state()
    if state.phase in WAITING and is_full_screen() and not (no_wait or as_json or inside()):
        from backout.cli.picker.driving import drive

        state = await drive(rollback, state, by, key=key, remark=remark, ticked=ticked)
    return present(state, as_json)


async def confirm(
    rollback: Rollback, state: RollbackState, by: str | None, key: str | None = None
) -> RollbackState:
    """The plan that the person has read. Where approvals must be signed, it finds their key."""
    key = key or (AUTO if state.header.approvers else None)
    try:
        return await rollback.confirm(state.plan or "", by, key=key)
    except Refused as error:
        raise Refused(f'{error} See "backout show {rollback.id}".') from None


async def follow(rollback: Rollback) -> RollbackState:
    """Wait for the end, with a progress bar on a terminal."""
    if not sys.stderr.isatty():
        return await rollback.wait()
    columns = (*Progress.get_default_columns()[:2], MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        row = bar.add_task("Waiting", total=None)

        def show(state: RollbackState) -> None:
            if state.phase == "running":
                done = sum(state.counts.values())
                bar.update(
                    row,
                    description=escape(state.doing[:70]) or "Undoing",
                    total=state.selected,
                    completed=done,
                )

        return await rollback.wait(show)


def print_plan(state: RollbackState, *, titled: bool = False) -> None:
    print_lines(plan_lines(state, console().width, titled=titled))


def signal_to_confirm(state: RollbackState, by: str) -> str:
    given = quote(json.dumps({"plan": state.plan, "by": by}))
    return f"{state.signal_command} -w {quote(state.rollback or '')} --name confirm --input {given}"


def _print_offer(state: RollbackState) -> None:
    ticked = [item.item for item in state.items if item.selected]
    paragraph(f"Rollback {state.rollback} waits for a selection", "bold")
    paragraph(f"{len(ticked):,} of {count(len(state.items) + state.omitted, 'item')} ticked.\n")
    groups: dict[object, list[Item]] = defaultdict(list)
    for item in state.items:
        groups[(item.step, item.fold, item.selected) if item.fold else item.item].append(item)
    shown = list(groups.values())[:ROWS]
    size = max((len(group[-1].item) for group in shown), default=0)
    for group in shown:
        item, runs = group[-1], listed(pack_items(each.item for each in group), 3)
        label = f"{item.fold}: {count(len(group), 'change')} ({runs})" if group[1:] else item.label
        flags = dict.fromkeys(mark for each in group for mark in marks(each))
        words = Text.assemble(one_line(label), *(Text.assemble(" [", word(f), "]") for f in flags))
        if item.doubtful and item.notes and item.notes[-1] != INFERRED:
            words.append_text(text(f"\n{item.notes[-1]}", "dim"))
        lead = Text.assemble(
            "[x] " if item.selected else "[ ] ", (item.item.ljust(size + 2), "cyan")
        )
        print_lines(wrapped(words, console().width, lead, path_in(label, item)))
    if more := len(state.items) + state.omitted - sum(map(len, shown)):
        line(f"and {more:,} more; --json lists them", style="dim")
    packed = pack_items(ticked)
    names = " ".join(packed) if 0 < len(packed) <= 20 and not state.omitted else "ITEM..."
    line(f"\nNext: backout select {quote(state.rollback or '')} {names}")


def _print_how_to_confirm(state: RollbackState) -> None:
    rollback = quote(state.rollback or "")
    if state.detail:
        paragraph(f"Confirmed by {' and '.join(state.confirmed_by)}; it {state.detail}.", "yellow")
        print_lines(proof_lines(state, console().width))
    if state.plan is None:
        line("\nNothing is undone yet. A person goes on in their terminal:")
        line(f"  backout show {rollback}")
        return
    header = state.header
    by = next_to_confirm(header, state.confirmed_by)
    line(f"\nNothing is {'redone' if state.is_redo else 'undone'} yet. To go ahead:")
    line(f"  backout confirm {rollback} --plan {state.plan}{signing_options(by, header.approvers)}")


def _print_report(state: RollbackState, *, fresh: bool) -> None:
    print_lines(report_lines(state, console().width))
    _print_doing(state)
    if state.phase == "done" and state.counts.get("ok") and state.can_redo:
        lead, again = "Undo this in turn:", f"rollback --task {state.task} --item {state.step}"
        if fresh and not any(item.undoes for item in state.items if item.selected):
            lead, again = "To bring it back:", f"redo --task {state.task}"
        again = f"backout {again}"
        fits = len(again) + 20 <= console().width
        line(lead, " " if fits else "\n  ", again, style="dim")


def _print_by_hand(state: RollbackState) -> None:
    """A refused rollback has results only if its task's home was lost."""
    items = [item for item in state.items if item.result]
    for item in items:
        line(text(f"\n{item.item} {item.label}", "yellow"), f": {item.reverse}")
        if item.manual_command:
            line(f"  By hand: {item.manual_command}")
        if item.detail:
            paragraph(f"  Note: {item.detail}.")
    if items and state.omitted:
        line(f"and {state.omitted:,} more; backout log --json lists them", style="dim")


def _print_doing(state: RollbackState) -> None:
    if state.doing:
        paragraph(f"Now: {state.doing}")
