"""`backout mcp`."""

import asyncio
import os

import click


@click.command()
@click.option(
    "--task", metavar="ID", help="Default: BACKOUT_TASK, then a new task at the first step."
)
@click.option(
    "--workspace",
    type=click.Path(exists=True, file_okay=False),
    default=".",
    help="The folder of a new task. Default: this one.",
)
def command(task: str | None, workspace: str) -> None:
    """Serve recorded file and shell tools to an MCP client, on stdin and stdout.

    The agent can read the ledger and propose a rollback. It cannot approve anything.
    """
    from backout.agents.mcp.server import serve

    asyncio.run(serve(os.path.realpath(workspace), task or os.environ.get("BACKOUT_TASK")))
