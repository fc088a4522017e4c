"""Calls that have no row: their old values, their derived reverses and their gates."""

import json
import sys

import pytest
from botocore.exceptions import ClientError

from backout.compensations.aws.account import Account
from backout.compensations.aws.readers import reader_for
from backout.compensations.aws.updates import update_for
from backout.compensations.registry import compensation_for
from backout.model.change import Described
from backout.model.errors import Conflict
from tests.aws.world import TABLE, trust

REPOINT = """
import os, sys, boto3
iam, flows = boto3.client("iam"), boto3.client("stepfunctions")
own = flows.create_state_machine(name="own", definition="{}", roleArn=sys.argv[2])
for name, machine in (("for-own", own["stateMachineArn"]), ("for-older", sys.argv[1])):
    role = iam.create_role(RoleName=name, AssumeRolePolicyDocument=os.environ["TRUST"])["Role"]
    flows.update_state_machine(stateMachineArn=machine, roleArn=role["Arn"], publish=False)
"""


def diff(world, change):
    if change.reversible:
        return compensation_for(change.kind).diff(change, world.context)
    return change.data["details"]


def in_history(change):
    return change.model_dump_json(include=set(Described.model_fields))


@pytest.fixture
def client(world):
    """An app client, whose update resets whatever it is not given."""
    pool = world.outside("cognito-idp CreateUserPool", PoolName="shop")["UserPool"]["Id"]
    made = world.outside(
        "cognito-idp CreateUserPoolClient",
        UserPoolId=pool,
        ClientName="web",
        GenerateSecret=True,
        RefreshTokenValidity=7,
        CallbackURLs=["https://old.example"],
        LogoutURLs=["https://bye.example"],
    )["UserPoolClient"]
    return {"UserPoolId": pool, "ClientId": made["ClientId"]}


def described(world, client):
    return world.outside("cognito-idp DescribeUserPoolClient", **client)["UserPoolClient"]


def test_an_update_goes_back_and_its_values_stay_out_of_history(world, client):
    before = described(world, client)
    [change] = world.record(
        "cognito-idp UpdateUserPoolClient", **client, CallbackURLs=["https://new.example"]
    )
    assert change.reversibility == "exact"
    assert '-    "https://old.example"' in diff(world, change)
    assert "example" not in in_history(change)
    redo = world.undo()
    assert described(world, client) == before
    world.undo(redo)
    assert described(world, client)["CallbackURLs"] == ["https://new.example"]


def test_a_colleagues_value_is_a_conflict_in_the_same_field_only(world, client):
    call = "cognito-idp UpdateUserPoolClient"
    world.record(call, **client, RefreshTokenValidity=9)
    world.outside(call, **client, RefreshTokenValidity=11)
    with pytest.raises(Conflict, match="RefreshTokenValidity"):
        world.undo()
    world.outside(call, **client, RefreshTokenValidity=9, LogoutURLs=["https://theirs.example"])
    # AWS would reset the colleague's value if the undo left it out.
    [undo] = world.plan(world.ledger[0]).data.calls
    assert undo.params["LogoutURLs"] == ["https://theirs.example"]
    world.undo()
    now = described(world, client)
    assert (now["RefreshTokenValidity"], now["LogoutURLs"]) == (7, ["https://theirs.example"])


def test_what_an_update_reset_by_leaving_it_out_comes_back(world):
    source = {"Name": "shop", "Description": "old", "LocationUri": "s3://data"}
    world.outside("glue CreateDatabase", DatabaseInput=source)
    world.record(
        "glue UpdateDatabase", Name="shop", DatabaseInput={"Name": "shop", "Description": "new"}
    )
    assert "LocationUri" not in world.outside("glue GetDatabase", Name="shop")["Database"]
    world.undo()
    assert source.items() <= world.outside("glue GetDatabase", Name="shop")["Database"].items()


