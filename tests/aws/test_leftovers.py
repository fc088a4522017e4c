"""What an undo must not leave unsaid, and settings that destroy later."""

import json
import time

import pytest

from backout.model.change import Change, Ties
from backout.model.errors import Conflict
from backout.planning.remaining import remaining
from tests.aws.world import FIXTURES, INSTANCE, document
from tests.support.tools import need

OBJECT = {"Bucket": "$bucket", "Key": "k"}


def versions(world):
    found = world.outside("s3 ListObjectVersions", Bucket="logs")
    return [each["Size"] for each in found.get("Versions", [])], found.get("DeleteMarkers", [])


@pytest.mark.parametrize("original", [None, "old"])
@pytest.mark.parametrize("later", [None, "PutObject", "DeleteObject"])
def test_an_object_from_before_versioning_leaves_no_version(world, original, later):
    if original:
        world.outside("s3 PutObject", **OBJECT, Body=original)
    world.record("s3 PutObject", **OBJECT, Body="the task's")
    world.fill("$versioned")
    if later:
        world.record(f"s3 {later}", **OBJECT)
    world.undo()
    assert versions(world) == ([3] if original else [], [])


def test_someone_elses_null_version_stays(world):
    world.record("s3 PutObject", **OBJECT, Body="a")
    world.outside("s3 PutObject", **OBJECT, Body="theirs")
    world.fill("$versioned")
    world.record("s3 PutObject", **OBJECT, Body="ab")
    with pytest.raises(Conflict):
        world.undo()
    assert versions(world) == ([6], [])


def test_a_whole_rollback_removes_a_bucket_that_was_versioned_half_way(world):
    world.record("s3 CreateBucket", Bucket="logs")
    world.names["bucket"] = "logs"
    world.record("s3 PutObject", **OBJECT, Body="a")
    world.record("s3 CopyObject", Bucket="logs", Key="copy", CopySource="logs/k")
    world.record(FIXTURES["versioned"][0], **FIXTURES["versioned"][1])
    world.record("s3 PutObject", **OBJECT, Body="b")
    world.undo()
    assert world.outside("s3 ListBuckets")["Buckets"] == []


def left_behind(world):
    [made], redo = world.ledger, world.undo()
    changes = [Change(**made.model_dump(exclude={"data"}), item="1.1", state="undone")] + [
        Change(**each.model_dump(exclude={"data"}), item=f"2.{number}", undoes="1.1")
        for number, each in enumerate(redo, 1)
    ]
    [left] = remaining(changes, [], lambda _: Ties()).changes
    assert left.why == "left behind"
    return left.label, redo


def test_a_final_snapshot_is_left_behind(world):
    world.record(FIXTURES["database"][0], **FIXTURES["database"][1])
    label, _ = left_behind(world)
    [kept] = world.outside("rds DescribeDBSnapshots", SnapshotType="manual")["DBSnapshots"]
    assert label == f"left final snapshot {kept['DBSnapshotIdentifier']}"


def disks(*devices):
    ebs = {"VolumeSize": 8, "DeleteOnTermination": False}
    return {**INSTANCE, "BlockDeviceMappings": [{"DeviceName": d, "Ebs": ebs} for d in devices]}


def volumes(world):
    return {
        each["VolumeId"]: each["State"] for each in world.outside("ec2 DescribeVolumes")["Volumes"]
    }


def test_the_volumes_of_a_launch_go_after_their_instance_and_never_without_it(backout, world):
    agent, theirs = backout.using(need("aws2"), **world.moto.env), world.fill("$volume")
    launch = json.dumps(disks("/dev/sda1", "/dev/sdb"))
    agent("run", "--", "aws", "ec2", "run-instances", "--cli-input-json", launch)
    *made, instance = agent.changes()
    assert len(made) == 2 and "created instance" in instance["label"]
    launched = volumes(world)

    agent.rollback("--item", made[0]["item"], expect=1)
    assert volumes(world) == launched

    report = agent.rollback("all")
    assert volumes(world) == {theirs: "available"}
    assert not report["remaining"]["changes"]
    assert "ec2 DetachVolume" not in world.moto.written


def test_a_volume_that_showed_too_late_to_be_recorded_is_left_behind(world):
    world.record("ec2 RunInstances", **disks("/dev/sda1"))
    del world.ledger[0]
    label, _ = left_behind(world)
    assert [label] == [f"left volume {each}" for each in volumes(world)]


LOGS = {"logGroupName": "/aws/lambda/resize"}


def log(world, seconds_from_now):
    stream = {**LOGS, "logStreamName": f"at{seconds_from_now}"}
    event = {"timestamp": int((time.time() + seconds_from_now) * 1000), "message": "ran"}
    world.outside("logs CreateLogStream", **stream)
    world.outside("logs PutLogEvents", **stream, logEvents=[event])


