"""Frees space: what nothing names, then what is too old, then the oldest until the limits hold.

A task expires whole. Its ledger stays, but its changes can no longer be undone or compared.
"""

import shutil
import time
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from backout.local.launch import locked
from backout.model.base import Text
from backout.model.settings import StoreSettings
from backout.store.blobs import ADOPTED, Blobs
from backout.store.gc_liveness import Liveness, Usage
from backout.store.gc_roots import TASK_NOTES, Root, Surveyor, snapshot
from backout.store.store import Store

DAY = 86_400
HEADROOM = 0.2
"""A step is refused before a limit is reached, so gc clears this share more."""
_BATCH = 500

Reason = Literal["age", "quota", "free_space"]


class Expired(BaseModel):
    model_config = ConfigDict(defer_build=True)

    name: Text
    why: Reason


class Spared(BaseModel):
    model_config = ConfigDict(defer_build=True)

    name: Text
    why: str


class Collected(BaseModel):
    """What `backout gc` reports."""

    model_config = ConfigDict(defer_build=True)

    dry_run: bool = False
    freed_bytes: int = 0
    used_bytes: int = 0
    """What the store holds afterwards."""
    storage_freed_bytes: int | None = None
    """What was deleted from `[store] url`, if it was looked at."""
    copies: int = 0
    leftovers: int = 0
    tasks: list[Expired] = Field(default_factory=list)
    workspaces: list[Expired] = Field(default_factory=list)
    kept: list[Spared] = Field(default_factory=list)
    """Tasks that a limit would have taken, were they not needed."""
    unmet: list[str] = Field(default_factory=list)
    """The settings that still do not hold."""
    notes: list[Text] = Field(default_factory=list)


@dataclass(frozen=True)
class Surroundings:
    """What a running worker knows, and the store does not."""

    settled: float = float("inf")
    """Any copy stored before this monotonic time is named by a record, or never will be."""
    ended: Collection[str] = ()
    index_lock: Callable[[str], AbstractContextManager[Any]] = nullcontext
    is_closing: Callable[[str], bool] = lambda _ticket: False
    """Whether a step may have read its changes from the index, and not stored them yet."""


@dataclass(frozen=True, eq=False)
class _Candidate:
    holder: Root
    use: Usage
    index: int | None = None


class _Tally:
    """How much would be freed, as holders let go."""

    def __init__(self, sizes: dict[str, int], holders: Sequence[Root]) -> None:
        self.sizes = sizes
        self.holders = Counter(ref for holder in holders for ref in holder.copies)
        self.freed = sum(sizes[ref] for ref in self.unnamed())

    def release(self, holder: Root, times: int = 1) -> None:
        """With `times` at -1 it takes a release back."""
        self.freed += times * holder.record_bytes
        for ref in holder.copies:
            before, self.holders[ref] = self.holders[ref], self.holders[ref] - times
            if not (before and self.holders[ref]):
                self.freed += times * self.sizes.get(ref, 0)

    def unnamed(self) -> list[str]:
        return [ref for ref in self.sizes if not self.holders[ref]]


def without_gc(blobs: Blobs, *, wait: bool = True) -> AbstractContextManager[None]:
    """Any process but the worker holds this from storing a copy until a record names it."""
    return locked(str(blobs.database.folder / "gc.lock"), wait=wait)


