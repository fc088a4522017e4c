"""`backout quality`."""

from typing import Literal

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
@click.argument("result", type=click.Choice(["pass", "block"]))
@click.option(
    "--reason", default="", metavar="TEXT", help="A refused rollback points back to this."
)
@by_option
@task_option
@json_option
@with_client
async def command(
    client: Client,
    result: Literal["pass", "block"],
    reason: str,
    by: str | None,
    task: str | None,
    as_json: bool,
) -> None:
    """Record a quality result. A block refuses rollbacks until a force-pass."""
    found = client.task(task)
    await found.quality(result, reason, by)
    blocked = (await found.ledger()).quality_block is not None
    stands = ' Rollbacks are refused until "backout force-pass".' if blocked else ""
    acknowledge(
        as_json,
        f"Recorded: quality {result}.{stands}",
        task=found.id,
        result=result,
        blocked=blocked,
    )
