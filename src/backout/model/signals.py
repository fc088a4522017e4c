"""The input of each signal that a person may send."""

import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, StrictInt, StringConstraints

from backout.model.base import Input
from backout.model.spec import Name, Patterns

Reason = Annotated[str, StringConstraints(strip_whitespace=True, max_length=1000)]


def _whole_number_as_text(value: Any) -> Any:
    # 3.10 as a number would be read as item 3.1, so only whole numbers are taken.
    return str(value) if type(value) is int else value


Items = list[Annotated[str, BeforeValidator(_whole_number_as_text)]]
KeptItems = Annotated[Items, Field(exclude_if=lambda items: not items)]
"""Left out when there are none, since an earlier worker would reject the key."""


def _turn(value: Any) -> Any:
    named = isinstance(value, str) and re.fullmatch(r"last|[0-9]{1,9}(-[0-9]{1,9})?", value)
    if not (named or value is None or type(value) is int):
        raise ValueError('give "last", a number such as 3, or a range such as 2-4')
    return value


class Signed(Input):
    """An approval. A worker with `[approvers]` takes it only with a signature."""

    by: Name
    signature: str | None = Field(default=None, max_length=8192, exclude_if=lambda text: not text)
    """Left out when there is none, since an earlier worker would reject the key."""


class Plain(Input):
    """For `abort`, `finish` and `cancel`, which need no input."""

    by: Name | None = None
    reason: Reason = ""


class Deny(Plain):
    step: StrictInt
    gate: str | None = None
    """Answer only this gate of the step, in case it has moved on to another."""


class Approve(Signed, Deny):
    by: Name


class Keep(Input):
    items: Annotated[Items, Field(min_length=1)]


class Widen(Signed, Plain):
    allow: Annotated[Patterns, Field(min_length=1)]
    by: Name


class Quality(Plain):
    result: Literal["pass", "block"]


class Explained(Input):
    """For `object`, which needs a name and a reason."""

    by: Name
    reason: Annotated[Reason, StringConstraints(min_length=1)]


class ForcePass(Signed, Explained):
    """It lifts the quality block that stands."""


class Select(Input):
    items: Items
    force: Items = Field(default_factory=list)
    keep_theirs: KeptItems = Field(default_factory=list)

    @property
    def names(self) -> list[str]:
        """All that it selects."""
        return [*self.items, *self.force, *self.keep_theirs]


class Confirm(Signed):
    plan: str


class Scope(Input):
    """For `rollback`: what to offer, and optionally the selection itself."""

    filter: Annotated[str, StringConstraints(max_length=4096)] | None = None
    turn: Annotated[Literal["last"] | int | str | None, BeforeValidator(_turn)] = None
    items: Items = Field(default_factory=list)
    force: Items = Field(default_factory=list)
    keep_theirs: KeptItems = Field(default_factory=list)

    @property
    def selection(self) -> Select:
        return Select(items=self.items, force=self.force, keep_theirs=self.keep_theirs)
