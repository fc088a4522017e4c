"""CloudFormation: what waits, what an undo refuses, and what it cannot put back."""

import json

import pytest

from backout.compensations.aws.account import Account
from backout.compensations.aws.services import cloudformation
from backout.compensations.aws.services.cloudformation_templates import Definition, fate
from backout.model.errors import BackoutError, Conflict
from tests.aws.cases.stacks import JOBS, NEXT, stack, table, template
from tests.aws.inventory import inventory

CREATE, UPDATE = "cloudformation CreateStack", "cloudformation UpdateStack"
PROPOSE, EXECUTE = "cloudformation CreateChangeSet", "cloudformation ExecuteChangeSet"
ORDER = {"TableName": "orders", "Item": {"id": {"S": "1"}}}


def seen(world):
    return inventory(world.moto, "cloudformation", "sqs", "dynamodb")


def answering(monkeypatch, operation, edit):
    """Adds to an answer what AWS would say, and moto does not."""
    get = Account.get

    def edited(self, name, /, *path, **params):
        answer = get(self, name, *path, **params)
        if name == operation and isinstance(answer, dict):
            edit(answer)
        return answer

    monkeypatch.setattr(Account, "get", edited)


def test_a_deleted_stack_that_stays_listed_counts_as_gone(world):
    [change] = world.record(CREATE, **stack(Jobs=JOBS))
    world.undo()
    listed = world.outside("cloudformation ListStacks")["StackSummaries"]
    assert [each["StackStatus"] for each in listed] == ["DELETE_COMPLETE"]
    assert world.plan(change).done
    assert "QueueUrls" not in world.outside("sqs ListQueues")


def test_an_update_waits_only_if_it_loses_data(world):
    kept = table("kept", DeletionPolicy="Retain")
    whole = {"Orders": table(), "Kept": kept, "Jobs": JOBS}
    world.outside(CREATE, **stack(**whole))

    def gate(**changes):
        resources = {name: each for name, each in (whole | changes).items() if each}
        return world.gate(UPDATE, **stack("new", **resources))

    assert gate(Orders=None) == (
        "It changes stack shop, and so destroys the data in table orders, which it deletes."
    )
    assert "table orders, which it replaces" in gate(Orders=table("other"))
    assert gate() is gate(Kept=None) is gate(Jobs=None) is gate(More=table("more")) is None
    url = world.outside("sqs GetQueueUrl", QueueName="jobs")["QueueUrl"]
    world.outside("sqs SendMessage", QueueUrl=url, MessageBody="work")
    assert "jobs, which it deletes" in gate(Jobs=None)


def test_templates_in_s3_and_nested_stacks_are_read(world):
    def upload(name, body):
        world.outside("s3 PutObject", Bucket="$bucket", Key=name, Body=body)
        return f"https://logs.s3.amazonaws.com/{name}"

    def parent(url):
        properties = {"TemplateURL": url, "Parameters": {"Title": "child"}}
        return stack(Child={"Type": "AWS::CloudFormation::Stack", "Properties": properties})

    world.outside(CREATE, **parent(upload("1", template(Orders=table()))))
    assert world.gate(UPDATE, **parent(upload("2", template(Orders=table(), Jobs=JOBS)))) is None
    assert "table orders" in world.gate(UPDATE, **parent(upload("3", template())))
    assert "table orders" in world.gate(UPDATE, **stack())
    by_url = {"StackName": "shop", "Parameters": stack()["Parameters"]}
    same = upload("top", parent("https://logs.s3.amazonaws.com/1")["TemplateBody"])
    assert world.gate(UPDATE, **by_url, TemplateURL=same) is None
    assert "may delete" in world.gate(UPDATE, **by_url, TemplateURL=f"{same}-missing")


