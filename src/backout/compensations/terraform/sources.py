"""A configuration's files as they are, as they were, and as a rollback will leave them."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from backout.compensations.base import LiveUser
from backout.compensations.context import Context
from backout.compensations.files.entry import Entry
from backout.compensations.files.names import folders_above
from backout.compensations.files.record import FileRecord, file_id
from backout.compensations.files.view import PlannedDisk
from backout.compensations.registry import compensation_for
from backout.compensations.terraform.blocks import Files, blocks, declaration, referring
from backout.compensations.terraform.configuration import MAX_DATA_FILE
from backout.compensations.terraform.location import StateLocation
from backout.compensations.terraform.moves import FILES, files_in, moves_id, standing, vacated
from backout.compensations.terraform.state import parts_of
from backout.model.change import Finding
from backout.model.errors import BackoutError
from backout.store.blobs import Blobs, PendingBlobs

Overlay = Mapping[str, bytes | None]
"""Contents by path, in place of what is on disk. None for a file that is absent."""


def files_with(overlay: Overlay) -> Files:
    def files(folder: str) -> dict[str, bytes]:
        found = {path: Path(path).read_bytes() for path in files_in(folder) if os.path.isfile(path)}
        ours = {path: each for path, each in overlay.items() if os.path.dirname(path) == folder}
        return {path: each for path, each in (found | ours).items() if each is not None}

    return files


def after_the_rollback(context: Context) -> Overlay:
    """A file whose undo would be refused stays as it is."""
    private = replace(context, memo={}, blobs=PendingBlobs(context.blobs), bundle=())
    paths = set()
    for each in sorted(context.selected):
        if not (each.startswith("file:") and each.endswith(FILES)):
            continue
        with suppress(BackoutError):
            for change, forced in context.chosen(each):
                writes = compensation_for(change.kind).check(change, private, force=forced).data
                for write in writes or ():
                    paths |= {write.path, getattr(write, "source", write.path)}
    disk = PlannedDisk.of(private)
    paths = {path for path in paths if path.endswith(FILES)}
    return {path: _content(path, disk.look(path, MAX_DATA_FILE), private.blobs) for path in paths}


def before_the_task(folders: list[str], others: Overlay, context: Context) -> Overlay:
    """Of the files in these folders and of the `others`, those that the task changed."""
    found = {}
    for path in {*others, *(path for folder in folders for path in files_in(folder))}:
        first = next((c for c in context.recorded(file_id(path)) if c.kind == "file"), None)
        if first and os.path.dirname(path) in folders:
            found[path] = _content(path, FileRecord.of(first).before, context.blobs)
    return found


def moves_that_need(record: FileRecord, context: Context) -> Iterator[LiveUser]:
    """The task's moves and imports whose addresses the undo of a file would take away, or would
    bring back although the state has left them."""
    for folder in folders_above(record.path):
        states: dict[str, list[Finding]] = defaultdict(list)
        for change in context.recorded(moves_id(folder)):
            states[change.target.identity["lineage"] if change.target else ""].append(change)
        for ours in states.values():
            # A remote state needs credentials, which the undo of a file may not have.
            target = ours[-1].target
            state = StateLocation.of(target, context).local_state() if target else None
            before, after = (
                files_with({record.path: _content(record.path, entry, context.blobs)})
                for entry in (record.before, record.after)
            )
            there = [a for a in standing(ours) if state is None or a in state.instances]
            gone = [a for a in sorted(vacated(ours)) if state is None or a not in state.instances]
            if lost := [a for a in there if _gave(a, folder, record.path, before, after)]:
                yield LiveUser(moves_id(folder), f"{lost[0]} in the Terraform state")
            elif back := [a for a in gone if _named(a, folder, record.path, after, before)]:
                yield LiveUser(moves_id(folder), f"the Terraform state, which lacks {back[0]},")


def _gave(address: str, root: str, path: str, before: Files, after: Files) -> bool:
    """Whether an edit of this file declared the address, or may have given it its keys."""
    declared = declaration(address, root, after)
    if not declared or declared != declaration(address, root, before):
        return bool(declared)
    parts, folder = parts_of(address), os.path.dirname(path)
    computed = len(declared) < len(parts) or re.search(r"\b(var|local)\b", str(declared))
    if not computed or _inputs(path, before) == _inputs(path, after):
        return False

    def times(key: str, files: Files) -> int:
        word = re.compile(rb"(?<![\w-])%b(?![\w-])" % re.escape(key.encode()))
        return sum(len(word.findall(each)) for each in files(folder).values())

    return not all(
        isinstance(key, str) and 0 < times(key, after) <= times(key, before)
        for _, key in parts
        if key is not None
    )


def _inputs(path: str, files: Files) -> object:
    """The part of a file from which variables and locals get their values."""
    content = files(os.path.dirname(path)).get(path, b"")
    if not path.endswith((".tf", ".tofu")):
        return content
    kinds = (("variable",), ("locals",), ("module",))
    return [each for each in blocks({path: content}) if each[0][:1] in kinds]


def _named(address: str, root: str, path: str, without: Files, within: Files) -> bool:
    """Whether only one version of this file gives the address, or refers to it."""
    if _gave(address, root, path, without, within):
        return True
    folder, block = os.path.dirname(path), parts_of(address)[-1][0]
    uses = [path in referring(block, files(folder)) for files in (without, within)]
    return uses == [False, True] and not declaration(address, root, without)


def _content(path: str, entry: Entry | None, blobs: Blobs) -> bytes | None:
    if entry and entry.type == "link":
        linked = Path(path).parent / entry.content
        return linked.read_bytes() if linked.is_file() else None
    return blobs.get(entry.content) if entry and entry.type == "file" else None
