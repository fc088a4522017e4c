"""Credentials, failures, manual commands and secrets."""

import json
import threading
import urllib.request
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from backout.compensations.aws import compensation
from backout.compensations.aws.manifest import folded
from backout.compensations.registry import compensation_for
from backout.compensations.shared.by_hand import finishing_command
from backout.compensations.shared.waiting import Wait
from backout.model.change import Described
from backout.model.errors import (
    BackoutError,
    BadInput,
    Conflict,
    DependencyError,
    TargetUnavailable,
)
from backout.testing import undo_all
from tests.aws.cases import CASES
from tests.aws.inventory import inventory
from tests.aws.scenario import CallScenario
from tests.aws.world import INSTANCE, document
from tests.support.aws import ACCOUNT, KEY, SECRET
from tests.support.tools import need

OTHER = "222222222222"


def approver(world, **variables):
    """A context with the worker's own environment, and whatever an approver adds."""
    bare = {name: value for name, value in world.env.items() if not name.startswith("AWS_")}
    return replace(world.context, env={**bare, **variables})


def as_variables(keys):
    names = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
    return dict(zip(names, keys, strict=False))


def buckets(world):
    return [each["Name"] for each in world.outside("s3 ListBuckets")["Buckets"]]


def test_without_credentials_nothing_is_tried_and_with_them_the_pinned_endpoint_is_used(world):
    world.record("s3 CreateBucket", Bucket="logs")
    with pytest.raises(TargetUnavailable, match=r"^missing credentials") as caught:
        undo_all(world.ledger, approver(world))
    assert ACCOUNT in caught.value.login_command
    assert buckets(world) == ["logs"]
    undo_all(world.ledger, approver(world, **as_variables((KEY, SECRET))))
    assert buckets(world) == []


def test_rejected_credentials_are_missing_credentials(world):
    world.record("s3 CreateBucket", Bucket="logs")
    with world.moto.checking_credentials(), pytest.raises(TargetUnavailable) as caught:
        world.undo()
    assert str(caught.value).startswith("missing credentials")
    assert "InvalidClientTokenId" in str(caught.value)


def test_another_account_is_named(world):
    world.record("s3 CreateBucket", Bucket="logs")
    elsewhere = approver(world, **as_variables(world.moto.keys_of(OTHER)))
    with pytest.raises(TargetUnavailable, match=f"account {ACCOUNT}, but .* account {OTHER}"):
        undo_all(world.ledger, elsewhere)
    assert buckets(world) == ["logs"]


def test_each_change_is_undone_with_its_own_profile(world):
    Path(world.env["AWS_CONFIG_FILE"]).write_text(
        f"[profile one]\naws_access_key_id = {KEY}\naws_secret_access_key = {SECRET}\n"
        f"[profile two]\nsource_profile = one\nrole_arn = arn:aws:iam::{OTHER}:role/admin\n"
    )
    for profile in ("one", "two"):
        world.record("iam CreateUser", "whole", {"profile": profile}, UserName="same")
    assert [each.target.identity["account"] for each in world.ledger] == [ACCOUNT, OTHER]
    assert world.ledger[0].id != world.ledger[1].id
    theirs = world.moto.client("iam", world.moto.keys_of(OTHER))
    assert len(theirs.list_users()["Users"]) == 1
    undo_all(world.ledger, approver(world))
    assert theirs.list_users()["Users"] == world.outside("iam ListUsers")["Users"] == []


def test_a_call_with_rejected_credentials_does_not_wait_and_records_nothing(world):
    world.context = replace(world.context, env={**world.env, "AWS_ACCESS_KEY_ID": "unknown"})
    with world.moto.checking_credentials():
        assert world.gate("dynamodb DeleteTable", TableName="orders") is None
        assert world.record("iam CreateUser", UserName="new") == []


def test_a_role_that_may_write_but_not_read_cannot_be_recorded(world):
    keys = restricted_user(world, ["sts:*", "iam:DeleteUser"])
    world.context = replace(world.context, env={**world.env, **as_variables(keys)})
    with world.moto.checking_credentials(), pytest.raises(BackoutError, match="iam:GetUser"):
        world.gate("iam DeleteUser", UserName="new")