YAML = """
Parameters:
  Size: {Default: small}
  Stage: {Default: prod}
  Range: {Default: 10.0.1.0/24}
Mappings: {Names: {prod: {db: orders}, live: {db: orders}, test: {db: scratch}}}
Conditions:
  Needed: !Not [!Equals [!Ref Stage, none]]
Resources:
  Subnet: {Type: AWS::EC2::Subnet, Properties: {CidrBlock: !Ref Range}}
  Server: {Type: AWS::EC2::Instance, Properties: {SubnetId: !GetAtt Subnet.SubnetId}}
  Files: {Type: AWS::S3::Bucket, Properties: {BucketName: !Sub "${AWS::StackName}-${Size}"}}
  Database:
    Type: AWS::RDS::DBInstance
    Condition: Needed
    Properties:
      DBInstanceClass: !Ref Size
      DBName: !If [Needed, !FindInMap [Names, !Ref Stage, db], !Ref AWS::NoValue]
"""


@pytest.mark.parametrize(
    ("values", "fates"),
    [
        ({"Stage": "live"}, {}),
        ({"Size": "large"}, {"Files": "replaces"}),
        ({"Stage": "test"}, {"Database": "replaces"}),
        ({"Stage": "none"}, {"Database": "deletes"}),
        ({"Range": "10.0.2.0/24"}, {"Server": "replaces"}),
    ],
)
def test_a_parameter_is_followed_through_the_template(values, fates):
    old, new = Definition(YAML, {}), Definition(YAML, values)
    assert {name: what for name in old.holders() if (what := fate(name, old, new))} == fates


@pytest.mark.parametrize("body", ["[", "text", "Resources: 3", "Resources: {Database: [!If x]}"])
def test_a_malformed_template_is_taken_to_drop_everything(body):
    assert fate("Database", Definition(YAML, {}), Definition(body, {})) == "deletes"


def test_a_newer_image_in_ssm_replaces_the_instance_unasked(world):
    declared = {"Image": {"Type": "AWS::SSM::Parameter::Value<String>", "Default": "/image"}}
    server = {"Type": "AWS::EC2::Instance", "Properties": {"ImageId": {"Ref": "Image"}}}
    body = json.dumps({"Parameters": declared, "Resources": {"Server": server}})
    image = {"Name": "/image", "Type": "String", "Overwrite": True}
    world.outside("ssm PutParameter", **image, Value="ami-12345678")
    world.outside(CREATE, StackName="shop", TemplateBody=body)
    again = {"StackName": "shop", "UsePreviousTemplate": True}
    assert world.gate(UPDATE, **again) is None
    world.outside("ssm PutParameter", **image, Value="ami-87654321")
    assert "AWS::EC2::Instance i-" in world.gate(UPDATE, **again)


def test_a_change_set_waits_by_what_aws_says_of_it_and_is_undone(world, monkeypatch):
    world.outside(CREATE, **stack(Orders=table()))
    before = seen(world)
    world.record(PROPOSE, **stack(), ChangeSetName="drop")
    assert "table orders" in world.gate(EXECUTE, StackName="shop", ChangeSetName="drop")
    world.record(PROPOSE, **{**stack(Orders=table(), Jobs=JOBS), **NEXT})
    assert world.gate(EXECUTE, **NEXT) is None
    with monkeypatch.context() as patch:
        change = {"LogicalResourceId": "Orders", "ResourceType": "AWS::DynamoDB::Table"}
        change |= {"Action": "Modify", "Replacement": "Conditional"}
        answering(
            patch, "DescribeChangeSet", lambda a: a["Changes"].append({"ResourceChange": change})
        )
        assert "which it may replace" in world.gate(EXECUTE, **NEXT)
        change["PolicyAction"] = "ReplaceAndRetain"
        assert world.gate(EXECUTE, **NEXT) is None
    world.record(EXECUTE, **NEXT)
    assert seen(world)["sqs"]
    world.undo()
    assert seen(world) == before


