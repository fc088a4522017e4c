"""Calls about another account's things. Reading one by its name would find the caller's own."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from botocore.exceptions import BotoCoreError

from backout.compensations.aws.account import Account, service_model

_NUMBERS = ("registryId", "CatalogId", "domainOwner")
_SUBJECT = re.compile(r"(?:name|arn|id|identifier|resource|cluster|service|url)s?$", re.I)
_ONLY_READ = re.compile("Source|Destination|Replicat|Parent", re.I)
_ARN = re.compile(r"arn:[\w-]+:([\w-]+):[\w-]*:(\d{12}):")
_SHORTER = {"lambda": r"(\d{12}):function:", "sqs": r"https?://[^/]+/(\d{12})/"}


def other_owner(account: Account, operation: str, params: Mapping[str, Any]) -> str | None:
    """The account of what the call writes, if that is not the caller's."""
    service = account.place.service
    # S3 takes an ARN wherever it takes a bucket, and a restore only reads the backup that it names.
    if service == "s3" or not account.id.isdigit() or re.match("Restore.+From", operation):
        return None
    own_arns = {service}
    with suppress(BotoCoreError):
        own_arns |= {service_model(service).signing_name}
    owners = [params.get(name) for name in _NUMBERS]
    for name in _subjects(params):
        if (arn := _ARN.match(name)) and arn[1] in own_arns:
            owners.append(arn[2])
        elif service in _SHORTER and (short := re.match(_SHORTER[service], name)):
            owners.append(short[1])
    numbers = (str(each).partition(":")[0] for each in owners if each)
    return next((each for each in numbers if each.isdigit() and each != account.id), None)


def deletes_items(params: Mapping[str, Any]) -> bool:
    batches = params.get("RequestItems", {}).values()
    writes = [*params.get("TransactItems", ()), *(write for each in batches for write in each)]
    return any({"Delete", "DeleteRequest"} & set(write) for write in writes)


def _subjects(params: Mapping[str, Any]) -> Iterator[str]:
    for name, value in params.items():
        if _SUBJECT.search(name) and not _ONLY_READ.search(name):
            values = value if isinstance(value, list) else [value]
            yield from (each for each in values if isinstance(each, str))
    # DynamoDB's batches name their tables further down.
    yield from params.get("RequestItems", ())
    for write in params.get("TransactItems", ()):
        yield from (each["TableName"] for verb, each in write.items() if verb != "ConditionCheck")
