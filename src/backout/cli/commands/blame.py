"""`backout blame`."""

import os
from itertools import groupby

import click
from rich.text import Text

from backout.cli.common import home, json_option, print_json, tell
from backout.cli.ledger_view import marks
from backout.cli.screen import line, minute, text, word
from backout.client.paths import here, is_spelled_as_path, spellings
from backout.model.errors import BadInput
from backout.model.text import one_line, quote
from backout.reports.history import Blamed, blame
from backout.store.store import Store


@click.command()
@click.argument("thing")
@json_option
def command(thing: str, as_json: bool) -> None:
    """Show every change to a file, a folder or a resource, across tasks.

    THING is a path, which is followed through moves, or text to find in a resource's id. The
    newest change comes first.
    """
    if not thing.strip():
        raise BadInput("Name a path, or a part of a resource's id.")
    changes, warnings = _find(Store(home()), thing) if Store.exists(home()) else ([], [])
    for warning in warnings:
        tell(warning)
    if as_json:
        print_json({"changes": [c.model_dump(mode="json") for c in changes], "warnings": warnings})
    elif changes:
        _print(changes)
    else:
        line(f'No task in this home changed "{one_line(thing)}".')


def _find(store: Store, thing: str) -> tuple[list[Blamed], list[str]]:
    default = store.tasks.newest_holding(here())
    workspace = store.tasks.get(default).workspace if default else None
    is_path = is_spelled_as_path(thing) and (os.path.lexists(thing) or not os.path.isabs(thing))
    # A file that is here, and that nothing changed, must not get the history of its namesakes.
    nearby = [] if os.path.lexists(thing) else store.tasks.overlapping(workspace or here())
    return blame(store, spellings(thing, workspace), None if is_path else one_line(thing), nearby)


def _print(changes: list[Blamed]) -> None:
    for _, group in groupby(changes, lambda change: (change.task, change.turn, change.by)):
        newest = (same := list(group))[0]
        by = f", by {newest.by}" if newest.by else ""
        line(text(f"Task {newest.task}", "bold"), by)
        if newest.turn:
            line(f"Turn {newest.turn}: {newest.prompt}", style="bold cyan")
        for change in same:
            flags = [Text.assemble("  [", word(mark), "]") for mark in marks(change)]
            when = text(f"  {minute(change.at) if change.at else '':16}  ", "dim")
            how = text(f"  ({change.summary})", "dim")
            line(when, text(change.item, "cyan"), f"  {change.label}", *flags, how)
        line()
    line(f"To see one: backout diff {changes[0].item} --task {quote(changes[0].task)}", style="dim")
