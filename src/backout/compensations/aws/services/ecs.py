"""ECS clusters, services and task definitions."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import jmespath
from botocore.exceptions import BotoCoreError, ClientError

from backout.compensations.aws.account import Account
from backout.compensations.aws.identity import renewed
from backout.compensations.aws.parts import pairs, tags
from backout.compensations.aws.resource import (
    ApiCall,
    AssignedId,
    Key,
    Locate,
    Loss,
    Part,
    Resource,
    Thing,
    at,
    call,
    on,
    private,
)
from backout.compensations.aws.states import (
    DELETING,
    State,
    absent,
    changed_entries,
    present,
    revealed,
)


def _last(name_or_arn: str) -> str:
    return name_or_arn.rpartition("/")[2]


def _tags(describe: Callable[[Thing], State], arn: str, locate: Locate) -> Part:
    """Only the description has the ARN: an old service's does not name its cluster."""
    part = tags(
        ("ListTagsForResource", "tags"),
        address=lambda t: {"resourceArn": describe(t).get(arn) or _arn(t)},
        locate=locate,
        names=("tags", "tagKeys"),
        form=lambda named: [{"key": name, "value": value} for name, value in named.items()],
    )
    return replace(part, read=lambda t: pairs(describe(t).get("tags")))


def _arn(thing: Thing) -> str:
    if thing.first.startswith("arn:"):
        return str(thing.first)
    return thing.account.arn("ecs", "/".join([thing.resource.key[-1], *thing.key.values()]))


def _changes(now: State, wanted: State, unset: State) -> State:
    """The parameters of an update. A list is removed by an empty one, the rest as `unset` says."""
    values = {
        name: wanted.get(name, [] if isinstance(now.get(name), list) else unset.get(name))
        for name in changed_entries(now, wanted)
    }
    return {name: value for name, value in values.items() if value is not None}


def _without(defaults: State, state: State) -> State:
    return {name: value for name, value in present(state).items() if value != defaults.get(name)}


_PROVIDERS = ("capacityProviders", "defaultCapacityProviderStrategy")
_CLUSTER_UNSET = {
    "settings": [{"name": "containerInsights", "value": "disabled"}],
    "configuration": {"executeCommandConfiguration": {"logging": "DEFAULT"}},
    "serviceConnectDefaults": {"namespace": ""},
}


def _cluster(thing: Thing) -> State:
    return present(
        thing.account.get(
            "DescribeClusters",
            "clusters[?status != 'INACTIVE'] | [0]",
            clusters=[thing.first],
            include=["SETTINGS", "CONFIGURATIONS", "TAGS"],
        )
    )


def _read_cluster(thing: Thing) -> State | None:
    found = _cluster(thing)
    if not found or found["status"] == "DEPROVISIONING":
        return DELETING if found else None
    found["capacityProviders"] = sorted(found.get("capacityProviders", ()))
    return _without(_CLUSTER_UNSET, {n: found.get(n) for n in (*_CLUSTER_UNSET, *_PROVIDERS)})


def _update_cluster(thing: Thing, now: State, wanted: State) -> Iterator[ApiCall]:
    changed, whole = changed_entries(now, wanted), _CLUSTER_UNSET | wanted
    if settings := {name: whole[name] for name in changed if name not in _PROVIDERS}:
        yield thing.api("UpdateCluster", **settings)
    if set(changed) & set(_PROVIDERS):
        yield thing.api("PutClusterCapacityProviders", **{n: wanted.get(n, []) for n in _PROVIDERS})


_NAMED_CLUSTER = at("cluster", "cluster || clusterName || 'default'", _last)

CLUSTER = Resource(
    name="ecs-cluster",
    noun="ECS cluster",
    service="ecs",
    key=("cluster",),
    read=_read_cluster,
    creates=on("CreateCluster", locate=_NAMED_CLUSTER),
    updates=on(
        "UpdateCluster",
        "UpdateClusterSettings",
        "PutClusterCapacityProviders",
        locate=_NAMED_CLUSTER,
    ),
    deletes=on("DeleteCluster", locate=_NAMED_CLUSTER),
    create=lambda t, s: [call("CreateCluster", clusterName=t.first, **s)],
    update=_update_cluster,
    delete=lambda t, _: [t.api("DeleteCluster")],
    parts=(
        _tags(
            _cluster,
            "clusterArn",
            at("cluster", "resourceArn", lambda arn: arn.partition(":cluster/")[2]),
        ),
    ),
    aliases=lambda t, _: [_arn(t)],
    patience=300,
)


def described_definition(account: Account, name: str) -> State:
    """With its tags. Empty if there is no such task definition."""
    try:
        found = account.get("DescribeTaskDefinition", taskDefinition=name, include=["TAGS"])
    except ClientError as error:
        # ECS has no error code for that.
        if "Unable to describe task definition" not in str(error):
            raise
        found = None
    return {**found["taskDefinition"], "tags": found.get("tags")} if found else {}


