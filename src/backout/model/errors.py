"""Errors that a person reads. Each names its cause and the next step, and has an exit code."""


class BackoutError(Exception):
    """Something failed. The message says what, and what to do next."""

    exit_code = 1
    manual_command: str | None = None
    """For a failed undo: a better command to finish it by hand than the recorded one.
    Empty if no command is safe."""


class BadInput(BackoutError):
    """An unknown item, task or key, or a malformed file. Nothing ran."""

    exit_code = 2


class Refused(BackoutError):
    """A stale digest, the quality gate, the wrong approver, or approval from inside a step."""

    exit_code = 3


class StepNotRun(BackoutError):
    """The step was denied or could not be recorded, so it did not touch the world."""

    exit_code = 125


class Denied(StepNotRun):
    """A limit or a person said no."""


class StepFailed(BackoutError):
    """The step ran and failed. Whatever it changed is in the ledger."""


class StoreError(BackoutError):
    """The store is full, or a copy in it is missing or damaged."""


class Damaged(StoreError):
    """A record is unreadable or gone, so trying again will not help."""


class Conflict(BackoutError):
    """The thing changed since the step. The item fails and is left alone, unless it is forced."""


class FirmConflict(Conflict):
    """A conflict that force does not settle, so the report does not suggest it."""


class RowConflict(Conflict):
    """A conflict in some of a change's rows. The others can go back if theirs are kept."""

    manual_command = ""


class HeldBack(Conflict):
    """Something that stays needs it. The item is skipped, unless it is forced, and the rollback
    does not count as a success."""


class LeftAlone(BackoutError):
    """Undoing would take other people's work with it, and leaving it is harmless. It is skipped."""


class LeftForNow(LeftAlone):
    """It waits for something, so the next undo tries it again."""


class PartlyUndone(BackoutError):
    """The undo failed after some of it had taken effect, so its redo must be recorded."""


class DependencyError(BackoutError):
    """Something else must go first. The item is tried again after the others."""

    def __init__(self, message: str, patience: float = 3) -> None:
        """`patience` is the seconds for which it is tried, with growing pauses."""
        super().__init__(message)
        self.patience = patience


class Interrupted(BackoutError):
    """The rollback was cancelled during a wait."""


class TargetUnavailable(BackoutError):
    """Credentials fail, or lead somewhere other than the pinned target. Its items are skipped."""

    def __init__(self, message: str, login_command: str | None = None) -> None:
        super().__init__(message)
        self.login_command = login_command
