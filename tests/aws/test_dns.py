"""Hosted zones, and the commands that put DNS records back."""

import pytest

from backout.model.errors import Conflict
from tests.aws.cases.dns import ZONE
from tests.aws.inventory import inventory
from tests.aws.world import TAGS
from tests.support.tools import need

BALANCER = "web-1.us-east-1.elb.amazonaws.com"


def record(name, *values, kind="A", **more):
    values = [{"Value": each} for each in values]
    return {
        "Name": f"{name}.example.com",
        "Type": kind,
        "TTL": 60,
        "ResourceRecords": values,
    } | more


def alias(name, target):
    to = {"HostedZoneId": "Z35SXDOTRQ7X7K", "DNSName": target, "EvaluateTargetHealth": False}
    return {"Name": f"{name}.example.com", "Type": "A", "AliasTarget": to}


def weighted(colour, weight):
    return record("api", "10.0.0.7", SetIdentifier=colour, Weight=weight)


def batch(zone="$zone", **actions):
    changes = [
        {"Action": action, "ResourceRecordSet": each}
        for action, records in actions.items()
        for each in records
    ]
    return {"HostedZoneId": zone, "ChangeBatch": {"Changes": changes}}


CHANGE = "route53 ChangeResourceRecordSets"


@pytest.mark.slow
def test_pasted_commands_put_every_kind_of_record_back(world):
    text, swapped = record("gone", '"it\'s $HOME" "b"', kind="TXT"), record("swap", "10.0.0.5")
    old = [record("www", "10.0.0.2", "10.0.0.1"), alias("shop", f"old.{BALANCER}"), text, swapped]
    # With CREATE, moto would refuse ever to create these again.
    world.outside(CHANGE, **batch(UPSERT=[*old, weighted("blue", 100), weighted("green", 0)]))
    before = inventory(world.moto, "route53")
    changes = batch(
        UPSERT=[
            record("www", "10.0.0.9"),
            alias("shop", BALANCER),
            weighted("blue", 0),
            weighted("green", 100),
        ],
        DELETE=[text, swapped],
        CREATE=[record("*", "10.0.0.3"), record("swap", "elsewhere.example.org", kind="CNAME")],
    )
    assert world.gate(CHANGE, **changes) is None
    found = world.record(CHANGE, **changes)
    assert [each.reversibility for each in found] == ["manual"] * 6
    for each in found:
        world.paste(each.manual_command, need("aws2"))
    assert inventory(world.moto, "route53") == before


def test_an_upsert_shows_the_old_value_and_its_command_names_the_exact_new_one(world):
    world.outside(CHANGE, **batch(CREATE=[record("www", "10.0.0.1"), record("wwx", "10.0.0.3")]))
    [change] = world.record(CHANGE, **batch(UPSERT=[record("www", "10.0.0.2")]))
    lines = [line[0] + line[1:].strip() for line in change.data["details"].splitlines()]
    assert {'-"Value": "10.0.0.1"', '+"Value": "10.0.0.2"'} <= set(lines)
    words = ("DELETE", "10.0.0.2", "CREATE", "10.0.0.1")
    assert sorted(words, key=change.manual_command.index) == list(words)
    assert "UPSERT" not in change.manual_command and "wwx" not in change.manual_command


def new_zone(world):
    [zone] = world.record("route53 CreateHostedZone", **ZONE)
    return zone.data["key"]["Id"]


def test_a_zone_goes_with_the_records_that_the_task_added(world):
    zone = new_zone(world)
    world.record(CHANGE, **batch(zone, CREATE=[record("www", "10.0.0.1"), weighted("blue", 1)]))
    world.record(CHANGE, **batch(zone, UPSERT=[record("www", "10.0.0.2")]))
    world.undo()
    assert world.outside("route53 ListHostedZones")["HostedZones"] == []


@pytest.mark.parametrize("theirs", [record("www", "10.0.0.2"), record("www", '"a"', kind="TXT")])
def test_a_zone_with_a_colleagues_record_goes_only_by_force(world, theirs):
    zone = new_zone(world)
    world.record(CHANGE, **batch(zone, CREATE=[record("www", "10.0.0.1"), record("a", "10.0.0.1")]))
    world.outside(CHANGE, **batch(zone, UPSERT=[theirs]))
    drifted = inventory(world.moto, "route53")
    with pytest.raises(Conflict, match=f"1 record: www.example.com {theirs['Type']}"):
        world.undo()
    assert inventory(world.moto, "route53") == drifted
    world.undo(force=True)
    assert world.outside("route53 ListHostedZones")["HostedZones"] == []


def test_only_deleting_a_zone_that_the_task_did_not_make_waits(world):
    assert "zone example.com/" in world.gate("route53 DeleteHostedZone", Id="$zone")
    [change] = world.record("route53 DeleteHostedZone", Id="$zone")
    assert change.reversibility == "irreversible"
    assert world.gate("route53 DeleteHostedZone", Id=new_zone(world).split("/")[-1]) is None


def test_the_tags_of_a_zone_go_back(world):
    zone = {"ResourceType": "hostedzone", "ResourceId": world.fill("$zone").split("/")[-1]}
    world.outside("route53 ChangeTagsForResource", **zone, AddTags=TAGS)
    added = [{"Key": "team", "Value": "ours"}, {"Key": "new", "Value": "1"}]
    world.record("route53 ChangeTagsForResource", **zone, AddTags=added)
    world.undo()
    assert world.outside("route53 ListTagsForResource", **zone)["ResourceTagSet"]["Tags"] == TAGS
