"""`backout prompt`."""

import click

from backout.cli.common import print_page, with_task
from backout.client.task import Task
from backout.reports.prompt import prompt_page, prompt_sections


@click.command()
@with_task
async def command(task: Task, as_json: bool) -> None:
    """Print a task's limits as a prompt for its agent."""
    ledger = await task.ledger()
    sections = prompt_sections(ledger)
    page = prompt_page(sections)
    print_page(as_json, {"task": ledger.task, "prompt": page, "sections": sections}, page)
