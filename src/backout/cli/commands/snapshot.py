"""`backout snapshot`."""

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
    with_client,
)
from backout.cli.rollback_view import present, see_through
from backout.cli.screen import line, minute, print_table, text
from backout.client.api import Client
from backout.client.approver import approver, user_name
from backout.connection.settings import read_settings
from backout.local.wire import new_id
from backout.model.rollback import RollbackState
from backout.model.text import count
from backout.planning.policy import PROJECT_FILE
from backout.runbooks.own_task import start_own_task
from backout.snapshots import Snapshot, Snapshots
from backout.store.store import Store

_STYLES = {"added": "green", "removed": "red", "tampered": "yellow"}
_PLANNED = {"id", "label", "reverse", "reversibility", "notes", "manual_command"}


@click.group()
def command() -> None:
    """Keep a known-good copy of a folder, check against it, and restore it."""


@command.command()
@click.argument("name")
@click.argument("folder", default=".")
@click.option("--replace", is_flag=True, help="Replace a snapshot of that name.")
@by_option
@json_option
@with_client
async def create(
    client: Client, name: str, folder: str, replace: bool, by: str | None, as_json: bool
) -> None:
    """Copy a folder into the home, as its known-good state."""
    given = {"name": name, "folder": os.path.realpath(folder), "replace": replace}
    who = approver(by) if replace else user_name(by)
    made = Snapshot.model_validate(await client._session.ask("snapshot.create", by=who, **given))
    sentence = f"Snapshot {name} holds {count(made.files, 'file')} of {made.folder}."
    if made.not_copied:
        sentence += f"\nChecked, but not copied or restored: {', '.join(made.not_copied[:20])}"
    acknowledge(as_json, sentence, **_public(made))


@command.command("list")
@json_option
def list_them(as_json: bool) -> None:
    """List the home's snapshots."""
    found = _snapshots().all()
    if as_json:
        print_json([_public(each) for each in found])
    else:
        rows = [(e.name, e.folder, f"{e.files:,}", minute(e.created), e.by) for e in found]
        empty = 'No snapshots. Make one with "backout snapshot create NAME FOLDER".'
        print_table(("Name", "Folder", "Files", "Made", "By"), rows, empty=empty)


@command.command()
@click.argument("name")
@json_option
def verify(name: str, as_json: bool) -> int:
    """List what was added, removed or tampered with. Exit 1 if anything was."""
    snapshots = _snapshots()
    snapshot = snapshots.get(name)
    drift = snapshots.drift(snapshot)
    differing = sum(map(len, drift.values()))
    if as_json:
        print_json({"name": name, "folder": snapshot.folder, "matches": not differing, **drift})
    elif differing:
        for how, paths in drift.items():
            for path in paths:
                line(text(f"{how:<9}", _STYLES[how]), path)
        line(f"\n{count(differing, 'difference')}. Next: backout snapshot plan {name}")
    else:
        line(f"{snapshot.folder} matches snapshot {name}.")
    return 1 if differing else 0


@command.command()
@click.argument("name")
@json_option
def plan(name: str, as_json: bool) -> None:
    """Show what a restore would do. It changes nothing."""
    snapshots = _snapshots()
    snapshot = snapshots.get(name)
    found = snapshots.findings(snapshot)[::-1]
    if as_json:
        items = [each.model_dump(mode="json", include=_PLANNED) for each in found]
        print_json({"name": name, "folder": snapshot.folder, "items": items})
        return
    rows = [(e.label, e.reverse if e.reversible else f"skip: {e.notes[0]}") for e in found]
    empty = f"Nothing to restore: {snapshot.folder} matches snapshot {name}."
    print_table(("Since the snapshot", "Restore"), rows, empty=empty)
    if found:
        line(f"\nNothing was changed. To go ahead: backout snapshot restore {name}")


@command.command()
@click.argument("name")
@click.option("--no-wait", is_flag=True, help="Print the plan and the next command, and return.")
@by_option
@key_option
@json_option
@with_client
async def restore(
    client: Client, name: str, no_wait: bool, by: str | None, key: str | None, as_json: bool
) -> int:
    """Propose a rollback to the snapshot. It waits for a person to confirm it."""
    snapshots, rollback = _snapshots(), None
    snapshot = snapshots.get(name)
    if differences := snapshots.differences(snapshot):
        # A project file that was planted or tampered with gets to run no command.
        suspect = os.path.join(snapshot.folder, PROJECT_FILE) in differences
        muted = dict.fromkeys(("notify", "check_after_rollback") if suspect else ())
        task = await start_own_task(client._session, "snapshot", name, snapshot.folder, **muted)
        try:
            await client._session.ask(
                "snapshot.differences", name=name, task=task.id, ticket=new_id(), pid=os.getpid()
            )
        finally:
            await task.finish()
        rollback = await task.rollback("all")
    if rollback is None:
        return present(RollbackState(phase="empty"), as_json)
    return await see_through(rollback, by, key=key, no_wait=no_wait, as_json=as_json)


@command.command()
@click.argument("name")
@json_option
def delete(name: str, as_json: bool) -> None:
    """Forget a snapshot. The folder stays as it is."""
    approver(None)
    _snapshots().delete(name)
    acknowledge(as_json, f"Snapshot {name} is deleted.", name=name, deleted=True)


def _snapshots() -> Snapshots:
    return Snapshots(Store(home()).blobs, read_settings(home()).files)


def _public(snapshot: Snapshot) -> dict[str, Any]:
    return snapshot.model_dump(mode="json", exclude={"format"})
