"""A database that has a copy from before a step, and could not be read when the step ended.

The step lists a manual change. That placeholder holds the copy, so `gc` spares it for as long as
the task. What really changed takes its place when the database is next read.
"""

import threading
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from backout.engine.runtime import Runtime, report
from backout.engine.steps.settling import noted, take_place_of
from backout.model.change import Finding
from backout.model.text import listed
from backout.store.changes import UNCOMPARED, Uncompared

_AGAIN = (
    "Backout kept its copy from before the step. Once the database can be read, the next step or "
    '"backout undo" compares the two, and this becomes what really changed.'
)
_LATE = "the database could not be read when the step ended, so this may hold later writes"


def placeholder(listing: Finding, why: str, saved: Mapping[str, Any]) -> Finding:
    """`saved` is JSON for the later comparison."""
    data = listing.data | {UNCOMPARED: {**saved, "ended": time.time()}}
    return listing.model_copy(update={"notes": (why, _AGAIN), "data": data})


class LateComparisons:
    def __init__(self, runtime: Runtime) -> None:
        self.store = runtime.store
        self._lock = threading.Lock()
        self._failed: set[tuple[str, str]] = set()

    def settle(
        self,
        waiting: Iterable[Uncompared],
        compare: Callable[[Mapping[str, Any]], list[Finding] | None],
        *,
        insist: bool = False,
    ) -> None:
        """`compare` gives None while it cannot. Without `insist`, a failure is not tried again."""
        for each in waiting:
            with self._lock:
                name = each.task, each.item
                if name in self._failed and not insist:
                    continue
                try:
                    is_due = each in self.store.changes.uncompared(each.task)
                    if is_due and (found := compare(each.saved)) is not None:
                        self._replace(each, found)
                except Exception as error:  # The copy stays, and the next step must not fail.
                    report(error)
                    self._failed.add(name)

    def _replace(self, waiting: Uncompared, found: list[Finding]) -> None:
        since = sorted(
            each.start.step
            for each in self.store.tickets.running_since(waiting.saved["ended"])
            if each.start and each.order.task == waiting.task and each.order.paths is None
            if (each.claimed or 0) > waiting.saved["ended"]
        )
        why = _LATE + f", such as those of step {listed(since)}" * bool(since)
        found = [noted(each, why) if each.reversible else each for each in found]
        call = f"{UNCOMPARED}.{waiting.item}"
        take_place_of(self.store, waiting.task, waiting.item, found, call, "compared a database")
