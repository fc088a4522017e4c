"""ECS, load balancers, Auto Scaling and launch templates."""

import json
import re

from tests.aws.cases.case import but, cases_for, op, tag
from tests.aws.world import FIXTURES, TAGS


def containers(image, **more):
    return [{"name": "app", "image": image, "memory": 128, **more}]


def forward(group):
    return [{"Type": "forward", "TargetGroupArn": group}]


def answer(text):
    fixed = {"StatusCode": "200", "ContentType": "text/plain", "MessageBody": text}
    return [{"Type": "fixed-response", "FixedResponseConfig": fixed}]


def path(pattern):
    return [{"Field": "path-pattern", "PathPatternConfig": {"Values": [pattern]}}]


def _pairs(**named):
    return [{"Key": name.replace("__", "."), "Value": value} for name, value in named.items()]


def _small(value):
    return [{"key": "team", "value": value}]


DEFINITION = op("RegisterTaskDefinition", family="web", containerDefinitions=containers("web:1"))
SERVICE = op(
    "CreateService",
    cluster="$ecs_cluster",
    serviceName="web",
    taskDefinition="$definition",
    desiredCount=2,
    tags=_small("shop"),
)
BALANCER = op(
    "CreateLoadBalancer", Name="shop", Subnets=["$zone_a", "$zone_b"], SecurityGroups=["$group"]
)
TARGET_GROUP = op(
    "CreateTargetGroup", Name="blue", Protocol="HTTP", Port=80, VpcId="$vpc", TargetType="ip"
)
LISTENER = op(
    "CreateListener",
    LoadBalancerArn="$balancer",
    Protocol="HTTP",
    Port=80,
    DefaultActions=forward("$blue"),
    Tags=TAGS,
)
RULE = op(
    "CreateRule",
    ListenerArn="$listener",
    Priority=10,
    Conditions=path("/api/*"),
    Actions=forward("$blue"),
)
IMAGE = {"ImageId": "ami-12345678", "InstanceType": "t3.micro"}
TEMPLATE = op("CreateLaunchTemplate", LaunchTemplateName="web", LaunchTemplateData=IMAGE)
VERSION = op(
    "CreateLaunchTemplateVersion",
    LaunchTemplateId="$template",
    LaunchTemplateData={**IMAGE, "InstanceType": "t3.large"},
)
GROUP = op(
    "CreateAutoScalingGroup",
    AutoScalingGroupName="fleet",
    LaunchTemplate={"LaunchTemplateId": "$template", "Version": "1"},
    MinSize=0,
    MaxSize=4,
    DesiredCapacity=1,
    VPCZoneIdentifier="$zone_a",
    Tags=[{**TAGS[0], "PropagateAtLaunch": True}],
)


def _fixture(service, call, result):
    return f"{service} {call[0]}", call[1], result


def _zone(letter, number):
    params = {"CidrBlock": f"10.0.{number}.0/24", "AvailabilityZone": f"us-east-1{letter}"}
    return "ec2 CreateSubnet", {"VpcId": "$vpc", **params}, "Subnet.SubnetId"


_DEFINED = "taskDefinition.taskDefinitionArn"
_GROUPED = "TargetGroups[0].TargetGroupArn"
FIXTURES |= {
    "ecs_cluster": (
        "ecs CreateCluster",
        {"clusterName": "shop", "tags": _small("shop")},
        "cluster.clusterArn",
    ),
    "definition": _fixture("ecs", but(DEFINITION, tags=_small("shop")), _DEFINED),
    "definition2": _fixture("ecs", but(DEFINITION, family="next"), _DEFINED),
    "ecs_service": _fixture("ecs", SERVICE, "service.serviceArn"),
    "zone_a": _zone("a", 11),
    "zone_b": _zone("b", 12),
    "zone_c": _zone("c", 13),
    "open": (
        "ec2 CreateSecurityGroup",
        {"VpcId": "$vpc", "GroupName": "open", "Description": "open"},
        "GroupId",
    ),
    "balancer": _fixture("elbv2", BALANCER, "LoadBalancers[0].LoadBalancerArn"),
    "blue": _fixture("elbv2", but(TARGET_GROUP, Tags=TAGS), _GROUPED),
    "listener": _fixture("elbv2", LISTENER, "Listeners[0].ListenerArn"),
    "api_rule": _fixture("elbv2", RULE, "Rules[0].RuleArn"),
    "tls_default": ("acm RequestCertificate", {"DomainName": "a.example"}, "CertificateArn"),
    "tls_other": ("acm RequestCertificate", {"DomainName": "b.example"}, "CertificateArn"),
    "tls_listener": _fixture(
        "elbv2",
        but(
            LISTENER, Protocol="HTTPS", Port=443, Certificates=[{"CertificateArn": "$tls_default"}]
        ),
        "Listeners[0].ListenerArn",
    ),
    "template": _fixture("ec2", TEMPLATE, "LaunchTemplate.LaunchTemplateId"),
    "fleet": _fixture("autoscaling", GROUP, "'fleet'"),
}

