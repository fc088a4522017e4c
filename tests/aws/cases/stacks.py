"""CloudFormation, CloudFront, EKS, and a VPC's connections."""

import json

from tests.aws.cases.case import but, cases_for, op, tag
from tests.aws.inventory import _both, _each
from tests.aws.world import FIXTURES, TABLE, document
from tests.support.aws import ACCOUNT


def template(parameters=("Title",), **resources):
    declared = {name: {"Type": "String", "NoEcho": name == "Password"} for name in parameters}
    topic = {"Type": "AWS::SNS::Topic", "Properties": {"TopicName": {"Ref": "Title"}}}
    return json.dumps({"Parameters": declared, "Resources": {"News": topic, **resources}})


def table(name="orders", **attributes):
    properties = {"TableName": name, **TABLE}
    return {"Type": "AWS::DynamoDB::Table", "Properties": properties, **attributes}


def stack(title="old", **resources):
    values = [{"ParameterKey": "Title", "ParameterValue": title}]
    return {"StackName": "shop", "TemplateBody": template(**resources), "Parameters": values}


JOBS = {"Type": "AWS::SQS::Queue", "Properties": {"QueueName": "jobs"}}
case = cases_for("cloudformation")
CREATE = op("CreateStack", **stack(), Tags=tag("old"))
THEIRS = op("UpdateStack", **stack("theirs"))
NEXT = {"StackName": "shop", "ChangeSetName": "next"}
PROPOSE = op("CreateChangeSet", **{**stack(Jobs=JOBS), **NEXT})
FIRST = but(PROPOSE, ChangeSetType="CREATE")
CASES = [
    case(op("UpdateStack", **stack("new", Jobs=JOBS), Tags=tag("new")), CREATE, drift=THEIRS),
    case(CREATE, drift=THEIRS),
    case(PROPOSE, CREATE),
    case(FIRST, note="new"),
]


def distribution(origin="old.example.com", **more):
    custom = {"HTTPPort": 80, "HTTPSPort": 443, "OriginProtocolPolicy": "https-only"}
    origins = [{"Id": "app", "DomainName": origin, "CustomOriginConfig": custom}]
    return {
        "CallerReference": "shop",
        "Comment": "shop",
        "Enabled": True,
        "Origins": {"Quantity": 1, "Items": origins},
        "DefaultCacheBehavior": {"TargetOriginId": "app", "ViewerProtocolPolicy": "allow-all"},
        **more,
    }


def control(description):
    settings = {"SigningProtocol": "sigv4", "SigningBehavior": "always", "Description": description}
    config = {"Name": "site", "OriginAccessControlOriginType": "s3", **settings}
    return {"OriginAccessControlConfig": config}


FIXTURES |= {
    "cdn": (
        "cloudfront CreateDistribution",
        {"DistributionConfig": distribution()},
        "Distribution.Id",
    ),
    "cdn_arn": ("cloudfront GetDistribution", {"Id": "$cdn"}, "Distribution.ARN"),
    "cdn_etag": ("cloudfront GetDistribution", {"Id": "$cdn"}, "ETag"),
    "oac": ("cloudfront CreateOriginAccessControl", control("old"), "OriginAccessControl.Id"),
}
case = cases_for("cloudfront")
MOVE = op(
    "UpdateDistribution",
    Id="$cdn",
    IfMatch="$cdn_etag",
    DistributionConfig=distribution("new.example.com"),
)
THEIR_ORIGIN = but(MOVE, DistributionConfig=distribution("theirs.example.com"))
CDN_TAG = op("TagResource", Resource="$cdn_arn", Tags={"Items": tag("ours")})
DESCRIBE = op("UpdateOriginAccessControl", Id="$oac", IfMatch="any", **control("new"))
CASES += [
    case(MOVE, drift=THEIR_ORIGIN),
    case(op("CreateDistribution", DistributionConfig=distribution())),
    case(
        op(
            "CreateDistributionWithTags",
            DistributionConfigWithTags={
                "DistributionConfig": distribution(),
                "Tags": {"Items": tag("ours")},
            },
        )
    ),
    case(CDN_TAG),
    case(op("UntagResource", Resource="$cdn_arn", TagKeys={"Items": ["team"]}), CDN_TAG),
    case(DESCRIBE, drift=but(DESCRIBE, **control("theirs"))),
    case(op("CreateOriginAccessControl", **control("new"))),
]

ROLE = f"arn:aws:iam::{ACCOUNT}:role/eks"
NODES = {"clusterName": "$eks", "nodegroupName": "web"}
FIXTURES |= {
    "eks": (
        "eks CreateCluster",
        {"name": "shop", "roleArn": ROLE, "version": "1.33", "resourcesVpcConfig": {}},
        "cluster.name",
    ),
    "eks_arn": ("eks DescribeCluster", {"name": "$eks"}, "cluster.arn"),
    "nodes": (
        "eks CreateNodegroup",
        {
            **NODES,
            "nodeRole": ROLE,
            "subnets": ["subnet-1"],
            "labels": {"tier": "old"},
            "scalingConfig": {"minSize": 2, "maxSize": 4, "desiredSize": 3},
        },
        "nodegroup.nodegroupName",
    ),
}
case = cases_for("eks")
RELABEL = op(
    "UpdateNodegroupConfig",
    clusterName="$eks",
    nodegroupName="$nodes",
    labels={"addOrUpdateLabels": {"tier": "new", "zone": "a"}},
    taints={"addOrUpdateTaints": [{"key": "spot", "value": "yes", "effect": "NO_SCHEDULE"}]},
)
LOGS = [
    {"types": ["api"], "enabled": True},
    {"types": ["audit", "authenticator", "controllerManager", "scheduler"], "enabled": False},
]
EKS_TAG = op("TagResource", resourceArn="$eks_arn", tags={"team": "ours"})
CASES += [
    case(op("CreateCluster", **FIXTURES["eks"][1])),
    case(op("UpdateClusterConfig", name="$eks", logging={"clusterLogging": LOGS})),
    case(EKS_TAG, drift=but(EKS_TAG, tags={"team": "theirs"})),
    case(op("UntagResource", resourceArn="$eks_arn", tagKeys=["team"]), EKS_TAG),
    case(op("CreateNodegroup", **FIXTURES["nodes"][1])),
    case(RELABEL, drift=but(RELABEL, labels={"addOrUpdateLabels": {"tier": "theirs"}})),
]

