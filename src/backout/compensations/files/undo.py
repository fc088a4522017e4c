"""Undoing one path's change: restore it, merge, or report a conflict."""

import os
from contextlib import suppress
from dataclasses import dataclass, replace

from backout.compensations.base import Compensation, Reversal
from backout.compensations.context import Context
from backout.compensations.diffs import text_diff
from backout.compensations.files import git, merge, write
from backout.compensations.files.entry import COPIED, Entry, is_folder, read_entry, same
from backout.compensations.files.record import FileRecord, display, file_id
from backout.compensations.files.view import View, is_real_folder
from backout.model.change import Finding
from backout.model.errors import BackoutError, Conflict, LeftAlone
from backout.model.text import count, one_line
from backout.store.blobs import Blobs, reference, sync_folder

_READ_AT_LEAST = 100_000_000
_NEW_FOLDER = Entry("folder", 0o755)


@dataclass(frozen=True)
class _Work:
    found: Entry | None
    wanted: Entry | None
    missing_parents: dict[str, Entry]


class FileCompensation(Compensation):
    kind = "file"
    batched = True

    def check(self, change: Finding, context: Context, *, force: bool) -> Reversal:
        record = FileRecord.of(change)
        if "files" not in context.memo:
            context.memo["files"] = View(context.blobs)
        view: View = context.memo["files"]
        notes = _check_branch(record, view, force)
        missing, obstacle = view.parents(record.path)
        if obstacle and (record.before or os.path.lexists(record.path)):
            what = {"link": "a link", "unreadable": "unreadable"}.get(obstacle[1].type, "a file")
            raise BackoutError(
                f"{display(record.root, obstacle[0])} is now {what}, and Backout writes only "
                "through real folders. Put the folder back and roll back again."
            )
        found = view.look(record.path, _limit(record))
        try:
            wanted = _wanted(record, found, context.blobs)
        except Conflict:
            if not force:
                raise
            if found and found.type not in COPIED:
                raise BackoutError("No copy of it can be kept. Move it away first.") from None
            wanted = record.before
            notes.append(f"force overwrites what is there now: {_describe(found)}")
        if same(wanted, found):
            return Reversal("already gone" if found is None else "already as before", done=True)
        if is_folder(found) and not is_folder(wanted):
            _check_empty(record, view)
        if wanted and wanted.type == "file":
            context.blobs.verify(wanted.content)
        merged = not same(wanted, record.before)
        if merged:
            notes.append("merges with later changes, which stay")

        redo, parents = [], {parent: _as_it_was(parent, context) for parent in missing}
        for parent, made in parents.items():
            view.assume(parent, made)
            redo.append(replace(record, path=parent, before=None, after=made, clean=None).finding())
        view.assume(record.path, wanted)
        head = view.head(record.repository) if record.repository else None
        undoing = replace(
            record, before=found, after=wanted, branch=head and head.branch, clean=None
        )
        return Reversal(
            summary=f"{change.reverse}, keeping later changes" if merged else change.reverse,
            notes=tuple(notes),
            binds=reference([repr(found and found[:3]).encode()])[7:27],
            redo=[*redo, undoing.finding()],
            data=_Work(found, wanted, parents),
        )

    def undo(self, change: Finding, reversal: Reversal, context: Context) -> None:
        record, work = FileRecord.of(change), reversal.data
        written = (*work.missing_parents, record.path)
        context.memo.setdefault("unsynced", set()).update(map(os.path.dirname, written))
        try:
            for parent, made in work.missing_parents.items():
                if is_real_folder(os.path.dirname(parent)) and not os.path.lexists(parent):
                    write.put(parent, made, None, context.blobs)
            if not is_real_folder(os.path.dirname(record.path)):
                raise BackoutError("Its folder is missing, or has become a link.")
            if _differs(read_entry(record.path, None, _limit(record)), work.found):
                raise Conflict("changed a moment ago")
            write.put(record.path, work.wanted, work.found, context.blobs)
        except OSError as error:
            raise BackoutError(f"Cannot write {record.name}: {error.strerror}.") from error

    def verify(self, change: Finding, reversal: Reversal, context: Context) -> None:
        record, wanted = FileRecord.of(change), reversal.data.wanted
        found = read_entry(record.path, None, _limit(record))
        if _differs(found, wanted):
            raise BackoutError(f"It was written, but reads back as {_describe(found)}.")
        if not same(found, wanted):
            raise BackoutError(
                f"Its content is back, but not its owner ({wanted.owner}) or extended attributes. "
                "Set those as root."
            )

    def flush(self, context: Context) -> None:
        for folder in context.memo.pop("unsynced", ()):
            # A later undo of the batch may have removed or locked it.
            with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                sync_folder(folder)

    def by_hand(self, change: Finding) -> str:
        return FileRecord.of(change).by_hand()

    def diff(self, change: Finding, context: Context) -> str:
        record = FileRecord.of(change)
        before, after = record.before, record.after
        header = ""
        if before and after and before.mode != after.mode:
            header = f"old mode {before.mode:o}\nnew mode {after.mode:o}\n"
        if (before and before.content) == (after and after.content) or is_folder(after or before):
            return header
        try:
            old, new = (_text(entry, context.blobs) for entry in (before, after))
        except UnicodeError:
            return f"{header}Not shown as text: {_describe(before)} became {_describe(after)}\n"
        return header + text_diff(record.name, old, new)


