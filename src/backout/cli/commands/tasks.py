"""`backout tasks`."""

from typing import Any

import click

from backout.cli.common import json_option, print_json, with_client
from backout.cli.screen import print_table, word
from backout.client.api import Client

_PLAIN = ("steps", "title", "workspace")


@click.command()
@click.option("--limit", default=20, type=click.IntRange(1), show_default=True, help="How many.")
@json_option
@with_client
async def command(client: Client, limit: int, as_json: bool) -> None:
    """List the newest tasks."""
    ledgers = [await task.ledger() for task in await client.tasks(limit)]
    rows: list[dict[str, Any]] = [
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
        return
    shown = [
        (r["task"], word("waiting" if r["waiting"] else r["state"]), *map(r.get, _PLAIN))
        for r in rows
    ]
    empty = 'No tasks yet. Record a step with "backout run -- COMMAND".'
    print_table(("Task", "State", *map(str.title, _PLAIN)), shown, empty=empty)