FIXTURES |= {
    "other_vpc": ("ec2 CreateVpc", {"CidrBlock": "10.1.0.0/16"}, "Vpc.VpcId"),
    "peering": (
        "ec2 CreateVpcPeeringConnection",
        {"VpcId": "$vpc", "PeerVpcId": "$other_vpc"},
        "VpcPeeringConnection.VpcPeeringConnectionId",
    ),
    "endpoint": (
        "ec2 CreateVpcEndpoint",
        {
            "VpcId": "$vpc",
            "VpcEndpointType": "Gateway",
            "ServiceName": "com.amazonaws.us-east-1.s3",
            "PolicyDocument": document(),
        },
        "VpcEndpoint.VpcEndpointId",
    ),
}
case = cases_for("ec2")
TAGGED = op("CreateTags", Resources=["$new"], Tags=tag("theirs"))
CASES += [
    case(op("CreateVpcPeeringConnection", **FIXTURES["peering"][1]), drift=TAGGED),
    case(
        op("CreateVpcEndpoint", **FIXTURES["endpoint"][1], RouteTableIds=["$routes"]), drift=TAGGED
    ),
    case(
        op(
            "ModifyVpcEndpoint",
            VpcEndpointId="$endpoint",
            AddRouteTableIds=["$routes"],
            PolicyDocument=document("s3:*"),
        )
    ),
]

NOT_A_CASE = {
    # They cannot be undone; test_stacks.py and test_edge_services.py have them.
    ("cloudformation", "DeleteStack"),
    ("cloudformation", "DeleteChangeSet"),
    ("cloudfront", "DeleteDistribution"),
    ("cloudfront", "DeleteOriginAccessControl"),
    ("eks", "DeleteCluster"),
    ("eks", "DeleteNodegroup"),
    ("eks", "UpdateClusterVersion"),
    ("eks", "UpdateNodegroupVersion"),
    ("ec2", "AcceptVpcPeeringConnection"),
    ("ec2", "DeleteVpcPeeringConnection"),
    ("ec2", "DeleteVpcEndpoints"),
    # It uses its change set up; test_stacks.py has it.
    ("cloudformation", "ExecuteChangeSet"),
    # moto does not implement it.
    ("cloudformation", "UpdateTerminationProtection"),
}
NO_SECOND_DRIFT = {"aws:cloudformation-change-set", "aws:cloudformation-empty-stack"}


def _stacks(get):
    return {
        "stacks": {
            each["StackName"]: [
                {name: each.get(name) for name in ("Parameters", "Tags")},
                each["StackStatus"] == "REVIEW_IN_PROGRESS"
                or get("GetTemplate", "TemplateBody", StackName=each["StackId"]),
                get(
                    "ListStackResources",
                    "StackResourceSummaries[].PhysicalResourceId",
                    StackName=each["StackId"],
                ),
            ]
            for each in get("DescribeStacks", "Stacks")
        },
        # moto lists those of every stack.
        "change sets": get(
            "ListChangeSets",
            "Summaries[?ExecutionStatus != 'EXECUTE_COMPLETE'].ChangeSetName",
            StackName="any",
        ),
    }


def _clusters(get):
    return {
        name: {
            "cluster": get(
                "DescribeCluster",
                "cluster.{a: version, b: tags, c: logging.clusterLogging[?enabled].types[]}",
                name=name,
            ),
            "groups": [
                get(
                    "DescribeNodegroup",
                    "nodegroup.{a: nodegroupName, b: scalingConfig, c: taints, d: labels}",
                    clusterName=name,
                    nodegroupName=group,
                )
                for group in get("ListNodegroups", "nodegroups", clusterName=name)
            ],
        }
        for name in get("ListClusters", "clusters")
    }


READERS = {
    "cloudformation": _stacks,
    "eks": _clusters,
    "cloudfront": _both(
        _each(
            "ListDistributions",
            "DistributionList.Items[].Id",
            "Id",
            "GetDistributionConfig DistributionConfig",
        ),
        _each(
            "ListDistributions", "DistributionList.Items[].ARN", "Resource", "ListTagsForResource"
        ),
        lambda get: get("ListOriginAccessControls", "OriginAccessControlList.Items || `[]`"),
    ),
    "ec2": lambda get: {
        "peerings": get(
            "DescribeVpcPeeringConnections",
            "VpcPeeringConnections[?Status.Code != 'deleted'].{a: Status.Code, b: Tags}",
        ),
        "endpoints": get(
            "DescribeVpcEndpoints",
            "VpcEndpoints[?State != 'deleted']"
            ".{a: ServiceName, b: RouteTableIds, c: PolicyDocument, d: Tags}",
        ),
    },
}