def test_an_import_is_only_listed_since_its_undo_would_delete_what_existed(world, monkeypatch):
    world.outside(CREATE, **stack())
    world.outside(PROPOSE, **{**stack(Jobs=JOBS), **NEXT})
    answering(
        monkeypatch,
        "DescribeChangeSet",
        lambda answer: answer["Changes"][0]["ResourceChange"].update(Action="Import"),
    )
    assert [change.reversibility for change in world.record(EXECUTE, **NEXT)] == ["manual"]


@pytest.mark.parametrize("call", [CREATE, UPDATE])
def test_an_undo_deletes_a_table_that_others_filled_only_by_force(world, call):
    if call == UPDATE:
        world.outside(CREATE, **stack())
    before = seen(world)
    world.record(call, **stack(Orders=table()))
    world.outside("dynamodb PutItem", **ORDER)
    with pytest.raises(Conflict, match="deletes table orders, which is not empty") as refusal:
        world.undo()
    assert not refusal.value.manual_command
    assert world.outside("dynamodb Scan", TableName="orders")["Count"] == 1
    world.undo(force=True)
    assert seen(world) == before


def test_the_tasks_own_items_do_not_stop_the_undo(world):
    [made] = world.record(CREATE, **stack(Orders=table()))
    [item] = world.record("dynamodb PutItem", **ORDER)
    assert not world.plan(made, item).notes


def test_a_plan_names_data_that_it_cannot_look_at(world):
    stream = {"Type": "AWS::Kinesis::Stream", "Properties": {"Name": "clicks", "ShardCount": 1}}
    [change] = world.record(CREATE, **stack(Clicks=stream))
    assert "deletes AWS::Kinesis::Stream clicks, with whatever" in world.plan(change).notes[0]


def test_a_replaced_queue_is_not_replaced_again_without_force(world):
    world.outside(CREATE, **stack(Jobs=JOBS))
    [change] = world.record(UPDATE, **stack(Jobs={**JOBS, "Properties": {"QueueName": "other"}}))
    assert change.reversibility == "lossy"
    assert "The data in Jobs does not come back." in change.notes
    with pytest.raises(Conflict, match="replaces queue"):
        world.undo()


def test_a_retained_table_is_not_replaced_by_an_empty_one(world):
    world.outside(CREATE, **stack(Orders=table(DeletionPolicy="Retain")))
    [change] = world.record(UPDATE, **stack())
    assert (change.reversibility, change.manual_command) == ("manual", None)
    assert "Import it again" in change.notes[0]


def test_a_hidden_parameter_keeps_its_value_and_a_new_one_is_listed(world):
    def version(title, password):
        values = [*stack(title)["Parameters"], {"ParameterKey": "Password", **password}]
        body = template(("Title", "Password"))
        # moto hides a value only if it equals the name.
        return {"StackName": "shop", "TemplateBody": body, "Parameters": values}

    world.outside(CREATE, **version("old", {"ParameterValue": "Password"}))
    before = seen(world)
    [change] = world.record(UPDATE, **version("new", {"UsePreviousValue": True}))
    [update, _] = world.plan(change).data.calls
    assert {"ParameterKey": "Password", "UsePreviousValue": True} in update.params["Parameters"]
    world.undo()
    assert seen(world) == before
    listed = world.record(UPDATE, **version("new", {"ParameterValue": "hunter2-hunter2"}))[-1]
    assert "earlier value of Password" in listed.notes[0]
    assert "hunter2" not in listed.model_dump_json(exclude={"data"}) + listed.data["details"]


