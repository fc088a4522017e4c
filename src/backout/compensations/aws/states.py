"""Reads, compares and merges the states of things.

A state is a JSON object, or None for a thing that is absent. Undo compares and merges states entry
by entry. An entry whose name starts with `_` is not compared; four of those have a meaning:

- `_born` tells this thing from another of the same name.
- `_absent` marks a state that describes an absence, such as a delete marker.
- `_busy` marks a thing that AWS is still changing, so that an undo is not yet done.
- `_lost` says why no copy of the contents could be kept.
"""

import json
from contextlib import suppress
from typing import Any

State = dict[str, Any]

DELETING: State = {"_absent": True, "_pending": True}
"""AWS has accepted the delete and not yet finished it."""
_SETS = {
    *("SubnetIds", "SecurityGroupIds", "subnets", "securityGroups"),
    *("AlarmActions", "OKActions", "InsufficientDataActions", "Dimensions"),
}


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
    if isinstance(parsed, dict) and 'Principal"' in json.dumps(parsed.get("Statement")):
        parsed = _words_sorted(parsed)
    return json.dumps(parsed, sort_keys=True, separators=(",", ":"))


def _words_sorted(value: Any) -> Any:
    """AWS rewrites a policy that has principals, and gives its lists back in any order."""
    if isinstance(value, dict):
        return {name: _words_sorted(each) for name, each in value.items()}
    if not isinstance(value, list):
        return value
    words = all(isinstance(each, str) for each in value)
    return sorted(value) if words else [_words_sorted(each) for each in value]


def in_order(value: Any, *, policies: bool = False) -> Any:
    """With the lists sorted that AWS gives in any order, and with any `policies` canonical."""
    if isinstance(value, list):
        return [in_order(each, policies=policies) for each in value]
    if isinstance(value, dict):
        inner = {name: in_order(each, policies=policies) for name, each in value.items()}
        sets = (name for name in inner.keys() & _SETS if isinstance(inner[name], list))
        return inner | {name: sorted(inner[name], key=_sort_key) for name in sets}
    if policies and isinstance(value, str) and value.startswith('{"') and '"Statement":' in value:
        with suppress(ValueError):
            return canonical(value)
    return value


def _sort_key(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, sort_keys=True)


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