def test_an_update_with_no_certain_reverse_is_manual_and_shows_no_secret(world, client):
    secret = described(world, client)["ClientSecret"]
    [change] = world.record(
        "cognito-idp UpdateUserPoolClient",
        **client,
        DefaultRedirectURI="https://new.example",
        RefreshTokenValidity=9,
    )
    assert change.reversibility == "manual"
    assert "DefaultRedirectURI" in change.notes[0]
    assert '-    "RefreshTokenValidity": 7' in diff(world, change)
    [gone] = world.record("cognito-idp DeleteUserPoolClient", **client)
    assert "ClientSecret" in diff(world, gone) and "old.example" in diff(world, gone)
    assert secret not in gone.model_dump_json()


def test_a_setting_that_another_call_would_reverse_shows_its_old_value(world):
    [change] = world.record(
        "kinesis IncreaseStreamRetentionPeriod", StreamName="$stream", RetentionPeriodHours=48
    )
    assert '-    "RetentionPeriodHours": 24' in diff(world, change)


def test_tags_go_back_one_by_one(world):
    about = {"StreamName": "$stream"}
    world.outside("kinesis AddTagsToStream", **about, Tags={"team": "shop", "_tier": "1"})
    world.record("kinesis AddTagsToStream", **about, Tags={"team": "other", "new": "x"})
    world.record("kinesis RemoveTagsFromStream", **about, TagKeys=["_tier"])
    world.outside("kinesis AddTagsToStream", **about, Tags={"theirs": "y"})
    world.undo()
    tags = world.outside("kinesis ListTagsForStream", **about)["Tags"]
    assert {t["Key"]: t["Value"] for t in tags} == {"team": "shop", "_tier": "1", "theirs": "y"}


def test_a_switch_goes_back(world, client):
    user = {"UserPoolId": client["UserPoolId"], "Username": "ann"}
    world.outside("cognito-idp AdminCreateUser", **user)
    world.record("cognito-idp AdminDisableUser", **user)
    world.undo()
    assert world.outside("cognito-idp AdminGetUser", **user)["Enabled"] is True


def test_a_thing_that_the_task_made_and_then_changed_by_hand_still_goes(world):
    machine = {"name": "flow", "definition": "{}", "roleArn": "$role_arn"}
    [made] = world.record("stepfunctions CreateStateMachine", **machine)
    [edit] = world.record(
        "stepfunctions UpdateStateMachine",
        **made.data["key"],
        definition=json.dumps({"a": 1}),
        publish=False,
    )
    assert edit.reversibility == "manual"
    world.undo()
    assert world.outside("stepfunctions ListStateMachines")["stateMachines"] == []


def test_a_backup_names_its_source(world):
    [backup] = world.record("dynamodb CreateBackup", TableName="$table", BackupName="before")
    [table] = world.record("dynamodb DeleteTable", TableName="$table")
    assert backup.backup and table.id in backup.ties.backup_of


def test_a_thing_that_stays_listed_as_deleted_is_gone(world):
    world.record("ec2 CreateTransitGateway", Description="hub")
    [gateway] = world.outside("ec2 DescribeTransitGateways")["TransitGateways"]
    [made] = world.record(
        "ec2 CreateTransitGatewayRouteTable", TransitGatewayId=gateway["TransitGatewayId"]
    )
    world.undo([made])
    tables = world.outside("ec2 DescribeTransitGatewayRouteTables")["TransitGatewayRouteTables"]
    assert "deleted" in [each["State"] for each in tables]
    assert world.plan(made).done


DELETE = """DELETE FROM "orders" WHERE id = 'private'"""


@pytest.mark.parametrize(
    ("operation", "params"),
    [
        ("ExecuteStatement", {"Statement": f"-- tidy\n{DELETE.lower()}"}),
        ("BatchExecuteStatement", {"Statements": [{"Statement": DELETE}]}),
        (
            "ExecuteTransaction",
            {"TransactStatements": [{"Statement": "SELECT * FROM a"}, {"Statement": DELETE}]},
        ),
    ],
)
def test_a_partiql_delete_waits_unless_the_table_is_the_tasks(world, operation, params):
    gate = world.gate(f"dynamodb {operation}", **params)
    assert "orders" in gate and "private" not in gate
    world.record("dynamodb CreateTable", TableName="orders", **TABLE)
    assert world.gate(f"dynamodb {operation}", **params) is None


def test_other_statements_do_not_wait(world):
    call = "dynamodb ExecuteStatement"
    world.fill("$table")
    assert world.record(call, Statement="SELECT * FROM orders") == []
    assert not world.gate(call, Statement="INSERT INTO orders VALUE {'id': '; delete from x'}")


