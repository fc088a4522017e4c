"""`backout run`."""

import click

from backout.cli.common import task_option
from backout.local.run import run


@click.command(context_settings={"allow_interspersed_args": False})
@task_option
@click.option(
    "--irreversible", metavar="WHY", help="It cannot be undone, so it waits for approval."
)
@click.argument("argv", nargs=-1, required=True, metavar="-- COMMAND...")
def command(task: str | None, irreversible: str | None, argv: tuple[str, ...]) -> int:
    """Run a command as one recorded step.

    It keeps your terminal, environment and signals, and starts a task if this folder has none.
    The exit code is the command's, or 125 if it did not run or broke the task's limits.
    """
    return run(list(argv), task, irreversible)
