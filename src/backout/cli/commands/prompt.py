"""`backout prompt`."""

import click

from backout.cli.common import json_option, print_json, task_option, with_client
from backout.client.api import Client
from backout.reports.prompt import prompt_page, prompt_sections


@click.command()
@task_option
@json_option
@with_client
async def command(client: Client, task: str | None, as_json: bool) -> None:
    """Print a task's limits as a prompt for its agent."""
    ledger = await client.task(task).ledger()
    sections = prompt_sections(ledger)
    if as_json:
        print_json({"task": ledger.task, "prompt": prompt_page(sections), "sections": sections})
    else:
        click.echo(prompt_page(sections), nl=False)
