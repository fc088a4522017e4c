"""IAM: roles, users, groups, policies, instance profiles and access keys."""

import hashlib
from collections.abc import Callable, Iterator
from typing import Any

from backout.compensations.aws.account import Account
from backout.compensations.aws.extras import extra
from backout.compensations.aws.parts import links, tags
from backout.compensations.aws.resource import (
    ApiCall,
    AssignedId,
    Contents,
    Key,
    Part,
    Resource,
    Thing,
    call,
    on,
    private,
)
from backout.compensations.aws.states import State, canonical, differences, entry, present, visible

_NEW_ID = "It comes back with a new unique id, so policies elsewhere that named it may not match."
_BOUNDARY = "PermissionsBoundary: PermissionsBoundary.PermissionsBoundaryArn"


def _reader(entity: str, fields: str = "") -> Callable[[Thing], State | None]:
    def read(thing: Thing) -> State | None:
        found = thing.get(f"Get{entity}", f"{entity}.{{_born: {entity}Id, Path: Path{fields}}}")
        if found and "AssumeRolePolicyDocument" in found:
            found["AssumeRolePolicyDocument"] = canonical(found["AssumeRolePolicyDocument"])
        return found and present(found)

    return read


def _update(entity: str) -> Callable[[Thing, State, State], Iterator[ApiCall]]:
    def update(thing: Thing, now: State, wanted: State) -> Iterator[ApiCall]:
        removed, changed = differences(now, wanted)
        if trust := changed.get("AssumeRolePolicyDocument"):
            yield thing.api("UpdateAssumeRolePolicy", PolicyDocument=trust)
        if {"Description", "MaxSessionDuration"} & {*removed, *changed}:
            yield thing.api_from("UpdateRole", {"Description": "", **wanted})
        if "PermissionsBoundary" in changed:
            yield thing.api_from(f"Put{entity}PermissionsBoundary", changed)
        if "PermissionsBoundary" in removed:
            yield thing.api(f"Delete{entity}PermissionsBoundary")

    return update


def _tags(entity: str) -> Part:
    return tags((f"List{entity}Tags", "Tags"), f"Tag{entity}", f"Untag{entity}")


def _attached(entity: str) -> Part:
    return links(
        "policies",
        lambda t: t.get(f"ListAttached{entity}Policies", "AttachedPolicies[].PolicyArn"),
        lambda t, arn: t.api(f"Attach{entity}Policy", PolicyArn=arn),
        lambda t, arn: t.api(f"Detach{entity}Policy", PolicyArn=arn),
        on(f"Attach{entity}Policy", f"Detach{entity}Policy"),
    )


def _inline(entity: str) -> Part:
    def read(thing: Thing) -> State:
        return {
            entry(name): canonical(
                thing.get(f"Get{entity}Policy", "PolicyDocument", PolicyName=name)
            )
            for name in thing.get(f"List{entity}Policies", "PolicyNames") or ()
        }

    def write(thing: Thing, now: State, wanted: State) -> Iterator[ApiCall]:
        removed, changed = differences(now, wanted)
        for name in removed:
            yield thing.api(f"Delete{entity}Policy", PolicyName=name)
        for name, text in changed.items():
            yield thing.api(f"Put{entity}Policy", PolicyName=name, PolicyDocument=text)

    operations = on(f"Put{entity}Policy", f"Delete{entity}Policy")
    return Part("inline policies", read, write, operations, detach=True, link=True)


def _entity(entity: str, noun: str, *parts: Part, fields: str = "", **more: Any) -> Resource:
    return Resource(
        name=f"iam-{noun.replace(' ', '-')}",
        noun=noun,
        service="iam",
        scope="account",
        key=(f"{entity}Name",),
        read=_reader(entity, fields),
        creates=on(f"Create{entity}"),
        deletes=on(f"Delete{entity}"),
        create=lambda t, s: [t.api_from(f"Create{entity}", s)],
        update=_update(entity),
        delete=lambda t, _: [t.api(f"Delete{entity}")],
        parts=parts,
        lost=_NEW_ID,
        **more,
    )


def _change_id(thing: Thing, resource: Resource, name: str, part: str) -> str:
    return resource.id_of(thing.account, {resource.key[0]: name}, part)


