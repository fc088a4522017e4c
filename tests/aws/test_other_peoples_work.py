"""Undoing a create destroys nothing that others have put in or on the thing since."""

import json
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from backout.compensations.aws.manifest import folded
from backout.model.errors import Conflict, FirmConflict
from backout.testing import plan_all, undo_all
from tests.aws.test_safety import as_variables, buckets, restricted_user
from tests.aws.world import FIXTURES, TAGS, code
from tests.support.isolation import eventually
from tests.support.tools import need

MADE = FIXTURES | {
    "object": ("s3 PutObject", {"Bucket": "$bucket", "Key": "a", "Body": "ours"}, ""),
}
WEBSITE = {"WebsiteConfiguration": {"IndexDocument": {"Suffix": "index.html"}}}
TAGGING = {"Tagging": {"TagSet": TAGS}}
METRIC = {"metricName": "n", "metricNamespace": "Shop", "metricValue": "1"}
KMS = {"Rules": [{"ApplyServerSideEncryptionByDefault": {"SSEAlgorithm": "aws:kms"}}]}
INDEX = {
    "IndexName": "by-id",
    "KeySchema": [{"AttributeName": "id", "KeyType": "HASH"}],
    "Projection": {"ProjectionType": "ALL"},
}
ADDED = [
    ("secret", "staged versions", "PutSecretValue", {"SecretString": "x", "VersionStages": ["N"]}),
    ("function", "versions", "PublishVersion", {}),
    ("function", "aliases", "CreateAlias", {"Name": "live", "FunctionVersion": "$latest"}),
    ("function", "URL", "CreateFunctionUrlConfig", {"AuthType": "NONE"}),
    ("function", "concurrency", "PutFunctionConcurrency", {"ReservedConcurrentExecutions": 1}),
    ("function", "invoke settings", "PutFunctionEventInvokeConfig", {"MaximumRetryAttempts": 1}),
    ("bucket", "website", "PutBucketWebsite", WEBSITE),
    ("bucket", "encryption", "PutBucketEncryption", {"ServerSideEncryptionConfiguration": KMS}),
    ("bucket", "ACL", "PutBucketAcl", {"ACL": "public-read"}),
    ("object", "tags", "PutObjectTagging", TAGGING),
    ("object", "ACL", "PutObjectAcl", {"ACL": "public-read"}),
    (
        "logs",
        "metric filters",
        "PutMetricFilter",
        {"filterName": "f", "filterPattern": "x", "metricTransformations": [METRIC]},
    ),
    ("parameter", "labels", "LabelParameterVersion", {"Labels": ["live"]}),
    ("user", "login profile", "CreateLoginProfile", {"Password": "long-enough"}),
    ("user", "SSH keys", "UploadSSHPublicKey", {"SSHPublicKeyBody": "ssh-rsa AAAA"}),
    ("profile", "tags", "TagInstanceProfile", {"Tags": TAGS}),
    ("table", "indexes", "UpdateTable", {"GlobalSecondaryIndexUpdates": [{"Create": INDEX}]}),
    (
        "table",
        "time to live",
        "UpdateTimeToLive",
        {"TimeToLiveSpecification": {"Enabled": True, "AttributeName": "until"}},
    ),
    (
        "table",
        "point-in-time recovery",
        "UpdateContinuousBackups",
        {"PointInTimeRecoverySpecification": {"PointInTimeRecoveryEnabled": True}},
    ),
    ("vpc", "address ranges", "AssociateVpcCidrBlock", {"CidrBlock": "10.1.0.0/16"}),
]
EACH_ADDED = pytest.mark.parametrize(
    ("thing", "name", "operation", "params"),
    [pytest.param(*each, id=each[2], marks=pytest.mark.slow) for each in ADDED],
)


def create(world, thing):
    call, params, _ = MADE[thing]
    world.names["latest"] = "$LATEST"
    [change] = world.record(call, **params)
    return change, call.split()[0], change.data["key"]


@EACH_ADDED
def test_what_someone_added_is_a_conflict_that_force_binds(world, thing, name, operation, params):
    change, service, key = create(world, thing)
    earlier = plan_all([change], world.context, force=True)
    world.outside(f"{service} {operation}", **key, **params)
    with pytest.raises(Conflict, match=f"someone changed its {name}"):
        world.undo()
    with pytest.raises(FirmConflict):
        undo_all([change], world.context, force=True, plan=earlier)
    assert name in world.plan(change, force=True).notes[0]
    world.undo(force=True)
    assert world.plan(change).done


@EACH_ADDED
def test_what_the_task_added_itself_is_no_conflict(world, thing, name, operation, params):
    change, service, key = create(world, thing)
    world.record(f"{service} {operation}", **key, **params)
    assert world.plan(change).notes == ()
    world.undo([change])
    assert world.plan(change).done


