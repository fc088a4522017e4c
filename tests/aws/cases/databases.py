from tests.aws.cases.case import but, cases_for, op, tag
from tests.aws.inventory import _both, _each
from tests.aws.world import FIXTURES, TAGS
from tests.support.aws import ACCOUNT, REGION

LOGIN = {"MasterUsername": "root", "MasterUserPassword": "first-password"}
DATABASE = {"DBInstanceClass": "db.t3.micro", "Engine": "postgres", "AllocatedStorage": 20, **LOGIN}
GROUP = {"DBParameterGroupFamily": "postgres16", "Description": "old"}
DB, CLUSTER = {"DBInstanceIdentifier": "$database"}, {"DBClusterIdentifier": "$aurora"}

FIXTURES |= {
    "database": (
        "rds CreateDBInstance",
        {
            "DBInstanceIdentifier": "orders",
            **DATABASE,
            "EngineVersion": "16.3",
            "BackupRetentionPeriod": 7,
            "DBParameterGroupName": "$db_parameters",
        },
        "'orders'",
    ),
    "aurora": (
        "rds CreateDBCluster",
        {"DBClusterIdentifier": "shop", "Engine": "aurora-postgresql", **LOGIN},
        "'shop'",
    ),
    "db_parameters": (
        "rds CreateDBParameterGroup",
        {"DBParameterGroupName": "tuned", **GROUP, "Tags": TAGS},
        "'tuned'",
    ),
    "aurora_parameters": (
        "rds CreateDBClusterParameterGroup",
        {"DBClusterParameterGroupName": "tuned", **GROUP},
        "'tuned'",
    ),
    "db_subnets": (
        "rds CreateDBSubnetGroup",
        {"DBSubnetGroupName": "inner", "DBSubnetGroupDescription": "old", "SubnetIds": ["$subnet"]},
        "'inner'",
    ),
    "db_snapshot": ("rds CreateDBSnapshot", {**DB, "DBSnapshotIdentifier": "before"}, "'before'"),
    "aurora_snapshot": (
        "rds CreateDBClusterSnapshot",
        {**CLUSTER, "DBClusterSnapshotIdentifier": "before"},
        "'before'",
    ),
}
case = cases_for("rds")


def tagged(name, word="theirs", verb="AddTagsToResource"):
    return op(verb, ResourceName=f"arn:aws:rds:{REGION}:{ACCOUNT}:{name}", Tags=tag(word))


def creating(fixture):
    call, params, _ = FIXTURES[fixture]
    return op(call.split()[1], **params)


def setting(prefix, fixture, **values):
    parameters = [
        {"ParameterName": name, "ParameterValue": value, "ApplyMethod": "immediate"}
        for name, value in values.items()
    ]
    named = {f"{prefix}ParameterGroupName": fixture}
    return op(f"Modify{prefix}ParameterGroup", **named, Parameters=parameters)


def parameter_groups(prefix, kind, fixture):
    group, old = f"{prefix}ParameterGroup", setting(prefix, fixture, timezone="old")
    named = {f"{group}Name": fixture}
    copy = {
        f"Source{group}Identifier": fixture,
        f"Target{group}Identifier": "copy",
        f"Target{group}Description": "copy",
    }
    return [
        case(creating(fixture[1:]), drift=tagged(f"{kind}:tuned")),
        case(op(f"Copy{group}", **copy)),
        case(
            setting(prefix, fixture, timezone="new", work_mem="64"),
            old,
            drift=setting(prefix, fixture, timezone="theirs"),
        ),
        case(op(f"Reset{group}", **named, ResetAllParameters=True), old),
        case(op(f"Delete{group}", **named), old),
    ]


RESIZE = op("ModifyDBInstance", **DB, DBInstanceClass="db.m5.large", ApplyImmediately=True)
SCALE = op("ModifyDBCluster", **CLUSTER, PreferredMaintenanceWindow="sun:05:00-sun:06:00")
SUBNETS = op(
    "ModifyDBSubnetGroup",
    DBSubnetGroupName="$db_subnets",
    DBSubnetGroupDescription="new",
    SubnetIds=["$subnet"],
)
NEW, NEW_CLUSTER = {"DBInstanceIdentifier": "new"}, {"DBClusterIdentifier": "new"}
UNTAG = op("RemoveTagsFromResource", ResourceName=tagged("db:orders")[1]["ResourceName"])

