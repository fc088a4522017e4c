"""What the rows promise beyond the contract."""

import pytest

from backout.compensations.aws import typed_step
from backout.compensations.aws.manifest import folded
from backout.compensations.recorder import Outcome
from backout.compensations.registry import compensation_for
from backout.model.errors import Conflict, LeftAlone, StoreError
from tests.aws.inventory import inventory
from tests.aws.world import INSTANCE, TABLE, document, trust


def body(world, key):
    return world.outside("s3 GetObject", Bucket="logs", Key=key)["Body"].read()


def versions(world):
    found = world.outside("s3 ListObjectVersions", Bucket="logs")
    return {
        each["VersionId"] for each in found.get("Versions", []) + found.get("DeleteMarkers", [])
    }


@pytest.mark.parametrize(
    ("existing", "call", "params"),
    [
        ("$bucket", "s3 CreateBucket", {"Bucket": "logs"}),
        ("$queue", "sqs CreateQueue", {"QueueName": "jobs"}),
        ("$topic", "sns CreateTopic", {"Name": "news"}),
    ],
)
def test_creating_what_existed_is_no_change(world, existing, call, params):
    world.fill(existing)
    assert world.record(call, **params) == []


def test_a_replayed_client_token_does_not_claim_the_old_instance(world, monkeypatch):
    old = world.outside("ec2 RunInstances", **INSTANCE, ClientToken="once")
    # moto ignores the token, where AWS answers with the first call's instances.
    replay = {"Instances": [{"InstanceId": old["Instances"][0]["InstanceId"]}]}
    monkeypatch.setattr(typed_step, "perform", lambda *_: Outcome(exit_code=0, data=replay))
    assert world.record("ec2 RunInstances", **INSTANCE, ClientToken="once") == []


def test_a_call_that_aws_refuses_is_no_change(world):
    assert world.record("iam CreateRole", RoleName="$role", AssumeRolePolicyDocument=trust()) == []


def test_a_create_whose_id_never_arrived_is_manual(world):
    [change] = world.record("ec2 CreateVpc", "half", CidrBlock="10.0.0.0/16")
    assert change.reversibility == "manual"
    assert "--cidr-block 10.0.0.0/16" in change.notes[-1]


def test_a_colleagues_other_tag_survives(world):
    world.record("iam TagRole", RoleName="$role", Tags=[{"Key": "ours", "Value": "1"}])
    world.outside("iam TagRole", RoleName="app", Tags=[{"Key": "theirs", "Value": "2"}])
    world.undo()
    assert world.outside("iam ListRoleTags", RoleName="app")["Tags"] == [
        {"Key": "theirs", "Value": "2"}
    ]


def test_a_colleagues_role_of_the_same_name_is_left_alone(world):
    role = {"RoleName": "app", "AssumeRolePolicyDocument": trust()}
    world.record("iam CreateRole", **role)
    world.outside("iam DeleteRole", RoleName="app")
    world.outside("iam CreateRole", **role)
    with pytest.raises(Conflict, match="replaced"):
        world.undo()
    assert world.outside("iam GetRole", RoleName="app")


def test_a_role_that_was_created_and_deleted_ends_up_gone(world):
    world.record("iam CreateRole", RoleName="app", AssumeRolePolicyDocument=trust())
    world.record("iam DeleteRole", RoleName="app")
    world.undo()
    assert world.outside("iam ListRoles")["Roles"] == []


def test_a_role_is_detached_first_as_the_plan_shows(world):
    [role] = world.record("iam CreateRole", RoleName="app", AssumeRolePolicyDocument=trust())
    world.record("iam AttachRolePolicy", RoleName="app", PolicyArn="$policy")
    world.record("iam AddRoleToInstanceProfile", RoleName="app", InstanceProfileName="$profile")
    assert world.plan(role).binds == "", "the task's own ties may go before the role does"
    world.outside("iam PutRolePolicy", RoleName="app", PolicyName="x", PolicyDocument=document())
    plan = world.plan(role)
    assert plan.notes == (
        f"First detaches its policies: {world.fill('$policy')}.",
        "First detaches its inline policies: x.",
        "First detaches its instance profiles: web.",
    )
    assert plan.binds
    before = inventory(world.moto, "iam")
    redo = world.undo([role])
    assert world.outside("iam ListRoles")["Roles"] == []
    world.undo(redo)
    assert inventory(world.moto, "iam") == before


