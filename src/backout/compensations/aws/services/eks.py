"""EKS clusters and their managed node groups. Each takes one update at a time."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from backout.compensations.aws.account import Account
from backout.compensations.aws.parts import pairs, tags
from backout.compensations.aws.resource import (
    ApiCall,
    Contents,
    Key,
    Part,
    Resource,
    Thing,
    noted,
    on,
)
from backout.compensations.aws.states import (
    DELETING,
    State,
    changed_entries,
    differences,
    present,
)

_LOGS = ("api", "audit", "authenticator", "controllerManager", "scheduler")
_SWITCHES: State = {"deletionProtection": False, "zonalShiftConfig": {"enabled": False}}
"""What a cluster has if it does not show them."""


def _cluster(thing: Thing) -> State:
    return thing.get("DescribeCluster", "cluster") or {}


def _group(thing: Thing) -> State:
    return thing.get("DescribeNodegroup", "nodegroup") or {}


def _state(found: State, settings: State) -> State | None:
    if not found or found["status"] == "DELETING":
        return DELETING if found else None
    busy = found["status"] in ("CREATING", "UPDATING")
    own = {"_born": found["createdAt"], "_version": found.get("version"), "_busy": busy or None}
    return present({**settings, **own})


def _in_turn(thing: Thing, now: State, calls: list[ApiCall]) -> Iterator[ApiCall]:
    active = thing.wait("ClusterActive" if thing.resource is CLUSTER else "NodegroupActive")
    yield from [active] * ("_busy" in now)
    for api in calls:
        yield from (api, active)


def _tags(kind: str, key: tuple[str, ...]) -> Part:
    describe = _cluster if kind == "cluster" else _group

    def address(thing: Thing) -> Key:
        found = describe(thing)
        return {"resourceArn": found.get("arn") or found.get("nodegroupArn")}

    def locate(_account: Account, params: dict[str, Any]) -> list[Key]:
        path = params.get("resourceArn", "").partition(f":{kind}/")[2]
        return [dict(zip(key, path.split("/"), strict=False))] if path else []

    part = tags(("", ""), address=address, locate=locate, names=("tags", "tagKeys"), form=dict)
    return replace(part, read=lambda thing: pairs(describe(thing).get("tags")))


def _read_cluster(thing: Thing) -> State | None:
    found = _cluster(thing)
    network = found.get("resourcesVpcConfig", {})
    logs = found.get("logging", {}).get("clusterLogging", ())
    settings = {
        "endpoint access": {
            "endpointPublicAccess": network.get("endpointPublicAccess", True),
            "endpointPrivateAccess": network.get("endpointPrivateAccess", False),
            "publicAccessCidrs": sorted(network.get("publicAccessCidrs") or ["0.0.0.0/0"]),
        },
        "network": {n: sorted(network.get(n, ())) for n in ("subnetIds", "securityGroupIds")},
        "logging": sorted(name for each in logs if each.get("enabled") for name in each["types"]),
        **{name: found.get(name) for name in ("roleArn", "upgradePolicy")},
        **{name: found.get(name, off) for name, off in _SWITCHES.items()},
    }
    return _state(found, settings)


def _update_cluster(thing: Thing, now: State, wanted: State) -> Iterator[ApiCall]:
    updates = []
    for name in changed_entries(now, wanted):
        value = wanted.get(name)
        if name == "logging":
            sides = {True: value or [], False: [log for log in _LOGS if log not in (value or ())]}
            value = {"clusterLogging": [{"types": t, "enabled": e} for e, t in sides.items() if t]}
        parameter = "resourcesVpcConfig" if name in ("endpoint access", "network") else name
        updates.append(thing.api("UpdateClusterConfig", **{parameter: value}))
    return _in_turn(thing, now, updates)


def _delete_cluster(thing: Thing, now: State) -> Iterator[ApiCall]:
    unprotect = [thing.api("UpdateClusterConfig", deletionProtection=False)]
    yield from _in_turn(thing, now, unprotect if now.get("deletionProtection") else [])
    yield thing.api("DeleteCluster")


def _node_groups(thing: Thing) -> Iterator[tuple[str, str, None, Any]]:
    """AWS deletes no cluster that has one, so force cannot either."""
    for name in thing.account.get("ListNodegroups", "nodegroups", clusterName=thing.first) or ():
        key = {"clusterName": thing.first, "nodegroupName": name}
        yield name, NODE_GROUP.id_of(thing.account, key), None, name


def _upgrade(_thing: Thing, operation: str, params: dict[str, Any], before: State) -> str | None:
    if operation != "UpdateClusterVersion" or params.get("version") == before.get("_version"):
        return None
    return f"its control plane of version {before.get('_version')}, which no undo brings back"


def _unseen(thing: Thing, operation: str, _params: dict[str, Any], before: State) -> str | None:
    if operation == "UpdateClusterVersion":
        return f"Backout does not take back an upgrade. The version was {before.get('_version')}."
    if operation != "UpdateNodegroupVersion":
        return None
    group = _group(thing)
    template = group.get("launchTemplate", {}).get("version")
    also = f", from version {template} of its launch template" if template else ""
    return f"Backout does not take back an upgrade. It ran {group.get('releaseVersion')}{also}."


CLUSTER: Resource = Resource(
    name="eks-cluster",
    noun="EKS cluster",
    service="eks",
    key=("name",),
    read=_read_cluster,
    creates=on("CreateCluster"),
    updates=on("UpdateClusterConfig", "UpdateClusterVersion"),
    deletes=on("DeleteCluster"),
    covers={
        "UpdateClusterConfig": """resourcesVpcConfig logging upgradePolicy zonalShiftConfig
            deletionProtection clientRequestToken""",
        "UpdateClusterVersion": "",
    },
    update=_update_cluster,
    delete=_delete_cluster,
    parts=(_tags("cluster", ("name",)),),
    contents=Contents("node group", _node_groups),
    unread="its add-ons and access entries, and every Kubernetes object in it",
    aliases=lambda t, _: [t.account.arn("eks", f"cluster/{t.first}")],
    harm=_upgrade,
    unseen=_unseen,
    lost="Every Kubernetes object in it goes with it.",
    patience=3600,
)


def _read_group(thing: Thing) -> State | None:
    found = _group(thing)
    settings = {
        **{name: found.get(name) for name in ("nodeRole", "subnets", "updateConfig")},
        "nodeRepairConfig": found.get("nodeRepairConfig") or {"enabled": False},
        **{f"taint {t['key']}:{t['effect']}": t for t in found.get("taints", ())},
        **{f"label {name}": value for name, value in found.get("labels", {}).items()},
    }
    return _state(found, settings)


def _update_group(thing: Thing, now: State, wanted: State) -> Iterator[ApiCall]:
    removed, changed = differences(now, wanted)
    labels = {
        "addOrUpdateLabels": {n[6:]: v for n, v in changed.items() if n.startswith("label ")},
        "removeLabels": [name[6:] for name in removed if name.startswith("label ")],
    }
    taints = {
        "addOrUpdateTaints": [v for name, v in changed.items() if name.startswith("taint ")],
        "removeTaints": [now[name] for name in removed if name.startswith("taint ")],
    }
    others = {name: changed.get(name) for name in ("updateConfig", "nodeRepairConfig")}
    params = present({"labels": present(labels), "taints": present(taints), **others})
    return _in_turn(thing, now, [thing.api("UpdateNodegroupConfig", **params)] * bool(params))


def _read_size(thing: Thing) -> State:
    found = _group(thing)
    busy = found.get("status") == "UPDATING"
    return present({**found.get("scalingConfig", {}), "_busy": busy or None})


def _resize(thing: Thing, now: State, wanted: State) -> Iterator[ApiCall]:
    size = differences(now, wanted)[1]
    if size:
        # An autoscaler may have gone beyond the earlier limits, and AWS would refuse those.
        fitting = min(max(wanted["desiredSize"], wanted["minSize"]), wanted["maxSize"])
        size |= {"desiredSize": fitting} if fitting != now["desiredSize"] else {}
    cut = "desiredSize" in size and size["desiredSize"] < now["desiredSize"]
    note = f"its nodes drop from {now['desiredSize']} to {size['desiredSize']}" if cut else None
    update = noted(thing.api("UpdateNodegroupConfig", scalingConfig=size), note)
    return _in_turn(thing, now, [update] * bool(size))


NODE_GROUP: Resource = Resource(
    name="eks-node-group",
    noun="node group",
    service="eks",
    key=("clusterName", "nodegroupName"),
    read=_read_group,
    creates=on("CreateNodegroup"),
    updates=on("UpdateNodegroupConfig", "UpdateNodegroupVersion"),
    deletes=on("DeleteNodegroup"),
    covers={
        "UpdateNodegroupConfig": """labels taints scalingConfig updateConfig nodeRepairConfig
            clientRequestToken""",
        "UpdateNodegroupVersion": "",
    },
    update=_update_group,
    delete=lambda t, _: [t.api("DeleteNodegroup")],
    parts=(
        # As a link, since an autoscaler that resizes a new group is no reason to keep it.
        Part("size", _read_size, _resize, on("UpdateNodegroupConfig"), link=True),
        _tags("nodegroup", ("clusterName", "nodegroupName")),
    ),
    part_of=lambda t, _: [t.account.arn("eks", f"cluster/{t.first}")],
    unseen=_unseen,
    lost="Its nodes are terminated, with whatever is on their disks.",
    patience=3600,
)

RESOURCES = [CLUSTER, NODE_GROUP]
