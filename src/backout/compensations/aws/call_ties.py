"""The ties of a call that has no undo: what it names, and the thing that it is about.

It holds back what it names, unless its subject goes in the same rollback and takes it along.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from botocore.exceptions import BotoCoreError
from botocore.model import OperationNotFoundError

from backout.compensations.aws import own_things
from backout.compensations.aws.account import Account, required_of, service_model
from backout.compensations.aws.services import RESOURCES
from backout.compensations.aws.spelling import (
    identifies,
    is_own,
    is_secret,
    parts_of,
    singular,
    stem,
    texts,
)
from backout.compensations.aws.ties import references
from backout.model.change import Ties

_ACTS = ("Start", "Stop", "Reboot", "Execute", "Test", "Cancel")
"""These use a thing for a while, and configure nothing."""
_LINKS = re.compile(r"Attach|Associate|Add(?!Tags)\w+To|Register\w+With")


def ties_of_call(
    account: Account, operation: str, params: Mapping[str, Any], part_of: Sequence[str]
) -> Ties:
    """`part_of` has the ids of subjects that are known already."""
    service, about = account.place.service, list(part_of)
    own_arns = [[service]]
    with suppress(BotoCoreError):
        own_arns.append([service_model(service).signing_name])
    with suppress(BotoCoreError, OperationNotFoundError):
        about += _things_of_rows(account, operation, params)
    for value in (
        each for name in _subjects(account, operation, params) for each in texts(params[name])
    ):
        # Only its own service can make the change go with the thing. A role never does.
        if not value.startswith("arn:"):
            about.append(f"aws:{account.id}:{service} {value.rpartition('/')[2]}")
        elif value.split(":")[2:3] in own_arns:
            about += [f"aws:{value}", f"aws:{account.id}:{service} {re.split('[:/]', value)[-1]}"]
    named = {name: value for name, value in params.items() if not is_secret(name)}
    return Ties(uses=references(account, named), part_of=tuple(about))


def _things_of_rows(account: Account, operation: str, params: Mapping[str, Any]) -> Iterator[str]:
    """A call first requires the thing that it is about. Any that it names later, it only uses."""
    service, (_, verb, noun) = account.place.service, parts_of(operation)
    for first in () if _LINKS.match(verb + noun) else required_of(service, operation)[:1]:
        if own_things.MAKES.fullmatch(verb) and not singular(noun).startswith(stem(first)):
            return
        for row in (row for row in RESOURCES if row.service == service and first in row.key):
            key = {name: params.get(name) for name in row.key}
            if all(isinstance(value, str) for value in key.values()):
                is_arn = len(key) == 1 and params[first].startswith("arn:")
                yield from references(account, key) if is_arn else [row.id_of(account, key)]


def _subjects(account: Account, operation: str, params: Mapping[str, Any]) -> list[str]:
    _, verb, noun = parts_of(operation)
    named = [name for name in params if identifies(name, noun)]
    if _LINKS.match(verb + noun):
        # If one end stays, it still needs the other.
        ends = [name for name in params if texts(params[name])]
        own = (own_things.is_made(account, each) for name in ends for each in texts(params[name]))
        return ends if all(own) else []
    if verb in _ACTS:
        return [name for name in named if stem(name)]
    holders = [name for name in named if stem(name) and singular(noun).startswith(stem(name))]
    if own_things.MAKES.fullmatch(verb):
        return [name for name in holders if not is_own(name, noun)]
    own_names = [n for n in params if is_own(n, noun) or n.lower().startswith("resource")]
    return [*own_names, *holders] or named[: len(named) == 1]
