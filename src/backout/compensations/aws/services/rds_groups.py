"""RDS subnet groups and parameter groups."""

from collections.abc import Iterator

from backout.compensations.aws.resource import ApiCall, Part, Resource, Thing, noted, on
from backout.compensations.aws.services.rds import named, rds_row
from backout.compensations.aws.states import State, differences, entry

_MOST_PARAMETERS = 20
"""In one call."""
_SUBNETS = named("DBSubnetGroupName")

SUBNET_GROUP = rds_row(
    "subgrp",
    "DBSubnetGroupName",
    name="rds-subnet-group",
    noun="database subnet group",
    read=lambda t: t.get(
        "DescribeDBSubnetGroups",
        "DBSubnetGroups[0].{DBSubnetGroupDescription: DBSubnetGroupDescription,"
        " SubnetIds: sort(Subnets[].SubnetIdentifier)}",
    ),
    creates=on("CreateDBSubnetGroup", locate=_SUBNETS),
    updates=on("ModifyDBSubnetGroup", locate=_SUBNETS),
    deletes=on("DeleteDBSubnetGroup", locate=_SUBNETS),
    create=lambda t, s: [t.api_from("CreateDBSubnetGroup", s)],
    update=lambda t, _, wanted: [t.api_from("ModifyDBSubnetGroup", wanted)],
    delete=lambda t, _: [t.api("DeleteDBSubnetGroup")],
)


def _parameter_group(prefix: str, kind: str, name: str, noun: str) -> Resource:
    group = f"{prefix}ParameterGroup"
    key = f"{group}Name"

    def read(thing: Thing) -> State:
        found = thing.get(f"Describe{prefix}Parameters", "Parameters", Source="user") or ()
        values = {entry(each["ParameterName"]): each.get("ParameterValue", "") for each in found}
        dynamic = [each["ParameterName"] for each in found if each.get("ApplyType") == "dynamic"]
        return {**values, "_dynamic": dynamic}

    def write(thing: Thing, now: State, wanted: State) -> Iterator[ApiCall]:
        removed, changed = differences(now, wanted)
        dynamic = {*now.get("_dynamic", ()), *wanted.get("_dynamic", ())}
        waits = {*removed, *changed} - dynamic
        note = "static parameters follow when each database is next rebooted" if waits else None
        for verb, names in (("Reset", removed), ("Modify", list(changed))):
            parameters = [
                {"ParameterName": n, "ApplyMethod": "pending-reboot" if n in waits else "immediate"}
                | ({"ParameterValue": changed[n]} if n in changed else {})
                for n in names
            ]
            # An instance's group resets all by default. A cluster's takes a list or the switch.
            everything = False if (verb, prefix) == ("Reset", "DB") else None
            for start in range(0, len(parameters), _MOST_PARAMETERS):
                some = parameters[start : start + _MOST_PARAMETERS]
                yield noted(
                    thing.api(verb + group, Parameters=some, ResetAllParameters=everything), note
                )
                note = None

    return rds_row(
        kind,
        key,
        name=name,
        noun=noun,
        read=lambda t: t.get(
            f"Describe{group}s",
            f"{group}s[0]."
            "{DBParameterGroupFamily: DBParameterGroupFamily, Description: Description}",
        ),
        creates={
            f"Create{group}": named(key),
            f"Copy{group}": named(key, f"Target{group}Identifier"),
        },
        deletes=on(f"Delete{group}", locate=named(key)),
        create=lambda t, s: [t.api_from(f"Create{group}", s)],
        delete=lambda t, _: [t.api(f"Delete{group}")],
        parts=[
            Part(
                "parameters", read, write, on(f"Modify{group}", f"Reset{group}", locate=named(key))
            )
        ],
        patience=120,
    )


RESOURCES = [
    SUBNET_GROUP,
    _parameter_group("DB", "pg", "rds-parameter-group", "parameter group"),
    _parameter_group(
        "DBCluster", "cluster-pg", "rds-cluster-parameter-group", "cluster parameter group"
    ),
]
