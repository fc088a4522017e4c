"""The one place where a family waits for its system."""

import time
from collections.abc import Callable, Iterator
from typing import TypeVar

_Read = TypeVar("_Read")
_ATTEMPTS = 6


class Wait:
    """Some seconds, which count from now and which several reads may share."""

    def __init__(self, seconds: float, *, pauses: tuple[float, float]) -> None:
        """The pause between reads doubles, from the first of `pauses` up to the second."""
        self._deadline, self._pauses = time.monotonic() + seconds, pauses

    def until(self, read: Callable[[], _Read], ready: Callable[[_Read], object] = bool) -> _Read:
        """The first reading that is `ready`, or else the one made when the time is up."""
        pause, longest = self._pauses
        while not ready(found := read()) and (left := self._deadline - time.monotonic()) > 0:
            time.sleep(min(pause, left))
            pause = min(pause * 2, longest)
        return found


def attempts() -> Iterator[int]:
    """A few tries, numbered from 0, at a write that another writer may get in front of."""
    for number in range(_ATTEMPTS):
        time.sleep(0.05 * number)
        yield number
