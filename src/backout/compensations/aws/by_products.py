"""What AWS makes in the course of a call that is about something else, and does not delete with it.

One becomes a change only if it is known to have come of the call. Any other is `left behind`.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import jmespath
from botocore.exceptions import BotoCoreError, ClientError

from backout.compensations.aws import extras, invocations
from backout.compensations.aws.account import Account
from backout.compensations.aws.changes import Transition, read_parts
from backout.compensations.aws.other_accounts import other_owner
from backout.compensations.aws.resource import Thing
from backout.compensations.aws.services import ec2
from backout.compensations.aws.services.cloudwatch import LOG_GROUP
from backout.compensations.aws.services.functions import FUNCTION, log_group_of
from backout.compensations.aws.states import State, absent
from backout.compensations.shared.waiting import Wait

_PATIENCE = 10
"""Seconds for which the caller is held until one shows."""
_OUTLIVES = "BlockDeviceMappings[?Ebs.DeleteOnTermination == `false`]"


def before_call(account: Account, operation: str, params: dict[str, Any]) -> State | None:
    """For a call that runs a function which the task made: JSON for `after_call`."""
    if (account.place.service, operation) != ("lambda", "Invoke"):
        return None
    if params.get("InvocationType") == "DryRun" or other_owner(account, operation, params):
        return None
    name = params.get("FunctionName", "").rpartition("function:")[2].partition(":")[0]
    function = FUNCTION.thing(account, {"FunctionName": name})
    if not account.context.made(function.id):
        return None
    # Reading logs takes rights that the call does not.
    with suppress(BotoCoreError, ClientError):
        settings, group = function.get("GetFunctionConfiguration"), log_group_of(function)
        if settings and settings.get("LoggingConfig", {}).get("LogGroup") in (None, group.first):
            missing = LOG_GROUP.read(group) is None
            # A function that may not write logs never gets a group, so only one call waits for it.
            waits = missing and not invocations.noted(group)
            invocations.note(group, time.time(), settings.get("Timeout", 900))
            return {"key": function.key, "patience": _PATIENCE * waits} if missing else None
    return None


def after_call(
    account: Account, saved: dict[str, Any], changes: Sequence[Transition]
) -> list[Transition]:
    """`changes`, with the by-products first, so that they are undone last."""
    try:
        if invoked := saved.get("invoked"):
            return [*_log_group(account, invoked), *changes]
        params, wait = saved.get("params", {}), Wait(_PATIENCE, pauses=(0.2, 1))
        return [made for each in changes for made in _with_disks(each, params, wait)]
    except (BotoCoreError, ClientError):
        return list(changes)


def _log_group(account: Account, invoked: State) -> Iterator[Transition]:
    group = log_group_of(FUNCTION.thing(account, invoked["key"]))
    if state := Wait(invoked["patience"], pauses=(0.2, 1)).until(lambda: LOG_GROUP.read(group)):
        yield _created(group, {**state, invocations.MARK: True})


def _with_disks(change: Transition, params: dict[str, Any], wait: Wait) -> Iterator[Transition]:
    """A launch cannot name a volume that exists, so all that an instance starts with are new."""
    thing, state = change.thing, change.after
    if thing.resource is not ec2.INSTANCE or change.effect != "create" or not state:
        yield change
        return
    if jmespath.search(_OUTLIVES, params) and not state.get("_outliving"):
        late = wait.until(lambda: (ec2.INSTANCE.read(thing) or {}).get("_outliving", []))
        state = {**state, "_outliving": late}
        change = replace(change, after=state)
    for name in state.get("_outliving", ()):
        volume = ec2.VOLUME.thing(thing.account, {"VolumeId": name})
        if not absent(found := ec2.VOLUME.read(volume)):
            yield _created(volume, found)
    yield change


def _created(thing: Thing, state: State | None) -> Transition:
    extras.forget(thing)
    return Transition(thing, None, state, parts=extras.with_extras(thing, read_parts(thing)))
