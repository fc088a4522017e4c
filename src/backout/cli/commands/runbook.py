"""`backout runbook`."""

import asyncio
import os
from typing import Any

import click

from backout.cli.common import (
    acknowledge,
    by_option,
    home,
    json_option,
    key_option,
    print_json,
    tell,
    with_client,
)
from backout.cli.runbook_terminal import Terminal
from backout.cli.screen import is_interactive, line, print_table, text, word
from backout.client.api import Client
from backout.client.approver import approver, inside, user_name
from backout.client.signing import chosen_key
from backout.model.approvals import approve_command
from backout.model.checked import checked
from backout.model.errors import BadInput, Refused
from backout.model.runbook import workflow_of
from backout.model.signals import Plain
from backout.model.text import one_line, quote
from backout.planning.policy import not_the_owner
from backout.reports.records.finding import read_records
from backout.runbooks.agreement import sign_trust
from backout.runbooks.attending import Attendance
from backout.runbooks.run import not_a_person, runs_of, start_run
from backout.runbooks.runs import RunRecord
from backout.runbooks.trust import Loaded, Trust, hash_of, load_runbook
from backout.store.store import Store

_SHORTEST_HASH = 12
_EXIT_CODES = {"failed": 1, "refused": Refused.exit_code}
runbook_argument = click.argument("given", metavar="NAME|FILE")


@click.group()
def command() -> None:
    """Review, trust and run runbooks that revert a release."""


@command.command()
@runbook_argument
@json_option
def show(given: str, as_json: bool) -> None:
    """Check a runbook, and show its steps, its hash and who trusts it. It runs nothing."""
    trust = _trust()
    loaded = load_runbook(trust.locate(given))
    trusters = trust.trusters(loaded)
    if as_json:
        print_json(loaded.runbook.model_dump(by_alias=True) | _identity(loaded, trusters))
        return
    _print(loaded)
    if trusters:
        line(f"Trusted by {' and '.join(trusters)}.")
    else:
        short = "" if inside() else f" --hash {loaded.hash[:_SHORTEST_HASH]}"
        line(f"Not trusted. To trust it: backout runbook trust {quote(given)}{short}")


@command.command("trust")
@runbook_argument
@click.option("--hash", "digest", metavar="HASH", help="The SHA-256 of the file that you reviewed.")
@by_option
@key_option
@json_option
def trust_it(
    given: str, digest: str | None, by: str | None, key: str | None, as_json: bool
) -> None:
    """Trust a runbook as it is now. An edit ends the trust."""
    trust = _trust()
    loaded, who = load_runbook(trust.locate(given)), _name(approver(by))
    if digest is None:
        if as_json or not is_interactive():
            raise BadInput(f'Give --hash, which "backout runbook show {quote(given)}" prints.')
        _print(loaded)
        if not asyncio.run(Terminal().agrees("Trust this runbook?")):
            line("It is not trusted.")
            return
    elif len(digest) < _SHORTEST_HASH:
        raise BadInput(f"--hash needs at least the first {_SHORTEST_HASH} digits.")
    elif not loaded.hash.startswith(digest.lower()):
        raise Refused(f"That is not the hash of {one_line(given)} as it is now. Review it again.")
    key = chosen_key(key)
    trust.add(loaded, who, key and sign_trust(loaded, who, key))
    name = loaded.runbook.name
    sentence = f"{who} trusts {name}. To run it: backout runbook run {name}"
    acknowledge(as_json, sentence, **_identity(loaded, trust.trusters(loaded)))


@command.command()
@runbook_argument
@json_option
def untrust(given: str, as_json: bool) -> None:
    """Withdraw the trust in a runbook."""
    trust = _trust()
    file = os.path.realpath(given)
    file = file if trust.of_file(file) else os.path.realpath(trust.locate(given))
    trust.remove(file)
    acknowledge(as_json, f"{file} is not trusted.", file=file, trusted_by=[])


@command.command("list")
@json_option
def list_them(as_json: bool) -> None:
    """List the runbooks that were trusted in this home."""
    found = []
    for each in _trust().all():
        now = hash_of(each.file)
        state = "trusted" if now == each.hash else "edited" if now else "missing"
        fields = each.model_dump(include={"name", "file", "hash"})
        found.append(fields | {"trusted_by": each.by, "state": state})
    if as_json:
        print_json(found)
    else:
        rows = [(e["name"], e["state"], ", ".join(e["trusted_by"]), e["file"]) for e in found]
        empty = 'No runbook is trusted. Review one with "backout runbook trust FILE".'
        print_table(("Name", "State", "Trusted by", "File"), rows, empty=empty)


@command.command()
@runbook_argument
@click.option("--reason", default="", metavar="TEXT", help="The trigger, for the incident record.")
@click.option(
    "--task",
    metavar="ID",
    help="The task whose owner and quality gate apply. Default: BACKOUT_TASK, then the newest "
    "task whose workspace holds the runbook's.",
)
@by_option
@key_option
@json_option
@with_client
async def run(
    client: Client,
    given: str,
    reason: str,
    task: str | None,
    by: str | None,
    key: str | None,
    as_json: bool,
) -> int:
    """Dry-run a trusted runbook, ask, and carry it out. It needs a terminal."""
    loaded, who = load_runbook(_trust().locate(given)), _name(user_name(by))
    for other in runs_of(client._session).all():
        if other.file == loaded.file and not other.closed:
            tell(f"An earlier run has not ended. To continue that one: {_resume(other.task)}")
    subject = task and (await client.find_task(task)).id
    recorded = await start_run(client._session, loaded, who, reason, subject)
    return await _attend(client, recorded, who, key, as_json)


