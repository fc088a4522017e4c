"""`backout record`."""

import os

import click

from backout.cli.common import json_option, print_json, print_page, task_option, with_client
from backout.cli.screen import minute, print_table, word
from backout.client.api import Client
from backout.model.errors import BadInput
from backout.model.text import one_line
from backout.reports.records.finding import read_records, records_of_task, tasks_aside
from backout.reports.records.model import Records
from backout.reports.records.pages import incident_page, operations_page

_LISTED = {"id", "kind", "task", "started", "ended", "outcome", "detail"}
id_argument = click.argument("given", metavar="[ID]", required=False)


@click.group()
def command() -> None:
    """Export the records of a rollback or a runbook's run."""


@command.command("list")
@task_option
@json_option
@with_client
async def list_them(client: Client, task: str | None, as_json: bool) -> None:
    """List a task's rollbacks and runbook runs, refused and cancelled ones too."""
    named, every = await _of_task(client, task)
    found = [each.operations for each in every]
    if as_json:
        print_json([each.model_dump(mode="json", include=_LISTED) for each in found])
    else:
        rows = [(each.id, minute(each.started), word(each.outcome), each.detail) for each in found]
        empty = f"Task {named} has had no rollback or runbook."
        print_table(("Id", "Started", "Result", "Detail"), rows, empty=empty)


@command.command()
@id_argument
@task_option
@json_option
@with_client
async def operations(client: Client, given: str | None, task: str | None, as_json: bool) -> None:
    """Each step's class, approval and evidence, and which safety rules held.

    ID is a rollback or a runbook's run. Default: the task's newest. It prints Markdown.
    """
    record = (await _records(client, given, task)).operations
    print_page(as_json, record.model_dump(mode="json", by_alias=True), operations_page(record))


@command.command()
@id_argument
@task_option
@json_option
@with_client
async def incident(client: Client, given: str | None, task: str | None, as_json: bool) -> None:
    """The trigger, the owner, the timeline, what was undone and what remains.

    ID is a rollback or a runbook's run. Default: the task's newest. It prints Markdown.
    """
    record = (await _records(client, given, task)).incident
    print_page(as_json, record.model_dump(mode="json"), incident_page(record))


async def _records(client: Client, given: str | None, task: str | None) -> Records:
    if given:
        return await read_records(client._session, one_line(given))
    named, found = await _of_task(client, task)
    if found:
        return found[-1]
    raise BadInput(f"Task {named} has had no rollback or runbook, so it has no record.")


async def _of_task(client: Client, task: str | None) -> tuple[str, list[Records]]:
    """A folder with no task may still have had a runbook's run or a snapshot's restore."""
    try:
        tasks = [(await client.find_task(task, reading=True)).id]
    except BadInput:
        if task or not (tasks := tasks_aside(client._session, os.getcwd())):
            raise
    found = [each for named in tasks for each in await records_of_task(client._session, named)]
    once = {each.operations.id: each for each in found}
    return tasks[0], sorted(once.values(), key=lambda each: each.operations.started)
