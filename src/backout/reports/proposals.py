"""What stands around the plan of an undo or a redo, on a terminal and inside an agent."""

from collections import defaultdict

from backout.model.change import Change
from backout.model.text import count, listed, one_line
from backout.planning.items import pack_items
from backout.planning.undoing import Proposal, why_unticked

_ROWS = 8


def heading(proposal: Proposal) -> list[str]:
    return [*proposal.remarks, *proposal.title.splitlines()]


def left_lines(proposal: Proposal, command: str, option: str = "") -> list[str]:
    """`command` takes further items, each after `option`."""
    rows: dict[tuple[str, str], list[Change]] = defaultdict(list)
    for change in proposal.left:
        rows[change.fold or change.label, why_unticked(change)].append(change)
    if not rows:
        return []
    shown = []
    for (label, why), changes in rows.items():
        items = listed(pack_items(each.item for each in changes), 3)
        shown.append(
            one_line(f"{items}  {changes[0].label if len(changes) == 1 else label}: {why}")
        )
    return [
        f"Not ticked, so left alone ({count(len(proposal.left), 'change')}):",
        *(f"  {row}" for row in listed(shown, _ROWS, "\n").splitlines()),
        f"To include one: {command} {option}{proposal.left[0].item}",
    ]
