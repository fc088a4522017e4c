"""Turns the differences that a step left into findings."""

import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

from backout.compensations.files import databases, git
from backout.compensations.files.by_hand import by_hand
from backout.compensations.files.database_files import has_header
from backout.compensations.files.entry import COPIED, Differences, Entry, is_folder, same
from backout.compensations.files.names import in_version_control, is_inside, is_terraform_state
from backout.compensations.files.only_copies import OnlyCopyFinder, note_losses
from backout.compensations.files.pairing import Move, PathChange, pair
from backout.compensations.files.record import FileRecord, FollowersRecord, MoveRecord, file_id
from backout.compensations.manual import manual
from backout.model.change import OUTSIDE, Finding
from backout.model.text import command_line
from backout.planning.selection import MOVE
from backout.store.blobs import Blobs

_NOT_COPIED = {
    "regenerable": "regenerable folders are not copied; rebuild it with its own tool",
    "large": "no copy was kept: it is over files.max_file_mb, or the store had no room",
    "large database": "no copy was kept: it is over databases.max_mb, or the store had no room",
    "locked": "no copy was kept: another program held the database locked",
    "git": "Backout has no copy of these records of git or another version control tool",
    "deep": "it is nested too deeply to be copied",
    "many": "no copy was kept: it holds too much",
    "unseen": "no copy was kept: the program that removed it is not one that Backout follows",
    "special": "it is not a file, link or folder",
    "unreadable": "Backout could not read it",
    "state": "Terraform state is never restored for you, since that could orphan real resources",
}
_OWNER_MAY_WRITE = 0o700
_HEAD_FIRST = "it held uncommitted work; to go all the way back, move git's HEAD back first"


def file_findings(
    root: str,
    differences: Differences,
    heads: Mapping[str, git.Head],
    blobs: Blobs,
    *,
    notes: tuple[str, ...] = (),
    tools: Collection[str] = (),
    origins: OnlyCopyFinder | None = None,
) -> list[Finding]:
    """In an order whose reverse is safe to undo. `heads` has each repository's HEAD beforehand."""
    differences = _without_the_unseen(root, differences)
    found: list[Finding] = []
    destroyed: dict[str, dict[str, Any]] = {}
    head_now, repository_of = cache(git.read_head), cache(git.repository_of)
    for repository, before in heads.items():
        after = head_now(repository)
        if not after or _is_new_repository(*differences.get(f"{repository}/.git", (None, None))):
            continue
        if before[:2] != after[:2]:
            followers, dirty = _fold(repository, before, after, differences, blobs)
            head = git.head_finding(repository, before, after, len(followers), list(dirty))
            found.append(
                _with_standby(head, FollowersRecord(root, repository, before.commit, followers))
            )
            destroyed |= {p: {"branch": before.branch, "clean": old} for p, old in dirty.items()}

    def pinned(path: str) -> dict[str, Any]:
        holder = repository_of(os.path.dirname(path))
        # A repository that the step made has no earlier branch to stay on.
        head = head_now(holder) if holder and (not notes or holder in heads) else None
        pins = head and {"repository": holder, "branch": head.branch, "log_size": head.log_size}
        return pins or {}

    moves, left = pair(differences)
    sidecars = databases.take_sidecars(left, blobs)
    replaced = {path for path, states in left.items() if _is_new_repository(*states)}
    changes = [*moves, *_in_order(left, sidecars.keys() | replaced)]
    lost = note_losses(root, changes, blobs)
    only_copies = origins.only_copies(root, differences, changes, lost) if origins else {}
    for change in changes:
        if isinstance(change, Move):
            found.append(MoveRecord(root, *change, **pinned(change.path)).finding(*notes))
            continue
        path, old, new = change
        record = FileRecord(root, path, old, new, only_copy=only_copies.get(change))
        record = replace(
            record, sidecars=sidecars.get(path), **pinned(path) | destroyed.get(path, {})
        )
        states = (old, new, *(e for both in sidecars.get(path, {}).values() for e in both))
        kind = next((e.type for e in states if e and e.type not in COPIED), None)
        if old and not new and is_terraform_state(os.path.basename(path)) and is_inside(path, root):
            kind = "state"
        if kind:
            recorded = "terraform" in tools or "tofu" in tools
            edited = old and path.endswith(".tfstate") and (new is None or not recorded)
            found += [_uncopied(record, kind)] if kind != "state" or edited else []
        else:
            found.append(record.finding(*notes, *([_HEAD_FIRST] if record.clean else [])))
    return [marked_if_outside(root, each) for each in found]


