"""`backout up`."""

import click

from backout.cli.commands.status import print_status
from backout.cli.common import home, json_option
from backout.local.launch import start_worker
from backout.local.wire import retire_first_release


@click.command()
@json_option
def command(as_json: bool) -> None:
    """Start the worker and the embedded server. Other commands do this when they need to."""
    retire_first_release(str(home()))
    start_worker(str(home()))
    print_status(as_json)
