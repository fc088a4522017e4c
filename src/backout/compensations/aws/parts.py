"""The shapes of part that many services share."""

from collections.abc import Callable, Iterator
from typing import Any

from backout.compensations.aws.resource import (
    ApiCall,
    Key,
    Locate,
    Operations,
    Part,
    Thing,
    call,
    on,
)
from backout.compensations.aws.states import State, differences, entry, present


def pairs(found: Any) -> State:
    """Tags as entries, from either of the forms that AWS uses. Its own cannot be written."""
    named = found if isinstance(found, dict) else dict(map(_pair, found or ()))
    return {entry(name): value for name, value in named.items() if not name.startswith("aws:")}


def _pair(tag: dict[str, str]) -> tuple[str, str]:
    """ECS writes `key`, and KMS `TagKey`."""
    plain = {name.lower().removeprefix("tag"): value for name, value in tag.items()}
    return plain.get("key", ""), plain.get("value", "")


def tag_list(named: State) -> list[dict[str, str]]:
    return [{"Key": name, "Value": value} for name, value in named.items()]


def tags(
    read: tuple[str, str],
    add: str = "TagResource",
    remove: str = "UntagResource",
    *,
    address: Callable[[Thing], Key] = lambda thing: thing.key,
    locate: Locate | None = None,
    names: tuple[str, str] = ("Tags", "TagKeys"),
    form: Callable[[State], Any] = tag_list,
) -> Part:
    """Tags that one call adds and another removes. `address` names the thing to those calls."""

    def write(thing: Thing, now: State, wanted: State) -> Iterator[ApiCall]:
        removed, changed = differences(now, wanted)
        if removed:
            yield call(remove, **address(thing), **{names[1]: removed})
        if changed:
            yield call(add, **address(thing), **{names[0]: form(changed)})

    return Part(
        "tags",
        lambda thing: pairs(thing.account.get(*read, **address(thing))),
        write,
        on(add, remove, locate=locate),
    )


def links(
    name: str,
    read: Callable[[Thing], list[str] | None],
    add: Callable[[Thing, str], ApiCall],
    remove: Callable[[Thing, str], ApiCall],
    operations: Operations,
    mirror: Callable[[Thing, str], str] | None = None,
) -> Part:
    """A set of ties to other things, which are cut before this one is deleted."""

    def write(thing: Thing, now: State, wanted: State) -> list[ApiCall]:
        removed, added = differences(now, wanted)
        return [remove(thing, each) for each in removed] + [add(thing, each) for each in added]

    return Part(
        name,
        lambda thing: dict.fromkeys(map(entry, read(thing) or ()), True),
        write,
        operations,
        detach=True,
        link=True,
        mirror=mirror,
    )


def document(
    name: str,
    read: tuple[str, str],
    put: str,
    delete: str,
    parameter: str,
    *,
    normal: Callable[[Any], Any] = lambda value: value,
    locate: Locate | None = None,
) -> Part:
    """One value that is put whole, as `parameter`, or deleted."""

    def write(thing: Thing, _now: State, wanted: State) -> list[ApiCall]:
        return [thing.api(put, **wanted) if wanted else thing.api(delete)]

    def value(thing: Thing) -> State:
        found = thing.get(*read)
        return present({parameter: normal(found) if found else None})

    return Part(name, value, write, on(put, delete, locate=locate))
