"""What others' live things hold back, and what the task's own do not."""

import json
import sys
from dataclasses import replace

import pytest
from botocore.exceptions import ClientError

from backout.compensations.registry import compensation_for
from tests.aws.test_dns import CHANGE, alias, batch, record
from tests.aws.world import ALARM, FUNCTION, TABLE, code, trust
from tests.support.aws import ACCOUNT, REGION


def arn(service, name):
    return f"arn:aws:{service}:{REGION}:{ACCOUNT}:{name}"


def users(world, change, *selected):
    ids = frozenset(each.id for each in (change, *selected))
    context = replace(world.context, memo={}, selected=ids)
    return {user.id for user in compensation_for(change.kind).users(change, context)}


def variables(value):
    given = {"FunctionName": "$function", "Environment": {"Variables": {"IT": value}}}
    return "lambda UpdateFunctionConfiguration", given


QUEUE = "sqs CreateQueue", {"QueueName": "new"}
TOPIC = "sns CreateTopic", {"Name": "new"}
LAMBDA = (
    "lambda CreateFunction",
    {"FunctionName": "new", **FUNCTION, "Code": {"ZipFile": code("one")}},
)
REDRIVE = json.dumps({"deadLetterTargetArn": arn("sqs", "new"), "maxReceiveCount": 3})
MACHINE = {"name": "flow", "definition": "{}", "roleArn": f"arn:aws:iam::{ACCOUNT}:role/new"}
USES = {
    "target": (
        LAMBDA,
        (
            "events PutTargets",
            {"Rule": "$rule", "Targets": [{"Id": "1", "Arn": arn("lambda", "function:new")}]},
        ),
    ),
    "secret": (
        ("secretsmanager CreateSecret", {"Name": "new", "SecretString": "x"}),
        variables("new"),
    ),
    "table": (("dynamodb CreateTable", {"TableName": "new", **TABLE}), variables("new")),
    "action": (
        TOPIC,
        (
            "cloudwatch PutMetricAlarm",
            {"AlarmName": "a", **ALARM, "Threshold": 1, "OKActions": [arn("sns", "new")]},
        ),
    ),
    "redrive": (
        QUEUE,
        (
            "sqs SetQueueAttributes",
            {"QueueUrl": "$queue", "Attributes": {"RedrivePolicy": REDRIVE}},
        ),
    ),
    "subscription": (
        QUEUE,
        ("sns Subscribe", {"TopicArn": "$topic", "Protocol": "sqs", "Endpoint": arn("sqs", "new")}),
    ),
    "mapping": (
        QUEUE,
        (
            "lambda CreateEventSourceMapping",
            {"FunctionName": "$function", "EventSourceArn": arn("sqs", "new")},
        ),
    ),
    "machine": (
        ("iam CreateRole", {"RoleName": "new", "AssumeRolePolicyDocument": trust("states")}),
        ("stepfunctions CreateStateMachine", MACHINE),
    ),
}


@pytest.mark.parametrize(("make", "use"), USES.values(), ids=USES)
def test_a_user_is_found_under_the_id_of_the_change_that_made_it_one(world, make, use):
    [made] = world.record(make[0], **make[1])
    world.fill(use[1])
    assert users(world, made) == set()
    [change] = world.record(use[0], **use[1])
    assert users(world, made) == users(world, made, change) == {change.id}


def balancer(world):
    [made] = world.record("elbv2 CreateLoadBalancer", Name="new", Subnets=["$subnet"])
    return made, made.data["after"]["_dns"]


def test_a_record_holds_a_balancer_until_it_is_seen_to_point_elsewhere(world, monkeypatch):
    made, host = balancer(world)
    [moved] = world.record(CHANGE, **batch(UPSERT=[record("www", host, kind="CNAME")]))
    assert not set(moved.ties.uses) & set(made.ties.names)
    assert users(world, made, moved) == {moved.id}
    world.outside(CHANGE, **batch(UPSERT=[record("www", "old.example.org", kind="CNAME")]))
    assert users(world, made, moved) == set()

    def denied(_account, operation, _path, **_params):
        raise ClientError({"Error": {"Code": "AccessDenied"}}, operation)

    monkeypatch.setattr("backout.compensations.aws.account.Account.each", denied)
    assert users(world, made, moved) == {moved.id}


