"""Shell completion of tasks, rollbacks and items. It reads the home, and needs no worker."""

import os
import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress

import click
from click.shell_completion import CompletionItem

from backout.cli.common import home
from backout.client.paths import here
from backout.model.errors import BackoutError
from backout.model.ledger import Ledger
from backout.model.text import one_line, shorten
from backout.reports.history import outline
from backout.store.store import Store

_MOST = 300
_Offers = Callable[[Store, click.Context, str], Iterator[tuple[str, str]]]
"""Words, each with what it stands for. The text is what has been typed of the word."""


class _Completed(click.types.StringParamType):
    def __init__(self, offers: _Offers) -> None:
        self.offers = offers

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        found: dict[str, str] = {}
        with suppress(BackoutError, OSError):  # A message would land in the line being typed.
            if Store.exists(home()):
                for value, meaning in self.offers(Store(home()), ctx, incomplete):
                    # click's script for bash quotes nothing, and a file may be named `$(…)`.
                    if value.startswith(incomplete) and shlex.quote(value) == value:
                        found.setdefault(value, shorten(one_line(meaning), 80))
        if not found and self.offers in (_items, _paths):
            return [CompletionItem(incomplete, type="file")]
        return [CompletionItem(value, help=found[value]) for value in list(found)[:_MOST]]


def add_completion(command: click.Command) -> None:
    """By the parameters' names, so that a new command gets it by using the same ones."""
    for param in command.params:
        if param.type is click.STRING and param.name in _BY_NAME:
            param.type = _Completed(_BY_NAME[param.name])
    for each in command.commands.values() if isinstance(command, click.Group) else ():
        add_completion(each)


def _tasks(store: Store, ctx: click.Context, typed: str) -> Iterator[tuple[str, str]]:
    """This folder's, unless none of them starts with what was typed."""
    near = {task for task in store.tasks.overlapping(here()) if task.startswith(typed)}
    for record in store.tasks.records():
        if record.id in near or not near:
            yield record.id, record.header.title or record.header.workspace


def _rollbacks(store: Store, ctx: click.Context, typed: str) -> Iterator[tuple[str, str]]:
    every = [each for each in store.rollbacks.records() if each.id.startswith(typed)]
    near = store.tasks.overlapping(here())
    for record in [each for each in every if each.request.task in near] or every:
        yield record.id, ""


def _items(store: Store, ctx: click.Context, typed: str) -> Iterator[tuple[str, str]]:
    if typed and not typed[0].isdigit():
        yield from _paths(store, ctx, typed)
    else:
        for change in reversed(list(_ledger(store, ctx).changes())):
            if change.state != "undone":
                yield change.item, change.label


def _paths(store: Store, ctx: click.Context, typed: str) -> Iterator[tuple[str, str]]:
    """Those that the task changed, which the shell cannot offer once they are deleted."""
    folder, slash, _ = typed.rpartition("/")
    under = os.path.join(f"file:{os.path.realpath(folder + slash or '.')}", "")
    for change in _ledger(store, ctx).changes():
        if change.id.startswith(under) and (rest := change.id.removeprefix(under)):
            yield folder + slash + rest, change.label


def _ledger(store: Store, ctx: click.Context) -> Ledger:
    given = ctx.params.get("task")
    if rollback := ctx.params.get("rollback"):
        tasks = [each.request.task for each in store.rollbacks.records() if each.id == rollback]
    elif given:
        started = [task for task in store.tasks.ids() if task.startswith(given)]
        tasks = [given] if given in started else started
    else:
        tasks = [os.environ.get("BACKOUT_TASK") or store.tasks.newest_holding(here()) or ""]
    return outline(store, tasks[0]) if len(set(tasks)) == 1 else Ledger(task="")


_BY_NAME: dict[str | None, _Offers] = {
    "task": _tasks,
    "rollback": _rollbacks,
    "items": _items,
    "force": _items,
    "keep_theirs": _items,
    "wanted": _paths,
    "thing": _paths,
}
