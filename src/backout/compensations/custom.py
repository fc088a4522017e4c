"""A user's own action, and the recorder and compensation that follow from it."""

import asyncio
import inspect
import json
import re
from abc import abstractmethod
from collections.abc import Awaitable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, PrivateAttr, ValidationError
from pydantic_core import to_jsonable_python

from backout.compensations.base import Compensation, Reversal
from backout.compensations.context import Context
from backout.compensations.manual import manual
from backout.compensations.recorder import Call, Intent, Outcome, Recorder
from backout.compensations.shared.diffs import state_diff
from backout.compensations.shared.drift import judge_drift
from backout.model.change import Effect, Finding, Target
from backout.model.errors import BackoutError, BadInput, TargetUnavailable
from backout.model.spec import explain
from backout.model.text import redact

_NAME = re.compile(r"[A-Za-z][\w.-]{0,63}")
_WORDS: dict[Effect, tuple[str, str]] = {
    "create": ("created {}", "remove {}"),
    "update": ("changed {}", "put {} back"),
    "delete": ("removed {}", "bring {} back"),
}


@dataclass(frozen=True)
class Declaration:
    """An action's class keywords. A subclass inherits all of them but `name`."""

    name: str = ""
    thing: str = ""
    reversibility: Literal["exact", "lossy"] | None = None
    loses: str = ""
    recreates: bool = True


class Action(BaseModel):
    """One act on one thing in your own system. Its fields are its parameters.

    Its methods run in the worker, on an instance that is rebuilt from the fields for each use.
    Any of them may be `async`. Each such call has an event loop of its own.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")
    __declared__: ClassVar[Declaration] = Declaration()
    _env: Mapping[str, str] = PrivateAttr(default_factory=dict)

    def __init_subclass__(
        cls,
        *,
        name: str = "",
        thing: str = "",
        reversibility: Literal["exact", "lossy"] | None = None,
        loses: str = "",
        recreates: bool | None = None,
    ) -> None:
        """A class with no `name` is only a base for actions on the same kind of `thing`."""
        super().__init_subclass__()
        base = cls.__declared__
        cls.__declared__ = declared = replace(
            base,
            name=name,
            thing=thing or base.thing or name,
            reversibility=reversibility or base.reversibility,
            loses=loses or base.loses,
            recreates=base.recreates if recreates is None else recreates,
        )
        if not name:
            return
        if not (_NAME.fullmatch(name) and _NAME.fullmatch(declared.thing)):
            raise TypeError(f"{cls.__name__}: name and thing take letters, digits and . _ - only.")
        if declared.reversibility not in ("exact", "lossy"):
            raise TypeError(f'{cls.__name__}: declare reversibility="exact" or "lossy".')
        if declared.reversibility == "lossy" and not declared.loses:
            raise TypeError(f'{cls.__name__}: say what will not come back, with loses="...".')

    @property
    def env(self) -> Mapping[str, str]:
        """The caller's environment in a step, and the approver's in a rollback."""
        return self._env

    def locate(self) -> str | Awaitable[str | None] | None:
        """The id of the thing that `run` will touch. None if `run` makes it and returns its id."""
        return None

    @abstractmethod
    def run(self) -> str | Awaitable[str | None] | None:
        """Do it. With no id from `locate`, return the id of the new thing."""

    @abstractmethod
    def read(self, id: str, /) -> Any:
        """The thing's state as JSON, or None if it does not exist. Raise if that is not known."""

    @abstractmethod
    def restore(self, id: str, state: Any, /) -> Awaitable[None] | None:
        """Make `read` return this state. For None, remove the thing."""

    def where(self) -> str | Awaitable[str]:
        """The server or account that is reached now. An undo goes only to the recorded one."""
        return ""

    def by_hand(self, id: str, state: Any, /) -> str | Awaitable[str | None] | None:
        """A shell-quoted command that does what `restore` would, for when it fails. It keeps no
        copy, so it is not offered for a conflict."""
        return None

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


class ActionRecorder(Recorder):
    def __init__(self, action: type[Action]) -> None:
        self.action, self.tool = action, action.__declared__.name

    def call_for(self, step: dict[str, Any], blank: Call, context: Context) -> Call:
        action = self.action._rebuilt(step["params"], context)
        for method in (action.run, action.restore):
            if inspect.isgeneratorfunction(method) or inspect.isasyncgenfunction(method):
                raise _never_runs(action, method.__name__)
        return blank.model_copy(update={"data": action._step()})

    def prepare(self, call: Call, context: Context) -> Intent:
        action = self.action._rebuilt(call.data["params"], context)
        id = _text(_call(action, "locate"))
        saved = {
            "params": call.data["params"],
            "where": _call(action, "where"),
            "id": id,
            "before": None if id is None else _state(action, id),
        }
        return Intent(summary=f"{self.tool} {id or ''}".rstrip(), saved=saved)

    def perform(self, call: Call, intent: Intent | None, context: Context) -> Outcome:
        action = self.action._rebuilt(call.data["params"], context)
        try:
            made = _text(_call(action, "run"))
        except Exception as error:
            return Outcome(exit_code=1, stderr=f"{type(error).__name__}: {error}")
        return Outcome(exit_code=0, data={"id": made or (intent and intent.saved.get("id"))})

    def settle(self, intent: Intent, outcome: Outcome, context: Context) -> Sequence[Finding]:
        saved, returned = intent.saved, outcome.data.get("id")
        action, thing = (
            self.action._rebuilt(saved["params"], context),
            self.action.__declared__.thing,
        )
        _require_target(action, saved["where"])
        id = saved["id"] or returned
        if id is None:
            return [manual(intent.summary, f"it may have made a {thing} whose id never arrived")]
        after = _state(action, id)
        if after is None and saved["id"] is None:
            return [manual(intent.summary, f"it made {thing} {id}, which could not be read back")]
        found = []
        if after != saved["before"]:
            found.append(_finding(action, {**saved, "id": id, "after": after}))
        if returned not in (None, id):
            found.append(manual(intent.summary, f"it located {id} but returned {thing} {returned}"))
        return found


