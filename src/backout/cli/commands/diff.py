"""`backout diff`."""

import click

from backout.cli.common import (
    home,
    json_option,
    print_json,
    task_option,
    with_client,
)
from backout.cli.ledger_view import marks
from backout.cli.screen import line, print_diff, text
from backout.client.api import Client
from backout.planning.items import resolve
from backout.reports.diffs import diff_of


@click.command()
@click.argument("items", metavar="[ITEM]...", nargs=-1)
@task_option
@json_option
@with_client
async def command(client: Client, items: tuple[str, ...], task: str | None, as_json: bool) -> None:
    """Show what changes did, from before to after.

    An ITEM is a step (3), a range (3-7), a change (3.2) or a change's id. With none, it shows
    every change that has not been undone.
    """
    ledger = await client.task(task).ledger()
    every = list(ledger.changes())
    standing = {change.item for change in every if change.state != "undone" and not change.undoes}
    wanted = resolve(items, every, every) if items else standing
    found = (
        (change, diff_of(home(), ledger.task, change)) for change in every if change.item in wanted
    )
    if as_json:
        print_json([change.model_dump(mode="json") | {"diff": diff} for change, diff in found])
        return
    for change, diff in found:
        flags = "".join(f" [{mark}]" for mark in marks(change))
        line(text(f"{change.item} {change.label}{flags}", "bold yellow"))
        if not change.reversible:
            line("; ".join(change.notes))
        print_diff(diff)
    if not wanted:
        line("No changes.")
