"""KMS keys and aliases."""

from collections.abc import Iterator
from typing import Any

from botocore.exceptions import ClientError

from backout.compensations.aws.account import code_of
from backout.compensations.aws.extras import extra
from backout.compensations.aws.parts import tags
from backout.compensations.aws.resource import (
    ApiCall,
    AssignedId,
    Loss,
    Part,
    Resource,
    Thing,
    at,
    noted,
    on,
)
from backout.compensations.aws.states import State, absent, canonical, present

_LONGEST_WAIT = 30


def _read(thing: Thing) -> State | None:
    """A key that is scheduled for deletion is absent, yet still there."""
    found = thing.get("DescribeKey", "KeyMetadata")
    if found is None or found["KeyState"].endswith("Deletion"):
        return found and {"_absent": True}
    return {"Enabled": found["KeyState"] != "Disabled", "Description": found.get("Description", "")}


def _update(thing: Thing, now: State, wanted: State) -> Iterator[ApiCall]:
    if now["Description"] != wanted["Description"]:
        yield thing.api("UpdateKeyDescription", Description=wanted["Description"])
    if wanted["Enabled"] and not now["Enabled"]:
        yield thing.api("EnableKey")
    elif now["Enabled"] and not wanted["Enabled"]:
        yield noted(thing.api("DisableKey"), "nothing can be decrypted while it is disabled")


def _cancel_deletion(thing: Thing, state: State) -> list[ApiCall]:
    """That leaves it disabled."""
    return [thing.api("CancelKeyDeletion"), *[thing.api("EnableKey")] * state["Enabled"]]


def _schedule_deletion(thing: Thing, _state: State) -> list[ApiCall]:
    api = thing.api("ScheduleKeyDeletion", PendingWindowInDays=_LONGEST_WAIT)
    return [noted(api, f"it stops working now, and can be brought back for {_LONGEST_WAIT} days")]


def _encrypted_data(thing: Thing, _now: State, wanted: State | None) -> Iterator[Loss]:
    """It may be anywhere, so even the task's own use of the key takes force."""
    if not absent(wanted):
        return
    try:
        usage = thing.get("GetKeyLastUsage")
    except ClientError:
        usage = None
    if usage and usage.get("KeyLastUsage"):
        yield Loss("makes data unreadable: KMS says that the key has been used", blocks=True)
    elif not usage or usage.get("KeyCreationDate", "") < usage.get("TrackingStartDate", ""):
        what = "makes unreadable whatever the key encrypted. Its use could not be checked"
        yield Loss(what, blocks=True)


def _deletion(thing: Thing, operation: str, params: dict[str, Any], _: State) -> str | None:
    if operation != "ScheduleKeyDeletion":
        return None
    names = thing.get("ListAliases", "Aliases[].AliasName") or ["it"]
    days = params.get("PendingWindowInDays", _LONGEST_WAIT)
    return (
        f"all that was encrypted with {' or '.join(names[:3])}, "
        f"unless the deletion is undone within {days} days"
    )


def _lockout(_thing: Thing, _operation: str, params: dict[str, Any], _: State) -> str | None:
    loss = "access to it and to all that it encrypted, if the new policy locks everyone out"
    return loss if params.get("BypassPolicyLockoutSafetyCheck") else None


def _read_policy(thing: Thing) -> State:
    found = thing.get("GetKeyPolicy", "Policy", PolicyName="default")
    return {"Policy": canonical(found)} if found else {}


def _read_rotation(thing: Thing) -> State:
    try:
        found = thing.get("GetKeyRotationStatus") or {}
    except ClientError as error:
        # Only some kinds of key rotate.
        if code_of(error) not in ("UnsupportedOperationException", "KMSInvalidStateException"):
            raise
        return {}
    days = found.get("RotationPeriodInDays", 365)
    return {"RotationPeriodInDays": days} if found.get("KeyRotationEnabled") else {}


_NAMED = at("KeyId", "KeyId", lambda id_or_arn: id_or_arn.rpartition(":key/")[2])

KEY = Resource(
    name="kms-key",
    noun="KMS key",
    service="kms",
    key=("KeyId",),
    read=_read,
    creates={"CreateKey": AssignedId("KeyMetadata.KeyId")},
    updates=on(
        "EnableKey", "DisableKey", "CancelKeyDeletion", "UpdateKeyDescription", locate=_NAMED
    ),
    deletes=on("ScheduleKeyDeletion", locate=_NAMED),
    implies={
        "EnableKey": {"Enabled": True},
        "DisableKey": {"Enabled": False},
        "EnableKeyRotation": {"RotationPeriodInDays": 365},
        "DisableKeyRotation": {"RotationPeriodInDays": ""},
    },
    create=_cancel_deletion,
    update=_update,
    delete=_schedule_deletion,
    harm=_deletion,
    losses=_encrypted_data,
    aliases=lambda t, _: [t.account.arn("kms", f"key/{t.first}")],
    parts=(
        Part(
            "policy",
            _read_policy,
            lambda t, _, wanted: [t.api("PutKeyPolicy", PolicyName="default", **wanted)],
            on("PutKeyPolicy", locate=_NAMED),
            harm=_lockout,
        ),
        Part(
            "rotation",
            _read_rotation,
            lambda t, _, wanted: [t.api(f"{'En' if wanted else 'Dis'}ableKeyRotation", **wanted)],
            on("EnableKeyRotation", "DisableKeyRotation", locate=_NAMED),
        ),
        tags(
            ("ListResourceTags", "Tags"),
            locate=_NAMED,
            form=lambda named: [{"TagKey": n, "TagValue": v} for n, v in named.items()],
        ),
    ),
    extras=(
        extra("aliases", "ListAliases", "Aliases[].AliasName", "Alias"),
        extra("grants", "ListGrants", "Grants[].GrantId"),
        extra(
            "replicas",
            "DescribeKey",
            "KeyMetadata.MultiRegionConfiguration.ReplicaKeys[].Region",
            "ReplicateKey",
        ),
    ),
    patience=120,
)


def _read_alias(thing: Thing) -> State | None:
    found = (
        a for a in thing.account.each("ListAliases", "Aliases") if a["AliasName"] == thing.first
    )
    return next((present({"TargetKeyId": each.get("TargetKeyId")}) for each in found), None)


ALIAS = Resource(
    name="kms-alias",
    noun="KMS alias",
    service="kms",
    key=("AliasName",),
    read=_read_alias,
    creates=on("CreateAlias"),
    updates=on("UpdateAlias"),
    deletes=on("DeleteAlias"),
    create=lambda t, s: [t.api_from("CreateAlias", s)],
    update=lambda t, _, wanted: [t.api_from("UpdateAlias", wanted)],
    delete=lambda t, _: [t.api("DeleteAlias")],
    aliases=lambda t, _: [t.account.arn("kms", t.first)],
    patience=120,
)

RESOURCES = [KEY, ALIAS]
