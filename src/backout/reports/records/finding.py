"""Finding rollbacks and runbook runs, and deriving their records from history."""

from contextlib import suppress
from datetime import datetime
from itertools import count, takewhile
from pathlib import Path

from backout.connection.endpoint import Link
from backout.connection.history import read_history, read_ledger
from backout.model.entries import Entry
from backout.model.errors import BadInput
from backout.model.ledger import Ledger
from backout.model.text import one_line
from backout.planning.fold import fold
from backout.reports.records.model import Records
from backout.reports.records.rollback import rollback_records
from backout.reports.records.rollback_history import read_rollback
from backout.reports.records.runbook import run_of, runbook_records
from backout.runbooks.model import RUN
from backout.runbooks.runs import Runs
from backout.store.database import undamaged


async def read_records(link: Link, given: str) -> Records:
    """`given` is a rollback's id, or that of the task that records a runbook's run."""
    described = await link.describe(given)
    if described and described.workflow_type == "Rollback":
        history = await read_rollback(link, given, described.run_id)
        ledger = Ledger(task="")
        if history.request:
            with suppress(BadInput):  # It was refused for naming no task.
                ledger = await _ledger_at(link, history.request.task, history.ended)
        return rollback_records(history, ledger)
    run = None
    with suppress(BadInput):
        run = run_of(await read_ledger(link, given))
    if run is None:
        raise BadInput(
            f"History has no rollback or runbook run named {one_line(given)}. "
            'See "backout record list".'
        )
    subject = run.opened.subject
    return runbook_records(run, await _ledger_at(link, subject, run.ended) if subject else None)


async def records_of_task(link: Link, task: str) -> list[Records]:
    """Oldest first. One whose history has expired is left out."""
    ledger = await read_ledger(link, task)
    names = [task] if run_of(ledger) else []
    names += [str(note.data[RUN]) for note in ledger.notes if RUN in note.data]
    names += [step.rollback for step in ledger.steps if step.rollback]
    names += link.store.rollbacks.ids(task) if link.store else []
    for number in count(1):
        name = f"{task}-rollback-{number}"
        if name not in names and not await link.describe(name):
            break
        names.append(name)
    found = []
    for name in dict.fromkeys(names):
        with suppress(BadInput):
            found.append(await read_records(link, name))
    return sorted(found, key=lambda each: each.operations.started)


def tasks_aside(link: Link, folder: str) -> list[str]:
    """The own tasks of the runs and restores that began in the folder, or acted around or in it."""
    if link.store is None:
        return []
    here = Path(folder).resolve()
    begun = {run.task for run in Runs(link.store).all() if run.cwd == str(here)}
    return [
        task.id
        for task in undamaged(link.store.tasks.ids(), link.store.tasks.get)
        if task.id in begun or (task.aside and _are_nested(here, Path(task.workspace)))
    ]


def _are_nested(one: Path, other: Path) -> bool:
    return one.is_relative_to(other) or other.is_relative_to(one)


async def _ledger_at(link: Link, task: str, until: datetime | None) -> Ledger:
    """The task as it was then, so that a record does not change with what came later."""

    def is_earlier(entry: Entry) -> bool:
        at = getattr(entry, "at", None)
        return not (at and until and at > until)

    entries = takewhile(is_earlier, (await read_history(link, task)).entries)
    store = link.store
    return fold(task, entries, lambda step: store.changes.of_step(task, step) if store else ())
