"""The live things that name one which an undo would delete.

AWS lets a role, a secret or a task definition be deleted under a running service, which then fails
when it next starts a task. Only the common users are looked for, and only as far as rights allow.
"""

import re
from dataclasses import replace

import jmespath

from backout.compensations.aws import live_records
from backout.compensations.aws.derived import Recipe
from backout.compensations.aws.live_lists import (
    FORWARDS,
    LISTENERS,
    Users,
    all_of,
    as_far_as_allowed,
    event_rules,
    groups,
    listed,
    machines,
    queues,
    rules,
    services,
    templates,
)
from backout.compensations.aws.resource import Resource, Thing
from backout.compensations.aws.services import (
    autoscaling,
    cloudfront,
    cloudwatch,
    ec2,
    ec2_network,
    ecs,
    events,
    functions,
    iam,
    launch_templates,
    listeners,
    route53,
    sns,
    sqs,
)
from backout.compensations.base import LiveUser
from backout.compensations.shared.masking import strings_in

_REGION = re.compile(r":([a-z]{2,4}(?:-[a-z]+)+-\d)(?=:|$)")


def _derived(service: str, noun: str, key: str) -> Resource:
    return Recipe(service, noun, [key], "", None).resource()


def _any_of(rows: str, path: str) -> dict[str, str]:
    return dict.fromkeys(rows.split(), path)


_RECEIVERS = "lambda-function sqs-queue sns-topic"
_HOSTS = "elbv2-load-balancer cloudfront-distribution"
_OWN_INSTANCES = (
    # Those of a group or a stack go with it, under another id.
    "Reservations[].Instances[] | [?!contains(['terminated', 'shutting-down'], State.Name)"
    " && !(Tags[?starts_with(Key, 'aws:autoscaling:') || starts_with(Key, 'aws:cloudformation:')])]"
)

_TABLE = (
    Users(
        ecs.SERVICE,
        services,
        {
            "ecs-cluster": "clusterArn",
            "ecs-task-definition": "definitions",
            "iam-role": "[roleArn, needs[].roles]",
            "secretsmanager-secret": "needs[].secrets[] | [?contains(@, ':secret:')]",
            "ssm-parameter": "needs[].secrets[] | [?!contains(@, ':secret:')]",
            "logs-log-group": "needs[].logGroups",
            "ecr-repository": "needs[].images[] | [?contains(@, '.dkr.ecr.')]",
            "elbv2-target-group": "loadBalancers[].targetGroupArn",
            "ec2-security-group": "networkConfiguration.awsvpcConfiguration.securityGroups",
            "ec2-subnet": "networkConfiguration.awsvpcConfiguration.subnets",
        },
    ),
    Users(
        functions.FUNCTION,
        listed("ListFunctions", "Functions", "FunctionName"),
        {
            "iam-role": "Role",
            "ec2-security-group": "VpcConfig.SecurityGroupIds",
            **_any_of(
                "secretsmanager-secret ssm-parameter dynamodb-table s3-bucket sqs-queue sns-topic",
                "[Environment.Variables.*, DeadLetterConfig.TargetArn]",
            ),
        },
    ),
    Users(
        _derived("lambda", "EventSourceMapping", "UUID"),
        listed("ListEventSourceMappings", "EventSourceMappings[?State != 'Deleting']", "UUID"),
        _any_of("sqs-queue dynamodb-table", "EventSourceArn"),
    ),
    Users(
        events.RULE,
        event_rules,
        {
            **_any_of(_RECEIVERS, "targets[].[Arn, DeadLetterConfig.Arn]"),
            "iam-role": "targets[].RoleArn",
        },
        part=("*", "targets"),
    ),
    Users(
        sns.TOPIC,
        listed(
            "ListSubscriptions", "Subscriptions[?starts_with(SubscriptionArn, 'arn:')]", "TopicArn"
        ),
        _any_of("lambda-function sqs-queue", "Endpoint"),
        part=("*", "subscriptions"),
    ),
    Users(sqs.QUEUE, queues, {"sqs-queue": "deadLetterTargetArn"}),
    Users(
        cloudwatch.ALARM,
        lambda account: (
            ({"AlarmName": each["AlarmName"]}, each)
            for each in account.each(
                "DescribeAlarms",
                "[MetricAlarms, CompositeAlarms][]",
                AlarmTypes=["MetricAlarm", "CompositeAlarm"],
            )
        ),
        _any_of("sns-topic lambda-function", "[AlarmActions, OKActions, InsufficientDataActions]"),
    ),
    Users(
        _derived("stepfunctions", "StateMachine", "stateMachineArn"),
        machines,
        {"iam-role": "roleArn"},
    ),
    Users(route53.RECORD, live_records.records, _any_of(_HOSTS, "hosts")),
    Users(
        cloudfront.DISTRIBUTION,
        listed("ListDistributions", "DistributionList.Items", "Id"),
        _any_of("elbv2-load-balancer s3-bucket", "Origins.Items[].DomainName"),
    ),
    Users(
        iam.INSTANCE_PROFILE,
        listed("ListInstanceProfiles", "InstanceProfiles", "InstanceProfileName"),
        {"iam-role": "Roles[].RoleName"},
        part=("iam-role", "roles"),
    ),
    Users(
        ec2.INSTANCE,
        listed("DescribeInstances", _OWN_INSTANCES, "InstanceId"),
        {"iam-instance-profile": "IamInstanceProfile.Arn"},
    ),
    LISTENERS,
    Users(listeners.RULE, rules, {"elbv2-target-group": f"Actions{FORWARDS}"}),
    Users(
        autoscaling.GROUP,
        groups,
        {
            "ec2-launch-template": "templates",
            "ec2-launch-template-version": "versions",
            "elbv2-target-group": "TargetGroupARNs",
            "iam-instance-profile": "needs[].profiles",
            "ec2-security-group": "needs[].groups",
            "ec2-key-pair": "needs[].keys",
            "ec2-image": "needs[].ImageId",
        },
        part=("elbv2-target-group", "target groups"),
    ),
    Users(
        launch_templates.TEMPLATE,
        templates,
        {"ec2-launch-template-version": "default"},
        part=("ec2-launch-template-version", "default version"),
    ),
    # AWS deletes these under a route, which then drops its traffic.
    *(
        Users(
            ec2_network.ROUTE_TABLE,
            listed("DescribeRouteTables", "RouteTables", "RouteTableId"),
            {row: f"Routes[].{target}"},
            part=(row, "routes"),
        )
        for row, target in (
            ("ec2-peering-connection", "VpcPeeringConnectionId"),
            ("ec2-nat-gateway", "NatGatewayId"),
        )
    ),
)

