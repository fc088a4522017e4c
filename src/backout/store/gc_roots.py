"""Which records name which saved copies. A table that holds references must be read here."""

import os
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from backout.model.errors import StoreError
from backout.store.blobs import CHUNK, Blobs
from backout.store.database import Database
from backout.store.parts import parts_in

_REFERENCE = re.compile(rb"sha256:[0-9a-f]{64}")
_FILE_STATE = re.compile(rb'\["file",\d+,"(sha256:[0-9a-f]{64})"')
_REFERENCE_LENGTH = len("sha256:") + 64
_OF_ROWS = b'"sqlite:database"'
"""The kind of a change that has a file's id, and whose record names pages of rows."""

TASK_NOTES = "substr(key, 1, length(?1) + 6) = 'task:' || ?1 || ' '"
"""The notes that expire with a task."""
_KEPT_WITH_THE_LEDGER = (
    "SELECT 'its record', body FROM tasks WHERE id = ?1"
    " UNION ALL SELECT 'a rollback', body FROM rollbacks WHERE task = ?1"
    " UNION ALL SELECT 'a call', body FROM outbox WHERE task = ?1"
    + "".join(
        f" UNION ALL SELECT coalesce('step ' || number, 'a planned step'), {column}"
        f" FROM steps WHERE task = ?1 AND {column} IS NOT NULL"
        for column in ("body", "start", "before", "result")
    )
)
_EXPIRING = f"SELECT 'a note', body FROM notes WHERE {TASK_NOTES}" + "".join(
    f" UNION ALL SELECT 'a rollback', {column} FROM undos JOIN rollbacks USING (key)"
    f" WHERE task = ?1 AND {column} IS NOT NULL"
    for column in ("item", "redo")
)


@dataclass
class Root:
    """A task, a workspace's index, or the home itself."""

    name: str
    copies: dict[str, str] = field(default_factory=dict)
    """Each reference, with the first place that names it. An image's digest looks like one too."""
    required: set[str] = field(default_factory=set)
    """Those that are certainly references."""
    record_bytes: int = 0
    """What its expiry would free besides copies."""
    damaged: list[str] = field(default_factory=list)
    """The places whose records cannot be read."""


@dataclass
class Survey:
    sizes: dict[str, int]
    """The bytes on disk of every saved copy."""
    home: Root
    """What never expires: notes, open calls, and what ledgers and open steps name."""
    tasks: dict[str, Root]
    indexes: dict[int, Root]
    parts: dict[str, list[str]]
    """Of each large copy. Whoever holds it holds them too."""


@contextmanager
def snapshot(database: Database) -> Iterator[None]:
    """References move between tables, so a reader must see all of them at one moment."""
    database.rows("BEGIN")
    try:
        yield
    finally:
        database.rows("ROLLBACK")


