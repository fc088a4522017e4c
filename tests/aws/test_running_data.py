"""Changes to a running database, function and zone, recorded and rolled back by the product."""

import sys

import pytest

from tests.aws.cases.databases import setting
from tests.aws.cases.dns import ZONE
from tests.aws.inventory import inventory
from tests.aws.test_dns import CHANGE, batch, record
from tests.aws.world import code

pytestmark = pytest.mark.slow

TUNE = """
rds, orders = boto3.client("rds"), {"DBInstanceIdentifier": "orders"}
rds.create_db_snapshot(**orders, DBSnapshotIdentifier="before-tuning")
def tune(group, value):
    memory = {"ParameterName": "work_mem", "ParameterValue": value, "ApplyMethod": "immediate"}
    rds.modify_db_parameter_group(DBParameterGroupName=group, Parameters=[memory])
tune("tuned", "8192")
rds.create_db_parameter_group(
    DBParameterGroupName="faster", DBParameterGroupFamily="postgres16", Description="faster"
)
tune("faster", "65536")
rds.modify_db_instance(
    **orders, DBParameterGroupName="faster", DBInstanceClass="db.m5.large",
    BackupRetentionPeriod=14, DeletionProtection=True, ApplyImmediately=True,
)
rds.modify_db_instance(**orders, DBInstanceClass="db.m5.xlarge", ApplyImmediately=True)
"""

RELEASE = """
kms, functions, resize = boto3.client("kms"), boto3.client("lambda"), {"FunctionName": "resize"}
old = kms.describe_key(KeyId="alias/resize")["KeyMetadata"]["KeyId"]
key = kms.create_key(Description="new")["KeyMetadata"]
kms.enable_key_rotation(KeyId=key["KeyId"])
kms.update_alias(AliasName="alias/resize", TargetKeyId=key["KeyId"])
kms.disable_key(KeyId=old)
functions.update_function_configuration(**resize, Environment={"Variables": {"KEY": key["Arn"]}})
functions.update_function_code(**resize, ZipFile=open("two.zip", "rb").read())
version = functions.publish_version(**resize)["Version"]
for target, weights in (("1", {version: 0.1}), (version, {})):
    routing = {"AdditionalVersionWeights": weights}
    functions.update_alias(**resize, Name="live", FunctionVersion=target, RoutingConfig=routing)
"""


@pytest.fixture
def agent(backout, world):
    return backout.using(**world.moto.env)


def run(agent, script):
    agent("run", "--", sys.executable, "-c", f"import boto3\n{script}")


def results(report):
    return {item["label"]: item["result"] for item in report["items"] if item["selected"]}


def test_a_tuned_database_goes_back_and_its_snapshot_stays(agent, world):
    world.fill("$database")
    operation, params = setting("DB", "tuned", work_mem="4096")
    world.outside(f"rds {operation}", **params)
    before = inventory(world.moto, "rds")
    run(agent, TUNE)

    report = agent.rollback("all")

    assert set(results(report).values()) == {"ok"}, report
    assert [item["label"] for item in report["items"] if not item["selected"]] == [
        "created database snapshot before-tuning"
    ]
    world.outside("rds DeleteDBSnapshot", DBSnapshotIdentifier="before-tuning")
    assert inventory(world.moto, "rds") == before


def test_a_release_with_a_new_key_goes_back(agent, world):
    world.outside("lambda PublishVersion", FunctionName="$function")
    world.outside("lambda CreateAlias", FunctionName="resize", Name="live", FunctionVersion="1")
    world.outside("kms CreateAlias", AliasName="alias/resize", TargetKeyId="$kms_key")
    before = inventory(world.moto, "lambda", "kms")
    (agent.workspace / "two.zip").write_bytes(code("two"))
    run(agent, RELEASE)
    world.publish_code("lambda UpdateFunctionCode")

    report = agent.rollback("all")

    assert list(results(report).values()) == ["ok"] * 8, report
    assert inventory(world.moto, *before) == before


def test_a_record_keeps_its_balancer_and_a_new_zone_goes_with_its_records(agent, world):
    world.outside(CHANGE, **batch(UPSERT=[record("www", "old.example.org", kind="CNAME")]))
    moved = world.fill(batch(UPSERT=[record("www", "TARGET", kind="CNAME")]))
    added, subnet = batch(CREATE=[record("a", "10.0.0.1")]), world.fill("$subnet")
    script = f"""
dns, balancers = boto3.client("route53"), boto3.client("elbv2")
zone = dns.create_hosted_zone(**{ZONE | {"CallerReference": "two"}})["HostedZone"]["Id"]
dns.change_resource_record_sets(HostedZoneId=zone, ChangeBatch={added["ChangeBatch"]})
[made] = balancers.create_load_balancer(Name="web", Subnets=["{subnet}"])["LoadBalancers"]
dns.change_resource_record_sets(**{repr(moved).replace("'TARGET'", 'made["DNSName"]')})
"""
    run(agent, script)
    assert '-        "Value": "old.example.org"' in agent.forked("diff", "1.4").stdout

    report = agent.rollback("all", expect=None)

    assert len(world.outside("elbv2 DescribeLoadBalancers")["LoadBalancers"]) == 1, report
    zones = world.outside("route53 ListHostedZones")["HostedZones"]
    assert [each["Id"] for each in zones] == [world.fill("$zone")], report
