"""Tells the task's things and entries from others', and follows what an undo has made anew."""

import json
import re
from typing import Any

from backout.compensations.aws.account import Account
from backout.compensations.aws.resource import Part, Thing
from backout.compensations.aws.states import State, absent, changed_entries, visible
from backout.model.change import Finding

_EC2_ID = re.compile(r"\b(?:vpc|subnet|sg|igw|rtb|nat|eipalloc)-[0-9a-f]{8,17}\b")


def renewed(account: Account, value: Any) -> Any:
    """The JSON value, with the ids of EC2 things that an undo recreated replaced by their new
    ones. That is how a recreated subnet finds its recreated VPC."""
    if account.place.service != "ec2":
        return value
    newest = account.renewed_ids.follow
    return json.loads(_EC2_ID.sub(lambda found: newest(found[0]), json.dumps(value)))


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
