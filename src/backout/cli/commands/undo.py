"""`backout undo`."""

import os
from contextlib import suppress
from typing import Any

import click

from backout.cli.common import by_option, force_option, keep_theirs_option, key_option, with_task
from backout.cli.screen import line
from backout.cli.undo_view import propose
from backout.client.paths import here
from backout.client.task import Task
from backout.model.errors import BackoutError
from backout.model.text import quote
from backout.planning.undoing import to_undo

_MOST_TASKS = 10


@click.command()
@click.option("--to", type=int, metavar="N", help="Take back request N and all after it.")
@click.option("--item", "items", multiple=True, metavar="ITEM", help="Include it. Repeatable.")
@force_option
@keep_theirs_option
@click.option("--no-wait", is_flag=True, help="Print the plan and the next command, and return.")
@by_option
@key_option
@with_task
async def command(
    task: Task,
    to: int | None,
    items: tuple[str, ...],
    force: tuple[str, ...],
    keep_theirs: tuple[str, ...],
    **options: Any,
) -> int:
    """Take back the last request. Repeat it to go further back.

    It shows the plan, and "y" confirms it. In a task with no requests, it takes back steps.
    Without a terminal it prints the next command and returns.
    """
    proposal, rollback = await task._undo(to, items, force, keep_theirs)
    again = "undo" if to is None else f"undo --to {to}"
    code = await propose(task.id, proposal, rollback, again, **options)
    if rollback is None and to is None and not options["as_json"] and (other := _other(task)):
        line(f"Another task here has work to undo: backout undo --task {quote(other)}")
    return code


def _other(task: Task) -> str | None:
    """The newest other task of this folder that has anything ticked."""
    from backout.reports.history import outline

    if store := task._session.store:
        for other in store.tasks.overlapping(os.path.realpath(here()))[:_MOST_TASKS]:
            with suppress(BackoutError):
                if other != task.id and to_undo(outline(store, other)).items:
                    return other
    return None
