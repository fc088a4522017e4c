"""Several changes to one thing go back in one write."""

import random

import pytest

from backout.compensations.aws.account import Account
from backout.local.startup.aws import is_read
from backout.model.errors import Conflict
from tests.aws.inventory import inventory
from tests.aws.world import TAGS, document


def value(world):
    found = world.outside("ssm GetParameters", Names=["/app/mode"])["Parameters"]
    return found[0]["Value"] if found else None


def timeouts(world):
    names = ["VisibilityTimeout", "DelaySeconds"]
    found = world.outside("sqs GetQueueAttributes", QueueUrl="$queue", AttributeNames=names)
    return tuple(int(found["Attributes"][name]) for name in names)


def page(world):
    listed = world.outside("s3 ListObjectsV2", Bucket="$bucket").get("Contents")
    return listed and world.outside("s3 GetObject", Bucket="$bucket", Key="page")["Body"].read()


def policy(world):
    names = world.outside("iam ListRolePolicies", RoleName="$role")["PolicyNames"]
    got = names and world.outside("iam GetRolePolicy", RoleName="$role", PolicyName="p")
    return got and got["PolicyDocument"]


def put_value(text):
    return "ssm PutParameter", {
        "Name": "/app/mode",
        "Value": text,
        "Type": "String",
        "Overwrite": True,
    }


def set_queue(**attributes):
    given = {name: str(each) for name, each in attributes.items()}
    return "sqs SetQueueAttributes", {"QueueUrl": "$queue", "Attributes": given}


def random_write(thing, draw, exists):
    number, deletes = draw.randrange(3), exists and draw.random() < 0.3
    if thing is timeouts:
        return set_queue(**{draw.choice(["VisibilityTimeout", "DelaySeconds"]): 30 * number})
    if thing is value:
        return (
            ("ssm DeleteParameter", {"Name": "/app/mode"}) if deletes else put_value(f"v{number}")
        )
    if thing is page:
        where = {"Bucket": "$bucket", "Key": "page"}
        return (
            ("s3 DeleteObject", where)
            if deletes
            else ("s3 PutObject", {**where, "Body": f"v{number}"})
        )
    where = {"RoleName": "$role", "PolicyName": "p"}
    text = document(f"s3:Get{number}")
    return (
        ("iam DeleteRolePolicy", where)
        if deletes
        else ("iam PutRolePolicy", {**where, "PolicyDocument": text})
    )


def watched(world, monkeypatch, things):
    """Every state that each thing is in, read after each write of an undo."""
    seen, call = {thing: [thing(world)] for thing in things}, Account.call

    def watching(account, operation, /, **params):
        answer = call(account, operation, **params)
        for thing in () if is_read(account.place.service, operation) else things:
            now = thing(world)
            if now != seen[thing][-1]:
                seen[thing].append(now)
        return answer

    monkeypatch.setattr(Account, "call", watching)
    return seen


@pytest.mark.parametrize(
    "seed", [1, *(pytest.param(n, marks=pytest.mark.slow) for n in range(2, 7))]
)
def test_a_watch_sees_no_state_between_the_last_and_the_first(world, monkeypatch, seed):
    draw, things = random.Random(seed), (value, timeouts, page, policy)
    if seed % 2:
        world.fill("$versioned")
    for thing in things:
        if draw.random() < 0.7:
            call, params = random_write(thing, draw, exists=False)
            world.outside(call, **params)
    first = {thing: thing(world) for thing in things}
    before = inventory(world.moto, "ssm", "sqs", "s3", "iam")
    versions = world.outside("s3 ListObjectVersions", Bucket="$bucket").get("Versions", [])
    for thing in draw.choices(things, k=16):
        call, params = random_write(thing, draw, thing(world))
        world.record(call, **params)
    last = {thing: thing(world) for thing in things}

    seen = watched(world, monkeypatch, things)
    redo = world.undo()

    for thing in things:
        assert seen[thing] == [last[thing], first[thing]][: 1 + (last[thing] != first[thing])]
    assert inventory(world.moto, "ssm", "sqs", "s3", "iam") == before
    listed = world.outside("s3 ListObjectVersions", Bucket="$bucket")
    assert (len(listed.get("Versions", [])), listed.get("DeleteMarkers")) == (len(versions), None)
    world.undo(redo)
    assert {thing: thing(world) for thing in things} == last


def _record(world, write):
    world.record(write[0], **write[1])


def _colleague(world, write):
    world.outside(write[0], **write[1])


@pytest.mark.parametrize("late", [(True, True), (True, False), (False, True)], ids=str)
def test_writes_that_did_not_show_in_time_go_back_in_one_write_too(world, monkeypatch, late):
    timeouts(world)
    monkeypatch.setattr("backout.compensations.aws.settling._wait_for", lambda _watches: None)
    for number, is_late in enumerate(late, 1):
        world.moto.behave(late_reads=2 * is_late)
        _record(world, set_queue(VisibilityTimeout=number))
    assert ["unconfirmed" in each.label for each in world.ledger] == list(late)
    world.moto.behave()
    seen = watched(world, monkeypatch, [timeouts])
    world.undo()
    assert seen[timeouts] == [(2, 0), (30, 0)]


def test_what_a_colleague_set_in_between_stays(world):
    _record(world, set_queue(VisibilityTimeout=1))
    _colleague(world, set_queue(DelaySeconds=7))
    _record(world, set_queue(VisibilityTimeout=2))
    world.undo()
    assert timeouts(world) == (30, 7)


def test_a_colleagues_value_that_a_later_step_overwrote_comes_back_and_is_a_conflict(world):
    _record(world, set_queue(VisibilityTimeout=1))
    _colleague(world, set_queue(VisibilityTimeout=7))
    _record(world, set_queue(VisibilityTimeout=2))
    with pytest.raises(Conflict):
        world.undo()
    assert timeouts(world) == (7, 0)


def test_a_new_thing_that_a_colleague_changed_between_two_steps_is_not_deleted(world):
    world.record("sqs CreateQueue", QueueName="fresh")
    world.names["queue"] = world.outside("sqs GetQueueUrl", QueueName="fresh")["QueueUrl"]
    _colleague(world, set_queue(DelaySeconds=7))
    _record(world, set_queue(VisibilityTimeout=2))
    with pytest.raises(Conflict, match="DelaySeconds"):
        world.undo()
    assert timeouts(world) == (2, 7)


def test_what_took_the_name_of_a_thing_that_came_and_went_is_left_even_by_force(world):
    _record(world, put_value("ours"))
    world.record("ssm DeleteParameter", Name="/app/mode")
    _colleague(world, put_value("theirs"))
    assert world.undo(force=True) == []
    assert value(world) == "theirs"


def test_what_a_colleague_gave_a_thing_that_came_and_went_comes_back(world):
    _record(world, put_value("ours"))
    about = {"ResourceType": "Parameter", "ResourceId": "/app/mode"}
    world.outside("ssm AddTagsToResource", **about, Tags=TAGS)
    world.record("ssm DeleteParameter", Name="/app/mode")
    with pytest.raises(Conflict, match="team"):
        world.undo()
    assert world.outside("ssm ListTagsForResource", **about)["TagList"] == TAGS
