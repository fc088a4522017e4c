"""`backout hook`. `backout.cli.entry` runs a well-formed call without loading this."""

import click

from backout.local.agents import AGENTS
from backout.local.home import find_home
from backout.local.hook import hook


@click.command()
@click.argument("agent", type=click.Choice(list(AGENTS)))
def command(agent: str) -> int:
    """Handle one event of an agent's hooks, from stdin."""
    return hook(find_home(), agent)
