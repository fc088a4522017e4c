"""`backout resume`."""

import click

from backout.cli.common import acknowledge, by_option, home, json_option
from backout.client.approver import user_name
from backout.engine.hooks.gaps import set_paused


@click.command()
@by_option
@json_option
def command(by: str | None, as_json: bool) -> None:
    """Record agents again after a pause."""
    changed = set_paused(str(home()), False, user_name(by))
    acknowledge(as_json, "Recording again." if changed else "It was not paused.", paused=False)
