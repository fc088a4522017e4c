"""`backout log`."""

import click

from backout.cli.common import print_json, with_task
from backout.cli.ledger_view import print_ledger
from backout.client.task import Task
from backout.planning.selection import matches


@click.command()
@click.argument("wanted", metavar="[FILTER]", required=False)
@click.option("--all", "whole", is_flag=True, help="List every change of a large step.")
@with_task
async def command(task: Task, wanted: str | None, whole: bool, as_json: bool) -> None:
    """Show a task's steps and what each changed.

    FILTER is "files", "infra", or text to find in a change's id, label or command.
    """
    ledger = await task.ledger()
    if wanted and wanted.casefold() != "all":
        is_text = wanted.casefold() not in ("files", "infra")
        for step in ledger.steps:
            step.changes = [change for change in step.changes if matches(wanted, change, step)]
        ledger.steps = [
            step
            for step in ledger.steps
            if step.changes or (is_text and wanted.casefold() in step.summary.casefold())
        ]
    if as_json:
        print_json(ledger.model_dump(mode="json"))
    else:
        print_ledger(ledger, whole=whole)
