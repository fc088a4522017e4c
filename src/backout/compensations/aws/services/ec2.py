"""EC2: instances, volumes, key pairs and addresses, and the tags of anything else."""

from collections.abc import Callable, Iterator
from typing import Any

from botocore.exceptions import ClientError

from backout.compensations.aws.account import Account
from backout.compensations.aws.parts import pairs, tag_list
from backout.compensations.aws.resource import (
    ApiCall,
    AssignedId,
    Extra,
    Key,
    Locate,
    Part,
    Resource,
    Thing,
    at,
    call,
    on,
)
from backout.compensations.aws.states import DELETING, State, differences, present
from backout.local.startup.aws import plain

NEW_ID = "It comes back with a new id."
_CURATED = (
    "i",
    "vol",
    "eipalloc",
    "vpc",
    "subnet",
    "sg",
    "igw",
    "rtb",
    "nat",
    "lt",
    "pcx",
    "vpce",
    "snap",
    "ami",
)


def describe(thing: Thing, plural: str, path: str) -> Any:
    """What a JMESPath finds in the thing's description."""
    ids = {f"{thing.resource.key[0]}s": [thing.first]}
    return thing.account.get(f"Describe{plural}", path, **ids)


def ec2_tags(name: str, matches: Callable[[str], bool]) -> Part:
    """The tags of the resources whose id prefix matches."""

    def read(thing: Thing) -> State:
        filters = [{"Name": "resource-id", "Values": [thing.first]}]
        return pairs(thing.account.get("DescribeTags", "Tags", Filters=filters))

    def write(thing: Thing, now: State, wanted: State) -> Iterator[ApiCall]:
        removed, changed = differences(now, wanted)
        if removed:
            yield call("DeleteTags", Resources=[thing.first], Tags=[{"Key": n} for n in removed])
        if changed:
            yield call("CreateTags", Resources=[thing.first], Tags=tag_list(changed))

    locate = at(name, "Resources", lambda each: each if matches(each.rpartition("-")[0]) else None)
    return Part("tags", read, write, on("CreateTags", "DeleteTags", locate=locate))


def _instance(thing: Thing, path: str) -> Any:
    return describe(thing, "Instances", f"Reservations[0].Instances[0].{path}")


def _read_instance(thing: Thing) -> State | None:
    found = _instance(
        thing,
        "{_state: State.Name, InstanceType: InstanceType, SourceDestCheck: SourceDestCheck,"
        " Groups: sort(SecurityGroups[].GroupId || `[]`), _disks: BlockDeviceMappings[].Ebs}",
    )
    if found is None or found["_state"] == "terminated":
        return None
    # Naming them holds back their undos for as long as the instance stays.
    found |= present({"_outliving": _chosen(found.pop("_disks"), of_launch=True, deleted=False)})
    return DELETING if found.pop("_state") == "shutting-down" else found


def _modify_instance(thing: Thing, now: State, wanted: State) -> list[ApiCall]:
    return [
        thing.api("ModifyInstanceAttribute", **{name: v if name == "Groups" else {"Value": v}})
        for name, v in differences(now, wanted)[1].items()
    ]


def _read_power(thing: Thing) -> State:
    state = _instance(thing, "State.Name")
    return present({"running": state in ("pending", "running") or None})


def _switch(thing: Thing, _now: State, wanted: State) -> list[ApiCall]:
    verb, state = ("Start", "Running") if wanted else ("Stop", "Stopped")
    ids = {"InstanceIds": [thing.first]}
    return [call(f"{verb}Instances", **ids), thing.wait(f"Instance{state}", **ids)]


def _read_protection(thing: Thing) -> State:
    path = "DisableApiTermination.Value"
    protected = thing.get("DescribeInstanceAttribute", path, Attribute="disableApiTermination")
    return {"DisableApiTermination": True} if protected else {}


def _chosen(disks: list[State] | None, *, of_launch: bool, deleted: bool) -> list[str]:
    """AWS lists those of the launch only some time after it."""
    disks = disks or []
    launch = min((disk["AttachTime"] for disk in disks), default=None)
    chosen = (disk for disk in disks if (disk["AttachTime"] == launch) == of_launch)
    return [disk["VolumeId"] for disk in chosen if disk["DeleteOnTermination"] == deleted]


def _later_disks(thing: Thing) -> list[str]:
    return _chosen(_instance(thing, "BlockDeviceMappings[].Ebs"), of_launch=False, deleted=True)


