"""Application, Network and Gateway Load Balancers, and their target groups."""

from collections.abc import Iterator
from typing import Any

from backout.compensations.aws.account import Account
from backout.compensations.aws.elb import arn_title, attributes, children, describe, elb_tags
from backout.compensations.aws.resource import (
    ApiCall,
    AssignedId,
    Contents,
    Key,
    Locate,
    Part,
    Resource,
    Thing,
    call,
    on,
)
from backout.compensations.aws.services.listeners import LISTENER
from backout.compensations.aws.states import State, changed_entries, differences, present


def _of_that_name(noun: str) -> Locate:
    """Creating one that exists, with the same settings, succeeds and returns it."""

    def locate(account: Account, params: dict[str, Any]) -> list[Key]:
        arns = account.get(f"Describe{noun}s", f"{noun}s[].{noun}Arn", Names=[params.get("Name")])
        return [{f"{noun}Arn": arn} for arn in arns or ()]

    return locate


_SETTERS = {
    "SetSecurityGroups": ("SecurityGroups", "EnforceSecurityGroupInboundRulesOnPrivateLinkTraffic"),
    "SetSubnets": ("SubnetMappings", "EnablePrefixForIpv6SourceNat"),
    "SetIpAddressType": ("IpAddressType",),
}


def _read_balancer(thing: Thing) -> State | None:
    if not (found := describe(thing, "LoadBalancer")):
        return None
    found["SecurityGroups"] = sorted(found.get("SecurityGroups", ()))
    found["SubnetMappings"] = [
        present({"SubnetId": zone["SubnetId"], "AllocationId": _elastic_address(zone)})
        for zone in sorted(found["AvailabilityZones"], key=lambda zone: zone["ZoneName"])
    ]
    settings = {name: found.get(name) for names in _SETTERS.values() for name in names}
    return present({**settings, "Type": found["Type"], "_dns": found["DNSName"]})


def _elastic_address(zone: State) -> str | None:
    addresses = zone.get("LoadBalancerAddresses", ())
    return next((each["AllocationId"] for each in addresses if "AllocationId" in each), None)


def _update_balancer(thing: Thing, now: State, wanted: State) -> list[ApiCall]:
    changed, whole = set(changed_entries(now, wanted)), {"SecurityGroups": [], **wanted}
    return [
        thing.api(setter, **{name: whole.get(name) for name in names})
        for setter, names in _SETTERS.items()
        if changed & set(names)
    ]


BALANCER = Resource(
    name="elbv2-load-balancer",
    noun="load balancer",
    service="elbv2",
    key=("LoadBalancerArn",),
    title=arn_title,
    read=_read_balancer,
    creates={
        "CreateLoadBalancer": AssignedId(
            "LoadBalancers[0].LoadBalancerArn", earlier=_of_that_name("LoadBalancer")
        )
    },
    updates=on(*_SETTERS),
    deletes=on("DeleteLoadBalancer"),
    update=_update_balancer,
    delete=lambda t, _: [t.api("DeleteLoadBalancer")],
    contents=Contents("listener", lambda t: children(t, LISTENER, "Listeners", "Port")),
    parts=(attributes("LoadBalancer"), elb_tags("LoadBalancerArn", "loadbalancer")),
    aliases=lambda _, s: [
        f"{prefix}{s['_dns']}{dot}" for prefix in ("", "dualstack.") for dot in ("", ".")
    ],
    lost="Its listeners go with it, and a new one would have another DNS name.",
    patience=300,
)


def _read_group(thing: Thing) -> State | None:
    found = describe(thing, "TargetGroup")
    return found and present(
        thing.inputs("CreateTargetGroup", {**found, "Name": found["TargetGroupName"]})
    )


def _update_group(thing: Thing, _now: State, wanted: State) -> list[ApiCall]:
    """Whole, since a health check's protocol, path and matcher must fit each other."""
    return [thing.api_from("ModifyTargetGroup", wanted)]


def _read_targets(thing: Thing) -> State:
    """One that is deregistered stays listed while it drains."""
    path = "TargetHealthDescriptions[?TargetHealth.State != 'draining'].Target"
    return {
        f"{target['Id']}:{target['Port']}" if "Port" in target else target["Id"]: target
        for target in thing.get("DescribeTargetHealth", path) or ()
    }


def _write_targets(thing: Thing, now: State, wanted: State) -> Iterator[ApiCall]:
    """Adding comes first, so that the group is never empty."""
    removed, added = differences(now, wanted)
    if added:
        yield thing.api("RegisterTargets", Targets=list(added.values()))
    if removed:
        yield thing.api("DeregisterTargets", Targets=[now[name] for name in removed])


TARGET_GROUP = Resource(
    name="elbv2-target-group",
    noun="target group",
    service="elbv2",
    key=("TargetGroupArn",),
    title=arn_title,
    read=_read_group,
    creates={
        "CreateTargetGroup": AssignedId(
            "TargetGroups[0].TargetGroupArn", earlier=_of_that_name("TargetGroup")
        )
    },
    updates=on("ModifyTargetGroup"),
    deletes=on("DeleteTargetGroup"),
    create=lambda _, s: [call("CreateTargetGroup", **s)],
    update=_update_group,
    delete=lambda t, _: [t.api("DeleteTargetGroup")],
    parts=(
        # A link, since ECS and Auto Scaling register targets by themselves.
        Part(
            "targets",
            _read_targets,
            _write_targets,
            on("RegisterTargets", "DeregisterTargets"),
            link=True,
        ),
        attributes("TargetGroup"),
        elb_tags("TargetGroupArn", "targetgroup"),
    ),
    lost="It comes back with a new ARN.",
)

RESOURCES = [BALANCER, TARGET_GROUP]