def test_a_user_leaves_its_groups_and_a_policy_its_holders(world):
    [user] = world.record("iam CreateUser", UserName="new")
    [policy] = world.record("iam CreatePolicy", PolicyName="p", PolicyDocument=document())
    world.outside("iam AddUserToGroup", UserName="new", GroupName="$team")
    world.outside(
        "iam AttachGroupPolicy", GroupName="ops", PolicyArn=policy.data["key"]["PolicyArn"]
    )
    assert world.plan(user).notes == ("First detaches its groups: ops.",)
    assert world.plan(policy).notes == ("First detaches its attachments: Group ops.",)
    world.undo()
    assert world.outside("iam ListUsers")["Users"] == []
    assert world.outside("iam ListPolicies", Scope="Local")["Policies"] == []


def test_a_full_bucket_goes_only_by_force_and_the_plan_says_what_goes(world):
    [bucket] = world.record("s3 CreateBucket", Bucket="logs")
    world.record(
        "s3 PutBucketVersioning", Bucket="logs", VersioningConfiguration={"Status": "Enabled"}
    )
    [ours] = world.record("s3 PutObject", Bucket="logs", Key="ours", Body="1")
    assert world.plan(bucket, ours).notes == ()
    world.outside("s3 PutObject", Bucket="logs", Key="theirs", Body="2")
    world.outside("s3 DeleteObject", Bucket="logs", Key="theirs")
    with pytest.raises(Conflict, match=r"not empty.*--force would delete 2 objects: theirs"):
        world.plan(bucket, ours)
    shown = world.plan(bucket, ours, force=True)
    assert "Force deletes, for good, 2 objects: theirs" in shown.notes[0]
    world.undo([ours])
    assert world.plan(bucket, ours, force=True).binds == shown.binds
    world.outside("s3 PutObject", Bucket="logs", Key="late", Body="3")
    assert world.plan(bucket, ours, force=True).binds != shown.binds
    world.undo([bucket], force=True)
    assert world.outside("s3 ListBuckets")["Buckets"] == []


@pytest.mark.slow
def test_lists_are_read_to_their_last_page(world):
    [table] = world.record("dynamodb CreateTable", TableName="big", **TABLE)
    for number in range(8):
        item = {"id": {"S": str(number)}, "filler": {"S": "x" * 300_000}}
        world.outside("dynamodb PutItem", TableName="big", Item=item)
    [bucket] = world.record("s3 CreateBucket", Bucket="logs")
    for number in range(1005):
        world.outside("s3 PutObject", Bucket="logs", Key=str(number))
    assert "8 items" in world.plan(table, force=True).notes[0]
    assert "1,005 objects" in world.plan(bucket, force=True).notes[0]


def test_a_versioned_object_goes_back_by_version_id(world):
    world.outside("s3 PutObject", Bucket="$versioned", Key="a", Body="same")
    before = versions(world)
    world.record("s3 PutObject", Bucket="logs", Key="a", Body="same")
    world.record("s3 DeleteObject", Bucket="logs", Key="a")
    assert len(versions(world)) == 3
    world.undo()
    assert versions(world) == before


def test_force_over_a_colleagues_version_keeps_that_version(world):
    world.outside("s3 PutObject", Bucket="$versioned", Key="a", Body="old")
    world.record("s3 PutObject", Bucket="logs", Key="a", Body="new")
    theirs = world.outside("s3 PutObject", Bucket="logs", Key="a", Body="theirs")["VersionId"]
    world.undo(force=True)
    assert body(world, "a") == b"old"
    assert theirs in versions(world)


def test_a_multipart_upload_is_one_change(world):
    about = {"Bucket": "$bucket", "Key": "a"}
    world.outside("s3 PutObject", **about, Body=b"old" * 500_000)
    about["UploadId"] = world.outside("s3 CreateMultipartUpload", **about, ACL="private")[
        "UploadId"
    ]
    tag = world.outside("s3 UploadPart", **about, PartNumber=1, Body="new")["ETag"]
    parts = {"Parts": [{"PartNumber": 1, "ETag": tag}]}
    [change] = world.record("s3 CompleteMultipartUpload", **about, MultipartUpload=parts)
    assert change.label == "overwrote object s3://logs/a"
    world.undo()
    assert body(world, "a") == b"old" * 500_000


