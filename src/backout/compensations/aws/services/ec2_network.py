"""EC2: VPCs, subnets, security groups, gateways and route tables."""

from collections.abc import Iterator
from typing import Any

from botocore.exceptions import ClientError

from backout.compensations.aws.account import Account
from backout.compensations.aws.identity import others_entries
from backout.compensations.aws.parts import links
from backout.compensations.aws.resource import (
    ApiCall,
    AssignedId,
    Extra,
    Key,
    Part,
    Resource,
    Thing,
    call,
    on,
)
from backout.compensations.aws.services.ec2 import NEW_ID, describe, ec2_tags, lookup
from backout.compensations.aws.states import DELETING, State, differences, present, visible

_NO_IPV6 = "IPv6 and secondary address ranges do not come back."


def _read_dns(thing: Thing) -> State:
    return {
        f"Enable{name}": thing.get(
            "DescribeVpcAttribute", f"Enable{name}.Value", Attribute=f"enable{name}"
        )
        for name in ("DnsSupport", "DnsHostnames")
    }


def _set_each(operation: str, thing: Thing, now: State, wanted: State) -> list[ApiCall]:
    """EC2 takes one attribute in each call."""
    return [
        thing.api(operation, **{n: {"Value": v}}) for n, v in differences(now, wanted)[1].items()
    ]


def _listed(name: str, plural: str, by: str, path: str, writes: str) -> Extra:
    """An extra from the things that the filter `by` finds under this one's id."""

    def read(thing: Thing) -> Any:
        filters = [{"Name": by, "Values": [thing.first]}]
        return thing.account.get(f"Describe{plural}", plural + path, Filters=filters)

    return Extra(name, read, writes)


def _defaults(vpc: Thing) -> Iterator[tuple[Thing, Part]]:
    """The group and the route table that AWS makes and deletes with a VPC."""
    for resource, plural, which, part in (
        (SECURITY_GROUP, "SecurityGroups", "GroupName == 'default'", "rules"),
        (ROUTE_TABLE, "RouteTables", "Associations[?Main]", "routes"),
    ):
        ids = _listed(part, plural, "vpc-id", f"[?{which}].{resource.key[0]}", "").read(vpc)
        for each in ids or ():
            yield Thing(resource, vpc.account, {resource.key[0]: each}), resource.part(part)


def _default_entries(vpc: Thing) -> Iterator[State]:
    """What others put in those."""
    for thing, part in _defaults(vpc):
        others = others_entries(thing, part, part.read(thing), {})
        # A default group starts with a rule that names the group itself.
        yield from ({n: v} for n, v in others.items() if n != f"ingress all {thing.first}")


def _default_ids(vpc: Thing, _state: State) -> list[str]:
    """As names of the VPC, so that their rules and routes stay for as long as it does."""
    try:
        return [thing.first for thing, _ in _defaults(vpc)]
    except ClientError:
        return []


_FLOW_LOGS = _listed("flow logs", "FlowLogs", "resource-id", "[].FlowLogId", "FlowLogs")

VPC = Resource(
    name="ec2-vpc",
    noun="VPC",
    service="ec2",
    scope="region",
    key=("VpcId",),
    read=lambda t: describe(
        t, "Vpcs", "Vpcs[0].{CidrBlock: CidrBlock, InstanceTenancy: InstanceTenancy}"
    ),
    creates={"CreateVpc": AssignedId("Vpc.VpcId")},
    deletes=on("DeleteVpc"),
    covers={"ModifyVpcAttribute": "EnableDnsSupport EnableDnsHostnames"},
    create=lambda _, s: [call("CreateVpc", **s)],
    delete=lambda t, _: [t.api("DeleteVpc")],
    parts=(
        Part(
            "DNS settings",
            _read_dns,
            lambda *states: _set_each("ModifyVpcAttribute", *states),
            on("ModifyVpcAttribute"),
            initial={"EnableDnsSupport": True, "EnableDnsHostnames": False},
        ),
        ec2_tags("VpcId", "vpc".__eq__),
    ),
    extras=(
        Extra("default group or main route table", lambda t: list(_default_entries(t)), "^$"),
        _listed(
            "default ACL",
            "NetworkAcls",
            "vpc-id",
            "[?IsDefault].Entries[] | [?RuleNumber < `32767`]",
            "NetworkAclEntry",
        ),
        _listed(
            "address ranges",
            "Vpcs",
            "vpc-id",
            "[].[CidrBlockAssociationSet[1:], Ipv6CidrBlockAssociationSet][][].AssociationId",
            "VpcCidrBlock",
        ),
        _FLOW_LOGS,
    ),
    aliases=_default_ids,
    lost=f"{NEW_ID} Its default group, ACL and main route table start afresh. {_NO_IPV6}",
)

