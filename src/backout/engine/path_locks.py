"""One writer at a time for each path, across a home's tasks and undos.

The locks are in memory: a home has one worker, and whatever held one dies with it.
"""

import asyncio
import math
import threading
import time
from collections.abc import Iterable, Iterator
from concurrent import futures
from contextlib import contextmanager
from dataclasses import dataclass, field

from backout.compensations.files.names import folded, folders_above


@dataclass
class _Held:
    paths: set[str]
    folders: set[str]
    until: float
    overlapped: bool = False
    released: futures.Future[None] = field(default_factory=futures.Future)

    @property
    def seconds_left(self) -> float | None:
        return None if self.until == math.inf else self.until - time.monotonic()

    def meets(self, other: "_Held") -> bool:
        mine, theirs = self.paths, other.paths
        return bool(mine & theirs or mine & other.folders or theirs & self.folders)


class PathLocks:
    """A lock takes in all that is under its path. An owner gets all of its paths or none."""

    def __init__(self) -> None:
        self._held: dict[str, _Held] = {}
        self._guard = threading.Lock()

    async def acquire(self, owner: str, paths: Iterable[str], seconds: float = math.inf) -> None:
        """After `seconds`, others go ahead beside it, and both count as overlapped."""
        wanted = _wanted(paths)
        while rival := self._take(owner, wanted, seconds):
            await asyncio.wait([asyncio.wrap_future(rival.released)], timeout=rival.seconds_left)

    @contextmanager
    def holding(self, owner: str, paths: Iterable[str]) -> Iterator[None]:
        """From a thread."""
        wanted = _wanted(paths)
        while rival := self._take(owner, wanted, math.inf):
            futures.wait([rival.released], rival.seconds_left)
        try:
            yield
        finally:
            self.release(owner)

    def release(self, owner: str) -> None:
        with self._guard:
            self._drop(owner)

    def was_overlapped(self, owner: str) -> bool:
        """True too if it holds no lock, as after a restart."""
        held = self._held.get(owner)
        return held is None or held.overlapped

    def _take(self, owner: str, wanted: _Held, seconds: float) -> _Held | None:
        """Returns the lock that stands in the way, if one does."""
        with self._guard:
            now = time.monotonic()
            rivals = [
                held for name, held in self._held.items() if name != owner and held.meets(wanted)
            ]
            if rival := next((rival for rival in rivals if rival.until > now), None):
                return rival
            self._drop(owner)
            for each in (*rivals, wanted):
                each.overlapped = bool(rivals)
            wanted.until, self._held[owner] = now + seconds, wanted
        return None

    def _drop(self, owner: str) -> None:
        if held := self._held.pop(owner, None):
            held.released.set_result(None)


def _wanted(paths: Iterable[str]) -> _Held:
    names = set(map(folded, paths))
    return _Held(names, {folder for name in names for folder in folders_above(name)}, 0)
