"""`backout force-pass`."""

import click

from backout.cli.common import (
    acknowledge,
    json_option,
    task_option,
    with_client,
)
from backout.client.api import Client


@click.command()
@click.option("--by", required=True, metavar="NAME", help="Who answers for it.")
@click.option("--reason", required=True, metavar="TEXT", help="Why the block does not stand.")
@task_option
@json_option
@with_client
async def command(client: Client, by: str, reason: str, task: str | None, as_json: bool) -> None:
    """Let rollbacks go on in spite of a quality block. A new block needs a new one."""
    found = client.task(task)
    await found.force_pass(by, reason)
    acknowledge(as_json, f"Force-passed by {by}.", task=found.id, by=by, blocked=False)
