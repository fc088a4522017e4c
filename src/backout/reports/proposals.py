"""What stands around the plan of an undo or a redo, on a terminal and inside an agent."""

from collections import defaultdict

from backout.model.change import Change
from backout.model.text import count, listed, one_line
from backout.planning.items import pack_items
from backout.planning.undoing import Proposal, why_unticked

_ROWS = 8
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
    """Apart, so that no list of logs and swap files hides a wiped table."""
    rows = (one_line(f"{each.item}  {each.label}: {each.notes[-1]}") for each in changes)
    items = " ".join(option + each for each in pack_items(each.item for each in changes))
    return [
        f"{DATABASE_STAYS} ({count(len(changes), 'change')}, not ticked):",
        *(f"  {row}" for row in listed(rows, _ROWS, "\n").splitlines()),
        f"To include {'them' if changes[1:] else 'it'}: {command} {items}",
    ]
