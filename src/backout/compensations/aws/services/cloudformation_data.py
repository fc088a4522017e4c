"""What a change to a stack does to the data in its live resources."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any
from urllib.parse import unquote, urlsplit

from botocore.exceptions import BotoCoreError, ClientError
from botocore.handlers import json_decode_template_body

from backout.compensations.aws.account import Account
from backout.compensations.aws.resource import Loss, Resource, Thing
from backout.compensations.aws.services import cloudwatch, dynamodb, ecr, s3, sqs
from backout.compensations.aws.services.cloudformation_templates import (
    HOLDERS,
    NESTED,
    Definition,
    fate,
)

RESOURCES: list[Resource] = []

HIDDEN = "****"
"""What AWS shows for a NoEcho parameter."""
_ROWS = {
    "AWS::DynamoDB::Table": dynamodb.TABLE,
    "AWS::DynamoDB::GlobalTable": dynamodb.TABLE,
    "AWS::S3::Bucket": s3.BUCKET,
    "AWS::SQS::Queue": sqs.QUEUE,
    "AWS::Logs::LogGroup": cloudwatch.LOG_GROUP,
    "AWS::ECR::Repository": ecr.REPOSITORY,
}
_MOST_CONTENTS = 1000
_BUCKET_IN_HOST = re.compile(r"(.+)\.s3[.-]")


@dataclass(frozen=True)
class Holder:
    """A live resource that holds data, and what a change does to it."""

    account: Account
    type: str
    name: str
    fate: str

    def __str__(self) -> str:
        row = _ROWS.get(self.type)
        return f"{row.noun if row else self.type} {self.name.rpartition('.com/')[2]}"

    @property
    def is_lost(self) -> bool:
        """A queue or a bucket with nothing in it is only its settings, which an undo restores."""
        row = _ROWS.get(self.type)
        kept = self.fate in ("retains", "sets aside")
        return not kept and not (row and row.create and self.contents() == [])

    def contents(self) -> list[Any] | None:
        """Some of what it holds and the rollback does not remove anyway. None if unknown."""
        row, context = _ROWS.get(self.type), self.account.context
        if row is None or row.contents is None:
            return None
        thing = Thing(row, self.account.at(row.service), {row.key[0]: self.name})
        others = (
            [name, value]
            for name, its_id, _, value in row.contents.find(thing)
            if not (its_id in context.selected and context.made(its_id))
        )
        try:
            return list(islice(others, _MOST_CONTENTS))
        except (BotoCoreError, ClientError):
            return None

    def loss(self) -> Loss | None:
        """If it is an undo that does this to it. What that deletes, the task had added."""
        if self.fate == "retains":
            return None
        if self.fate != "deletes":
            swap = "for a new, empty one" if self.fate == "sets aside" else "and all that it holds"
            return Loss(f"{self.fate} {self} {swap}", self.contents(), blocks=True)
        found, row = self.contents(), _ROWS.get(self.type)
        if found and row and row.contents and row.contents.blocks:
            return Loss(f"deletes {self}, which is not empty", found, blocks=True)
        return None if found == [] else Loss(f"deletes {self}, with whatever it holds")


def described(account: Account, operation: str, path: str, /, **params: Any) -> Any:
    """`Account.get`. CloudFormation has no error code of its own for a missing stack."""
    try:
        return account.get(operation, path, **params)
    except ClientError as error:
        if "does not exist" not in str(error):
            raise
        return None


def template_of(account: Account, **names: str) -> str:
    """As it was written. botocore would parse JSON, and so turn the version 1.10 into 1.1."""
    events = account.client().meta.events
    events.unregister("after-call.cloudformation.GetTemplate", json_decode_template_body)
    try:
        return str(account.call("GetTemplate", **names, TemplateStage="Original")["TemplateBody"])
    except ClientError as error:
        if "does not exist" not in str(error):
            raise
        return ""


def values_of(parameters: list[dict[str, Any]] | None) -> dict[str, Any]:
    """As a template sees them. One that names an SSM parameter has that parameter's value."""
    return {
        each["ParameterKey"]: each.get("ResolvedValue", each.get("ParameterValue", ""))
        for each in parameters or ()
    }


