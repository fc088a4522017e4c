"""A change's diff, from the saved states in its home."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from itertools import count
from pathlib import Path

from backout.compensations.context import Context
from backout.compensations.files.hunks import Edit
from backout.compensations.registry import compensation_for, use_plugins
from backout.connection.history import ledger_at_home
from backout.connection.settings import read_settings
from backout.model.change import Change
from backout.model.errors import BackoutError, BadInput
from backout.store.store import Store

_HEADING = re.compile(r"^@@ .* @@$", re.MULTILINE)


@dataclass(frozen=True)
class Hunk:
    number: int
    """`ITEM@NUMBER` selects it."""
    text: str
    """As in the change's diff, from its `@@` line on."""
    added: int
    removed: int
    undone: bool


def diff_of(home: Path, task: str, item: str) -> str:
    """If it cannot be shown, a line that says why. Where there are several hunks to choose from,
    each has its name at the end of its `@@` line, which a patch ignores."""
    try:
        store = _store(home)
        finding = store.changes.finding(task, item)
        if not finding.reversible:
            return str(finding.data.get("details", ""))
        diff = compensation_for(finding.kind).diff(finding, Context(blobs=store.blobs, env={}))
        if finding.kind != "file" or diff.count("\n@@ ") < 2:
            return diff
        return diff if store.changes.is_an_undo(task, item) else _named(diff, item, 1)
    except (BackoutError, ImportError) as error:
        return f"No diff: {error}\n"


def hunks_of(home: Path, task: str, item: str | Change) -> list[Hunk]:
    """Empty if the change cannot be split. Given the change itself, it need not read the ledger."""
    try:
        store = _store(home)
        name = item if isinstance(item, str) else item.item
        edit = Edit.of(store.changes.finding(task, name), store.blobs)
        every = ledger_at_home(store, task).changes() if isinstance(item, str) else [item]
        change = next((each for each in every if each.item == name), None)
    except BackoutError:
        return []
    if change is None or change.undoes:
        return []
    gone = change.undone_hunks.numbers if change.undone_hunks else ()
    return [
        Hunk(
            number=number,
            text=_named(text, name, number) if len(edit.hunks) > 1 else text,
            added=sum(each.high - each.low for each in hunk),
            removed=sum(each.end - each.start for each in hunk),
            undone=change.state == "undone" or number in gone,
        )
        for number, hunk, text in zip(count(1), edit.hunks, edit.texts(), strict=False)
    ]


def only_hunks(diff: str, numbers: Collection[int]) -> str:
    """A file's diff with just these hunks. With no numbers, it is as it was."""
    if not numbers:
        return diff
    parts = re.split(r"^(?=@@ )", diff, flags=re.MULTILINE)
    if unknown := [number for number in numbers if not 0 < number < len(parts)]:
        raise BadInput(f"There is no hunk {min(unknown)}: that diff has {len(parts) - 1}.")
    return "".join(part for number, part in enumerate(parts) if not number or number in numbers)


def _named(diff: str, item: str, first: int) -> str:
    numbers = count(first)
    return _HEADING.sub(lambda heading: f"{heading[0]} {item}@{next(numbers)}", diff)


@cache
def _store(home: Path) -> Store:
    use_plugins(read_settings(home).plugins)
    return Store(home)