class Surveyor:
    def __init__(self, blobs: Blobs) -> None:
        self.blobs, self.rows = blobs, blobs.database.rows
        self.sizes: dict[str, int] = {}
        self._inside: dict[str, set[str]] = {}
        self._parts: dict[str, list[str]] = {}
        self._references: dict[str, str] = {}

    def survey(self) -> Survey:
        """Call it inside a `snapshot`."""
        sizes = "SELECT ref, coalesce(length(body), size) FROM blobs"
        self.sizes = {self._one(ref): size for ref, size in self.blobs.database.each_row(sizes)}
        lists = "SELECT ref, body FROM blobs WHERE size > ? AND length(body)"
        for ref, body in self.rows(lists, CHUNK):
            with suppress(zlib.error, TypeError):
                self._parts[ref] = list(map(self._one, parts_in(body)))
        home = Root("the home")
        shared = (
            "SELECT 'note ' || key, body FROM notes WHERE key NOT GLOB 'task:* *'"
            " AND key NOT GLOB 'text:*'"
            " UNION ALL SELECT 'an open call', body FROM calls"
        )
        for place, packed in self.rows(shared):
            self.follow(home, place, _references(_opened(home, place, packed)))
        names = self.rows("SELECT id FROM tasks UNION SELECT task FROM changes")
        tasks = {name: self._task(name, home) for (name,) in names}
        workspaces = self.rows("SELECT id, root FROM workspaces")
        indexes = {number: self._index(number, os.fsdecode(root)) for number, root in workspaces}
        return Survey(self.sizes, home, tasks, indexes, self._parts)

    def follow(self, holder: Root, place: str, references: Iterable[str]) -> None:
        """Add the copies, and those that they name in turn."""
        pending, seen = list(references), set()
        while pending:
            if (ref := pending.pop()) not in seen:
                seen.add(ref)
                self._hold(holder, place, ref)
                pending += self._named_by(ref)

    def _task(self, task: str, home: Root) -> Root:
        holder = Root(task)
        for place, packed in self.rows(_KEPT_WITH_THE_LEDGER, task):
            self.follow(home, f"{task}: {place}", _references(_opened(holder, place, packed)))
        for (ref,) in self.rows("SELECT ref FROM parts WHERE task = ?", task):
            # A ledger stays readable for ever, but it keeps alive no copy that it mentions.
            self._hold(home, f"{task}: its stored ledger", ref)
            home.required.add(ref)
        changes = "SELECT step, number, id, public, data FROM changes WHERE task = ?"
        for step, number, change_id, public, data in self.rows(changes, task):
            place = f"change {step}.{number}"
            text = _opened(holder, place, public)
            if data is None:
                continue
            holder.record_bytes += len(data)
            text += _opened(holder, place, data)
            if change_id.startswith("file:"):
                self._add_files(holder, place, text)
            if not change_id.startswith("file:") or _OF_ROWS in text:
                self.follow(holder, place, _references(text))
        for place, packed in self.rows(_EXPIRING, task):
            holder.record_bytes += len(packed)
            self.follow(holder, place, _references(_opened(holder, place, packed)))
        return holder

    def _index(self, number: int, root: str) -> Root:
        holder = Root(root)
        states = (
            "SELECT name, entry FROM files WHERE workspace = ?1 UNION ALL"
            " SELECT path, coalesce(old, '') || coalesce(new, '') FROM replaced"
            " WHERE workspace = ?1"
        )
        for name, text in self.blobs.database.each_row(states, number):
            holder.record_bytes += len(name) + len(text)
            self._add_files(holder, os.fsdecode(name), text.encode())
        return holder

    def _one(self, ref: str) -> str:
        """One string for a reference, however many name it. They are most of a survey's memory."""
        return self._references.setdefault(ref, ref)

    def _hold(self, holder: Root, place: str, ref: str) -> None:
        for each in (ref, *self._parts.get(ref, ())):
            holder.copies.setdefault(self._one(each), place)

    def _named_by(self, ref: str) -> set[str]:
        if ref not in self._inside:
            found = self._inside[ref] = set()
            is_large = ref in self._parts or self.sizes.get(ref, 0) > CHUNK
            with suppress(StoreError):
                tail = b""
                for chunk in self.blobs.stream(ref) if ref in self.sizes else ():
                    if not tail and is_large and chunk[:1] not in b"{[":
                        break
                    found |= _references(tail + chunk)
                    tail = chunk[-_REFERENCE_LENGTH:]
        return self._inside[ref]

    def _add_files(self, holder: Root, place: str, text: bytes) -> None:
        """A file's content names no other copy, so it is not read."""
        for ref in _references(text):
            self._hold(holder, place, ref)
        holder.required.update(self._one(match.decode()) for match in _FILE_STATE.findall(text))


def _references(text: bytes) -> set[str]:
    return {match.decode() for match in _REFERENCE.findall(text)}


def _opened(holder: Root, place: str, packed: bytes) -> bytes:
    try:
        return zlib.decompress(packed)
    except (zlib.error, TypeError):
        holder.damaged.append(place)
        return b""
