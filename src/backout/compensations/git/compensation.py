"""What git's kinds of change have in common."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

from backout.compensations.base import Compensation, Reversal
from backout.compensations.context import Context
from backout.compensations.git.objects import (
    Kept,
    ObjectKeeper,
    bring_back,
    check_can_come_back,
    is_whole,
)
from backout.compensations.git.repository import Repository, records_folder
from backout.compensations.manual import manual
from backout.model.change import Finding
from backout.model.errors import FirmConflict
from backout.store.blobs import Blobs

_MAX_BYTES = 100_000_000
"""For the objects that an undo itself cuts loose."""


def with_objects(
    finding: Finding, kept: Kept, repository: Repository, blobs: Blobs, what: str = "commits"
) -> Finding:
    """The finding, as good as the copy of its objects allows."""
    needed = finding.data["needed"]
    if not set(kept.tips).issuperset(needed):
        if is_whole(repository, needed):
            note = f'no copy of its {what} could be kept, so undo it before "git gc" drops them'
            return finding.model_copy(update={"notes": (*finding.notes, note)})
        try:
            check_can_come_back(repository, blobs, kept.packs, needed)
        except FirmConflict:
            why = f"git dropped its {what} before Backout could copy them"
            return manual(finding.label, why, change_id=finding.id, effect=finding.effect)
    return finding.model_copy(update={"data": finding.data | {"packs": kept.packs}})


def objects_of(findings: Iterable[Finding]) -> list[str]:
    return [each for one in findings for each in (*one.data["needed"], *one.data["optional"])]


def git_finding(repository: Repository, thing: str, data: dict[str, Any], **fields: Any) -> Finding:
    """`thing` is `branch main` or the like. `data` lists the objects that the undo has `needed`,
    and the `optional` ones that only a reflog names."""
    return Finding(
        data={"repository": repository.folder, "packs": [], "needed": [], "optional": [], **data},
        **{"id": git_id(repository, thing), "reversibility": "exact", **fields},
    )


def git_id(repository: Repository, thing: str) -> str:
    return f"git:{repository.name} {thing}"


def repository_of(change: Finding, context: Context) -> Repository:
    repository = Repository.at(change.data["repository"], context.env)
    if records_folder(repository.folder) != repository.folder:
        raise FirmConflict(f"{repository.name} is not a git repository any more.")
    return repository


class GitCompensation(Compensation):
    by_hand_repeats_undo = True

    def check(self, change: Finding, context: Context, *, force: bool) -> Reversal:
        repository = repository_of(change, context)
        reversal = self.reversal(change, repository, context, force)
        if not reversal.done:
            check_can_come_back(
                repository, context.blobs, change.data["packs"], change.data["needed"]
            )
        return reversal

    def keep(self, change: Finding, reversal: Reversal, context: Context) -> Sequence[Finding]:
        repository = repository_of(change, context)
        kept = ObjectKeeper(repository, context.blobs).keep(objects_of(reversal.redo), _MAX_BYTES)
        return [with_objects(redo, kept, repository, context.blobs) for redo in reversal.redo]

    def undo(self, change: Finding, reversal: Reversal, context: Context) -> None:
        repository, data = repository_of(change, context), change.data
        back = bring_back(
            repository, context.blobs, data["packs"], data["needed"], data["optional"]
        )
        self.write(change, reversal, repository, context.blobs, {*back, *data["needed"]})

    @abstractmethod
    def write(
        self,
        change: Finding,
        reversal: Reversal,
        repository: Repository,
        blobs: Blobs,
        objects: set[str],
    ) -> None:
        """`undo`, once the repository has these of the change's `objects`."""

    @abstractmethod
    def reversal(
        self, change: Finding, repository: Repository, context: Context, force: bool
    ) -> Reversal:
        """`check`, but for whether the objects can be had."""