SUBNET = Resource(
    name="ec2-subnet",
    noun="subnet",
    service="ec2",
    scope="region",
    key=("SubnetId",),
    read=lambda t: describe(
        t,
        "Subnets",
        "Subnets[0].{VpcId: VpcId, CidrBlock: CidrBlock, AvailabilityZone: AvailabilityZone}",
    ),
    creates={"CreateSubnet": AssignedId("Subnet.SubnetId")},
    deletes=on("DeleteSubnet"),
    covers={"ModifySubnetAttribute": "MapPublicIpOnLaunch"},
    create=lambda _, s: [call("CreateSubnet", **s)],
    delete=lambda t, _: [t.api("DeleteSubnet")],
    parts=(
        Part(
            "settings",
            lambda t: (
                describe(t, "Subnets", "Subnets[0].{MapPublicIpOnLaunch: MapPublicIpOnLaunch}")
                or {}
            ),
            lambda *states: _set_each("ModifySubnetAttribute", *states),
            on("ModifySubnetAttribute"),
            initial={"MapPublicIpOnLaunch": False},
        ),
        ec2_tags("SubnetId", "subnet".__eq__),
    ),
    extras=(
        _listed(
            "IPv6 range",
            "Subnets",
            "subnet-id",
            "[].Ipv6CidrBlockAssociationSet[].Ipv6CidrBlock",
            "SubnetCidrBlock",
        ),
        _FLOW_LOGS,
    ),
    lost=f"{NEW_ID} It uses the VPC's main route table and default ACL. {_NO_IPV6}",
)

_PEERS = {
    "IpRanges": "CidrIp",
    "Ipv6Ranges": "CidrIpv6",
    "UserIdGroupPairs": "GroupId",
    "PrefixListIds": "PrefixListId",
}
_OPEN_EGRESS = {"IpProtocol": "-1", "IpRanges": [{"CidrIp": "0.0.0.0/0"}]}


def _read_rules(thing: Thing) -> State:
    """One entry for each direction, protocol, port range and peer."""
    group, rules = describe(thing, "SecurityGroups", "SecurityGroups[0]") or {}, {}
    for direction, listing in (("Ingress", "IpPermissions"), ("Egress", "IpPermissionsEgress")):
        for rule in group.get(listing, ()):
            ports = {} if rule["IpProtocol"] == "-1" else rule
            traffic = {"IpProtocol": rule["IpProtocol"]} | {
                n: ports[n] for n in ("FromPort", "ToPort") if n in ports
            }
            words = " ".join(map(str, traffic.values())).replace("-1", "all")
            for plural, name in _PEERS.items():
                for peer in rule.get(plural, ()):
                    kept = present({n: peer.get(n) for n in (name, "Description")})
                    if peer.get("UserId", thing.account.id) != thing.account.id:
                        kept["UserId"] = peer["UserId"]
                    rules[f"{direction.lower()} {words} {peer[name]}"] = {**traffic, plural: [kept]}
    return rules


