"""Compares and merges states, and follows things that an undo has made anew."""

import json
import re
from typing import Any

from backout.compensations.aws.account import Account
from backout.compensations.aws.resource import Part, State, Thing, absent, visible
from backout.model.change import Finding

_EC2_ID = re.compile(r"\b(?:vpc|subnet|sg|igw|rtb|nat|eipalloc)-[0-9a-f]{8,17}\b")


def renew(account: Account, old: str, new: str) -> None:
    """From now on, records that name `old` mean `new`."""
    old, new = _newest(account, old), _newest(account, new)
    if old != new:
        account.context.blobs.remember(f"aws:renewed:{account.id}:{old}", new)


def renewed(account: Account, value: Any) -> Any:
    """The JSON value, with the ids of EC2 things that an undo recreated replaced by their new
    ones. That is how a recreated subnet finds its recreated VPC."""
    if account.place.service != "ec2":
        return value
    return json.loads(_EC2_ID.sub(lambda found: _newest(account, found[0]), json.dumps(value)))


def birth(thing: Thing, state: State | None) -> str:
    return _newest(thing.account, f"{thing.id}@{(state or {}).get('_born', '')}")


def same(thing: Thing, one: State | None, other: State | None) -> bool:
    if absent(one) or absent(other):
        return absent(one) and absent(other)
    return visible(one) == visible(other) and birth(thing, one) == birth(thing, other)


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


def others_entries(thing: Thing, part: Part, state: State, at_creation: State) -> State:
    """The entries of a part's state that the task did not set."""
    context = thing.account.context
    changes = context.recorded(thing.resource.id_of(thing.account, thing.key, part.name))
    ours = [at_creation, part.initial, *(_entries_set(thing, change) for change in changes)]
    return {
        name: value
        for name, value in visible(state).items()
        if not any(known.get(name) == value for known in ours)
        and not (part.mirror and context.recorded(part.mirror(thing, name)))
    }


def _entries_set(thing: Thing, change: Finding) -> State:
    before, after = (renewed(thing.account, change.data.get(side)) for side in ("before", "after"))
    return {name: visible(after).get(name) for name in changed_entries(before, after)}


def _newest(account: Account, name: str) -> str:
    while newer := account.context.blobs.recall(f"aws:renewed:{account.id}:{name}"):
        name = newer
    return name