@pytest.mark.parametrize("others_at", [None, -600, 600])
def test_the_log_group_of_an_invoke_goes_unless_it_holds_other_calls(world, others_at):
    world.record(FIXTURES["function"][0], **FIXTURES["function"][1])
    for _ in range(2):
        world.record("lambda Invoke", FunctionName="resize")
    log(world, 0)
    if others_at:
        log(world, others_at)
        with pytest.raises(Conflict, match="when the task was not calling"):
            world.undo()
        assert world.outside("logs FilterLogEvents", **LOGS)["events"]
    redo = world.undo(force=bool(others_at))
    assert world.outside("logs DescribeLogGroups")["logGroups"] == []
    assert [each.effect for each in redo] == ["delete"] * 2


@pytest.mark.parametrize("earlier", ["function", "log group"])
def test_an_invoke_claims_no_log_group_if_either_was_there_before(world, earlier):
    if earlier == "function":
        world.fill("$function")
    else:
        world.outside("logs CreateLogGroup", **LOGS)
        world.record(FIXTURES["function"][0], **FIXTURES["function"][1])
    world.record("lambda Invoke", FunctionName="resize")
    world.undo()
    assert world.outside("logs DescribeLogGroups")["logGroups"]


def test_a_functions_logs_are_left_behind_and_it_can_be_redone(world):
    world.record(FIXTURES["function"][0], **FIXTURES["function"][1])
    world.outside("logs CreateLogGroup", logGroupName="/aws/lambda/resize")
    label, redo = left_behind(world)
    assert label == "left log group /aws/lambda/resize"
    world.undo(redo)
    assert world.outside("lambda ListFunctions")["Functions"]
    assert world.outside("logs DescribeLogGroups")["logGroups"]


def test_only_a_sooner_expiration_of_existing_objects_waits(world):
    def rules(prefix="", **action):
        rule = {"ID": "r", "Status": "Enabled", "Filter": {"Prefix": prefix}, **action}
        return {"Bucket": "$bucket", "LifecycleConfiguration": {"Rules": [rule]}}

    call = "s3 PutBucketLifecycleConfiguration"
    world.outside("s3 PutObject", **OBJECT)
    for harmless in (
        rules("other/", Expiration={"Days": 1}),
        rules(AbortIncompleteMultipartUpload={"DaysAfterInitiation": 1}),
        rules(Transitions=[{"Days": 30, "StorageClass": "GLACIER"}]),
        rules(NoncurrentVersionExpiration={"NoncurrentDays": 1}),
    ):
        assert world.gate(call, **harmless) is None
    assert "s3://logs/, at 30 days" in world.gate(call, **rules(Expiration={"Days": 30}))
    [change] = world.record(call, **rules(Expiration={"Days": 30}))
    assert change.reversibility == "lossy" and "stays lost" in change.notes[0]
    assert world.gate(call, **rules("k", Expiration={"Days": 60})) is None
    assert world.gate(call, **rules(Expiration={"Days": 7}))


def test_time_to_live_waits_once_the_table_has_items(world):
    call = "dynamodb UpdateTimeToLive"
    ttl = {
        "TableName": "$table",
        "TimeToLiveSpecification": {"Enabled": True, "AttributeName": "t"},
    }
    assert world.gate(call, **ttl) is None
    world.outside("dynamodb PutItem", TableName="orders", Item={"id": {"S": "1"}})
    assert "table orders, and so destroys every item" in world.gate(call, **ttl)
    [change] = world.record(call, **ttl)
    assert change.reversibility == "manual" and "stays lost" in change.notes[0]


def test_a_key_policy_waits_only_without_the_lockout_check(world):
    put = {"KeyId": "$kms_key", "PolicyName": "default", "Policy": document(Principal="*")}
    assert world.gate("kms PutKeyPolicy", **put) is None
    assert "locks" in world.gate("kms PutKeyPolicy", **put, BypassPolicyLockoutSafetyCheck=True)


def test_a_topic_goes_with_the_tasks_email_subscription_but_not_with_anothers(world):
    [topic] = world.record("sns CreateTopic", Name="t")
    email = {**topic.data["key"], "Protocol": "email"}
    world.record("sns Subscribe", **email, Endpoint="a@example.com")
    theirs = world.outside("sns Subscribe", **email, Endpoint="b@example.com")["SubscriptionArn"]
    with pytest.raises(Conflict, match=r"\(email b@example.com\)"):
        world.undo()
    world.outside("sns Unsubscribe", SubscriptionArn=theirs)
    world.undo()
    assert world.outside("sns ListTopics")["Topics"] == []