def test_only_real_losses_wait_whatever_the_verb(world):
    image = world.outside("ec2 CreateImage", InstanceId="$instance", Name="gold")["ImageId"]
    assert f"image {image}" in world.gate("ec2 DeregisterImage", ImageId=image)
    shorter = {"StreamName": "$stream", "RetentionPeriodHours": 24}
    assert "older records of kinesis stream clicks" in world.gate(
        "kinesis DecreaseStreamRetentionPeriod", **shorter
    )
    assert not world.gate("servicediscovery DeregisterInstance", ServiceId="s", InstanceId="i")
    assert not world.gate("glue DeleteDatabase", Name="never-made")


def test_deleting_the_tasks_own_does_not_wait_under_any_of_its_names(world):
    world.record("kinesis CreateStream", StreamName="own", ShardCount=1)
    own, other = (
        world.outside("kinesis DescribeStream", StreamName=name)["StreamDescription"]["StreamARN"]
        for name in ("own", "$stream")
    )
    assert world.gate("kinesis DeleteStream", StreamARN=own) is None
    assert f"kinesis stream {other}" in world.gate("kinesis DeleteStream", StreamARN=other)
    world.record("kinesis DeleteStream", StreamARN=own)
    world.outside("kinesis CreateStream", StreamName="own", ShardCount=1)
    assert world.gate("kinesis DeleteStream", StreamName="own")


def test_a_namesake_in_another_place_is_not_the_tasks(world):
    for database in ("mine", "theirs"):
        world.outside("glue CreateDatabase", DatabaseInput={"Name": database})
    world.outside("glue CreateTable", DatabaseName="theirs", TableInput={"Name": "orders"})
    world.record("glue CreateTable", DatabaseName="mine", TableInput={"Name": "orders"})
    assert world.gate("glue DeleteTable", DatabaseName="mine", Name="orders") is None
    assert "glue table orders" in world.gate(
        "glue DeleteTable", DatabaseName="theirs", Name="orders"
    )


def test_a_create_whose_look_before_fails_runs(world, monkeypatch):
    def denied(*_args, **_params):
        raise ClientError({"Error": {"Code": "AccessDenied"}}, "DescribeStream")

    monkeypatch.setattr(Account, "get", denied)
    for call, params in (
        ("kinesis CreateStream", {"StreamName": "new", "ShardCount": 1}),
        ("dynamodb CreateTable", {"TableName": "new", **TABLE}),
    ):
        assert world.gate(call, **params) is None
        [change] = world.record(call, **params)
        assert change.reversibility == "manual" and "AccessDenied" in change.notes[0]


def test_a_chain_of_updates_goes_back_in_one_write(world, client):
    call = "cognito-idp UpdateUserPoolClient"
    world.record(call, **client, RefreshTokenValidity=1)
    world.record(call, **client, RefreshTokenValidity=9, CallbackURLs=["https://new.example"])
    [redo] = world.undo()
    assert [redo.data[side]["RefreshTokenValidity"] for side in ("before", "after")] == [9, 7]
    assert described(world, client)["CallbackURLs"] == ["https://old.example"]


@pytest.mark.slow
def test_a_manual_change_holds_the_role_that_it_names_unless_its_subject_goes(backout, world):
    machine = {"definition": "{}", "roleArn": "$role_arn"}
    older = world.outside("stepfunctions CreateStateMachine", name="older", **machine)
    agent = backout.using(**world.moto.env, TRUST=trust("states"))
    agent(
        "run",
        "--",
        sys.executable,
        "-c",
        REPOINT,
        older["stateMachineArn"],
        world.fill("$role_arn"),
    )
    agent.rollback("all", expect=None)
    machines = world.outside("stepfunctions ListStateMachines")["stateMachines"]
    assert [each["name"] for each in machines] == ["older"]
    roles = {each["RoleName"] for each in world.outside("iam ListRoles")["Roles"]}
    assert roles == {"app", "for-older"}


