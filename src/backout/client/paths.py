"""Turns a path, as a person types it in the current folder, into a name that a worker knows."""

import os
from collections.abc import Awaitable, Callable, Sequence
from itertools import product
from typing import Any

from backout.model.ledger import Ledger
from backout.model.text import one_line
from backout.planning.items import NUMBERED
from backout.planning.paths import PATH, changes_at, is_path
from backout.planning.selection import matches

KEYWORDS = ("all", "files", "infra")


def here() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:  # A step may have deleted it, and a rollback will bring it back.
        return os.environ.get("PWD", "/")


def spellings(typed: str, workspace: str | None = None) -> list[str]:
    """The `path:` names that it may mean, likeliest first. Nothing needs to be there any more.

    With a `workspace`, the last is the path from there, as a change's label gives it.
    """
    if not typed or "\0" in typed:
        return []
    whole = os.path.join(here(), typed)
    folder, last = os.path.split(whole)
    itself = os.path.normpath(os.path.join(os.path.realpath(folder), last))
    real = os.path.realpath(whole)
    # A folder on the way may have become a link since the change. `..` would mean another place.
    found = [itself, real, *([] if ".." in typed.split("/") else [os.path.normpath(whole)])]
    if workspace and not is_spelled_as_path(typed) and not os.path.lexists(whole):
        found.append(os.path.normpath(os.path.join(workspace, typed)))
    return [PATH + one_line(each) for each in dict.fromkeys(found)]


def is_spelled_as_path(typed: str) -> bool:
    return typed.partition("/")[0] in ("", ".", "..")


def is_only_a_path(typed: str) -> bool:
    """As text, `.` and `..` would be found nearly everywhere."""
    return not typed.strip("./")


def path_in(ledger: Ledger, typed: str, *, reading: bool = False) -> str | None:
    """The `path:` name that it means, if the task changed that path."""
    changes = list(ledger.changes())
    found = spellings(typed, ledger.header.workspace if reading else None)
    # Any name at all under a moved folder seems to have been carried along, so that comes last.
    tries = product((False, True) if reading else (False,), found)
    return next((name for along, name in tries if changes_at(name, changes, carried=along)), None)


def item_in(ledger: Ledger, typed: str, *, reading: bool = False) -> str:
    """A number or an id wins over a file of that name, which `./3` still reaches."""
    if _is_exact(typed) or any(change.id == typed for change in ledger.changes()):
        return typed
    return path_in(ledger, typed, reading=reading) or typed


class Paths:
    """For a request that changes something. It reads the ledger only if there may be a path."""

    def __init__(self, read: Callable[[], Awaitable[Ledger]], ledger: Ledger | None = None) -> None:
        self._read = read
        self.ledger = ledger

    async def items(self, names: Sequence[str]) -> Sequence[str]:
        # Whatever is not a list of names is left for the request's own check.
        if not isinstance(names, list | tuple) or not all(isinstance(n, str) for n in names):
            return names
        return [n if _is_exact(n) else item_in(await self._known(), n) for n in names]

    async def selection(
        self, items: Sequence[str], force: Sequence[str], keep_theirs: Sequence[str]
    ) -> dict[str, Any]:
        """The keys of a `select` signal."""
        given = {"items": items, "force": force, "keep_theirs": keep_theirs}
        return {key: await self.items(names) for key, names in given.items()}

    async def filter(self, typed: str | None) -> str | None:
        """Text that a change or its command holds stays text."""
        if not (isinstance(typed, str) and typed) or typed.casefold() in KEYWORDS:
            return typed
        if is_only_a_path(typed):
            return path_in(await self._known(), typed) or spellings(typed)[0]
        ledger = await self._known()
        is_text = any(matches(typed, c, step) for step in ledger.steps for c in step.changes)
        return typed if is_text else path_in(ledger, typed) or typed

    async def _known(self) -> Ledger:
        self.ledger = self.ledger or await self._read()
        return self.ledger


def _is_exact(name: str) -> bool:
    return is_path(name) or bool(NUMBERED.fullmatch(name.strip()))
