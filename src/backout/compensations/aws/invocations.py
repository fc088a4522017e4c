"""Tells the logs of a task's own calls of a function from those of other people's calls."""

from collections.abc import Iterator

from botocore.exceptions import ClientError

from backout.compensations.aws.resource import Loss, Thing
from backout.compensations.aws.states import State

MARK = "_of_function"
"""In the state of a log group that Lambda made, and the task never asked for."""
_SLACK = 30
"""Seconds by which clocks may differ, or a function start late."""


def noted(group: Thing) -> list[list[int]]:
    """When the task's calls may have run: each span's start and end, in milliseconds."""
    return group.account.context.blobs.recall(f"aws:invoked:{group.id}") or []


def note(group: Thing, now: float, timeout: int) -> None:
    spans = noted(group)
    start, end = int((now - _SLACK) * 1000), int((now + timeout + _SLACK) * 1000)
    if spans and start <= spans[-1][1]:
        start = spans.pop()[0]
    group.account.context.blobs.remember(f"aws:invoked:{group.id}", [*spans, [start, end]])


def others_events(group: Thing, now: State, wanted: State | None) -> Iterator[Loss]:
    recorded = (
        change.data.get("after") or {} for change in group.account.context.recorded(group.id)
    )
    if wanted or not any(MARK in each and each["_born"] == now.get("_born") for each in recorded):
        return
    spans = noted(group)
    gaps = zip([0, *(end for _, end in spans)], [*(start for start, _ in spans), None], strict=True)
    try:
        for start, end in gaps:
            between = {"startTime": start} | ({"endTime": end} if end else {})
            events = group.account.each("FilterLogEvents", "events", **group.key, **between)
            if first := next(events, None):
                what = "deletes events from when the task was not calling the function"
                yield Loss(what, first["timestamp"], blocks=True)
                return
    except ClientError:
        yield Loss("deletes events that could not be read, and may be of other calls", blocks=True)
