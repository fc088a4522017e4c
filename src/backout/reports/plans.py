"""A rollback's plan and report, as lines that every screen shows alike.

Lines are broken only at spaces. A command, a line of a diff or one long word may exceed the width.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from rich.text import Text

from backout.model.approvals import proofs_of
from backout.model.change import ACCOUNTED_FOR
from backout.model.rollback import Item, Remaining, RollbackState
from backout.model.text import command_line, count, listed, one_line
from backout.planning.items import pack_items
from backout.planning.remaining import concerns
from backout.planning.things import Fate, Thing, things
from backout.planning.values import IS_DELETED
from backout.reports.lines import diff_lines, text, word
from backout.reports.plan_rows import ROWS, Rows, is_all_held

_DATABASES_LEFT = 3
_PLANNED: Mapping[Fate, str] = {
    "delete": "Deletes",
    "recreate": "Recreates",
    "change": "Changes back",
    "nothing": "Leaves as it is",
}
_DONE: Mapping[Fate, str] = {
    "delete": "Deleted",
    "recreate": "Recreated",
    "change": "Changed back",
    "nothing": "Left as it was",
}
_SHORT_LIST = 20
_REQUESTS = 10
_SCREEN = 20
"""After this many lines the totals have scrolled away, so they are said again."""


def plan_lines(state: RollbackState, width: int, *, titled: bool = False) -> list[Text]:
    """`titled`: the caller has already named the requests that it takes back."""
    rows, chosen = (
        Rows(state.items, width, state.rollback),
        [item for item in state.items if item.selected],
    )
    every = things(item for item in chosen if item.reversible)
    totals = [*_forecast(state, chosen, every, rows), *_databases_left(state, chosen, rows)]
    titles = _verbs(state, _PLANNED)
    if not state.is_redo and any(
        item.reverts for thing in every if thing.fate == "change" for item in thing.items
    ):
        titles["change"] += " (the step's value → the earlier one)"
    lines = [
        *rows.say(f"Plan of {state.rollback}: {count(state.selected, 'item')}", "bold"),
        *(() if titled else _requests(state, rows)),
        *totals,
        *rows.sections(every, titles),
        *rows.footnotes(),
        *_previews(chosen, rows),
        *_lasting(state, rows),
        *_setting(state, rows),
    ]
    return [*lines, Text(), *totals] if len(lines) > _SCREEN else lines


def report_lines(state: RollbackState, width: int) -> list[Text]:
    left = state.remaining.changes if state.remaining else ()
    rows = Rows([*state.items, *left], width, state.rollback)
    chosen = sorted((item for item in state.items if item.selected), key=lambda item: item.place)
    undone = things(item for item in chosen if item.result == "ok")
    totals = [*_results(state, undone, rows)]
    by = " and ".join(state.confirmed_by)
    lines = [
        *rows.say(f"Rollback {state.rollback}, confirmed by {by}", "bold"),
        *proof_lines(state, width),
        *totals,
        *_not_undone(state, [item for item in chosen if item.result != "ok"], rows),
        *rows.sections(undone, _verbs(state, _DONE)),
        *rows.more(state.selected - len(chosen), "only its home lists them"),
        *rows.footnotes(),
        *(_remaining(state, state.remaining, rows) if state.remaining else ()),
    ]
    return [*lines, Text(), *totals] if len(lines) > _SCREEN else lines


def proof_lines(state: RollbackState, width: int) -> list[Text]:
    """Whether the names were proved. Alone on one's own machine, there is nobody else to be."""
    if state.shared or state.header.approvers or state.signed_with:
        return Rows((), width).say(proofs_of(state.confirmed_by, state.signed_with), "dim")
    return []


def _verbs(state: RollbackState, verbs: Mapping[Fate, str]) -> dict[Fate, str]:
    """A redo goes forward."""
    return {f: verb.removesuffix(" back") if state.is_redo else verb for f, verb in verbs.items()}


def _undone(state: RollbackState) -> str:
    return "redone" if state.is_redo else "undone"


def _requests(state: RollbackState, rows: Rows) -> Iterator[Text]:
    for each in state.requests[:_REQUESTS]:
        prompt = f": {one_line(each.prompt)}" if each.prompt else ""
        yield from rows.say(
            f"Takes back {'' if each.whole else 'part of '}request {each.turn}{prompt}"
        )
    if rest := state.requests[_REQUESTS:]:
        yield from rows.say(
            f"and changes of requests {listed((r.turn for r in rest), _SHORT_LIST)}"
        )


