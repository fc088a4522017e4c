"""Knows the things that a task made by any of their names: id, ARN or name.

The home notes which change each name leads to. The ledger then says if that is this task's.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from backout.compensations.aws.account import Account, members_of, required_of
from backout.compensations.aws.spelling import (
    flattened,
    identifies,
    is_own,
    singular,
    stem,
    texts,
)
from backout.compensations.shared.masking import strings_in

Made = dict[str, Any]
"""The change's `id`, the thing's `noun`, and the `scope` that its create named."""

MAKES = re.compile("Create|Register|Run|Copy|Import|Allocate|Request|Restore")
_ELSEWHERE = re.compile("Catalog|Account|Registry|Owner|Region", re.I)
_MOST_NAMESAKES = 20


def names_in(noun: str, *sources: Mapping[str, Any]) -> list[str]:
    """What a create's parameters or its response call the thing."""
    named = (each for source in sources for each in flattened(source).items())
    # A shorter noun may be another thing's: a `ClusterSnapshot` is not its `SourceSnapshot`.
    return [value for name, value in named if isinstance(value, str) and is_own(name, noun)]


def note(
    account: Account, change_id: str, noun: str, names: Iterable[str], params: Mapping[str, Any]
) -> None:
    scope = {
        name: value
        for name, value in params.items()
        if isinstance(value, str) and _places(name) and not is_own(name, noun)
    }
    made, blobs = {"id": change_id, "noun": singular(noun), "scope": scope}, account.context.blobs
    # An ARN that the caller knew beforehand is another thing's.
    given = {each for each in strings_in(params) if each.startswith("arn:")}
    for name in set(names) - given:
        others = [each for each in blobs.recall(_key(account, name)) or () if each != made]
        blobs.remember(_key(account, name), [made, *others][:_MOST_NAMESAKES])


def subjects(account: Account, operation: str, noun: str, params: Mapping[str, Any]) -> list[Made]:
    """The things of this type that the call names, if the task made them all."""
    found = [
        _find(account, operation, noun, value, params, name)
        for name in params
        if is_own(name, noun)
        for value in texts(params[name])
    ]
    return [each for each in found if each] if all(found) else []


def holder(account: Account, operation: str, params: Mapping[str, Any]) -> Made | None:
    """A thing that the task made and that the call must name, such as the pool of a user."""
    for name in required_of(account.place.service, operation):
        if isinstance(value := params.get(name), str) and (
            made := _find(account, operation, stem(name), value, params, name, is_stem=True)
        ):
            return made
    return None


def is_made(account: Account, name: str) -> bool:
    """Whether the task made anything of this name in the service."""
    noted = account.context.blobs.recall(_key(account, name)) or ()
    return any(account.context.made(each["id"]) for each in noted)


def _find(
    account: Account,
    operation: str,
    noun: str,
    value: str,
    params: Mapping[str, Any],
    given_as: str,
    is_stem: bool = False,
) -> Made | None:
    others = [name for name in members_of(account.place.service, operation) if name != given_as]

    def is_it(made: Made) -> bool:
        if value.startswith("arn:"):
            return is_stem or made["noun"] == singular(noun)
        # A name is unique only in its database, cluster or account.
        places = [
            name
            for name in others
            if name in made["scope"]
            or (_ELSEWHERE.search(name) and isinstance(params.get(name), str))
            or (not is_stem and _places(name) and not is_own(name, noun))
        ]
        return made["noun"] == (noun if is_stem else singular(noun)) and all(
            _last(params.get(name), account) == _last(made["scope"].get(name), account)
            for name in places
        )

    noted: list[Made] = account.context.blobs.recall(_key(account, value)) or []
    return next((each for each in noted if is_it(each) and account.context.made(each["id"])), None)


def _places(name: str) -> bool:
    return (identifies(name) or name.lower() in ("cluster", "scope")) and "Final" not in name


def _last(value: Any, account: Account) -> str:
    """The caller's own account is the default."""
    return "" if value in (None, account.id) else str(value).rpartition("/")[2]


def _key(account: Account, name: str) -> str:
    # Route 53 gives an id as `/hostedzone/ID`, and takes it either way.
    name = re.sub(r"^/(?:hostedzone|delegationset)/", "", name)
    return f"aws:made:{account.place.service}:{account.id}:{account.place.region}:{name}"
