"""A rollback's plan and report, as lines that every screen shows alike."""

from collections.abc import Iterator

from rich.text import Text

from backout.model.approvals import proofs_of
from backout.model.change import INFERRED
from backout.model.rollback import NOTHING_REMAINS, Remaining, RollbackState
from backout.model.text import count, listed
from backout.planning.selection import notable_first
from backout.reports.lines import diff_lines, drawn, table, text, word

ROWS = 200


def plan_lines(state: RollbackState, width: int) -> list[Text]:
    return list(_plan(state, width))


def report_lines(state: RollbackState, width: int) -> list[Text]:
    return list(_report(state, width))


def _line(*parts: str | Text, style: str = "") -> Iterator[Text]:
    whole = Text.assemble(
        *(each if isinstance(each, Text) else text(each, style) for each in parts)
    )
    yield from whole.split(allow_blank=True)


def _plan(state: RollbackState, width: int) -> Iterator[Text]:
    chosen = [item for item in state.items if item.selected]
    order = "in the order of undoing" if any(item.place for item in chosen) else "newest first"
    yield from _line(
        f"Plan of {state.rollback}: {count(state.selected, 'item')}, {order}", style="bold"
    )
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
    yield from drawn(rows, width)
    yield from _cut(state, rows.row_count)
    for item in [each for each in chosen if each.preview][:20]:
        yield from _line(
            f"\n{item.item} merges, and makes this change to the file as it is now:", style="bold"
        )
        yield from diff_lines(item.preview)
    if any(INFERRED in item.notes for item in chosen):
        yield from _line(
            f"[{INFERRED}]: it changed during the step, whoever saved it.", style="dim"
        )
    if state.header.check_after_rollback:
        yield from _line(f"Afterwards it runs: {state.header.check_after_rollback}")
    for access in state.targets:
        if access.problem:
            login = f" Log in with: {access.login_command}" if access.login_command else ""
            yield from _line(f"{access.target}: {access.problem}{login}", style="red")
        else:
            yield from _line(f"{access.target}: runs as {access.runs_as}")
    yield from _left(state)


def _report(state: RollbackState, width: int) -> Iterator[Text]:
    chosen = [item for item in state.items if item.selected]
    failed = [i for i in chosen if i.result in ("failed", "in_doubt") and not i.undone_with]
    by = " and ".join(state.confirmed_by)
    yield from _line(f"Rollback {state.rollback}, confirmed by {by}", style="bold")
    yield from _line(proofs_of(state.confirmed_by, state.signed_with), style="dim")
    rows = table("#", "Item", "Result", "Detail")
    for item in notable_first(chosen, ROWS):
        detail = item.detail.partition("\n")[0]
        detail = detail if len(detail) < 200 or item not in failed else f"{detail[:200]}…"
        rows.add_row(
            text(item.item, "cyan"), text(item.label), word(item.result or "pending"), text(detail)
        )
    yield from drawn(rows, width)
    yield from _cut(state, rows.row_count)
    for item in failed[:ROWS]:
        yield from _line(text(f"\n{item.item} {item.label}", "bold red"), f": {item.detail}")
        if item.manual_command:
            yield from _line(f"  To finish it by hand: {item.manual_command}")
    for item in [each for each in chosen if not each.reversible and each.manual_command][:ROWS]:
        yield from _line(
            text(f"\n{item.item} {item.label}", "yellow"), f"\n  By hand: {item.manual_command}"
        )
    if state.remaining is None:
        yield from _left(state)
    totals = [
        f"{state.counts[name]:,} {name}"
        for name in ("ok", "failed", "in_doubt", "skipped")
        if state.counts.get(name)
    ]
    yield from _line(
        f"\n{', '.join(totals) or 'Nothing has ended yet'}."
        + (" It is still running." if state.phase == "running" else "")
    )
    if state.detail:
        yield from _line(f"Note: {state.detail}.")
    if state.check:
        yield from _line(
            f"Check after rollback: {state.check.text}",
            style="green" if state.check.passed else "red",
        )
        if state.check.output and not state.check.passed:
            yield from _line(f"  Its output: backout cat {state.check.output}")
    if state.remaining:
        yield from _remaining(state.remaining)


def _remaining(left: Remaining) -> Iterator[Text]:
    if not left.changes:
        yield from _line(NOTHING_REMAINS)
        return
    totals = ", ".join(f"{number:,} {why}" for why, number in left.counts.items())
    yield from _line(f"\nStill changed by this task: {totals}.", style="bold")
    # After a small rollback in a long task, nearly everything is merely not selected.
    unselected = [each.item for each in left.changes if each.why == "not selected"]
    shown = [each for each in left.changes if each.item not in unselected[5:]]
    for each in shown:
        yield from _line("  ", text(each.item, "cyan"), f"  {each.label} [", word(each.why), "]")
    if more := sum(left.counts.values()) - len(shown):
        yield from _line(f"  and {more:,} more; backout log lists them", style="dim")


def _left(state: RollbackState) -> Iterator[Text]:
    left = [
        item
        for item in state.items
        if not item.selected and not item.reversible and not item.undoes
    ]
    backups = [item.item for item in state.items if item.backup and not item.selected]
    if backups:
        yield from _line(f"Backups stay unless you select them: {listed(backups, 20)}")
    if left:
        yield from _line("\nBackout cannot undo these:")
    for item in left[:20]:
        yield from _line(
            "  ", text(item.item, "cyan"), f"  {item.label} [", word(item.reversibility), "]"
        )


def _cut(state: RollbackState, shown: int) -> Iterator[Text]:
    if more := state.selected - shown:
        yield from _line(
            f"and {more:,} more; backout show {state.rollback} --json lists them", style="dim"
        )