def _tally(every: Sequence[Thing], verbs: Mapping[Fate, str]) -> str:
    """`Deletes 2 things, changes back 1.`"""
    fates = Counter(thing.fate for thing in every)
    parts: list[str] = []
    for fate, verb in verbs.items():
        if number := fates[fate]:
            amount = f"{number:,}" if parts else count(number, "thing")
            if fate == "nothing":
                parts.append(f"{verb.split()[0]} {amount} alone")
            else:
                parts.append(f"{verb} {amount}")
    return f"{', '.join(parts).capitalize()}." if parts else ""


def _forecast(
    state: RollbackState, chosen: Sequence[Item], every: Sequence[Thing], rows: Rows
) -> Iterator[Text]:
    if every:
        yield from rows.say(_tally(every, _verbs(state, _PLANNED)), "bold")
    if len(chosen) < state.selected:
        unseen = count(state.selected - len(chosen), "more item")
        yield from rows.say(f"Not counted, and listed only in its home: {unseen}.", "bold red")
    changed = (item for thing in every if thing.fate == "change" for item in thing.items)
    partly = [i.item for i in changed if i.reverts and i.reverts[0].endswith(IS_DELETED)]
    for what, style, numbers in (
        ("Deleting some of their objects", "bold red", partly),
        ("Forced", "bold red", [item.item for item in chosen if item.forced]),
        (
            f"Only partly {_undone(state)}",
            "yellow",
            [i.item for i in chosen if i.left and not is_all_held(i)],
        ),
        (
            f"Will not be {_undone(state)} as things stand",
            "red",
            [i.item for i in chosen if i.trouble or is_all_held(i)],
        ),
        ("Skipped, having no undo", "yellow", [i.item for i in chosen if not i.reversible]),
    ):
        if numbers:
            yield from rows.say(
                f"{what}: {count(len(numbers), 'item')} ({listed(numbers)}).", style
            )


def _databases_left(state: RollbackState, chosen: Sequence[Item], rows: Rows) -> Iterator[Text]:
    """Unticked rows that a reader could expect to go back with the selection."""
    unticked = (i for i in state.items if i.is_of_a_database and i.doubtful and not i.selected)
    near = filter(concerns(state), unticked)
    if not (left := [item for item in near if item.stands and item.state == "applied"]):
        return
    left.sort(key=lambda item: (ACCOUNTED_FOR not in item.notes, -item.step))
    if more := len(left[_DATABASES_LEFT:]):
        yield from rows.say(f"{count(more, 'more change')} to databases stay, not ticked.", "red")
    for item in left[:_DATABASES_LEFT]:
        yield from rows.say(f"Not ticked, so it stays: {item.item} {item.label}.", "bold red")
        yield from rows.under(item.notes[-1], "dim") if item.notes else ()
    whole = (item.item for item in [*chosen, left[0]] if not item.leaves_hunks)
    words = [*pack_items(whole), *(n for i in chosen if i.leaves_hunks for n in i.names)]
    words += (word for item in chosen if item.forced for word in ("--force", item.item))
    words += (word for i in chosen if i.keeps_theirs for word in ("--keep-theirs", i.item))
    if len(chosen) == state.selected:
        command = command_line(["backout", "select", state.rollback or "ROLLBACK", *words])
        yield from rows.command(f"To include {left[0].item if left[1:] else 'it'}", command)


def _previews(chosen: Sequence[Item], rows: Rows) -> Iterator[Text]:
    merges = sorted((item for item in chosen if item.preview), key=lambda item: not item.settled)
    for item in merges[:_SHORT_LIST]:
        how = "is settled, and " if item.settled else "" if item.hunks else "merges, and "
        what = "rows as they are" if item.kind.endswith(":database") else "file as it is"
        yield from rows.heading(f"{item.item} {how}makes this change to the {what} now:")
        yield from diff_lines(item.preview)
    if rest := merges[_SHORT_LIST:]:
        yield from rows.say(
            f'and {count(len(rest), "more merge")}; "{rows.in_full}" has them', "dim"
        )


