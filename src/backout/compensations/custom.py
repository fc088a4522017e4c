"""A user's own action, and the recorder and compensation that follow from it."""

from abc import abstractmethod
from collections.abc import Awaitable, Sequence
from dataclasses import replace
from typing import Any, Literal

from backout.compensations.action_base import (
    BaseAction,
    BaseRecorder,
    as_stored,
    call_method,
    kind_of,
    require_target,
)
from backout.compensations.base import Compensation, Reversal
from backout.compensations.context import Context
from backout.compensations.manual import manual
from backout.compensations.recorder import Call, Intent, Outcome
from backout.compensations.shared.diffs import state_diff
from backout.compensations.shared.drift import judge_drift
from backout.model.change import Effect, Finding, Target
from backout.model.errors import BackoutError
from backout.model.text import redact

_WORDS: dict[Effect, tuple[str, str]] = {
    "create": ("created {}", "remove {}"),
    "update": ("changed {}", "put {} back"),
    "delete": ("removed {}", "bring {} back"),
}


class Action(BaseAction):
    """One act on one thing in your own system. Its fields are its parameters.

    Its methods run in the worker, on an instance that is rebuilt from the fields for each use.
    Any of them may be `async`. Each such call has an event loop of its own.
    """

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
        cls._check_names()
        if declared.reversibility not in ("exact", "lossy"):
            raise TypeError(f'{cls.__name__}: declare reversibility="exact" or "lossy".')
        if declared.reversibility == "lossy" and not declared.loses:
            raise TypeError(f'{cls.__name__}: say what will not come back, with loses="...".')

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

    def by_hand(self, id: str, state: Any, /) -> str | Awaitable[str | None] | None:
        """A shell-quoted command that does what `restore` would, for when it fails. It keeps no
        copy, so it is not offered for a conflict."""
        return None


class ActionRecorder(BaseRecorder[Action]):
    acting = ("run", "restore")

    def prepare(self, call: Call, context: Context) -> Intent:
        action = self.action._rebuilt(call.data["params"], context)
        id = _text(call_method(action, "locate"))
        saved = {
            "params": call.data["params"],
            "where": call_method(action, "where"),
            "id": id,
            "before": None if id is None else _state(action, id),
        }
        return Intent(summary=f"{self.tool} {id or ''}".rstrip(), saved=saved)

    def perform(self, call: Call, intent: Intent | None, context: Context) -> Outcome:
        action = self.action._rebuilt(call.data["params"], context)
        try:
            made = _text(call_method(action, "run"))
        except Exception as error:
            return Outcome(exit_code=1, stderr=f"{type(error).__name__}: {error}")
        return Outcome(exit_code=0, data={"id": made or (intent and intent.saved.get("id"))})

    def settle(self, intent: Intent, outcome: Outcome, context: Context) -> Sequence[Finding]:
        saved, returned = intent.saved, outcome.data.get("id")
        action, thing = (
            self.action._rebuilt(saved["params"], context),
            self.action.__declared__.thing,
        )
        require_target(action, saved["where"])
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
        self.action, self.kind = action, kind_of(action)

    def check(self, change: Finding, context: Context, *, force: bool) -> Reversal:
        data, action = change.data, self.action._rebuilt(change.data["params"], context)
        # Not in `preflight`, since reaching the target may take the change's parameters.
        require_target(action, data["where"])
        now, name = _state(action, data["id"]), _name(action, data["id"])
        if now == data["before"]:
            return Reversal("already gone" if now is None else "already as it was", done=True)
        redo = [_finding(action, {**data, "before": now, "after": data["before"]})]
        drift = f"{name} {'was removed' if now is None else 'changed'} since the step"
        override = judge_drift([] if now == data["after"] else [drift], now, force=force)
        return override.reversal(change.reverse, redo=redo, data=action)

    def undo(self, change: Finding, reversal: Reversal, context: Context) -> None:
        call_method(reversal.data, "restore", change.data["id"], as_stored(change.data["before"]))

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
        kind=kind_of(type(action)),
        id=change_id,
        effect=effect,
        label=label,
        reverse=reverse,
        reversibility=declared.reversibility,
        notes=(declared.loses,) if declared.reversibility == "lossy" else (),
        target=target,
        manual_command=call_method(action, "by_hand", id, as_stored(data["before"])),
        data=data,
    )


def _name(action: Action, id: str) -> str:
    return f"{action.__declared__.thing} {id}"


def _text(id: object) -> str | None:
    """Services often number their things, and an untyped action passes the number on."""
    return None if id in (None, "") else str(id)


def _state(action: Action, id: str) -> Any:
    return as_stored(call_method(action, "read", id))