def test_a_store_without_sts_is_still_undone(world):
    class NoSts(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_error(400)

    with HTTPServer(("127.0.0.1", 0), NoSts) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        sts = {"AWS_ENDPOINT_URL_STS": f"http://127.0.0.1:{server.server_port}"}
        world.context = replace(world.context, env={**world.env, **sts})
        try:
            world.record("s3 CreateBucket", Bucket="logs")
            assert buckets(world) == ["logs"]
            world.undo()
        finally:
            server.shutdown()
    assert buckets(world) == []


def restricted_user(world, actions):
    policy = {"PolicyName": "some", "PolicyDocument": document(actions)}
    world.outside("iam PutUserPolicy", UserName="$user", **policy)
    key = world.outside("iam CreateAccessKey", UserName="$user")["AccessKey"]
    return key["AccessKeyId"], key["SecretAccessKey"]


def test_a_rejected_dry_run_fails_with_the_whole_error_and_a_command_that_works(world):
    before = inventory(world.moto, "ec2")["ec2"].get("instances")
    [change] = world.record("ec2 RunInstances", **INSTANCE)
    reader = approver(world, **as_variables(restricted_user(world, ["sts:*", "ec2:Describe*"])))
    with world.moto.checking_credentials(), pytest.raises(BackoutError) as caught:
        undo_all([change], reader)
    assert str(caught.value).startswith("The dry run was rejected. An error occurred")
    assert "TerminateInstances" in str(caught.value)
    assert inventory(world.moto, "ec2")["ec2"].get("instances") != before
    world.paste(change.manual_command, need("aws2"))
    assert inventory(world.moto, "ec2")["ec2"].get("instances") == before


def test_a_dependency_violation_is_retried_and_has_a_command_that_works(world):
    [vpc] = world.record("ec2 CreateVpc", CidrBlock="10.0.0.0/16")
    world.names["vpc"] = vpc.data["key"]["VpcId"]
    world.fill("$subnet")
    with pytest.raises(DependencyError, match=r"DependencyViolation.*has dependencies"):
        world.undo()
    world.outside("ec2 DeleteSubnet", SubnetId="$subnet")
    world.paste(vpc.manual_command, need("aws1"))
    assert world.plan(vpc).summary == "already gone"


def test_no_command_is_offered_that_would_delete_what_was_added_since(world):
    [instance] = world.record("ec2 RunInstances", **INSTANCE)
    protect = {**instance.data["key"], "DisableApiTermination": {"Value": True}}
    world.outside("ec2 ModifyInstanceAttribute", **protect)
    [bucket] = world.record("s3 CreateBucket", Bucket="logs")
    world.outside("s3 PutObject", Bucket="logs", Key="it's; $(theirs)")
    for change in (instance, bucket):
        with pytest.raises(Conflict) as caught:
            world.undo([change])
        assert finishing_command(compensation_for(change.kind), change, caught.value) is None
        world.undo([change], force=True)
        assert world.plan(change).summary == "already gone"
    assert buckets(world) == []


def test_an_object_that_reads_back_with_other_bytes_of_the_same_size_fails(world, monkeypatch):
    about = {"Bucket": "$bucket", "Key": "a"}
    world.outside("s3 PutObject", **about, Body="old")
    world.record("s3 PutObject", **about, Body="new")
    send = compensation._send

    def overtaken(thing, api):
        send(thing, api)
        world.outside("s3 PutObject", **about, Body="odd")

    monkeypatch.setattr(compensation, "_send", overtaken)
    monkeypatch.setattr(compensation, "_wait", lambda _thing: Wait(0, pauses=(0, 0)))
    with pytest.raises(BackoutError, match="does not read back as it was"):
        world.undo()


def test_undo_waits_until_a_delete_has_finished(world):
    def transition(path, **body):
        request = urllib.request.Request(
            f"{world.moto.url}/moto-api/state-manager/{path}",
            json.dumps({"model_name": "dax::cluster", **body}).encode(),
            {"Content-Type": "application/json"},
        )
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()

    cluster = {"ClusterName": "cache", "NodeType": "dax.t3.small", "ReplicationFactor": 1}
    transition("set-transition", transition={"progression": "manual", "times": 4})
    try:
        world.record("dax CreateCluster", **cluster, IamRoleArn="$role_arn")
        world.undo()
        left = world.outside("dax DescribeClusters")["Clusters"]
    finally:
        transition("unset-transition")
    assert [each for each in left if each["Status"] != "deleted"] == []


PASTED = [
    "ec2-DeleteSecurityGroup",
    "ec2-ImportKeyPair",
    "ec2-DeleteKeyPair",
    "ec2-StopInstances",
    "s3-PutObject",
    "s3-PutObject-versioned",
    "s3-DeleteBucket",
    "iam-DeleteRole",
    "iam-CreateAccessKey",
    "sqs-CreateQueue",
    "ssm-PutParameter",
    "lambda-DeleteFunction",
    "secretsmanager-PutSecretValue",
]


@pytest.mark.slow
@pytest.mark.parametrize("name", PASTED)
def test_the_manual_command_does_the_undo(world, name):
    scenario = CallScenario(world, next(case for case in CASES if case.name == name))
    before = scenario.observe()
    [change] = scenario.record("whole")
    world.paste(change.manual_command, need(f"aws{1 + PASTED.index(name) % 2}"))
    assert scenario.observe() == before


def test_no_secret_is_in_what_history_or_a_diff_shows(world):
    new = "new-value"
    world.record("ssm PutParameter", Name="$parameter", Value=new, Overwrite=True)
    world.record("secretsmanager PutSecretValue", SecretId="$secret", SecretString=new)
    world.record("secretsmanager DeleteSecret", SecretId="db", ForceDeleteWithoutRecovery=True)
    world.record(
        "lambda UpdateFunctionConfiguration",
        FunctionName="$function",
        Environment={"Variables": {"A": new}},
    )
    world.record(
        "sns Subscribe", TopicArn="$topic", Protocol="sqs", Endpoint="arn:aws:sqs:us-east-1:1:q"
    )
    world.record("sns Publish", TopicArn="$topic", Message=new)
    world.record("iam CreateLoginProfile", UserName="$user", Password=new)
    [key] = world.record("iam CreateAccessKey", UserName="$user")
    changes = [*world.ledger, *world.undo()]
    shown = [Described(**change.model_dump()).model_dump_json() for change in changes]
    shown += [compensation_for(c.kind).diff(c, world.context) for c in changes if c.reversible]
    for secret in (new, "old-value", KEY, SECRET, key.data["key"]["AccessKeyId"]):
        assert [text for text in shown if secret in text] == []


@pytest.mark.parametrize(
    ("call", "params", "message"),
    [
        ("s4 CreateBucket", {}, 'no service named "s4"'),
        ("s3 create-buckit", {}, 'Did you mean "create-bucket"'),
        ("s3 create_bucket", {}, "needs Bucket"),
        ("s3api CreateBucket", {"bucket": "logs"}, "no parameter named bucket"),
    ],
)
def test_a_bad_step_is_explained(world, call, params, message):
    with pytest.raises(BadInput, match=message):
        world.call_for(call, params)


def test_the_redo_that_is_stored_before_an_undo_brings_its_work_back(world):
    about = {"Name": world.fill("$parameter"), "Type": "SecureString", "Overwrite": True}
    world.record("ssm PutParameter", **about, Value="new-value")
    world.record("ssm PutParameter", Name="/fresh", Type="String", Value="fresh")
    redo = [each for change in world.ledger for each in world.plan(change).redo]
    world.undo()
    world.undo(redo)
    found = world.outside("ssm GetParameters", Names=["/app/db", "/fresh"], WithDecryption=True)
    assert {each["Value"] for each in found["Parameters"]} == {"new-value", "fresh"}


def test_what_force_overwrote_can_come_back_when_another_object_failed(world, monkeypatch):
    for number in range(11):
        world.record("s3 PutObject", Bucket="$bucket", Key=str(number), Body="ours")
    [change] = folded(world.ledger, world.context)
    world.outside("s3 PutObject", Bucket="logs", Key="0", Body="theirs")
    send, manifest = compensation._send, compensation_for(change.kind)

    def refusing(thing, api):
        if api.params["Key"] == "1":
            raise BackoutError("refused")
        return send(thing, api)

    monkeypatch.setattr(compensation, "_send", refusing)
    reversal = world.plan(change, force=True)
    redo = manifest.undo(change, reversal, world.context)
    with pytest.raises(BackoutError, match="1 object of 11 failed"):
        manifest.verify(change, reversal, world.context)
    world.undo(redo)
    assert world.outside("s3 GetObject", Bucket="logs", Key="0")["Body"].read() == b"theirs"
