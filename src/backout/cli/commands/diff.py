"""`backout diff`."""

from collections.abc import Iterable

import click

from backout.cli.common import home, print_json, with_task
from backout.cli.ledger_view import marks
from backout.cli.screen import line, print_diff
from backout.client.pages import remote_diffs
from backout.client.task import Task
from backout.model.change import Change
from backout.planning.items import resolve
from backout.reports.diffs import diff_of


@click.command()
@click.argument("items", metavar="[ITEM]...", nargs=-1)
@with_task
async def command(task: Task, items: tuple[str, ...], as_json: bool) -> None:
    """Show what changes did, from before to after.

    An ITEM is a step (3), a range (3-7), a change (3.2) or a change's id. With none, it shows
    every change that has not been undone.
    """
    every = list((await task.ledger()).changes())
    session = task._session
    found: Iterable[tuple[Change, str]]
    if session.store and session.store.tasks.has(task.id):
        standing = {change.item for change in every if change.stands}
        wanted = resolve(items, every, every) if items else standing
        found = ((c, diff_of(home(), task.id, c.item)) for c in every if c.item in wanted)
    else:
        found = [(each, each.diff) for each in await remote_diffs(session, task.id, list(items))]
        wanted = {change.item for change, _ in found}
    if as_json:
        print_json([change.model_dump(mode="json") | {"diff": diff} for change, diff in found])
        return
    for change, diff in found:
        flags = "".join(f" [{mark}]" for mark in marks(change))
        line(f"{change.item} {change.label}{flags}", style="bold yellow")
        if not change.reversible:
            line("; ".join(change.notes))
        print_diff(diff)
    if not wanted:
        line("No changes.")
