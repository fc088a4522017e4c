"""What every payload has in common."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict

from backout.model.text import printable

Text = Annotated[str, BeforeValidator(lambda v: printable(v) if isinstance(v, str) else v)]
"""A string for people to read: no control characters, and always valid UTF-8."""


class Payload(BaseModel):
    """Stored or sent by Backout. A later release may add a field with a default, and no more."""

    model_config = ConfigDict(frozen=True, extra="ignore", defer_build=True)


class Input(BaseModel):
    """Written by a person, so an unknown key is a mistake."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)
