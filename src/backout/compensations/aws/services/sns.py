"""SNS topics and their subscriptions."""

import hashlib
import re
from collections.abc import Iterator
from typing import Any

from backout.compensations.aws.account import Account
from backout.compensations.aws.extras import added_by_task, extra
from backout.compensations.aws.parts import tags
from backout.compensations.aws.resource import (
    ApiCall,
    Extra,
    Key,
    Part,
    Resource,
    Thing,
    at,
    call,
    on,
    private,
)
from backout.compensations.aws.states import State, canonical, differences, present
from backout.compensations.shared.drift import fingerprint

_TOPIC = "DisplayName Policy DeliveryPolicy KmsMasterKeyId FifoTopic ContentBasedDeduplication"
_SUBSCRIPTION = (
    "FilterPolicy FilterPolicyScope RawMessageDelivery RedrivePolicy DeliveryPolicy "
    "SubscriptionRoleArn"
)


def _settings(found: State, names: str) -> State:
    chosen = present({name: found.get(name) for name in names.split()})
    return {n: canonical(v) if n.endswith("Policy") else v for n, v in chosen.items()}


def _read(thing: Thing) -> State | None:
    found = thing.get("GetTopicAttributes", "Attributes")
    return None if found is None else _settings(found, _TOPIC)


def _other_settings(thing: Thing) -> list[tuple[str, str]]:
    found = present(thing.get("GetTopicAttributes", "Attributes"))
    return [each for each in found.items() if re.search("ArchivePolicy|Tracing|Feedback", each[0])]


def _set(operation: str, about: State, now: State, wanted: State) -> Iterator[ApiCall]:
    removed, changed = differences(now, wanted)
    for name, value in (dict.fromkeys(removed, "") | changed).items():
        yield call(operation, **about, AttributeName=name, AttributeValue=value)


def _read_subscriptions(thing: Thing) -> State:
    state: State = {"_arns": {}}
    for each in thing.get("ListSubscriptionsByTopic", "Subscriptions") or ():
        arn, endpoint = each["SubscriptionArn"], each["Endpoint"]
        if not arn.startswith("arn:"):
            continue
        # The address of a webhook is often its secret.
        digest = hashlib.sha256(endpoint.encode()).hexdigest()[:8]
        name = f"{each['Protocol']} {digest if endpoint.startswith('http') else endpoint}"
        found = thing.account.get("GetSubscriptionAttributes", "Attributes", SubscriptionArn=arn)
        settings = _settings(found or {}, _SUBSCRIPTION)
        state[name] = {"Protocol": each["Protocol"], "Endpoint": endpoint, "Attributes": settings}
        state["_arns"][name] = arn
    return state


def _write_subscriptions(thing: Thing, now: State, wanted: State) -> Iterator[ApiCall]:
    removed, changed = differences(now, wanted)
    for name in removed:
        yield call("Unsubscribe", SubscriptionArn=now["_arns"][name])
    for name, goal in changed.items():
        if name in now:
            about = {"SubscriptionArn": now["_arns"][name]}
            yield from _set(
                "SetSubscriptionAttributes", about, now[name]["Attributes"], goal["Attributes"]
            )
        else:
            api = thing.api("Subscribe", **goal)
            yield private(api) if goal["Endpoint"].startswith("http") else api


def _unless_it_needs_confirming(_account: Account, params: dict[str, Any]) -> list[Key]:
    """Until then a subscription has no ARN, and cannot be removed."""
    at_once = params["Protocol"] in ("sqs", "lambda", "firehose", "application", "sms")
    return [{"TopicArn": params["TopicArn"]}] if at_once else []


_REQUESTED = extra(
    "unconfirmed subscriptions",
    "ListSubscriptionsByTopic",
    "Subscriptions[?SubscriptionArn == 'PendingConfirmation' || starts_with(Protocol, 'email')"
    " || starts_with(Protocol, 'http')].[Protocol, Endpoint]",
    "Subscribe",
)
"""With those that were confirmed, since that may happen before the call returns."""


def _was_requested(thing: Thing, subscription: State) -> bool:
    about = [subscription["Protocol"], subscription["Endpoint"]]
    return fingerprint([_REQUESTED.name, about]) in added_by_task(thing)


TOPIC = Resource(
    name="sns-topic",
    noun="topic",
    service="sns",
    key=("TopicArn",),
    title=lambda key: key["TopicArn"].rpartition(":")[2],
    read=_read,
    creates={"CreateTopic": lambda aws, params: [{"TopicArn": aws.arn("sns", params["Name"])}]},
    updates=on("SetTopicAttributes", "AddPermission", "RemovePermission"),
    deletes=on("DeleteTopic"),
    create=lambda t, s: [call("CreateTopic", Name=t.resource.title(t.key), Attributes=s)],
    update=lambda t, now, wanted: _set("SetTopicAttributes", t.key, now, wanted),
    delete=lambda t, _: [t.api("DeleteTopic")],
    parts=(
        Part(
            "subscriptions",
            _read_subscriptions,
            _write_subscriptions,
            {
                "Subscribe": _unless_it_needs_confirming,
                **on(
                    "Unsubscribe",
                    "SetSubscriptionAttributes",
                    locate=at("TopicArn", "SubscriptionArn", lambda arn: arn.rpartition(":")[0]),
                ),
            },
            asked_for=_was_requested,
            secret=True,
            lost="A removed subscription comes back with a new ARN, and may need confirming again.",
        ),
        tags(
            ("ListTagsForResource", "Tags"),
            address=lambda t: {"ResourceArn": t.first},
            locate=at("TopicArn", "ResourceArn"),
        ),
    ),
    extras=(
        _REQUESTED,
        Extra("archive, tracing or delivery logs", _other_settings, "SetTopicAttributes"),
    ),
    unread="any data protection policy that it has",
    lost="Its subscriptions come back with new ARNs, and may need confirming again.",
)

RESOURCES = [TOPIC]
