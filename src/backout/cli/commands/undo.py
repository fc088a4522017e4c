"""`backout undo`."""

from typing import Any

import click

from backout.cli.common import by_option, force_option, key_option, with_task
from backout.cli.undo_view import propose
from backout.client.task import Task


@click.command()
@click.option("--to", type=int, metavar="N", help="Take back request N and all after it.")
@click.option("--item", "items", multiple=True, metavar="ITEM", help="Include it. Repeatable.")
@force_option
@click.option("--no-wait", is_flag=True, help="Print the plan and the next command, and return.")
@by_option
@key_option
@with_task
async def command(
    task: Task, to: int | None, items: tuple[str, ...], force: tuple[str, ...], **options: Any
) -> int:
    """Take back the last request. Repeat it to go further back.

    It shows the plan, and "y" confirms it. In a task with no requests, it takes back steps.
    Without a terminal it prints the next command and returns.
    """
    proposal, rollback = await task._undo(to, items, force)
    again = "undo" if to is None else f"undo --to {to}"
    return await propose(task.id, proposal, rollback, again, **options)
