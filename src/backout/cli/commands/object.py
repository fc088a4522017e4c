"""`backout object`."""

import click

from backout.cli.common import by_option, json_option, with_client
from backout.cli.rollback_view import present
from backout.client.api import Client


@click.command()
@click.argument("rollback")
@click.option("--reason", required=True, metavar="TEXT", help="Why it should not run.")
@by_option
@json_option
@with_client
async def command(
    client: Client, rollback: str, reason: str, by: str | None, as_json: bool
) -> None:
    """As the task's reviewer, refuse a waiting rollback."""
    present(await client.rollback(rollback).object(reason, by), as_json)
