"""Where AWS is late, strict or busy, and moto by itself is not."""

import json
import threading
import time
from contextlib import contextmanager

import pytest

from backout.compensations.aws import compensation
from backout.compensations.aws.credentials import account_of
from backout.compensations.aws.services import RESOURCES
from backout.compensations.recorder import Outcome
from backout.compensations.registry import compensation_for, recorder_for
from backout.compensations.shared.waiting import PROGRESS, Progress
from backout.model.errors import Conflict, DependencyError, Interrupted
from tests.aws.cases import CASES
from tests.aws.inventory import inventory
from tests.aws.scenario import CallScenario
from tests.aws.world import ALARM, INSTANCE, TABLE, TAGS, document, trust
from tests.support.aws import ACCOUNT, REGION
from tests.support.isolation import eventually

OTHER = "222222222222"
BY_NAME = {case.name: case for case in CASES}
INLINE = {"PolicyName": "a", "PolicyDocument": document()}
QUEUE = {"QueueUrl": "$queue"}


@contextmanager
def lags(lag, longest):
    """The rows wait for less time, so that the tests can."""
    rows = [(each, each.lag, each.longest_lag) for each in RESOURCES if each.lag]
    try:
        for each, *_ in rows:
            vars(each).update(lag=lag, longest_lag=longest)
        yield
    finally:
        for each, *was in rows:
            vars(each).update(lag=was[0], longest_lag=was[1])


@pytest.fixture
def never_shown(world):
    """Reads stay as they were, until the test calls this."""
    with lags(0.02, 30):
        world.moto.behave(late_seconds=600)
        yield world.moto.behave


def timeout_of(world):
    found = world.outside("sqs GetQueueAttributes", **QUEUE, AttributeNames=["All"])
    return found["Attributes"]["VisibilityTimeout"]


def set_timeout(make, seconds):
    return make("sqs SetQueueAttributes", **QUEUE, Attributes={"VisibilityTimeout": seconds})


LATE = """sqs-CreateQueue sqs-SetQueueAttributes sqs-DeleteQueue dynamodb-UpdateTable iam-CreateRole
iam-AttachRolePolicy s3-PutBucketPolicy ec2-AuthorizeSecurityGroupIngress"""


@pytest.mark.parametrize("name", LATE.split())
def test_the_contract_holds_with_late_reads(world, name):
    scenario = CallScenario(world, BY_NAME[name])
    before = scenario.observe()
    world.moto.behave(late_reads=2)
    changes = scenario.record("whole")
    after = scenario.observe()
    assert changes and not any("unconfirmed" in each.label for each in changes)
    redo = world.undo()
    assert scenario.observe() == before != after
    world.undo(redo)
    assert scenario.observe() == after


UNSEEN = """sqs-SetQueueAttributes sqs-DeleteQueue sqs-TagQueue sqs-UntagQueue dynamodb-UpdateTable
iam-AttachRolePolicy iam-DetachRolePolicy iam-PutRolePolicy iam-DeleteRolePolicy s3-PutBucketPolicy
s3-DeleteBucketPolicy s3-CreateBucket ssm-PutParameter sns-SetTopicAttributes
secretsmanager-PutSecretValue lambda-UpdateFunctionConfiguration"""


@pytest.mark.parametrize("name", UNSEEN.split())
def test_a_write_that_does_not_show_is_recorded_and_undone_once_it_does(world, never_shown, name):
    scenario = CallScenario(world, BY_NAME[name])
    before = scenario.observe()
    changes = scenario.record("whole")
    assert changes and all("unconfirmed" in each.label for each in changes)
    assert not any(world.plan(each).done for each in changes)
    with pytest.raises(DependencyError, match="does not show"):
        compensation_for(changes[0].kind).dry_run(changes[0], world.plan(changes[0]), world.context)
    assert scenario.observe() != before
    never_shown()
    world.undo()
    assert scenario.observe() == before


@pytest.mark.parametrize("name", ["sqs-SetQueueAttributes", "ssm-PutParameter"])
def test_an_unconfirmed_write_is_not_undone_over_a_colleagues(world, never_shown, name):
    scenario = CallScenario(world, BY_NAME[name])
    before = scenario.observe()
    scenario.record("whole")
    never_shown()
    scenario.drift()
    drifted = scenario.observe()
    with pytest.raises(Conflict):
        world.undo()
    assert scenario.observe() == drifted
    world.undo(force=True)
    assert scenario.observe() == before


