"""`backout quality`."""

from typing import Literal

import click

from backout.cli.common import acknowledge, by_option, with_task
from backout.client.task import Task


@click.command()
@click.argument("result", type=click.Choice(["pass", "block"]))
@click.option(
    "--reason", default="", metavar="TEXT", help="A refused rollback points back to this."
)
@by_option
@with_task
async def command(
    task: Task,
    result: Literal["pass", "block"],
    reason: str,
    by: str | None,
    as_json: bool,
) -> None:
    """Record a quality result. A block refuses rollbacks until a force-pass."""
    await task.quality(result, reason, by)
    blocked = (await task.ledger()).quality_block is not None
    stands = ' Rollbacks are refused until "backout force-pass".' if blocked else ""
    acknowledge(
        as_json,
        f"Recorded: quality {result}.{stands}",
        task=task.id,
        result=result,
        blocked=blocked,
    )
