"""Reads and modifies the settings of an RDS instance or cluster.

A state holds what a setting will be once its pending modification is applied, so that the
maintenance window changes no state. `_queued` has the present values of those that wait.
"""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

import jmespath

from backout.compensations.aws.resource import ApiCall, Thing, noted
from backout.compensations.aws.states import State, changed_entries, present, visible
from backout.model.errors import LeftAlone

RETENTION = "BackupRetentionPeriod"
_PATHS = {
    "DBParameterGroupName": "DBParameterGroups[0].DBParameterGroupName",
    "DBClusterParameterGroupName": "DBClusterParameterGroup",
    "EnableIAMDatabaseAuthentication": "IAMDatabaseAuthenticationEnabled",
    "VpcSecurityGroupIds": "sort("
    "VpcSecurityGroups[?Status != 'removing'].VpcSecurityGroupId || `[]`)",
}
"""Where a description has those parameters of a modify that it spells otherwise."""
_SWITCHES = "PubliclyAccessible MultiAZ CopyTagsToSnapshot IAMDatabaseAuthenticationEnabled"
_UNSAID = {**dict.fromkeys(_SWITCHES.split(), False), "PromotionTier": 1}
"""What a description that leaves these out means."""
_STEADY = ("available", "stopped", "storage-", "failed", "incompatible-", "inaccessible-")


def noun_of(thing: Thing) -> str:
    """As in the names of its calls: `DBInstance` or `DBCluster`."""
    return thing.resource.key[0].removesuffix("Identifier")


def described(thing: Thing) -> State:
    """With a `status`, and for a member its `cluster`. Empty if it is absent."""
    noun = noun_of(thing)
    found = present(thing.get(f"Describe{noun}s", f"{noun}s[0]"))
    if found.get("MaxAllocatedStorage") == found.get("AllocatedStorage"):
        found.pop("MaxAllocatedStorage", None)  # That is how autoscaling is turned off.
    return found and {
        **_UNSAID,
        **found,
        "status": found.get("DBInstanceStatus") or found.get("Status", ""),
        "cluster": found.get("DBClusterIdentifier") if noun == "DBInstance" else None,
    }


def settings(found: State, names: str) -> State:
    def values(source: State) -> State:
        return present({n: jmespath.search(_PATHS.get(n, n), source) for n in names.split()})

    now, future = values(found), values({**found, **found.get("PendingModifiedValues", {})})
    return {**future, "_queued": {name: now.get(name) for name in changed_entries(now, future)}}


def steady(thing: Thing, found: State | None = None) -> list[ApiCall]:
    """RDS refuses a change while it makes another."""
    busy = not (found or described(thing)).get("status", "available").startswith(_STEADY)
    return [thing.wait(f"{noun_of(thing)}Available")] * busy


def modify(thing: Thing, now: State, wanted: State) -> Iterator[ApiCall]:
    found = described(thing)
    values: State = {
        "MaxAllocatedStorage": found.get("AllocatedStorage"),
        "VpcSecurityGroupIds": [],
    }
    values |= wanted
    changed = {name: values[name] for name in changed_entries(now, wanted) if name in values}
    if not changed:
        return
    # ApplyImmediately sets off all that waits, a colleague's engine upgrade included.
    pending = present(found.get("PendingModifiedValues")).keys() - {"MasterUserPassword"}
    others = pending - {_PATHS.get(name, name) for name in changed}
    at_once = not others and not changed.keys() & wanted.get("_queued", {}).keys()
    waits = steady(thing, found)
    moves = {name for name, value in changed.items() if waits or _live(now).get(name) != value}
    restarts = moves & {"DBInstanceClass", "DBClusterInstanceClass", "Port"}
    shortens = RETENTION in moves and changed[RETENTION] < now.get(RETENTION, 0)
    regroups = any(name.endswith("ParameterGroupName") for name in moves)
    yield from waits
    yield noted(
        thing.api(f"Modify{noun_of(thing)}", **changed, ApplyImmediately=at_once),
        "RDS restarts it, which takes minutes" if restarts else None,
        "this deletes its automated backups from outside that period" if shortens else None,
        "static parameters follow at its next reboot" if regroups else None,
        "other changes are pending, so this may wait for its maintenance window"
        if moves and not at_once
        else None,
    )


def once_applied(before: State, after: State) -> str | None:
    """Why a change of engine or storage has no undo, unless it is still pending."""
    if all(_live(before).get(n) == _live(after).get(n) for n in changed_entries(before, after)):
        return None
    return (
        "RDS cannot shrink storage or downgrade an engine, and limits how often storage may "
        "change. To go back, restore a snapshot from before the step as a new database."
    )


def cancel(thing: Thing, now: State, wanted: State) -> Iterator[ApiCall]:
    if why := once_applied(wanted, now):
        raise LeftAlone(f"RDS has applied the change to {thing.name} since. {why}")
    return modify(thing, now, wanted)


def backups_lost(thing: Thing, operation: str, params: dict[str, Any], _: State) -> str | None:
    if not operation.startswith("Modify") or not isinstance(params.get(RETENTION), int):
        return None
    found, days = described(thing), params[RETENTION]
    if not 0 <= days < found.get(RETENTION, 0):
        return None
    if days == 0:
        return "every automated backup of it"
    made = found.get("InstanceCreateTime") or found.get("ClusterCreateTime")
    old = made and datetime.fromisoformat(made) < datetime.now(UTC) - timedelta(days)
    return f"its automated backups from before the last {days} days" if old else None


def _live(state: State) -> State:
    return {**visible(state), **state.get("_queued", {})}
