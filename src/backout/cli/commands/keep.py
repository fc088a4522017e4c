"""`backout keep`."""

import click

from backout.cli.common import (
    acknowledge,
    json_option,
    task_option,
    with_client,
)
from backout.client.api import Client


@click.command()
@click.argument("items", metavar="ITEM...", nargs=-1, required=True)
@task_option
@json_option
@with_client
async def command(client: Client, items: tuple[str, ...], task: str | None, as_json: bool) -> None:
    """Mark changes as good, so that a rollback leaves them unless they are named."""
    found = client.task(task)
    await found.keep(*items)
    acknowledge(as_json, f"Kept {', '.join(items)}.", task=found.id, kept=items)
