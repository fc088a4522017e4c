"""`backout approve`."""

import click

from backout.cli.common import acknowledge, by_option, key_option, with_task
from backout.client.task import Task


@click.command()
@click.argument("step", type=int)
@by_option
@key_option
@with_task
async def command(task: Task, step: int, by: str | None, key: str | None, as_json: bool) -> None:
    """Let a step that waits at a gate run, or accept one that broke the limits."""
    await task.approve(step, by, key=key)
    acknowledge(as_json, f"Step {step} is approved.", task=task.id, step=step, approved=True)
