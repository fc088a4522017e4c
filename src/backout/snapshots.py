"""Known-good snapshots of a folder. Nothing here writes to the folder."""

import os
import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, Literal

from backout.compensations.files.entry import COPIED, Differences, Entry, read_entry, same
from backout.compensations.files.findings import file_findings
from backout.compensations.files.names import in_version_control, is_inside
from backout.compensations.files.record import display
from backout.compensations.files.scan import Scan, SuspectPath
from backout.model.base import Payload, Text
from backout.model.change import Finding
from backout.model.errors import BadInput
from backout.model.settings import FileSettings
from backout.model.text import one_line
from backout.store.blobs import CHUNK, Blobs
from backout.store.gc import without_gc

Drift = Literal["added", "removed", "tampered"]

_INDEX = "snapshots"
_NAME = re.compile(r"\w[\w.-]{0,59}")
_BATCH = 500


class Snapshot(Payload):
    format: int = 1
    name: str
    folder: Any
    created: datetime
    by: Text
    manifest: str
    """The reference of every path's state. It changes if any of them does."""
    files: int
    not_copied: tuple[Text, ...] = ()
    """Their changes are noticed, but they cannot be restored."""


class Snapshots:
    def __init__(self, blobs: Blobs, settings: FileSettings) -> None:
        self.blobs, self.settings = blobs, settings
        self._home = os.path.realpath(blobs.database.folder.parent)

    def all(self) -> list[Snapshot]:
        return [Snapshot.model_validate(each) for _, each in sorted(self._index().items())]

    def get(self, name: str) -> Snapshot:
        if stored := self._index().get(name):
            return Snapshot.model_validate(stored)
        raise BadInput(f'There is no snapshot {one_line(name)}. See "backout snapshot list".')

    def create(
        self, name: str, folder: str, by: str, make_room: Callable[[int], None], *, replace: bool
    ) -> Snapshot:
        if not _NAME.fullmatch(name):
            raise BadInput(
                f'"{one_line(name[:80])}" cannot name a snapshot. '
                "Use up to 60 letters, digits and . _ -, starting with a letter or digit."
            )
        if not os.path.isdir(folder):
            raise BadInput(f"{one_line(folder)} is not a folder. Check the path.")
        if is_inside(folder, self._home):
            raise BadInput(f"{one_line(folder)} is inside Backout's home. Name another folder.")
        if name in self._index() and not replace:
            raise BadInput(f"The snapshot {name} exists. Choose another name, or add --replace.")
        with without_gc(self.blobs):
            states = self._copy(self._scan(folder), folder, make_room)
            snapshot = Snapshot(
                name=name,
                folder=folder,
                created=datetime.now(UTC),
                by=by,
                manifest=self.blobs.put_json(states),
                files=sum(entry.type == "file" for entry in states.values()),
                not_copied=tuple(
                    path for path, entry in states.items() if entry.type not in (*COPIED, "git")
                ),
            )
            with self.blobs.database.transaction():
                self.blobs.remember(_INDEX, self._index() | {name: snapshot.model_dump()})
        return snapshot

    def delete(self, name: str) -> None:
        with self.blobs.database.transaction():
            self.get(name)
            self.blobs.remember(_INDEX, {k: v for k, v in self._index().items() if k != name})

    def differences(self, snapshot: Snapshot) -> Differences:
        """From the snapshot to now. Every file is hashed, since a time stamp can be set."""
        good = self._states(snapshot)
        found = self._scan(snapshot.folder)
        now = {each.path: self._read(snapshot.folder, each, None) for each in found}
        return {
            os.path.join(snapshot.folder, path): (good.get(path), now.get(path))
            for path in sorted(good.keys() | now.keys())
            if not same(good.get(path), now.get(path))
        }

    def drift(self, snapshot: Snapshot) -> dict[Drift, list[str]]:
        found: dict[Drift, list[str]] = {"added": [], "removed": [], "tampered": []}
        for path, (good, now) in self.differences(snapshot).items():
            how: Drift = "added" if good is None else "removed" if now is None else "tampered"
            found[how].append(display(snapshot.folder, path))
        return found

    def findings(
        self, snapshot: Snapshot, make_room: Callable[[int], None] | None = None
    ) -> list[Finding]:
        """The differences as changes. With `make_room`, what is there now is copied as well."""
        differences = self.differences(snapshot)
        if make_room:
            present = [
                SuspectPath(path, "", size=now.size)
                for path, (_, now) in differences.items()
                if now and now.type == "file"
            ]
            copied = self._copy(present, snapshot.folder, make_room)
            differences |= {
                each.path: (differences[each.path][0], copied.get(each.path)) for each in present
            }
        note = f"differs from snapshot {snapshot.name}"
        return file_findings(snapshot.folder, differences, {}, self.blobs, notes=(note,))

    def _index(self) -> dict[str, Any]:
        return self.blobs.recall(_INDEX) or {}

    def _states(self, snapshot: Snapshot) -> dict[str, Entry]:
        """The first release also listed what is inside .jj, .hg and .svn."""
        listed = self.blobs.get_json(snapshot.manifest).items()
        return {p: Entry(*each) for p, each in listed if not in_version_control(os.path.dirname(p))}

    def _scan(self, folder: str) -> list[SuspectPath]:
        return Scan(folder, self.settings, lambda *_: {}, self._home).everything()

    def _read(self, folder: str, found: SuspectPath, blobs: Blobs | None) -> Entry | None:
        path = os.path.join(folder, found.path)
        return found.entry or read_entry(path, blobs, self.settings.max_file_bytes)

    def _copy(
        self, found: list[SuspectPath], folder: str, make_room: Callable[[int], None]
    ) -> dict[str, Entry]:
        make_room(sum(each.size for each in found if each.size <= self.settings.max_file_bytes))
        # A large file is copied outside any transaction, which would hold up running steps.
        states = {e.path: self._read(folder, e, self.blobs) for e in found if e.size > CHUNK}
        small = [each for each in found if each.size <= CHUNK]
        for first in range(0, len(small), _BATCH):
            with self.blobs.database.transaction():
                for each in small[first : first + _BATCH]:
                    states[each.path] = self._read(folder, each, self.blobs)
        return {path: entry for path, entry in states.items() if entry}
