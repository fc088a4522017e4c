"""The last known state of a workspace, kept in the store.

Each refresh logs what it replaces. A step's before-state is a mark in that log, so it is durable
without a copy of the index, and steps may overlap.
"""

import json
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence

from backout.compensations.files.entry import COPIED, Entry, is_folder, read_entry, revive, same
from backout.compensations.files.scan import Scan, Suspect
from backout.model.errors import StoreError
from backout.model.settings import FileSettings
from backout.store.blobs import CHUNK, Blobs

Differences = dict[str, tuple[Entry | None, Entry | None]]
"""For each absolute path, its state before and after."""

_BATCH_FILES = 500
_CLOCK_TICK_NS = 20_000_000
_COARSE_TICK_NS = 2_000_000_000


class WorkspaceIndex:
    def __init__(self, root: str, blobs: Blobs, make_room: Callable[[int], None]) -> None:
        """`make_room` raises if the store cannot take that many more bytes."""
        self.root, self.blobs, self.make_room = root, blobs, make_room
        self.database = blobs.database
        self.lock = threading.Lock()
        self.database.execute(
            "INSERT OR IGNORE INTO workspaces (root) VALUES (?)", os.fsencode(root)
        )
        self.id = self.database.row("SELECT id FROM workspaces WHERE root = ?", os.fsencode(root))[
            0
        ]

    def warm(self, settings: FileSettings) -> None:
        """Pay for the first capture before a step needs it."""
        with self.lock:
            self._refresh(settings, self.make_room)

    def mark(self, ticket: str, settings: FileSettings) -> None:
        """Take a fresh look, and make it the step's before-state."""
        with self.lock:
            self._refresh(settings, self.make_room)
            self.database.execute(
                "INSERT OR REPLACE INTO marks SELECT ?, ?, coalesce(max(seq), 0) FROM replaced",
                *(ticket, self.id),
            )

    def since(self, ticket: str, settings: FileSettings) -> Differences:
        """What differs now from the step's before-state."""
        # The step has run, so no limit may keep what it did out of the ledger.
        unlimited = {"max_workspace_files": sys.maxsize, "max_workspace_mb": sys.maxsize}
        with self.lock:
            self._refresh(settings.model_copy(update=unlimited), None)
            rows = self.database.rows(
                "SELECT path, old, new FROM replaced WHERE workspace = ?"
                " AND seq > (SELECT seq FROM marks WHERE ticket = ?) ORDER BY seq",
                *(self.id, ticket),
            )
        found: Differences = {}
        for raw, old, new in rows:
            path = os.path.join(self.root, os.fsdecode(raw))
            found[path] = (found[path][0] if path in found else _entry(old), _entry(new))
        return {path: states for path, states in found.items() if not same(*states)}

    def release(self, ticket: str) -> None:
        with self.database.transaction():
            self.database.execute("DELETE FROM marks WHERE ticket = ?", ticket)
            self.database.execute(
                "DELETE FROM replaced WHERE workspace = ?1"
                " AND seq <= coalesce((SELECT min(seq) FROM marks WHERE workspace = ?1), seq)",
                self.id,
            )

    def repositories(self) -> list[str]:
        """The folders in the workspace that have a `.git`."""
        rows = self.database.rows(
            "SELECT folder FROM files INDEXED BY repositories"
            " WHERE workspace = ? AND name = x'2e676974'",
            self.id,
        )
        return [os.path.normpath(os.path.join(self.root, os.fsdecode(row[0]))) for row in rows]

    def _refresh(self, settings: FileSettings, make_room: Callable[[int], None] | None) -> None:
        home = os.path.realpath(self.database.folder.parent)
        began = time.time_ns()
        suspects = Scan(self.root, settings, self._known, home).everything()
        cap = settings.max_file_bytes
        needed = sum(each.size for each in suspects if each.size <= cap and not each.entry)
        if make_room:
            make_room(needed)
        elif not self._has_room(needed):
            cap = CHUNK
        logged = bool(self.database.row("SELECT 1 FROM marks WHERE workspace = ?", self.id))
        for batch in _batches(suspects):
            # A large file is copied before the transaction, which would hold up other steps.
            early = {each.path: self._read(each, cap) for each in batch if each.size > CHUNK}
            with self.database.transaction():
                for each in batch:
                    entry = early[each.path] if each.path in early else self._read(each, cap)
                    self._put(each.path, _trusted(each, entry, began), entry, logged)

    def _has_room(self, needed: int) -> bool:
        try:
            self.make_room(needed)
        except StoreError:
            return False
        return True

    def _read(self, suspect: Suspect, cap: int) -> Entry | None:
        if suspect.entry or suspect.stamp is None:
            return suspect.entry
        return read_entry(os.path.join(self.root, suspect.path), self.blobs, cap)

    def _put(self, path: str, stamp: str | None, entry: Entry | None, logged: bool) -> None:
        folder, name = map(os.fsencode, os.path.split(path))
        key = "workspace = ? AND folder = ? AND name = ?"
        row = self.database.row(f"SELECT entry FROM files WHERE {key}", self.id, folder, name)
        old = _entry(row[0]) if row else None
        if is_folder(old) and not is_folder(entry):
            for child in self._known(path):
                self._put(f"{path}/{child}", None, None, logged)
        new = json.dumps(entry, separators=(",", ":")) if entry else None
        if new is None:
            self.database.execute(f"DELETE FROM files WHERE {key}", self.id, folder, name)
        else:
            self.database.execute(
                "INSERT OR REPLACE INTO files VALUES (?, ?, ?, ?, ?)",
                *(self.id, folder, name, stamp, new),
            )
        if logged and not same(old, entry):
            self.database.execute(
                "INSERT INTO replaced (workspace, path, old, new) VALUES (?, ?, ?, ?)",
                *(self.id, os.fsencode(path), row and row[0], new),
            )

    def _known(self, folder: str) -> dict[str, str | None]:
        sql = "SELECT name, stamp FROM files WHERE workspace = ? AND folder = ?"
        rows = self.database.rows(sql, self.id, os.fsencode(folder))
        return {os.fsdecode(name): stamp for name, stamp in rows}


def _entry(stored: str | None) -> Entry | None:
    return revive(json.loads(stored)) if stored else None


def _trusted(suspect: Suspect, entry: Entry | None, began: int) -> str | None:
    """A file written in the same clock tick as this look could change again and keep its stamp."""
    tick = _CLOCK_TICK_NS if suspect.ctime % 1_000_000_000 else _COARSE_TICK_NS
    racy = entry is not None and entry.type in COPIED and suspect.ctime > began - tick
    return None if racy else suspect.stamp


def _batches(suspects: Sequence[Suspect]) -> Iterator[Sequence[Suspect]]:
    for first in range(0, len(suspects), _BATCH_FILES):
        yield suspects[first : first + _BATCH_FILES]
