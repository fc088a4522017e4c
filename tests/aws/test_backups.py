"""Snapshots, images, keys and versions: what cannot be made again."""

import jmespath
import pytest
from botocore.exceptions import ClientError

from backout.compensations.aws.account import Account
from backout.compensations.aws.services.function_aliases import VERSION
from backout.model.errors import Conflict
from tests.aws.cases.databases import CLUSTER, DB
from tests.aws.world import FIXTURES


@pytest.mark.parametrize(
    ("call", "params"),
    [
        ("rds DeleteDBInstance", {**DB, "SkipFinalSnapshot": True}),
        ("rds DeleteDBCluster", CLUSTER),
        ("rds DeleteDBSnapshot", {"DBSnapshotIdentifier": "$db_snapshot"}),
        ("rds DeleteDBClusterSnapshot", {"DBClusterSnapshotIdentifier": "$aurora_snapshot"}),
        ("ec2 DeleteSnapshot", {"SnapshotId": "$snapshot"}),
        ("ec2 DeregisterImage", {"ImageId": "$image"}),
    ],
)
def test_destroying_one_waits_names_it_and_is_irreversible(world, call, params):
    name = next(iter(world.fill(params).values()))
    assert f"{name}, which this task did not create" in world.gate(call, **params)
    assert [each.reversibility for each in world.record(call, **params)] == ["irreversible"]


@pytest.mark.parametrize(
    ("source", "backup"),
    [("database", "db_snapshot"), ("volume", "snapshot"), ("instance", "image")],
)
def test_a_backup_knows_its_source_and_does_not_need_it(world, source, backup):
    [made] = world.record(FIXTURES[source][0], **FIXTURES[source][1])
    [world.names[source]] = made.data["key"].values()
    [saved] = world.record(FIXTURES[backup][0], **FIXTURES[backup][1])
    assert saved.backup and saved.ties.backup_of == (made.id,)
    assert not set(saved.ties.uses) & set(made.ties.names)


def test_a_registered_image_leaves_the_snapshot_that_it_was_made_from(world):
    disk = {"DeviceName": "/dev/sda1", "Ebs": {"SnapshotId": "$snapshot"}}
    world.record(
        "ec2 RegisterImage", Name="a", RootDeviceName="/dev/sda1", BlockDeviceMappings=[disk]
    )
    world.undo()
    assert world.outside("ec2 DescribeImages")["Images"] == []
    assert world.outside("ec2 DescribeSnapshots", SnapshotIds=["$snapshot"])["Snapshots"]


def key_state(world, key):
    return world.outside("kms DescribeKey", KeyId=key)["KeyMetadata"]["KeyState"]


def test_scheduling_the_deletion_of_a_key_waits_names_it_and_is_undone(world):
    world.outside("kms CreateAlias", AliasName="alias/orders", TargetKeyId="$kms_key")
    arn = world.outside("kms DescribeKey", KeyId="$kms_key")["KeyMetadata"]["Arn"]
    gate = world.gate("kms ScheduleKeyDeletion", KeyId=arn, PendingWindowInDays=7)
    assert all(word in gate for word in (world.fill("$kms_key"), "alias/orders", "7 days"))
    [change] = world.record("kms ScheduleKeyDeletion", KeyId=arn, PendingWindowInDays=7)
    assert (change.reversibility, key_state(world, arn)) == ("exact", "PendingDeletion")
    world.undo()
    assert key_state(world, arn) == "Enabled"


def test_a_created_key_that_has_encrypted_something_goes_only_by_force(world):
    [change] = world.record("kms CreateKey")
    key = change.data["key"]["KeyId"]
    assert world.gate("kms ScheduleKeyDeletion", KeyId=key) is None
    sealed = world.outside("kms Encrypt", KeyId=key, Plaintext=b"words")["CiphertextBlob"]
    with pytest.raises(Conflict, match="the key has been used"):
        world.undo()
    assert key_state(world, key) == "Enabled"
    redo = world.undo(force=True)
    assert key_state(world, key) == "PendingDeletion"
    world.undo(redo)
    assert world.outside("kms Decrypt", CiphertextBlob=sealed)["Plaintext"] == b"words"


@pytest.mark.parametrize(
    "usage", [{"KeyCreationDate": "2020-01-01", "TrackingStartDate": "2026-04-01"}, None]
)
def test_a_key_whose_use_is_unknown_goes_only_by_force(world, monkeypatch, usage):
    [change], get = world.record("kms CreateKey"), Account.get

    def answer(self, name, /, *path, **params):
        if name == "GetKeyLastUsage" and not usage:
            raise ClientError({"Error": {"Code": "KMSInternalException"}}, name)
        return usage if name == "GetKeyLastUsage" else get(self, name, *path, **params)

    monkeypatch.setattr(Account, "get", answer)
    with pytest.raises(Conflict, match="could not be checked"):
        world.plan(change)


@pytest.mark.parametrize("version", ["$LATEST", "$LATEST.PUBLISHED", None])
def test_only_a_numbered_version_is_taken_for_a_new_one(version):
    answer = {"FunctionName": "resize", "Version": version}
    assert not jmespath.search(VERSION.assigned.path, answer)


def test_enabling_an_enabled_key_is_no_change(world):
    assert world.record("kms EnableKey", KeyId="$kms_key") == []


def test_publishing_what_was_published_claims_no_version(world):
    # Only from the second time does moto notice that nothing has changed.
    versions = [world.outside("lambda PublishVersion", FunctionName="$function") for _ in "ab"]
    assert world.record("lambda PublishVersion", FunctionName="$function") == []
    assert world.outside(
        "lambda GetFunction", FunctionName="resize", Qualifier=versions[-1]["Version"]
    )


def test_deleting_the_tasks_own_version_does_not_wait(world):
    world.record("lambda PublishVersion", FunctionName="$function")
    assert world.gate("lambda DeleteFunction", FunctionName="resize:1") is None
    call, params, _ = FIXTURES["function"]
    world.record(call, **params | {"FunctionName": "fresh", "Publish": True})
    assert world.gate("lambda DeleteFunction", FunctionName="fresh", Qualifier="1") is None


def test_a_permission_on_an_alias_is_undone(world):
    world.outside("lambda PublishVersion", FunctionName="$function")
    world.outside("lambda CreateAlias", FunctionName="resize", Name="live", FunctionVersion="1")
    alias = {"FunctionName": "resize", "Qualifier": "live"}
    allow = {"Action": "lambda:InvokeFunction", "Principal": "sns.amazonaws.com"}
    world.outside("lambda AddPermission", **alias, **allow, StatementId="old")
    before = world.outside("lambda GetPolicy", **alias)["Policy"]
    [change] = world.record("lambda AddPermission", **alias, **allow, StatementId="new")
    assert change.label == "changed permissions of function alias resize:live: added new"
    world.undo()
    assert world.outside("lambda GetPolicy", **alias)["Policy"] == before
