"""The targets of calls, at a gate: naming them, and guarding those that a task's limits choose."""

from collections.abc import Sequence

from backout.compensations.context import Context
from backout.compensations.recorder import Call, Intent
from backout.compensations.registry import NotRegistered, recorder_for
from backout.engine.runtime import report
from backout.model.spec import Limits
from backout.planning.policy import guards


def guarded(call: Call, intent: Intent, limits: Sequence[Limits], context: Context) -> Intent:
    """The intent, with a gate if the call has no undo where the limits ask for one."""
    try:
        found = (
            None if intent.failure else recorder_for(call.tool).lacks_undo(call, intent, context)
        )
    except NotRegistered:
        return intent
    except Exception as error:
        why = f"Backout cannot tell whether it has an undo: {report(error, context.env)}"
        return intent.model_copy(update={"gate": why})
    if found is None or not guards(limits, found.label, whole=found.whole):
        return intent
    where = found.label if found.whole else "a target that Backout cannot tell"
    gate = f"The task's limits ask before any call with no undo, and this is one, at {where}."
    return intent.model_copy(update={"gate": f"{gate} {found.why}"})


def with_target(reason: str, intent: Intent) -> str:
    """A person must know which account or cluster they answer for."""
    target = intent.saved.get("target")
    label = target.get("label", "") if isinstance(target, dict) else ""
    return reason if label in reason else f"{reason.rstrip('.')}. Target: {label}."