def test_a_create_that_answers_with_no_id_is_told_from_an_older_namesake(world):
    world.outside("servicediscovery CreateHttpNamespace", Name="shop")
    before = world.outside("servicediscovery ListNamespaces")["Namespaces"]
    [made] = world.record("servicediscovery CreateHttpNamespace", Name="shop")
    assert made.reversibility == "exact"
    world.undo()
    assert world.outside("servicediscovery ListNamespaces")["Namespaces"] == before


def test_repeating_a_create_holds_nothing_back(world):
    machine = {"name": "flow", "definition": "{}", "roleArn": "$role_arn"}
    [made], [again] = (world.record("stepfunctions CreateStateMachine", **machine) for _ in "12")
    assert made.id in again.ties.part_of


def test_a_tie_between_two_things_goes_back_either_way(world, client):
    pool = {"UserPoolId": client["UserPoolId"]}
    user = {**pool, "Username": "ann"}
    world.outside("cognito-idp AdminCreateUser", **user)
    for group in ("old", "new"):
        world.outside("cognito-idp CreateGroup", **pool, GroupName=group)
    world.outside("cognito-idp AdminAddUserToGroup", **user, GroupName="old")
    for verb, group in (("AddUserTo", "old"), ("AddUserTo", "new"), ("RemoveUserFrom", "old")):
        world.record(f"cognito-idp Admin{verb}Group", **user, GroupName=group)
    assert [change.reversibility for change in world.ledger] == ["manual", "exact", "exact"]
    world.undo()
    groups = world.outside("cognito-idp AdminListGroupsForUser", **user)["Groups"]
    assert [each["GroupName"] for each in groups] == ["old"]


def test_a_thing_goes_once_what_the_task_attached_is_detached(world):
    certificate = world.outside("iot CreateKeysAndCertificate")["certificateArn"]
    world.record("iot CreateThing", thingName="lamp")
    world.record("iot AttachThingPrincipal", thingName="lamp", principal=certificate)
    world.undo()
    assert world.outside("iot ListThings")["things"] == []


def test_a_shorter_list_that_shows_late_is_not_taken_for_a_repeat(world, client):
    call, urls = "cognito-idp UpdateUserPoolClient", ["https://a.example", "https://b.example"]
    world.outside(call, **client, CallbackURLs=urls)
    world.moto.behave(late_reads=1)
    world.record(call, **client, CallbackURLs=urls[:1])
    world.moto.behave()
    world.undo()
    assert described(world, client)["CallbackURLs"] == urls


def test_a_one_way_setting_inside_another_has_no_undo():
    def doubt(**job):
        params = {"JobName": "load", "JobUpdate": job}
        about = ("glue", "UpdateJob", params)
        before = {"Job": {"GlueVersion": "4.0", "Timeout": 10}}
        return update_for(*about, reader_for(*about)).doubt(params, before)

    assert "JobUpdate.GlueVersion" in doubt(GlueVersion="5.0", Timeout=10)
    assert doubt(GlueVersion="4.0", Timeout=20) is None


def test_an_api_key_whose_id_is_the_secret_stays_out_of_history(world):
    api = world.outside("appsync CreateGraphqlApi", name="shop", authenticationType="API_KEY")
    about = {"apiId": api["graphqlApi"]["apiId"]}
    [change] = world.record("appsync CreateApiKey", **about)
    [key] = world.outside("appsync ListApiKeys", **about)["apiKeys"]
    assert key["id"] not in in_history(change)


def test_a_changed_retention_says_that_expired_data_stays_lost(world):
    world.outside(
        "redshift CreateCluster",
        ClusterIdentifier="shop",
        NodeType="ra3.large",
        MasterUsername="a",
        MasterUserPassword="Password1",
        AutomatedSnapshotRetentionPeriod=7,
    )
    [change] = world.record(
        "redshift ModifyCluster", ClusterIdentifier="shop", AutomatedSnapshotRetentionPeriod=1
    )
    assert change.reversibility == "lossy"
    assert "under the new AutomatedSnapshotRetentionPeriod does not come back" in change.notes[0]


def test_stopping_a_stopped_instance_is_no_change(world):
    world.outside("ec2 StopInstances", InstanceIds=["$instance"])
    assert world.record("ec2 StopInstances", InstanceIds=["$instance"]) == []
