"""Lists the live things of one kind, as far as the caller's rights allow."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any

import jmespath
from botocore.exceptions import BotoCoreError, ClientError, ReadTimeoutError
from botocore.parsers import ResponseParserError

from backout.compensations.aws.account import Account, code_of
from backout.compensations.aws.resource import Key, Resource
from backout.compensations.aws.services import (
    autoscaling,
    ecs,
    launch_templates,
    listeners,
)
from backout.compensations.aws.states import State
from backout.model.errors import DependencyError

MOST = 500
"""Things of one kind that are looked at in a region."""

_PASSES = re.compile("Throttl|TooManyRequests|RequestLimitExceeded|Unavailable")


@dataclass(frozen=True)
class Users:
    resource: Resource
    find: Callable[[Account], Iterator[tuple[Key, State]]]
    names: dict[str, str]
    """For the name of each row that they can use: the JMESPath of what they call such things."""
    part: tuple[str, str] = ("", "")
    """The name of a row which they use through a part, or `*` for all, and that part's."""


def listed(operation: str, path: str, key: str) -> Callable[[Account], Iterator[tuple[Key, State]]]:
    return lambda account: (({key: each[key]}, each) for each in account.each(operation, path))


@contextmanager
def as_far_as_allowed() -> Iterator[None]:
    """A refusal that will pass must not be taken for "nothing uses it"."""
    try:
        yield
    except (BotoCoreError, ClientError, ResponseParserError) as error:
        if isinstance(error, ReadTimeoutError) or _PASSES.search(code_of(error)):
            raise DependencyError(f"Backout could not ask what uses it: {error}", 60) from None


def _once(account: Account, read: Callable[..., Any], *words: str) -> Any:
    """None if the caller may not read it."""
    memo, name = account.context.memo, f"aws:users:{account.id}:{account.place.region}:{words}"
    if name not in memo:
        memo[name] = None
        with as_far_as_allowed():
            memo[name] = read(account, *words)
    return memo[name]


def all_of(account: Account, users: Users) -> list[tuple[Key, State]]:
    def read(account: Account, _name: str) -> list[tuple[Key, State]]:
        found = []
        # What was listed before a refusal still counts.
        with as_far_as_allowed():
            for each in islice(users.find(account), MOST):
                found.append(each)
        return found

    return list(_once(account, read, users.resource.name))


def services(account: Account) -> Iterator[tuple[Key, State]]:
    for cluster in islice(account.each("ListClusters", "clusterArns"), MOST):
        arns = account.each("ListServices", "serviceArns", cluster=cluster)
        while some := list(islice(arns, 10)):
            path = "services[?status == 'ACTIVE']"
            for each in account.get("DescribeServices", path, cluster=cluster, services=some) or ():
                key = {"cluster": cluster.rpartition("/")[2], "service": each["serviceName"]}
                yield key, _with_definitions(account, each)


def _with_definitions(account: Account, service: State) -> State:
    """The tasks of an earlier deployment may still run."""
    path = "[[@], deployments[?status == 'ACTIVE'], taskSets][].taskDefinition"
    names = jmespath.search(path, service)
    found = list(filter(None, (_once(account, ecs.described_definition, n) for n in names)))
    return service | {
        "definitions": [*names, *(each["taskDefinitionArn"] for each in found)],
        "needs": [jmespath.search(ecs.NEEDS, each) for each in found],
    }


def _listeners(account: Account) -> Iterator[tuple[Key, State]]:
    balancers = account.each("DescribeLoadBalancers", "LoadBalancers[].LoadBalancerArn")
    for arn in islice(balancers, MOST):
        for each in account.get("DescribeListeners", "Listeners", LoadBalancerArn=arn) or ():
            yield {"ListenerArn": each["ListenerArn"]}, each


def rules(account: Account) -> Iterator[tuple[Key, State]]:
    for key, _ in all_of(account, LISTENERS):
        for each in account.get("DescribeRules", "Rules[?!IsDefault]", **key) or ():
            yield {"RuleArn": each["RuleArn"]}, each


def groups(account: Account) -> Iterator[tuple[Key, State]]:
    for each in account.each("DescribeAutoScalingGroups", "AutoScalingGroups[?!Status]"):
        used = [
            (template["LaunchTemplateId"], template.get("Version", "$Default"))
            for template in jmespath.search(autoscaling.TEMPLATES, each)
            if "LaunchTemplateId" in template
        ]
        found = [_once(account.at("ec2"), launch_templates.version_data, *one) for one in used]
        each["templates"] = [template for template, _ in used]
        # One that follows `$Latest` goes back to the version before, which is the undo.
        each["versions"] = [":".join(one) for one in used]
        each["needs"] = [
            jmespath.search(f"LaunchTemplateData.{launch_templates.NEEDS}", one) for one in found
        ]
        yield {"AutoScalingGroupName": each["AutoScalingGroupName"]}, each


def templates(account: Account) -> Iterator[tuple[Key, State]]:
    for each in account.each("DescribeLaunchTemplates", "LaunchTemplates"):
        default = f"{each['LaunchTemplateId']}:{each['DefaultVersionNumber']}"
        yield {"LaunchTemplateId": each["LaunchTemplateId"]}, {"default": default}


def event_rules(account: Account) -> Iterator[tuple[Key, State]]:
    buses = ["default"]
    with as_far_as_allowed():
        buses = account.get("ListEventBuses", "EventBuses[].Name") or buses
    for bus in buses:
        for name in account.each("ListRules", "Rules[].Name", EventBusName=bus):
            with as_far_as_allowed():
                targets = account.get("ListTargetsByRule", "Targets", Rule=name, EventBusName=bus)
                yield {"Name": name, "EventBusName": bus}, {"targets": targets}


def queues(account: Account) -> Iterator[tuple[Key, State]]:
    for url in account.each("ListQueues", "QueueUrls"):
        with as_far_as_allowed():
            asked = {"QueueUrl": url, "AttributeNames": ["RedrivePolicy"]}
            policy = account.get("GetQueueAttributes", "Attributes.RedrivePolicy", **asked)
            yield {"QueueUrl": url}, json.loads(policy or "{}")


def machines(account: Account) -> Iterator[tuple[Key, State]]:
    for key, _ in listed("ListStateMachines", "stateMachines", "stateMachineArn")(account):
        with as_far_as_allowed():
            if found := account.get("DescribeStateMachine", "status != 'DELETING' && @", **key):
                yield key, found


FORWARDS = "[].[TargetGroupArn, ForwardConfig.TargetGroups[].TargetGroupArn]"
LISTENERS = Users(
    listeners.LISTENER, _listeners, {"elbv2-target-group": f"DefaultActions{FORWARDS}"}
)