def _unrecorded_disks(thing: Thing, state: State) -> Iterator[str]:
    for volume in state.get("_outliving", ()):
        if not thing.account.context.made(VOLUME.id_of(thing.account, {"VolumeId": volume})):
            yield f"volume {volume}"


_INSTANCES = at("InstanceId", "InstanceIds")

INSTANCE = Resource(
    name="ec2-instance",
    noun="instance",
    service="ec2",
    scope="region",
    key=("InstanceId",),
    read=_read_instance,
    creates={
        "RunInstances": AssignedId(
            "Instances[].InstanceId", ("DescribeInstances", "Reservations[].Instances[].InstanceId")
        )
    },
    updates=on("ModifyInstanceAttribute"),
    deletes=on("TerminateInstances", locate=_INSTANCES),
    covers={"ModifyInstanceAttribute": "InstanceType SourceDestCheck Groups DisableApiTermination"},
    implies={"StartInstances": {"running": True}, "StopInstances": {"running": ""}},
    update=_modify_instance,
    delete=lambda t, _: [call("TerminateInstances", InstanceIds=[t.first])],
    parts=(
        Part(
            "power",
            _read_power,
            _switch,
            on("StartInstances", "StopInstances", locate=_INSTANCES),
            link=True,
            lost="Memory, instance-store disks and a public address that is not elastic are lost.",
        ),
        Part(
            "termination protection",
            _read_protection,
            lambda t, _, wanted: [
                t.api("ModifyInstanceAttribute", DisableApiTermination={"Value": bool(wanted)})
            ],
            on("ModifyInstanceAttribute"),
            detach=True,
        ),
        ec2_tags("InstanceId", "i".__eq__),
    ),
    extras=(Extra("disks", _later_disks, "AttachVolume|ModifyInstanceAttribute"),),
    leaves=_unrecorded_disks,
    unread="whatever was written to its disks",
    lost="A terminated instance and its disks cannot be brought back.",
    patience=900,
)


def _read_volume(thing: Thing) -> State | None:
    found = describe(thing, "Volumes", "Volumes[0].{_state: State, Size: Size}")
    if found is None or found["_state"] == "deleted":
        return None
    return DELETING if found.pop("_state") == "deleting" else found


def _read_attachments(thing: Thing) -> State:
    path = "Volumes[0].Attachments[?starts_with(State, 'attach')].[InstanceId, Device]"
    return dict(describe(thing, "Volumes", path) or ())


def _attach(thing: Thing, now: State, wanted: State) -> Iterator[ApiCall]:
    removed, added = differences(now, wanted)
    for instance in [*removed, *(each for each in added if each in now)]:
        yield thing.api("DetachVolume", InstanceId=instance, Device=now[instance])
        yield thing.wait("VolumeAvailable", VolumeIds=[thing.first])
    for instance, device in added.items():
        yield thing.api("AttachVolume", InstanceId=instance, Device=device)


VOLUME = Resource(
    name="ec2-volume",
    noun="volume",
    service="ec2",
    scope="region",
    key=("VolumeId",),
    read=_read_volume,
    creates={"CreateVolume": AssignedId("VolumeId", ("DescribeVolumes", "Volumes[].VolumeId"))},
    deletes=on("DeleteVolume"),
    delete=lambda t, _: [t.api("DeleteVolume")],
    parts=(
        Part(
            "attachments",
            _read_attachments,
            _attach,
            on("AttachVolume", "DetachVolume"),
            detach=True,
        ),
        ec2_tags("VolumeId", "vol".__eq__),
    ),
    unread="whatever was written to it",
    lost="The data on a deleted volume cannot be brought back.",
    patience=600,
)


def _read_key_pair(thing: Thing) -> State | None:
    path = "KeyPairs[0].{_born: KeyPairId, _public: PublicKey, KeyName: KeyName}"
    found: State | None = thing.account.get(
        "DescribeKeyPairs", path, KeyNames=[thing.first], IncludePublicKey=True
    )
    if found and not found["_public"]:
        found["_lost"] = "AWS does not show its public key, so it cannot be imported again."
    return found


def _import_key_pair(thing: Thing, state: State) -> list[ApiCall]:
    return [thing.api("ImportKeyPair", PublicKeyMaterial=plain(state["_public"].encode()))]


def _replace_key_pair(
    thing: Thing, now: State | None, wanted: State | None
) -> list[ApiCall] | None:
    """An import does not overwrite another key pair of that name."""
    if not (now and wanted):
        return None
    return [thing.api("DeleteKeyPair"), *_import_key_pair(thing, wanted)]


