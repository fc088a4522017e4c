"""One writer at a time for each path, across a home's tasks and undos.

The locks are in memory: a home has one worker, and whatever held one dies with it.
"""

import asyncio
import math
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from backout.compensations.files.names import folded, folders_above

_RETRY_SECONDS = 0.005


@dataclass
class _Held:
    paths: set[str]
    folders: set[str]
    until: float
    overlapped: bool = False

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
        while not self._take(owner, wanted, seconds):
            await asyncio.sleep(_RETRY_SECONDS)

    @contextmanager
    def holding(self, owner: str, paths: Iterable[str]) -> Iterator[None]:
        """From a thread."""
        wanted = _wanted(paths)
        while not self._take(owner, wanted, math.inf):
            time.sleep(_RETRY_SECONDS)
        try:
            yield
        finally:
            self.release(owner)

    def release(self, owner: str) -> None:
        with self._guard:
            self._held.pop(owner, None)

    def was_overlapped(self, owner: str) -> bool:
        """True too if it holds no lock, as after a restart."""
        held = self._held.get(owner)
        return held is None or held.overlapped

    def _take(self, owner: str, wanted: _Held, seconds: float) -> bool:
        with self._guard:
            now = time.monotonic()
            rivals = [
                held for name, held in self._held.items() if name != owner and held.meets(wanted)
            ]
            if any(rival.until > now for rival in rivals):
                return False
            for each in (*rivals, wanted):
                each.overlapped = bool(rivals)
            wanted.until, self._held[owner] = now + seconds, wanted
        return True


def _wanted(paths: Iterable[str]) -> _Held:
    names = set(map(folded, paths))
    return _Held(names, {folder for name in names for folder in folders_above(name)}, 0)
