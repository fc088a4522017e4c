"""Route 53's hosted zones, and the DNS records in them, which a person puts back."""

import re
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

import jmespath
from botocore.exceptions import ClientError

from backout.compensations.aws.account import Account, is_missing
from backout.compensations.aws.parts import pairs, tag_list
from backout.compensations.aws.resource import (
    ApiCall,
    AssignedId,
    Contents,
    Key,
    Locate,
    Part,
    Resource,
    Thing,
    call,
    noted,
    on,
)
from backout.compensations.aws.states import State, changed_entries, differences, present
from backout.model.text import count

_BATCH = 100
"""A request may hold 1,000 values, and 32,000 characters of them."""


def _zone_id(id_or_path: str) -> str:
    return id_or_path.rpartition("/")[2]


def _name(name: str) -> str:
    """As Route 53 lists it, but for a wildcard's `*` and the last dot."""
    plain = name.lower().removesuffix(".").replace("\\052", "*")
    return re.sub(r"[^\w.*\\-]", lambda found: f"\\{ord(found[0]):03o}", plain)


def _entry(record: State) -> str:
    return " ".join(filter(None, [record["Type"], record.get("SetIdentifier")]))


def records_in(account: Account, zone: str, **start: str) -> Iterator[State]:
    try:
        listed = account.each(
            "ListResourceRecordSets", "ResourceRecordSets", HostedZoneId=zone, **start
        )
        for record in map(present, listed):
            values = sorted(record.get("ResourceRecords", ()), key=str)
            yield present({**record, "ResourceRecords": values})
    except ClientError as error:
        if not is_missing(error):
            raise


def _read_records(thing: Thing) -> State | None:
    """All that have one name, so that weights or a change of type go back in one batch."""
    zone, name = thing.key.values()
    onwards = records_in(thing.account, zone, StartRecordName=name)
    own = takewhile(lambda record: _name(record["Name"]) == name, onwards)
    return {_entry(record): record for record in own} or None


def record_key(zone: str, name: str) -> Key:
    return {"HostedZoneId": _zone_id(zone), "Name": _name(name)}


def zone_of(record: Thing) -> Thing | None:
    return next((ZONE.thing(record.account, k) for k in _zone(record.account, record.first)), None)


def _changed_names(_account: Account, params: dict[str, Any]) -> list[Key]:
    names = jmespath.search("ChangeBatch.Changes[].ResourceRecordSet.Name", params) or ()
    return [record_key(params["HostedZoneId"], name) for name in names]


def _batch(zone: str, delete: list[State], create: list[State]) -> ApiCall:
    """Route 53 refuses all of it unless each deleted record is exactly as given."""
    changes = [
        {"Action": action, "ResourceRecordSet": record}
        for action, records in (("DELETE", delete), ("CREATE", create))
        for record in records
    ]
    return call("ChangeResourceRecordSets", HostedZoneId=zone, ChangeBatch={"Changes": changes})


def _swap(thing: Thing, now: State, wanted: State) -> list[ApiCall]:
    names = changed_entries(now, wanted)
    return [_batch(thing.first, *([side[n] for n in names if n in side] for side in (now, wanted)))]


RECORD = Resource(
    name="route53-record",
    noun="DNS record",
    service="route53",
    scope="global",
    key=("HostedZoneId", "Name"),
    title=lambda key: f"{key['HostedZoneId']}/{key['Name']}",
    read=_read_records,
    updates=on("ChangeResourceRecordSets", locate=_changed_names),
    create=lambda t, s: _swap(t, {}, s),
    update=_swap,
    delete=lambda t, s: _swap(t, s, {}),
    by_hand=lambda _before, _after: (
        "Resolvers cache DNS records, and Backout cannot tell whether the old address is still "
        "yours. The command changes nothing if the record has changed since."
    ),
    part_of=lambda t, _: [t.first],
    lag=0,  # Route 53 lists records that are still pending.
)


def _zone(account: Account, id_or_path: str | None) -> list[Key]:
    path = "HostedZone.{Name: Name, Id: Id}"
    found = id_or_path and account.get("GetHostedZone", path, Id=id_or_path)
    return [found] if found else []


def _zone_at(path: str) -> Locate:
    return lambda account, params: _zone(account, jmespath.search(path, params))


def _id(zone: Thing) -> str:
    return _zone_id(zone.key["Id"])