def test_what_an_earlier_task_added_under_the_same_name_is_someone_elses_now(world):
    change, _, key = create(world, "bucket")
    world.record("s3 PutBucketWebsite", **key, **WEBSITE)
    world.undo([change])
    change, _, _ = create(world, "bucket")
    world.outside("s3 PutBucketWebsite", **key, **WEBSITE)
    with pytest.raises(Conflict, match="website"):
        world.undo([change])
    assert world.outside("s3 GetBucketWebsite", **key)["IndexDocument"]


def test_an_upload_that_is_under_way_is_a_conflict(world):
    _, _, key = create(world, "bucket")
    world.outside("s3 CreateMultipartUpload", **key, Key="big")
    with pytest.raises(Conflict, match="unfinished uploads"):
        world.undo()
    assert world.outside("s3 ListMultipartUploads", **key)["Uploads"]


def test_a_derived_thing_that_someone_changed_is_not_called_replaced(world):
    bus = "arn:aws:events:us-east-1:123456789012:event-bus/default"
    world.record("events CreateArchive", ArchiveName="old", EventSourceArn=bus, RetentionDays=20)
    world.outside("events UpdateArchive", ArchiveName="old", RetentionDays=30)
    with pytest.raises(Conflict, match="someone changed RetentionDays"):
        world.undo()


def test_what_the_create_itself_set_is_no_conflict(world):
    call, params, _ = FIXTURES["function"]
    world.record(call, **params | {"Code": {"ZipFile": code("two")}, "Publish": True})
    world.record("s3 PutObject", Bucket="$bucket", Key="a", Tagging="a=b", ACL="public-read")
    world.undo()
    assert world.outside("lambda ListFunctions")["Functions"] == []
    assert world.outside("s3 ListObjectsV2", Bucket="logs")["KeyCount"] == 0


@pytest.mark.parametrize("bucket", ["$bucket", "$versioned"])
def test_a_tag_on_an_overwritten_object_is_a_conflict(world, bucket):
    about = {"Bucket": bucket, "Key": "a"}
    world.outside("s3 PutObject", **about, Body="old")
    world.record("s3 PutObject", **about, Body="new")
    world.outside("s3 PutObjectTagging", **about, **TAGGING)
    with pytest.raises(Conflict, match="its tags"):
        world.undo()
    assert world.outside("s3 GetObjectTagging", **about)["TagSet"] == TAGS


def test_a_tag_on_one_object_of_a_sync_is_a_conflict(world):
    for number in range(11):
        world.record("s3 PutObject", Bucket="$bucket", Key=str(number))
    world.outside("s3 PutObjectTagging", Bucket="logs", Key="3", **TAGGING)
    with pytest.raises(Conflict, match="s3://logs/3"):
        world.undo(folded(world.ledger, world.context))
    assert world.outside("s3 ListObjectsV2", Bucket="logs")["KeyCount"] == 11


def test_a_rule_in_a_vpcs_default_group_is_a_conflict_unless_it_is_the_tasks(world):
    vpc, _, key = create(world, "vpc")
    inside = [{"Name": "vpc-id", "Values": [key["VpcId"]]}]
    [group] = world.outside("ec2 DescribeSecurityGroups", Filters=inside)["SecurityGroups"]
    rule = {"GroupId": group["GroupId"], "IpProtocol": "tcp", "FromPort": 22, "ToPort": 22}
    world.record("ec2 AuthorizeSecurityGroupIngress", **rule, CidrIp="10.1.0.0/16")
    assert world.plan(vpc).notes == ()
    world.outside("ec2 AuthorizeSecurityGroupIngress", **rule, CidrIp="10.2.0.0/16")
    with pytest.raises(Conflict, match="default group"):
        world.undo()
    assert world.outside("ec2 DescribeVpcs", Filters=inside)["Vpcs"]


@pytest.mark.slow
def test_a_volume_that_would_be_terminated_with_the_instance_is_a_conflict(world):
    change, _, key = create(world, "instance")
    assert "whatever was written to its disks" in change.notes[0]
    disk = {**key, "VolumeId": "$volume", "Device": "/dev/sdf"}

    def attached_after_launch():
        world.outside("ec2 AttachVolume", **disk)
        [found] = world.outside("ec2 DescribeInstances")["Reservations"][0]["Instances"]
        if len({each["Ebs"]["AttachTime"] for each in found["BlockDeviceMappings"]}) == 2:
            return True
        world.outside("ec2 DetachVolume", **disk)
        return False

    eventually(attached_after_launch)
    assert world.plan(change).notes == ()
    doomed = [{"DeviceName": "/dev/sdf", "Ebs": {"DeleteOnTermination": True}}]
    world.outside("ec2 ModifyInstanceAttribute", **key, BlockDeviceMappings=doomed)
    with pytest.raises(Conflict, match="its disks"):
        world.undo()
    assert world.outside("ec2 DescribeVolumes", VolumeIds=["$volume"])["Volumes"]


