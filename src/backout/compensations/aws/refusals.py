"""What AWS's refusals mean for a rollback, and which of them end by themselves."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from botocore.exceptions import BotoCoreError, ClientError

from backout.compensations.aws.account import code_of, is_missing
from backout.compensations.aws.commands import manual_command
from backout.compensations.aws.credentials import is_rejected
from backout.compensations.aws.planner import UndoPlan
from backout.compensations.shared.by_hand import lacks_rights
from backout.compensations.shared.masking import mask_text, strings_in
from backout.model.change import Finding
from backout.model.errors import BackoutError, DependencyError, TargetUnavailable
from backout.model.text import redact

_PATIENCE = {
    # A queue's name is free 60 seconds after its delete.
    "QueueDeletedRecently": 75,
    # Network interfaces outlive their instance or load balancer for a while.
    "DependencyViolation": 60,
    # Another change to it is still under way.
    "OperationAborted|ConcurrentModification|ResourceConflict|IncorrectState|InUse"
    "|InvalidDB.*State|UpdateInProgress|ScalingActivityInProgress|PriorRequestNotComplete": 60,
    # What it held may be gone already, and still be counted.
    "DeleteConflict|NotEmpty|ClusterContains": 10,
}
_TOO_NEW = re.compile(
    "cannot be assumed by|execution role does not have permissions|KMS key is invalid for Create"
    "|Invalid principal in policy|Invalid IAM Instance Profile|Unable to assume (?:the )?role"
    "|already scheduled for deletion",
    re.I,
)
"""Other services learn of a change to IAM late, and a deleted secret's name is freed late. These
have only a general code."""


def _patience_for(error: BaseException) -> float:
    """The seconds for which the call is worth trying again. Zero if it is not."""
    code = code_of(error)
    if code and _TOO_NEW.search(str(error)):
        return 60
    return next((seconds for codes, seconds in _PATIENCE.items() if re.search(codes, code)), 0)


@contextmanager
def explained(
    plan: UndoPlan | None = None, change: Finding | None = None, prefix: str = ""
) -> Iterator[None]:
    """Turns botocore's errors into those that steer a rollback."""
    try:
        yield
    except (BotoCoreError, ClientError) as error:
        # AWS quotes the values that it rejects.
        private = [api.params for api in (plan.calls if plan else ()) if api.private]
        message = redact(mask_text(prefix + str(error), strings_in(private), 6))
        if is_rejected(error):
            raise TargetUnavailable(f"missing credentials ({message})") from None
        # What is missing may have been made a moment ago.
        waits = _patience_for(error) or (10 if plan and is_missing(error) else 0)
        failure = DependencyError(message, waits) if waits else BackoutError(message)
        # The same calls can work once the obstacle is gone, or for someone with more rights.
        if plan and change and change.target and not plan.seen and (waits or lacks_rights(error)):
            way = plan.way
            whole = way.all_calls_back() if way.effect == "delete" else plan.calls
            failure.manual_command = manual_command(way.thing, change.target, whole)
        raise failure from None
