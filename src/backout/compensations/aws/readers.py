"""Finds, in botocore's model, the call that reads the thing which another call writes."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from botocore.exceptions import ClientError

from backout.compensations.aws.account import Account, members_of, required_of, service_model
from backout.compensations.aws.resource import Key
from backout.compensations.aws.spelling import (
    identifies,
    is_own,
    is_secret,
    parts_of,
    singular,
    stem,
)

_GONE = re.compile(r"not ?found|not exist|cannot be found|no such", re.I)
_HANDS_OUT = re.compile(r"Token$|Credential|Password$|Secret|Url$|URL$|Records$|Session$|Random")
"""Such a read may issue something, or give away contents."""
_ASPECT = re.compile(r"(?:Attribute|Configuration|Config|Status|Detail|Setting|Summary|Info)s?$")
_WRAPPER = re.compile(r"(?:input|updates?)$")
_DEEPEST = 3


@dataclass(frozen=True)
class Reader:
    operation: str
    takes: dict[str, str]
    """For each of its parameters, the write's. `A.B` is inside the structure `A`."""
    path: list[str] = field(default_factory=list)
    """Where the response describes the thing."""
    fields: dict[str, str] = field(default_factory=dict)
    """For each parameter of the write that the description shows, its name there."""
    also: list[str] = field(default_factory=list)
    """Parameters of the write that belong to the key, though the read does not take them."""

    def key(self, params: Mapping[str, Any]) -> Key:
        given = _given(params)
        return {name: given[name] for name in sorted([*self.takes.values(), *self.also])}

    def read(self, account: Account, key: Key) -> dict[str, Any] | None:
        """The whole response, or None if there is no such thing."""
        shapes = members_of(account.place.service, self.operation)
        params = {
            name: [key[own]]
            if shapes[name].type_name == "list" and not isinstance(key[own], list)
            else key[own]
            for name, own in self.takes.items()
        }
        return ask(account, self.operation, params)

    def described(self, response: Any) -> dict[str, Any] | None:
        """None unless the response describes exactly one thing."""
        for name in self.path:
            response = (response or {}).get(name)
            if isinstance(response, list):
                response = response[0] if len(response) == 1 else None
        return response if isinstance(response, dict) else None


def ask(account: Account, operation: str, params: Mapping[str, Any]) -> dict[str, Any] | None:
    """All pages of the response, or None if there is no such thing."""
    try:
        pages = account.get(operation, "[@]", **params)
    except ClientError as error:
        if not _GONE.search(str(error)):
            raise
        return None
    return pages[0] if pages else None


def reader_for(service: str, operation: str, params: Mapping[str, Any]) -> Reader | None:
    """Of the reads that the write's parameters allow, the one that shows most of them."""
    noun, given = parts_of(operation)[2], _given(params)
    shapes = members_of(service, operation)
    subjects = {stem(name) for name in params if identifies(name)} - {""}
    names_one = any(identifies(name, noun) for name in required_of(service, operation))
    ranked = []
    for name, its_noun in _reads(service):
        distance = _distance(noun, its_noun, subjects)
        takes = None if distance is None else _takes(service, name, noun, given)
        if takes is None or (names_one and not takes):
            continue
        settings = {n: shape for n, shape in shapes.items() if n not in takes.values()}
        # A list that is not asked for this very thing may come to hold another one.
        alone = bool(takes) and not any(is_own(n, noun) for n in settings if n in params)
        output = service_model(service).operation_model(name).output_shape
        places = [(path, _matching(settings, each)) for path, each in _structures(output, alone)]
        path, fields = max(
            places, key=lambda at: (len(at[1].keys() & params), len(at[1]), -len(at[0]))
        )
        rank = (-len(fields.keys() & params), distance, -len(takes), name.startswith("List"), name)
        ranked.append((rank, Reader(name, takes, path, fields)))
    return min(ranked, key=lambda each: each[0])[1] if ranked else None


@cache
def _reads(service: str) -> list[tuple[str, str]]:
    model, found = service_model(service), []
    for name in model.operation_names:
        _, verb, noun = parts_of(name)
        if verb in ("Get", "Describe", "List") and noun and not _HANDS_OUT.search(noun):
            read = model.operation_model(name)
            if read.output_shape and not (
                read.has_streaming_output or read.has_event_stream_output
            ):
                found.append((name, noun))
    return found


def _distance(written: str, read: str, subjects: set[str]) -> int | None:
    """How far apart the nouns of two operations are. None if they are about different things."""
    noun, whole, base = singular(written), singular(read), singular(_ASPECT.sub("", read) or read)
    if whole == noun:
        return 0 if written == read else 1
    if base == noun:
        return 2
    if "Tag" in written or "Tag" in read:
        return 3 if "Tag" in written and "Tag" in read else None
    if noun.startswith(base):
        return 3 + len(noun) - len(base)
    return 100 if base in subjects else None


def _given(params: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters that could name a thing."""
    inner = {
        f"{outer}.{name}": value
        for outer, holder in params.items()
        if isinstance(holder, dict)
        for name, value in holder.items()
    }
    return {
        name: value
        for name, value in {**params, **inner}.items()
        if not is_secret(name)
        and all(isinstance(v, str | int) for v in (value if isinstance(value, list) else [value]))
    }


def _takes(service: str, read: str, noun: str, given: Mapping[str, Any]) -> dict[str, str] | None:
    needed, takes = required_of(service, read), {}
    its_noun = parts_of(read)[2]
    for name, shape in members_of(service, read).items():
        if name not in needed and not identifies(name, noun):
            continue
        spelled = (
            own
            for own in given
            if ("." not in own or name in needed)
            and (shape.type_name == "list" or not isinstance(given[own], list))
            and _spelling(own.rpartition(".")[2], noun) == _spelling(name, its_noun)
        )
        if own := name if name in given else next(spelled, None):
            takes[name] = own
        elif name in needed:
            return None
    return takes


def _spelling(name: str, noun: str) -> str:
    """A stream's `Name`, its `StreamName` and `StreamNames` are the same parameter."""
    plain = re.sub("(?:s|list)$", "", name.lower())
    return singular(noun) + plain if not stem(name) else stem(name) + _suffix(plain)


def _suffix(name: str) -> str:
    found = re.search("(?:name|id|arn|identifier)$", name)
    return found[0] if found else ""


def _structures(shape: Any, in_lists: bool, depth: int = 0) -> Iterator[tuple[list[str], Any]]:
    yield [], shape
    for name, member in shape.members.items() if depth < _DEEPEST else ():
        # Only the outermost list can be the list of such things.
        inner = member.member if member.type_name == "list" and in_lists and not depth else member
        if inner.type_name == "structure" and not re.search("Pending|Previous|Default", name):
            for path, each in _structures(inner, in_lists, depth + 1):
                yield [name, *path], each


def _matching(settings: Mapping[str, Any], described: Any) -> dict[str, str]:
    shown = {name.lower(): name for name in described.members}
    found = {
        name: shown.get(name.lower()) or shown.get(_WRAPPER.sub("", name.lower()))
        for name in settings
    }
    return {
        name: its
        for name, its in found.items()
        if its and described.members[its].type_name == settings[name].type_name
    }
