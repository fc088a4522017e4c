"""How the workflows call activities.

Each activity finds its own earlier attempt in the home, so a retry repeats no effect. An attempt
that runs out of time is not stopped: the next one joins its work.
"""

from dataclasses import replace
from datetime import timedelta
from typing import Any, TypeVar

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError

from backout.model.text import markdown_label, safe_part, shorten

_Result = TypeVar("_Result")

MINUTES, HOURS, DAYS = timedelta(minutes=10), timedelta(hours=12), timedelta(days=30)
"""How long an attempt may take: a write to the home, a look at real systems, a person's wait."""

UNTIL_DONE = RetryPolicy(
    initial_interval=timedelta(milliseconds=200), maximum_interval=timedelta(seconds=10)
)
"""For what the ledger depends on. It outlasts a full disk, though not a damaged record."""
MAY_REFUSE = replace(UNTIL_DONE, maximum_attempts=8, non_retryable_error_types=["BackoutError"])
"""For what a person asked for, and can ask for again."""


async def call(
    name: str,
    argument: Any,
    result: type[_Result],
    summary: str,
    timeout: timedelta,
    retry: RetryPolicy,
) -> _Result:
    answer: _Result = await workflow.execute_activity(
        name,
        argument,
        result_type=result,
        summary=shorten(markdown_label(safe_part(summary)), 190),
        start_to_close_timeout=timeout,
        heartbeat_timeout=timedelta(seconds=6),
        retry_policy=retry,
    )
    return answer


def cause(error: ActivityError) -> str:
    return str(getattr(error.cause, "message", error.cause))
