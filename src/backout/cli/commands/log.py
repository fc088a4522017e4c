"""`backout log`."""

from datetime import UTC, datetime
from typing import Any

import click

from backout.cli.common import home, json_option, print_json, task_option, tell, with_client
from backout.cli.ledger_view import print_ledger
from backout.cli.ledgers import others, readable
from backout.cli.screen import line
from backout.client.api import Client
from backout.client.paths import KEYWORDS
from backout.model.errors import BadInput
from backout.model.ledger import Ledger
from backout.reports.searching import Found, Grep, keep_matching, keep_since, moment


@click.command()
@click.argument("wanted", metavar="[FILTER]", required=False)
@click.option(
    "--all",
    "whole",
    is_flag=True,
    help="Every task of the workspace, unless --task names one, with nothing cut or folded.",
)
@click.option("--since", metavar="WHEN", help="Only steps since then: 30m, 2h, 3d, today, a date.")
@click.option("--grep", metavar="TEXT", help="Only changes that added or removed a line with this.")
@task_option
@json_option
@with_client
async def command(
    client: Client,
    wanted: str | None,
    whole: bool,
    since: str | None,
    grep: str | None,
    task: str | None,
    as_json: bool,
) -> None:
    """Show a task's steps and what each changed.

    FILTER is "files", "infra", the path of a file or a folder, or text to find in a change's id,
    label or command.
    """
    start = None if since is None else moment(since, datetime.now(UTC))
    wanted = None if (wanted or "").casefold() == "all" else wanted
    named, spans = await client.find_task(task, reading=True), whole and not task
    current = await (readable(named) if spans else named.ledger())
    search = None if grep is None else _grep(client, named.id, grep)
    narrowed = bool(wanted or start or search)
    is_search = wanted and wanted.casefold() not in KEYWORDS

    def narrow(ledger: Ledger) -> tuple[Ledger, Found | None]:
        if wanted:  # First, since a path is followed through later moves.
            keep_matching(ledger, wanted)
        if start:
            keep_since(ledger, start)
        return ledger, search.narrow(ledger) if search else {} if is_search else None

    every = [narrow(each) async for each in others(client, current, start)] if spans else []
    every.append(narrow(current))
    shown = [each for each in every if each[0].steps or not narrowed]
    if as_json:
        tasks = {"tasks": [_json(*each) for each in reversed(shown)]} if whole else {}
        print_json(_json(*every[-1]) | tasks)
    else:
        for number, (ledger, found) in enumerate(shown := shown or every[-1:]):
            if number:
                line()
            empty = "No steps match." if narrowed else "No steps."
            print_ledger(ledger, whole=whole, found=found, empty=empty)
        if narrowed and not (current.steps or whole or task):
            line("--all searches the workspace's other tasks too.", style="dim")
    listed = {ledger.task for ledger, _ in shown}
    for ledger, _ in every:
        for warning in () if ledger.task in listed else ledger.warnings:
            tell(f"Task {ledger.task}: {warning}")


def _grep(client: Client, task: str, text: str) -> Grep:
    store = client._session.store
    if not text or "\n" in text:
        raise BadInput("--grep takes text that fits on one line.")
    if not (store and store.tasks.has(task)):
        raise BadInput(f"--grep reads the saved copies of {task}. Run it where the task ran.")
    return Grep(home(), store, text)


def _json(ledger: Ledger, found: Found | None) -> dict[str, Any]:
    value = ledger.model_dump(mode="json")
    for step in value["steps"] if found else ():
        for change in step["changes"]:
            hits = (found or {})[change["item"]]
            change["matches"] = [{"item": hit.item, "line": hit.line} for hit in hits]
    return value
