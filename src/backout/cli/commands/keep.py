"""`backout keep`."""

import click

from backout.cli.common import acknowledge, with_task
from backout.client.task import Task


@click.command()
@click.argument("items", metavar="ITEM...", nargs=-1, required=True)
@with_task
async def command(task: Task, items: tuple[str, ...], as_json: bool) -> None:
    """Mark changes as good, so that a rollback leaves them unless they are named."""
    await task.keep(*items)
    acknowledge(as_json, f"Kept {', '.join(items)}.", task=task.id, kept=items)
