"""The one rule for the command that a report prints for a failed undo.

It is as safe as an undo, and it is not the command that just failed.
"""

import re

from backout.compensations.base import Compensation, Reversal
from backout.model.change import Finding
from backout.model.errors import BackoutError, Conflict, FirmConflict

NEW_COPY = 'copy=$(mktemp "$HOME/backout-copy.XXXXXX")'
"""Only its owner can read it, and it is in no repository, since it may hold secrets."""
SAY_COPY = 'echo "Kept a copy of what was there in $copy"'

_LACKS_RIGHTS = re.compile(
    r"AccessDenied|UnauthorizedOperation|AuthorizationFailed|not authorized|forbidden"
    r"|permission.denied",
    re.I,
)


def finishing_command(
    compensation: Compensation,
    change: Finding,
    error: Exception,
    reversal: Reversal | None = None,
    *,
    forced: bool = False,
) -> str | None:
    """`reversal` is the one that was being carried out, if the undo got that far."""
    if isinstance(error, BackoutError) and error.manual_command is not None:
        return error.manual_command or None
    tried = reversal is not None and not isinstance(error, Conflict)
    repeats = tried and compensation.by_hand_repeats_undo and not lacks_rights(error)
    if repeats or isinstance(error, FirmConflict):
        return None
    if safe := compensation.by_hand_with_copy(change):
        return safe
    # Unless the check passed by itself, someone else's work may be there.
    overridden = forced and reversal and reversal.binds
    return compensation.by_hand(change) if tried and not overridden else None


def lacks_rights(error: Exception) -> bool:
    """Whether the same call could work for another person."""
    return bool(_LACKS_RIGHTS.search(str(error)))


def with_copy(read: str, write: str) -> str:
    """A command that saves what `read` prints, says where, and only then runs `write`."""
    return f'{NEW_COPY} && {read} >"$copy" && {SAY_COPY} && {write}'
