"""`backout worker`."""

import click

from backout.cli.common import (
    home,
)
from backout.worker.main import Options, serve


@click.command()
@click.option(
    "--address", metavar="HOST:PORT", help="A shared cluster. Default: the embedded server."
)
@click.option("--namespace", metavar="NAME", help='Default: "default".')
@click.option(
    "--task-queue", metavar="NAME", help="This home's own queue. No other home may use it."
)
@click.option(
    "--accept-tasks",
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False),
    help="Also run tasks from any Temporal client, with workspaces under DIR. "
    "This gives a shell to whoever can write to the namespace.",
)
def command(
    address: str | None, namespace: str | None, task_queue: str | None, accept_tasks: str | None
) -> None:
    """Run the home's worker in the foreground."""
    serve(home(), Options(True, address, namespace, task_queue, accept_tasks))
