"""`backout rollback`."""

import click

from backout.cli.common import (
    by_option,
    force_option,
    keep_theirs_option,
    key_option,
    tell,
    with_task,
)
from backout.cli.rollback_view import present, see_through
from backout.client.task import Task
from backout.model.rollback import RollbackState
from backout.reports.proposals import heading


@click.command()
@click.argument("wanted", metavar="[FILTER]", required=False)
@click.option(
    "--item",
    "items",
    multiple=True,
    metavar="ITEM",
    help="Select it, or one hunk as 3.2@1. Repeatable.",
)
@force_option
@keep_theirs_option
@click.option("--turn", metavar="last|N|N-M", help="Only what an agent did for those requests.")
@click.option("--no-wait", is_flag=True, help="Print the state and the next command, and return.")
@by_option
@key_option
@with_task
async def command(
    task: Task,
    wanted: str | None,
    items: tuple[str, ...],
    force: tuple[str, ...],
    keep_theirs: tuple[str, ...],
    turn: str | None,
    no_wait: bool,
    by: str | None,
    key: str | None,
    as_json: bool,
) -> int:
    """Choose changes to undo, read the plan, and confirm it.

    FILTER is "all" (straight to the plan), "files", "infra", a path, or text to find in
    a change's id, label or command. An ITEM is a step (3), a range (3-7), a change (3.2), a
    change's id or a path. Without a terminal it prints the next command and returns.
    """
    which = int(turn) if turn and turn.isdecimal() else turn
    rollback = await task.rollback(
        wanted, items=items, force=force, keep_theirs=keep_theirs, turn=which
    )
    remark = ""
    if turn == "last" and (about := await task._about_last_turn()).remarks:
        tell(remark := " ".join(heading(about)))
    if rollback is None:
        return present(RollbackState(task=task.id, phase="empty"), as_json)
    return await see_through(
        rollback,
        by,
        key=key,
        no_wait=no_wait,
        as_json=as_json,
        remark=remark,
        ticked=bool(wanted or turn),
    )
