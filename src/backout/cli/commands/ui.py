"""`backout ui`."""

import webbrowser

import click

from backout.cli.common import acknowledge, json_option, with_client
from backout.cli.screen import is_interactive
from backout.client.api import Client
from backout.model.errors import BackoutError


@click.command()
@click.argument("workflow", metavar="[TASK|ROLLBACK]", required=False)
@json_option
@with_client
async def command(client: Client, workflow: str | None, as_json: bool) -> None:
    """Print the address of Temporal's web UI, and open it from a terminal."""
    url = await client.page(workflow)
    if url is None:
        raise BackoutError(
            "Backout does not know the cluster's web UI. Set cluster.ui in the settings."
        )
    acknowledge(as_json, url, ui=url)
    if is_interactive() and not as_json:
        webbrowser.open(url)
