"""What waits for a person before it runs."""

import pytest

from backout.compensations.aws.services import s3_objects
from backout.compensations.recorder import Call
from backout.compensations.registry import recorder_for
from backout.testing import scratch_context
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
    assert "database orders" in world.gate("rds DeleteDBInstance", DBInstanceIdentifier="$database")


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


def test_hurrying_the_deletion_of_a_secret_waits(world):
    call, hurry = "secretsmanager DeleteSecret", {"ForceDeleteWithoutRecovery": True}
    assert world.gate(call, SecretId="missing", **hurry) is None
    world.outside(call, SecretId="$secret")
    assert "secret db" in world.gate(call, SecretId="db", **hurry)


def test_deleting_a_version_of_a_function_waits(world):
    world.outside("lambda PublishVersion", FunctionName="$function")
    for about in ({"FunctionName": "resize", "Qualifier": "1"}, {"FunctionName": "resize:1"}):
        assert "function resize" in world.gate("lambda DeleteFunction", **about)


def test_a_colleagues_table_under_the_name_of_the_tasks_own_waits(world):
    world.record("dynamodb CreateTable", TableName="scratch", **TABLE)
    world.outside("dynamodb DeleteTable", TableName="scratch")
    world.outside("dynamodb CreateTable", TableName="scratch", **TABLE)
    assert "did not create" in world.gate("dynamodb DeleteTable", TableName="scratch")


@pytest.mark.parametrize(
    ("words", "waits"),
    [
        ("ec2 terminate-instances", True),
        ("s3 sync a s3://b --delete", True),
        ("ses send-email", True),
        ("s3 rm s3://b/a --dryrun", False),
        ("s3 mb s3://b", False),
    ],
)
def test_a_cli_that_cannot_load_the_plugin_waits_before_it_destroys(env, tmp_path, words, waits):
    wrapper = tmp_path / "aws"
    wrapper.write_text("#!/bin/sh\n")
    wrapper.chmod(0o755)
    call = Call(tool="aws", argv=[str(wrapper), *words.split()], folder=str(tmp_path))
    assert bool(recorder_for("aws").prepare(call, scratch_context(tmp_path, env)).gate) == waits
