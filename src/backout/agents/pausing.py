"""Pausing and resuming, which must work when nothing else does."""

from contextlib import suppress

from backout.engine.hooks import gaps
from backout.local.wire import WorkerError, ask_once

_PATIENCE_SECONDS = 5


def set_paused(home: str, paused: bool, by: str) -> bool:
    """False if it was so already. With no worker, a ledger shows the gap from its next step."""
    changed = (gaps.pause if paused else gaps.resume)(home, by)
    if changed:
        with suppress(WorkerError, OSError):
            ask_once(home, {"op": "hook.pause"}, timeout=_PATIENCE_SECONDS)
    return changed
