"""`backout tasks`."""

import click

from backout.cli.common import (
    json_option,
    print_json,
    with_client,
)
from backout.cli.screen import console, line, table, text, word
from backout.client.api import Client


@click.command()
@click.option("--limit", default=20, type=click.IntRange(1), show_default=True, help="How many.")
@json_option
@with_client
async def command(client: Client, limit: int, as_json: bool) -> None:
    """List the newest tasks."""
    ledgers = [await task.ledger() for task in await client.tasks(limit)]
    rows = [
        {
            "task": ledger.task,
            "state": ledger.state,
            "steps": len(ledger.steps),
            "waiting": [step.step for step in ledger.steps if step.state == "waiting"],
            "title": ledger.header.title,
            "workspace": ledger.header.workspace,
        }
        for ledger in ledgers
    ]
    if as_json:
        print_json(rows)
    elif not rows:
        line('No tasks yet. Record a step with "backout run -- COMMAND".')
    else:
        shown = table("Task", "State", "Steps", "Title", "Workspace")
        for row in rows:
            state = word("waiting" if row["waiting"] else str(row["state"]))
            shown.add_row(
                text(row["task"]),
                state,
                *(text(row[key]) for key in ("steps", "title", "workspace")),
            )
        console().print(shown)
