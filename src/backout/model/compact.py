"""Makes a payload take a third of the memory, for the ledger of a step with very many changes.

pydantic gives each one a table of its fields' names, and a set of those that were given. Payloads
are frozen, so alike ones can share both.
"""

from functools import cache
from typing import Any, TypeVar

from backout.model.base import Payload

_Payload = TypeVar("_Payload", bound=Payload)


def compact(payload: _Payload, **equal: Any) -> _Payload:
    """Returns the same object. `equal` has shared objects to put in the place of equal values."""
    fields = _blank(type(payload)).copy()
    fields.update(vars(payload), **equal)
    object.__setattr__(payload, "__dict__", fields)
    given = _shared(frozenset(payload.model_fields_set))
    object.__setattr__(payload, "__pydantic_fields_set__", given)
    return payload


@cache
def _blank(model: type[Payload]) -> dict[str, Any]:
    """CPython shares the keys of a plain instance's `__dict__` with its copies (PEP 412)."""
    plain = type("Plain", (), {})()
    for name in model.model_fields:
        setattr(plain, name, None)
    return dict.copy(vars(plain))


@cache
def _shared(names: frozenset[str]) -> set[str]:
    return set(names)
