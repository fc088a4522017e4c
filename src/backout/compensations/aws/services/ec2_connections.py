"""EC2: what connects a VPC to other VPCs and to AWS's services."""

from collections.abc import Iterator
from typing import Any

from backout.compensations.aws.resource import ApiCall, AssignedId, Resource, Thing, at, call, on
from backout.compensations.aws.services.ec2 import describe, ec2_tags
from backout.compensations.aws.states import DELETING, State, canonical, differences, present

_ENDED = ("deleted", "rejected", "expired")
"""AWS goes on listing those for some hours."""


def _read_peering(thing: Thing) -> State | None:
    found = describe(
        thing,
        "VpcPeeringConnections",
        "VpcPeeringConnections[0].{_status: Status.Code, VpcId: RequesterVpcInfo.VpcId,"
        " PeerVpcId: AccepterVpcInfo.VpcId}",
    )
    # One that failed cannot be deleted, and goes by itself.
    if found is None or found["_status"] in (*_ENDED, "failed"):
        return None
    return DELETING if found["_status"] == "deleting" else found


def _accepted(thing: Thing, operation: str, _params: dict[str, Any], _before: State) -> str | None:
    if operation != "AcceptVpcPeeringConnection" or thing.account.context.made(thing.id):
        return None
    return "An accepted peering connection cannot be made to wait again. It can only be deleted."


PEERING = Resource(
    name="ec2-peering-connection",
    noun="peering connection",
    service="ec2",
    scope="region",
    key=("VpcPeeringConnectionId",),
    read=_read_peering,
    creates={
        "CreateVpcPeeringConnection": AssignedId(
            "VpcPeeringConnection.VpcPeeringConnectionId",
            # Asking again for a connection that exists gives that one.
            earlier=lambda account, _: account.get(
                "DescribeVpcPeeringConnections",
                "VpcPeeringConnections[].{VpcPeeringConnectionId: VpcPeeringConnectionId}",
            ),
        )
    },
    updates=on("AcceptVpcPeeringConnection"),
    deletes=on("DeleteVpcPeeringConnection"),
    covers={"AcceptVpcPeeringConnection": ""},
    delete=lambda t, _: [t.api("DeleteVpcPeeringConnection")],
    parts=(ec2_tags("VpcPeeringConnectionId", "pcx".__eq__),),
    part_of=lambda _, s: [s["VpcId"], s["PeerVpcId"]],
    unseen=_accepted,
    lost="A new one must be accepted by the other side, and routes must be pointed at it.",
)

_MEMBERS = {"rtb": "RouteTableIds", "subnet": "SubnetIds", "sg": "SecurityGroupIds"}


def _read_endpoint(thing: Thing) -> State | None:
    found = describe(thing, "VpcEndpoints", "VpcEndpoints[0]")
    if found is None or found["State"].lower() in _ENDED:
        return None
    if found["State"].lower() == "deleting":
        return DELETING
    groups = [group["GroupId"] for group in found.get("Groups", ())]
    members = [*found.get("RouteTableIds", ()), *found.get("SubnetIds", ()), *groups]
    policy = found.get("PolicyDocument")
    settings = {name: found.get(name) for name in ("VpcId", "ServiceName", "PrivateDnsEnabled")}
    whole = {**settings, "PolicyDocument": policy and canonical(policy)}
    return present(whole) | {member: member for member in members}


def _update_endpoint(thing: Thing, now: State, wanted: State) -> Iterator[ApiCall]:
    removed, changed = differences(now, wanted)
    params = thing.inputs("ModifyVpcEndpoint", changed)
    for prefix, plural in _MEMBERS.items():
        for verb, names in (("Add", changed), ("Remove", removed)):
            params[verb + plural] = [name for name in names if name.startswith(f"{prefix}-")]
    reset = "PolicyDocument" in removed or None
    yield thing.api("ModifyVpcEndpoint", **present(params), ResetPolicy=reset)


ENDPOINT = Resource(
    name="ec2-vpc-endpoint",
    noun="VPC endpoint",
    service="ec2",
    scope="region",
    key=("VpcEndpointId",),
    read=_read_endpoint,
    creates={
        "CreateVpcEndpoint": AssignedId(
            "VpcEndpoint.VpcEndpointId", ("DescribeVpcEndpoints", "VpcEndpoints[].VpcEndpointId")
        )
    },
    updates=on("ModifyVpcEndpoint"),
    deletes=on("DeleteVpcEndpoints", locate=at("VpcEndpointId", "VpcEndpointIds")),
    covers={
        "ModifyVpcEndpoint": "PolicyDocument ResetPolicy PrivateDnsEnabled "
        + " ".join(verb + plural for verb in ("Add", "Remove") for plural in _MEMBERS.values())
    },
    update=_update_endpoint,
    delete=lambda t, _: [call("DeleteVpcEndpoints", VpcEndpointIds=[t.first])],
    parts=(ec2_tags("VpcEndpointId", "vpce".__eq__),),
    part_of=lambda _, s: [s["VpcId"]],
    lost="Policies name it by an id that it cannot get again.",
    patience=600,
)

RESOURCES = [PEERING, ENDPOINT]
