"""The one rule for a thing that changed since its step.

Drift is a conflict. Force overrides it, but only for the values that the plan saw.
"""

import hashlib
import json
from collections.abc import Sequence
from typing import NamedTuple

from backout.compensations.base import Reversal
from backout.model.change import Finding
from backout.model.errors import Conflict, FirmConflict

NOTHING = "nothing"
"""What a plan binds for an item that it checked, and found to destroy nobody's work."""
_SEVERAL = "several:"


class Several(list[object]):
    """Values that are each destroyed by themselves. An undo may destroy fewer than its plan saw,
    as when a newer item of the same rollback has put some back."""


class Override(NamedTuple):
    """What force overrides. Empty with no drift."""

    notes: tuple[str, ...] = ()
    binds: str = ""

    def reversal(
        self, summary: str, *notes: str, redo: Sequence[Finding] = (), data: object = None
    ) -> Reversal:
        """One that tells the approver what force overrides, and is bound to that."""
        return Reversal(summary, notes=self.notes + notes, binds=self.binds, redo=redo, data=data)


def judge_drift(
    problems: Sequence[str], seen: object, *, force: bool, by_hand: bool = True
) -> Override:
    """Raise a conflict, unless there are no `problems` or they are forced.

    `problems` say what drifted, and hold no secret. `seen` is the live values that the undo would
    destroy: the values themselves, not their names, and nothing that changes by itself. Without
    `by_hand`, the conflict has no manual command, since its copy would not hold all that is lost.
    """
    if not problems:
        return Override()
    told = "; ".join(problem.rstrip(".") for problem in problems)
    if not force:
        conflict = Conflict(told)
        conflict.manual_command = None if by_hand else ""
        raise conflict
    return Override((f"force overrides this: {told}",), fingerprint(seen))


def fingerprint(seen: object) -> str:
    """For `Reversal.binds`. It stays in the home, so `seen` may hold secrets."""
    if isinstance(seen, Several):
        return " ".join([_SEVERAL, *sorted(set(map(fingerprint, seen)))])
    return hashlib.sha256(json.dumps(seen, sort_keys=True, default=str).encode()).hexdigest()[:32]


def hold_to_plan(planned: str, reversal: Reversal, *, forced: bool) -> None:
    """Raise if the undo would destroy anything that its plan, which bound `planned`, did not see.

    `planned` is empty for an item that could not be checked until newer ones were undone.
    """
    now = reversal.binds
    fewer = now.startswith(_SEVERAL) and set(now.split()) <= set(planned.split())
    if (planned or forced) and now not in ("", planned) and not fewer:
        raise FirmConflict(
            "It changed after the plan was made, or holds what the plan did not show, "
            "so it was left alone. Roll back again for a new plan."
        )