def marked_if_outside(root: str, finding: Finding) -> Finding:
    ids = (finding.id, *finding.depends_on[: finding.kind == MOVE])
    if all(not each.startswith("file:") or is_inside(each, file_id(root)) for each in ids):
        return finding
    return finding.model_copy(update={"notes": (*finding.notes, OUTSIDE)})


def _fold(
    repository: str, before: git.Head, after: git.Head, differences: Differences, blobs: Blobs
) -> tuple[Differences, dict[str, str]]:
    """Take out the paths that only followed HEAD. Returns them, and the old object ids of those
    that held uncommitted work."""
    followers: Differences = {}
    parents: set[str] = set()
    dirty = {}
    for path, (old_id, new_id, rewritten) in git.moved_files(repository, before, after).items():
        if path not in differences:
            continue
        old, new = differences[path]
        was_clean = git.is_object(old, old_id, blobs)
        if not git.is_object(new, new_id, blobs):
            between = (
                was_clean and rewritten and git.checked_out(repository, new_id, old, new, blobs)
            )
            if between:
                followers[path], differences[path] = (old, between), (between, new)
        elif was_clean:
            followers[path] = differences.pop(path)
            while (path := os.path.dirname(path)) != repository and path not in parents:
                parents.add(path)
        else:
            dirty[path] = old_id
    followers |= {p: differences.pop(p) for p in parents if None in differences.get(p, ())}
    return {path: (old, new) for path, old, new in _in_order(followers, ())}, dirty


def _with_standby(head: Finding, followers: FollowersRecord) -> Finding:
    if not (followers.files and followers.commit):
        return head
    standby = followers.finding(head).model_dump()
    return head.model_copy(update={"data": {**head.data, "standby": standby}})


def _is_new_repository(old: Entry | None, new: Entry | None) -> bool:
    return bool(old and new and old.type == new.type == "git" and 0 != old.born != new.born)


def _without_the_unseen(root: str, differences: Differences) -> Differences:
    """What is under a folder that could not be read was not created or deleted, only unseen."""
    unseen = [
        path
        for path, states in differences.items()
        if any(entry and entry.type == "unreadable" for entry in states)
    ]
    return {
        path: states
        for path, states in differences.items()
        if not any(is_inside(os.path.dirname(path), folder) for folder in unseen)
        # An earlier release's snapshot may list what is in a `.jj` or `.hg`.
        if not in_version_control(os.path.dirname(path).removeprefix(root))
    }


def _in_order(differences: Differences, also: Collection[str]) -> list[PathChange]:
    """Unlock folders, delete from the leaves, create from the root, and lock folders again.

    `also` are paths that count as changed though their own state is the same.
    """
    unlock, delete, write, lock = [], [], [], []
    for path in sorted(differences, key=lambda each: each.split("/")):
        old, new = differences[path]
        if same(old, new) and path not in also:
            continue
        if old and _is_locked(old):
            locked, old = old, old._replace(mode=old.mode | _OWNER_MAY_WRITE)
            unlock.append(PathChange(path, locked, old))
        if new and _is_locked(new):
            final, new = new, new._replace(mode=new.mode | _OWNER_MAY_WRITE)
            lock.append(PathChange(path, new, final))
        if new is None:
            delete.append(PathChange(path, old, new))
        elif not same(old, new) or path in also:
            write.append(PathChange(path, old, new))
    return [*unlock, *reversed(delete), *write, *reversed(lock)]


def _is_locked(entry: Entry) -> bool:
    return is_folder(entry) and entry.mode & _OWNER_MAY_WRITE != _OWNER_MAY_WRITE


def _uncopied(record: FileRecord, kind: str) -> Finding:
    path, old, new = record.path, record.before, record.after
    verb = "created" if old is None else "deleted" if new is None else "changed"
    label = f"{verb} {record.name}"
    if kind == "large" and has_header(path):
        kind = "large database"
    if old and old.type == "file" and not record.sidecars and kind != "locked":
        why = "what is there now was not copied; the command sets it aside for the earlier file"
        why = _NOT_COPIED[kind] if new is None else why
        why += " (it is over databases.max_mb, or the store is full)" * (kind == "large database")
        command = by_hand(record)
        return manual(label, why, command=command, change_id=file_id(path), details=old.content)
    # Anything else that appears may be the only copy of something that was moved.
    removable = old is None and kind == "regenerable" and not record.only_copy
    return manual(
        label,
        _NOT_COPIED[kind],
        command=command_line(["rm", "-r", "--", path]) if removable else None,
        change_id=None if kind == "state" else file_id(path),
    )
