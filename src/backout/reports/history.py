"""Many tasks at once, from the home alone: that is quick, and needs no service."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime

from backout.model.change import Change
from backout.model.entries import Entry, Opened, Recorded, StepResult, StepStart, Stopped
from backout.model.errors import StoreError
from backout.model.ledger import Ledger
from backout.planning.fold import fold
from backout.planning.paths import PATH, ancestry, id_of, names_of, places_at
from backout.planning.selection import is_of_files
from backout.store.database import load
from backout.store.store import Store

_LONG_AGO = datetime.min.replace(tzinfo=UTC)


class Blamed(Change):
    task: str
    at: datetime | None
    """When its step began."""
    by: str | None
    """The agent or the user whose task it is, or whoever confirmed the rollback."""
    prompt: str | None
    turn: int | None
    summary: str
    """Its step's."""


def outline(store: Store, task: str, steps: Container[int] | None = None) -> Ledger:
    """A ledger without what only history has: notes and gates. It warns of what it cannot read.

    With `steps`, only those and the rollbacks have their results and changes.
    """
    entries: list[Entry] = []
    warnings: dict[str, None] = {}

    @contextmanager
    def or_warning() -> Iterator[None]:
        try:
            yield
        except StoreError as error:
            warnings[str(error)] = None

    with or_warning():
        record = store.tasks.get(task)
        entries.append(Opened(header=record.header))
        if record.closed or record.aborted:
            entries.append(
                Stopped(state="aborted" if record.aborted or record.lost else "finished")
            )
    with or_warning():
        entries += store.tasks.keeps(task)
    for packed_start, result in store.tickets.packed(task):
        with or_warning():
            entries.append(start := load(StepStart, packed_start))
            if steps is None or start.step in steps or start.rollback:
                entries += [load(StepResult, result)] if result else []
                changes = tuple(store.changes.of_step(task, start.step))
                entries.append(Recorded(step=start.step, call="", summary="", changes=changes))
    ledger = fold(task, entries)
    with or_warning():
        commands = store.tickets.commands(task) if steps is None else {}
        for step in ledger.steps:
            step.command = commands.get(step.step)
    ledger.warnings = list(warnings)
    return ledger


def blame(
    store: Store, paths: Sequence[str], text: str | None, nearby: Sequence[str]
) -> tuple[list[Blamed], list[str]]:
    """The changes to a thing, newest first, and what could not be read.

    The thing is the first of the `path:` names that was ever changed, and each resource whose id
    holds `text`. If there is neither, it is each file of the `nearby` tasks whose id does.
    """
    warnings: dict[str, None] = {}

    def read(rows: Iterable[tuple[str, int]]) -> list[Blamed]:
        steps: dict[str, set[int]] = defaultdict(set)
        for task, step in rows:
            steps[task].add(step)
        found: list[Blamed] = []
        for task, numbers in steps.items():
            ledger = outline(store, task, numbers)
            warnings.update((f"Task {task}: {each}", None) for each in ledger.warnings)
            found += _blamed(ledger)
        return sorted(found, key=_age)

    found: list[Blamed] = []
    for path in paths:
        changes = read(_steps_at(store, path))
        at_path = [changes[place] for place in places_at(path, changes, carried=True)]
        if places_at(path, changes, carried=False):
            found = at_path
            break
        found = found or at_path  # Only a folder around it was moved, so it may never have been.
    if text:
        rows = store.changes.with_text(text)
        others = [row[:2] for row in rows if not row[2].startswith("file:")]
        found += (c for c in read(others) if _holds(c, text) and not is_of_files(c))
        if not found:
            near = [row[:2] for row in rows if row[0] in nearby]
            found = [change for change in read(near) if _holds(change, text)]
    return sorted(found, key=_age, reverse=True), list(warnings)


def _steps_at(store: Store, path: str) -> list[tuple[str, int]]:
    """Every step that may concern the path. `places_at` then decides."""
    tasks = {task for task, _ in store.changes.under(id_of(path))}
    moves = store.changes.moves({*tasks, *store.tasks.overlapping(path.removeprefix(PATH))})
    names = names_of(path, [move for _, move in moves])
    around = {folder for name in names for folder in ancestry(name)}
    return [row for name in names for row in store.changes.under(name)] + [
        (task, move.step)
        for task, move in moves
        if around & {move.id, move.depends_on[0]} or names & {*ancestry(move.depends_on[0])}
    ]


def _blamed(ledger: Ledger) -> Iterator[Blamed]:
    prompts = {each.turn: each.prompt for each in ledger.turns}
    for step in ledger.steps:
        confirmer = step.rollback and step.summary.partition(", confirmed by ")[2]
        for change in step.changes:
            yield Blamed(
                **dict(change),
                task=ledger.task,
                at=step.at,
                by=confirmer or ledger.header.submitter or ledger.header.owner,
                prompt=prompts.get(step.turn or 0),
                turn=step.turn,
                summary=step.summary,
            )


def _holds(change: Change, text: str) -> bool:
    return text.casefold() in change.id.casefold()


def _age(change: Blamed) -> tuple[datetime, str, tuple[int, int]]:
    return change.at or _LONG_AGO, change.task, change.position
