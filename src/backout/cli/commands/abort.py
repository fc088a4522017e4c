"""`backout abort`."""

import click

from backout.cli.common import acknowledge, by_option, with_task
from backout.client.task import Task


@click.command()
@click.option("--reason", default="", metavar="TEXT", help="For the ledger.")
@by_option
@with_task
async def command(task: Task, reason: str, by: str | None, as_json: bool) -> None:
    """Block further steps and interrupt the running one. It undoes nothing."""
    await task.abort(reason, by)
    state = (await task.ledger()).state
    sentence = (
        f'Task {task.id} is {state}. Nothing was undone: see "backout log" and "backout rollback".'
    )
    acknowledge(as_json, sentence, task=task.id, state=state)
