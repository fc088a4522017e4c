"""`backout tasks`."""

from typing import Any

import click
from pydantic_core import to_jsonable_python

from backout.cli.common import json_option, print_json, with_client
from backout.cli.ledgers import readable
from backout.cli.screen import minute, print_table, word
from backout.client.api import Client

_PLAIN = ("steps", "title", "workspace")


@click.command()
@click.option("--limit", default=20, type=click.IntRange(1), show_default=True, help="How many.")
@json_option
@with_client
async def command(client: Client, limit: int, as_json: bool) -> None:
    """List the newest tasks."""
    ledgers = [await readable(task) for task in await client.tasks(limit)]
    rows: list[dict[str, Any]] = [
        {
            "task": ledger.task,
            "state": ledger.state,
            "steps": len(ledger.steps),
            "waiting": [step.step for step in ledger.steps if step.state == "waiting"],
            "title": ledger.header.title,
            "workspace": ledger.header.workspace,
            "started": min(times, default=None),
            "last_step": max(times, default=None),
        }
        for ledger in ledgers
        for times in [[step.at for step in ledger.steps if step.at]]
    ]
    if as_json:
        print_json(to_jsonable_python(rows))
        return
    shown = [
        (
            r["task"],
            word("waiting" if r["waiting"] else r["state"]),
            minute(r["last_step"]) if r["last_step"] else "",
            *map(r.get, _PLAIN),
        )
        for r in rows
    ]
    empty = 'No tasks yet. Record a step with "backout run -- COMMAND".'
    print_table(("Task", "State", "Last step", *map(str.title, _PLAIN)), shown, empty=empty)