case = cases_for("ecs")
INSIGHTS = [{"name": "containerInsights", "value": "enabled"}]
UPDATE = op("UpdateService", cluster="$ecs_cluster", service="$ecs_service")
THEIR_TAG = op("TagResource", resourceArn="$ecs_service", tags=_small("theirs"))
CASES = [
    case(
        op("CreateCluster", clusterName="fresh", tags=_small("ours")),
        drift=but(THEIR_TAG, resourceArn="arn:aws:ecs:us-east-1:123456789012:cluster/fresh"),
    ),
    case(op("UpdateCluster", cluster="$ecs_cluster", settings=INSIGHTS)),
    case(
        op(
            "PutClusterCapacityProviders",
            cluster="$ecs_cluster",
            capacityProviders=["FARGATE"],
            defaultCapacityProviderStrategy=[],
        )
    ),
    case(op("DeleteCluster", cluster="$ecs_cluster")),
    case(DEFINITION, drift=but(THEIR_TAG, resourceArn="$new")),
    case(op("DeregisterTaskDefinition", taskDefinition="$definition")),
    case(SERVICE, drift=but(UPDATE, service="web", desiredCount=5)),
    case(
        but(UPDATE, taskDefinition="$definition2", desiredCount=0, forceNewDeployment=True),
        drift=but(UPDATE, desiredCount=5),
    ),
    case(op("DeleteService", cluster="$ecs_cluster", service="$ecs_service", force=True)),
    case(but(THEIR_TAG, tags=_small("ours")), drift=THEIR_TAG),
    case(op("UntagResource", resourceArn="$ecs_cluster", tagKeys=["team"])),
]

case = cases_for("elbv2")
NEW_TAG = op("AddTags", ResourceArns=["$new"], Tags=tag("theirs"))
SWITCH = op("ModifyListener", ListenerArn="$listener", DefaultActions=answer("ours"))
HEALTH = op("ModifyTargetGroup", TargetGroupArn="$blue", HealthCheckPath="/ours")
TARGETS = op("RegisterTargets", TargetGroupArn="$blue", Targets=[{"Id": "10.0.11.5", "Port": 80}])
IDLE = op("ModifyLoadBalancerAttributes", LoadBalancerArn="$balancer")
CERTIFICATE = {"ListenerArn": "$tls_listener", "Certificates": [{"CertificateArn": "$tls_other"}]}


def priority(number):
    return op("SetRulePriorities", RulePriorities=[{"RuleArn": "$api_rule", "Priority": number}])


