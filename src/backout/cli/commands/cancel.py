"""`backout cancel`."""

import click

from backout.cli.common import by_option, json_option, with_client
from backout.cli.rollback_view import present
from backout.client.api import Client


@click.command()
@click.argument("rollback")
@by_option
@json_option
@with_client
async def command(client: Client, rollback: str, by: str | None, as_json: bool) -> int:
    """Cancel a rollback that has not been confirmed."""
    return present(await client.rollback(rollback).cancel(by), as_json)
