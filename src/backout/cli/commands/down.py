"""`backout down`."""

import click

from backout.cli.common import acknowledge, home, json_option
from backout.connection.session import stop_services


@click.command()
@json_option
def command(as_json: bool) -> None:
    """Stop the worker and the embedded server. Nothing is lost.

    A rollback that is running goes on when they next start. "backout cancel" ends it.
    """
    stopped = stop_services(home())
    acknowledge(as_json, "Stopped." if stopped else "Nothing was running.", stopped=stopped)
