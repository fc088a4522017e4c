"""A user's own do-and-compensate pair, and the recorder and compensation that follow from it."""

import uuid
from abc import abstractmethod
from collections.abc import Awaitable, Sequence
from typing import Any

from backout.compensations.action_base import (
    BaseAction,
    BaseRecorder,
    Declaration,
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
from backout.compensations.unanswered import may_still_land
from backout.model.change import Finding, Target
from backout.model.errors import BackoutError, LeftForNow
from backout.model.text import one_line, redact, shorten

_NOT_RESTORED = "it is compensated, not restored"
_FINAL = "the compensation cannot be undone"
_UNKNOWN = "it never reported success, so it may or may not have taken effect"
_NO_RESULT = "its do() returned None, so nothing says what to compensate"
_NOT_YET = (
    "not found as of now, but it may still take effect. Roll back again later. If you know that "
    "it never will, select it with --force"
)


class SagaAction(BaseAction):
    """An act that can only be made up for, as a charge is by a refund.

    Its fields are its parameters. Its methods run as an `Action`'s do, and any may be `async`.
    """

    def __init_subclass__(cls, *, name: str = "", loses: str = "") -> None:
        """A class with no `name` is only a base."""
        super().__init_subclass__()
        loses = loses or cls.__declared__.loses
        cls.__declared__ = Declaration(name=name, thing=name, reversibility="lossy", loses=loses)
        if name:
            cls._check_names()

    @abstractmethod
    def do(self, key: str, /) -> Any:
        """Do it, with this idempotency key. Return the JSON that compensating needs, not None."""

    @abstractmethod
    def compensate(self, result: Any, key: str, /) -> Awaitable[None] | None:
        """Make up for it. The key is not that of `do`, and is the same in every attempt."""

    @abstractmethod
    def is_compensated(self, result: Any, /) -> bool | Awaitable[bool]:
        """Ask the service whether the compensation has taken effect. Raise if that is not known."""

    def find(self, key: str, /) -> Any:
        """What `do` returned for this key, or None if the service has nothing under it. Raise if
        that is not known. Without this, a `do` that gave no result is left to a person."""
        raise NotImplementedError(f"{type(self).__name__} has no find()")

    def describe(self) -> str | Awaitable[str]:
        """What tells this run from others in a plan. It stays out of history."""
        return ""


class SagaRecorder(BaseRecorder[SagaAction]):
    acting = ("do", "compensate")

    def prepare(self, call: Call, context: Context) -> Intent:
        action = self.action._rebuilt(call.data["params"], context)
        saved = {
            "params": call.data["params"],
            "where": call_method(action, "where"),
            "about": shorten(one_line(str(call_method(action, "describe") or "")), 200),
            "key": str(uuid.uuid4()),
            "compensation_key": str(uuid.uuid4()),
        }
        return Intent(summary=self.tool, saved=saved, keyed=True)

    def perform(self, call: Call, intent: Intent | None, context: Context) -> Outcome:
        action = self.action._rebuilt(call.data["params"], context)
        # With no stored key, a person has approved a run that has no undo.
        key = (intent and intent.saved.get("key")) or str(uuid.uuid4())
        returned = None
        try:
            result = as_stored(returned := call_method(action, "do", key))
        except Exception as error:
            data = {"refused": returned is None and not may_still_land(error)}
            return Outcome(exit_code=1, stderr=f"{type(error).__name__}: {error}", data=data)
        return Outcome(exit_code=0, data={"key": key, "result": result})

    def settle(self, intent: Intent, outcome: Outcome, context: Context) -> Sequence[Finding]:
        """It asks the service nothing: a request that timed out may still be on its way."""
        saved, returned = intent.saved, outcome.exit_code == 0
        key, did = saved["key"], "ran" if returned else "may have run"
        # The key makes each run a thing of its own, so no two are ever joined.
        change_id, label = f"{self.tool}:{key}", f"{did} {_title(self.tool, saved)}"
        target = Target(label=saved["where"]) if saved["where"] else None
        if outcome.data.get("result") is None and self.action.find is SagaAction.find:
            advice = f"look for its idempotency key {key} in the service before you run it again"
            why = _NO_RESULT if returned else _UNKNOWN
            found = manual(label, why, advice, change_id=change_id, target=target)
        else:
            lost = ": ".join(filter(None, [_NOT_RESTORED, self.action.__declared__.loses]))
            found = Finding(
                kind=kind_of(self.action),
                id=change_id,
                effect="other",
                label=label,
                reverse=f"compensate {_title(self.tool, saved)}",
                reversibility="lossy",
                notes=(lost,),
                target=target,
                data=saved | outcome.data,
            )
        return [found.model_copy(update={"safe_label": f"{did} {self.tool}"})]


class SagaCompensation(Compensation):
    def __init__(self, action: type[SagaAction]) -> None:
        self.action, self.kind = action, kind_of(action)

    def check(self, change: Finding, context: Context, *, force: bool) -> Reversal:
        data, action = change.data, self.action._rebuilt(change.data["params"], context)
        require_target(action, data["where"])
        if data.get("result") is not None:
            result = data["result"]
        elif (result := as_stored(call_method(action, "find", data["key"]))) is None:
            if data.get("refused"):
                return Reversal("nothing to compensate: it took no effect", done=True)
            if force:
                return Reversal("not found as of now; force settles it as undone", done=True)
            raise LeftForNow(_NOT_YET)
        elif result is False or result in ("", [], {}):  # It may well mean "not found".
            raise BackoutError(
                f"{self.action.__name__}.find returned {result!r}. It must return what do() "
                "returned, or None if that took no effect."
            )
        if self._is_compensated(change, result, context):
            return Reversal("already compensated", done=True)
        name = self.action.__declared__.name
        redo = manual(f"compensated {_title(name, data)}", _FINAL, target=change.target)
        redo = redo.model_copy(update={"safe_label": f"compensated {name}"})
        return Reversal(change.reverse, notes=(_FINAL,), redo=[redo], data=result)

    def undo(self, change: Finding, reversal: Reversal, context: Context) -> None:
        action = self.action._rebuilt(change.data["params"], context)
        call_method(action, "compensate", as_stored(reversal.data), change.data["compensation_key"])

    def verify(self, change: Finding, reversal: Reversal, context: Context) -> None:
        if not self._is_compensated(change, reversal.data, context):
            raise BackoutError(
                "compensate() returned, but is_compensated() is still false. Roll back again "
                "to check once more; a repeat has the same idempotency key."
            )

    def diff(self, change: Finding, context: Context) -> str:
        shown = {name: change.data[name] for name in ("params", "result") if name in change.data}
        return redact(state_diff(change.id, None, shown))

    def _is_compensated(self, change: Finding, result: Any, context: Context) -> bool:
        """On a new instance, since the one that compensated may remember having done so."""
        action = self.action._rebuilt(change.data["params"], context)
        answer = call_method(action, "is_compensated", as_stored(result))
        if not isinstance(answer, bool):  # A status such as "pending" would count as true.
            raise BackoutError(
                f"{self.action.__name__}.is_compensated must return True or False, "
                f"not a {type(answer).__name__}."
            )
        return answer


def _title(name: str, saved: dict[str, Any]) -> str:
    return f"{name} ({saved['about'] or 'key ' + saved['key']})"
