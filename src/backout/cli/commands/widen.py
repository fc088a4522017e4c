"""`backout widen`."""

import click

from backout.cli.common import acknowledge, by_option, key_option, with_task
from backout.client.task import Task


@click.command()
@click.argument("patterns", metavar="PATTERN...", nargs=-1, required=True)
@by_option
@key_option
@with_task
async def command(
    task: Task, patterns: tuple[str, ...], by: str | None, key: str | None, as_json: bool
) -> None:
    """Allow a task more paths. It is recorded, and does not lift a block."""
    await task.widen(*patterns, by=by, key=key)
    acknowledge(
        as_json,
        f"Task {task.id} may now touch {', '.join(patterns)}.",
        task=task.id,
        allow=patterns,
    )
