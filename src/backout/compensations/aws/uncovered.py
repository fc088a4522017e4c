"""Calls that no row undoes: which of them wait for a person, and how they are listed."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any, Literal

from botocore import xform_name
from botocore.exceptions import BotoCoreError
from botocore.model import OperationNotFoundError

from backout.compensations.aws import losses
from backout.compensations.aws.account import members_of
from backout.compensations.aws.commands import cli_words
from backout.compensations.aws.derived import noun_of
from backout.compensations.aws.spelling import is_own, parts_of, texts
from backout.model.text import REDACTED, command_line, listed, redact, shorten

_NOT_OWN = "which this task did not create. No copy is kept."
_NO_COPY = (
    "That is something this task did not create, and Backout keeps no copy of it or of its data."
)
_MAIL = re.compile(r"(?:ses|sesv2|pinpoint[\w-]*|socialmessaging) Send.*")
_HAPPENS = re.compile(r"Send|Publish(?:Batch)?$|Invoke|Put(?:Events|Records?|LogEvents|MetricData)")
_NAMES_A_THING = re.compile(r"(?:id|name|arn|identifier|bucket|queueurl)s?$", re.I)
_PRIVATE = re.compile(
    r"passw|secret(?!id)|token|credential|key$|accesskeyid|material|value|body|payload|message"
    r"|data|environment|content|statement|sql|command|parameters|input|item",
    re.I,
)


def gate_for(service: str, operation: str, params: Mapping[str, Any]) -> str | None:
    """Why the call waits, unless the task made what it destroys."""
    sms = service == "sns" and operation == "Publish" and "PhoneNumber" in params
    if sms or _MAIL.fullmatch(f"{service} {operation}"):
        return "It sends mail or a message, which cannot be unsent."
    if tables := losses.erased_tables(service, params):
        return f"It deletes data from {listed(tables, 5)}, {_NOT_OWN}"
    if loss := losses.loss_of(service, operation, params):
        own = _names(service, operation, params, lambda name: is_own(name, loss.noun))
        names = listed(own or _names(service, operation, params), 5)
        thing = shorten(redact(f"{noun_of(service, loss.noun)} {names}".strip()), 300)
        return f"{loss.what.format(thing)} {_NO_COPY}"
    return None


def reversibility_of(
    service: str, operation: str, params: Mapping[str, Any]
) -> Literal["manual", "irreversible"]:
    lost = losses.loss_of(service, operation, params) or losses.erased_tables(service, params)
    final = lost or _HAPPENS.match(operation) or "DeleteMessage" in operation
    return "irreversible" if final else "manual"


def summary_of(service: str, operation: str, params: Mapping[str, Any]) -> str:
    """The call, with the parameters that name things."""
    words = [*cli_words(service, operation), *_names(service, operation, params)[:3]]
    return shorten(redact(" ".join(words)), 200)


def _names(
    service: str,
    operation: str,
    params: Mapping[str, Any],
    wanted: Callable[[str], bool] = lambda _name: True,
) -> list[str]:
    noun = parts_of(operation)[2]
    return [
        each
        for name, value in _masked(service, operation, params).items()
        if _NAMES_A_THING.search(name)
        or (service, name) == ("s3", "Key")
        or (losses.deletes(operation) and noun.lower().endswith(name.lower()))
        for each in texts(value)
        if each != REDACTED and wanted(name)
    ]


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