def _write_rules(thing: Thing, now: State, wanted: State) -> Iterator[ApiCall]:
    removed, added = differences(now, wanted)
    revoked = {name: now[name] for name in [*removed, *added] if name in now}
    for verb, rules in (("Revoke", revoked), ("Authorize", added)):
        for direction in ("Ingress", "Egress"):
            if some := [rule for n, rule in rules.items() if n.startswith(direction.lower())]:
                yield thing.api(f"{verb}SecurityGroup{direction}", IpPermissions=some)


_GROUP = lookup(
    "GroupId",
    "GroupName",
    lambda aws, name: aws.get(
        "DescribeSecurityGroups", "SecurityGroups[0].GroupId", GroupNames=[name]
    ),
)

SECURITY_GROUP = Resource(
    name="ec2-security-group",
    noun="security group",
    service="ec2",
    scope="region",
    key=("GroupId",),
    read=lambda t: describe(
        t,
        "SecurityGroups",
        "SecurityGroups[0].{GroupName: GroupName, Description: Description, VpcId: VpcId}",
    ),
    creates={"CreateSecurityGroup": AssignedId("GroupId")},
    deletes={"DeleteSecurityGroup": _GROUP},
    create=lambda _, s: [call("CreateSecurityGroup", **s)],
    delete=lambda t, _: [t.api("DeleteSecurityGroup")],
    parts=(
        Part(
            "rules",
            _read_rules,
            _write_rules,
            on(
                "AuthorizeSecurityGroupIngress",
                "AuthorizeSecurityGroupEgress",
                "RevokeSecurityGroupIngress",
                "RevokeSecurityGroupEgress",
                "ModifySecurityGroupRules",
                "UpdateSecurityGroupRuleDescriptionsIngress",
                "UpdateSecurityGroupRuleDescriptionsEgress",
                locate=_GROUP,
            ),
            initial={"egress all 0.0.0.0/0": _OPEN_EGRESS},
        ),
        ec2_tags("GroupId", "sg".__eq__),
    ),
    lost=NEW_ID,
)

INTERNET_GATEWAY = Resource(
    name="ec2-internet-gateway",
    noun="internet gateway",
    service="ec2",
    scope="region",
    key=("InternetGatewayId",),
    read=lambda t: describe(t, "InternetGateways", "InternetGateways[0].{OwnerId: OwnerId}"),
    creates={"CreateInternetGateway": AssignedId("InternetGateway.InternetGatewayId")},
    deletes=on("DeleteInternetGateway"),
    create=lambda *_: [call("CreateInternetGateway")],
    delete=lambda t, _: [t.api("DeleteInternetGateway")],
    parts=(
        links(
            "VPC",
            lambda t: describe(t, "InternetGateways", "InternetGateways[0].Attachments[].VpcId"),
            lambda t, vpc: t.api("AttachInternetGateway", VpcId=vpc),
            lambda t, vpc: t.api("DetachInternetGateway", VpcId=vpc),
            on("AttachInternetGateway", "DetachInternetGateway"),
        ),
        ec2_tags("InternetGatewayId", "igw".__eq__),
    ),
    lost=NEW_ID,
)


def _read_nat_gateway(thing: Thing) -> State | None:
    found = describe(thing, "NatGateways", "NatGateways[0]")
    if found is None or found["State"] == "deleted":
        return None
    address: State = next(iter(found.get("NatGatewayAddresses", ())), {})
    settings = {name: found.get(name) for name in ("SubnetId", "ConnectivityType")}
    state = present({**settings, "AllocationId": address.get("AllocationId")})
    return DELETING if found["State"] == "deleting" else state


NAT_GATEWAY = Resource(
    name="ec2-nat-gateway",
    noun="NAT gateway",
    service="ec2",
    scope="region",
    key=("NatGatewayId",),
    read=_read_nat_gateway,
    creates={
        "CreateNatGateway": AssignedId(
            "NatGateway.NatGatewayId", ("DescribeNatGateways", "NatGateways[].NatGatewayId")
        )
    },
    deletes=on("DeleteNatGateway"),
    create=lambda _, s: [call("CreateNatGateway", **s)],
    delete=lambda t, _: [t.api("DeleteNatGateway")],
    parts=(ec2_tags("NatGatewayId", "nat".__eq__),),
    lost=f"{NEW_ID} Routes to the old one are not pointed at it.",
    patience=900,
)

