"""`backout show`."""

import click

from backout.cli.common import json_option, with_client
from backout.cli.rollback_view import follow, present
from backout.client.api import Client


@click.command()
@click.argument("rollback")
@click.option("--wait", is_flag=True, help="Wait until it is final.")
@json_option
@with_client
async def command(client: Client, rollback: str, wait: bool, as_json: bool) -> int:
    """Show a rollback: what is on offer, its plan, or its report."""
    found = client.rollback(rollback)
    return present(await (follow(found) if wait else found.look()), as_json)
