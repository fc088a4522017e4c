"""The published versions and the aliases of Lambda functions."""

from collections.abc import Callable
from typing import Any

from backout.compensations.aws.account import Account
from backout.compensations.aws.extras import extra
from backout.compensations.aws.resource import (
    ApiCall,
    AssignedId,
    Extra,
    Key,
    Locate,
    Part,
    Resource,
    Thing,
    call,
    on,
)
from backout.compensations.aws.services.functions import (
    FUNCTION,
    qualified,
    read_permissions,
    write_permissions,
)
from backout.compensations.aws.states import State, present

_WEIGHTS = "AdditionalVersionWeights"
_KEY = ("FunctionName", "Qualifier")


def _title(key: Key) -> str:
    return f"{key['FunctionName']}:{key['Qualifier']}"


def _arn(thing: Thing, qualifier: str = "") -> str:
    name = f"function:{thing.first}:{qualifier or thing.key['Qualifier']}"
    return thing.account.arn("lambda", name)


def _where(chosen: Callable[[Account, Key], bool]) -> Locate:
    return lambda account, params: [key for key in qualified(params) if chosen(account, key)]


def _attached() -> tuple[Extra, ...]:
    """What can be set on either, and goes or breaks with it."""

    def sources(thing: Thing) -> Any:
        path = "EventSourceMappings[].UUID"
        return thing.account.get("ListEventSourceMappings", path, FunctionName=_arn(thing))

    return (
        Extra("event sources", sources, "EventSourceMapping"),
        extra(
            "invoke settings",
            "GetFunctionEventInvokeConfig",
            "[[MaximumRetryAttempts, MaximumEventAgeInSeconds, DestinationConfig]]",
        ),
    )


def _named(alias: Thing) -> Key:
    return {"FunctionName": alias.first, "Name": alias.key["Qualifier"]}


def _read_alias(thing: Thing) -> State | None:
    found = thing.account.get("GetAlias", **_named(thing))
    if found is None:
        return None
    version = found["FunctionVersion"]
    weights = (found.get("RoutingConfig") or {}).get(_WEIGHTS) or {}
    return present(
        {
            # One entry, since a version may not be in both: neither can go back by itself.
            "target": present({"FunctionVersion": version, _WEIGHTS: weights}),
            "Description": found.get("Description"),
            "_versions": [_arn(thing, each) for each in (version, *weights)],
        }
    )


def _put_alias(operation: str, thing: Thing, state: State) -> list[ApiCall]:
    settings = {
        "FunctionVersion": state["target"]["FunctionVersion"],
        "RoutingConfig": {_WEIGHTS: state["target"].get(_WEIGHTS, {})},
        "Description": state.get("Description", ""),
    }
    return [call(operation, **_named(thing), **settings)]


def _alias(_account: Account, params: dict[str, Any]) -> list[Key]:
    return qualified({**params, "Qualifier": params["Name"]})


ALIAS = Resource(
    name="lambda-alias",
    noun="function alias",
    service="lambda",
    key=_KEY,
    title=_title,
    read=_read_alias,
    creates={"CreateAlias": _alias},
    updates={"UpdateAlias": _alias},
    deletes={"DeleteAlias": _alias},
    create=lambda t, s: _put_alias("CreateAlias", t, s),
    update=lambda t, _, wanted: _put_alias("UpdateAlias", t, wanted),
    delete=lambda t, _: [call("DeleteAlias", **_named(t))],
    aliases=lambda t, _: [_arn(t)],
    part_of=lambda t, _: [t.first],
    parts=(
        Part(
            "permissions",
            read_permissions,
            write_permissions,
            on(
                "AddPermission",
                "RemovePermission",
                locate=_where(lambda _, key: not key["Qualifier"].isdigit()),
            ),
        ),
    ),
    extras=(
        *_attached(),
        extra("URL", "GetFunctionUrlConfig", "FunctionUrl && [[FunctionUrl, AuthType, Cors]]"),
    ),
    unread="any provisioned concurrency that it has",
    lost="Its URL, invoke settings and provisioned concurrency do not come back.",
)


def _versions(account: Account, params: dict[str, Any]) -> list[Key]:
    """Publishing what has not changed returns the last version."""
    path = "Versions[].{FunctionName: FunctionName, Qualifier: Version}"
    name = params["FunctionName"].rpartition("function:")[2].partition(":")[0]
    return account.get("ListVersionsByFunction", path, FunctionName=name) or []


def _others_aliases(version: Thing) -> list[str]:
    """Those that the task wrote are tied to it instead."""
    account, found = version.account, []
    for each in account.get("ListAliases", "Aliases", FunctionName=version.first) or ():
        weights = (each.get("RoutingConfig") or {}).get(_WEIGHTS) or {}
        its_id = ALIAS.id_of(account, {**version.key, "Qualifier": each["Name"]})
        points = version.key["Qualifier"] in (each["FunctionVersion"], *weights)
        found += [each["Name"]] * (points and not account.context.recorded(its_id))
    return found


def _deleted(account: Account, key: Key) -> bool:
    """One that came with a function that the task created has no record of its own."""
    made = account.context.made
    own = made(VERSION.id_of(account, key))
    return own or not made(FUNCTION.id_of(account, {"FunctionName": key["FunctionName"]}))


_PUBLISHED = "to_number(Version) && {FunctionName: FunctionName, Qualifier: Version}"
"""Only a number is a new version. `$LATEST.PUBLISHED` is overwritten, and may have been there."""

VERSION: Resource = Resource(
    name="lambda-version",
    noun="version of function",
    service="lambda",
    key=_KEY,
    title=_title,
    read=lambda t: t.get("GetFunctionConfiguration", "{CodeSha256: CodeSha256, _role: Role}"),
    creates={
        "PublishVersion": AssignedId(_PUBLISHED, earlier=_versions),
        "UpdateFunctionCode": AssignedId(
            _PUBLISHED,
            earlier=lambda aws, call: _versions(aws, call) if call.get("Publish") else [],
        ),
    },
    deletes={"DeleteFunction": _where(_deleted)},
    covers={"PublishVersion": "CodeSha256 Description RevisionId"},
    delete=lambda t, _: [t.api("DeleteFunction")],
    aliases=lambda t, _: [_arn(t)],
    part_of=lambda t, _: [t.first],
    extras=(
        *_attached(),
        Extra("aliases", _others_aliases, "^$"),
        Extra("permissions", lambda t: list(read_permissions(t).items()), "AddPermission"),
    ),
    unread="any provisioned concurrency that it has",
    lost="Lambda never gives its number out again.",
)

RESOURCES = [ALIAS, VERSION]
