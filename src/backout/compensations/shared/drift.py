"""The one rule for a thing that changed since its step.

Drift is a conflict. Force overrides it, but only for the values that the plan saw.
"""

import hashlib
import json
from collections.abc import Sequence
from typing import NamedTuple

from backout.compensations.base import Reversal
from backout.model.errors import BackoutError, Conflict


class Override(NamedTuple):
    """What force overrides, for a `Reversal`'s fields of the same names. Empty with no drift."""

    notes: tuple[str, ...] = ()
    binds: str = ""


def judge_drift(problems: Sequence[str], seen: object, *, force: bool) -> Override:
    """Raise a conflict, unless there are no `problems` or they are forced.

    `problems` say what drifted, and hold no secret. `seen` is the live values that the undo would
    destroy: the values themselves, not their names.
    """
    if not problems:
        return Override()
    told = "; ".join(problem.rstrip(".") for problem in problems)
    if not force:
        raise Conflict(told)
    return Override((f"force overrides this: {told}",), fingerprint(seen))


def fingerprint(seen: object) -> str:
    """For `Reversal.binds`. It stays in the home, so `seen` may hold secrets."""
    return hashlib.sha256(json.dumps(seen, sort_keys=True, default=str).encode()).hexdigest()[:32]


def hold_to_plan(planned: str, reversal: Reversal, *, forced: bool) -> None:
    """Raise unless the undo would destroy just what its plan, which bound `planned`, showed."""
    if (planned or forced) and reversal.binds != planned:
        raise BackoutError(
            "It changed after the plan was made, so it was left alone. "
            "Roll back again for a new plan."
        )