def proposed(account: Account, template: str, values: dict[str, Any]) -> Definition:
    """With the values that SSM has now, since every update reads them afresh."""
    draft, values = Definition(template, values), dict(values)
    for name, declared in draft.section("Parameters").items():
        if isinstance(declared, dict) and "SSM::Parameter::Value" in str(declared.get("Type")):
            path = draft.evaluate({"Ref": name})
            try:
                values[name] = account.at("ssm").get("GetParameter", "Parameter.Value", Name=path)
            except (BotoCoreError, ClientError):
                values[name] = None
    return Definition(template, values)


def download(account: Account, url: Any) -> str | None:
    """A template from S3, with the caller's keys. The URL only names the object."""
    if not isinstance(url, str):
        return None
    address = urlsplit(url)
    in_host, path = _BUCKET_IN_HOST.match(address.hostname or ""), unquote(address.path[1:])
    bucket, _, key = (in_host[1], "", path) if in_host else path.partition("/")
    version = re.search(r"versionId=([^&]+)", address.query)
    named = {"Bucket": bucket, "Key": key} | ({"VersionId": version[1]} if version else {})
    try:
        return str(account.client("s3").get_object(**named)["Body"].read().decode())
    except (BotoCoreError, ClientError, UnicodeDecodeError):
        return None


def live_resources(account: Account, stack: str) -> list[dict[str, Any]]:
    path = "StackResourceSummaries[?PhysicalResourceId && ResourceStatus != 'DELETE_COMPLETE']"
    return described(account, "ListStackResources", path, StackName=stack) or []


def affected(
    account: Account, stack: str, old: Definition, new: Definition | None, only_nested: bool = False
) -> Iterator[Holder]:
    """The holders, in nested stacks too, that do not stay in place. `new` is None for a delete."""
    for each in live_resources(account, stack):
        logical, physical = each["LogicalResourceId"], each["PhysicalResourceId"]
        if each["ResourceType"] not in ({NESTED} if only_nested else HOLDERS):
            continue
        # An empty template is one that could not be read.
        what = "may delete" if new and not new.template else fate(logical, old, new)
        if each["ResourceType"] == NESTED and what in (None, "deletes"):
            yield from _in_nested(account, physical, logical, old, None if what else new)
        elif what:
            yield Holder(account, each["ResourceType"], physical, what)


def _in_nested(
    account: Account, stack: str, logical: str, old: Definition, new: Definition | None
) -> Iterator[Holder]:
    listed = described(account, "DescribeStacks", "Stacks[0].Parameters", StackName=stack)
    child = Definition(template_of(account, StackName=stack), values_of(listed))
    if new is None:
        return affected(account, stack, child, None)
    was, asked = old.properties(logical), new.properties(logical)
    written = {each["ParameterKey"]: each.get("ParameterValue") for each in listed or ()}
    values = {
        name: written.get(name) if value == was.get("Parameters", {}).get(name) else value
        for name, value in asked.get("Parameters", {}).items()
    }
    url = asked.get("TemplateURL") or asked.get("Location")
    unmoved = url == (was.get("TemplateURL") or was.get("Location"))
    template = download(account, url) or (child.template if unmoved else "")
    return affected(account, stack, child, proposed(account, template, values))


def in_change_set(
    account: Account, stack: str, changes: list[dict[str, Any]], old: Definition
) -> Iterator[Holder]:
    """The holders that AWS itself says a change set deletes or replaces."""
    live = {each["LogicalResourceId"]: each for each in live_resources(account, stack)}
    fates = {"Remove": "deletes", "True": "replaces", "Conditional": "may replace"}
    for change in changes:
        what = fates.get(change["Action"]) or fates.get(change.get("Replacement", ""))
        found, kind = live.get(change["LogicalResourceId"]), change["ResourceType"]
        policy = "DeletionPolicy" if what == "deletes" else "UpdateReplacePolicy"
        action = change.get("PolicyAction")
        retained = (
            action.endswith("Retain")
            if action
            else old.retains(change["LogicalResourceId"], policy)
        )
        if what and found and kind in HOLDERS and kind != NESTED and not retained:
            yield Holder(account, kind, found["PhysicalResourceId"], what)