def test_a_colleagues_alias_and_origin_use_a_balancer(world):
    made, host = balancer(world)
    world.outside(CHANGE, **batch(CREATE=[alias("shop", f"dualstack.{host}.")]))
    origin = {"Id": "a", "DomainName": host, "S3OriginConfig": {"OriginAccessIdentity": ""}}
    config = {
        "CallerReference": "one",
        "Comment": "",
        "Enabled": True,
        "Origins": {"Quantity": 1, "Items": [origin]},
        "DefaultCacheBehavior": {"TargetOriginId": "a", "ViewerProtocolPolicy": "allow-all"},
    }
    world.outside("cloudfront CreateDistribution", DistributionConfig=config)
    kinds = {each.split(":")[1] for each in users(world, made)}
    assert kinds == {"route53-record", "cloudfront-distribution"}


def test_a_manual_change_is_part_of_its_subject_and_only_uses_the_rest(world):
    [source], [target] = (world.record("s3 CreateBucket", Bucket=name) for name in ("one", "two"))
    [acl] = world.record("s3 PutBucketAcl", Bucket="one", ACL="public-read")
    group = "uri=http://acs.amazonaws.com/groups/s3/LogDelivery"
    world.record("s3 PutBucketAcl", Bucket="two", GrantWrite=group, GrantReadACP=group)
    status = {"LoggingEnabled": {"TargetBucket": "two", "TargetPrefix": ""}}
    [logging] = world.record("s3 PutBucketLogging", Bucket="one", BucketLoggingStatus=status)
    assert source.id in acl.ties.part_of and source.id in logging.ties.part_of
    assert not {target.id, *target.ties.names} & set(logging.ties.part_of)
    assert set(target.ties.names) & set(logging.ties.uses)


OWN = f"""
import boto3
s3, sns, functions, dns = map(boto3.client, ["s3", "sns", "lambda", "route53"])
s3.create_bucket(Bucket="open")
s3.put_bucket_acl(Bucket="open", ACL="public-read")
zone = dns.create_hosted_zone(Name="example.com", CallerReference="one")["HostedZone"]["Id"]
[made] = boto3.client("elbv2").create_load_balancer(Name="web", Subnets=["SUBNET"])["LoadBalancers"]
dns.change_resource_record_sets(**{batch("ZONE", CREATE=[alias("www", "HOST")])})
topic = sns.create_topic(Name="loop")["TopicArn"]
function = functions.create_function(
    **{LAMBDA[1]}, Environment=dict(Variables=dict(TOPIC=topic, BUCKET="open"))
)
sns.subscribe(TopicArn=topic, Protocol="lambda", Endpoint=function["FunctionArn"])
"""


@pytest.mark.slow
def test_the_tasks_own_users_and_manual_changes_hold_nothing(backout, world):
    script = OWN.replace("'ZONE'", "zone").replace("'HOST'", 'made["DNSName"]')
    for word, name in (("SUBNET", "$subnet"), ("$role_arn", "$role_arn")):
        script = script.replace(word, world.fill(name))
    agent = backout.using(**world.moto.env)
    agent("run", "--", sys.executable, "-c", script)
    world.publish_code("lambda CreateFunction")

    report = agent.rollback("all", expect=None)

    undoable = [item for item in report["items"] if item["reversibility"] != "manual"]
    assert [item["result"] for item in undoable] == ["ok"] * 6, report
    assert "open" not in [each["Name"] for each in world.outside("s3 ListBuckets")["Buckets"]]
    assert world.outside("elbv2 DescribeLoadBalancers")["LoadBalancers"] == []