class Collector:
    """Only the holder of the home's lock may run one, since it alone knows what is being stored."""

    def __init__(self, store: Store, limits: StoreSettings, around: Surroundings) -> None:
        self.store, self.limits, self.around = store, limits, around
        self.database, self.blobs = store.database, store.blobs
        self.liveness = Liveness(store, around.ended)
        self.report = Collected()
        self.blobs.hold_indexed(self)
        self._indexed_by = min([time.monotonic(), *self.blobs.pending.copy().values()])
        """An index names each copy that it stored before this time, or has let go of it."""

    def collect(self, *, dry_run: bool = False, by_age_only: bool = False) -> Collected:
        self.report.dry_run = dry_run
        with without_gc(self.blobs):
            self._collect(dry_run, by_age_only)
        return self.report

    def collect_garbage(self) -> None:
        """Only what nothing names. The caller may hold an index's lock, for which another
        collector may be waiting, so this raises `BlockingIOError` rather than wait its turn."""
        with without_gc(self.blobs, wait=False):
            self._clear_leftovers()
            self._merge_replaced()
            self._sweep(self._survey()[0])
            self._compact()

    def _collect(self, dry_run: bool, by_age_only: bool) -> None:
        used = self.blobs.used_bytes()
        if not dry_run:
            self._merge_replaced()
        left_over = self._clear_leftovers()
        tally, candidates = self._survey()
        before = {"quota": used, "free_space": self.blobs.free_bytes() + dry_run * left_over}
        oldest = time.time() - self.limits.max_age_days * DAY
        free = [each for each in candidates if not each.use.needed]
        chosen: dict[_Candidate, Reason] = {each: "age" for each in free if each.use.last <= oldest}
        for each in chosen:
            tally.release(each.holder)
        for why, must, should in () if by_age_only else self._shortfalls(**before):
            rest = [each for each in free if each not in chosen]
            chosen |= dict.fromkeys(self._enough(rest, tally, must, should), why)
            if tally.freed < must:
                self.report.unmet.append(
                    "store.quota_mb" if why == "quota" else "store.min_free_mb"
                )
        self.report.kept = [
            Spared(name=each.holder.name, why=each.use.needed)
            for each in candidates
            if each.use.needed and each.index is None
            if self.report.unmet or each.use.last <= oldest
        ]

        for each, why in chosen.items():
            if dry_run or self._expire(each):
                listed = self.report.tasks if each.index is None else self.report.workspaces
                listed.append(Expired(name=each.holder.name, why=why))
            else:
                tally.release(each.holder, -1)
        self._sweep(tally)
        self.report.used_bytes = max(used - tally.freed, 0) if dry_run else self._compact()
        self.report.freed_bytes = tally.freed + left_over

    def _survey(self) -> tuple[_Tally, list[_Candidate]]:
        """Candidates come in the order of going: indexes first, since they can be rebuilt."""
        surveyor = Surveyor(self.blobs)
        with snapshot(self.database):
            survey = surveyor.survey()
            candidates = [
                *(_Candidate(h, self.liveness.of_task(name)) for name, h in survey.tasks.items()),
                *(_Candidate(h, self.liveness.of_index(n), n) for n, h in survey.indexes.items()),
            ]
            stored = self.blobs.touched.copy() | self.blobs.indexed.copy()
            recent = [ref for ref in stored if self._is_recent(ref)]
            holders = [survey.home, *(each.holder for each in candidates)]
            if recent:
                self.report.notes.append(
                    "Work is under way, so copies made in the last hours stay until a later gc."
                )
                surveyor.follow(survey.home, "work under way", recent)
        if damaged := [holder.name for holder in holders if holder.damaged]:
            self.report.notes.append(
                f"A record of {', '.join(damaged[:5])} is damaged, so copies that it may have"
                ' named are kept. Run "backout doctor".'
            )
            unnamed = _Tally(survey.sizes, holders).unnamed()
            survey.home.copies.update(dict.fromkeys(unnamed, "a damaged record"))
        holding = [each for each in candidates if each.holder.record_bytes]
        holding.sort(key=lambda each: (each.index is None, each.use.last))
        return _Tally(survey.sizes, holders), holding

    def _shortfalls(self, quota: int, free_space: int) -> Iterator[tuple[Reason, float, float]]:
        """For each limit: how many bytes must go for it to hold, and how many should."""
        allowed, floor = self.limits.quota_mb * 1e6, self.limits.min_free_mb * 1e6
        yield "quota", quota - allowed, quota - allowed * (1 - HEADROOM)
        yield "free_space", floor - free_space, floor * (1 + HEADROOM) - free_space

    def _enough(
        self, candidates: Sequence[_Candidate], tally: _Tally, must: float, should: float
    ) -> list[_Candidate]:
        """None go if all of them would not meet the limit: that would lose undo for nothing."""
        taken = []
        for each in candidates:
            if tally.freed >= should:
                break
            tally.release(each.holder)
            taken.append(each)
        if tally.freed >= must:
            return taken
        for each in taken:
            tally.release(each.holder, -1)
        return []

    def _expire(self, candidate: _Candidate) -> bool:
        """False if it was used since the survey."""
        name, index, execute = candidate.holder.name, candidate.index, self.database.execute
        if index is not None:
            # Without the lock, a step could compare with half an index and call old files new.
            with self.around.index_lock(name), self.database.transaction():
                if unchanged := self.liveness.of_index(index) == candidate.use:
                    execute("DELETE FROM files WHERE workspace = ?", index)
                    execute("DELETE FROM replaced WHERE workspace = ?", index)
            return unchanged
        with self.database.transaction():
            if unchanged := self.liveness.of_task(name) == candidate.use:
                execute("UPDATE changes SET data = NULL WHERE task = ?", name)
                execute(f"DELETE FROM notes WHERE {TASK_NOTES}", name)
                execute(
                    "DELETE FROM undos WHERE key IN (SELECT key FROM rollbacks WHERE task = ?)",
                    name,
                )
        return unchanged

    def _sweep(self, tally: _Tally) -> None:
        """The largest go first, since on a full disk they make room for the rest to be deleted."""
        unnamed = sorted(tally.unnamed(), key=tally.sizes.__getitem__, reverse=True)
        self.report.copies = len(unnamed)
        for first in () if self.report.dry_run else range(0, len(unnamed), _BATCH):
            with self.database.transaction():
                for ref in unnamed[first : first + _BATCH]:
                    if self._is_recent(ref):
                        self.report.copies -= 1
                        tally.freed -= tally.sizes[ref]
                        continue
                    path = self.blobs.path(ref)
                    path.unlink(missing_ok=True)
                    self.database.execute("DELETE FROM notes WHERE key = ?", ADOPTED + path.name)
                    self.database.execute("DELETE FROM blobs WHERE ref = ?", ref)

    def _is_recent(self, ref: str) -> bool:
        touched, indexed, never = self.blobs.touched, self.blobs.indexed, float("-inf")
        return (
            touched.get(ref, never) >= self.around.settled
            or indexed.get(ref, never) >= self._indexed_by
        )

    def _merge_replaced(self) -> None:
        """Between two marks only a path's first and last states are ever read. Without this, a
        server that runs as a step for hours would keep every version of its log."""
        rows, execute = self.database.rows, self.database.execute
        for (workspace,) in rows("SELECT DISTINCT workspace FROM marks"):
            with self.database.transaction():
                marks = rows("SELECT ticket, seq FROM marks WHERE workspace = ?", workspace)
                if any(self.around.is_closing(ticket) for ticket, _ in marks):
                    continue
                bounds, runs = sorted(seq for _, seq in marks), defaultdict(list)
                sql = "SELECT seq, path FROM replaced WHERE workspace = ? ORDER BY seq"
                for seq, path in rows(sql, workspace):
                    runs[path, bisect_left(bounds, seq)].append(seq)
                for *earlier, last in (run for run in runs.values() if len(run) > 1):
                    execute(
                        "UPDATE replaced SET old = (SELECT old FROM replaced WHERE seq = ?)"
                        " WHERE seq = ?",
                        *(earlier[0], last),
                    )
                    gone = [(seq,) for seq in earlier]
                    self.database.execute_many("DELETE FROM replaced WHERE seq = ?", gone)

    def _clear_leftovers(self) -> int:
        """What crashes left in tmp/ and objects/. Returns its size."""
        oldest_open = self.database.row("SELECT min(claimed) FROM steps WHERE closed IS NULL")[0]
        cutoff = min(time.time(), oldest_open or time.time()) - DAY
        in_use = {f"call-{row[0]}" for row in self.database.rows("SELECT id FROM calls")}
        in_use |= {f"call-{each.call.id}" for each in self.store.calls.unread()}
        freed = 0
        for path in self.blobs.temporary.iterdir():
            with suppress(FileNotFoundError):
                if path.name not in in_use and path.lstat().st_mtime < cutoff:
                    freed += self._remove(path)
        with self.database.transaction():
            large = "SELECT ref FROM blobs WHERE body IS NULL"
            known = {self.blobs.path(ref) for (ref,) in self.database.rows(large)}
            for path in set(self.blobs.objects.iterdir()) - known:
                if path.lstat().st_mtime < cutoff:
                    freed += self._remove(path)
        return freed

    def _remove(self, path: Path) -> int:
        is_folder = path.is_dir() and not path.is_symlink()
        size = sum(each.lstat().st_size for each in (path.rglob("*") if is_folder else [path]))
        self.report.leftovers += 1
        if is_folder and not self.report.dry_run:
            shutil.rmtree(path, ignore_errors=True)
        elif not self.report.dry_run:
            path.unlink()
        return size

    def _compact(self) -> int:
        """Hand free pages back to the file system, a few at a time, so that steps get a turn."""
        self.database.execute("DELETE FROM grants WHERE expires < ?", time.time())
        pages = self.database.row("PRAGMA freelist_count")[0]
        for first in range(0, pages, _BATCH):
            with self.database.transaction():
                # Python's sqlite3 steps this pragma once, which frees one page.
                for _ in range(min(_BATCH, pages - first)):
                    self.database.rows("PRAGMA incremental_vacuum(1)")
        self.database.rows("PRAGMA wal_checkpoint(PASSIVE)")
        _forget(self.blobs.indexed, self._indexed_by)
        _forget(self.blobs.touched, self.around.settled)
        return self.blobs.used_bytes()


def _forget(stored: dict[str, float], before: float) -> None:
    for ref in stored.copy():
        # Another thread may have just stored it again, so look at what was taken out.
        if (moment := stored.pop(ref)) >= before:
            stored.setdefault(ref, moment)