def lookup(name: str, other: str, find: Callable[[Account, str], Any]) -> Locate:
    """For calls that name a thing either by its key or by the parameter `other`."""

    def locate(account: Account, params: dict[str, Any]) -> list[Key]:
        found = params.get(name) or (other in params and find(account, params[other]))
        return [{name: found}] if found else []

    return locate


KEY_PAIR = Resource(
    name="ec2-key-pair",
    noun="key pair",
    service="ec2",
    key=("KeyName",),
    read=_read_key_pair,
    creates=on("CreateKeyPair", "ImportKeyPair"),
    deletes={
        "DeleteKeyPair": lookup(
            "KeyName",
            "KeyPairId",
            lambda aws, it: aws.get("DescribeKeyPairs", "KeyPairs[0].KeyName", KeyPairIds=[it]),
        )
    },
    create=_import_key_pair,
    restore=_replace_key_pair,
    delete=lambda t, _: [t.api("DeleteKeyPair")],
    extras=(
        Extra(
            "tags",
            lambda t: t.account.get("DescribeKeyPairs", "KeyPairs[0].Tags", KeyNames=[t.first]),
            "CreateTags",
        ),
    ),
    lost="It comes back with a new id and without its tags. The same private key works.",
)


def _address_by(filter_name: str) -> Callable[[Account, str], Any]:
    return lambda account, value: account.get(
        "DescribeAddresses",
        "Addresses[0].AllocationId",
        Filters=[{"Name": filter_name, "Values": [value]}],
    )


def _held_by_own_gateway(address: Thing, interface: str | None) -> bool:
    """A NAT gateway takes its address with no call, and lets go of it only after it is deleted."""
    path = "NatGateways[].[NatGatewayId, State, NatGatewayAddresses[].NetworkInterfaceId]"
    account = address.account
    try:
        gateways = account.get("DescribeNatGateways", path) or ()
    except ClientError:
        return False
    return any(
        state in ("deleting", "deleted")
        or account.context.made(f"aws:ec2-nat-gateway:{gateway}:{account.place.region}")
        for gateway, state, interfaces in gateways
        if interface in (interfaces or ())
    )


def _read_association(thing: Thing) -> State:
    found = present(describe(thing, "Addresses", "Addresses[0]"))
    if "AssociationId" not in found:
        return {}
    if "InstanceId" not in found and _held_by_own_gateway(thing, found.get("NetworkInterfaceId")):
        return {}
    holder = (
        ("NetworkInterfaceId", "PrivateIpAddress")
        if "NetworkInterfaceId" in found
        else ("InstanceId",)
    )
    return {"_id": found["AssociationId"], "holder": {n: found[n] for n in holder if n in found}}


def _associate(thing: Thing, now: State, wanted: State) -> Iterator[ApiCall]:
    if "holder" in now:
        yield call("DisassociateAddress", AssociationId=now["_id"])
    if "holder" in wanted:
        yield thing.api("AssociateAddress", **wanted["holder"], AllowReassociation=False)


_BY_IP = lookup("AllocationId", "PublicIp", _address_by("public-ip"))

ADDRESS = Resource(
    name="ec2-address",
    noun="address",
    service="ec2",
    scope="region",
    key=("AllocationId",),
    read=lambda t: describe(t, "Addresses", "Addresses[0].{Address: PublicIp}"),
    creates={"AllocateAddress": AssignedId("AllocationId")},
    deletes={"ReleaseAddress": _BY_IP},
    create=lambda _, s: [call("AllocateAddress", Domain="vpc", **s)],
    delete=lambda t, _: [t.api("ReleaseAddress")],
    parts=(
        Part(
            "association",
            _read_association,
            _associate,
            {
                "AssociateAddress": _BY_IP,
                "DisassociateAddress": lookup(
                    "AllocationId", "AssociationId", _address_by("association-id")
                ),
            },
            detach=True,
        ),
        ec2_tags("AllocationId", "eipalloc".__eq__),
    ),
    lost=f"{NEW_ID} AWS gives the same address only if no one else has taken it.",
)

OTHER = Resource(
    name="ec2-resource",
    noun="EC2 resource",
    service="ec2",
    scope="region",
    key=("ResourceId",),
    read=lambda _: {},
    parts=(ec2_tags("ResourceId", lambda prefix: prefix not in _CURATED),),
)

RESOURCES = [INSTANCE, VOLUME, KEY_PAIR, ADDRESS, OTHER]
