"""What a path should hold once its step's change is taken out, and everyone else's is left in."""

from typing import Any

from backout.compensations.files import git, merge
from backout.compensations.files.entry import Entry, differs, is_folder
from backout.compensations.files.hunks import is_text
from backout.compensations.files.record import FileRecord
from backout.compensations.shared.diffs import text_diff
from backout.model.errors import Conflict
from backout.model.text import count
from backout.store.blobs import Blobs
from backout.store.conflicts import Versions

NEW_FOLDER = Entry("folder", 0o755)
_PREVIEW_LINES = 200


class Overlap(Conflict):
    """A conflict among the lines of a text file, which a person can settle."""

    versions: Versions


def wanted_state(record: FileRecord, found: Entry | None, blobs: Blobs) -> Entry | None:
    """Raises `Conflict` unless that is certain."""
    before, after = record.before, record.after
    alike = before and after and before.type == after.type
    if not alike and not (differs(found, after) and differs(found, before)):
        return before
    if record.clean and git.is_object(found, record.clean, blobs):
        return before
    if is_folder(found) and None in (before, after) and is_folder(before or after):
        if before and found and found.mode != NEW_FOLDER.mode:
            raise Conflict("made again since the step, with another mode")
        return before
    if not (before and after and found and before.type == after.type == found.type):
        what = "deleted" if found is None else "changed" if after else "made again"
        raise Conflict(f"{what} since the step")
    fields: dict[str, Any] = {}
    for name in ("mode", "owner", "xattrs", "content"):
        old, new, now = (getattr(entry, name) for entry in (before, after, found))
        if name == "content" and record.settled and now in record.settled:
            fields |= {"content": record.settled[1], "size": len(blobs.get(record.settled[1]))}
        elif old != new and now == new:
            fields[name] = old
            fields |= {"size": before.size} if name == "content" else {}
        elif old not in (new, now):
            if name != "content" or found.type != "file":
                raise Conflict(f"its {name} changed since the step")
            merged = _merged(record.path, before, after, found, blobs)
            fields |= {"content": blobs.put(merged), "size": len(merged)}
    return found._replace(**fields)


def content_diff(name: str, before: Entry | None, after: Entry | None, blobs: Blobs) -> str | None:
    """None unless both are text."""
    try:
        return text_diff(name, _text(before, blobs), _text(after, blobs))
    except UnicodeError:
        return None


def preview(name: str, found: Entry | None, wanted: Entry | None, blobs: Blobs) -> str:
    lines = (content_diff(name, found, wanted, blobs) or "").split("\n")
    shown = [line if len(line) <= 500 else f"{line[:500]}…" for line in lines[:_PREVIEW_LINES]]
    more = len(lines) - 1 - _PREVIEW_LINES
    return "\n".join([*shown, *([f"and {count(more, 'more line')}\n"] if more > 0 else [])])


def _merged(path: str, before: Entry, after: Entry, found: Entry, blobs: Blobs) -> bytes:
    if max(before.size, after.size, found.size) > merge.MAX_BYTES:
        raise Conflict("changed since the step, and too large to merge")
    base, current, wanted = (blobs.get(entry.content) for entry in (after, found, before))
    try:
        return merge.merge(base, current, wanted)
    except Conflict as conflict:
        if not all(map(is_text, (base, current, wanted))):
            raise
        overlap = Overlap(str(conflict))
        overlap.versions = Versions(path, before.content, after.content, found.content)
        raise overlap from None


def _text(entry: Entry | None, blobs: Blobs) -> str | None:
    if entry is None or entry.type != "file":
        return entry and f"{entry.type} {entry.content}\n"
    if entry.size > merge.MAX_BYTES or b"\0" in (content := blobs.get(entry.content)):
        raise UnicodeError
    return content.decode(errors="backslashreplace")