def test_two_writes_that_do_not_show_are_both_undone(world, never_shown):
    before = inventory(world.moto, "sqs") if world.fill("$queue") else None
    set_timeout(world.record, "60")
    world.record("sqs SetQueueAttributes", **QUEUE, Attributes={"DelaySeconds": "5"})
    never_shown()
    world.undo()
    assert inventory(world.moto, "sqs") == before


def test_a_stale_read_is_not_taken_for_an_undo_that_is_done(world):
    world.moto.behave(late_reads=1)
    set_timeout(world.record, "60")
    world.moto.behave(late_reads=4)  # The next reads reach a copy that is still behind.
    world.undo()
    assert timeout_of(world) == "30"


def test_an_update_of_a_thing_that_did_not_show_yet_is_not_taken_for_its_creation(world):
    group = {"logGroupName": "/app"}
    world.moto.behave(late_reads=1)
    world.gate("logs CreateLogGroup", **group)
    colleagues = world.call_for("logs CreateLogGroup", group)
    recorder_for("aws-api").perform(colleagues, None, world.context)
    [change] = world.record("logs PutRetentionPolicy", **group, retentionInDays=7)
    assert not change.reversible and "earlier settings are unknown" in change.notes[0]


def test_a_rollback_waits_for_a_late_write_and_for_a_dependency(world, backout):
    def step(service, operation, **params):
        return {"aws": {"service": service, "operation": operation, "params": world.fill(params)}}

    steps = [
        step("ec2", "CreateSecurityGroup", GroupName="web", Description="web"),
        step("ec2", "RunInstances", **INSTANCE),
    ]
    late = step("sqs", "SetQueueAttributes", **QUEUE, Attributes={"VisibilityTimeout": "60"})
    agent, before = backout.using(**world.moto.env), inventory(world.moto, "ec2", "sqs")
    world.moto.behave(late_seconds=8, late_services=["sqs"], settling=8)
    (agent.workspace / "task.yaml").write_text(json.dumps({"steps": [*steps, late]}))
    agent("submit", "task.yaml", "--wait")
    assert timeout_of(world) == "60"
    report = agent.rollback("all")
    assert [item["result"] for item in report["items"]] == ["ok"] * 3, report
    assert "unconfirmed" in json.dumps(report)
    assert inventory(world.moto, "ec2", "sqs") == before


def target(name):
    return {"Id": name, "Arn": f"arn:aws:sqs:{REGION}:{ACCOUNT}:{name}"}


def test_a_removal_that_removed_nothing_does_not_claim_what_a_colleague_adds(world):
    world.outside("iam CreateUser", UserName="ann")
    world.outside("iam AddUserToGroup", GroupName="$team", UserName="ann")
    member = {"GroupName": "$team", "UserName": "$user"}
    recorder = recorder_for("aws-api")
    call = world.call_for("iam RemoveUserFromGroup", member)
    # moto refuses this removal, so the answer of success is made here.
    intent = recorder.prepare(call, world.context)
    world.ledger += recorder.settle(intent, Outcome(exit_code=0), world.context)
    world.outside("iam AddUserToGroup", **member)
    with pytest.raises(Conflict):
        world.undo()
    assert len(world.outside("iam GetGroup", GroupName="$team")["Users"]) == 2


def test_a_colleagues_value_between_two_unconfirmed_writes_comes_back(world, monkeypatch):
    monkeypatch.setattr("backout.compensations.aws.settling._wait_for", lambda _watches: None)
    world.fill(QUEUE)
    world.moto.behave(late_reads=1)
    set_timeout(world.record, "60")
    set_timeout(world.outside, "7")
    world.gate("sqs DeleteQueue", **QUEUE)  # Uses up any late read.
    set_timeout(world.record, "90")
    world.moto.behave()
    assert ["unconfirmed" in each.label for each in world.ledger] == [True, True]
    assert world.ledger[1].data["before"]["VisibilityTimeout"] == "7"
    with pytest.raises(Conflict):
        world.undo()
    assert timeout_of(world) == "7"


@pytest.mark.parametrize(
    ("call", "params"),
    [
        ("events DisableRule", {"Name": "$rule"}),
        ("logs DeleteRetentionPolicy", {"logGroupName": "$logs"}),
    ],
)
def test_a_late_call_that_names_only_the_thing_goes_back(world, never_shown, call, params):
    world.fill(params)
    world.outside("logs PutRetentionPolicy", logGroupName="$logs", retentionInDays=7)
    before = inventory(world.moto, "events", "logs")
    [change] = world.record(call, **params)
    assert "unconfirmed" in change.label
    never_shown()
    world.undo()
    assert inventory(world.moto, "events", "logs") == before