CASES += [
    case(BALANCER, drift=NEW_TAG),
    case(op("SetSecurityGroups", LoadBalancerArn="$balancer", SecurityGroups=["$group", "$open"])),
    case(op("SetSubnets", LoadBalancerArn="$balancer", Subnets=["$zone_a", "$zone_c"])),
    case(
        but(IDLE, Attributes=_pairs(idle_timeout__timeout_seconds="5")),
        drift=but(IDLE, Attributes=_pairs(idle_timeout__timeout_seconds="7")),
    ),
    case(TARGET_GROUP, drift=NEW_TAG),
    case(HEALTH, drift=but(HEALTH, HealthCheckPath="/theirs")),
    case(op("DeleteTargetGroup", TargetGroupArn="$blue"), TARGETS),
    case(TARGETS),
    case(("DeregisterTargets", TARGETS[1]), TARGETS),
    case(
        op(
            "ModifyTargetGroupAttributes",
            TargetGroupArn="$blue",
            Attributes=_pairs(deregistration_delay__timeout_seconds="5"),
        )
    ),
    case(LISTENER, drift=but(RULE, ListenerArn="$new")),
    case(SWITCH, drift=but(SWITCH, DefaultActions=answer("theirs"))),
    case(op("DeleteListener", ListenerArn="$listener"), RULE),
    case(
        op(
            "ModifyListenerAttributes",
            ListenerArn="$listener",
            Attributes=_pairs(routing__http__response__server__enabled="false"),
        )
    ),
    case(op("AddListenerCertificates", **CERTIFICATE)),
    case(
        op("RemoveListenerCertificates", **CERTIFICATE),
        op("AddListenerCertificates", **CERTIFICATE),
    ),
    case(RULE, drift=op("ModifyRule", RuleArn="$new", Conditions=path("/theirs"))),
    case(op("ModifyRule", RuleArn="$api_rule", Conditions=path("/v2/*"), Actions=answer("ours"))),
    case(op("DeleteRule", RuleArn="$api_rule")),
    case(priority(20), drift=priority(30)),
    case(op("AddTags", ResourceArns=["$blue", "$listener"], Tags=tag("ours"))),
    case(op("RemoveTags", ResourceArns=["$blue"], TagKeys=["team"])),
]

case = cases_for("ec2")
DEFAULT = op("ModifyLaunchTemplate", LaunchTemplateId="$template", DefaultVersion="2")
CASES += [
    case(TEMPLATE, drift=op("CreateTags", Resources=["$new"], Tags=tag("theirs"))),
    case(VERSION),
    case(DEFAULT, VERSION, VERSION, drift=but(DEFAULT, DefaultVersion="3")),
]

case = cases_for("autoscaling")
FLEET = {"AutoScalingGroupName": "$fleet"}
POLICY = op(
    "PutScalingPolicy",
    **FLEET,
    PolicyName="out",
    PolicyType="SimpleScaling",
    AdjustmentType="ChangeInCapacity",
    ScalingAdjustment=1,
)
ATTACH = op("AttachLoadBalancerTargetGroups", **FLEET, TargetGroupARNs=["$blue"])
SUSPEND = op("SuspendProcesses", **FLEET, ScalingProcesses=["AZRebalance"])
EMPTY = op("SetDesiredCapacity", **FLEET, DesiredCapacity=0)


def fleet_tag(operation, value, name="$fleet"):
    group = {"ResourceId": name, "ResourceType": "auto-scaling-group", "PropagateAtLaunch": True}
    return op(operation, Tags=[{**group, **tag(value)[0]}])


CASES += [
    case(GROUP, drift=fleet_tag("CreateOrUpdateTags", "theirs", "fleet")),
    case(op("UpdateAutoScalingGroup", **FLEET, MinSize=2, VPCZoneIdentifier="$zone_b")),
    case(EMPTY, drift=but(EMPTY, DesiredCapacity=3)),
    case(op("DeleteAutoScalingGroup", **FLEET, ForceDelete=True)),
    case(ATTACH),
    case(("DetachLoadBalancerTargetGroups", ATTACH[1]), ATTACH),
    case(SUSPEND),
    case(("ResumeProcesses", SUSPEND[1]), SUSPEND),
    case(fleet_tag("CreateOrUpdateTags", "ours")),
    case(fleet_tag("DeleteTags", "shop")),
    case(POLICY, drift=but(POLICY, ScalingAdjustment=2)),
    case(op("DeletePolicy", **FLEET, PolicyName="out"), POLICY),
]

AGAIN = {
    "autoscaling-PutScalingPolicy": [but(POLICY, ScalingAdjustment=3)],
}
UNDONE_ONCE = {
    # Parts that share their code with one that passes the whole contract.
    "ecs-TagResource",
    "elbv2-AddTags",
    "elbv2-ModifyTargetGroupAttributes",
    "elbv2-ModifyListenerAttributes",
    "elbv2-AddListenerCertificates",
    "autoscaling-SuspendProcesses",
}
NO_SECOND_DRIFT = {"aws:ec2-launch-template-version", "aws:elbv2-rule-order"}
NOT_A_CASE = {
    # They cannot be undone; test_compute_rows.py has them.
    ("elbv2", "DeleteLoadBalancer"),
    ("ec2", "DeleteLaunchTemplate"),
    ("ec2", "DeleteLaunchTemplateVersions"),
    ("ecs", "DeleteTaskDefinitions"),
    # moto does not implement the first, nor show what the second sets.
    ("ecs", "UpdateClusterSettings"),
    ("elbv2", "SetIpAddressType"),
}