def _definition(thing: Thing) -> State:
    found = described_definition(thing.account, thing.first)
    return found if found.get("status") == "ACTIVE" else {}


NEEDS = (
    "{roles: [taskRoleArn, executionRoleArn][], images: containerDefinitions[].image,"
    " secrets: containerDefinitions[].[secrets[].valueFrom,"
    " logConfiguration.secretOptions[].valueFrom, repositoryCredentials.credentialsParameter][][],"
    ' logGroups: containerDefinitions[].logConfiguration.options."awslogs-group"}'
)
"""What a task definition names, without which its tasks do not start."""


def _read_definition(thing: Thing) -> State | None:
    """It never changes, so the whole, which may hold secrets, need not be compared or shown."""
    if not (found := _definition(thing)):
        return None
    whole = present(thing.inputs("RegisterTaskDefinition", found | {"tags": None}))
    needs = {name: sorted(set(each)) for name, each in jmespath.search(NEEDS, found).items()}
    return present({"family": found["family"], **needs, "_whole": whole})


def _revisions(parameter: str) -> Locate:
    def locate(account: Account, params: dict[str, Any]) -> list[Key]:
        given = params.get(parameter) or []
        names = given if isinstance(given, list) else [given]
        found = (described_definition(account, name) for name in names)
        return [{"taskDefinition": each["taskDefinitionArn"]} for each in found if each]

    return locate


def _displaced(thing: Thing, _now: State, wanted: State | None) -> Iterator[Loss]:
    """Whatever names only the family would run the old revision that an undo registers again."""
    if absent(wanted):
        return
    account, context = thing.account, thing.account.context
    family, _, own = thing.first.rpartition(":")
    latest = described_definition(account, _last(family)).get("revision", 0)
    older = {account.renewed_ids.follow(f"{family}:{n}") for n in range(1, int(own))}
    for number in range(latest, int(own), -1):
        newer = replace(thing, key={"taskDefinition": f"{family}:{number}"})
        goes = newer.id in context.selected and context.made(newer.id)
        if not (goes or newer.first in older) and _definition(newer):
            yield Loss(f"makes it its family's latest revision, over {newer.name}", blocks=True)
            return


TASK_DEFINITION = Resource(
    name="ecs-task-definition",
    noun="task definition",
    service="ecs",
    key=("taskDefinition",),
    title=lambda key: _last(key["taskDefinition"]),
    read=_read_definition,
    creates={"RegisterTaskDefinition": AssignedId("taskDefinition.taskDefinitionArn")},
    deletes={
        "DeregisterTaskDefinition": _revisions("taskDefinition"),
        "DeleteTaskDefinitions": lambda _account, _params: (),
    },
    erases=_revisions("taskDefinitions"),
    create=lambda _, s: [private(call("RegisterTaskDefinition", **s["_whole"]))],
    delete=lambda t, _: [t.api("DeregisterTaskDefinition")],
    parts=(
        _tags(
            _definition,
            "taskDefinitionArn",
            at("taskDefinition", "resourceArn", lambda a: a if ":task-definition/" in a else None),
        ),
    ),
    aliases=lambda t, _: [_last(t.first)],
    losses=_displaced,
    lost="It comes back as a new revision, which is then the latest of its family.",
)


_OF_DEPLOYMENT = ("serviceConnectConfiguration", "volumeConfigurations", "vpcLatticeConfigurations")
"""Settings that only a service's newest deployment shows."""
_SERVICE_UNSET = {
    "healthCheckGracePeriodSeconds": 0,
    "enableExecuteCommand": False,
    "enableECSManagedTags": False,
    "propagateTags": "NONE",
    "serviceConnectConfiguration": {"enabled": False},
}
_UPDATED = (
    "taskDefinition desiredCount networkConfiguration loadBalancers serviceRegistries "
    "capacityProviderStrategy platformVersion deploymentConfiguration deploymentController "
    "placementConstraints placementStrategy availabilityZoneRebalancing "
    + " ".join([*_SERVICE_UNSET, *_OF_DEPLOYMENT])
)


def _service(thing: Thing) -> State:
    return present(
        thing.account.get(
            "DescribeServices",
            "services[?status != 'INACTIVE'] | [0]",
            cluster=thing.key["cluster"],
            services=[thing.key["service"]],
            include=["TAGS"],
        )
    )


