"""DynamoDB tables and items."""

from collections.abc import Iterator
from typing import Any

import jmespath

from backout.compensations.aws.account import Account
from backout.compensations.aws.extras import extra
from backout.compensations.aws.parts import tags
from backout.compensations.aws.resource import (
    ApiCall,
    Contents,
    Extra,
    Key,
    Part,
    Resource,
    Thing,
    at,
    on,
)
from backout.compensations.aws.states import DELETING, State, differences, present
from backout.compensations.shared.drift import fingerprint


def _table_name(name_or_arn: str) -> str:
    return name_or_arn.rpartition("table/")[2]


def table_named(account: Account, name_or_arn: str) -> Thing:
    return Thing(TABLE, account, {"TableName": _table_name(name_or_arn)})


def _arn(table: Thing) -> str:
    return table.account.arn("dynamodb", f"table/{table.first}")


def _key_names(account: Account, table: str) -> list[str]:
    return account.get("DescribeTable", "Table.KeySchema[].AttributeName", TableName=table) or []


def _ordered(value: Any) -> Any:
    """DynamoDB returns the members of a set in any order."""
    if isinstance(value, list):
        return [_ordered(each) for each in value]
    if not isinstance(value, dict):
        return value
    return {
        name: sorted(each, key=str)
        if name in ("SS", "NS", "BS") and isinstance(each, list)
        else _ordered(each)
        for name, each in value.items()
    }


def _read_item(thing: Thing) -> State | None:
    item = thing.get("GetItem", "Item", ConsistentRead=True)
    return {"Item": _ordered(item)} if item else None


def _written_items(account: Account, params: dict[str, Any]) -> Iterator[Key]:
    writes = jmespath.search("TransactItems[].[Put, Update, Delete][]", params) or [
        {"TableName": table, **write}
        for table, requests in params.get("RequestItems", {}).items()
        for request in requests
        for write in request.values()
    ]
    writes = writes or [params] * ("TableName" in params)
    schemas = {table: _key_names(account, table) for table in {w["TableName"] for w in writes}}
    for write in writes:
        item, names = write.get("Key") or write["Item"], schemas[write["TableName"]]
        if names and all(name in item for name in names):
            yield {"TableName": write["TableName"], "Key": {name: item[name] for name in names}}


def _item_title(key: Key) -> str:
    values = (next(iter(typed.values())) for _, typed in sorted(key["Key"].items()))
    words = (each["$base64"] if isinstance(each, dict) else each for each in values)
    return "/".join([_table_name(key["TableName"]), *words])


ITEM = Resource(
    name="dynamodb-item",
    noun="item",
    service="dynamodb",
    key=("TableName", "Key"),
    title=_item_title,
    read=_read_item,
    updates=on(
        "PutItem", "UpdateItem", "BatchWriteItem", "TransactWriteItems", locate=_written_items
    ),
    deletes=on("DeleteItem", locate=_written_items),
    create=lambda t, s: [ApiCall("PutItem", {"TableName": t.first, **s}, private=True)],
    delete=lambda t, _: [t.api("DeleteItem")],
    secret=True,
    lag=0,
)


def _read_table(thing: Thing) -> State | None:
    table = thing.get("DescribeTable", "Table")
    if table is None or table["TableStatus"] == "DELETING":
        return table and DELETING
    mode = table.get("BillingModeSummary", {}).get("BillingMode", "PROVISIONED")
    units = {n: v for n, v in table.get("ProvisionedThroughput", {}).items() if n.endswith("Units")}
    capacity = {
        "BillingMode": mode,
        "ProvisionedThroughput": units if mode == "PROVISIONED" else None,
    }
    stream = table.get("StreamSpecification", {})
    return {
        "_born": table.get("TableId") or table["CreationDateTime"],
        "capacity": present(capacity),
        "stream": {
            "StreamSpecification": stream
            if stream.get("StreamEnabled")
            else {"StreamEnabled": False}
        },
    }


def _update_table(thing: Thing, now: State, wanted: State) -> Iterator[ApiCall]:
    for settings in differences(now, wanted)[1].values():
        yield thing.wait("TableExists")
        yield thing.api("UpdateTable", **settings)


def _items(table: Thing) -> Iterator[tuple[str, str, None, str]]:
    if table.get("DescribeTable", "Table.TableStatus") == "CREATING":
        return
    names = _key_names(table.account, table.first)
    for found in table.account.each("Scan", "Items", **table.key, ConsistentRead=True):
        item = Thing(ITEM, table.account, {**table.key, "Key": {n: found[n] for n in names}})
        yield item.name, item.id, None, fingerprint(_ordered(found))


_NAMED = at("TableName", "TableName", _table_name)

TABLE = Resource(
    name="dynamodb-table",
    noun="table",
    service="dynamodb",
    key=("TableName",),
    read=_read_table,
    creates=on("CreateTable", locate=_NAMED),
    updates=on("UpdateTable", locate=_NAMED),
    deletes=on("DeleteTable", locate=_NAMED),
    covers={
        "UpdateTable": "BillingMode ProvisionedThroughput StreamSpecification "
        "DeletionProtectionEnabled"
    },
    update=_update_table,
    delete=lambda t, _: [t.wait("TableExists"), t.api("DeleteTable")],
    contents=Contents("item", _items),
    parts=(
        Part(
            "deletion protection",
            lambda t: (
                {"Enabled": True}
                if t.get("DescribeTable", "Table.DeletionProtectionEnabled")
                else {}
            ),
            lambda t, _, wanted: [t.api("UpdateTable", DeletionProtectionEnabled=bool(wanted))],
            on("UpdateTable", locate=_NAMED),
            detach=True,
        ),
        tags(
            ("ListTagsOfResource", "Tags"),
            address=lambda t: {"ResourceArn": _arn(t)},
            locate=at("TableName", "ResourceArn", _table_name),
        ),
    ),
    extras=(
        extra(
            "indexes", "DescribeTable", "Table.GlobalSecondaryIndexes[].IndexName", "UpdateTable"
        ),
        extra("replicas", "DescribeTable", "Table.Replicas[].RegionName", "UpdateTable"),
        extra(
            "time to live",
            "DescribeTimeToLive",
            "TimeToLiveDescription | starts_with(TimeToLiveStatus, 'ENABL') && AttributeName",
        ),
        extra(
            "point-in-time recovery",
            "DescribeContinuousBackups",
            "ContinuousBackupsDescription.PointInTimeRecoveryDescription"
            ".PointInTimeRecoveryStatus == 'ENABLED'",
        ),
        Extra(
            "policy",
            lambda t: t.account.get("GetResourcePolicy", "Policy", ResourceArn=_arn(t)),
            "ResourcePolicy",
        ),
    ),
    unread="any Kinesis destination or contributor insights that it has",
    lost="The items of a deleted table cannot be brought back.",
    patience=900,
)

RESOURCES = [TABLE, ITEM]
