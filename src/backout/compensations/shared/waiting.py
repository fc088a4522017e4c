"""The one place where a family waits for its system, says so, and hears of a cancel."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TypeVar

from backout.model.errors import Interrupted

_Read = TypeVar("_Read")
_ATTEMPTS = 6


@dataclass
class Progress:
    """What a rollback is doing now, and whether a person has asked it to stop."""

    doing: str = ""
    cancelled: threading.Event = field(default_factory=threading.Event)


PROGRESS: ContextVar[Progress | None] = ContextVar("progress", default=None)
"""That of the rollback which this thread works for."""


def tell(doing: str) -> None:
    """Show a person who waits what is going on. It never reaches history."""
    if progress := PROGRESS.get():
        progress.doing = doing


def is_cancelled() -> bool:
    progress = PROGRESS.get()
    return bool(progress and progress.cancelled.is_set())


@contextmanager
def past_a_cancel() -> Iterator[None]:
    """For reading back what was undone before a cancel. A cancel that comes later is heard."""
    token = PROGRESS.set(None if is_cancelled() else PROGRESS.get())
    try:
        yield
    finally:
        PROGRESS.reset(token)


def pause(seconds: float) -> None:
    """Sleep, unless the rollback is cancelled."""
    progress = PROGRESS.get()
    if progress is None:
        time.sleep(seconds)
    elif progress.cancelled.wait(seconds):
        raise Interrupted("The rollback was cancelled while it waited.")


class Wait:
    """Some seconds, which count from now and which several reads may share."""

    def __init__(self, seconds: float, *, pauses: tuple[float, float], what: str = "") -> None:
        """The pause between reads doubles, from the first of `pauses` up to the second.
        `what` completes "waiting for"."""
        self._deadline, self._pauses, self._what = time.monotonic() + seconds, pauses, what

    def until(self, read: Callable[[], _Read], ready: Callable[[_Read], object] = bool) -> _Read:
        """The first reading that is `ready`, or else the one made when the time is up."""
        seconds, longest = self._pauses
        while not ready(found := read()) and (left := self._deadline - time.monotonic()) > 0:
            tell(f"waiting for {self._what or 'it to read back'}, for up to {left:.0f} s more")
            pause(min(seconds, left))
            seconds = min(seconds * 2, longest)
        return found


def attempts() -> Iterator[int]:
    """A few tries, numbered from 0, at a write that another writer may get in front of."""
    for number in range(_ATTEMPTS):
        time.sleep(0.05 * number)
        yield number