INSTANCE_PROFILE = _entity(
    "InstanceProfile",
    "instance profile",
    links(
        "roles",
        lambda t: t.get("GetInstanceProfile", "InstanceProfile.Roles[].RoleName"),
        lambda t, role: t.api("AddRoleToInstanceProfile", RoleName=role),
        lambda t, role: t.api("RemoveRoleFromInstanceProfile", RoleName=role),
        on("AddRoleToInstanceProfile", "RemoveRoleFromInstanceProfile"),
    ),
    extras=(extra("tags", "GetInstanceProfile", "InstanceProfile.Tags", "TagInstanceProfile"),),
)

ROLE = _entity(
    "Role",
    "role",
    _attached("Role"),
    _inline("Role"),
    links(
        "instance profiles",
        lambda t: t.get("ListInstanceProfilesForRole", "InstanceProfiles[].InstanceProfileName"),
        lambda t, name: t.api("AddRoleToInstanceProfile", InstanceProfileName=name),
        lambda t, name: t.api("RemoveRoleFromInstanceProfile", InstanceProfileName=name),
        {},
        mirror=lambda t, name: _change_id(t, INSTANCE_PROFILE, name, "roles"),
    ),
    _tags("Role"),
    fields=", AssumeRolePolicyDocument: AssumeRolePolicyDocument, Description: Description,"
    f" MaxSessionDuration: MaxSessionDuration, {_BOUNDARY}",
    updates=on(
        "UpdateAssumeRolePolicy",
        "UpdateRole",
        "UpdateRoleDescription",
        "PutRolePermissionsBoundary",
        "DeleteRolePermissionsBoundary",
    ),
)

GROUP = _entity(
    "Group",
    "group",
    _attached("Group"),
    _inline("Group"),
    links(
        "members",
        lambda t: t.get("GetGroup", "Users[].UserName"),
        lambda t, user: t.api("AddUserToGroup", UserName=user),
        lambda t, user: t.api("RemoveUserFromGroup", UserName=user),
        on("AddUserToGroup", "RemoveUserFromGroup"),
    ),
)


def _read_access_key(thing: Thing) -> State | None:
    listed = thing.account.get("ListAccessKeys", "AccessKeyMetadata", UserName=thing.first) or ()
    mine = (each for each in listed if each["AccessKeyId"] == thing.key["AccessKeyId"])
    return next(({"Status": each["Status"]} for each in mine), None)


def _access_key(account: Account, params: dict[str, Any]) -> list[Key]:
    """With no name, the call is about the caller's own user."""
    user = params.get("UserName") or account.get("GetUser", "User.UserName")
    return [{"UserName": user, "AccessKeyId": params["AccessKeyId"]}] if user else []


ACCESS_KEY = Resource(
    name="iam-access-key",
    noun="access key",
    service="iam",
    scope="account",
    key=("UserName", "AccessKeyId"),
    title=lambda key: f"{key['UserName']}/...{key['AccessKeyId'][-6:]}",
    read=_read_access_key,
    creates={
        "CreateAccessKey": AssignedId("AccessKey.{UserName: UserName, AccessKeyId: AccessKeyId}")
    },
    updates={"UpdateAccessKey": _access_key},
    deletes={"DeleteAccessKey": _access_key},
    update=lambda t, _, wanted: [private(t.api("UpdateAccessKey", **wanted))],
    delete=lambda t, _: [private(t.api("DeleteAccessKey"))],
    lost="AWS never shows a deleted key's secret again.",
)


def _keys_of(user: Thing) -> Iterator[tuple[str, str, ApiCall, str]]:
    for each in user.get("ListAccessKeys", "AccessKeyMetadata[].AccessKeyId") or ():
        key = Thing(ACCESS_KEY, user.account, {**user.key, "AccessKeyId": each})
        yield key.name, key.id, private(key.api("DeleteAccessKey")), each


USER = _entity(
    "User",
    "user",
    _attached("User"),
    _inline("User"),
    links(
        "groups",
        lambda t: t.get("ListGroupsForUser", "Groups[].GroupName"),
        lambda t, group: t.api("AddUserToGroup", GroupName=group),
        lambda t, group: t.api("RemoveUserFromGroup", GroupName=group),
        {},
        mirror=lambda t, group: _change_id(t, GROUP, group, "members"),
    ),
    _tags("User"),
    fields=f", {_BOUNDARY}",
    updates=on("PutUserPermissionsBoundary", "DeleteUserPermissionsBoundary"),
    extras=(
        extra("login profile", "GetLoginProfile", "LoginProfile.UserName"),
        extra("MFA devices", "ListMFADevices", "MFADevices[].SerialNumber"),
        extra("SSH keys", "ListSSHPublicKeys", "SSHPublicKeys[].SSHPublicKeyId"),
        extra("certificates", "ListSigningCertificates", "Certificates[].CertificateId"),
    ),
    contents=Contents("access key", _keys_of),
)

