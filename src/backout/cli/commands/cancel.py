"""`backout cancel`."""

import asyncio

import click

from backout.cli.common import by_option, json_option, with_client
from backout.cli.rollback_view import present
from backout.client.api import Client

_PATIENCE_SECONDS = 5


@click.command()
@click.argument("rollback")
@by_option
@json_option
@with_client
async def command(client: Client, rollback: str, by: str | None, as_json: bool) -> int:
    """Cancel a rollback. One that is running stops before its next item."""
    found = client.rollback(rollback)
    state = await found.cancel(by)
    if state.phase == "running":
        try:
            state = await asyncio.wait_for(found.wait(), _PATIENCE_SECONDS)
        except TimeoutError:
            state = await found.look()
    present(state, as_json)
    return 0
