"""`backout start`."""

import click

from backout.cli.common import acknowledge, json_option, with_client
from backout.client.api import Client
from backout.model.reading import read_task_file


@click.command()
@click.option("--id", "task_id", metavar="ID", help="Default: a new one.")
@click.option("--workspace", metavar="DIR", help="Default: the spec's, or this folder.")
@click.option("--title", metavar="TEXT", help="What the task is for.")
@click.option("--spec", metavar="FILE", help="A task file without steps: owner, limits, evidence.")
@json_option
@with_client
async def command(
    client: Client,
    task_id: str | None,
    workspace: str | None,
    title: str | None,
    spec: str | None,
    as_json: bool,
) -> None:
    """Start a task and print its id."""
    keys = read_task_file(spec).model_dump(exclude_unset=True) if spec else {}
    keys |= {name: value for name, value in (("workspace", workspace), ("title", title)) if value}
    task = await client.start(id=task_id, **keys)
    acknowledge(as_json, task.id, task=task.id)
