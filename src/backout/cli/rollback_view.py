"""A rollback on the terminal and as JSON: what is on offer, the plan, the progress, the report."""

import json
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from rich.console import Console
from rich.markup import escape
from rich.progress import MofNCompleteColumn, Progress
from rich.text import Text

from backout.cli.common import print_json, tell
from backout.cli.ledger_view import marks
from backout.cli.screen import console, first, is_interactive, line, print_diff, table, text, word
from backout.client.approver import inside
from backout.client.rollback import Rollback
from backout.model.approvals import next_to_confirm, proofs_of, signing_options
from backout.model.change import INFERRED
from backout.model.errors import Refused
from backout.model.rollback import NOTHING_REMAINS, WAITING, Remaining, RollbackState
from backout.model.text import count, listed, quote
from backout.planning.selection import notable_first

ROWS = 200
_PREVIEWS = 20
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


def present(state: RollbackState, wants_json: bool) -> int:
    """Print the state and the next command. Returns the exit code."""
    if wants_json:
        print_json(as_json(state))
        if state.phase == "refused":
            tell(f"The rollback was refused: {state.detail}")
    elif state.phase == "discovering" or (state.busy and state.phase in WAITING):
        line(f"Rollback {state.rollback} is working out its plan. Nothing is undone yet.")
        _print_doing(state)
    elif state.phase == "selecting":
        _print_offer(state)
    elif state.phase == "confirming":
        print_plan(state)
        _print_how_to_confirm(state)
    elif state.phase in ("running", "done"):
        _print_report(state)
    elif state.phase == "empty":
        line("Nothing to undo: no applied change matches.")
    else:
        why = f": {state.detail.rstrip('.')}" if state.detail else ""
        line(f"Rollback {state.rollback} was ", word(state.phase), f"{why}. Nothing was undone.")
        _print_by_hand(state)
    for rejected in () if wants_json else state.rejected[-3:]:
        line(f"Rejected signal {rejected.signal}: {rejected.reason}", style="yellow")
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
    rollback: Rollback, by: str | None, *, no_wait: bool, as_json: bool, key: str | None = None
) -> int:
    """Ask the person at the terminal, or else print the next command. Returns the exit code."""
    state = await rollback.state()
    if state.phase in WAITING and is_interactive() and not (no_wait or as_json or inside()):
        from backout.cli.checklist import drive

        state = await drive(rollback, state, by, key=key)
        line()
    return present(state, as_json)


async def follow(rollback: Rollback) -> RollbackState:
    """Wait for the end, with a progress bar on a terminal."""
    columns = (*Progress.get_default_columns()[:2], MofNCompleteColumn())
    quiet = not sys.stderr.isatty()
    with Progress(*columns, console=Console(stderr=True), transient=True, disable=quiet) as bar:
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


def print_plan(state: RollbackState) -> None:
    chosen = [item for item in state.items if item.selected]
    order = "in the order of undoing" if any(item.place for item in chosen) else "newest first"
    line(f"Plan of {state.rollback}: {count(state.selected, 'item')}, {order}", style="bold")
    rows = table("#", "Change", "Undo")
    for item in notable_first(chosen, ROWS):
        undo = (
            text(item.reverse) if item.reversible else text(f"skip: {item.reversibility}", "yellow")
        )
        if item.forced or item.reversibility == "lossy":
            undo.append_text(Text.assemble(" [", word("forced" if item.forced else "lossy"), "]"))
        for note in item.notes:
            undo.append_text(text(f" [{note}]" if note == INFERRED else f"\n{note}", "dim"))
        for note in item.forecast:
            undo.append_text(text(f"\n{note}", "red" if item.trouble else "yellow"))
        rows.add_row(text(item.item, "cyan"), text(item.label), undo)
    console().print(rows)
    _print_cut(state, rows.row_count)
    more = f"and {{}} more merges; backout show {state.rollback} --json has them"
    for item in first([each for each in chosen if each.preview], _PREVIEWS, more):
        line(f"\n{item.item} merges, and makes this change to the file as it is now:", style="bold")
        print_diff(item.preview)
    if any(INFERRED in item.notes for item in chosen):
        line(f"[{INFERRED}]: it changed during the step, whoever saved it.", style="dim")
    if state.header.check_after_rollback:
        line(f"Afterwards it runs: {state.header.check_after_rollback}")
    for access in state.targets:
        if access.problem:
            login = f" Log in with: {access.login_command}" if access.login_command else ""
            line(f"{access.target}: {access.problem}{login}", style="red")
        else:
            line(f"{access.target}: runs as {access.runs_as}")
    _print_left(state)


def signal_to_confirm(state: RollbackState, by: str) -> str:
    given = quote(json.dumps({"plan": state.plan, "by": by}))
    return f"{state.signal_command} -w {quote(state.rollback or '')} --name confirm --input {given}"


def _print_offer(state: RollbackState) -> None:
    line(f"Rollback {state.rollback} waits for a selection", style="bold")
    rows = table("#", "Ticked", "Change", "Undo")
    for item in state.items[:ROWS]:
        flags = Text(" ").join(Text.assemble("[", word(mark), "]") for mark in marks(item))
        label = Text.assemble(text(item.label), " ", flags)
        rows.add_row(
            text(item.item, "cyan"), "x" if item.selected else "", label, text(item.reverse)
        )
    console().print(rows)
    if more := len(state.items) + state.omitted - rows.row_count:
        line(f"and {more:,} more; --json lists them", style="dim")
    ticked = [item.item for item in state.items if item.selected][::-1]
    names = " ".join(ticked) if 0 < len(ticked) <= 20 else "ITEM..."
    line(f"\nNext: backout select {quote(state.rollback or '')} {names}")


