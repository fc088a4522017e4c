"""One repository through a step: its state before, and what it had lost by the end."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from pydantic import Field

from backout.compensations.files.git import Head, index_id
from backout.compensations.git.compensation import objects_of, with_objects
from backout.compensations.git.index import with_copy
from backout.compensations.git.index_watch import IndexWatch, Snapshot
from backout.compensations.git.objects import Kept, ObjectKeeper, present
from backout.compensations.git.refs import Ref, changed, lost_refs
from backout.compensations.git.repository import BRANCHES, GitFailed, Repository, records_folder
from backout.compensations.git.stashes import lost_stashes
from backout.compensations.git.state import (
    SavedState,
    StateReader,
    is_object_id,
    logged_commit,
)
from backout.compensations.git.worktrees import copy_worktree, lost_worktrees
from backout.compensations.manual import manual
from backout.model.base import Payload
from backout.model.change import Finding
from backout.model.text import command_line
from backout.store.blobs import Blobs


class Before(Payload):
    """What a step holds of one repository."""

    state: str
    worktrees: dict[str, str] = Field(default_factory=dict)
    """For each worktree, the state in which a command last found it."""
    kept: Kept = Field(default_factory=Kept)
    """Copied before a command that may drop objects."""
    indexes: dict[str, Snapshot] = Field(default_factory=dict)
    """By working tree."""


class RepositoryWatch:
    def __init__(
        self, folder: str, env: Mapping[str, str], blobs: Blobs, make_room: Callable[[int], None]
    ) -> None:
        self.repository, self.blobs = Repository.at(folder, env), blobs
        self._reader = StateReader(self.repository, blobs)
        self._keeper = ObjectKeeper(self.repository, blobs, make_room)
        self._indexes = IndexWatch(self.repository, blobs)

    def before(self) -> Before:
        return Before(state=self._reader.read())

    def with_index(self, before: Before, tree: str, head: Head) -> Before:
        """Only where the step works, since what is staged in other worktrees is other people's."""
        if tree in before.indexes:
            return before
        indexes = before.indexes | {tree: self._indexes.before(tree, head)}
        return before.model_copy(update={"indexes": indexes})

    def with_worktrees(self, before: Before, max_bytes: int) -> Before:
        """Add the worktrees as they are now, with the indexes that are too large for every step."""
        now = SavedState(self._reader.read(), self.blobs).state
        folder = f"{self.repository.folder}/worktrees"
        whole = {
            name: files
            if all(files.values())
            else copy_worktree(f"{folder}/{name}", self.blobs, max_bytes)
            for name, files in now.worktrees.items()
        }
        saved = self.blobs.put_json(vars(replace(now, worktrees=whole)))
        return before.model_copy(
            update={"worktrees": before.worktrees | dict.fromkeys(whole, saved)}
        )

    def with_objects(self, before: Before, max_bytes: int) -> Before:
        """Copy all that the step could cut loose, since it may be yet to do so."""
        saved = SavedState(before.state, self.blobs)
        logs = [
            name.removeprefix("logs/") for name in saved.state.files if name.startswith("logs/")
        ]
        tips = {
            *filter(is_object_id, saved.refs.values()),
            *(logged_commit(line) for ref in logs for line in saved.log(ref)),
            *objects_of(lost_worktrees(self.repository, saved, (), before.worktrees)),
        }
        kept = before.kept | self._keeper.keep(tips - {*before.kept.tips}, max_bytes, loose=False)
        kept = self._keep(self._lost(before), kept, max_bytes)
        for tree, snapshot in before.indexes.items():
            with suppress(OSError, GitFailed):
                staged = {*self._indexes.objects(tree, snapshot)} - {*kept.tips}
                kept |= self._keeper.keep_alone(staged, max_bytes)
        return before.model_copy(update={"kept": kept})

    def unkept(self, before: Before) -> list[str]:
        """What the step has cut loose so far, and that has no copy."""
        kept = set(before.kept.tips)
        return [each.label for each in self._lost(before) if not kept >= {*each.data["needed"]}]

    def findings(self, before: Before, max_bytes: int) -> list[Finding]:
        """In an order whose reverse is safe to undo."""
        found = self._lost(before)
        found += self._collected(before, found)
        kept = self._keep(found, before.kept, max_bytes)
        found = [with_objects(finding, kept, self.repository, self.blobs) for finding in found]
        for tree, snapshot in sorted(before.indexes.items()):
            try:
                for each in self._indexes.findings(tree, snapshot):
                    keep = each.reversible and each.data["needed"]
                    found += [
                        with_copy(each, before.kept, self._keeper, max_bytes) if keep else each
                    ]
            except (OSError, GitFailed):
                why = "git could not compare its index with the earlier one"
                command = command_line(["git", "-C", tree, "diff", "--cached"])
                label = f"may have changed what is staged in {tree}"
                found += [manual(label, why, command=command, change_id=index_id(tree))]
        return found

    def _lost(self, before: Before) -> list[Finding]:
        """Nothing if the repository itself is gone, which is a change to files."""
        repository = self.repository
        if not records_folder(repository.folder) or (now := self._reader.read()) == before.state:
            return []
        old, new = SavedState(before.state, self.blobs), SavedState(now, self.blobs)
        if old.state.identity != new.state.identity:
            return []
        return [
            *lost_worktrees(repository, old, new.state.worktrees, before.worktrees),
            *lost_refs(repository, old, new),
            *lost_stashes(repository, old, new),
        ]

    def _collected(self, before: Before, found: list[Finding]) -> Iterator[Finding]:
        """Where a checked-out branch stood, if the step moved it and had git drop that commit."""
        if not (before.kept.tips and records_folder(self.repository.folder)):
            return
        saved, listed = SavedState(before.state, self.blobs), set(objects_of(found))
        for name in saved.state.checked_out:
            was = saved.value(name)
            if (
                was in before.kept.tips
                and was not in listed
                and not present(self.repository, [was])
            ):
                branch = f"recovered-{was[:10]}"
                words = {
                    "label": f"git dropped commit {was[:10]} of {name.removeprefix(BRANCHES)}",
                    "reverse": f"bring back commit {was[:10]} as git branch {branch}",
                }
                finding = changed(self.repository, BRANCHES + branch, Ref(was), Ref())
                yield finding.model_copy(update=words)

    def _keep(self, found: list[Finding], kept: Kept, max_bytes: int) -> Kept:
        """What only reflogs hold is the first to be left out."""
        needed = [each for finding in found for each in finding.data["needed"]]
        for objects in (objects_of(found), needed):
            kept |= self._keeper.keep({*objects} - {*kept.tips}, max_bytes)
        return kept
