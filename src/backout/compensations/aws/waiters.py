"""Runs botocore's waiters so that a person sees the wait, and can cancel it."""

from botocore import xform_name
from botocore.exceptions import WaiterError

from backout.compensations.aws.resource import ApiCall, Thing
from backout.compensations.shared.waiting import Wait

_LONGEST_WAITER = 600


def wait_for(thing: Thing, api: ApiCall) -> None:
    waiter = thing.account.client().get_waiter(xform_name(api.operation))
    timeouts: list[WaiterError] = []

    def is_ready() -> bool:
        """One look at a time, since the waiter's own pauses can be neither shown nor cancelled."""
        try:
            waiter.wait(**api.params, WaiterConfig={"MaxAttempts": 1})
        except WaiterError as error:
            if not error.kwargs["reason"].startswith("Max attempts exceeded"):
                raise
            timeouts[:] = [error]
            return False
        return True

    what = f"{thing.resource.noun} {thing.name} ({xform_name(api.operation, ' ')})"
    seconds = max(_LONGEST_WAITER, thing.resource.patience)
    if not Wait(seconds, pauses=(0.2, 5), what=what).until(is_ready):
        raise timeouts[0]
