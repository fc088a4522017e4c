"""Tells the task's things and entries from others', and follows what an undo has made anew."""

import re
from typing import Any

from backout.compensations.aws.account import Account
from backout.compensations.aws.resource import Part, Thing
from backout.compensations.aws.states import State, absent, changed_entries, visible
from backout.model.change import Finding

_RENEWABLE = re.compile(
    r"\b(?:vpc|subnet|sg|igw|rtb|nat|eipalloc)-[0-9a-f]{8,17}\b"
    r"|\barn:[\w-]+:elasticloadbalancing:[\w-]+:\d+:[\w/-]+"
    r"|\barn:[\w-]+:ecs:[\w-]+:\d+:task-definition/[\w-]+:\d+"
)
_FOLLOWING = ("ec2", "ecs", "elbv2", "autoscaling", "rds")
"""Elsewhere, as in a parameter or an object's name, such an id is the user's own text."""


def renewed(account: Account, value: Any) -> Any:
    """The JSON value, with the ids and ARNs of things that an undo recreated replaced by their
    new ones. That is how a recreated subnet finds its recreated VPC."""
    if account.place.service not in _FOLLOWING:
        return value
    if isinstance(value, str):
        return _RENEWABLE.sub(lambda found: account.renewed_ids.follow(found[0]), value)
    if isinstance(value, dict):
        return {renewed(account, name): renewed(account, each) for name, each in value.items()}
    if not isinstance(value, list | tuple):
        return value
    new = [renewed(account, each) for each in value]
    # A state holds a set of ids in sorted order.
    ids = all(isinstance(each, str) and _RENEWABLE.fullmatch(each) for each in value)
    return sorted(new) if ids and list(value) == sorted(value) else new


def birth(thing: Thing, state: State | None) -> str:
    return thing.account.renewed_ids.follow(f"{thing.id}@{(state or {}).get('_born', '')}")


def same(thing: Thing, one: State | None, other: State | None) -> bool:
    if absent(one) or absent(other):
        return absent(one) and absent(other)
    return visible(one) == visible(other) and birth(thing, one) == birth(thing, other)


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
