"""RDS instances and clusters."""

from collections.abc import Callable, Iterator
from typing import Any

import jmespath

from backout.compensations.aws.account import Account
from backout.compensations.aws.parts import tags
from backout.compensations.aws.rds_settings import (
    RETENTION,
    backups_lost,
    cancel,
    described,
    modify,
    noun_of,
    once_applied,
    settings,
    steady,
)
from backout.compensations.aws.resource import (
    ApiCall,
    Extra,
    Key,
    Locate,
    Part,
    Resource,
    Thing,
    at,
    noted,
    on,
)
from backout.compensations.aws.states import DELETING, State, present

_CAPACITY = "ServerlessV2ScalingConfiguration"
_PROTECTION = "DeletionProtection"
_ONE_WAY = "EngineVersion AllocatedStorage StorageType Iops StorageThroughput"
_SHARED = "VpcSecurityGroupIds PreferredBackupWindow EnableIAMDatabaseAuthentication"
"""Settings that a member takes from its cluster."""
_ORIGIN = (
    "{ReplicaOf: ReadReplicaSourceDBInstanceIdentifier || ReplicationSourceIdentifier,"
    " _born: DbiResourceId || DbClusterResourceId, _cluster: cluster, _key: KmsKeyId,"
    " _subnets: DBSubnetGroup.DBSubnetGroupName || DBSubnetGroup}"
)


def named(parameter: str, path: str = "") -> Locate:
    """RDS stores names in lower case."""
    return at(parameter, path or parameter, str.lower)


def rds_row(kind: str, key: str, **row: Any) -> Resource:
    """What all of RDS's rows share. `kind` is the thing's word in an ARN."""

    def arn(thing: Thing) -> str:
        return thing.account.arn("rds", f"{kind}:{thing.first}")

    def name_in(arn: str) -> str | None:
        return arn.split(":")[6].lower() if arn.split(":")[5:-1] == [kind] else None

    own_tags = tags(
        ("ListTagsForResource", "TagList"),
        "AddTagsToResource",
        "RemoveTagsFromResource",
        address=lambda thing: {"ResourceName": arn(thing)},
        locate=at(key, "ResourceName", name_in),
    )
    parts = (*row.pop("parts", ()), own_tags)
    return Resource(service="rds", key=(key,), parts=parts, aliases=lambda t, _: [arn(t)], **row)


def _read(thing: Thing, names: str) -> State | None:
    found = described(thing)
    if not found or found["status"] == "deleting":
        return DELETING if found else None
    own = settings(found, names if found["cluster"] else f"{names} {_SHARED}")
    return own | present(jmespath.search(_ORIGIN, found))


def _unless_a_member(read: Callable[[State], State]) -> Callable[[Thing], State]:
    return lambda thing: {} if (found := described(thing)).get("cluster") else read(found)


def _switch(thing: Thing, _now: State, wanted: State) -> list[ApiCall]:
    noun = noun_of(thing)
    if wanted:
        return [*steady(thing), thing.api(f"Stop{noun}")]
    return [thing.api(f"Start{noun}"), thing.wait(f"{noun}Available")]


def _protect(thing: Thing, now: State, wanted: State) -> Iterator[ApiCall]:
    if (protected := wanted.get(_PROTECTION, False)) != now.get(_PROTECTION, False):
        yield from steady(thing)
        yield thing.api(f"Modify{noun_of(thing)}", DeletionProtection=protected)


def _final_snapshot(thing: Thing, state: State) -> str | None:
    # RDS takes no final snapshot of these, and their data stays in the cluster or the source.
    if "_cluster" in state or (noun_of(thing) == "DBInstance" and "ReplicaOf" in state):
        return None
    return f"{thing.first}-backout-{''.join(filter(str.isalnum, state['_born']))[-8:].lower()}"


def _delete(thing: Thing, state: State) -> Iterator[ApiCall]:
    noun, name = noun_of(thing), _final_snapshot(thing, state)
    if not name:
        yield thing.api(f"Delete{noun}", SkipFinalSnapshot=True)
        return
    yield from steady(thing)
    yield noted(
        thing.api(f"Delete{noun}", FinalDBSnapshotIdentifier=name),
        f"its data stays in snapshot {name}, which AWS charges for until you delete it",
    )


def _writes_for(thing: Thing) -> list[str]:
    """The cluster that it is the writer of, unless the task made that too."""
    key = present({"DBClusterIdentifier": described(thing).get("cluster")})
    if not key or thing.account.context.made(CLUSTER.id_of(thing.account, key)):
        return []
    path = "DBClusters[0].DBClusterMembers[?IsClusterWriter].DBInstanceIdentifier"
    writers = thing.account.get("DescribeDBClusters", path, **key) or ()
    return list(key.values()) * (thing.first in writers)