def _ecs(get):
    def definition(name):
        found = get("DescribeTaskDefinition", taskDefinition=name, include=["TAGS"])
        shown = ("family", "status", "containerDefinitions", "taskRoleArn", "executionRoleArn")
        return {"tags": found.get("tags"), **{n: found["taskDefinition"].get(n) for n in shown}}

    def services(cluster):
        for arn in get("ListServices", "serviceArns", cluster=cluster):
            [found] = get(
                "DescribeServices", "services", cluster=cluster, services=[arn], include=["TAGS"]
            )
            shown = ("serviceName", "desiredCount", "networkConfiguration", "loadBalancers", "tags")
            if found["status"] != "INACTIVE":
                runs = definition(found["taskDefinition"])
                yield {"runs": runs, **{name: found.get(name) for name in shown}}

    clusters = get(
        "DescribeClusters",
        "clusters[?status == 'ACTIVE'].{name: clusterName, tags: tags, capacity: capacityProviders,"
        " settings: settings[?value != 'disabled']}",
        clusters=get("ListClusters", "clusterArns"),
        include=["TAGS", "SETTINGS"],
    )
    # ECS lists a deregistered revision for ever, and never gives its number again.
    definitions = map(definition, get("ListTaskDefinitions", "taskDefinitionArns"))
    return {
        "clusters": [{**each, "services": list(services(each["name"]))} for each in clusters],
        "definitions": [each for each in definitions if each["status"] == "ACTIVE"],
    }


def _elbv2(get):
    def tagged(noun, **params):
        for each in get(f"Describe{noun}s", f"{noun}s[?!IsDefault]", **params):
            own = {f"{noun}Arn": each[f"{noun}Arn"]}
            tags = get("DescribeTags", "TagDescriptions[].Tags[]", ResourceArns=[*own.values()])
            set_ = "Attributes[?Value != ''].{name: Key, value: Value}"
            attributes = noun != "Rule" and get(f"Describe{noun}Attributes", set_, **own)
            yield {**each, "tags": tags, "attributes": attributes, "LoadBalancerArns": None}, own

    def listeners(balancer):
        for each, own in tagged("Listener", **balancer):
            more = get("DescribeListenerCertificates", "Certificates", **own)
            yield {**each, "more": more, "rules": [rule for rule, _ in tagged("Rule", **own)]}

    targets = "TargetHealthDescriptions[].Target"
    found = {
        "balancers": [
            {**each, "listeners": list(listeners(own))} for each, own in tagged("LoadBalancer")
        ],
        "groups": [
            {**each, "targets": get("DescribeTargetHealth", targets, **own)}
            for each, own in tagged("TargetGroup")
        ],
    }
    return json.loads(re.sub(r"/[0-9a-f]{16}\b", "", json.dumps(found, default=str)))


def _autoscaling(get):
    assigned = ("AutoScalingGroupARN", "Instances", "PolicyARN")
    groups = get("DescribeAutoScalingGroups", "AutoScalingGroups")
    return [
        {name: value for name, value in each.items() if name not in assigned}
        for each in (*groups, *get("DescribePolicies", "ScalingPolicies"))
    ]


def _templates(get):
    versions = "LaunchTemplateVersions[].{number: VersionNumber, data: LaunchTemplateData}"
    return {
        "launch templates": [
            {
                **{n: each.get(n) for n in ("LaunchTemplateName", "DefaultVersionNumber", "Tags")},
                "versions": get(
                    "DescribeLaunchTemplateVersions",
                    versions,
                    LaunchTemplateId=each["LaunchTemplateId"],
                ),
            }
            for each in get("DescribeLaunchTemplates", "LaunchTemplates")
        ]
    }


READERS = {"ecs": _ecs, "elbv2": _elbv2, "autoscaling": _autoscaling, "ec2": _templates}
