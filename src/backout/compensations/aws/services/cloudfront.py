"""CloudFront distributions and origin access controls. Each write names the version it replaces."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from backout.compensations.aws.parts import tag_list, tags
from backout.compensations.aws.resource import (
    ApiCall,
    AssignedId,
    Resource,
    Thing,
    at,
    on,
    private,
    read_later,
)
from backout.compensations.aws.states import State, changed_entries, visible


def _read_distribution(thing: Thing) -> State | None:
    found = thing.get("GetDistribution")
    if found is None:
        return None
    distribution = found["Distribution"]
    busy = {"_busy": True} if distribution["Status"] != "Deployed" else {}
    own = {"_etag": found["ETag"], "_domain": distribution["DomainName"], **busy}
    return {**_in_order(distribution["DistributionConfig"]), **own}


def _in_order(config: State) -> State:
    """AWS lists these in any order. The order of cache behaviours has a meaning."""
    for name in ("Aliases", "Origins"):
        config.get(name, {}).get("Items", []).sort(
            key=lambda x: x["Id"] if name == "Origins" else x
        )
    return config


def _update_distribution(thing: Thing, now: State, wanted: State) -> Iterator[ApiCall]:
    if changed_entries(now, wanted):
        config = {"DistributionConfig": visible(wanted), "IfMatch": now["_etag"]}
        yield private(thing.api("UpdateDistribution", **config))
    yield thing.wait("DistributionDeployed")


def _delete_distribution(thing: Thing, now: State) -> Iterator[ApiCall]:
    """AWS deletes only one that is disabled at every edge."""
    yield from _update_distribution(thing, now, {**now, "Enabled": False})
    version = read_later("GetDistributionConfig", "ETag", **thing.key)
    yield thing.api("DeleteDistribution", IfMatch=version)


def _arn(thing: Thing) -> str:
    account = thing.account
    return f"arn:{account.partition}:cloudfront::{account.id}:distribution/{thing.first}"


_TAGS = tags(
    ("ListTagsForResource", "Tags.Items"),
    address=lambda t: {"Resource": _arn(t)},
    locate=at("Id", "Resource", lambda arn: arn.partition(":distribution/")[2]),
    form=tag_list,
)


def _write_tags(thing: Thing, now: State, wanted: State) -> Iterator[ApiCall]:
    """CloudFront wraps every list."""
    for api in _TAGS.write(thing, now, wanted):
        params: dict[str, Any] = {
            name: {"Items": value} if isinstance(value, list) else value
            for name, value in api.params.items()
        }
        yield replace(api, params=params)


DISTRIBUTION = Resource(
    name="cloudfront-distribution",
    noun="distribution",
    service="cloudfront",
    scope="account",
    key=("Id",),
    read=_read_distribution,
    creates=dict.fromkeys(
        ["CreateDistribution", "CreateDistributionWithTags"], AssignedId("Distribution.Id")
    ),
    updates=on("UpdateDistribution"),
    deletes=on("DeleteDistribution"),
    update=_update_distribution,
    delete=_delete_distribution,
    parts=(replace(_TAGS, write=_write_tags),),
    aliases=lambda t, s: [_arn(t), s["_domain"], f"{s['_domain']}."],
    lost="Its domain name is gone for good.",
    patience=3600,
)


def _read_control(thing: Thing) -> State | None:
    found = thing.get("GetOriginAccessControl")
    config = found and found["OriginAccessControl"]["OriginAccessControlConfig"]
    return config and {"Description": "", **config, "_etag": found["ETag"]}


ORIGIN_ACCESS_CONTROL = Resource(
    name="cloudfront-origin-access-control",
    noun="origin access control",
    service="cloudfront",
    scope="account",
    key=("Id",),
    read=_read_control,
    creates={"CreateOriginAccessControl": AssignedId("OriginAccessControl.Id")},
    updates=on("UpdateOriginAccessControl"),
    deletes=on("DeleteOriginAccessControl"),
    update=lambda t, now, wanted: [
        t.api(
            "UpdateOriginAccessControl",
            OriginAccessControlConfig=visible(wanted),
            IfMatch=now["_etag"],
        )
    ],
    delete=lambda t, s: [t.api("DeleteOriginAccessControl", IfMatch=s["_etag"])],
    lost="Distributions name it by an id that it cannot get again.",
)

RESOURCES = [DISTRIBUTION, ORIGIN_ACCESS_CONTROL]