def test_a_template_too_long_to_send_is_listed_unless_it_stayed(world):
    long = json.dumps({**json.loads(template()), "Metadata": {"text": "x" * 52_000}})
    world.outside("s3 PutObject", Bucket="$bucket", Key="long", Body=long)
    url = "https://logs.s3.amazonaws.com/long"
    world.outside(CREATE, StackName="shop", TemplateURL=url, Parameters=stack()["Parameters"])
    before = seen(world)
    values = stack("new")["Parameters"]
    world.record(UPDATE, StackName="shop", UsePreviousTemplate=True, Parameters=values)
    world.undo()
    assert seen(world) == before
    [change] = world.record(UPDATE, **stack())
    assert (change.reversibility, change.manual_command) == ("manual", None)
    assert "x" * 52_000 in change.data["details"]


def test_an_undo_first_waits_for_the_update_in_progress_and_lifts_protection(world, monkeypatch):
    [made] = world.record(CREATE, **stack(), EnableTerminationProtection=True)
    assert [api.operation for api in world.plan(made).data.calls] == [
        "UpdateTerminationProtection",
        "DeleteStack",
        "StackDeleteComplete",
    ]
    [change] = world.record(UPDATE, **stack("new"))
    answering(monkeypatch, "DescribeStacks", lambda a: a.update(StackStatus="UPDATE_IN_PROGRESS"))
    calls = [api.operation for api in world.plan(change).data.calls]
    assert calls == ["StackUpdateComplete", "UpdateStack", "StackUpdateComplete"]
    world.outside(UPDATE, **stack())
    assert "still changing stack shop" in world.plan(change).notes[0]


def test_a_template_that_shows_only_after_the_update_is_put_back_too(world, monkeypatch):
    world.outside(CREATE, **stack())
    before = seen(world)
    with monkeypatch.context() as patch:
        answering(patch, "DescribeStacks", lambda a: a.update(StackStatus="UPDATE_IN_PROGRESS"))
        patch.setattr(cloudformation, "template_of", lambda *_, **__: template())
        world.record(UPDATE, **stack("new", Jobs=JOBS))
    world.undo()
    assert seen(world) == before


def test_a_stack_that_aws_failed_to_roll_back_is_not_taken_for_undone(world, monkeypatch):
    world.outside(CREATE, **stack())
    [change] = world.record(UPDATE, **stack("new"))
    world.outside(UPDATE, **stack())
    assert world.plan(change).done
    stuck = {"StackStatus": "UPDATE_ROLLBACK_FAILED"}
    answering(monkeypatch, "DescribeStacks", lambda answer: answer.update(stuck))
    with pytest.raises(BackoutError, match="continue-update-rollback"):
        world.plan(change)


def test_a_template_goes_back_letter_for_letter(world):
    metadata = '{"Metadata": {"Version": 1.10, "Statement": ["b", "a"], "Subnets": ["b", "a"]}, '
    body = metadata + template()[1:]
    world.outside(CREATE, **{**stack(), "TemplateBody": body})
    [change] = world.record(UPDATE, **stack("new"))
    assert world.plan(change).data.calls[0].params["TemplateBody"] == body


def test_a_template_that_aws_may_have_garbled_is_sent_only_with_a_warning(world):
    garbled = {"TemplateBody": '{"Description": "Caf?", ' + template()[1:]}
    world.outside(CREATE, **stack() | garbled)
    [renamed] = world.record(UPDATE, **stack("new") | garbled)
    assert renamed.reversibility == "exact"
    assert world.plan(renamed).data.calls[0].params["UsePreviousTemplate"] is True
    [rewritten] = world.record(UPDATE, **stack("new"))
    assert rewritten.reversibility == "lossy" and "not ASCII" in rewritten.notes[0]


def test_deleting_waits_unless_the_task_made_the_stack(world):
    world.record(CREATE, **stack())
    world.record(PROPOSE, **{**stack("new"), **NEXT})
    assert world.gate("cloudformation DeleteChangeSet", **NEXT) is None
    assert world.gate("cloudformation DeleteStack", StackName="shop") is None
    world.outside("cloudformation DeleteStack", StackName="shop")
    world.outside(CREATE, **stack())
    assert "stack shop" in world.gate("cloudformation DeleteStack", StackName="shop")