CASES = [
    case(
        op("CreateDBInstance", **NEW, **DATABASE, DeletionProtection=True), drift=tagged("db:new")
    ),
    case(op("CreateDBInstanceReadReplica", **NEW, SourceDBInstanceIdentifier="$database")),
    case(op("RestoreDBInstanceFromDBSnapshot", **NEW, DBSnapshotIdentifier="$db_snapshot")),
    case(
        op(
            "RestoreDBInstanceToPointInTime",
            SourceDBInstanceIdentifier="$database",
            TargetDBInstanceIdentifier="new",
        )
    ),
    case(
        but(RESIZE, MultiAZ=True, BackupRetentionPeriod=14, MaxAllocatedStorage=100),
        drift=but(RESIZE, BackupRetentionPeriod=20, DBInstanceClass="db.m5.xlarge"),
    ),
    case(op("StopDBInstance", **DB)),
    case(op("StartDBInstance", **DB), op("StopDBInstance", **DB)),
    case(tagged("db:orders", "ours"), RESIZE),
    case(but(UNTAG, TagKeys=["team"]), RESIZE, tagged("db:orders", "old")),
    case(creating("aurora"), drift=tagged("cluster:shop")),
    case(
        op(
            "RestoreDBClusterFromSnapshot",
            **NEW_CLUSTER,
            SnapshotIdentifier="$aurora_snapshot",
            Engine="aurora-postgresql",
        )
    ),
    case(op("RestoreDBClusterToPointInTime", **NEW_CLUSTER, SourceDBClusterIdentifier="$aurora")),
    case(SCALE, drift=but(SCALE, PreferredMaintenanceWindow="mon:05:00-mon:06:00")),
    case(op("StopDBCluster", **CLUSTER)),
    case(op("StartDBCluster", **CLUSTER), op("StopDBCluster", **CLUSTER)),
    case(creating("db_subnets")),
    case(SUBNETS, drift=but(SUBNETS, DBSubnetGroupDescription="theirs")),
    case(op("DeleteDBSubnetGroup", DBSubnetGroupName="$db_subnets")),
    *parameter_groups("DB", "pg", "$db_parameters"),
    *parameter_groups("DBCluster", "cluster-pg", "$aurora_parameters"),
    case(creating("db_snapshot"), drift=tagged("snapshot:before")),
    case(creating("aurora_snapshot"), drift=tagged("cluster-snapshot:before")),
    *(
        case(op(f"Copy{api}", **{f"Source{api}Identifier": of, f"Target{api}Identifier": "copy"}))
        for api, of in (("DBSnapshot", "$db_snapshot"), ("DBClusterSnapshot", "$aurora_snapshot"))
    ),
]
UNDONE_ONCE = {each.name for each in CASES} - {
    "rds-CreateDBInstance",
    "rds-ModifyDBInstance",
    "rds-ModifyDBParameterGroup",
}

# They cannot be undone; test_databases.py has them.
NOT_A_CASE = {
    ("rds", f"DeleteDB{noun}") for noun in ("Instance", "Cluster", "Snapshot", "ClusterSnapshot")
}


def _instances(get):
    found = get("DescribeDBInstances", "DBInstances")
    for each in found:
        # A limit that equals the size is how RDS is told to have none.
        if each.get("MaxAllocatedStorage") == each["AllocatedStorage"]:
            del each["MaxAllocatedStorage"]
    return found


def _parameter_groups(prefix):
    group = f"{prefix}ParameterGroup"
    # RDS makes a default group with the first database of an engine, and never deletes it.
    own = f"{group}s[?!starts_with({group}Name, 'default.')]"
    return _both(
        _each(
            f"Describe{group}s",
            f"{own}.{group}Name",
            f"{group}Name",
            f"Describe{group}s",
            f"Describe{prefix}Parameters Parameters[].[ParameterName, ParameterValue]",
        ),
        _each(f"Describe{group}s", f"{own}.{group}Arn", "ResourceName", "ListTagsForResource"),
    )


def _snapshots(api):
    """Less the final snapshots that an undo leaves and reports."""
    chosen = f"SnapshotType == 'manual' && !contains({api}Identifier, '-backout-')"
    return lambda get: get(f"Describe{api}s", f"{api}s[?{chosen}].[{api}Identifier, TagList]")


READERS = {
    "rds": _both(
        _instances,
        lambda get: get("DescribeDBClusters", "DBClusters"),
        lambda get: get("DescribeDBSubnetGroups", "DBSubnetGroups"),
        *map(_parameter_groups, ("DB", "DBCluster")),
        *map(_snapshots, ("DBSnapshot", "DBClusterSnapshot")),
    )
}
