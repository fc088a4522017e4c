"""What both forms of a user's own action share: parameters, target, and calling a method."""

import asyncio
import inspect
import json
import re
from collections.abc import Awaitable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, PrivateAttr, ValidationError
from pydantic_core import to_jsonable_python

from backout.compensations.context import Context
from backout.compensations.recorder import Call, Recorder
from backout.model.errors import BackoutError, BadInput, TargetUnavailable
from backout.model.spec import explain

_NAME = re.compile(r"[A-Za-z][\w.-]{0,63}")
_Action = TypeVar("_Action", bound="BaseAction")


@dataclass(frozen=True)
class Declaration:
    """An action's class keywords. A subclass inherits all of them but `name`."""

    name: str = ""
    thing: str = ""
    reversibility: Literal["exact", "lossy"] | None = None
    loses: str = ""
    recreates: bool = True


class BaseAction(BaseModel):
    """Subclass `Action` or `SagaAction`."""

    model_config = ConfigDict(frozen=True, extra="forbid")
    __declared__: ClassVar[Declaration] = Declaration()
    _env: Mapping[str, str] = PrivateAttr(default_factory=dict)

    @property
    def env(self) -> Mapping[str, str]:
        """The caller's environment in a step, and the approver's in a rollback."""
        return self._env

    def where(self) -> str | Awaitable[str]:
        """The server or account that is reached now. An undo goes only to the recorded one."""
        return ""

    @classmethod
    def _check_names(cls) -> None:
        if not (_NAME.fullmatch(cls.__declared__.name) and _NAME.fullmatch(cls.__declared__.thing)):
            raise TypeError(f"{cls.__name__}: name and thing take letters, digits and . _ - only.")

    def _step(self) -> dict[str, Any]:
        """As a task file has it."""
        params = self.model_dump(mode="json", by_alias=True, round_trip=True)
        return {"name": self.__declared__.name or type(self).__name__, "params": params}

    @classmethod
    def _rebuilt(cls, params: Mapping[str, Any], context: Context) -> Self:
        try:
            action = cls.model_validate_json(json.dumps(params))
        except ValidationError as error:
            raise BadInput(
                f"The parameters of {cls.__declared__.name}: {explain(error)}."
            ) from None
        action._env = context.env
        return action


class BaseRecorder(Recorder, Generic[_Action]):
    acting: tuple[str, ...]
    """The methods that change the world."""

    def __init__(self, action: type[_Action]) -> None:
        self.action, self.tool = action, action.__declared__.name

    def call_for(self, step: dict[str, Any], blank: Call, context: Context) -> Call:
        action = self.action._rebuilt(step["params"], context)
        for name in self.acting:
            method = getattr(action, name)
            if inspect.isgeneratorfunction(method) or inspect.isasyncgenfunction(method):
                raise _never_runs(action, name)
        return blank.model_copy(update={"data": action._step()})


def kind_of(action: type[BaseAction]) -> str:
    return f"action:{action.__declared__.name}"


def require_target(action: BaseAction, recorded: str) -> None:
    if (where := call_method(action, "where")) != recorded:
        raise TargetUnavailable(f"It was recorded at {recorded}, but this leads to {where}.")


def call_method(action: BaseAction, method: str, *arguments: object) -> Any:
    """Run a method to its end. Its result tells how, since a decorator can hide its kind."""
    try:
        result = getattr(action, method)(*arguments)
        while inspect.isawaitable(result):
            # This thread may have a running loop already, as in a user's async test.
            with ThreadPoolExecutor(1) as pool:
                result = pool.submit(asyncio.run, _awaited(result)).result()
    except (SystemExit, asyncio.CancelledError) as error:  # Either would be taken for the worker's.
        raise BackoutError(f"{type(action).__name__}.{method} ended with {error!r}.") from None
    # What `read` yields is taken as a list.
    if inspect.isasyncgen(result) or (inspect.isgenerator(result) and method != "read"):
        raise _never_runs(action, method)
    return result


async def _awaited(result: Awaitable[Any]) -> Any:
    return await result


def _never_runs(action: BaseAction, method: str) -> BadInput:
    return BadInput(
        f"{type(action).__name__}.{method} is a generator, so calling it runs none of its code. "
        'Take out its "yield".'
    )


def as_stored(state: Any) -> Any:
    """As it will come back from the store, so that it compares equal then."""
    return json.loads(json.dumps(to_jsonable_python(state)))
