"""Checks a caller's arguments as a task file's would be."""

from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from backout.model.errors import BadInput
from backout.model.spec import explain

_Model = TypeVar("_Model", bound=BaseModel)


def checked(model: type[_Model], value: Any) -> _Model:
    try:
        return model.model_validate(value)
    except ValidationError as error:
        raise BadInput(f"{explain(error)}.") from None
