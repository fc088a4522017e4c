"""Comparing and showing what `describe` and `show` print."""

import json
import re
from collections.abc import Collection, Sequence
from typing import Any

from backout.compensations.shared.cloud.cli import Json
from backout.compensations.shared.diffs import state_diff
from backout.compensations.shared.masking import Names, mask_values
from backout.model.change import Finding
from backout.model.text import REDACTED, redact

_MOVES_BY_ITSELF = re.compile(
    r"etag|\w*fingerprint|status|state|provisioningState|powerState|instanceView|systemData"
    r"|(last|update|modif|changed)\w*(time|timestamp|at|date|on)|updated|metageneration",
    re.I,
)
_BIRTH = re.compile(
    r"(properties\.)?(id|uid|uniqueId|vmId|resourceGuid|principalId|generation|timeCreated"
    r"|creat\w*(time|timestamp|at|date))$",
    re.I,
)
_SECRET = re.compile(r"passw|secret|token|credential|connection|key$|keys$|^value$|^env", re.I)


def differences(then: Json, now: Json, ignoring: Collection[str] = ()) -> list[str]:
    """The dotted names of the settings that differ. References to `ignoring` do not count."""
    old, new = settings(then, ignoring), settings(now, ignoring)
    return sorted(name for name in old.keys() | new.keys() if old.get(name) != new.get(name))


def made_anew(then: Json, now: Json) -> bool:
    return any(map(_BIRTH.match, differences(then, now)))


def latest(change: Finding, history: Sequence[Finding]) -> Json:
    """The description after the task's own later updates, unless someone came between them."""
    expected: Json = change.data["after"]
    for each in history:
        before, after = each.data.get("before"), each.data.get("after")
        if before and after and not differences(before, expected):
            expected = after
    return expected


def settings(value: Any, ignoring: Collection[str] = (), name: str = "") -> Json:
    """The values by their dotted names, without those that change by themselves."""
    if isinstance(value, list):
        kept = [each for each in value if _reference(each) not in ignoring]
        entries = [(str(index), each) for index, each in enumerate(kept)]
    elif isinstance(value, dict):
        own_keys = name.lower().endswith(("labels", "tags"))
        entries = [
            (k, v) for k, v in value.items() if own_keys or not _MOVES_BY_ITSELF.fullmatch(k)
        ]
    else:
        return {} if value is None else {name: value}
    found: Json = {}
    for key, each in entries:
        found |= settings(each, ignoring, f"{name}.{key}" if name else key)
    return found


def _reference(entry: Any) -> str:
    return str(entry.get("id") if isinstance(entry, dict) else entry).lower()


def diff(name: str, before: Json | None, after: Json | None) -> str:
    return state_diff(name, mask_values(before, _shown), mask_values(after, _shown))


def shown(description: Json) -> str:
    return json.dumps(mask_values(description, _shown), indent=2, sort_keys=True)


def _shown(names: Names, value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return REDACTED if any(map(_SECRET.search, names)) else redact(value)
