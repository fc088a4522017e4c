"""What is destroyed with a thing and has no inverse of its own, such as a function's aliases.

Backout keeps no copy of these. It only tells the task's own from other people's, by fingerprints.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from botocore.exceptions import ClientError
from botocore.parsers import ResponseParserError

from backout.compensations.aws.account import Account
from backout.compensations.aws.resource import Extra, Resource, Thing
from backout.compensations.aws.states import State
from backout.compensations.shared.drift import fingerprint
from backout.compensations.shared.masking import strings_in

AT_FIRST = "_extras"
"""Among a change's parts: the extras that the step itself left. Older records have none."""


def extra(name: str, operation: str, path: str, writes: str = "") -> Extra:
    """One that a single call reads. `GetBucketWebsite` implies the write `PutBucketWebsite`."""
    implied = re.sub("^(?:Get|List|Describe)|s$", "", operation)
    return Extra(name, lambda thing: thing.get(operation, path), writes or implied)


def entries(thing: Thing, one: Extra) -> list[str] | None:
    """None if it cannot be read. A role need not have these rights, nor an emulator these calls."""
    try:
        found = one.read(thing)
    except (ClientError, ResponseParserError):
        return None
    listed = found if isinstance(found, list) else [found]
    return [fingerprint([one.name, each]) for each in listed if each]


def with_extras(thing: Thing, parts: dict[str, State]) -> dict[str, State]:
    """The parts of a thing that was just written whole, with the extras that it starts with."""
    if not thing.resource.extras:
        return parts
    return {**parts, AT_FIRST: {one.name: entries(thing, one) for one in thing.resource.extras}}


def forget(thing: Thing) -> None:
    """A new thing starts with nothing of an earlier one of its name."""
    if added_by_task(thing):
        thing.account.context.blobs.remember(_note(thing), [])


def added_by_task(thing: Thing) -> list[str]:
    return thing.account.context.blobs.recall(_note(thing)) or []


def before_call(
    resources: Sequence[Resource], account: Account, operation: str, params: Mapping[str, Any]
) -> list[State]:
    """The extras that the call may write, on things that the task wrote. JSON for `after_call`."""
    return [
        {"kind": resource.kind, "key": thing.key, "extra": one.name, "before": before}
        for resource in resources
        if resource.service == account.place.service
        for one in resource.extras
        if re.search(one.writes, operation)
        for thing in _named(resource, account, params)
        if account.context.recorded(thing.id) and (before := entries(thing, one)) is not None
    ]


def after_call(resources: Sequence[Resource], account: Account, watched: Sequence[State]) -> None:
    """What appeared during the call is the task's own."""
    for each in watched:
        resource = next(resource for resource in resources if resource.kind == each["kind"])
        thing = Thing(resource, account, {name: each["key"][name] for name in resource.key})
        one = next(one for one in resource.extras if one.name == each["extra"])
        if new := [entry for entry in entries(thing, one) or () if entry not in each["before"]]:
            account.context.blobs.remember(_note(thing), [*added_by_task(thing), *new])


def _named(resource: Resource, account: Account, params: Mapping[str, Any]) -> Iterator[Thing]:
    """Calls spell a thing's name in many ways, and may give an ARN that ends with it."""
    if len(resource.key) > 1:
        yield Thing(resource, account, {name: params.get(name) for name in resource.key})
        return
    words = {word for text in strings_in(params) for word in (text, re.split("[:/]", text)[-1])}
    yield from (Thing(resource, account, {resource.key[0]: word}) for word in words)


def _note(thing: Thing) -> str:
    return f"aws:extras:{thing.id}"
