"""EventBridge rules and their targets."""

from collections.abc import Iterator
from typing import Any

from backout.compensations.aws.account import Account
from backout.compensations.aws.parts import tags
from backout.compensations.aws.resource import (
    ApiCall,
    Key,
    Part,
    Resource,
    Thing,
    call,
    on,
    private,
)
from backout.compensations.aws.states import State, canonical, differences, entry, present


def _read(thing: Thing) -> State | None:
    found = thing.get("DescribeRule")
    if found and found.get("EventPattern"):
        found["EventPattern"] = canonical(found["EventPattern"])
    return found and present(thing.inputs("PutRule", found))


def _named(_account: Account, params: dict[str, Any]) -> list[Key]:
    bus, name = params.get("EventBusName", ""), params.get("Name") or params.get("Rule")
    if "ResourceARN" in params:
        bus, _, name = params["ResourceARN"].partition(":rule/")[2].rpartition("/")
    bus = bus.rpartition(":event-bus/")[2] or "default"
    return [{"Name": name, "EventBusName": bus}] if name else []


def _title(key: Key) -> str:
    return f"{key['EventBusName']}/{key['Name']}".removeprefix("default/")


def _rule(thing: Thing) -> Key:
    return {"Rule": thing.first, "EventBusName": thing.key["EventBusName"]}


def _read_targets(thing: Thing) -> State:
    found = thing.account.get("ListTargetsByRule", "Targets", **_rule(thing)) or ()
    return {entry(target["Id"]): target for target in found}


def _write_targets(thing: Thing, now: State, wanted: State) -> Iterator[ApiCall]:
    removed, changed = differences(now, wanted)
    if removed:
        yield call("RemoveTargets", **_rule(thing), Ids=removed)
    if changed:
        yield private(call("PutTargets", **_rule(thing), Targets=list(changed.values())))


RULE = Resource(
    name="events-rule",
    noun="rule",
    service="events",
    key=("Name", "EventBusName"),
    title=_title,
    read=_read,
    updates=on("PutRule", "EnableRule", "DisableRule", locate=_named),
    deletes=on("DeleteRule", locate=_named),
    create=lambda t, s: [t.api("PutRule", **s)],
    delete=lambda t, _: [t.api("DeleteRule")],
    parts=(
        Part(
            "targets",
            _read_targets,
            _write_targets,
            on("PutTargets", "RemoveTargets", locate=_named),
            detach=True,
            secret=True,
        ),
        tags(
            ("ListTagsForResource", "Tags"),
            address=lambda t: {"ResourceARN": t.account.arn("events", f"rule/{_title(t.key)}")},
            locate=_named,
        ),
    ),
)

RESOURCES = [RULE]
