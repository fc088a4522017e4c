"""Reads, compares and merges the states of things.

A state is a JSON object, or None for a thing that is absent. Undo compares and merges states entry
by entry. An entry whose name starts with `_` is not compared; three of those have a meaning:

- `_born` tells this thing from another of the same name.
- `_absent` marks a state that describes an absence, such as a delete marker.
- `_lost` says why no copy of the contents could be kept.
"""

import json
from typing import Any

State = dict[str, Any]

DELETING: State = {"_absent": True, "_pending": True}
"""AWS has accepted the delete and not yet finished it."""


def absent(state: State | None) -> bool:
    return state is None or "_absent" in state


def visible(state: State | None) -> State:
    return {name: value for name, value in (state or {}).items() if not name.startswith("_")}


def revealed(state: State) -> State:
    """With the entries that are not compared under their plain names."""
    return {name.removeprefix("_"): value for name, value in state.items()}


def present(state: State | None) -> State:
    """Without the entries that have no value."""
    return {name: value for name, value in (state or {}).items() if value not in (None, "", [], {})}


def entry(name: str) -> str:
    """A user's own name as the name of an entry, where a leading `_` would hide it."""
    return f"\\{name}" if name.startswith(("_", "\\")) else name


def unentry(name: str) -> str:
    return name.removeprefix("\\")


def differences(now: State, wanted: State) -> tuple[list[str], State]:
    """The names to remove, and the entries to set."""
    now, wanted = visible(now), visible(wanted)
    changed = {unentry(n): v for n, v in wanted.items() if n not in now or now[n] != v}
    return [unentry(name) for name in now if name not in wanted], changed


def canonical(document: Any) -> str:
    """JSON text that is equal for equal documents."""
    parsed = json.loads(document) if isinstance(document, str) else document
    return json.dumps(parsed, sort_keys=True, separators=(",", ":"))


def changed_entries(one: State | None, other: State | None) -> list[str]:
    first, second = visible(one), visible(other)
    return [name for name in {**first, **second} if first.get(name) != second.get(name)]


def merged(before: State, after: State, now: State) -> tuple[State, list[str]]:
    """`now`, with the entries that the step changed put back; and those of them that someone has
    changed again."""
    wanted = {**now, **{name: v for name, v in before.items() if name.startswith("_")}}
    conflicts = []
    for name in changed_entries(before, after):
        if now.get(name) not in (after.get(name), before.get(name)):
            conflicts.append(name)
        if name in before:
            wanted[name] = before[name]
        else:
            wanted.pop(name, None)
    return wanted, conflicts
