"""`backout diff`."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

import click

from backout.cli.common import home, json_option, print_json, task_option, with_client
from backout.cli.ledger_view import marks
from backout.cli.screen import line, print_diff
from backout.client.api import Client
from backout.client.pages import remote_diffs
from backout.client.paths import item_in
from backout.model.change import Change
from backout.model.ledger import Ledger
from backout.planning.items import hunks_named, pack_items, resolve, without_hunks
from backout.planning.paths import changes_at, is_path
from backout.reports.diffs import diff_of, only_hunks
from backout.store.store import Store


@click.command()
@click.argument("items", metavar="[ITEM]...", nargs=-1)
@task_option
@json_option
@with_client
async def command(client: Client, items: tuple[str, ...], task: str | None, as_json: bool) -> None:
    """Show what changes did, from before to after.

    An ITEM is a step (3), a range (3-7), a change (3.2), a hunk (3.2@1), a change's id, or the
    path of a file or a folder. With none, it shows every change that has not been undone.
    """
    named = await client.find_task(task, reading=True)
    await named._compare_late()
    reading, session = asyncio.create_task(named.ledger()), client._session
    early = {} if items or not session.store else await _while(reading, session.store, named.id)
    ledger = await reading
    every = list(ledger.changes())
    names = [
        name for typed in items for name in _names(item_in(ledger, typed, reading=True), every)
    ]
    hunks, names = hunks_named(names, every), without_hunks(names)
    found: Iterable[tuple[Change, str]]
    if session.store and session.store.tasks.has(named.id):
        standing = {change.item for change in every if change.stands}
        wanted = resolve(names, every, every) if names else standing
        # A change that settles a placeholder may have taken its number meanwhile.
        found = (
            (c, (None if c.settles else early.get(c.item)) or diff_of(home(), named.id, c.item))
            for c in every
            if c.item in wanted
        )
    else:
        found = [(each, each.diff) for each in await remote_diffs(session, named.id, names)]
        wanted = {change.item for change, _ in found}
    found = ((change, only_hunks(diff, hunks.get(change.item, ()))) for change, diff in found)
    if as_json:
        print_json([change.model_dump(mode="json") | {"diff": diff} for change, diff in found])
        return
    for change, diff in found:
        flags = "".join(f" [{mark}]" for mark in marks(change))
        line(f"{change.item} {change.label}{flags}", style="bold yellow")
        if not change.reversible:
            line("; ".join(change.notes))
        print_diff(diff)
    if not wanted:
        line("No changes.")


async def _while(reading: asyncio.Task[Ledger], store: Store, task: str) -> dict[str, str]:
    """By item, as many diffs as there is time for while the server sends the history."""
    found: dict[str, str] = {}
    with suppress(Exception):  # The change may not be wanted. If it is, the fault comes again.
        for item in store.changes.items(task):
            await asyncio.sleep(0)
            if reading.done():
                break
            found[item] = diff_of(home(), task, item)
    return found


def _names(name: str, every: list[Change]) -> Iterable[str]:
    """A path stands for its changes that were not undone, kept ones too. Failing that, for all."""
    found = changes_at(name, every, carried=True) if is_path(name) else []
    return pack_items(c.item for c in [c for c in found if c.stands] or found) or [name]
