"""`backout deny`."""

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
@click.argument("step", type=int)
@click.option("--reason", default="", metavar="TEXT", help="The step's caller is told this.")
@by_option
@task_option
@json_option
@with_client
async def command(
    client: Client, step: int, reason: str, by: str | None, task: str | None, as_json: bool
) -> None:
    """Refuse a step that waits at a gate."""
    found = client.task(task)
    await found.deny(step, by, reason)
    acknowledge(as_json, f"Step {step} is denied.", task=found.id, step=step, approved=False)