def _wanted(record: FileRecord, found: Entry | None, blobs: Blobs) -> Entry | None:
    """The state with the step's change taken out, and everyone else's left in."""
    before, after = record.before, record.after
    alike = before and after and before.type == after.type
    if not alike and not _differs(found, after):
        return before
    if not alike and not _differs(found, before):
        return before
    if record.clean and git.is_object(found, record.clean, blobs):
        return before
    if is_folder(found) and None in (before, after) and is_folder(before or after):
        if before and found and found.mode != _NEW_FOLDER.mode:
            raise Conflict("made again since the step, with another mode")
        return before
    if not (before and after and found and before.type == after.type == found.type):
        what = "deleted" if found is None else "changed" if after else "made again"
        raise Conflict(f"{what} since the step")
    fields = {}
    for name in ("mode", "owner", "xattrs", "content"):
        old, new, now = (getattr(entry, name) for entry in (before, after, found))
        if old != new and now == new:
            fields[name] = old
        elif old not in (new, now):
            if name != "content" or found.type != "file":
                raise Conflict(f"its {name} changed since the step")
            fields[name] = _merged(before, after, found, blobs)
    return found._replace(size=before.size, **fields)


def _as_it_was(folder: str, context: Context) -> Entry:
    """A missing parent comes back as the task found it, so a private folder stays private."""
    earlier = (
        FileRecord.of(c).before for c in context.recorded(file_id(folder)) if c.kind == "file"
    )
    return next((entry for entry in earlier if entry and is_folder(entry)), _NEW_FOLDER)


def _merged(before: Entry, after: Entry, found: Entry, blobs: Blobs) -> str:
    if max(before.size, after.size, found.size) > merge.MAX_BYTES:
        raise Conflict("changed since the step, and too large to merge")
    base, current, wanted = (blobs.get(entry.content) for entry in (after, found, before))
    return blobs.put(merge.merge(base, current, wanted))


def _check_branch(record: FileRecord, view: View, force: bool) -> list[str]:
    head = view.head(record.repository) if record.repository else None
    if head is None or record.branch in (None, head.branch):
        return []
    then, now = (one_line(branch or "(detached)") for branch in (record.branch, head.branch))
    if not force:
        raise Conflict(f"recorded on git branch {then}, but {now} is checked out")
    return [f"force writes it under git branch {now}, though it was recorded on {then}"]


def _check_empty(record: FileRecord, view: View) -> None:
    if names := view.children(record.path):
        held = ", ".join(map(one_line, names[:3])) + (", …" if len(names) > 3 else "")
        message = f"the folder stays, since it holds {held}"
        raise LeftAlone(message) if record.before is None else BackoutError(message)


def _differs(one: Entry | None, other: Entry | None) -> bool:
    """In type, mode or content."""
    return (one and one[:3]) != (other and other[:3])


def _limit(record: FileRecord) -> int:
    return max(_READ_AT_LEAST, *(2 * e.size for e in (record.before, record.after) if e))


def _describe(entry: Entry | None) -> str:
    if entry is None:
        return "nothing"
    return f"a file of {count(entry.size, 'byte')}" if entry.type == "file" else f"a {entry.type}"


def _text(entry: Entry | None, blobs: Blobs) -> str | None:
    if entry is None or entry.type != "file":
        return entry and f"{entry.type} {entry.content}\n"
    if entry.size > merge.MAX_BYTES or b"\0" in (content := blobs.get(entry.content)):
        raise UnicodeError
    return content.decode(errors="backslashreplace")