@command.command()
@click.argument("given", metavar="[ID]", required=False)
@by_option
@key_option
@json_option
@with_client
async def resume(
    client: Client, given: str | None, by: str | None, key: str | None, as_json: bool
) -> int:
    """Show a run so far, and go on answering it. ID defaults to the one that has not ended."""
    runs, who = runs_of(client._session), _name(user_name(by))
    found = [runs.get(one_line(given))] if given else [r for r in runs.all() if not r.closed]
    if len(found) != 1:
        how_many = f"{len(found)} runs have not ended" if found else "No run is under way"
        raise BadInput(f'{how_many}. Name one from "backout runbook runs".')
    task = found[0].task
    header = runs.store.tasks.get(task).header
    if refusal := not_a_person() or not_the_owner(header, who, "resume a runbook"):
        raise Refused(f"{task} was not resumed: {refusal.rstrip('.')}.")
    return await _attend(client, task, who, key, as_json)


@command.command("runs")
@json_option
@with_client
async def list_runs(client: Client, as_json: bool) -> None:
    """List this home's runs, newest first, with what each waits for."""
    found = [await _standing(client, each) for each in runs_of(client._session).all()]
    if as_json:
        print_json(found)
        return
    rows = [(each["id"], word(each["state"]), each["detail"]) for each in found]
    print_table(("Id", "State", "Detail"), rows, empty="No runbook has been run in this home.")
    for each in found:
        if each["approve"]:
            line(f"To say yes: {each['approve']}", style="dim")
        if each["state"] in ("waiting", "running"):
            line(f"To continue it: {_resume(each['id'])}", style="dim")


async def _standing(client: Client, run: RunRecord) -> dict[str, Any]:
    workflow, step, approve = workflow_of(run.task), None, None
    if run.verdict:
        state, detail = str(run.verdict.outcome), run.verdict.detail
    elif not await client._session.running(workflow):
        state, detail = "failed", f"{run.doing}: its workflow ended before the run did"
    elif gates := list((await client.task(run.task)._state()).gates.values()):
        state, step = "waiting", gates[0].step
        detail = f"{run.doing} waits for an answer: {gates[0].reason}"
        owner = runs_of(client._session).store.tasks.get(run.task).header.owner
        approve = approve_command(run.task, step, owner, gates[0].approvers)
    elif run.lacks:
        state, detail = "waiting", f"{run.doing} needs {one_line(', '.join(run.lacks))} again"
    else:
        state, detail = "running", run.doing
    named = {"id": run.task, "workflow": workflow, "name": run.runbook.name, "by": run.by}
    return named | {"state": state, "detail": detail, "step": step, "approve": approve}


async def _attend(client: Client, recorded: str, by: str, key: str | None, as_json: bool) -> int:
    attendance = Attendance(client._session, recorded, Terminal(), by, key)
    await attendance.until_it_ends()
    name = runs_of(client._session).get(recorded).runbook.name
    record = (await read_records(client._session, recorded)).operations
    if as_json:
        print_json(record.model_dump(mode="json", by_alias=True))
    else:
        why = f": {record.detail.rstrip('.')}" if record.detail else ""
        line(f"\nRunbook {name} ended ", word(record.outcome), f"{why}.")
        line(f"Its record: backout record incident {recorded}")
        line(f"What it changed: backout log --task {recorded}", style="dim")
    return _EXIT_CODES.get(record.outcome, 0)


def _resume(task: str) -> str:
    return f"backout runbook resume {quote(task)}"


def _trust() -> Trust:
    return Trust(Store(home()).blobs)


def _name(by: str) -> str:
    return checked(Plain, {"by": by}).by or by


def _identity(loaded: Loaded, trusters: tuple[str, ...]) -> dict[str, Any]:
    shown = {"name": loaded.runbook.name, "file": loaded.file, "trusted_by": trusters}
    return shown | {"hash": None if inside() else loaded.hash}


def _print(loaded: Loaded) -> None:
    runbook = loaded.runbook
    line(
        text(f"Runbook {runbook.name}", "bold"), runbook.description and f": {runbook.description}"
    )
    line(f"It runs in {loaded.workspace}", style="dim")
    for position, step in enumerate(runbook.steps, 1):
        asks = "pre-approved" if step.operation in runbook.pre_approved else "asks"
        line(text(f"\n{position}. {one_line(step.name)}", "bold"), f" [{step.operation}, {asks}]")
        for label, given in (("dry run", step.dry_run), ("run", step.run), ("check", step.check)):
            if given:
                line(f"   {label + ':':<9}", given.strip().replace("\n", "\n" + " " * 12))
    line("" if inside() else f"\nHash: {loaded.hash}")
