"""`backout deny`."""

import click

from backout.cli.common import acknowledge, by_option, with_task
from backout.client.task import Task


@click.command()
@click.argument("step", type=int)
@click.option("--reason", default="", metavar="TEXT", help="The step's caller is told this.")
@by_option
@with_task
async def command(task: Task, step: int, reason: str, by: str | None, as_json: bool) -> None:
    """Refuse a step that waits at a gate."""
    await task.deny(step, by, reason)
    acknowledge(as_json, f"Step {step} is denied.", task=task.id, step=step, approved=False)
