"""SQS queues."""

from collections.abc import Iterator
from typing import Any

from backout.compensations.aws.account import Account
from backout.compensations.aws.parts import tags
from backout.compensations.aws.resource import ApiCall, Contents, Key, Resource, Thing, call, on
from backout.compensations.aws.states import State, canonical, differences, present, visible

_READ_ONLY = ("Approximate", "QueueArn", "CreatedTimestamp", "LastModifiedTimestamp")


def _read(thing: Thing) -> State | None:
    found = thing.get("GetQueueAttributes", "Attributes", AttributeNames=["All"])
    if found is None:
        return None
    return {"_born": found.get("CreatedTimestamp")} | {
        name: canonical(value) if name.endswith("Policy") else value
        for name, value in present(found).items()
        if not name.startswith(_READ_ONLY)
    }


def _by_name(account: Account, params: dict[str, Any]) -> list[Key]:
    url = account.get("GetQueueUrl", "QueueUrl", QueueName=params["QueueName"])
    return [{"QueueUrl": url}] if url else []


def _name(key: Key) -> str:
    return str(key["QueueUrl"].rstrip("/").rpartition("/")[2])


def _update(thing: Thing, now: State, wanted: State) -> list[ApiCall]:
    removed, changed = differences(now, wanted)
    return [thing.api("SetQueueAttributes", Attributes=dict.fromkeys(removed, "") | changed)]


def _messages(thing: Thing) -> Iterator[tuple[str, str, None, None]]:
    """The count is no value to bind, since that of a queue in use never stands still."""
    found = thing.get("GetQueueAttributes", "Attributes", AttributeNames=["All"]) or {}
    if total := sum(int(v) for n, v in found.items() if n.startswith("ApproximateNumberOf")):
        yield f"about {total:,} in the queue", "", None, None


QUEUE = Resource(
    name="sqs-queue",
    noun="queue",
    service="sqs",
    key=("QueueUrl",),
    title=_name,
    read=_read,
    creates={"CreateQueue": _by_name},
    updates=on("SetQueueAttributes", "AddPermission", "RemovePermission"),
    deletes=on("DeleteQueue"),
    create=lambda t, s: [call("CreateQueue", QueueName=_name(t.key), Attributes=visible(s))],
    update=_update,
    delete=lambda t, _: [t.api("DeleteQueue")],
    contents=Contents("message", _messages, blocks=False),
    parts=(tags(("ListQueueTags", "Tags"), "TagQueue", "UntagQueue", form=dict),),
    lost="Its messages do not come back. AWS frees the name a minute after the delete.",
    precious=True,
    patience=120,
    key_in_answer=True,
    longest_lag=60,
)

RESOURCES = [QUEUE]
