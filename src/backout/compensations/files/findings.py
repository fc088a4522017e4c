"""Turns the differences that a step left into findings."""

import os
from collections.abc import Collection, Iterator, Mapping
from functools import cache

from backout.compensations.files import git
from backout.compensations.files.entry import COPIED, Entry, is_folder, same
from backout.compensations.files.index import Differences
from backout.compensations.files.paths import is_inside
from backout.compensations.files.record import FileRecord, display, file_id
from backout.compensations.manual import manual
from backout.model.change import Finding
from backout.model.text import command_line
from backout.store.blobs import Blobs

_NOT_COPIED = {
    "regenerable": "regenerable folders are not copied; rebuild it with its own tool",
    "large": "no copy was kept: it is over files.max_file_mb, or the store had no room",
    "git": "Backout never copies or changes git's records",
    "special": "it is not a file, link or folder",
    "unreadable": "Backout could not read it",
    "state": "Terraform state is never restored, since that would orphan real resources",
}
_OWNER_MAY_WRITE = 0o700


def file_findings(
    root: str,
    differences: Differences,
    heads: Mapping[str, git.Head],
    blobs: Blobs,
    *,
    notes: tuple[str, ...] = (),
    tools: Collection[str] = (),
) -> list[Finding]:
    """In an order whose reverse is safe to undo. `heads` has each repository's HEAD beforehand."""
    differences = _without_the_unseen(differences)
    found: list[Finding] = []
    destroyed: dict[str, tuple[str, str | None]] = {}
    head_now = cache(git.read_head)
    for repository, before in heads.items():
        after = head_now(repository)
        if after and before[:2] != after[:2]:
            size = len(differences)
            for path, object_id in _fold(repository, before, after, differences, blobs):
                destroyed[path] = (before.branch, object_id)
            found.append(git.head_finding(repository, before, after, size - len(differences)))

    repository_of = cache(git.repository_of)
    for path, old, new in _in_order(differences):
        if kind := next((e.type for e in (old, new) if e and e.type not in COPIED), None):
            recorded = "terraform" in tools or "tofu" in tools
            by_hand = old and path.endswith(".tfstate") and (new is None or not recorded)
            if kind != "state" or by_hand:
                found.append(_uncopied(root, path, old, new, kind))
            continue
        holder = repository_of(os.path.dirname(path))
        # A repository that the step made has no earlier branch to stay on.
        head = head_now(holder) if holder and (not notes or holder in heads) else None
        record = FileRecord(root, path, old, new)
        if head:
            branch, clean = destroyed.get(path, (head.branch, None))
            record = FileRecord(root, path, old, new, holder, branch, clean)
        found.append(record.finding(*notes))
    return found


def _fold(
    repository: str, before: git.Head, after: git.Head, differences: Differences, blobs: Blobs
) -> Iterator[tuple[str, str]]:
    """Drop the paths that only followed HEAD, and yield those that held uncommitted work."""
    parents: set[str] = set()
    for path, (old_id, new_id) in git.moved_files(repository, before, after).items():
        if path in differences and git.is_object(differences[path][1], new_id, blobs):
            if git.is_object(differences[path][0], old_id, blobs):
                del differences[path]
                while (path := os.path.dirname(path)) != repository and path not in parents:
                    parents.add(path)
            else:
                yield path, old_id
    for parent in parents & differences.keys():
        if None in differences[parent]:
            del differences[parent]


def _without_the_unseen(differences: Differences) -> Differences:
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
    }


def _in_order(differences: Differences) -> list[tuple[str, Entry | None, Entry | None]]:
    """Unlock folders, delete from the leaves, create from the root, and lock folders again."""
    unlock, delete, write, lock = [], [], [], []
    for path in sorted(differences, key=lambda each: each.split("/")):
        old, new = differences[path]
        if old and _is_locked(old):
            unlock.append((path, old, old := old._replace(mode=old.mode | _OWNER_MAY_WRITE)))
        if new and _is_locked(new):
            final, new = new, new._replace(mode=new.mode | _OWNER_MAY_WRITE)
            lock.append((path, new, final))
        if new is None:
            delete.append((path, old, new))
        elif not same(old, new):
            write.append((path, old, new))
    return [*unlock, *reversed(delete), *write, *reversed(lock)]


def _is_locked(entry: Entry) -> bool:
    return is_folder(entry) and entry.mode & _OWNER_MAY_WRITE != _OWNER_MAY_WRITE


def _uncopied(root: str, path: str, old: Entry | None, new: Entry | None, kind: str) -> Finding:
    verb = "created" if old is None else "deleted" if new is None else "changed"
    label = f"{verb} {display(root, path)}"
    if old and old.type == "file":
        command = FileRecord(root, path, old, new).by_hand()
        why = "what is there now was not copied; the command overwrites it with the earlier file"
        return manual(label, why, command=command, change_id=file_id(path), details=old.content)
    # Anything else that appears may be the only copy of something that was moved.
    removable = old is None and kind == "regenerable"
    return manual(
        label,
        _NOT_COPIED[kind],
        command=command_line(["rm", "-r", "--", path]) if removable else None,
        change_id=None if kind == "state" else file_id(path),
    )
