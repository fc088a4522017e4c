"""What waits for a person before it runs."""

import pytest

from backout.compensations.aws.services import s3_objects
from tests.aws.world import TABLE

MAIL = {
    "Source": "a@example.com",
    "Destination": {"ToAddresses": ["b@example.com"]},
    "Message": {"Subject": {"Data": "hi"}, "Body": {"Text": {"Data": "private words"}}},
}


@pytest.mark.parametrize(
    ("call", "params"),
    [
        ("ec2 TerminateInstances", {"InstanceIds": ["$instance"]}),
        ("ec2 DeleteVolume", {"VolumeId": "$volume"}),
        ("dynamodb DeleteTable", {"TableName": "$table"}),
        ("iam DeleteAccessKey", {"UserName": "$user", "AccessKeyId": "$key"}),
        ("kinesis DeleteStream", {"StreamName": "$stream"}),
        ("sqs PurgeQueue", {"QueueUrl": "$queue"}),
    ],
)
def test_destroying_what_the_task_did_not_create_waits_and_is_irreversible(world, call, params):
    assert "this task did not create" in world.gate(call, **params)
    assert [change.reversibility for change in world.record(call, **params)] == ["irreversible"]


def test_deleting_a_database_waits(world):
    assert world.gate("rds DeleteDBInstance", DBInstanceIdentifier="orders")


def test_deleting_what_the_task_created_does_not_wait(world):
    world.record("dynamodb CreateTable", TableName="scratch", **TABLE)
    world.record("kinesis CreateStream", StreamName="scratch", ShardCount=1)
    assert world.gate("dynamodb DeleteTable", TableName="scratch") is None
    assert world.gate("kinesis DeleteStream", StreamName="scratch") is None


def test_a_queue_waits_only_while_it_holds_messages(world):
    assert world.gate("sqs DeleteQueue", QueueUrl="$queue") is None
    world.outside("sqs SendMessage", QueueUrl="$queue", MessageBody="work")
    assert "every message in it" in world.gate("sqs DeleteQueue", QueueUrl="$queue")


def test_mail_waits_and_its_words_stay_out_of_history(world):
    world.outside("ses VerifyEmailIdentity", EmailAddress="a@example.com")
    assert "mail" in world.gate("ses SendEmail", **MAIL)
    [change] = world.record("ses SendEmail", **MAIL)
    assert change.reversibility == "irreversible"
    assert "private words" not in change.model_dump_json()


def test_deleting_a_version_waits(world):
    version = world.outside("s3 PutObject", Bucket="$versioned", Key="a")["VersionId"]
    about = {"Bucket": "logs", "Key": "a", "VersionId": version}
    assert "object version" in world.gate("s3 DeleteObject", **about)
    assert [each.reversibility for each in world.record("s3 DeleteObject", **about)] == [
        "irreversible"
    ]


def test_overwriting_an_object_too_large_to_copy_waits(world, monkeypatch):
    monkeypatch.setattr(s3_objects, "LARGEST_COPY", 2)
    about = {"Bucket": "$bucket", "Key": "a", "Body": "large"}
    world.outside("s3 PutObject", **about)
    assert "too large" in world.gate("s3 PutObject", **about)
    [change] = world.record("s3 PutObject", **{**about, "Body": "other"})
    assert change.reversibility == "irreversible"
    world.fill("$versioned")
    assert world.gate("s3 PutObject", **about) is None


def test_replacing_code_that_cannot_be_downloaded_waits(world):
    world.fill("$function")
    bucket = "awslambda-us-east-1-tasks"
    for each in world.outside("s3 ListObjectsV2", Bucket=bucket)["Contents"]:
        world.outside("s3 DeleteObject", Bucket=bucket, Key=each["Key"])
    assert "could not be downloaded" in world.gate("lambda DeleteFunction", FunctionName="resize")