_SPELLINGS = {
    "iam-role": "(.*/)?{}",
    "iam-instance-profile": "(.*/)?{}",
    "ecs-cluster": "(.*/)?{}",
    "secretsmanager-secret": r"{0}|.*:secret:{0}(-\w{{6}})?(:.*)?",
    "ssm-parameter": "(.*:parameter)?/?{}(:.*)?",
    "ecr-repository": "[^/]+/{}([:@].*)?",
    "lambda-function": "arn:.*:{where}:function:{}(:.*)?",
    "dynamodb-table": "{0}|arn:.*:{where}:table/{0}(/.*)?",
    "sqs-queue": "(arn:.*:sqs:{where}:|https?://.*/{account}/)?{title}",
    "s3-bucket": r"{0}|(s3://|arn:.*:s3:::){0}(/.*)?|{0}\.s3[.-].*amazonaws\.com(\.cn)?",
}
"""How a user may write the thing's name, if not as it stands in its key."""


def users_of(thing: Thing) -> list[LiveUser]:
    row, found = thing.resource.name, {}
    if row in _HOSTS.split():
        if (host := _host_of(thing)) is None:
            return []
        spelled = re.compile(rf"(dualstack\.)?{re.escape(host)}\.?", re.I)
        noted = (
            _live_user(each, None) for each in live_records.still_pointing(thing.account, host)
        )
        found = {user.id: user for user in noted}
    else:
        spelled = _spelled(thing)
    for users in (each for each in _TABLE if row in each.names):
        service = users.resource.service
        part = users.part[1] if users.part[0] in (row, "*") else None
        regions = _regions(thing) if service != "iam" else [thing.account.place.region]
        for account in (thing.account.at(service, region) for region in regions):
            for key, described in all_of(account, users):
                names = strings_in(jmespath.search(users.names[row], described))
                if any(map(spelled.fullmatch, names)):
                    user = _live_user(Thing(users.resource, account, key), part)
                    found[user.id] = user
    return [user for user in found.values() if user.id != thing.id]


def _host_of(thing: Thing) -> str | None:
    state = thing.resource.read(thing) or {}
    host = state.get("_dns") or state.get("_domain")
    return live_records.plain_host(host) if host else None


def _spelled(thing: Thing) -> re.Pattern[str]:
    account, pattern = thing.account, _SPELLINGS.get(thing.resource.name, "/?{}")
    name, title = (str(thing.first).removeprefix("/"), thing.resource.title(thing.key))
    words = {"account": account.id, "where": f"{account.place.region}:{account.id}"}
    return re.compile(pattern.format(re.escape(name), title=re.escape(title), **words))


def _live_user(user: Thing, part: str | None) -> LiveUser:
    """Its use ends when the part or the settings go back, or when it or its zone is deleted."""
    context, resource, whole = user.account.context, user.resource, user
    own = resource.id_of(user.account, user.key, part)
    if resource.name == "derived":
        settings = replace(resource, namespace=f"{resource.namespace}-settings")
        edit = settings.id_of(user.account, user.key)
        own = edit if edit in context.selected else own
    elif resource is route53.RECORD:
        with as_far_as_allowed():
            whole = route53.zone_of(user) or user
    goes = whole.id in context.selected and context.made(whole.id)
    # A part that goes back first frees two things that use each other.
    by_part = part and own in context.selected
    return LiveUser(whole.id if goes and not by_part else own, f"{resource.noun} {user.name}")


def _regions(thing: Thing) -> list[str]:
    """A role has no region, so its users are sought wherever there is a sign of them."""
    account, context = thing.account, thing.account.context
    regions = {account.place.region}
    if thing.resource.service == "iam":
        regions |= {context.env.get(name, "") for name in ("AWS_REGION", "AWS_DEFAULT_REGION")}
        ids = (each for each in context.selected if each.startswith("aws:"))
        regions |= {region for each in ids for region in _REGION.findall(each)}
    if thing.resource is iam.ROLE:
        with as_far_as_allowed():
            regions.add(thing.get("GetRole", "Role.RoleLastUsed.Region"))
    return sorted(filter(None, regions))
