"""`backout install`."""

import os

import click

from backout.agents.base import setup_of
from backout.agents.health import agent_checks
from backout.agents.install import install
from backout.cli.common import acknowledge, home, json_option
from backout.cli.databases import suggestions
from backout.compensations.files.git import repository_of
from backout.local.agents import AGENTS
from backout.local.hook_state import is_paused


@click.command()
@click.argument("agent", type=click.Choice(list(AGENTS)))
@click.option(
    "--workspace", metavar="DIR", help="Default: this folder's repository, or else this folder."
)
@json_option
def command(agent: str, workspace: str | None, as_json: bool) -> int:
    """Record what a coding agent does in a workspace.

    It adds hooks to the agent's user-level settings and keeps everything else there. Run it in
    each workspace that you want recorded; repeating it is harmless.
    """
    folder = os.path.realpath(workspace or repository_of(os.getcwd()) or ".")
    changed = [str(path) for path in install(str(home()), agent, folder)]
    problems = [check for check in agent_checks(str(home()), agent, folder) if check.result != "ok"]
    warnings = [check.detail for check in problems]
    if is_paused(str(home())):
        warnings.append('Recording is paused. Run "backout resume".')
    lines = [f"Updated {path}" for path in changed]
    lines += setup_of(agent, str(home())).notes
    lines += (f"Warning: {warning}" for warning in warnings)
    failed = any(check.result == "failed" for check in problems)
    if not failed:
        lines.append(
            f"New {AGENTS[agent]} conversations in {folder} are recorded. "
            'See them with "backout log", and undo with "backout rollback".'
        )
    advice = suggestions(home(), folder)
    fields = {"agent": agent, "workspace": folder, "changed": changed, "warnings": warnings}
    acknowledge(as_json, "\n".join(lines + advice), **fields, suggestions=advice)
    return int(failed)