def test_an_unconfirmed_write_that_never_shows_changed_nothing(world):
    world.outside("events PutTargets", Rule="$rule", Targets=[target("other")])
    with lags(0.05, 0.1):
        [change] = world.record("events RemoveTargets", Rule="$rule", Ids=["none"])
        time.sleep(0.1)
        assert world.plan(change).summary == "already as it was"


@pytest.mark.parametrize(
    ("call", "params"),
    [
        ("sqs SetQueueAttributes", {**QUEUE, "Attributes": {"VisibilityTimeout": "30"}}),
        ("sqs TagQueue", {**QUEUE, "Tags": {"team": "shop"}}),
        ("sqs UntagQueue", {**QUEUE, "TagKeys": ["none"]}),
        ("sns TagResource", {"ResourceArn": "$topic", "Tags": TAGS}),
        ("iam AttachRolePolicy", {"RoleName": "$role", "PolicyArn": "$policy"}),
        (
            "iam PutRolePolicy",
            {"RoleName": "$role", **INLINE},
        ),
        ("s3 DeleteBucketPolicy", {"Bucket": "$bucket"}),
        ("events EnableRule", {"Name": "$rule"}),
        ("logs DeleteRetentionPolicy", {"logGroupName": "$logs"}),
        ("logs PutRetentionPolicy", {"logGroupName": "$logs", "retentionInDays": 7}),
        ("ssm PutParameter", {"Name": "a", "Value": "b", "Type": "String", "Overwrite": True}),
    ],
)
def test_repeating_a_write_neither_waits_nor_is_listed(world, call, params):
    world.outside(call, **params)
    with lags(600, 600):
        assert world.record(call, **params) == []


def test_a_write_that_drops_what_it_does_not_mention_is_no_repeat(world, never_shown):
    both = [*TAGS, {"Key": "owner", "Value": "me"}]
    world.outside("s3 PutBucketTagging", Bucket="$bucket", Tagging={"TagSet": both})
    world.record("s3 PutBucketTagging", Bucket="$bucket", Tagging={"TagSet": TAGS})
    never_shown()
    world.undo(force=True)
    assert len(world.outside("s3 GetBucketTagging", Bucket="logs")["TagSet"]) == 2


def refused_for_now(world, change, seconds):
    """The undo is refused, asks to be tried for at least so long, and then works."""
    found = compensation_for(change.kind)
    with pytest.raises(DependencyError) as caught:
        found.undo(change, world.plan(change), world.context)
    assert caught.value.patience >= seconds
    world.moto.behave()
    world.undo([change])


def test_a_deleted_queue_waits_for_its_name(world):
    world.moto.behave(settling=60)
    [change] = world.record("sqs DeleteQueue", **QUEUE)
    refused_for_now(world, change, 61)
    assert timeout_of(world) == "30"


def test_a_function_waits_for_its_new_role(world):
    [change] = world.record("lambda DeleteFunction", FunctionName="$function")
    world.record("iam CreateRole", RoleName="new", AssumeRolePolicyDocument=trust())
    world.moto.behave(settling=60)
    refused_for_now(world, change, 30)
    assert world.outside("lambda GetFunction", FunctionName="resize")


def test_throttled_calls_are_made_again(world):
    set_timeout(world.record, "60")
    world.moto.behave(throttled=4)
    world.undo()
    assert timeout_of(world) == "30"


def test_a_waiter_says_what_it_waits_for_and_hears_a_cancel(world):
    [change] = world.record("dynamodb CreateTable", TableName="orders", **TABLE)
    table = compensation_for(change.kind).resource_of(change)
    thing = table.thing(account_of(change.target, world.context), change.data["key"])
    progress = Progress()
    watcher = threading.Thread(
        target=lambda: eventually(lambda: progress.doing) and progress.cancelled.set()
    )
    token = PROGRESS.set(progress)
    watcher.start()
    try:
        with pytest.raises(Interrupted):
            compensation._send(thing, thing.wait("TableNotExists"))
    finally:
        PROGRESS.reset(token)
        watcher.join()
    assert "table orders (table not exists)" in progress.doing


def test_a_parameter_that_became_advanced_gets_its_value_back(world):
    put = {"Name": "$parameter", "Type": "SecureString", "Overwrite": True, "Tier": "Advanced"}
    [change] = world.record("ssm PutParameter", **put, Value="new")
    assert change.reversibility == "lossy" and "advanced tier" in change.notes[0]
    world.undo()
    found = world.outside("ssm GetParameter", Name="$parameter", WithDecryption=True)
    assert found["Parameter"]["Value"] == "old-value"