def _extra(name: str, path: str, writes: str) -> Extra:
    return Extra(name, lambda thing: jmespath.search(path, described(thing)), writes)


def _database(api: str, kind: str, own: str, **row: Any) -> Resource:
    """`api` is its noun in the names of calls, and `own` the settings that only it has."""
    key = f"{api}Identifier"
    names = f"{own} PreferredMaintenanceWindow AutoMinorVersionUpgrade CopyTagsToSnapshot"

    def modified(account: Account, params: dict[str, Any]) -> list[Key]:
        """Once renamed it would seem deleted, so that is left to be listed, unless it may harm."""
        renames = f"New{key}" in params and RETENTION not in params
        return [] if renames else list(named(key)(account, params))

    modifies = on(f"Modify{api}", locate=modified)
    power = Part(
        "power",
        _unless_a_member(lambda it: present({"stopped": "stop" in it.get("status", "") or None})),
        _switch,
        on(f"Start{api}", f"Stop{api}", locate=named(key)),
        detach=True,  # RDS takes a final snapshot only of one that runs.
        link=True,
    )
    protection = Part(
        "deletion protection",
        _unless_a_member(lambda it: {_PROTECTION: it.get(_PROTECTION, False)}),
        _protect,
        modifies,
        detach=True,
    )
    retention = Part(
        "backup retention",
        _unless_a_member(lambda it: settings(it, RETENTION)),
        modify,
        modifies,
        lost="Automated backups that a shorter period deleted do not come back.",
    )
    capacity = Part(
        "serverless capacity",
        lambda thing: settings(described(thing), _CAPACITY),
        modify,
        modifies,
        by_hand=lambda old, _: None if _CAPACITY in old else "RDS cannot remove a capacity range.",
    )
    engine = Part(
        "engine and storage",
        _unless_a_member(lambda it: settings(it, _ONE_WAY)),
        cancel,
        modifies,
        by_hand=once_applied,
        lost="It can be cancelled only while it is pending.",
    )
    covered = f"{names} {_SHARED} {_ONE_WAY} {RETENTION} {_CAPACITY} {_PROTECTION}"
    return rds_row(
        kind,
        key,
        read=lambda thing: _read(thing, names),
        updates=modifies,
        deletes=on(f"Delete{api}", locate=named(key)),
        covers={f"Modify{api}": f"{covered} ApplyImmediately AllowMajorVersionUpgrade"},
        update=modify,
        delete=_delete,
        leaves=lambda t, s: [f"final snapshot {name}"] if (name := _final_snapshot(t, s)) else [],
        harm=backups_lost,
        # The last is undone first, so a pending upgrade is cancelled before anything is applied.
        parts=(power, protection, retention, *[capacity] * (kind == "cluster"), engine),
        lost="Its data and automated backups go with it, except for any snapshot.",
        patience=1800,
        lag=5,
        **row,
    )


INSTANCE = _database(
    "DBInstance",
    "db",
    "DBInstanceClass DBParameterGroupName MultiAZ PubliclyAccessible MaxAllocatedStorage "
    "PromotionTier",
    name="rds-instance",
    noun="database",
    part_of=lambda _, state: filter(None, [state.get("_cluster")]),
    creates={
        **on(
            "CreateDBInstance",
            "CreateDBInstanceReadReplica",
            "RestoreDBInstanceFromDBSnapshot",
            locate=named("DBInstanceIdentifier"),
        ),
        "RestoreDBInstanceToPointInTime": named(
            "DBInstanceIdentifier", "TargetDBInstanceIdentifier"
        ),
    },
    extras=(
        _extra(
            "read replicas",
            "[ReadReplicaDBInstanceIdentifiers, ReadReplicaDBClusterIdentifiers][]",
            "ReadReplica",
        ),
        Extra("role as the writer of its cluster", _writes_for, "^$"),
    ),
)

CLUSTER = _database(
    "DBCluster",
    "cluster",
    "DBClusterParameterGroupName DBClusterInstanceClass Port",
    name="rds-cluster",
    noun="database cluster",
    creates=on(
        "CreateDBCluster",
        "RestoreDBClusterFromSnapshot",
        "RestoreDBClusterToPointInTime",
        locate=named("DBClusterIdentifier"),
    ),
    extras=(
        # A Multi-AZ cluster, which has a class, makes and deletes its own.
        _extra(
            "instances",
            "!DBClusterInstanceClass && DBClusterMembers[].DBInstanceIdentifier",
            "CreateDBInstance",
        ),
        _extra("read replicas", "ReadReplicaIdentifiers", "CreateDBCluster|ReadReplica"),
    ),
)

RESOURCES = [INSTANCE, CLUSTER]
