"""What RDS needs beyond the contract: pending modifications, final snapshots and backups."""

import pytest

from backout.model.errors import Conflict, LeftAlone
from tests.aws.cases.databases import CLUSTER, DATABASE, DB
from tests.aws.inventory import inventory

NEW = {"DBInstanceIdentifier": "new"}
MEMBER = {"DBInstanceClass": "db.r5.large", "Engine": "aurora-postgresql"}


def database(world, name="orders"):
    return world.outside("rds DescribeDBInstances", DBInstanceIdentifier=name)["DBInstances"][0]


def snapshots(world):
    found = world.outside("rds DescribeDBSnapshots", SnapshotType="manual")["DBSnapshots"]
    return [each["DBSnapshotIdentifier"] for each in found]


@pytest.fixture
def queueing(world):
    """The database, with modifications that wait for its maintenance window."""
    arn = database(world, "$database")["DBInstanceArn"]
    world.outside("rds AddTagsToResource", ResourceName=arn, Tags=[{"Key": "queues", "Value": ""}])
    return world


def maintenance_window(world):
    world.outside("rds ModifyDBInstance", **DB, ApplyImmediately=True)


def test_pending_modifications_are_cancelled_and_never_applied(queueing):
    world, before = queueing, inventory(queueing.moto, "rds")
    asked = {"DBInstanceClass": "db.m5.large", "EngineVersion": "17.2", "AllocatedStorage": 99}
    changes = world.record("rds ModifyDBInstance", **DB, **asked)
    assert database(world)["PendingModifiedValues"] == asked
    assert [each.reversibility for each in changes] == ["exact", "lossy"]
    world.undo()
    maintenance_window(world)
    assert inventory(world.moto, "rds") == before


def test_the_maintenance_window_is_no_conflict_but_an_upgrade_then_stays(queueing):
    world = queueing
    size, engine = world.record(
        "rds ModifyDBInstance", **DB, DBInstanceClass="db.m5.large", EngineVersion="17.2"
    )
    maintenance_window(world)
    with pytest.raises(LeftAlone, match="cannot shrink storage or downgrade"):
        world.undo([engine])
    assert "restarts" in world.plan(size).summary
    world.undo([size])
    now = database(world)
    assert (now["DBInstanceClass"], now["EngineVersion"]) == ("db.t3.micro", "17.2")


def test_an_undo_does_not_set_off_a_colleagues_pending_upgrade(queueing):
    world = queueing
    [change] = world.record("rds ModifyDBInstance", **DB, MultiAZ=True, ApplyImmediately=True)
    world.outside("rds ModifyDBInstance", **DB, EngineVersion="17.2")
    assert "maintenance window" in world.plan(change).summary
    world.undo()
    now = database(world)
    assert now["EngineVersion"] == "16.3"
    assert now["PendingModifiedValues"] == {"EngineVersion": "17.2", "MultiAZ": False}


def test_what_cannot_go_back_is_listed_and_the_rest_goes_back(world):
    asked = {"AllocatedStorage": 99, "MultiAZ": True, "MasterUserPassword": "second-password"}
    assert world.gate("rds ModifyDBInstance", **DB, **asked) is None
    _, storage, password = world.record(
        "rds ModifyDBInstance", **DB, **asked, ApplyImmediately=True
    )
    assert (storage.reversibility, storage.manual_command) == ("manual", None)
    assert '-  "AllocatedStorage": 20' in storage.data["details"]
    assert "MasterUserPassword" in password.notes[0]
    assert "second-password" not in repr(world.ledger)
    world.undo()
    assert (database(world)["MultiAZ"], database(world)["AllocatedStorage"]) == (False, 99)


def test_turning_off_backups_waits_and_other_periods_do_not(world):
    gate = world.gate("rds ModifyDBInstance", **DB, BackupRetentionPeriod=0)
    assert "database orders" in gate and "every automated backup" in gate
    # It is too young to have a backup from before yesterday.
    for days in (1, 7, 14):
        assert world.gate("rds ModifyDBInstance", **DB, BackupRetentionPeriod=days) is None
    [change] = world.record("rds ModifyDBInstance", **DB, BackupRetentionPeriod=0)
    assert change.reversibility == "lossy"
    world.undo()
    assert database(world)["BackupRetentionPeriod"] == 7


def test_a_created_database_leaves_a_final_snapshot_that_the_plan_names(world):
    world.moto.behave()
    [change] = world.record("rds CreateDBInstance", **NEW, **DATABASE, DeletionProtection=True)
    world.outside("rds StopDBInstance", **NEW)
    summary = world.plan(change).summary
    world.undo()
    [name] = snapshots(world)
    assert f"snapshot {name}," in summary
    assert world.outside("rds DescribeDBInstances")["DBInstances"] == []


def test_a_cluster_goes_after_its_members_and_only_it_leaves_a_snapshot(world):
    world.moto.behave()
    before = inventory(world.moto, "rds")
    about = {"DBClusterIdentifier": "new"}
    login = {"MasterUsername": "root", "MasterUserPassword": "first-password"}
    world.record("rds CreateDBCluster", **about, Engine="aurora-postgresql", **login)
    world.record("rds CreateDBInstance", **NEW, **about, **MEMBER)
    world.undo()
    assert (inventory(world.moto, "rds"), snapshots(world)) == (before, [])
    assert world.outside("rds DescribeDBClusterSnapshots", SnapshotType="manual")[
        "DBClusterSnapshots"
    ]


def test_a_member_that_has_become_the_writer_stays(world):
    world.outside("rds CreateDBInstance", DBInstanceIdentifier="old", **CLUSTER, **MEMBER)
    world.record("rds CreateDBInstance", **NEW, **CLUSTER, **MEMBER)
    world.outside("rds FailoverDBCluster", **CLUSTER, TargetDBInstanceIdentifier="new")
    with pytest.raises(Conflict, match="writer"):
        world.undo()
    assert database(world, "new")


def test_a_database_with_a_colleagues_replica_stays(world):
    world.record("rds CreateDBInstance", **NEW, **DATABASE)
    copy = {"DBInstanceIdentifier": "copy", "SourceDBInstanceIdentifier": "new"}
    world.outside("rds CreateDBInstanceReadReplica", **copy)
    with pytest.raises(Conflict, match="read replicas"):
        world.undo()
    assert database(world, "new")


def test_turning_off_protection_that_is_off_is_no_change(world):
    assert world.record("rds ModifyDBInstance", **DB, DeletionProtection=False) == []


def test_a_renamed_database_is_listed_and_not_taken_for_deleted(world):
    [change] = world.record("rds ModifyDBInstance", **DB, NewDBInstanceIdentifier="renamed")
    assert change.reversibility == "manual"


def test_resetting_the_tasks_parameter_leaves_the_others(world):
    group = {"DBParameterGroupName": "tuned"}
    family = {"DBParameterGroupFamily": "postgres16", "Description": "tuned"}
    world.outside("rds CreateDBParameterGroup", **group, **family)
    for run, name in ((world.outside, "work_mem"), (world.record, "temp_buffers")):
        setting = {"ParameterName": name, "ParameterValue": "512", "ApplyMethod": "immediate"}
        run("rds ModifyDBParameterGroup", **group, Parameters=[setting])
    world.undo()
    left = world.outside("rds DescribeDBParameters", **group, Source="user")["Parameters"]
    assert [each["ParameterName"] for each in left] == ["work_mem"]
