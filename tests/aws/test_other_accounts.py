"""Calls that name a thing in another account."""

import pytest

from backout.compensations.recorder import Outcome
from backout.compensations.registry import recorder_for
from tests.support.aws import ACCOUNT, REGION

OTHER = "222222222222"


def elsewhere(service, name):
    return f"arn:aws:{service}:{REGION}:{OTHER}:{name}"


ORDERS = elsewhere("dynamodb", "table/orders")
ITEM = {"id": {"S": "1"}}
ELSEWHERE = [
    ("ecr DeleteRepository", {"repositoryName": "app", "registryId": OTHER, "force": True}, True),
    ("lambda DeleteFunction", {"FunctionName": elsewhere("lambda", "function:resize")}, True),
    ("lambda DeleteFunction", {"FunctionName": f"{OTHER}:function:resize"}, True),
    ("dynamodb DeleteTable", {"TableName": ORDERS}, True),
    (
        "dynamodb BatchWriteItem",
        {"RequestItems": {ORDERS: [{"DeleteRequest": {"Key": ITEM}}]}},
        True,
    ),
    ("dynamodb PutItem", {"TableName": ORDERS, "Item": ITEM}, False),
    ("events DeleteRule", {"Name": "a", "EventBusName": elsewhere("events", "event-bus/b")}, True),
    ("sqs DeleteQueue", {"QueueUrl": f"https://sqs.{REGION}.amazonaws.com/{OTHER}/jobs"}, True),
    ("sns DeleteTopic", {"TopicArn": elsewhere("sns", "news")}, True),
]


@pytest.mark.parametrize(("call", "params", "waits"), ELSEWHERE)
def test_another_accounts_thing_is_never_read_as_the_callers(world, call, params, waits):
    blank = world.call_for(call, params)
    intent = recorder_for("aws-api").prepare(blank, world.context)
    assert (OTHER in (intent.gate or "")) == waits
    [item] = recorder_for("aws-api").settle(intent, Outcome(exit_code=0), world.context)
    assert not item.reversible and OTHER in " ".join(item.notes)


def test_deleting_another_accounts_repository_waits_though_the_task_made_its_namesake(world):
    theirs = world.moto.client("ecr", world.moto.keys_of(OTHER))
    theirs.create_repository(repositoryName="app")
    world.record("ecr CreateRepository", repositoryName="app")
    delete = {"repositoryName": "app", "force": True}
    assert world.gate("ecr DeleteRepository", **delete, registryId=ACCOUNT) is None
    assert OTHER in world.gate("ecr DeleteRepository", **delete, registryId=OTHER)
    [item] = world.record("ecr DeleteRepository", **delete, registryId=OTHER)
    assert item.reversibility == "irreversible"
    assert theirs.describe_repositories()["repositories"] == []
    assert len(world.outside("ecr DescribeRepositories")["repositories"]) == 1


def test_naming_another_account_in_a_setting_is_still_undone(world):
    source = {"SourceArn": elsewhere("lambda", "function:a"), "SourceAccount": OTHER}
    grant = {"StatementId": "a", "Action": "lambda:InvokeFunction", "Principal": OTHER, **source}
    [change] = world.record("lambda AddPermission", FunctionName="$function", **grant)
    assert change.reversible
