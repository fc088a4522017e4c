"""A step's files: their state before it runs, and what it changed."""

import os
import time
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import Any

from backout.compensations.files import databases, git, paths
from backout.compensations.files.database_files import WITH_ROWS
from backout.compensations.files.database_writers import bytes_written
from backout.compensations.files.entry import (
    Differences,
    States,
    is_folder,
    read_entry,
    revive,
    same,
)
from backout.compensations.files.events import Watches
from backout.compensations.files.findings import file_findings, marked_if_outside
from backout.compensations.files.index import WorkspaceIndex
from backout.compensations.files.names import is_inside
from backout.compensations.files.only_copies import OnlyCopyFinder
from backout.compensations.files.record import ROWS, FileRecord, file_id, records_of
from backout.compensations.files.repository import REPOSITORY
from backout.compensations.files.scan_reasons import Reasons
from backout.compensations.files.write import discard_temporary
from backout.engine.path_locks import PathLocks
from backout.engine.runtime import Runtime
from backout.engine.steps import sqlite_later
from backout.engine.steps.active import ActiveStep
from backout.engine.steps.database_records import DatabaseRecords
from backout.engine.steps.git_records import GitRecords
from backout.engine.steps.outside import OutsideCapture
from backout.engine.steps.prompts import Prompts
from backout.engine.steps.uncompared import LateComparisons
from backout.model.change import INFERRED, Finding
from backout.model.errors import BackoutError, Damaged
from backout.model.order import Order
from backout.store.changes import Uncompared
from backout.store.tickets import Ticket


@dataclass
class Captured:
    findings: list[Finding] = field(default_factory=list)
    shared: set[str] = field(default_factory=set)
    """The ids of those that another step, running at the same time, may have made."""
    early: dict[str, str] = field(default_factory=dict)
    """By path, why its change may be a save from before the tool began."""


