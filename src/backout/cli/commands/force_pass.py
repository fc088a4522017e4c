"""`backout force-pass`."""

import click

from backout.cli.common import acknowledge, key_option, with_task
from backout.client.task import Task


@click.command()
@click.option("--by", required=True, metavar="NAME", help="Who answers for it.")
@click.option("--reason", required=True, metavar="TEXT", help="Why the block does not stand.")
@key_option
@with_task
async def command(task: Task, by: str, reason: str, key: str | None, as_json: bool) -> None:
    """Let rollbacks go on in spite of a quality block. A new block needs a new one."""
    await task.force_pass(by, reason, key=key)
    acknowledge(as_json, f"Force-passed by {by}.", task=task.id, by=by, blocked=False)
