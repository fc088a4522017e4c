"""What a home has asked about a task, and who has proved their answer."""

from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import BaseModel, Field

from backout.model.base import Payload
from backout.model.entries import Note
from backout.store.blobs import Blobs


class AskedGate(Payload):
    key: str
    questions: tuple[str, ...]
    """As a reader with the home works it out, and as one with only history does."""
    holds: tuple[int, ...] | None = None
    """As in `Gate`."""


class TaskApprovals(BaseModel):
    gates: dict[int, AskedGate] = Field(default_factory=dict)
    """By step, since a step asks one question at a time."""
    proofs: dict[str, dict[str, str]] = Field(default_factory=dict)
    """For a question: each name that signed it, and the fingerprint of the key."""
    block: Note | None = None
    """A quality block that only a signature lifts, whatever becomes of the history."""


class ApprovalTable:
    def __init__(self, blobs: Blobs) -> None:
        self.blobs = blobs

    def of(self, task: str) -> TaskApprovals:
        return TaskApprovals.model_validate(self.blobs.recall(f"task:{task} approvals") or {})

    @contextmanager
    def changing(self, task: str) -> Iterator[TaskApprovals]:
        with self.blobs.database.transaction():
            yield (approvals := self.of(task))
            self.blobs.remember(f"task:{task} approvals", approvals.model_dump(mode="json"))
