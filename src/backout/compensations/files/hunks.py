"""An edit of a text file as the hunks of its diff, each of which can be undone by itself."""

from collections.abc import Collection
from dataclasses import replace
from io import BytesIO

from backout.compensations.files.entry import Entry
from backout.compensations.files.merge import MAX_BYTES
from backout.compensations.files.record import FileRecord
from backout.compensations.shared.alignment import MAX_LINES
from backout.compensations.shared.diffs import hunk_text, hunks_between
from backout.model.change import Finding, Hunks
from backout.model.errors import BadInput
from backout.store.blobs import Blobs


class Indivisible(BadInput):
    """Its message says why a change has no hunks."""


class Edit:
    def __init__(self, before: bytes, after: bytes) -> None:
        self._old, self._new = BytesIO(before).readlines(), BytesIO(after).readlines()
        self.hunks = hunks_between(self._old, self._new)

    @classmethod
    def of(cls, finding: Finding, blobs: Blobs) -> "Edit":
        record = FileRecord.of(finding) if finding.kind == "file" and finding.reversible else None
        if not (record and record.before and record.after) or record.sidecars:
            raise Indivisible("it is not an edit of a file")
        if record.before.content == record.after.content:
            raise Indivisible("it changed no line")
        return cls(read_text(record.before, blobs), read_text(record.after, blobs))

    def texts(self) -> list[str]:
        """Each hunk as a diff shows it."""
        shown = (hunk_text(self._old, self._new, hunk) for hunk in self.hunks)
        return [each.decode(errors="backslashreplace") for each in shown]

    def without(self, numbers: Collection[int]) -> bytes:
        """The file as the step would have left it, had it not made these hunks."""
        lines = list(self._new)
        for number in sorted(set(numbers), reverse=True):
            first, last = self.hunks[number - 1][0], self.hunks[number - 1][-1]
            lines[first.low : last.high] = self._old[first.start : last.end]
        return b"".join(lines)


def is_text(content: bytes) -> bool:
    return b"\0" not in content and content.count(b"\n") <= MAX_LINES


def read_text(entry: Entry, blobs: Blobs) -> bytes:
    if entry.type != "file":
        raise Indivisible("it is not an edit of a file")
    content = blobs.get(entry.content) if entry.size <= MAX_BYTES else None
    if content is None or not is_text(content):
        binary = content and b"\0" in content
        raise Indivisible("the file is not text" if binary else "the file is too large")
    return content


def narrowed(finding: Finding, going: Hunks, gone: Hunks | None, blobs: Blobs) -> Finding:
    """The change of a step that made only the hunks `going`, and never made those `gone`.

    Whatever else the step changed, such as the mode, goes back with the last hunk.
    """
    record, edit = FileRecord.of(finding), Edit.of(finding, blobs)
    out = gone.numbers if gone else ()
    if {going.total, (gone or going).total} != {len(edit.hunks)}:
        raise Indivisible("Its diff no longer has the hunks that the ledger names.")

    def without(*numbers: int) -> Entry:
        assert record.after is not None
        content = edit.without(numbers)
        return record.after._replace(content=blobs.put(content), size=len(content))

    part = replace(record, after=without(*out), partial=True)
    if len(out) + len(going.numbers) < going.total:
        part = replace(part, before=without(*out, *going.numbers), clean=None)
    update = {"data": part.finding().data, "reverse": f"take {going} out of {record.name}"}
    return finding.model_copy(update=update | {"manual_command": None})
