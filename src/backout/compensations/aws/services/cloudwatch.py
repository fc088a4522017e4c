"""CloudWatch log groups and alarms."""

import math
import time
from collections.abc import Iterator
from typing import Any

from backout.compensations.aws.extras import extra
from backout.compensations.aws.invocations import others_events
from backout.compensations.aws.parts import tags
from backout.compensations.aws.resource import (
    ApiCall,
    Contents,
    Resource,
    Thing,
    at,
    call,
    noted,
    on,
)
from backout.compensations.aws.states import State, present
from backout.model.text import count

_MOST_STREAMS = 1000
"""A group with more is taken to have old events."""


def _read_group(thing: Thing) -> State | None:
    # The group itself sorts first among those whose names start with its own.
    listed = thing.account.each("DescribeLogGroups", "logGroups", logGroupNamePrefix=thing.first)
    found = next(listed, None)
    if found is None or found["logGroupName"] != thing.first:
        return None
    settings = {name: found.get(name) for name in ("retentionInDays", "kmsKeyId", "logGroupClass")}
    return present({**settings, "_born": found["creationTime"]})


def _retain(thing: Thing, now: State, wanted: State) -> Iterator[ApiCall]:
    if "retentionInDays" in wanted:
        days = wanted["retentionInDays"]
        shorter = now and days < now.get("retentionInDays", math.inf)
        expire = f"events older than {count(days, 'day')} then expire" if shorter else None
        yield noted(thing.api_from("PutRetentionPolicy", wanted), expire)
    elif "retentionInDays" in now:
        yield thing.api("DeleteRetentionPolicy")


def _expiring(thing: Thing, operation: str, params: dict[str, Any], before: State) -> str | None:
    """A stream keeps the times of its first and last events after those have expired."""
    days, kept_for = params.get("retentionInDays"), before.get("retentionInDays", math.inf)
    if operation != "PutRetentionPolicy" or not isinstance(days, int) or days >= kept_for:
        return None
    cut, oldest = ((time.time() - each * 86400) * 1000 for each in (days, kept_for))
    streams = thing.account.each("DescribeLogStreams", "logStreams", **thing.key)
    for number, stream in enumerate(streams):
        first, last = (stream.get(f"{end}EventTimestamp", math.inf) for end in ("first", "last"))
        if (first < cut and last >= oldest) or number == _MOST_STREAMS:
            return f"its log events that are older than {count(days, 'day')}"
    return None


def _streams(thing: Thing) -> Iterator[tuple[str, str, None, Any]]:
    """A stream that is being written to stays the same stream, but an empty one does not."""
    for stream in thing.account.each("DescribeLogStreams", "logStreams", **thing.key):
        name = stream["logStreamName"]
        yield name, "", None, [name, "firstEventTimestamp" in stream]


LOG_GROUP = Resource(
    name="logs-log-group",
    noun="log group",
    service="logs",
    key=("logGroupName",),
    read=_read_group,
    creates=on("CreateLogGroup"),
    updates=on("PutRetentionPolicy", "DeleteRetentionPolicy"),
    deletes=on("DeleteLogGroup"),
    create=lambda t, s: [t.api_from("CreateLogGroup", s), *_retain(t, {}, s)],
    update=_retain,
    harm=_expiring,
    losses=others_events,
    delete=lambda t, _: [t.api("DeleteLogGroup")],
    contents=Contents("log stream", _streams, blocks=False),
    parts=(
        tags(
            ("ListTagsForResource", "tags"),
            address=lambda t: {"resourceArn": t.account.arn("logs", f"log-group:{t.first}")},
            locate=at("logGroupName", "resourceArn", lambda arn: arn.partition(":log-group:")[2]),
            names=("tags", "tagKeys"),
            form=dict,
        ),
    ),
    extras=(
        extra("metric filters", "DescribeMetricFilters", "metricFilters"),
        extra("subscription filters", "DescribeSubscriptionFilters", "subscriptionFilters"),
    ),
    unread="any data protection policy, index policy or transformer that it has",
    lost="Its log events, metric filters and subscriptions do not come back.",
    precious=True,
)


def _put_operation(state: State) -> str:
    return "PutCompositeAlarm" if "AlarmRule" in state else "PutMetricAlarm"


def _read_alarm(thing: Thing) -> State | None:
    found = thing.account.get(
        "DescribeAlarms",
        "[MetricAlarms, CompositeAlarms][] | [0]",
        AlarmNames=[thing.first],
        AlarmTypes=["MetricAlarm", "CompositeAlarm"],
    )
    return found and present(thing.inputs(_put_operation(found), found))


_ALARMS = at("AlarmName", "AlarmNames")

ALARM = Resource(
    name="cloudwatch-alarm",
    noun="alarm",
    service="cloudwatch",
    key=("AlarmName",),
    read=_read_alarm,
    updates={
        **on("PutMetricAlarm", "PutCompositeAlarm"),
        **on("EnableAlarmActions", "DisableAlarmActions", locate=_ALARMS),
    },
    deletes=on("DeleteAlarms", locate=_ALARMS),
    create=lambda t, s: [t.api(_put_operation(s), **s)],
    delete=lambda t, _: [call("DeleteAlarms", AlarmNames=[t.first])],
    parts=(
        tags(
            ("ListTagsForResource", "Tags"),
            address=lambda t: {"ResourceARN": t.account.arn("cloudwatch", f"alarm:{t.first}")},
            locate=at("AlarmName", "ResourceARN", lambda arn: arn.partition(":alarm:")[2]),
        ),
    ),
    lost="Its state is worked out afresh.",
)

RESOURCES = [LOG_GROUP, ALARM]
