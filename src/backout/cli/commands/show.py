"""`backout show`."""

import click

from backout.cli.common import json_option, print_json, with_client
from backout.cli.rollback_view import follow, present
from backout.client.api import Client


@click.command()
@click.argument("rollback")
@click.option("--wait", is_flag=True, help="Wait until it is final.")
@click.option("--conflict", metavar="ITEM", help="Show the three sides of this item's conflict.")
@json_option
@with_client
async def command(
    client: Client, rollback: str, wait: bool, conflict: str | None, as_json: bool
) -> int:
    """Show a rollback: what is on offer, its plan, or its report."""
    found = client.rollback(rollback)
    if conflict is None:
        return present(await (follow(found) if wait else found.look()), as_json)
    if wait:
        raise click.UsageError("Give --wait or --conflict, not both.")
    from backout.cli import conflict_view

    sides = await found.conflict(conflict)
    if as_json:
        print_json(conflict_view.as_json(conflict, sides))
    else:
        conflict_view.print_conflict(rollback, conflict, sides)
    return 0
