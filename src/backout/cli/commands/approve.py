"""`backout approve`."""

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
@by_option
@task_option
@json_option
@with_client
async def command(
    client: Client, step: int, by: str | None, task: str | None, as_json: bool
) -> None:
    """Let a step that waits at a gate run, or accept one that broke the limits."""
    found = client.task(task)
    await found.approve(step, by)
    acknowledge(as_json, f"Step {step} is approved.", task=found.id, step=step, approved=True)