def _read_zone(thing: Thing) -> State | None:
    path = "{Comment: HostedZone.Config.Comment, _servers: DelegationSet.NameServers}"
    found = thing.account.get("GetHostedZone", path, Id=_id(thing))
    return found and {**found, "Comment": found["Comment"] or ""}


def _added_records(zone: Thing) -> Iterator[tuple[State, bool]]:
    """Those that must go before it can, and whether each is as the task left it."""
    account = zone.account
    for record in records_in(account, _id(zone)):
        name, entry = _name(record["Name"]), _entry(record)
        if name != _name(zone.first) or entry not in ("NS", "SOA"):
            its_id = RECORD.id_of(account, {"HostedZoneId": _id(zone), "Name": name})
            values = [
                [(change.data.get(side) or {}).get(entry) for side in ("before", "after")]
                for change in account.context.recorded(its_id)
            ]
            made = any(old is None and new for old, new in values)
            yield record, made and any(old != new == record for old, new in values)


def _others_records(zone: Thing) -> Iterator[tuple[str, str, ApiCall, State]]:
    for record, ours in _added_records(zone):
        if not ours:
            title = f"{_name(record['Name'])} {_entry(record)}"
            yield title, "", _batch(_id(zone), [record], []), record


def _delete_zone(zone: Thing, _state: State) -> Iterator[ApiCall]:
    own = [record for record, ours in _added_records(zone) if ours]
    for start in range(0, len(own), _BATCH):
        yield _batch(_id(zone), own[start : start + _BATCH], [])
    note = f"with {count(len(own), 'record')} that the task added" if own else None
    yield noted(call("DeleteHostedZone", Id=_id(zone)), note)


def _tagged(zone: Thing) -> Key:
    return {"ResourceType": "hostedzone", "ResourceId": _id(zone)}


def _write_tags(zone: Thing, now: State, wanted: State) -> Iterator[ApiCall]:
    removed, changed = differences(now, wanted)
    for name, values in (("RemoveTagKeys", removed), ("AddTags", tag_list(changed))):
        for start in range(0, len(values), 10):
            yield call("ChangeTagsForResource", **_tagged(zone), **{name: values[start:][:10]})


def _read_vpcs(zone: Thing) -> State:
    return dict(zone.account.get("GetHostedZone", "VPCs[].[VPCId, VPCRegion]", Id=_id(zone)) or ())


def _write_vpcs(zone: Thing, now: State, wanted: State) -> Iterator[ApiCall]:
    """The last one cannot be taken away, so those to add go first."""
    removed, added = differences(now, wanted)
    for verb, vpcs in (("AssociateVPCWith", added), ("DisassociateVPCFrom", removed)):
        for vpc in vpcs:
            about = {"VPCId": vpc, "VPCRegion": {**now, **wanted}[vpc]}
            yield call(f"{verb}HostedZone", HostedZoneId=_id(zone), VPC=about)


ZONE = Resource(
    name="route53-zone",
    noun="hosted zone",
    service="route53",
    scope="global",
    key=("Name", "Id"),
    title=lambda key: f"{_name(key['Name'])}/{_zone_id(key['Id'])}",
    read=_read_zone,
    creates={"CreateHostedZone": AssignedId("HostedZone.{Name: Name, Id: Id}")},
    updates={"UpdateHostedZoneComment": _zone_at("Id")},
    deletes={"DeleteHostedZone": _zone_at("Id")},
    update=lambda t, _, s: [call("UpdateHostedZoneComment", Id=_id(t), Comment=s["Comment"])],
    delete=_delete_zone,
    contents=Contents("record", _others_records),
    aliases=lambda t, s: [_id(t), *(s["_servers"] or ())],
    parts=(
        Part(
            "tags",
            lambda t: pairs(
                t.account.get("ListTagsForResource", "ResourceTagSet.Tags", **_tagged(t))
            ),
            _write_tags,
            {"ChangeTagsForResource": _zone_at("ResourceType == 'hostedzone' && ResourceId")},
        ),
        Part(
            "VPCs",
            _read_vpcs,
            _write_vpcs,
            on(
                "AssociateVPCWithHostedZone",
                "DisassociateVPCFromHostedZone",
                locate=_zone_at("HostedZoneId"),
            ),
        ),
    ),
    unread="the name servers that a registrar may have been given",
    lost="A new zone would have another id and other name servers.",
)

RESOURCES = [ZONE, RECORD]
