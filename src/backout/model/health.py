"""One line of `backout doctor`."""

from typing import Literal

from backout.model.base import Payload, Text


class Check(Payload):
    name: Text
    result: Literal["ok", "warning", "failed"]
    detail: Text
    """What was found and, unless it is ok, what to do about it."""
