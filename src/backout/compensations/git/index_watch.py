"""A working tree's index through a step. Git is started only if the file has changed."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from backout.compensations.files import git
from backout.compensations.git.index import Row, changed, objects_in
from backout.compensations.git.repository import Repository, records_folder
from backout.compensations.git.staged import Difference, Index
from backout.compensations.git.state import identity_of, stamp_of
from backout.compensations.manual import manual
from backout.model.change import Finding
from backout.model.text import command_line, listed
from backout.store.blobs import Blobs, chunks_of, reference

_HEAD_FIRST = "to go all the way back, move git's HEAD back first"


class Snapshot(NamedTuple):
    """Stored as a JSON list."""

    folder: str
    identity: list[int]
    stamp: str | None
    copy: str
    """Empty if there was no index."""
    during: str
    head: git.Head


class IndexWatch:
    def __init__(self, repository: Repository, blobs: Blobs) -> None:
        self.repository, self.blobs = repository, blobs
        self._last: dict[str, Snapshot] = {}

    def before(self, tree: str, head: git.Head) -> Snapshot:
        last = self._last.get(tree)
        is_true = last and last.head == head and last.stamp == stamp_of(f"{last.folder}/index")
        if last and is_true and last.copy and self.blobs.renew(last.copy):
            return last
        folder, copy = str(git.own_folder(tree)), ""
        stamp = stamp_of(path := f"{folder}/index", time.time_ns())
        with suppress(FileNotFoundError), open(path, "rb") as stream:
            copy = self.blobs.put_stream(stream)
        during = git.unfinished(tree, head.commit)
        self._last[tree] = last = Snapshot(folder, identity_of(folder), stamp, copy, during, head)
        return last

    def objects(self, tree: str, before: Snapshot) -> list[str]:
        """Those that were staged."""
        with self._opened(tree, before) as index:
            return objects_in(new for _, new in index.staged(before.head.commit).values())

    def findings(self, tree: str, before: Snapshot) -> Iterator[Finding]:
        if _is_unchanged(before) or records_folder(f"{tree}/.git") != self.repository.folder:
            return
        index, head = Index.of(tree, self.repository.env), git.read_head(tree)
        if not head or identity_of(index.repository.folder) != before.identity:
            return
        during, moved = git.unfinished(tree, head.commit), head[:2] != before.head[:2]
        new = index.staged(head.commit)
        # What a merge staged comes and goes with that merge. A move of HEAD says so itself.
        if during not in ("", before.during):
            yield from [] if moved else [_unfinished(tree, during.split()[0], list(new))]
            new = {}
        with self._opened(tree, before) as earlier:
            old = earlier.staged(before.head.commit) if before.during in ("", during) else {}
            rows = _rows(index, before.head, head, old, new)
            if rows and os.path.exists(f"{before.folder}/info/sparse-checkout"):
                rows |= {p: rows[p]._replace(flag=f) for p, f in earlier.flags(rows).items()}
        if rows:
            finding = changed(self.repository, tree, rows, during * (during == before.during))
            first = moved and any(row.before is not None for row in rows.values())
            yield finding.model_copy(update={"notes": (_HEAD_FIRST,) * first})

    @contextmanager
    def _opened(self, tree: str, before: Snapshot) -> Iterator[Index]:
        with TemporaryDirectory(dir=self.blobs.temporary) as scratch:
            path = Path(scratch, "index")
            if before.copy:
                path.write_bytes(self.blobs.get(before.copy))
            yield Index.of(tree, self.repository.env).at(path)


def _is_unchanged(before: Snapshot) -> bool:
    path = f"{before.folder}/index"
    if before.stamp is not None:
        return before.stamp == stamp_of(path)
    with suppress(FileNotFoundError), open(path, "rb") as stream:
        return reference(chunks_of(stream)) == before.copy
    return False


def _rows(
    index: Index,
    before: git.Head,
    after: git.Head,
    old: dict[str, Difference],
    new: dict[str, Difference],
) -> dict[str, Row]:
    """The paths that were or are staged, and whose entries changed."""
    moves = index.between(before.commit, after.commit) if old or new else {}
    rows = {}
    for path in sorted(old.keys() | new.keys()):
        committed = list(moves.get(path) or [(old.get(path) or new[path]).old] * 2)
        was, now = (side[path].new if path in side else None for side in (old, new))
        if (committed[0] if was is None else was) != (committed[1] if now is None else now):
            rows[path] = Row(was, now, committed)
    # A newer version that the step committed takes the place of the staged one for good.
    if taken := [path for path, row in rows.items() if row.after is None and path in moves]:
        rewritten = git.moved_files(index.tree, before, after)
        for path in taken:
            if os.path.join(index.tree, path) not in rewritten:
                del rows[path]
    return rows


def _unfinished(tree: str, name: str, paths: list[str]) -> Finding:
    abort, reset = (command_line(["git", "-C", tree, *w]) for w in ([name, "--abort"], ["reset"]))
    return manual(
        f"left a git {name} unfinished",
        f"Backout never ends a {name}; still staged or unmerged: {listed(paths, 5) or 'nothing'}",
        "the command ends it, and discards any work on it",
        # Git refuses to abort under files that are already restored.
        command=f"{abort} || {reset}",
        change_id=f"git:{tree} {name}",
    )