class ActionCompensation(Compensation):
    def __init__(self, action: type[Action]) -> None:
        self.action, self.kind = action, _kind(action)

    def check(self, change: Finding, context: Context, *, force: bool) -> Reversal:
        data, action = change.data, self.action._rebuilt(change.data["params"], context)
        # Not in `preflight`, since reaching the target may take the change's parameters.
        _require_target(action, data["where"])
        now, name = _state(action, data["id"]), _name(action, data["id"])
        if now == data["before"]:
            return Reversal("already gone" if now is None else "already as it was", done=True)
        redo = [_finding(action, {**data, "before": now, "after": data["before"]})]
        drift = f"{name} {'was removed' if now is None else 'changed'} since the step"
        override = judge_drift([] if now == data["after"] else [drift], now, force=force)
        return override.reversal(change.reverse, redo=redo, data=action)

    def undo(self, change: Finding, reversal: Reversal, context: Context) -> None:
        _call(reversal.data, "restore", change.data["id"], _copy(change.data["before"]))

    def verify(self, change: Finding, reversal: Reversal, context: Context) -> None:
        # The instance that restored it may remember what it wrote.
        action = self.action._rebuilt(change.data["params"], context)
        if _state(action, change.data["id"]) != change.data["before"]:
            name = _name(action, change.data["id"])
            raise BackoutError(f"restore() returned, but {name} does not read back as it was.")

    def diff(self, change: Finding, context: Context) -> str:
        return redact(state_diff(change.id, change.data["before"], change.data["after"]))


def _finding(action: Action, data: dict[str, Any]) -> Finding:
    declared, id, where = action.__declared__, data["id"], data["where"]
    effect: Effect = (
        "create" if data["before"] is None else "delete" if data["after"] is None else "update"
    )
    label, reverse = (words.format(_name(action, id)) for words in _WORDS[effect])
    change_id = ":".join(filter(None, (declared.thing, id, where)))
    target = Target(label=where) if where else None
    if effect == "delete" and not declared.recreates:
        why = f"a removed {declared.thing} cannot be made again under its id"
        details = redact(state_diff(change_id, data["before"], None))
        return manual(label, why, change_id=change_id, target=target, details=details)
    assert declared.reversibility is not None
    return Finding(
        kind=_kind(type(action)),
        id=change_id,
        effect=effect,
        label=label,
        reverse=reverse,
        reversibility=declared.reversibility,
        notes=(declared.loses,) if declared.reversibility == "lossy" else (),
        target=target,
        manual_command=_call(action, "by_hand", id, _copy(data["before"])),
        data=data,
    )


def _kind(action: type[Action]) -> str:
    return f"action:{action.__declared__.name}"


def _name(action: Action, id: str) -> str:
    return f"{action.__declared__.thing} {id}"


def _text(id: object) -> str | None:
    """Services often number their things, and an untyped action passes the number on."""
    return None if id in (None, "") else str(id)


def _state(action: Action, id: str) -> Any:
    return _copy(_call(action, "read", id))


def _require_target(action: Action, recorded: str) -> None:
    if (where := _call(action, "where")) != recorded:
        raise TargetUnavailable(f"It was recorded at {recorded}, but this leads to {where}.")


def _call(action: Action, method: str, *arguments: object) -> Any:
    """Run a method to its end. Its result tells how, since a decorator can hide its kind."""
    result = getattr(action, method)(*arguments)
    while inspect.isawaitable(result):
        # This thread may have a running loop already, as in a user's async test.
        with ThreadPoolExecutor(1) as pool:
            result = pool.submit(asyncio.run, _awaited(result)).result()
    # What `read` yields is taken as a list.
    if inspect.isasyncgen(result) or (inspect.isgenerator(result) and method != "read"):
        raise _never_runs(action, method)
    return result


async def _awaited(result: Awaitable[Any]) -> Any:
    return await result


def _never_runs(action: Action, method: str) -> BadInput:
    return BadInput(
        f"{type(action).__name__}.{method} is a generator, so calling it runs none of its code. "
        'Take out its "yield".'
    )


def _copy(state: Any) -> Any:
    """As it will come back from the store, so that it compares equal then."""
    return json.loads(json.dumps(to_jsonable_python(state)))
