"""EC2 Auto Scaling groups and their scaling policies."""

from collections.abc import Callable, Iterator
from typing import Any

import jmespath
from botocore.exceptions import ClientError

from backout.compensations.aws.account import Account
from backout.compensations.aws.extras import extra
from backout.compensations.aws.resource import (
    ApiCall,
    Contents,
    Key,
    Part,
    Resource,
    Thing,
    at,
    call,
    noted,
    on,
)
from backout.compensations.aws.states import (
    DELETING,
    State,
    changed_entries,
    differences,
    entry,
    present,
)
from backout.model.text import count

_NAME = "AutoScalingGroupName"
_COUNT = "DesiredCapacity"
_UNSET = {
    "MaxInstanceLifetime": 0,
    "DefaultInstanceWarmup": -1,
    "PlacementGroup": "",
    "CapacityRebalance": False,
    "DesiredCapacityType": "units",
    "DeletionProtection": "none",
    "InstanceMaintenancePolicy": {"MinHealthyPercentage": -1, "MaxHealthyPercentage": -1},
}
"""What an update must be given to remove a setting."""

TEMPLATES = (
    "[LaunchTemplate, MixedInstancesPolicy.LaunchTemplate.[LaunchTemplateSpecification,"
    " Overrides[].LaunchTemplateSpecification][]][]"
)
"""The JMESPath of the launch templates that a group uses."""


def _group(account: Account, name: str) -> State:
    path = "AutoScalingGroups[0]"
    return present(account.get("DescribeAutoScalingGroups", path, AutoScalingGroupNames=[name]))


def _policies(account: Account, group: str, **params: Any) -> list[State]:
    """Asking about a group that does not exist is a ValidationError."""
    found = _group(account, group) and account.get(
        "DescribePolicies", "ScalingPolicies", AutoScalingGroupName=group, **params
    )
    return list(found or ())


def _read_policy(thing: Thing) -> State | None:
    for found in _policies(thing.account, thing.first, PolicyNames=[thing.key["PolicyName"]]):
        # The old name of MinAdjustmentMagnitude. AWS gives both, and takes one.
        found.pop("MinAdjustmentStep", None)
        return present({**thing.inputs("PutScalingPolicy", found), "_arn": found["PolicyARN"]})
    return None


def _named_policy(_account: Account, params: dict[str, Any]) -> list[Key]:
    """A delete may give only the policy's ARN."""
    start, _, name = params.get("PolicyName", "").rpartition(":policyName/")
    group = start.partition(":autoScalingGroupName/")[2] or params.get(_NAME)
    return [{_NAME: group, "PolicyName": name}] if group and name else []


def _policies_of_group(account: Account, params: dict[str, Any]) -> list[Key]:
    group = params.get(_NAME, "")
    return [{_NAME: group, "PolicyName": each["PolicyName"]} for each in _policies(account, group)]


POLICY = Resource(
    name="autoscaling-policy",
    noun="scaling policy",
    service="autoscaling",
    key=(_NAME, "PolicyName"),
    read=_read_policy,
    updates=on("PutScalingPolicy"),
    deletes={"DeletePolicy": _named_policy, "DeleteAutoScalingGroup": _policies_of_group},
    create=lambda t, s: [t.api_from("PutScalingPolicy", s)],
    delete=lambda t, _: [t.api("DeletePolicy")],
    aliases=lambda _, s: [s["_arn"]],
    part_of=lambda t, _: [t.first],
    lost="It comes back with a new ARN, which your own alarms must be given again.",
)


