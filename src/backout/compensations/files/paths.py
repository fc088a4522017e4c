"""Capturing named paths, for a step that says what it will touch."""

import os
from collections.abc import Callable, Iterable

from backout.compensations.files import database_files, databases
from backout.compensations.files.entry import (
    Differences,
    Entry,
    States,
    fingerprinted,
    is_folder,
    read_entry,
    same,
    stamp,
)
from backout.compensations.files.names import (
    in_version_control,
    is_inside,
    is_real_folder,
    is_terraform_state,
    is_too_deep,
    listing,
    spelled,
)
from backout.compensations.files.scan import deep_folder
from backout.model.errors import BadInput
from backout.model.settings import FileSettings
from backout.model.text import one_line
from backout.store.blobs import Blobs


def resolve(path: str, *, follow: bool = True) -> str:
    """The real path. Without `follow`, a final link is itself the thing meant."""
    parent, name = os.path.split(path.rstrip("/"))
    if follow or name in ("", ".", ".."):
        return spelled(os.path.realpath(path))
    return spelled(os.path.join(os.path.realpath(parent), name))


def confine(root: str, path: str, *, follow: bool = True) -> str:
    """The real path of something inside the workspace, and outside any repository's records."""
    real, shown = resolve(os.path.join(root, path), follow=follow), one_line(path)
    if real == root:
        raise BadInput(f"{shown} is the workspace itself. Name something inside it.")
    if not is_inside(real, root):
        raise BadInput(
            f"{shown} leads outside the workspace, to {one_line(real)}. "
            f"Name something inside {one_line(root)}."
        )
    if in_version_control(os.path.relpath(real, root)):
        raise BadInput(
            f"{shown} is part of git's own records, or of another version control tool's. "
            "Use that tool's commands instead."
        )
    return real


def capture(
    paths: Iterable[str], blobs: Blobs, settings: FileSettings, make_room: Callable[[int], None]
) -> States:
    """The paths, everything under them, and any of their parents that are missing."""
    states: States = {}
    pending = list(paths)
    with blobs.database.transaction():
        while pending:
            path = pending.pop()
            if path in states:
                continue
            size = os.lstat(path).st_size if os.path.lexists(path) else 0
            make_room(size if size <= settings.max_file_bytes else 0)
            states |= _with_logs(path, blobs, settings)
            if is_folder(states[path]):
                pending += (child.path for child in listing(path))
            parent = os.path.dirname(path)
            while states[path] is None and not os.path.lexists(parent):
                states[parent], parent = None, os.path.dirname(parent)
    return states


def compare(before: States, blobs: Blobs, settings: FileSettings) -> Differences:
    with blobs.database.transaction():
        after: States = {}
        for path in before:
            after |= {} if path in after else _with_logs(path, blobs, settings)
    changed = {
        path: (old, after[path]) for path, old in before.items() if not same(old, after[path])
    }
    return databases.completed(changed, after.get)


def _with_logs(path: str, blobs: Blobs, settings: FileSettings) -> States:
    """A database's newest rows may be only in its log."""
    if not database_files.has_header(path):
        return {path: _read(path, blobs, settings)}
    found = database_files.read(path, blobs, lambda size: size <= settings.max_file_bytes)
    states: States = {path + end: None for end in database_files.WITH_ROWS}
    return states | {path + end: each.entry for end, each in found.items()}


def _read(path: str, blobs: Blobs, settings: FileSettings) -> Entry | None:
    name = os.path.basename(path)
    if os.path.isdir(path) and not os.path.islink(path):
        if name in settings.regenerable:
            return Entry("regenerable")
        if is_too_deep(path):
            return deep_folder(path)
    if in_version_control(path) and os.path.lexists(path):
        return Entry("git", 0, stamp(os.lstat(path)))
    if is_terraform_state(name) and os.path.isfile(path):
        return fingerprinted("state", os.lstat(path))
    return read_entry(path, blobs, settings.max_file_bytes)


def with_contents(paths: list[str]) -> Iterable[str]:
    """Removing a folder touches everything in it."""
    pending = list(paths)
    while pending:
        path = pending.pop()
        entered = not is_too_deep(path) and is_real_folder(path)
        inside = [child.path for child in listing(path)] if entered else []
        pending += inside
        if not inside:
            yield path
