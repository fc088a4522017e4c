"""A thing that an undo makes again gets a new id, and older changes must still find it."""

from dataclasses import dataclass

from backout.store.blobs import Blobs


@dataclass(frozen=True)
class RenewedIds:
    """The ids that one thing has had, as chains of notes in the home."""

    blobs: Blobs
    prefix: str
    """Of the notes' names. It is stored, as is the direction in which a family links its ids."""

    def link(self, id: str, to: str) -> None:
        """Note that both name one thing. Joining the chains' ends loses no link, and makes no
        loop if it is done twice."""
        id, to = self.follow(id), self.follow(to)
        if id != to:
            self.blobs.remember(self.prefix + id, to)

    def follow(self, id: str) -> str:
        """The end of its chain."""
        while linked := self.blobs.recall(self.prefix + id):
            id = linked
        return id

    def same(self, one: str, other: str) -> bool:
        return self.follow(one) == self.follow(other)