def _read_group(thing: Thing) -> State | None:
    found = _group(thing.account, thing.first)
    if not found or "Status" in found:
        return DELETING if found else None
    state = thing.inputs("UpdateAutoScalingGroup", found)
    # AWS gives each of these in two forms, and takes one.
    state.pop("AvailabilityZoneIds", None)
    zones = sorted(state.pop("AvailabilityZones", ()))
    subnets = sorted(state.pop("VPCZoneIdentifier", "").replace(",", " ").split())
    state |= {"Subnets": subnets} if subnets else {"AvailabilityZones": zones}
    templates = jmespath.search(TEMPLATES, state)
    for template in templates:
        if "LaunchTemplateId" in template:
            template.pop("LaunchTemplateName", None)
    state |= {
        "_born": found["CreatedTime"],
        "_instances": len(found.get("Instances", ())),
        "_versions": [f"{t.get('LaunchTemplateId')}:{t.get('Version')}" for t in templates],
        # A recreated group launches its instances at once, and they must get these.
        "_Tags": [tag for tag in found.get("Tags", ()) if not tag["Key"].startswith("aws:")],
        "_TargetGroupARNs": found.get("TargetGroupARNs"),
        "_LoadBalancerNames": found.get("LoadBalancerNames"),
    }
    return {name: value for name, value in present(state).items() if value != _UNSET.get(name)}


def _api(thing: Thing, operation: str, settings: State) -> ApiCall:
    subnets = ",".join(settings.get("Subnets") or ()) or None
    return thing.api_from(operation, settings | {"VPCZoneIdentifier": subnets})


def _update_group(thing: Thing, now: State, wanted: State) -> list[ApiCall]:
    changes = {name: wanted.get(name, _UNSET.get(name)) for name in changed_entries(now, wanted)}
    cut = wanted[_COUNT] < now[_COUNT]
    note = f"its capacity drops from {now[_COUNT]} to {wanted[_COUNT]}" if cut else None
    return [noted(_api(thing, "UpdateAutoScalingGroup", changes), note)]


def _delete_group(thing: Thing, now: State) -> Iterator[ApiCall]:
    if "DeletionProtection" in now:
        yield thing.api("UpdateAutoScalingGroup", DeletionProtection="none")
    yield thing.api("DeleteAutoScalingGroup", ForceDelete=True)


def _scales_itself(thing: Thing) -> bool:
    try:
        return bool(
            thing.get("DescribePolicies", "ScalingPolicies")
            or thing.get("DescribeScheduledActions", "ScheduledUpdateGroupActions")
        )
    except ClientError:
        return False


def _allow_for_scaling(
    thing: Thing, before: State | None, after: State, now: State
) -> tuple[State | None, State]:
    """A count that a policy has moved since is left to it, within the limits that come back."""
    if now[_COUNT] == after[_COUNT]:
        return before, after
    by_itself, moved = _scales_itself(thing), {**after, _COUNT: now[_COUNT]}
    if not before:
        return before, moved if by_itself else after
    least, most = ((now if before[n] == after[n] else before)[n] for n in ("MinSize", "MaxSize"))
    allowed = max(least, min(now[_COUNT], most))
    if by_itself:
        # The step's own count would be taken for one that has yet to be undone.
        return before if allowed == after[_COUNT] else {**before, _COUNT: allowed}, moved
    # Limits that would cut someone's count are a conflict, though the step left the count alone.
    return before, after if allowed == now[_COUNT] else {**after, _COUNT: None}


def _set(name: str, read: Callable[[Thing], Any], add: str, remove: str, parameter: str) -> Part:
    def write(thing: Thing, now: State, wanted: State) -> Iterator[ApiCall]:
        """Adding comes first, so that the instances are never without traffic."""
        removed, added = differences(now, wanted)
        for operation, names in ((add, list(added)), (remove, removed)):
            # AWS takes ten target groups in a call.
            for start in range(0, len(names), 10):
                yield thing.api(operation, **{parameter: names[start : start + 10]})

    return Part(name, lambda t: dict.fromkeys(read(t) or (), True), write, on(add, remove))


def _target_groups(thing: Thing) -> Any:
    """One that is detached stays listed while it drains."""
    path = "LoadBalancerTargetGroups[?State != 'Removing' && State != 'Removed']"
    return _group(thing.account, thing.first) and thing.get(
        "DescribeLoadBalancerTargetGroups", f"{path}.LoadBalancerTargetGroupARN"
    )


def _suspended(thing: Thing) -> Any:
    return jmespath.search("SuspendedProcesses[].ProcessName", _group(thing.account, thing.first))