class Capture:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime, self.store = runtime, runtime.store
        self._indexes: dict[str, WorkspaceIndex] = {}
        self._watches = Watches()
        self.scan_reasons = Reasons(runtime.home)
        self.locks = PathLocks()
        self.prompts = Prompts(runtime, self.index)
        self.git_records = GitRecords(runtime)
        self._late = LateComparisons(runtime)
        self.database_records = DatabaseRecords(runtime, self._late)
        self.outside = OutsideCapture(runtime, self.git_records)

    def warm(self, workspace: str) -> None:
        self.index(workspace).warm(self.runtime.settings().files)

    def has_database(self, workspace: str, path: str) -> bool:
        """Whether a shell step that began now would have a copy of the SQLite database there."""
        return self.index(workspace).has_database(
            os.path.realpath(path), self.runtime.settings().files
        )

    def progress(self, workspace: str) -> str:
        """How far a look at it has got, if one is under way."""
        describe = (index := self._indexes.get(workspace)) and index.progress
        return describe() if describe else ""

    @property
    def is_scanning(self) -> bool:
        return any(index.lock.locked() for index in self._indexes.copy().values())

    def before(
        self, ticket: str, order: Order, workspace: str, active: ActiveStep
    ) -> dict[str, Any]:
        """JSON for the ticket. The copies that it refers to become durable with the claim."""
        settings = self.runtime.settings().files
        if order.rollback:
            return self.database_records.before_rollback(workspace)

        def named() -> States:
            with self.store.database.transaction(sync=False):
                blobs, make_room = self.store.blobs, self.runtime.make_room
                return paths.capture(order.paths or (), blobs, settings, make_room)

        places = self.outside.places(active.env)
        if order.paths is not None:
            return {"paths": self.runtime.with_room(named), "places": places}
        # First, so that a file which is saved while a database is copied is not the step's.
        databases = self.database_records.before(order, workspace, active)
        index, began = self.index(workspace), time.time_ns()
        waiting = self.store.changes.uncompared()
        index.mark(ticket, settings)
        self.scan_reasons.note(workspace, index.scanned)
        self._compare_files(waiting, workspace)
        self.outside.write_filter(order, index, places)
        repositories = {*index.repositories(), *filter(None, [git.repository_of(workspace)])}
        heads = {each: head for each in repositories if (head := git.read_head(each))}
        records = {
            "heads": heads,
            "git": self.git_records.before(repositories, heads),
            "places": places,
            "written": bytes_written(index.database_users()),
        }
        return {**records, **databases, "root": read_entry(workspace, None, 0), "began": began}

    def compare_late(self, task: str, env: Mapping[str, str]) -> None:
        """Try the databases that could not be read when the task's steps ended."""
        waiting = self.store.changes.uncompared(task)
        self.database_records.compare_late(waiting, env)
        for workspace in {each.saved["workspace"] for each in waiting if "workspace" in each.saved}:
            with suppress(BackoutError, OSError):
                self.warm(workspace)
                self._compare_files(waiting, workspace, insist=True)

    def _compare_files(
        self, waiting: list[Uncompared], workspace: str, *, insist: bool = False
    ) -> None:
        own = (each for each in waiting if each.saved.get("workspace") == workspace)
        compare = partial(sqlite_later.compare, index=self.index(workspace))
        self._late.settle(own, compare, insist=insist)

    def after(self, ticket: Ticket, workspace: str, tools: Collection[str]) -> Captured:
        files, (lost, shared) = (
            self._files(ticket, workspace, tools),
            self.git_records.after(ticket),
        )
        # Records that come back whole bring their branches and stashes with them.
        whole = tuple(
            f"git:{each.data['path'].removesuffix('/.git')} "
            for each in files.findings
            if each.kind == REPOSITORY
        )
        lost = [each for each in lost if not each.id.startswith(whole)]
        if ticket.order.paths is None:
            shared |= self.outside.shared(ticket, files.findings)
        return Captured(lost + files.findings, shared | files.shared, files.early)

    def _files(self, ticket: Ticket, workspace: str, tools: Collection[str]) -> Captured:
        settings, blobs, before = self.runtime.settings().files, self.store.blobs, ticket.before
        if "paths" in before:
            for path in ticket.order.paths or () if ticket.order.action else ():
                discard_temporary(path)
            with self.store.database.transaction(sync=False):
                differences = paths.compare(saved_states(before), blobs, settings)
                early = self.prompts.narrow_edit(ticket, differences)
            overlapped = differences and self.locks.was_overlapped(ticket.id)
            shared = self._set_aside_others(ticket, workspace, differences) if overlapped else set()
            return Captured(self._findings(ticket, workspace, differences), shared, early)
        if "heads" not in before:
            return Captured()
        differences = self.index(workspace).since(ticket.id, settings)
        early = self.prompts.narrow_command(ticket, differences)
        differences = _without_state_folders(differences)
        root = revive(before.get("root")), read_entry(workspace, None, 0)
        if all(map(is_folder, root)) and not same(*root):
            differences[workspace] = root
        shared = self._set_aside_others(ticket, workspace, differences) if differences else set()
        heads = {each: git.Head(*head[:3]) for each, head in before["heads"].items()}
        order = ticket.order
        origins = OnlyCopyFinder(
            before.get("began", 0), order.command or "", order.cwd or workspace
        )
        more = {"notes": (INFERRED,), "tools": tools, "origins": origins}
        found = self._findings(ticket, workspace, differences, heads, **more)
        found = [sqlite_later.with_its_copy(each, workspace, differences) for each in found]
        return Captured(found, shared, early)

    def _findings(
        self,
        ticket: Ticket,
        workspace: str,
        inside: Differences,
        heads: Mapping[str, git.Head] | None = None,
        **more: Any,
    ) -> list[Finding]:
        differences, repositories = self.outside.compare(ticket, inside)
        whole = {each.path for each in repositories}
        heads = {each: head for each, head in (heads or {}).items() if f"{each}/.git" not in whole}
        found = file_findings(workspace, differences, heads, self.store.blobs, **more)
        found = [each for change in found for each in self._by_rows(ticket, workspace, change)]
        kept = [marked_if_outside(workspace, each.finding()) for each in repositories]
        ids = {each.id for each in kept}
        # Undone last, once the folder around it is back.
        return kept + [each for each in found if each.reversible or each.id not in ids]

    def _by_rows(self, ticket: Ticket, workspace: str, change: Finding) -> list[Finding]:
        blobs = self.store.blobs
        if change.kind != "file" or not databases.may_have_rows(FileRecord.of(change), blobs):
            return [change]
        from backout.compensations.sqlite import watch  # Few steps need apsw loaded.

        found, others = watch.by_rows(change, blobs), list[Finding]()
        for other in self._neighbours(ticket, workspace):
            with suppress(Damaged):
                known = self._changes(other, inferred=self._is_detached(ticket))
                others += (each for each in known if (each.kind, each.id) == (ROWS, change.id))
        if others and found and found[0].kind == ROWS:
            found[:1] = watch.without_others(found[0], others, blobs)
        return found

    def release(self, ticket: str, order: Order, workspace: str) -> None:
        self.git_records.release(ticket, order.task)
        if order.paths is None and not order.rollback:
            self.index(workspace).release(ticket)

    def index(self, workspace: str) -> WorkspaceIndex:
        if workspace not in self._indexes:
            made = WorkspaceIndex(
                workspace,
                self.store.blobs,
                self.runtime.make_room,
                self._watches,
                lambda: self.runtime.settings().databases,
            )
            self._indexes.setdefault(workspace, made)
        return self._indexes[workspace]

    def _set_aside_others(
        self, ticket: Ticket, workspace: str, differences: Differences
    ) -> set[str]:
        """Drop what other steps are known to have done meanwhile, and say what they may have."""
        exact: dict[str, list[FileRecord]] = defaultdict(list)
        suspect: set[str] = set()
        detached = self._is_detached(ticket)
        for other in self._neighbours(ticket, workspace):
            inferring = other.order.paths is None and not other.order.rollback
            if inferring and not (detached and other.result):
                suspect |= differences.keys()
            elif other.result is None:
                suspect.update(other.order.paths or ())
            try:
                for change in self._changes(other, inferred=detached):
                    suspect.update([change.data["path"]] if change.kind == ROWS else ())
                    for record in records_of(change):
                        exact[record.path].append(record)
            except Damaged:
                suspect |= differences.keys()
        for path in exact.keys() & differences.keys():
            if path in differences and databases.database_of(path) not in differences:
                _take_out(path, differences, exact[path])
        return {file_id(path) for path in (suspect | exact.keys()) & differences.keys()}

    def _is_detached(self, ticket: Ticket) -> bool:
        """A background step outlasts later steps, and is known to be one only after its claim."""
        return (self.store.tickets.find(ticket.id) or ticket).order.detached

    def _changes(self, other: Ticket, *, inferred: bool) -> list[Finding]:
        task, changes = other.order.task, self.store.changes
        return [
            changes.finding(task, change.item)
            for change in changes.of_step(task, other.start.step if other.start else 0)
            if change.id.startswith("file:") and (inferred or INFERRED not in change.notes)
        ]

    def _neighbours(self, ticket: Ticket, workspace: str) -> list[Ticket]:
        found = []
        for other in self.store.tickets.running_since(ticket.claimed or 0):
            if other.id == ticket.id or other.order.detached:
                continue
            with suppress(Damaged):  # Another task's damage must not cost this one its changes.
                theirs = self.store.tasks.get(other.order.task).workspace
                if is_inside(theirs, workspace) or is_inside(workspace, theirs):
                    found.append(other)
        return sorted(found, key=lambda other: other.claimed or 0)


