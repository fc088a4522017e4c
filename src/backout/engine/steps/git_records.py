"""A step's branches, tags, stashes, worktrees and indexes: before it runs, and what it lost."""

import os
import threading
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from backout.compensations.files import git
from backout.compensations.files.names import is_inside
from backout.compensations.git.commands import COLLECTING, Command
from backout.compensations.git.repository import records_around, records_folder
from backout.compensations.git.state import identity_of
from backout.compensations.git.watch import Before, RepositoryWatch
from backout.compensations.manual import manual
from backout.engine.runtime import Runtime, report
from backout.model.change import INFERRED, Finding
from backout.model.errors import BackoutError, Damaged, StoreError
from backout.model.text import listed, one_line
from backout.store.tickets import Ticket


class GitRecords:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime, self.store = runtime, runtime.store
        self._watches: dict[str, RepositoryWatch] = {}
        self._locks: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def before(self, repositories: Iterable[str], heads: Mapping[str, git.Head]) -> dict[str, Any]:
        """JSON for the ticket's `git`. `repositories` are folders that have a `.git`."""
        folders = {each: records_folder(os.path.join(each, ".git")) for each in repositories}
        found = {folder: self._before(folder) for folder in {*folders.values()} if folder}
        for tree, head in heads.items():
            if (folder := folders[tree]) and (before := found[folder]):
                with suppress(OSError):
                    found[folder] = self._watch(folder).with_index(before, tree, head)
        return {folder: before.model_dump() for folder, before in found.items() if before}

    def before_command(
        self, ticket: str, task: str, argv: Sequence[str], cwd: str, env: Mapping[str, str]
    ) -> str | None:
        """Durably save what this git command could destroy. `argv` starts with the program.

        Returns why it must wait, if it drops at once what could not be saved.
        """
        command, step = Command.read(argv, cwd, env), self.store.tickets.find(ticket)
        if not (step and step.claimed and not step.result and (folder := command.records)):
            return None
        max_bytes = self.runtime.settings().files.max_file_bytes
        with self._locks[ticket], suppress(OSError):
            known = self._held(step).get(folder)
            is_new = known is None and identity_of(folder)[1] >= step.claimed * 1e9
            if is_new or not (before := known or self._before(folder)):
                return None
            tree = git.repository_of(os.path.realpath(command.folder))
            if tree and records_folder(f"{tree}/.git") == folder and (head := git.read_head(tree)):
                before = self._watch(folder).with_index(before, tree, head)
            if command.verb in ("worktree", *COLLECTING) and command.operands[:1] != ["list"]:
                before = self._watch(folder).with_worktrees(before, max_bytes)
            if command.verb in COLLECTING:
                before = self._watch(folder).with_objects(before, max_bytes)
            if before != known:
                added = self.store.blobs.recall(_note(task, ticket)) or {}
                self.store.blobs.remember(
                    _note(task, ticket), added | {folder: before.model_dump()}
                )
            if command.prunes_now and (lost := self._watch(folder).unkept(before)):
                return (
                    f"git {command.verb} would drop commits of {one_line(folder)} for good "
                    f"({listed(lost)}), and no copy can be kept: they are over "
                    "files.max_file_mb, or the store has no room"
                )
        return None

    def after(self, ticket: Ticket) -> tuple[list[Finding], set[str]]:
        """What the step destroyed, and the ids of what another step may have."""
        found: list[Finding] = []
        shared: set[str] = set()
        for folder, before in sorted(self._held(ticket).items()):
            if lost := self._findings(folder, before):
                others = self._neighbours(ticket, folder)
                theirs = self._recorded_meanwhile(ticket, others)
                found += (finding for finding in lost if finding.id not in theirs)
                steps = [other for other in others if not other.order.rollback]
                shared.update(f.id for f in lost if any(self._reaches(s, f) for s in steps))
        return found, shared

    def release(self, ticket: str, task: str) -> None:
        self._locks.pop(ticket, None)
        self.store.database.execute("DELETE FROM notes WHERE key = ?", _note(task, ticket))

    def _watch(self, folder: str) -> RepositoryWatch:
        if folder not in self._watches:
            env, make_room = self.runtime.environments.own, self.runtime.make_room
            made = RepositoryWatch(folder, env, self.store.blobs, make_room)
            self._watches.setdefault(folder, made)
        return self._watches[folder]

    def _before(self, folder: str) -> Before | None:
        """None if it cannot be read. Git itself will then fail there, and the step may mend it."""
        try:
            return self._watch(folder).before()
        except StoreError:
            raise
        except (OSError, BackoutError):
            return None

    def _held(self, ticket: Ticket) -> dict[str, Before]:
        added = self.store.blobs.recall(_note(ticket.order.task, ticket.id)) or {}
        stored = (ticket.before or {}).get("git", {}) | added
        return {folder: Before.model_validate(each) for folder, each in stored.items()}

    def _findings(self, folder: str, before: Before) -> list[Finding]:
        try:
            found = self._watch(folder).findings(
                before, self.runtime.settings().files.max_file_bytes
            )
        except (OSError, BackoutError) as error:
            why = f"Backout could not compare its branches, tags and stashes: {report(error)}"
            return [manual(f"may have changed git's records in {folder}", why)]
        return [each.model_copy(update={"notes": (*each.notes, INFERRED)}) for each in found]

    def _neighbours(self, ticket: Ticket, folder: str) -> list[Ticket]:
        """The shell steps and rollbacks that ran meanwhile, in any worktree of the repository."""
        found = []
        for other in self.store.tickets.running_since(ticket.claimed or 0):
            if other.id != ticket.id and other.order.paths is None and not other.order.detached:
                with suppress(Damaged):
                    workspace = self.store.tasks.get(other.order.task).workspace
                    if records_around(workspace) == folder or is_inside(folder, workspace):
                        found.append(other)
        return found

    def _reaches(self, other: Ticket, finding: Finding) -> bool:
        """Each worktree has an index of its own."""
        tree, workspace = finding.data.get("tree"), self.store.tasks.get(other.order.task).workspace
        return not tree or is_inside(tree, workspace) or git.repository_of(workspace) == tree

    def _recorded_meanwhile(self, ticket: Ticket, others: list[Ticket]) -> set[str]:
        """What a rollback did is its own, and so is all that a background step outlasted."""
        detached = (self.store.tickets.find(ticket.id) or ticket).order.detached
        return {
            change.id
            for other in others
            if other.start and (detached or other.order.rollback)
            for change in self.store.changes.of_step(other.order.task, other.start.step)
        }


def _note(task: str, ticket: str) -> str:
    return f"task:{task} git {ticket}"
