"""Naming changes: a step (`3`), a range (`3-7`), a change (`3.2`), several (`3.2-9`) or an id.

A rollback also takes a hunk of a change (`3.2@1`).
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from backout.model.change import Change
from backout.model.errors import BadInput
from backout.model.ledger import Step
from backout.model.text import one_line
from backout.planning.paths import PATH, changes_at, is_path

NUMBERED = re.compile(r"[0-9]{1,9}(\.[0-9]{1,9})?(-[0-9]{1,9}|@[0-9]{1,9})?")
"""Any name of steps, changes or a hunk that is made of numbers."""
_STEPS = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9}))?")
_RUN = re.compile(r"([0-9]{1,9})\.([0-9]{1,9})-([0-9]{1,9})")
_HUNK = re.compile(r"([0-9]{1,9}\.[0-9]{1,9})@([0-9]{1,9})")


class Names:
    """Looks changes up by name. A rollback's own changes answer only to their step or item."""

    def __init__(self, changes: Iterable[Change]) -> None:
        self._named: dict[str, list[Change]] = defaultdict(list)
        self._ordinary: list[Change] = []
        for change in changes:
            self._named[change.item].append(change)
            self._named[str(change.step)].append(change)
            if change.undoes is None:
                self._named[change.id].append(change)
                self._ordinary.append(change)

    def find(self, name: str) -> list[Change]:
        if is_path(name):
            found = changes_at(name, self._ordinary)
            return [change for change in found if change.state == "applied"] or found
        name = name.strip()
        steps = _STEPS.fullmatch(name)
        if steps and steps[2]:
            low, high = int(steps[1]), int(steps[2])
            return [change for change in self._ordinary if low <= change.step <= high]
        if run := _RUN.fullmatch(name):
            of_step, numbers = self._named.get(run[1], []), range(int(run[2]), int(run[3]) + 1)
            if len(numbers) > len(of_step):
                return [change for change in of_step if change.position[1] in numbers]
            return [change for n in numbers for change in self._named.get(f"{run[1]}.{n}", [])]
        found = self._named.get(name, [])
        if ":" in name:
            return [change for change in found if change.state == "applied"] or found
        return found


def resolve(names: Sequence[str], offered: Sequence[Change], every: Sequence[Change]) -> set[str]:
    """The items that the names mean among `offered`. `every` explains a name that means none."""
    lookup = Names(offered if names else ())
    items: set[str] = set()
    for name in names:
        found = lookup.find(name)
        if not found:
            known = Names(every).find(name)
            why = "is not a step, range, change, id or path with any change in this task"
            if hunk := _HUNK.fullmatch(name.strip()):
                why = f"is a hunk, and this takes only whole changes, such as {hunk[1]}"
            elif known:
                undone = all(change.state == "undone" for change in known)
                why = "is already undone" if undone else "is not among the changes on offer"
            raise BadInput(f'"{one_line(name.removeprefix(PATH)[:200])}" {why}. See "backout log".')
        items.update(change.item for change in found)
    return items


def without_hunks(names: Iterable[str]) -> list[str]:
    """With each hunk's change in its place."""
    return [hunk[1] if (hunk := _HUNK.fullmatch(name.strip())) else name for name in names]


def hunks_named(
    names: Sequence[str], changes: Iterable[Change], forced: Sequence[str] = ()
) -> dict[str, set[int]]:
    """By item, unless `names` also have it whole. To force it whole adds none to those named."""
    found: dict[str, set[int]] = {}
    for name in (*names, *forced):
        if hunk := _HUNK.fullmatch(name.strip()):
            found.setdefault(hunk[1], set()).add(int(hunk[2]))
    lookup = Names(changes if found else ())
    whole = {change.item for name in names for change in lookup.find(name)}
    return {item: numbers for item, numbers in found.items() if item not in whole}


def steps_named(name: str, steps: Sequence[Step]) -> set[int]:
    """The steps that a number or a range means. A range leaves rollbacks out."""
    found = _STEPS.fullmatch(name.strip())
    if not found:
        return set()
    low, high = int(found[1]), int(found[2] or found[1])
    return {s.step for s in steps if low <= s.step <= high and not (found[2] and s.rollback)}


def position(item: str) -> tuple[int, int]:
    step, _, number = item.partition(".")
    return int(step), int(number)


def pack_items(items: Iterable[str]) -> tuple[str, ...]:
    """Runs of items as `3.1-20000`, so that a large selection fits in a payload."""
    runs: list[list[int]] = []
    for step, number in sorted(map(position, items)):
        if runs and runs[-1][0] == step and runs[-1][2] == number - 1:
            runs[-1][2] = number
        else:
            runs.append([step, number, number])
    return tuple(f"{step}.{low}" + (f"-{high}" if high > low else "") for step, low, high in runs)


def unpack_items(packed: Iterable[str]) -> Iterator[str]:
    for run in packed:
        first, _, high = run.partition("-")
        step, low = position(first)
        yield from (f"{step}.{number}" for number in range(low, int(high or low) + 1))


def steps_of(items: Iterable[str]) -> list[int]:
    return list(dict.fromkeys(position(item)[0] for item in items))
