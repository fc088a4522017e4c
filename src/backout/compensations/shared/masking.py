"""Finding the secrets in JSON and in text. A family says which values are secret in its system."""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from backout.model.text import REDACTED

Names = tuple[str, ...]
"""What a value is filed under, outermost first."""


def mask_values(
    value: Any,
    shown: Callable[[Names, Any], Any],
    names: Names = ("",),
    keys: Callable[[str], str] = str,
) -> Any:
    """A copy, with what `shown` makes of each plain value and `keys` of each key.

    A list's items have the list's names. The `value` of a pair also has the pair's `name`.
    """
    if isinstance(value, list):
        return [mask_values(each, shown, names, keys) for each in value]
    if not isinstance(value, dict):
        return shown(names, value)
    pair = {"value": ("value", str(value["name"]))} if "name" in value else {}
    return {
        keys(key): mask_values(each, shown, names + pair.get(key, (key,)), keys)
        for key, each in value.items()
    }


def mask_text(text: str, secrets: Iterable[str], shortest: int, mark: str = REDACTED) -> str:
    """Hide these secrets, also as JSON spells them. The longest go first, as one may hold another.

    Those under `shortest` stay, since the same letters are as likely to be part of a word.
    """
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= shortest:
            text = text.replace(secret, mark).replace(json.dumps(secret)[1:-1], mark)
    return text


def leaves(value: Any) -> Iterator[Any]:
    """The plain values in JSON."""
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from leaves(each)
    else:
        yield value


def strings_in(value: Any) -> Iterator[str]:
    return (each for each in leaves(value) if isinstance(each, str))
