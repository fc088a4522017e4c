"""`backout redo`."""

from typing import Any

import click

from backout.cli.common import (
    by_option,
    force_option,
    json_option,
    keep_theirs_option,
    key_option,
    with_client,
)
from backout.cli.undo_view import propose
from backout.client.api import Client


@click.command()
@click.option("--item", "items", multiple=True, metavar="ITEM", help="Include it. Repeatable.")
@force_option
@keep_theirs_option
@click.option("--no-wait", is_flag=True, help="Print the plan and the next command, and return.")
@by_option
@key_option
@click.option(
    "--task",
    "named",
    metavar="ID",
    help="Default: BACKOUT_TASK, then this workspace's task that was last rolled back.",
)
@json_option
@with_client
async def command(
    client: Client,
    named: str | None,
    items: tuple[str, ...],
    force: tuple[str, ...],
    keep_theirs: tuple[str, ...],
    **options: Any,
) -> int:
    """Bring back what the last undo or rollback took. Repeat it to go further forward.

    It shows the plan, and "y" confirms it. Without a terminal it prints the next command and
    returns.
    """
    task = await client.find_task(named) if named else client._last_rolled_back()
    proposal, rollback = await task._redo(items, force, keep_theirs)
    return await propose(task.id, proposal, rollback, "redo", **options)