def test_a_lost_copy_fails_and_leaves_the_object(world):
    world.outside("s3 PutObject", Bucket="$bucket", Key="a", Body="old")
    [change] = world.record("s3 PutObject", Bucket="logs", Key="a", Body="new")
    world.context.blobs.database.execute(
        "DELETE FROM blobs WHERE ref = ?", change.data["before"]["_body"]
    )
    with pytest.raises(StoreError):
        world.undo()
    assert body(world, "a") == b"new"


def test_a_sync_and_a_later_overwrite_plan_without_conflict(world):
    [bucket] = world.record("s3 CreateBucket", Bucket="logs")
    for number in range(11):
        world.record("s3 PutObject", Bucket="logs", Key=f"site/{number}", Body="1")
    _, sync = world.ledger[:] = folded(world.ledger, world.context)
    [later] = world.record("s3 PutObject", Bucket="logs", Key="site/3", Body="2")
    assert sync.label == "changed 11 objects in s3://logs/site/: 11 created"
    assert compensation_for(sync.kind).diff(sync, world.context).count("created object") == 11
    assert not world.plan(sync, later).done
    assert world.plan(bucket, sync, later).notes == ()
    with pytest.raises(Conflict, match="s3://logs/site/3"):
        world.undo([sync])
    world.undo()
    assert world.outside("s3 ListBuckets")["Buckets"] == []


def test_a_recreated_subnet_finds_its_recreated_vpc(world):
    world.fill(["$subnet", "$group"])
    before = inventory(world.moto, "ec2")
    world.record("ec2 DeleteSecurityGroup", GroupId="$group")
    world.record("ec2 DeleteSubnet", SubnetId="$subnet")
    world.record("ec2 DeleteVpc", VpcId="$vpc")
    world.undo()
    assert inventory(world.moto, "ec2") == before


def test_a_modified_rule_goes_back(world):
    rule = {"IpProtocol": "tcp", "FromPort": 22, "ToPort": 22}
    made = world.outside(
        "ec2 AuthorizeSecurityGroupIngress", GroupId="$group", CidrIp="10.0.0.0/8", **rule
    )
    before = inventory(world.moto, "ec2")
    opened = {
        "SecurityGroupRuleId": made["SecurityGroupRules"][0]["SecurityGroupRuleId"],
        "SecurityGroupRule": {**rule, "CidrIpv4": "0.0.0.0/0"},
    }
    [change] = world.record(
        "ec2 ModifySecurityGroupRules", GroupId="$group", SecurityGroupRules=[opened]
    )
    assert "added ingress tcp 22 22 0.0.0.0/0" in change.label
    world.undo()
    assert inventory(world.moto, "ec2") == before


def test_a_setting_of_a_deleted_thing_is_skipped(world):
    world.record("sqs SetQueueAttributes", QueueUrl="$queue", Attributes={"DelaySeconds": "5"})
    world.outside("sqs DeleteQueue", QueueUrl="$queue")
    with pytest.raises(LeftAlone):
        world.undo()


def test_a_setting_that_no_row_reads_is_listed(world):
    [change] = world.record(
        "ec2 ModifyInstanceAttribute", InstanceId="$instance", DisableApiStop={"Value": True}
    )
    assert change.reversibility == "manual"
    assert "DisableApiStop" in change.notes[0]


def test_a_derived_create_is_marked(world):
    [change] = world.record("kinesis CreateStream", StreamName="clicks", ShardCount=1)
    assert (change.kind, change.reverse) == ("aws:derived", "delete kinesis stream clicks")
    assert change.notes[0].startswith("Derived")


def test_a_derived_create_that_returns_an_old_thing_is_manual(world):
    machine = {"name": "flow", "definition": "{}", "roleArn": "$role_arn"}
    world.outside("stepfunctions CreateStateMachine", **machine)
    [change] = world.record("stepfunctions CreateStateMachine", **machine)
    assert change.reversibility == "manual"
    assert "existed before" in change.notes[0]


def test_an_unknown_call_is_manual_with_its_command(world):
    [change] = world.record(
        "kinesis IncreaseStreamRetentionPeriod", StreamName="$stream", RetentionPeriodHours=48
    )
    assert change.reversibility == "manual"
    assert change.notes[-1] == (
        "The call was: aws kinesis increase-stream-retention-period --stream-name clicks "
        "--retention-period-hours 48"
    )