def _take_out(path: str, differences: Differences, theirs: list[FileRecord]) -> None:
    """Leave only what came before or after their changes. A database's files go together."""

    def alike(one: databases.Files, other: databases.Files) -> bool:
        return all(same(one.get(end), other.get(end)) for end in WITH_ROWS)

    ends = [end for end in ("", *databases.SIDECARS) if path + end in differences]
    old, new = databases.sides({end: differences[path + end] for end in ends})
    states = [databases.sides(each.files) for each in theirs]
    if not all(alike(one[1], next[0]) for one, next in pairwise(states)):
        return
    first, last = states[0][0], states[-1][1]
    came_first, came_last = alike(old, first), alike(new, last)
    if came_first and came_last:
        for end in ends:
            del differences[path + end]
    elif came_first or came_last:
        start, finish = (last, new) if came_first else (old, first)
        differences |= {path + e: (start.get(e), finish.get(e)) for e in {*start, *finish}}


def _without_state_folders(differences: Differences) -> Differences:
    """Terraform makes and removes these with its workspaces. Only the state in them counts."""
    return {
        path: states
        for path, states in differences.items()
        if not ("/terraform.tfstate.d/" in f"{path}/" and any(map(is_folder, states)))
    }


def saved_states(before: dict[str, Any]) -> States:
    return {path: revive(entry) for path, entry in before["paths"].items()}
