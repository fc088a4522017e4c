"""Secrets Manager secrets."""

from typing import Any

from backout.compensations.aws.account import Account
from backout.compensations.aws.extras import extra
from backout.compensations.aws.parts import document, tags
from backout.compensations.aws.resource import (
    ApiCall,
    Calls,
    Extra,
    Key,
    Part,
    Resource,
    Thing,
    at,
    call,
    noted,
    on,
    private,
)
from backout.compensations.aws.states import State, absent, canonical, present, visible
from backout.compensations.shared.drift import fingerprint

_NO_VALUE = "backout-no-value-"
"""Starts the id of a version that an undo wrote in place of no value."""


def _read(thing: Thing) -> State | None:
    found = thing.get("DescribeSecret")
    if found is None or found.get("DeletedDate"):
        return found and {"_absent": True}
    return present({name: found.get(name) for name in ("Description", "KmsKeyId")})


def _named(account: Account, params: dict[str, Any]) -> list[Key]:
    """A call may give the name or the ARN."""
    name = account.get("DescribeSecret", "Name", SecretId=params["SecretId"])
    return [{"SecretId": name}] if name else []


def _not_yet_scheduled(account: Account, params: dict[str, Any]) -> list[Key]:
    """Hurrying a deletion along would look like no change, so it is left to be listed."""
    return [
        key for key in _named(account, params) if not absent(_read(Thing(SECRET, account, key)))
    ]


def _hurried(account: Account, params: dict[str, Any]) -> list[Key]:
    """Until then, a secret that is scheduled for deletion could have been restored."""
    forced = params.get("ForceDeleteWithoutRecovery")
    return _named(account, params) if forced and not _not_yet_scheduled(account, params) else []


def _restore(thing: Thing, now: State | None, wanted: State | None) -> Calls | None:
    """A secret that is scheduled for deletion is absent, yet still there."""
    if now and absent(now) and not absent(wanted):
        return [thing.api("RestoreSecret")]
    return [thing.api("DeleteSecret")] if wanted and absent(wanted) else None


def _read_value(thing: Thing) -> State:
    if absent(_read(thing)):
        return {}
    path = "{SecretString: SecretString, SecretBinary: SecretBinary, _id: VersionId}"
    found = present(thing.get("GetSecretValue", path))
    return {"_id": found["_id"]} if found.get("_id", "").startswith(_NO_VALUE) else found


def _write_value(thing: Thing, now: State, wanted: State) -> list[ApiCall]:
    if visible(wanted):
        return [private(thing.api("PutSecretValue", **visible(wanted)))]
    # AWSCURRENT can be moved, and never removed.
    version = _NO_VALUE + fingerprint(now["_id"])
    put = thing.api("PutSecretValue", SecretString="{}", ClientRequestToken=version)
    return [noted(put, "its value becomes {}, since AWS lets no secret go back to having none")]


def _staged_versions(thing: Thing) -> list[list[str]]:
    """Those that are neither its value nor were replaced by it, such as one that is rotating in."""
    versions = thing.get("DescribeSecret", "VersionIdsToStages") or {}
    usual = ("AWSCURRENT", "AWSPREVIOUS")
    return [[one, stage] for one in versions for stage in versions[one] if stage not in usual]


def _update(thing: Thing, now: State, wanted: State) -> list[ApiCall]:
    unset = {"Description": "", "KmsKeyId": "alias/aws/secretsmanager"}
    return [thing.api("UpdateSecret", **{n: unset[n] for n in now if n not in wanted}, **wanted)]


SECRET = Resource(
    name="secretsmanager-secret",
    noun="secret",
    service="secretsmanager",
    key=("SecretId",),
    read=_read,
    creates={"CreateSecret": at("SecretId", "Name"), "RestoreSecret": _named},
    updates={"UpdateSecret": _named},
    deletes={"DeleteSecret": _not_yet_scheduled},
    erases=_hurried,
    restore=_restore,
    create=lambda t, s: [call("CreateSecret", Name=t.first, **s)],
    update=_update,
    delete=lambda t, _: [t.api("DeleteSecret", ForceDeleteWithoutRecovery=True)],
    parts=(
        Part(
            "value",
            _read_value,
            _write_value,
            on("PutSecretValue", "UpdateSecret", locate=_named),
            secret=True,
            lost="The old value comes back as a new version, and the step's becomes AWSPREVIOUS.",
        ),
        document(
            "policy",
            ("GetResourcePolicy", "ResourcePolicy"),
            "PutResourcePolicy",
            "DeleteResourcePolicy",
            "ResourcePolicy",
            normal=canonical,
            locate=_named,
        ),
        tags(("DescribeSecret", "Tags"), locate=_named),
    ),
    extras=(
        Extra("staged versions", _staged_versions, "PutSecretValue|VersionStage|RotateSecret"),
        extra("rotation", "DescribeSecret", "RotationEnabled && RotationRules", "RotateSecret"),
        extra("replicas", "DescribeSecret", "ReplicationStatus[].Region", "ReplicateSecret"),
    ),
    unread="the values that it had before its current one",
    lost="If it was deleted without recovery, it has a new ARN, no rotation and no older versions.",
    patience=120,
)

RESOURCES = [SECRET]
