"""`backout widen`."""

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
@click.argument("patterns", metavar="PATTERN...", nargs=-1, required=True)
@by_option
@task_option
@json_option
@with_client
async def command(
    client: Client, patterns: tuple[str, ...], by: str | None, task: str | None, as_json: bool
) -> None:
    """Allow a task more paths. It is recorded, and does not lift a block."""
    found = client.task(task)
    await found.widen(*patterns, by=by)
    acknowledge(
        as_json,
        f"Task {found.id} may now touch {', '.join(patterns)}.",
        task=found.id,
        allow=patterns,
    )
