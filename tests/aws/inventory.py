"""What an account holds, read without Backout, less the ids and times that AWS assigns."""

import json
import re
from functools import reduce
from operator import or_

import jmespath
from botocore import xform_name
from botocore.exceptions import ClientError

_ASSIGNED = re.compile(
    r"Date|Time$|Timestamp|edAt$|LastModified|(Role|User|Group|Policy|Profile|Revision|KeyPair)Id$"
    r"|ResponseMetadata|^ARN$|^Version(Id)?$|SubscriptionArn|Fingerprint|^State(Reason|Updated)"
)
_IDS = re.compile(r"\b(vpc|subnet|sg|igw|rtb|rtbassoc|nat|eipalloc|eipassoc|eni)-[0-9a-f]{8,17}\b")


def inventory(moto, *services):
    from tests.aws.cases import gathered  # Their readers are built from this file's helpers.

    def read(service):
        tables = [table for table in (_READERS, *gathered("READERS")) if service in table]
        first, *more = (_settled(t[service](_Reader(moto.client(service)))) for t in tables)
        return [first, *more] if more and service != "ec2" else reduce(or_, more, first)

    return {service: read(service) for service in services}


class _Reader:
    def __init__(self, client):
        self.client = client

    def __call__(self, operation, path="@", /, **params):
        try:
            return jmespath.search(path, getattr(self.client, xform_name(operation))(**params))
        except ClientError as error:
            assert re.search("NotFound|NoSuch", error.response["Error"]["Code"]), error
            return None


def _settled(value):
    """In a form that compares equal: lists sorted, documents parsed, and empty values dropped."""
    if isinstance(value, dict):
        inner = {n: _settled(v) for n, v in value.items() if not _ASSIGNED.search(n)}
        return {name: each for name, each in inner.items() if each not in (None, "", [], {})}
    if isinstance(value, list):
        return sorted(
            map(_settled, value), key=lambda each: json.dumps(each, default=str, sort_keys=True)
        )
    if isinstance(value, str):
        return _settled(json.loads(value)) if value.startswith("{") else _IDS.sub(r"\1", value)
    return value


def _ec2(get):
    instances = get(
        "DescribeInstances", "Reservations[].Instances[] | [?State.Name != 'terminated']"
    )
    return {
        "instances": [
            {
                **{n: each.get(n) for n in ("InstanceId", "InstanceType", "State", "Tags")},
                "protected": get(
                    "DescribeInstanceAttribute",
                    "DisableApiTermination.Value",
                    InstanceId=each["InstanceId"],
                    Attribute="disableApiTermination",
                ),
            }
            for each in instances
        ],
        "vpcs": [
            [
                cidr,
                tags,
                get(
                    "DescribeVpcAttribute",
                    "EnableDnsHostnames",
                    VpcId=vpc,
                    Attribute="enableDnsHostnames",
                ),
            ]
            for vpc, cidr, tags in get("DescribeVpcs", "Vpcs[].[VpcId, CidrBlock, Tags || `[]`]")
        ],
        "subnets": get(
            "DescribeSubnets",
            "Subnets[?!DefaultForAz].{a: CidrBlock, b: AvailabilityZone,"
            " c: MapPublicIpOnLaunch, d: Tags}",
        ),
        "groups": get("DescribeSecurityGroups", "SecurityGroups[?GroupName != 'default']"),
        "gateways": get("DescribeInternetGateways", "InternetGateways"),
        "nat": get(
            "DescribeNatGateways", "NatGateways[?State != 'deleted'].{a: SubnetId, b: Tags}"
        ),
        "routes": get("DescribeRouteTables", "RouteTables[?!(Associations[?Main])]"),
        "volumes": get(
            "DescribeVolumes", "Volumes[].{a: VolumeId, b: Attachments[].Device, c: Tags}"
        ),
        "addresses": get(
            "DescribeAddresses", "Addresses[].{a: PublicIp, b: NetworkInterfaceId, c: Tags}"
        ),
        "keys": get("DescribeKeyPairs", "KeyPairs[].KeyName"),
        "snapshot tags": get("DescribeTags", "Tags[?ResourceType == 'snapshot']"),
    }


def _s3(get):
    def objects(bucket):
        for name in get("ListObjectsV2", "Contents[].Key", Bucket=bucket) or ():
            found = get("GetObject", Bucket=bucket, Key=name)
            yield (
                name,
                {
                    "body": repr(found["Body"].read()),
                    **{n: found.get(n) for n in ("ContentType", "Metadata", "CacheControl")},
                    "tags": get("GetObjectTagging", "TagSet", Bucket=bucket, Key=name),
                    "acl": get("GetObjectAcl", "Grants[].Permission", Bucket=bucket, Key=name),
                },
            )

    settings = ("BucketPolicy", "BucketTagging", "BucketCors", "PublicAccessBlock")
    return {
        bucket: {
            **{name: get(f"Get{name}", Bucket=bucket) for name in settings},
            "lifecycle": get("GetBucketLifecycleConfiguration", "Rules", Bucket=bucket),
            "versioned": get("GetBucketVersioning", "Status == 'Enabled'", Bucket=bucket),
            "objects": dict(objects(bucket)),
        }
        for bucket in get("ListBuckets", "Buckets[].Name")
    }


