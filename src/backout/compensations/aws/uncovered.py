"""Calls that no row undoes: which of them wait for a person, and how they are listed."""

import json
import re
from collections.abc import Mapping
from typing import Any, Literal

from botocore import xform_name
from botocore.exceptions import BotoCoreError
from botocore.model import OperationNotFoundError

from backout.compensations.aws.account import members_of
from backout.compensations.aws.commands import cli_words
from backout.model.text import REDACTED, command_line, redact, shorten

_MAIL = re.compile(r"(?:ses|sesv2|pinpoint[\w-]*|socialmessaging) Send.*")
_DESTROYS = re.compile(r"(?:Batch|Admin|Force)?(?:Delete|Terminate|Destroy|Purge)|ScheduleKeyDel")
_ROUTINE = re.compile(r"DeleteMessage(?:Batch)?$|Tag(?:s|ging)")
_HAPPENS = re.compile(r"Send|Publish(?:Batch)?$|Invoke|Put(?:Events|Records?|LogEvents|MetricData)")
_NAMES_A_THING = re.compile(r"(?:id|name|arn|identifier|bucket|queueurl)s?$", re.I)
_PRIVATE = re.compile(
    r"passw|secret(?!id)|token|credential|key$|accesskeyid|material|value|body|payload|message"
    r"|data|environment|content|statement|sql|command|parameters|input|item",
    re.I,
)


def gate_for(service: str, operation: str, params: Mapping[str, Any]) -> str | None:
    """Why the call waits, unless the task made what it deletes."""
    texts = service == "sns" and operation == "Publish" and "PhoneNumber" in params
    if texts or _MAIL.fullmatch(f"{service} {operation}"):
        return "It sends mail or a message, which cannot be unsent."
    if destroys(operation):
        return "It deletes something that this task did not create, and Backout keeps no copy."
    return None


def destroys(operation: str) -> bool:
    return bool(_DESTROYS.match(operation) and not _ROUTINE.search(operation))


def reversibility_of(operation: str) -> Literal["manual", "irreversible"]:
    final = _HAPPENS.match(operation) or destroys(operation) or "DeleteMessage" in operation
    return "irreversible" if final else "manual"


def summary_of(service: str, operation: str, params: Mapping[str, Any]) -> str:
    """The call, with the parameters that name things."""
    names = [
        each
        for name, value in _masked(service, operation, params).items()
        if _NAMES_A_THING.search(name) or (service, name) == ("s3", "Key")
        for each in (value if isinstance(value, list) else [value])
        if isinstance(each, str) and each != REDACTED
    ]
    return shorten(redact(" ".join([*cli_words(service, operation), *names[:3]])), 200)


def original_command(service: str, operation: str, params: Mapping[str, Any]) -> str:
    """The call as a command, without the values that may be secrets or contents."""
    words = cli_words(service, operation)
    for name, value in _masked(service, operation, params).items():
        text = value if isinstance(value, str) else json.dumps(value)
        words += [f"--{xform_name(name, '-')}", text]
    return shorten(redact(command_line(words)), 1000)


def _masked(service: str, operation: str, params: Mapping[str, Any]) -> dict[str, Any]:
    try:
        shapes = members_of(service, operation)
    except (BotoCoreError, OperationNotFoundError):
        # The caller's botocore may be newer than ours.
        shapes = {}
    masked = {name: _mask(name, value, shapes.get(name)) for name, value in params.items()}
    return masked | ({"Key": params["Key"]} if service == "s3" and "Key" in params else {})


def _mask(name: str, value: Any, shape: Any) -> Any:
    kind = getattr(shape, "type_name", None)
    named = _PRIVATE.search(name) and not name.lower().endswith(("name", "arn", "identifier"))
    member = getattr(shape, "member", None)
    if "ParameterName" in getattr(member, "members", {}):
        # As in RDS: each has a name that says what was set, beside a value that is hidden.
        name, named = "", False
    if named or kind in ("blob", "map") or (shape and shape.metadata.get("sensitive")):
        return REDACTED
    if isinstance(value, dict):
        members = getattr(shape, "members", {})
        return {each: _mask(each, inner, members.get(each)) for each, inner in value.items()}
    if isinstance(value, list):
        return [_mask(name, each, member) for each in value]
    return value