def test_an_older_record_still_undoes_but_only_what_its_plan_showed(world):
    change, _, key = create(world, "bucket")
    del change.data["parts"]["_extras"]
    earlier = plan_all([change], world.context)
    world.outside("s3 PutBucketWebsite", **key, **WEBSITE)
    with pytest.raises(FirmConflict):
        undo_all([change], world.context, plan=earlier)
    assert world.plan(change).notes == ("These go with it, whoever set them: its website.",)
    undo_all([change], world.context, plan=plan_all([change], world.context))
    assert buckets(world) == []


def test_a_read_that_is_denied_is_said_in_the_plan_and_bound(world):
    [change] = world.record("iam CreateUser", UserName="new")
    earlier = plan_all([change], world.context)
    keys = restricted_user(world, ["sts:*", "iam:GetUser", "iam:List*", "iam:DeleteUser"])
    world.context = replace(world.context, env={**world.env, **as_variables(keys)})
    with world.moto.checking_credentials():
        with pytest.raises(FirmConflict):
            undo_all([change], world.context, plan=earlier)
        said = world.plan(change).notes
        undo_all([change], world.context, plan=plan_all([change], world.context))
    assert said == ("These could not be read, and go with it: its login profile.",)
    assert [each["UserName"] for each in world.outside("iam ListUsers")["Users"]] == ["deploy"]


def test_events_that_arrive_after_the_plan_are_not_deleted(world):
    change, _, key = create(world, "logs")
    stream = {**key, "logStreamName": "web"}
    event = {"timestamp": change.data["after"]["_born"], "message": "theirs"}
    for call, more in (("CreateLogStream", {}), ("PutLogEvents", {"logEvents": [event]})):
        earlier = plan_all([change], world.context)
        world.outside(f"logs {call}", **stream, **more)
        with pytest.raises(FirmConflict):
            undo_all([change], world.context, plan=earlier)
    assert world.outside("logs GetLogEvents", **stream)["events"]
    shown = plan_all([change], world.context)
    world.outside("logs PutLogEvents", **stream, logEvents=[event])
    undo_all([change], world.context, plan=shown)
    assert world.outside("logs DescribeLogGroups")["logGroups"] == []


@pytest.fixture
def agent(backout, world):
    return backout.using(need("aws2"), **world.moto.env)


@pytest.mark.slow
@pytest.mark.parametrize("then", ["", "--attributes DelaySeconds=1"])
def test_a_message_that_arrives_after_the_plan_is_not_deleted(agent, world, then):
    url = agent.sh("aws sqs create-queue --queue-name jobs --output text").stdout.strip()
    if then:
        agent.sh(f"aws sqs set-queue-attributes --queue-url {url} {then}")
    plan = agent.json("rollback", "all")
    assert not any(item["trouble"] for item in plan["items"])
    world.outside("sqs SendMessage", QueueUrl=url, MessageBody="order", DelaySeconds=0)
    done = agent("confirm", plan["rollback"], "--plan", plan["plan"], "--json", expect=1)
    assert json.loads(done.stdout)["items"][-1]["result"] == "failed"
    found = world.outside("sqs GetQueueAttributes", QueueUrl=url, AttributeNames=["All"])
    assert "1" in found["Attributes"].values()
    item = agent.rollback("all")["items"][-1]
    assert (item["result"], "contents go with it" in item["forecast"][-1]) == ("ok", True)


@pytest.mark.slow
def test_an_item_behind_a_conflict_has_no_command_that_destroys_the_value(agent, world):
    world.outside("ssm PutParameter", Name="/h", Value="first", Type="String")
    for value in ("one", "two"):
        agent.sh(f"aws ssm put-parameter --name /h --value {value} --type String --overwrite")
    world.outside("ssm PutParameter", Name="/h", Value="theirs", Overwrite=True)
    plan = agent.json("rollback", "all")
    assert [item["manual_command"] for item in plan["items"]] == [None, None]
    done = agent("confirm", plan["rollback"], "--plan", plan["plan"], "--json", expect=1)
    newer, older = json.loads(done.stdout)["items"]
    assert (older["result"], older["manual_command"]) == ("failed", None)
    assert "Kept a copy" in agent.using(Path(sys.executable).parents[1]).outside(
        newer["manual_command"]
    )
