"""Shows what a thing was before a call that has no row, without its secrets."""

import re
from collections.abc import Mapping
from typing import Any

from backout.compensations.aws.spelling import is_secret
from backout.compensations.shared.diffs import state_diff
from backout.model.text import REDACTED, redact

_FREE_FORM = re.compile(r"environment(?:variables)?$|variables$|^env|headers?$|arguments$", re.I)
"""Users keep secrets in these under any name."""
_LABELS = re.compile(r"(?:\w*name|key)", re.I)


def masked_diff(name: str, before: Any, after: Any, shapes: Mapping[str, Any]) -> str:
    """`shapes` are those of the states' entries, since the model marks some as sensitive."""
    old, new = (
        state and {n: _masked(n, v, _at(before, n), shapes.get(n)) for n, v in state.items()}
        for state in (before, after)
    )
    return redact(state_diff(name, old, new))


def _masked(name: str, value: Any, old: Any, shape: Any, hidden: bool = False) -> Any:
    marked = shape is not None and (shape.metadata.get("sensitive") or shape.type_name == "blob")
    hidden = hidden or bool(marked or _FREE_FORM.search(name))
    if isinstance(value, list):
        member = getattr(shape, "member", None)
        return [_masked(name, v, _at(old, i), member, hidden) for i, v in enumerate(value)]
    hidden = hidden or is_secret(name)
    if isinstance(value, dict):
        members, rest = getattr(shape, "members", {}), getattr(shape, "value", None)
        secret_pair = any(_LABELS.fullmatch(n) and is_secret(str(v)) for n, v in value.items())
        return {
            n: _masked(
                n,
                v,
                _at(old, n),
                members.get(n, rest),
                hidden or (secret_pair and "value" in n.lower()),
            )
            for n, v in value.items()
        }
    if hidden and (marked or isinstance(value, str)):
        return REDACTED if value == old else f"{REDACTED} (new)"
    return value


def _at(holder: Any, place: str | int) -> Any:
    if isinstance(holder, list) and isinstance(place, int):
        return holder[place] if place < len(holder) else None
    return holder.get(place) if isinstance(holder, dict) else None
