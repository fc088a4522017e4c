"""`backout abort`."""

import click

from backout.cli.common import (
    acknowledge,
    by_option,
    json_option,
    task_option,
    with_client,
)
from backout.client.api import Client


@click.command()
@click.option("--reason", default="", metavar="TEXT", help="For the ledger.")
@by_option
@task_option
@json_option
@with_client
async def command(
    client: Client, reason: str, by: str | None, task: str | None, as_json: bool
) -> None:
    """Block further steps and interrupt the running one. It undoes nothing."""
    found = client.task(task)
    await found.abort(reason, by)
    state = (await found.ledger()).state
    sentence = (
        f'Task {found.id} is {state}. Nothing was undone: see "backout log" and "backout rollback".'
    )
    acknowledge(as_json, sentence, task=found.id, state=state)