_HOLDERS = {"Role": ROLE, "User": USER, "Group": GROUP}


def _holders(thing: Thing) -> list[str]:
    found = thing.get("ListEntitiesForPolicy", "[@] | [0]") or {}
    return [f"{e} {each[f'{e}Name']}" for e in _HOLDERS for each in found.get(f"Policy{e}s", ())]


def _tie(verb: str) -> Callable[[Thing, str], ApiCall]:
    def tie(thing: Thing, holder: str) -> ApiCall:
        entity, name = holder.split()
        return thing.api(f"{verb}{entity}Policy", **{f"{entity}Name": name})

    return tie


def _read_versions(thing: Thing) -> State:
    """By content, since a version that is made again gets the next number."""
    state: State = {"_ids": {}}
    listed = thing.get("ListPolicyVersions", "Versions") or ()
    for version in sorted(listed, key=lambda each: int(each["VersionId"][1:])):
        number = version["VersionId"]
        text = canonical(thing.get("GetPolicyVersion", "PolicyVersion.Document", VersionId=number))
        name = f"document {hashlib.sha256(text.encode()).hexdigest()[:8]}"
        while name in state:
            name += "+"
        state[name], state["_ids"][name] = text, number
        if version["IsDefaultVersion"]:
            state["default"] = name
    return state


def _write_versions(thing: Thing, now: State, wanted: State) -> Iterator[ApiCall]:
    """A policy has at most five versions, and its default one cannot be deleted."""
    current, goal = now.get("default", wanted.get("default")), wanted.get("default")
    ids = now.get("_ids", {current: "v1"})
    extra = [name for name in ids if name not in wanted]
    missing = [name for name in visible(wanted) if name not in (*ids, "default")]
    for name in extra:
        if name != current:
            yield thing.api("DeletePolicyVersion", VersionId=ids[name])
    if goal in missing:
        yield thing.api("CreatePolicyVersion", PolicyDocument=wanted[goal], SetAsDefault=True)
    elif goal and goal != current:
        yield thing.api("SetDefaultPolicyVersion", VersionId=ids[goal])
    if goal and current in extra:
        yield thing.api("DeletePolicyVersion", VersionId=ids[current])
    for name in missing:
        if name != goal:
            yield thing.api("CreatePolicyVersion", PolicyDocument=wanted[name])


def _read_policy(thing: Thing) -> State | None:
    found = thing.get("GetPolicy", "Policy")
    if found is None:
        return None
    number = found["DefaultVersionId"]
    text = canonical(thing.get("GetPolicyVersion", "PolicyVersion.Document", VersionId=number))
    described = {name: found.get(name) for name in ("PolicyName", "Path", "Description")}
    return {**present(described), "_born": found["PolicyId"], "_PolicyDocument": text}


def _new_policy(account: Account, params: dict[str, Any]) -> list[Key]:
    name = params.get("Path", "/") + params["PolicyName"]
    return [{"PolicyArn": account.arn("iam", f"policy{name}")}]


POLICY = Resource(
    name="iam-policy",
    noun="policy",
    service="iam",
    scope="account",
    key=("PolicyArn",),
    title=lambda key: key["PolicyArn"].partition(":policy/")[2],
    read=_read_policy,
    creates={"CreatePolicy": _new_policy},
    deletes=on("DeletePolicy"),
    create=lambda _, s: [call("CreatePolicy", PolicyDocument=s["_PolicyDocument"], **visible(s))],
    update=lambda *_: (),
    delete=lambda t, _: [t.api("DeletePolicy")],
    parts=(
        links(
            "attachments",
            _holders,
            _tie("Attach"),
            _tie("Detach"),
            {},
            mirror=lambda t, holder: _change_id(
                t, _HOLDERS[holder.split()[0]], holder.split()[1], "policies"
            ),
        ),
        Part(
            "versions",
            _read_versions,
            _write_versions,
            on("CreatePolicyVersion", "DeletePolicyVersion", "SetDefaultPolicyVersion"),
            detach=True,
            lost="A deleted version comes back under a new number.",
        ),
        _tags("Policy"),
    ),
    lost="It comes back with a new unique id, and its version is numbered 1.",
)

RESOURCES = [ROLE, USER, GROUP, POLICY, INSTANCE_PROFILE, ACCESS_KEY]