def _read_service(thing: Thing) -> State | None:
    found = _service(thing)
    if not found or found["status"] == "DRAINING":
        return DELETING if found else None
    deployments = found.get("deployments", [])
    newest: State = next((each for each in deployments if each["status"] == "PRIMARY"), {})
    found |= {name: newest[name] for name in _OF_DEPLOYMENT if name in newest}
    state = {name: found.get(name) for name in (*_UPDATED.split(), "schedulingStrategy")}
    if found.get("schedulingStrategy") == "DAEMON":
        del state["desiredCount"]
    if not (definition := state["taskDefinition"] or "arn:").startswith("arn:"):
        named = described_definition(thing.account, definition)
        state["taskDefinition"] = named.get("taskDefinitionArn")
    network = jmespath.search("networkConfiguration.awsvpcConfiguration", state) or {}
    network |= {n: sorted(network[n]) for n in ("subnets", "securityGroups") if n in network}
    if not jmespath.search("deploymentConfiguration.alarms.alarmNames", state):
        (state["deploymentConfiguration"] or {}).pop("alarms", None)
    # CreateService takes a role only for a balancer, and never the service-linked one.
    role = found.get("roleArn", "")
    own_role = state["loadBalancers"] and not network and "/aws-service-role/" not in role
    state |= {
        "clusterArn": found["clusterArn"],
        "_born": found.get("createdAt"),
        "_launchType": found.get("launchType"),
        "_role": role if own_role else None,
        "_rolling": any(each["status"] == "ACTIVE" for each in deployments) or None,
    }
    # It runs on though its task definition is deregistered, and an undo then gives that a new ARN.
    state["taskDefinition"] = renewed(thing.account, state["taskDefinition"])
    return _without(_SERVICE_UNSET, state)


def _create_service(thing: Thing, state: State) -> list[ApiCall]:
    settings = thing.inputs("CreateService", revealed(state))
    if "capacityProviderStrategy" in settings:
        settings.pop("launchType", None)
    names = {"cluster": thing.key["cluster"], "serviceName": thing.key["service"]}
    return [call("CreateService", **names, **settings)]


def _update_service(thing: Thing, now: State, wanted: State) -> list[ApiCall]:
    changes = thing.inputs("UpdateService", _changes(now, wanted, _SERVICE_UNSET))
    if "deploymentConfiguration" in changes and "alarms" in now.get("deploymentConfiguration", ()):
        no_alarms = {"alarms": {"alarmNames": [], "enable": False, "rollback": False}}
        changes["deploymentConfiguration"] = no_alarms | changes["deploymentConfiguration"]
    # ECS refuses another capacity provider without it.
    anew = "capacityProviderStrategy" in changes or None
    return [thing.api("UpdateService", **changes, forceNewDeployment=anew)]


def _named_service(_account: Account, params: dict[str, Any]) -> list[Key]:
    if params.get("forceNewDeployment") and not params.keys() & _UPDATED.split():
        return []  # A restart changes no setting, so it is left to be listed.
    name = params.get("service") or params.get("serviceName") or ""
    *cluster, name = (params.get("resourceArn", "").partition(":service/")[2] or name).split("/")
    if "resourceArn" in params and not cluster:
        return []
    in_arn = cluster[-1] if cluster and ":" not in cluster[-1] else "default"
    return [{"cluster": _last(params.get("cluster") or in_arn), "service": name}] if name else []


def _restart(_thing: Thing, _operation: str, params: dict[str, Any], _before: State) -> str | None:
    restarts = params.get("forceNewDeployment") and "taskDefinition" not in params
    return "It restarted the service's tasks, which pull their images anew." if restarts else None


def _scales_itself(thing: Thing) -> bool:
    try:
        return bool(
            thing.account.at("application-autoscaling").get(
                "DescribeScalableTargets",
                "ScalableTargets",
                ServiceNamespace="ecs",
                ResourceIds=["/".join(["service", *thing.key.values()])],
            )
        )
    except (BotoCoreError, ClientError):
        return False


def _allow_for_scaling(
    thing: Thing, before: State | None, after: State, now: State
) -> tuple[State | None, State]:
    """A count that Application Auto Scaling has moved since is left to it."""
    count = now.get("desiredCount")
    if count == after.get("desiredCount") or not _scales_itself(thing):
        return before, after
    return before and {**before, "desiredCount": count}, {**after, "desiredCount": count}


SERVICE = Resource(
    name="ecs-service",
    noun="ECS service",
    service="ecs",
    key=("cluster", "service"),
    read=_read_service,
    creates=on("CreateService", locate=_named_service),
    updates=on("UpdateService", locate=_named_service),
    deletes=on("DeleteService", locate=_named_service),
    covers={"UpdateService": f"{_UPDATED} forceNewDeployment"},
    create=_create_service,
    update=_update_service,
    # With `force`, ECS scales it to 0 and drains it first.
    delete=lambda t, _: [t.api("DeleteService", force=True)],
    # Until the tasks that an undo replaces are gone, they need their role and their secrets.
    same_contents=lambda now, _wanted: "_rolling" not in now,
    unseen=_restart,
    allow_for=_allow_for_scaling,
    parts=(_tags(_service, "serviceArn", _named_service),),
    aliases=lambda t, _: [_arn(t)],
    lost="It starts new tasks. Its task sets and automatic scaling do not come back.",
    patience=900,
)

RESOURCES = [CLUSTER, TASK_DEFINITION, SERVICE]
