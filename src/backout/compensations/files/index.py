"""The last known state of a workspace, kept in the store.

Each refresh logs what it replaces. A step's before-state is a mark in that log, so it is durable
without a copy of the index, and steps may overlap.
"""

import json
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from backout.compensations.files import database_files, database_states, databases, scan_reasons
from backout.compensations.files.batches import (
    BatchCopies,
    RowBatch,
    copy_was_missed,
    in_batches,
    may_change_unseen,
    trusted,
    without_databases,
)
from backout.compensations.files.entry import (
    UNCOPIED_FILES,
    Differences,
    Entry,
    is_folder,
    read_entry,
    revive,
    unchanged,
)
from backout.compensations.files.events import Watch, Watches
from backout.compensations.files.holders import HeldFiles
from backout.compensations.files.open_files import OpenFiles
from backout.compensations.files.queues import Budget
from backout.compensations.files.scan import (
    Scan,
    Summary,
    SuspectPath,
    TooLarge,
    indexed_stamp,
)
from backout.local.wire import dumps
from backout.model.errors import StoreError
from backout.model.settings import DatabaseSettings, FileSettings
from backout.store.blobs import CHUNK, Blobs, PendingBlobs

_KEY = "workspace = ? AND folder = ? AND name = ?"


class WorkspaceIndex:
    """Nothing here syncs. It becomes durable with the claim or the close of the step."""

    def __init__(
        self,
        root: str,
        blobs: Blobs,
        make_room: Callable[[int], None],
        watches: Watches | None = None,
        database_settings: Callable[[], DatabaseSettings] = DatabaseSettings,
    ) -> None:
        """`make_room` raises if the store cannot take that many more bytes. Without `watches`,
        every look is a full scan."""
        self.root, self.blobs, self.make_room = root, blobs, make_room
        self.watches = watches or Watches(Budget(0))
        self.database_settings = database_settings
        self.database = blobs.database
        self.lock = threading.Lock()
        self._home = os.path.realpath(self.database.folder.parent)
        self._rules: object = None
        self._size, self._filled = (0, 0), False
        self._uncopied: set[str] | None = None
        self._databases: set[str] | None = None
        self._summaries: dict[str, Summary] = {}
        self._holders = HeldFiles(os.path.join(root, ""))
        """For a look whose watch has listed none."""
        self.progress: Callable[[], str] | None = None
        """How far a look has got that is under way."""
        self.scanned: scan_reasons.Reason | None = None
        """Why the last look could not go by events alone."""
        self.id = self._register()

    def warm(self, settings: FileSettings) -> None:
        """Pay for the first capture before a step needs it."""
        with self.lock:
            self._refresh(settings, self.make_room)

    def mark(self, ticket: str, settings: FileSettings) -> None:
        """Take a fresh look, and make it the step's before-state."""
        with self.lock:
            self._refresh(settings, self.make_room)
            with self.database.transaction(sync=False):
                self.database.execute(
                    "INSERT OR REPLACE INTO marks SELECT ?, ?, coalesce(max(seq), 0) FROM replaced",
                    *(ticket, self.id),
                )

    def since(self, ticket: str, settings: FileSettings) -> Differences:
        """What differs now from the step's before-state, or is another file than it was.

        With any file of a database come all its others, as they were at the same two moments.
        """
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
            found = {path: states for path, states in found.items() if not unchanged(*states)}
            return databases.completed(found, self.entry)

    def entry(self, path: str) -> Entry | None:
        """The path's state at the last look."""
        folder, _, name = os.fsencode(os.path.relpath(path, self.root)).rpartition(b"/")
        row = self.database.row(f"SELECT entry FROM files WHERE {_KEY}", self.id, folder, name)
        return _entry(row and row[0])

    def has_database(self, path: str, settings: FileSettings) -> bool:
        """Take a fresh look, and say whether the database at this real path has a whole copy."""
        with self.lock:
            self._refresh(settings, self.make_room)
            files = {end: self.entry(path + end) for end in database_files.WITH_ROWS}
        return databases.is_whole(files)

    def touched(self) -> list[str]:
        """What was written since this was last asked, as far as events tell."""
        return [os.path.join(self.root, path) for path in self.watches.peek(self.root)]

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

    def database_users(self) -> set[int]:
        """The processes that had one of the workspace's databases open at the last look."""
        with self.lock:
            if self._databases is None:
                sql = "SELECT folder, name FROM files WHERE workspace = ? AND "
                rows = self.database.rows(
                    f"{sql}nullif(json_extract(entry, '$[5]'), 0) % 512 = 0", self.id
                )
                self._databases = {os.fsdecode(os.path.join(*row)) for row in rows}
                self._databases = {
                    each
                    for each in self._databases
                    if database_files.has_header(os.path.join(self.root, each))
                }
            if held := self.watches.holders(self.root):
                return held.processes(self._databases)
            files, paths = OpenFiles(), [os.path.join(self.root, each) for each in self._databases]
        return {holder.pid for path in paths for holder in files.holders(path)}

    def uncopied_files(self) -> list[str]:
        """The large ones, and Terraform state."""
        with self.lock:
            if self._uncopied is None:
                sql = "SELECT folder, name FROM files WHERE workspace = ? AND substr(entry, 3, 5)"
                rows = self.database.rows(f"{sql} IN (?, ?)", self.id, *UNCOPIED_FILES)
                self._uncopied = {os.fsdecode(os.path.join(*row)) for row in rows}
            return [os.path.join(self.root, path) for path in self._uncopied]

    def _register(self) -> int:
        sql, root = "SELECT id FROM workspaces WHERE root = ?", os.fsencode(self.root)
        if not self.database.row(sql, root):
            with self.database.transaction(sync=False):
                self.database.execute("INSERT OR IGNORE INTO workspaces (root) VALUES (?)", root)
        return int(self.database.row(sql, root)[0])

    def _refresh(self, settings: FileSettings, make_room: Callable[[int], None] | None) -> None:
        # "backout gc" may have dropped the index, and events tell only what is new to it.
        self.id = self._register()
        dropped = self._filled and not self._has_rows()
        most = settings.max_watches
        rules = (self.id, settings.regenerable, settings.ignored, settings.max_file_bytes, most)
        afresh, self._rules = dropped or rules != self._rules, rules
        if afresh:
            self._summaries = {}
            if not self._has_rows():  # They fill with the index, which spares a search of it.
                self._databases, self._uncopied = set(), set()
        began = time.time_ns()
        with (
            self.watches.look(self.root, most, afresh=afresh) as (watch, paths),
            ExitStack() as end,
        ):
            end.callback(setattr, self, "progress", None)
            suspects = self._scan(settings, watch, paths)
            mains, suspects = without_databases(self.root, suspects)
            cap = settings.max_file_bytes
            needed = sum(each.size for each in suspects if each.size <= cap and not each.entry)
            if make_room:
                make_room(needed)
            elif not self._has_room(needed):
                cap = min(cap, CHUNK)
            self._store(suspects, cap, began, watch)
            for main in mains:
                self._store_database(main, settings.max_file_bytes, watch)
            self._filled = self._has_rows()
            self.scanned = scan_reasons.after_a_look(self.root, settings, watch, self._size[0])

    def _store_database(self, main: str, cap: int, watch: Watch | None) -> None:
        """Its files enter the index together, as they were at one moment."""
        (folder, name), ends = os.path.split(main), database_files.WITH_ROWS
        known, path = (
            self._known(folder, [name + end for end in ends]),
            os.path.join(self.root, main),
        )
        edits, copies = RowBatch(), PendingBlobs(self.blobs)
        if self._databases is not None:
            self._databases.add(main)
        found = database_files.read(
            path,
            copies,
            lambda size: (
                size <= self.database_settings().max_bytes
                and (size <= CHUNK or self._has_room(size))
            ),
            lambda end, status: (
                known.get(name + end) == indexed_stamp(status, cap)
                and databases.is_copy(self.entry(path + end))
            ),
        )
        for end in ends:
            suspect = SuspectPath(main + end, None)
            if member := found.get(end):
                stamp = indexed_stamp(member.status, cap) if member.settled else None
                if member.entry:
                    self._put(suspect, stamp, member.entry, edits)
                if watch is not None and not stamp:
                    watch.look_again(suspect.path)
            elif name + end in known and not databases.is_other_than_a_file(path + end):
                self._put(suspect, None, None, edits)
                if watch is not None:
                    watch.forget(suspect.path)
        self._write(edits, copies)
        states = ((end, self.entry(path + end)) for end in ends)
        database_states.note(path, states, self.blobs, step=False)

    def _has_rows(self) -> bool:
        return bool(self.database.row("SELECT 1 FROM files WHERE workspace = ? LIMIT 1", self.id))

    def _scan(
        self, settings: FileSettings, watch: Watch | None, paths: set[str] | None
    ) -> list[SuspectPath]:
        scan = Scan(
            self.root, settings, self._known, self._home, watch, *self._size, self._summaries
        )
        if not self._filled:
            self.progress = lambda: f"Looking through the workspace: {scan.files:,} paths so far."
        try:
            suspects = scan.everything() if paths is None else scan.only(paths)
        except TooLarge:
            if paths is None:
                raise
            return self._scan(settings, watch, None)  # Only a full scan knows the true size.
        self._size = scan.files, scan.bytes
        return suspects

    def _store(
        self, suspects: list[SuspectPath], cap: int, began: int, watch: Watch | None
    ) -> None:
        """While one batch is on its way to the disk, the next is read."""
        batches, written = list(in_batches(suspects)), None
        done, total, mapped = 0, len(suspects), self._mapped(watch) if suspects else set()
        self.progress = lambda: f"Copying the workspace: {done:,} of {total:,} paths."
        with ThreadPoolExecutor(1) as writer:
            if len(batches) > 1:
                writer.submit(self.database.write_in_bulk)
            for batch in batches:
                rows = self._read(batch, cap, began, watch, mapped)
                done += len(batch)
                if written:
                    rows[1].compress(until=written.done)
                    written.result()
                if batch is batches[-1]:
                    self._write_batch(*rows)
                else:
                    written = writer.submit(self._write_batch, *rows)

    def _mapped(self, watch: Watch | None) -> set[int]:
        """A file that is mapped after this look began gets a new time with its first write."""
        held = None if watch is None else watch.holders
        if held is None and sys.platform == "linux":
            (held := self._holders).paths()
        return held.mapped_for_writing() if held else set()

    def _read(
        self,
        batch: Sequence[SuspectPath],
        cap: int,
        began: int,
        watch: Watch | None,
        mapped: set[int],
    ) -> tuple[RowBatch, BatchCopies]:
        edits, copies, prefix = RowBatch(), BatchCopies(self.blobs), os.path.join(self.root, "")
        for each in batch:
            entry = each.entry or (
                read_entry(prefix + each.path, copies, cap) if each.stamp else None
            )
            again = copy_was_missed(each, entry) or may_change_unseen(each, entry, mapped)
            self._put(each, None if again else trusted(each, entry, began), entry, edits)
            if again and watch is not None:
                watch.look_again(each.path)
        if watch is not None:
            for _, folder, name in edits.gone:
                watch.forget(os.fsdecode(os.path.join(folder, name)))
        return edits, copies

    def _write_batch(self, edits: RowBatch, copies: BatchCopies) -> None:
        copies.compress()
        self._write(edits, copies)

    def _write(self, edits: RowBatch, copies: PendingBlobs) -> None:
        with self.database.transaction(sync=False):
            copies.flush()
            self.database.execute_many(f"DELETE FROM files WHERE {_KEY}", edits.gone)
            self.database.execute_many(
                "INSERT OR REPLACE INTO files VALUES (?, ?, ?, ?, ?)", edits.present
            )
            if self.database.row("SELECT 1 FROM marks WHERE workspace = ?", self.id):
                self.database.execute_many(
                    "INSERT INTO replaced (workspace, path, old, new) VALUES (?, ?, ?, ?)",
                    edits.replaced,
                )

    def _has_room(self, needed: int) -> bool:
        try:
            self.make_room(needed)
        except StoreError:
            return False
        return True

    def _put(
        self, suspect: SuspectPath, stamp: str | None, entry: Entry | None, edits: RowBatch
    ) -> None:
        path = os.fsencode(suspect.path)
        folder, _, name = path.rpartition(b"/")
        key, stored = (self.id, folder, name), None
        if suspect.indexed and (
            row := self.database.row(f"SELECT entry FROM files WHERE {_KEY}", *key)
        ):
            stored = row[0]
        self._summaries.pop(suspect.path.rpartition("/")[0], None)
        self._summaries.pop(suspect.path, None)
        old = _entry(stored)
        if is_folder(old) and not is_folder(entry):
            for child in self._known(suspect.path, None):
                self._put(SuspectPath(f"{suspect.path}/{child}", None), None, None, edits)
        if self._uncopied is not None:
            uncopied = entry and entry.type in UNCOPIED_FILES
            (self._uncopied.add if uncopied else self._uncopied.discard)(suspect.path)
        new = dumps(entry) if entry else None
        if new is None:
            edits.gone.append(key)
        else:
            edits.present.append((*key, stamp, new))
        if not unchanged(old, entry):
            edits.replaced.append((self.id, path, stored, new))

    def _known(self, folder: str, names: list[str] | None) -> dict[str, str | None]:
        sql = "SELECT name, stamp FROM files WHERE workspace = ? AND folder = ?"
        rows, key = self.database.rows, (self.id, os.fsencode(folder))
        if names is None:
            found = rows(sql, *key)
        else:
            found = [r for n in names for r in rows(f"{sql} AND name = ?", *key, os.fsencode(n))]
        return {os.fsdecode(name): stamp for name, stamp in found}


def _entry(stored: str | None) -> Entry | None:
    return revive(json.loads(stored)) if stored else None
