"""The names by which AWS things refer to each other, for `Ties`.

A reference is an ARN, an id that AWS assigned, an address, or a bare name. Only the last is unique
in no more than an account.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from backout.compensations.aws.account import Account
from backout.compensations.aws.resource import Part, Thing
from backout.compensations.aws.states import State, absent, unentry
from backout.model.change import Effect, Ties

_MOST = 500
_ARN = re.compile(r"arn:[\w-]+:([\w-]+):[\w*-]*:(\d*):([^\s\"',\\]+)")
_ASSIGNED = re.compile(r"\b[a-z][a-z-]*-(?:[0-9a-f]{17}|[0-9a-f]{8})\b")
_HOST = re.compile(r"(?<![\w.-])[\w.-]+\.(?:amazonaws\.com(?:\.cn)?|cloudfront\.net)\b", re.I)
_NAME = re.compile(r"(?![\d./:]+$)\S{3,1024}")
_NO_REFERENCE = re.compile(r"tag|description|comment|token|.*passw|_born$|BackupOf$", re.I)


def ties_of(thing: Thing, part: Part | None, after: State | None, *, created: bool) -> Ties:
    if after is None or absent(after):
        return Ties()
    account, resource = thing.account, thing.resource
    if part:
        owner = tuple(names_of(thing, None))
        entries = [] if part.name == "tags" else [after, *map(unentry, after)]
        return Ties(uses=_without(references(account, entries), owner), part_of=owner)
    own = tuple(names_of(thing, after))
    return Ties(
        names=own if created else (),
        uses=_without(references(account, after), [*own, *references(account, thing.key)]),
        part_of=_without(references(account, list(resource.part_of(thing, after))), own),
        backup_of=tuple(resource.backup_of(thing, after)) if resource.backup_of and created else (),
    )


def ties_asked(thing: Thing, part: Part | None, values: list[str], effect: Effect) -> Ties:
    """For a change of which only the call's values are known, and not the state after it."""
    own = tuple(names_of(thing, None))
    return Ties(
        names=own if effect == "create" else (),
        uses=_without(references(thing.account, values), own),
        part_of=own if part else (),
    )


def names_of(thing: Thing, state: State | None) -> Iterator[str]:
    """Its ARN need not be known, since `references` takes an ARN apart."""
    account, resource = thing.account, thing.resource
    last = [str(value) for value in thing.key.values()][-1:]
    for name in filter(None, (*last, *(resource.aliases(thing, state) if state else ()))):
        if _ARN.fullmatch(name):
            yield f"aws:{name}"
        elif _HOST.fullmatch(name.rstrip(".")):
            yield _host(name)
        elif _NAME.fullmatch(name):
            yield f"aws:{account.id}:{name}"
            yield f"aws:{account.id}:{resource.service} {name.rpartition('/')[2]}"


def references(account: Account, value: Any) -> tuple[str, ...]:
    """Whatever may be a name in a state, or in a call's parameters."""
    found: dict[str, None] = {}
    for text in _texts(value):
        found |= dict.fromkeys(_references_in(account.id, text))
    return tuple(found)[:_MOST]


def _references_in(account: str, text: str) -> Iterator[str]:
    for arn in _ARN.finditer(text):
        service, owner, path = arn[1], arn[2] or account, arn[3]
        # It may name something inside the thing: an object, a version, a log stream.
        cuts = [cut.start() for cut in re.finditer("[:/]", path)]
        whole = arn[0].removesuffix(path)
        yield from (f"aws:{whole}{path[:cut]}" for cut in (*cuts, None))
        words = re.split("[:/]", path)
        for word in words[:1] if service == "s3" else words[1:] or words:
            # A secret's ARN ends with six random letters.
            name = word[:-7] if service == "secretsmanager" else word
            yield f"aws:{owner}:{service} {name}"
    yield from (f"aws:{account}:{each}" for each in _ASSIGNED.findall(text))
    yield from map(_host, _HOST.findall(text))
    if _NAME.fullmatch(text) and not _ARN.fullmatch(text):
        yield f"aws:{account}:{text}"


def _host(name: str) -> str:
    return f"aws:{name.lower().rstrip('.').removeprefix('dualstack.')}"


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        for name, each in value.items():
            yield from () if _NO_REFERENCE.match(name) else _texts(each)
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _texts(each)


def _without(names: Iterable[str], others: Iterable[str]) -> tuple[str, ...]:
    dropped = set(others)
    return tuple(name for name in names if name not in dropped)