def _read_tags(thing: Thing) -> State:
    return {
        entry(tag["Key"]): {n: tag[n] for n in ("Value", "PropagateAtLaunch") if n in tag}
        for tag in _group(thing.account, thing.first).get("Tags", ())
        if not tag["Key"].startswith("aws:")
    }


def _write_tags(thing: Thing, now: State, wanted: State) -> Iterator[ApiCall]:
    removed, changed = differences(now, wanted)
    group = {"ResourceId": thing.first, "ResourceType": "auto-scaling-group"}
    if removed:
        yield call("DeleteTags", Tags=[{**group, "Key": name} for name in removed])
    if changed:
        yield call(
            "CreateOrUpdateTags", Tags=[{**group, "Key": n, **v} for n, v in changed.items()]
        )


def _dependents(thing: Thing) -> Iterator[tuple[str, str, None, Any]]:
    """Its policies, and the instances that it did not launch, which it would terminate too."""
    for key in _policies_of_group(thing.account, thing.key):
        policy = Thing(POLICY, thing.account, key)
        yield f"policy {key['PolicyName']}", policy.id, None, _read_policy(policy)
    group = _group(thing.account, thing.first)
    if not group.get("Instances"):
        return
    members = [{"Name": "tag:aws:autoscaling:groupName", "Values": [thing.first]}]
    path = "Reservations[].Instances[].[InstanceId, LaunchTime]"
    launches = thing.account.at("ec2").get("DescribeInstances", path, Filters=members) or ()
    # EC2 leaves out the fraction of a second.
    older = {name for name, time in launches if time[:19] < group["CreatedTime"][:19]}
    for each in group["Instances"]:
        name = each["InstanceId"]
        if name in older or not each.keys() & {"LaunchTemplate", "LaunchConfigurationName"}:
            yield f"attached instance {name}", "", None, name


def _terminated(
    _thing: Thing, operation: str, _params: dict[str, Any], before: State
) -> str | None:
    running = operation == "DeleteAutoScalingGroup" and before["_instances"]
    return f"its {count(running, 'instance')}, with their disks" if running else None


GROUP = Resource(
    name="autoscaling-group",
    noun="Auto Scaling group",
    service="autoscaling",
    key=(_NAME,),
    read=_read_group,
    creates=on("CreateAutoScalingGroup"),
    updates=on("UpdateAutoScalingGroup", "SetDesiredCapacity"),
    deletes=on("DeleteAutoScalingGroup"),
    create=lambda t, s: [_api(t, "CreateAutoScalingGroup", s)],
    update=_update_group,
    delete=_delete_group,
    allow_for=_allow_for_scaling,
    contents=Contents("dependent", _dependents, deleted_too=True),
    parts=(
        _set(
            "target groups",
            _target_groups,
            "AttachLoadBalancerTargetGroups",
            "DetachLoadBalancerTargetGroups",
            "TargetGroupARNs",
        ),
        _set(
            "suspended processes",
            _suspended,
            "SuspendProcesses",
            "ResumeProcesses",
            "ScalingProcesses",
        ),
        Part(
            "tags",
            _read_tags,
            _write_tags,
            on("CreateOrUpdateTags", "DeleteTags", locate=at(_NAME, "Tags[].ResourceId")),
        ),
    ),
    extras=(
        extra(
            "scheduled actions",
            "DescribeScheduledActions",
            "ScheduledUpdateGroupActions[].[ScheduledActionName, Recurrence, DesiredCapacity]",
            "Scheduled",
        ),
        extra("lifecycle hooks", "DescribeLifecycleHooks", "LifecycleHooks"),
    ),
    unread="whatever was written to the disks of its instances",
    harm=_terminated,
    lost="Its scheduled actions, lifecycle hooks, notifications and warm pool do not come back.",
    remark="Instances that were terminated stay so, and those that run are not replaced.",
    patience=900,
)

# A group's policies are recorded as deleted before it is, so that they come back after it.
RESOURCES = [POLICY, GROUP]
