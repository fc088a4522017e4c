"""What stands around the plan of an undo or a redo, on a terminal and inside an agent."""

from collections import defaultdict

from backout.model.change import Change
from backout.model.text import count, listed, one_line
from backout.planning.items import pack_items
from backout.planning.undoing import Proposal, why_unticked

_ROWS, _DATABASE_ROWS = 8, 3
DECIDE_FIRST = "Decide about a database's change first"
DATABASE_STAYS = "A database is left as it is"


def heading(proposal: Proposal) -> list[str]:
    return [*proposal.remarks, *proposal.title.splitlines()]


def left_lines(proposal: Proposal, command: str, option: str = "") -> list[str]:
    """`command` takes further items, each after `option`."""
    rows: dict[tuple[str, str], list[Change]] = defaultdict(list)
    databases = [each for each in proposal.left if each.is_of_a_database and each.doubtful]
    others = [each for each in proposal.left if each not in databases]
    for change in others:
        rows[change.fold or change.label, why_unticked(change)].append(change)
    warning = _databases(databases, command, option) if databases else []
    if not rows:
        return warning
    shown = []
    for (label, why), changes in rows.items():
        items = listed(pack_items(each.item for each in changes), 3)
        shown.append(
            one_line(f"{items}  {changes[0].label if len(changes) == 1 else label}: {why}")
        )
    return [
        f"Not ticked, so left alone ({count(len(others), 'change')}):",
        *(f"  {row}" for row in listed(shown, _ROWS, "\n").splitlines()),
        f"To include one: {command} {option}{others[0].item}",
        *warning,
    ]


def _databases(changes: list[Change], command: str, option: str) -> list[str]:
    """Apart, so that no list of logs and swap files hides a wiped table. No command includes them
    all, since some are likely to be an app's."""
    newest = sorted(changes, key=lambda each: -each.step)
    return [
        f"{DATABASE_STAYS} ({count(len(changes), 'change')}, not ticked):",
        *_rows(newest, _DATABASE_ROWS),
        f"To include {'one' if changes[1:] else 'it'}: {command} {option}{newest[0].item}",
    ]


def decision_lines(proposal: Proposal, command: str, option: str = "") -> list[str]:
    """In place of a plan, while a change that the step made to a database is not ticked."""
    items = pack_items(each.item for each in proposal.undecided)
    return [
        f"{DECIDE_FIRST}. It is not ticked, since it may hold someone else's rows too:",
        *_rows(proposal.undecided, _ROWS),
        f"To see its rows: backout diff {' '.join(items)}",
        f"To undo it with the rest: {command} {' '.join(option + each for each in items)}",
        f"To leave it and go on: backout keep {' '.join(items)}",
    ]


def _rows(changes: list[Change], most: int) -> list[str]:
    rows = (one_line(f"{each.item}  {each.label}: {each.notes[-1]}") for each in changes)
    return [f"  {row}" for row in listed(rows, most, "\n").splitlines()]
