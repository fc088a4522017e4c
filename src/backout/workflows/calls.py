"""How the workflows call activities."""

from datetime import timedelta
from typing import Any, TypeVar

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError

from backout.model.text import markdown_label, safe_part, shorten

_Result = TypeVar("_Result")

# Each activity finds its own earlier attempt in the home, so a retry repeats no effect.
_RETRY = RetryPolicy(
    initial_interval=timedelta(milliseconds=200), maximum_interval=timedelta(seconds=10)
)


async def call(name: str, argument: Any, result: type[_Result], summary: str) -> _Result:
    answer: _Result = await workflow.execute_activity(
        name,
        argument,
        result_type=result,
        summary=shorten(markdown_label(safe_part(summary)), 190),
        start_to_close_timeout=timedelta(days=30),
        heartbeat_timeout=timedelta(seconds=6),
        retry_policy=_RETRY,
    )
    return answer


def cause(error: ActivityError) -> str:
    return str(getattr(error.cause, "message", error.cause))
