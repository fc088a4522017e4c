"""What the names in AWS's models say. Services agree on little more than these habits."""

import re
from collections.abc import Mapping
from typing import Any

_OPERATION = re.compile(r"(Admin|Batch|Force)?([A-Z][a-z]+)(.*)")
_IDENTIFIER = re.compile(r"(?:name|id|arn|identifier)(?:s|list)?$", re.I)
_BORN = re.compile(r"creat(?:e|ed|ion)_?(?:time|date|datetime|timestamp|at|on)?", re.I)
_SECRET = re.compile(
    r"passw|passphrase|secret|token|credential|authoriz\w*header|authorization$|connectionstring"
    r"|(?:private|api|access|auth|shared|license|signing|stream)[-_]?key|material|userdata",
    re.I,
)
_LOCKS = {"locktoken": "locktoken", "updatetoken": "updatetoken", "ifmatch": "etag"}


def parts_of(operation: str) -> tuple[str, str, str]:
    """`AdminCreateUser` gives `Admin`, `Create` and `User`."""
    found = _OPERATION.fullmatch(operation)
    return (found[1] or "", found[2], found[3]) if found else ("", "", operation)


def singular(noun: str) -> str:
    """In lower case. It need only be the same for a noun and its plural."""
    return re.sub(r"(?:ies|y|s?es|s*|e)$", "", noun.lower(), count=1)


def stem(name: str) -> str:
    """The noun in `StreamName` or `StreamArns`, as `singular` gives it. `Name` has none."""
    return singular(_IDENTIFIER.sub("", name))


def identifies(name: str, noun: str = "") -> bool:
    """Whether the parameter names a thing. Some are just the noun, as `WorkGroup` is."""
    return bool(_IDENTIFIER.search(name)) or singular(name) == singular(noun)


def is_own(name: str, noun: str) -> bool:
    """Whether the parameter names the thing itself, as `ClientId` does a `UserPoolClient`."""
    return identifies(name, noun) and singular(noun).endswith(stem(name))


def is_secret(name: str) -> bool:
    return bool(_SECRET.search(name)) and not re.search("(?:name|arn|validity|units)$", name, re.I)


def lock_source(name: str) -> str | None:
    """For a parameter that must quote the latest read: its name there, in lower case."""
    return _LOCKS.get(name.lower())


def birth_entry(described: Mapping[str, Any]) -> str | None:
    """The entry that says when the thing was made."""
    return next((name for name in described if _BORN.fullmatch(name)), None)


def flattened(described: Mapping[str, Any]) -> dict[str, Any]:
    """By lower-case name. A response often wraps the description in one structure."""
    inner = [v for n, v in described.items() if isinstance(v, dict) and n != "ResponseMetadata"]
    whole = {**(inner[0] if len(inner) == 1 else {}), **described}
    return {name.lower(): value for name, value in whole.items()}


def texts(value: Any) -> list[str]:
    """A parameter's string, or its strings."""
    return [
        each for each in (value if isinstance(value, list) else [value]) if isinstance(each, str)
    ]
