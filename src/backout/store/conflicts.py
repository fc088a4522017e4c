"""The conflicts that a rollback's plan found, and what people settled them with.

They name saved copies, so they stay in the home, and expire with their task.
"""

from collections.abc import Mapping
from typing import NamedTuple

from backout.store.blobs import Blobs


class Versions(NamedTuple):
    """A file's path, and the references of its contents."""

    path: str
    before: str
    after: str
    now: str
    settled: str = ""


class Conflicts:
    def __init__(self, blobs: Blobs, task: str, key: str) -> None:
        self._blobs, self._name = blobs, f"task:{task} conflicts {key}"

    def planned(self) -> dict[str, Versions]:
        """By item. An undo goes by these, so nothing that is offered later can reach it."""
        stored = self._blobs.recall(self._name) or {}
        return {item: Versions(*versions) for item, versions in stored.items()}

    def plan(self, found: Mapping[str, Versions]) -> None:
        self._blobs.remember(self._name, found)

    def offer(self, item: str, seen: Versions, content: bytes) -> None:
        """For each later plan that finds the versions that the person saw."""
        with self._blobs.database.transaction():
            settled = seen._replace(settled=self._blobs.put(content))
            self._blobs.remember(f"{self._name} {item}", settled)

    def with_offer(self, item: str, found: Versions) -> Versions:
        offered = self._blobs.recall(f"{self._name} {item}")
        return Versions(*offered) if offered and tuple(offered[:4]) == found[:4] else found