_DESTINATIONS = ("DestinationCidrBlock", "DestinationIpv6CidrBlock", "DestinationPrefixListId")


def _read_routes(thing: Thing) -> State:
    routes = {}
    for route in describe(thing, "RouteTables", "RouteTables[0].Routes") or ():
        # A gateway endpoint adds and removes its own route.
        gateway = route.get("GatewayId", "")
        endpoint = gateway.startswith("vpce-") and "DestinationPrefixListId" in route
        if not (
            endpoint or gateway == "local" or route.get("Origin") == "EnableVgwRoutePropagation"
        ):
            route = present(thing.inputs("CreateRoute", route))
            if "NetworkInterfaceId" in route:
                route.pop("InstanceId", None)
            routes[next(route[name] for name in _DESTINATIONS if name in route)] = route
    return routes


def _write_routes(thing: Thing, now: State, wanted: State) -> Iterator[ApiCall]:
    removed, changed = differences(now, wanted)
    for name in removed:
        yield thing.api_from("DeleteRoute", now[name])
    for name, route in changed.items():
        yield thing.api("ReplaceRoute" if name in now else "CreateRoute", **route)


def _read_associations(thing: Thing) -> State:
    path = "RouteTables[0].Associations[?!Main].[SubnetId || GatewayId, RouteTableAssociationId]"
    ids = dict(describe(thing, "RouteTables", path) or ())
    return {**dict.fromkeys(ids, True), "_ids": ids}


def _write_associations(thing: Thing, now: State, wanted: State) -> Iterator[ApiCall]:
    removed, added = differences(now, wanted)
    for name in removed:
        yield call("DisassociateRouteTable", AssociationId=now["_ids"][name])
    for name in visible(added):
        holder = "SubnetId" if name.startswith("subnet-") else "GatewayId"
        yield thing.api("AssociateRouteTable", **{holder: name})


def _table_with(account: Account, params: dict[str, Any]) -> list[Key]:
    wanted = [
        {"Name": "association.route-table-association-id", "Values": [params["AssociationId"]]}
    ]
    path = "RouteTables[].{RouteTableId: RouteTableId}"
    return account.get("DescribeRouteTables", path, Filters=wanted) or []


ROUTE_TABLE = Resource(
    name="ec2-route-table",
    noun="route table",
    service="ec2",
    scope="region",
    key=("RouteTableId",),
    read=lambda t: describe(t, "RouteTables", "RouteTables[0].{VpcId: VpcId}"),
    creates={
        "CreateRouteTable": AssignedId(
            "RouteTable.RouteTableId", ("DescribeRouteTables", "RouteTables[].RouteTableId")
        )
    },
    deletes=on("DeleteRouteTable"),
    create=lambda _, s: [call("CreateRouteTable", **s)],
    delete=lambda t, _: [t.api("DeleteRouteTable")],
    parts=(
        Part(
            "routes", _read_routes, _write_routes, on("CreateRoute", "ReplaceRoute", "DeleteRoute")
        ),
        Part(
            "associations",
            _read_associations,
            _write_associations,
            {"AssociateRouteTable": None, "DisassociateRouteTable": _table_with},
            detach=True,
        ),
        ec2_tags("RouteTableId", "rtb".__eq__),
    ),
    extras=(
        _listed("propagation", "RouteTables", "route-table-id", "[].PropagatingVgws[]", "VgwRoute"),
    ),
    part_of=lambda _, s: [s["VpcId"]],
    lost=NEW_ID,
)

RESOURCES = [VPC, SUBNET, SECURITY_GROUP, INTERNET_GATEWAY, NAT_GATEWAY, ROUTE_TABLE]
