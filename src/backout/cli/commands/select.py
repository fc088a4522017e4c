"""`backout select`."""

import click

from backout.cli.common import force_option, json_option, with_client
from backout.cli.rollback_view import present
from backout.client.api import Client


@click.command()
@click.argument("rollback")
@click.argument("items", metavar="[ITEM]...", nargs=-1)
@force_option
@json_option
@with_client
async def command(
    client: Client, rollback: str, items: tuple[str, ...], force: tuple[str, ...], as_json: bool
) -> int:
    """Choose a waiting rollback's items and print its plan. Choosing none cancels it."""
    return present(await client.rollback(rollback).select(items, force), as_json)