def _print_how_to_confirm(state: RollbackState) -> None:
    rollback = quote(state.rollback or "")
    if state.detail:
        line(f"Confirmed by {' and '.join(state.confirmed_by)}; it {state.detail}.", style="yellow")
        line(proofs_of(state.confirmed_by, state.signed_with), style="dim")
    if state.plan is None:
        line(
            f"\nNothing is undone yet. A person goes on in their terminal: backout show {rollback}"
        )
        return
    header = state.header
    by = next_to_confirm(header, state.confirmed_by)
    line("\nNothing is undone yet. To go ahead:")
    line(f"  backout confirm {rollback} --plan {state.plan}{signing_options(by, header.approvers)}")


def _print_report(state: RollbackState) -> None:
    chosen = [item for item in state.items if item.selected]
    failed = [i for i in chosen if i.result in ("failed", "in_doubt") and not i.undone_with]
    by = " and ".join(state.confirmed_by)
    line(f"Rollback {state.rollback}, confirmed by {by}", style="bold")
    line(proofs_of(state.confirmed_by, state.signed_with), style="dim")
    rows = table("#", "Item", "Result", "Detail")
    for item in notable_first(chosen, ROWS):
        detail = item.detail.partition("\n")[0]
        detail = detail if len(detail) < 200 or item not in failed else f"{detail[:200]}…"
        rows.add_row(
            text(item.item, "cyan"), text(item.label), word(item.result or "pending"), text(detail)
        )
    console().print(rows)
    _print_cut(state, rows.row_count)
    for item in failed[:ROWS]:
        line(text(f"\n{item.item} {item.label}", "bold red"), f": {item.detail}")
        if item.manual_command:
            line(f"  To finish it by hand: {item.manual_command}")
    for item in [each for each in chosen if not each.reversible and each.manual_command][:ROWS]:
        line(text(f"\n{item.item} {item.label}", "yellow"), f"\n  By hand: {item.manual_command}")
    if state.remaining is None:
        _print_left(state)
    totals = [
        f"{state.counts[name]:,} {name}"
        for name in ("ok", "failed", "in_doubt", "skipped")
        if state.counts.get(name)
    ]
    line(
        f"\n{', '.join(totals) or 'Nothing has ended yet'}."
        + (" It is still running." if state.phase == "running" else "")
    )
    _print_doing(state)
    if state.detail:
        line(f"Note: {state.detail}.")
    if state.check:
        line(
            f"Check after rollback: {state.check.text}",
            style="green" if state.check.passed else "red",
        )
        if state.check.output and not state.check.passed:
            line(f"  Its output: backout cat {state.check.output}")
    if state.phase == "done" and state.counts.get("ok"):
        line(
            f"Undo this in turn: backout rollback --task {state.task} --item {state.step}",
            style="dim",
        )
    if state.remaining:
        _print_remaining(state.remaining)


def _print_by_hand(state: RollbackState) -> None:
    """A refused rollback has results only if its task's home was lost."""
    items = [item for item in state.items if item.result]
    for item in items:
        line(text(f"\n{item.item} {item.label}", "yellow"), f": {item.reverse}")
        if item.manual_command:
            line(f"  By hand: {item.manual_command}")
        if item.detail:
            line(f"  Note: {item.detail}.")
    if items and state.omitted:
        line(f"and {state.omitted:,} more; backout log --json lists them", style="dim")


def _print_doing(state: RollbackState) -> None:
    if state.doing:
        line(f"Now: {state.doing}")


def _print_remaining(left: Remaining) -> None:
    if not left.changes:
        line(NOTHING_REMAINS)
        return
    totals = ", ".join(f"{number:,} {why}" for why, number in left.counts.items())
    line(f"\nStill changed by this task: {totals}.", style="bold")
    # After a small rollback in a long task, nearly everything is merely not selected.
    unselected = [each.item for each in left.changes if each.why == "not selected"]
    shown = [each for each in left.changes if each.item not in unselected[5:]]
    for each in shown:
        line("  ", text(each.item, "cyan"), f"  {each.label} [", word(each.why), "]")
    if more := sum(left.counts.values()) - len(shown):
        line(f"  and {more:,} more; backout log lists them", style="dim")


def _print_left(state: RollbackState) -> None:
    left = [
        item
        for item in state.items
        if not item.selected and not item.reversible and not item.undoes
    ]
    backups = [item.item for item in state.items if item.backup and not item.selected]
    if backups:
        line(f"Backups stay unless you select them: {listed(backups, 20)}")
    if left:
        line("\nBackout cannot undo these:")
    for item in first(left, 20, "  and {} more"):
        line("  ", text(item.item, "cyan"), f"  {item.label} [", word(item.reversibility), "]")


def _print_cut(state: RollbackState, shown: int) -> None:
    if more := state.selected - shown:
        line(f"and {more:,} more; backout show {state.rollback} --json lists them", style="dim")
