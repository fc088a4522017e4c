"""`backout runbook`."""

import asyncio
import os
import sys
from typing import Any

import click

from backout.cli.common import acknowledge, by_option, home, json_option, print_json, with_client
from backout.cli.runbook_terminal import Terminal
from backout.cli.screen import is_interactive, line, print_table, text, word
from backout.client.api import Client
from backout.client.approver import approver, inside, user_name
from backout.model.checked import checked
from backout.model.errors import BadInput, Refused
from backout.model.signals import Plain
from backout.model.text import one_line, quote
from backout.reports.records.finding import read_records
from backout.runbooks.run import Attempt, run_runbook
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
@json_option
def trust_it(given: str, digest: str | None, by: str | None, as_json: bool) -> None:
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
    trust.add(loaded, who)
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
@json_option
@with_client
async def run(
    client: Client, given: str, reason: str, task: str | None, by: str | None, as_json: bool
) -> int:
    """Dry-run a trusted runbook, ask, and carry it out. It needs a terminal."""
    attempt = Attempt(
        loaded=load_runbook(_trust().locate(given)),
        by=_name(user_name(by)),
        reason=reason,
        subject=task and one_line(task),
        interactive=sys.stdin.isatty() and sys.stderr.isatty(),
    )
    recorded = await run_runbook(client._session, attempt, Terminal())
    record = (await read_records(client._session, recorded)).operations
    if as_json:
        print_json(record.model_dump(mode="json", by_alias=True))
    else:
        why = f": {record.detail.rstrip('.')}" if record.detail else ""
        line(f"\nRunbook {attempt.loaded.runbook.name} ended ", word(record.outcome), f"{why}.")
        line(f"Its record: backout record incident {recorded}")
        line(f"What it changed: backout log --task {recorded}", style="dim")
    return _EXIT_CODES.get(record.outcome, 0)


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