def test_a_change_of_tier_alone_is_listed(world):
    put = {"Name": "$parameter", "Type": "SecureString", "Overwrite": True, "Tier": "Advanced"}
    [change] = world.record("ssm PutParameter", **put, Value="old-value")
    assert not change.reversible and "advanced tier" in change.notes[0]


def test_a_secrets_first_value_is_replaced_by_an_empty_one(world):
    def value():
        return world.outside("secretsmanager GetSecretValue", SecretId="db")["SecretString"]

    world.outside("secretsmanager CreateSecret", Name="db")
    [change] = world.record("secretsmanager PutSecretValue", SecretId="db", SecretString="first")
    assert change.reversibility == "lossy" and "becomes {}" in world.plan(change).summary
    redo = world.undo()
    assert value() == "{}" and world.plan(change).done
    world.undo(redo)
    assert value() == "first"


def test_lists_in_another_order_are_no_conflict(world):
    def trusting(*numbers):
        policy = json.loads(trust())
        policy["Statement"][0]["Principal"] = {"AWS": [f"arn:aws:iam::{n}:root" for n in numbers]}
        return {"RoleName": "$role", "PolicyDocument": json.dumps(policy)}

    def alarm(*topics):
        actions = [f"arn:aws:sns:{REGION}:{ACCOUNT}:{each}" for each in topics]
        return {"AlarmName": "$alarm", **ALARM, "Threshold": 1, "AlarmActions": actions}

    world.fill(["$role", "$alarm"])
    before = inventory(world.moto, "iam", "cloudwatch")
    [role] = world.record("iam UpdateAssumeRolePolicy", **trusting(OTHER, ACCOUNT))
    world.record("cloudwatch PutMetricAlarm", **alarm("a", "b"))
    world.outside("cloudwatch PutMetricAlarm", **alarm("b", "a"))
    # As an earlier release stored it.
    del role.data["ties"]
    role.data["after"]["AssumeRolePolicyDocument"] = trusting(OTHER, ACCOUNT)["PolicyDocument"]
    assert not world.plan(role).binds and not world.plan(role).binds
    world.undo()
    assert inventory(world.moto, "iam", "cloudwatch") == before


def test_a_policy_in_a_users_own_text_comes_back_to_the_letter(world):
    world.outside("sqs TagQueue", **QUEUE, Tags={"trust": trust()})
    world.record("sqs UntagQueue", **QUEUE, TagKeys=["trust"])
    world.undo()
    assert world.outside("sqs ListQueueTags", **QUEUE)["Tags"]["trust"] == trust()


def test_a_shorter_retention_waits_only_if_events_would_expire(world):
    group, three_days_ago = {"logGroupName": "$logs"}, int((time.time() - 3 * 86400) * 1000)
    assert world.gate("logs PutRetentionPolicy", **group, retentionInDays=1) is None
    world.outside("logs CreateLogStream", **group, logStreamName="web")
    event = {"timestamp": three_days_ago, "message": "paid"}
    world.outside("logs PutLogEvents", **group, logStreamName="web", logEvents=[event])
    assert world.gate("logs PutRetentionPolicy", **group, retentionInDays=7) is None
    gate = world.gate("logs PutRetentionPolicy", **group, retentionInDays=1)
    assert "log group /app" in gate and "older than 1 day" in gate


def test_the_proxy_refuses_what_aws_does(world):
    def refusal(call, **params):
        outcome = recorder_for("aws-api").perform(world.call_for(call, params), None, world.context)
        return outcome.stderr

    database = {"DBInstanceIdentifier": "shop"}
    world.outside("rds CreateDBInstance", **database, DBInstanceClass="db.t3.micro", Engine="mysql")
    assert "FinalDBSnapshotIdentifier" in refusal("rds DeleteDBInstance", **database)
    put = {"Name": "a", "Value": "b", "Type": "String", "Overwrite": True}
    world.outside("ssm PutParameter", **put, Tier="Advanced")
    assert "downgrade" in refusal("ssm PutParameter", **put, Tier="Standard")
    stage = {"SecretId": "$secret", "VersionStage": "AWSCURRENT", "RemoveFromVersionId": "1" * 32}
    assert "only move" in refusal("secretsmanager UpdateSecretVersionStage", **stage)
