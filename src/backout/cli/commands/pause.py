"""`backout pause`."""

import click

from backout.cli.common import acknowledge, by_option, home, json_option
from backout.client.approver import approver
from backout.engine.hooks.gaps import set_paused


@click.command()
@by_option
@json_option
def command(by: str | None, as_json: bool) -> None:
    """Let agents work unrecorded, with no limits or gates. The ledger shows the gap."""
    changed = set_paused(str(home()), True, approver(by))
    sentence = 'Nothing that an agent does is recorded or gated until "backout resume".'
    acknowledge(as_json, f"{'Paused' if changed else 'Already paused'}. {sentence}", paused=True)