def _lasting(state: RollbackState, rows: Rows) -> Iterator[Text]:
    concerning = concerns(state)
    near = [item for item in state.items if item.selected or (item.stands and concerning(item))]
    lasting = sorted((i for i in near if not i.reversible), key=lambda item: not item.selected)
    shown = lasting[: max(_SHORT_LIST, min(ROWS, sum(item.selected for item in lasting)))]
    if lasting:
        yield from rows.heading("Backout cannot undo these", "yellow")
    for item in shown:
        yield from rows.row(item, item.label, word(item.reversibility))
        for note in item.notes if item.selected else ():
            yield from rows.under(note, "dim")
    yield from rows.more(len(lasting) - len(shown))
    if backups := [item.item for item in near if item.backup and not item.selected]:
        yield Text()
        yield from rows.say(f"Backups stay unless you select them: {listed(backups, _SHORT_LIST)}")


def _setting(state: RollbackState, rows: Rows) -> Iterator[Text]:
    if state.targets or state.header.check_after_rollback:
        yield Text()
    for access in state.targets:
        if access.problem:
            yield from rows.say(f"{access.target}: {access.problem}", "red")
            if access.login_command:
                yield from rows.command("Log in with", access.login_command)
        else:
            yield from rows.say(f"{access.target}: runs as {access.runs_as}")
    if state.header.check_after_rollback:
        yield from text(f"Afterwards it runs: {state.header.check_after_rollback}").split()


def _results(state: RollbackState, undone: Sequence[Thing], rows: Rows) -> Iterator[Text]:
    names = [name for name in ("ok", "failed", "in_doubt", "skipped") if state.counts.get(name)]
    results = ", ".join(f"{state.counts[name]:,} {name}" for name in names)
    whole = sum(len(thing.items) for thing in undone) >= state.counts.get("ok", 0)
    sentences = (
        f"{results or 'Nothing has ended yet'}.",
        _tally(undone, _verbs(state, _DONE)) if whole else "",
        "It is still running." if state.phase == "running" else "",
    )
    yield from rows.say(" ".join(filter(None, sentences)), "bold red" if state.failed else "bold")
    if state.detail:
        yield from rows.say(f"Note: {state.detail}.")
    if check := state.check:
        yield from rows.say(
            f"Check after rollback: {check.text}", "green" if check.passed else "red"
        )
        if check.output and not check.passed:
            yield from rows.command("Its output", f"backout cat {check.output}")


def _not_undone(state: RollbackState, items: Sequence[Item], rows: Rows) -> Iterator[Text]:
    """A chain is one row, under the item that stands for it."""
    leads = sorted((item for item in items if not item.undone_with), key=lambda i: -i.urgency)
    ended = [item for item in leads if item.result]
    if ended:
        title = f"Not {'wholly ' * any(map(_is_partial, ended))}{_undone(state)}"
        yield from rows.heading(title, "red" if any(i.reversible for i in ended) else "yellow")
    for item in ended[:ROWS]:
        others = listed(each for each in item.chain if each != item.item)
        words = f"{item.label} (with {others})" if others else item.label
        yield from rows.row(
            item, words, word("held back" if _is_partial(item) else item.result or "")
        )
        yield from rows.detail(item, item.detail) if item.detail else ()
        if item.manual_command and not item.reversible:
            yield from rows.command("By hand", item.manual_command)
        elif item.manual_command and item.result != "skipped":
            yield from rows.command("To finish it by hand", item.manual_command)
    yield from rows.more(len(ended) - ROWS)
    if waiting := [item for item in leads if not item.result]:
        yield from rows.heading("Still to do")
        for item in waiting[:_SHORT_LIST]:
            yield from rows.row(item, item.reverse)
            yield from rows.under(item.detail, "dim") if item.detail else ()
        yield from rows.more(len(waiting) - _SHORT_LIST)


def _is_partial(item: Item) -> bool:
    return bool(item.left and item.held)


def _remaining(state: RollbackState, left: Remaining, rows: Rows) -> Iterator[Text]:
    if state.is_redo:  # The task's changes are meant to stand.
        for each in (each for each in left.changes if each.why == "left behind"):
            yield from rows.row(each, each.label, word(each.why))
        return
    yield Text()
    if left.verdict:
        yield from rows.say(left.verdict, "yellow" if left.inexact else "")
    if not left.changes:
        return
    totals = ", ".join(f"{number:,} {why}" for why, number in left.counts.items())
    yield from rows.say(f"Still changed by this task: {totals}.")
    concerning, told = concerns(state), {item.item for item in state.items if item.selected}
    for each in left.changes:
        near = each.why == "left behind" or (each.why != "not selected" and concerning(each))
        if near and each.item not in told:
            yield from rows.row(each, each.label, word(each.why))