def _iam(get):
    def entities(kind):
        for each in get(f"List{kind}s", f"{kind}s"):
            named = {f"{kind}Name": each[f"{kind}Name"]}
            yield {
                **get(f"Get{kind}", **named),
                "attached": get(f"ListAttached{kind}Policies", "AttachedPolicies", **named),
                "inline": {
                    name: get(f"Get{kind}Policy", "PolicyDocument", PolicyName=name, **named)
                    for name in get(f"List{kind}Policies", "PolicyNames", **named)
                },
                "keys": kind == "User" and get("ListAccessKeys", "AccessKeyMetadata", **named),
            }

    return {
        **{kind: list(entities(kind)) for kind in ("Role", "User", "Group")},
        "profiles": get("ListInstanceProfiles", "InstanceProfiles[].{a: Arn, b: Roles[].RoleName}"),
        "policies": {
            arn: {
                "tags": get("ListPolicyTags", "Tags", PolicyArn=arn),
                "versions": [
                    get("GetPolicyVersion", PolicyArn=arn, VersionId=version)
                    for version in get("ListPolicyVersions", "Versions[].VersionId", PolicyArn=arn)
                ],
            }
            for arn in get("ListPolicies", "Policies[].Arn", Scope="Local")
        },
    }


def _each(listing, path, parameter, *readers, **fixed):
    """For services where a thing is what a few calls say about it."""

    def read(get):
        return {
            name: [get(*reader.split(" ", 1), **{parameter: name}) for reader in readers]
            for name in get(listing, path, **fixed) or ()
        }

    return read


def _both(*readers):
    return lambda get: [reader(get) for reader in readers]


_READERS = {
    "ec2": _ec2,
    "s3": _s3,
    "iam": _iam,
    "sqs": lambda get: {
        url: [
            get("GetQueueAttributes", QueueUrl=url, AttributeNames=["All"]),
            get("ListQueueTags", QueueUrl=url),
        ]
        for url in get("ListQueues", "QueueUrls") or ()
    },
    "sns": _both(
        _each(
            "ListTopics",
            "Topics[].TopicArn",
            "TopicArn",
            "GetTopicAttributes Attributes.[TopicArn, DisplayName, Policy]",
        ),
        _each("ListTopics", "Topics[].TopicArn", "ResourceArn", "ListTagsForResource"),
        lambda get: [
            get(
                "GetSubscriptionAttributes",
                "Attributes.[Endpoint, RawMessageDelivery == 'true']",
                SubscriptionArn=arn,
            )
            for arn in get("ListSubscriptions", "Subscriptions[].SubscriptionArn")
        ],
    ),
    "dynamodb": lambda get: {
        name: [
            get(
                "DescribeTable",
                "Table.[TableName, DeletionProtectionEnabled,"
                " ProvisionedThroughput.ReadCapacityUnits]",
                TableName=name,
            ),
            get(
                "ListTagsOfResource",
                ResourceArn=get("DescribeTable", "Table.TableArn", TableName=name),
            ),
            get("Scan", "Items", TableName=name),
            get(
                "GetResourcePolicy",
                "Policy",
                ResourceArn=get("DescribeTable", "Table.TableArn", TableName=name),
            ),
        ]
        for name in get("ListTables", "TableNames")
    },
    "lambda": _each(
        "ListFunctions",
        "Functions[].FunctionName",
        "FunctionName",
        "GetFunction [Tags,"
        " Configuration.[CodeSha256, Timeout, Environment.Variables || `{}`, Role]]",
        "GetPolicy",
    ),
    "ssm": lambda get: {
        name: [
            get("GetParameter", "Parameter", Name=name, WithDecryption=True),
            get("ListTagsForResource", ResourceType="Parameter", ResourceId=name),
        ]
        for name in get("DescribeParameters", "Parameters[].Name")
    },
    "secretsmanager": _each(
        "ListSecrets",
        "SecretList[?!DeletedDate].Name",
        "SecretId",
        "GetSecretValue SecretString",
        "DescribeSecret {a: Description, b: Tags}",
        "GetResourcePolicy ResourcePolicy",
    ),
    "logs": _both(
        lambda get: get("DescribeLogGroups", "logGroups[].[logGroupName, retentionInDays]"),
        _each("DescribeLogGroups", "logGroups[].logGroupName", "logGroupName", "ListTagsLogGroup"),
    ),
    "cloudwatch": _both(
        lambda get: get(
            "DescribeAlarms",
            "[MetricAlarms, CompositeAlarms][].[AlarmName, Threshold, AlarmRule, ActionsEnabled]",
            AlarmTypes=["MetricAlarm", "CompositeAlarm"],
        ),
        _each("DescribeAlarms", "MetricAlarms[].AlarmArn", "ResourceARN", "ListTagsForResource"),
    ),
    "ecr": _both(
        lambda get: get("DescribeRepositories"),
        _each(
            "DescribeRepositories",
            "repositories[].repositoryName",
            "repositoryName",
            "GetRepositoryPolicy policyText",
            "GetLifecyclePolicy lifecyclePolicyText",
        ),
        _each(
            "DescribeRepositories",
            "repositories[].repositoryArn",
            "resourceArn",
            "ListTagsForResource",
        ),
    ),
    "events": _both(
        lambda get: get("ListRules"),
        _each("ListRules", "Rules[].Name", "Rule", "ListTargetsByRule"),
        _each("ListRules", "Rules[].Arn", "ResourceARN", "ListTagsForResource"),
    ),
    "kinesis": lambda get: get("ListStreams", "StreamNames"),
    "stepfunctions": _each(
        "ListStateMachines",
        "stateMachines[].stateMachineArn",
        "stateMachineArn",
        "DescribeStateMachine definition",
    ),
}
