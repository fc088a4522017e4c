"""`backout confirm`."""

import click

from backout.cli.common import by_option, json_option, key_option, with_client
from backout.cli.rollback_view import follow, present, presenting_refusal
from backout.client.api import Client


@click.command()
@click.argument("rollback")
@click.option(
    "--plan", required=True, metavar="DIGEST", help="The digest of the plan that you read."
)
@by_option
@key_option
@json_option
@with_client
async def command(
    client: Client, rollback: str, plan: str, by: str | None, key: str | None, as_json: bool
) -> int:
    """Confirm a rollback's plan, wait for it, and print the report."""
    found = client.rollback(rollback)
    async with presenting_refusal(found, as_json):
        state = await found.confirm(plan, by, key=key)
    return present(await follow(found) if state.phase == "running" else state, as_json, fresh=True)
