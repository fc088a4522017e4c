"""A repository's refs, stashes and worktrees at one moment.

They are read from the files, since starting git would cost more than the rest of a step, and not
read again while those files stay as they are.
"""

import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from backout.compensations.files.birth import born
from backout.compensations.files.entry import is_earlier, stamp
from backout.compensations.files.git import packed_value
from backout.compensations.git.repository import BRANCHES, STASH, TAGS, Repository, read_text
from backout.store.blobs import CHUNK, Blobs, PendingBlobs

_PACKED = re.compile(r"^([0-9a-f]+) (refs/(?:heads|tags)/.*)$", re.M)
_OBJECT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_WATCHED_REFS = 100
"""Git replaces a ref's file, which shows in its folder. Other programs may write into it."""
Files = dict[str, str]
"""The saved copy of each file, by its path. It is empty for a file that was too large."""


@dataclass(frozen=True)
class State:
    """Its fields are stored as JSON."""

    identity: list[int]
    """Tells the repository from a later one in its place."""
    loose: dict[str, str]
    files: Files
    """`packed-refs`, `config`, and the reflogs of branches and of the stash."""
    checked_out: dict[str, str]
    worktrees: dict[str, Files]


class SavedState:
    def __init__(self, ref: str, blobs: Blobs) -> None:
        self.state, self.blobs = State(**blobs.get_json(ref)), blobs

    @cached_property
    def refs(self) -> dict[str, str]:
        """Branches and tags. A symbolic or damaged one has no object id as its value."""
        return {name: value for value, name in _PACKED.findall(self._packed)} | self.state.loose

    def value(self, name: str) -> str:
        """As in `refs`, without parsing them all. Empty if there is no such ref."""
        return self.state.loose.get(name) or packed_value(self._packed, name)

    @cached_property
    def _packed(self) -> str:
        return self.text("packed-refs")

    def text(self, name: str) -> str:
        copy = self.state.files.get(name)
        return os.fsdecode(self.blobs.get(copy)) if copy else ""

    def log(self, ref: str) -> list[str]:
        """Oldest first."""
        return log_lines(self.text(f"logs/{ref}"))


def is_object_id(value: str) -> bool:
    return bool(_OBJECT.fullmatch(value))


def log_lines(text: str) -> list[str]:
    """Each is the old id, the new id, who and when, and after a tab the message."""
    return [line for line in text.split("\n") if line.count(" ") > 1]


def logged_commit(line: str) -> str:
    return line.split(" ")[1]


def chained(lines: list[str]) -> str:
    """A reflog's text, in which each line starts from where the one before it ended."""
    olds = ["0" * len(logged_commit(lines[0])), *map(logged_commit, lines)]
    return "".join(
        f"{old} {line.partition(' ')[2]}\n" for old, line in zip(olds, lines, strict=False)
    )


def read_log(repository: Repository, ref: str) -> list[str]:
    """As it is now."""
    if not repository.is_reftable:
        return log_lines(read_text(f"{repository.folder}/logs/{ref}"))
    # The old id and the time are not to be had in this form, and are not needed.
    listed = repository.ask("log", "-g", "--no-show-signature", "--format=0 %H -%x09%gs", ref, "--")
    return log_lines(listed or "")[::-1]


def identity_of(folder: str) -> list[int]:
    status = os.stat(folder)
    return [status.st_ino, born(folder, status)]


class StateReader:
    def __init__(self, repository: Repository, blobs: Blobs) -> None:
        self.repository, self.blobs = repository, blobs
        self._lock = threading.Lock()
        self._last = ""
        self._watched: dict[str, str | None] = {}
        """The stamps that show `_last` to be still true."""
        self._copies: dict[str, tuple[str | None, str]] = {}
        self._began = 0

    def read(self) -> str:
        """The reference of a saved `State`. Raises `OSError` if part of it cannot be read."""
        with self._lock:
            if not (self._last and self.blobs.renew(self._last)):
                self._watched, self._copies = {}, {}
            watched = self._watched.items()
            if watched and all(known == stamp_of(path) for path, known in watched):
                return self._last
            self._watched, self._began = {}, time.time_ns()
            self._last, pending = "", PendingBlobs(self.blobs)
            saved = pending.put_json(vars(self._read(pending)))
            with self.blobs.database.transaction(sync=False):
                pending.flush()
            self.blobs.renew(saved)
            self._last = saved
            return saved

    def _read(self, blobs: Blobs) -> State:
        repository, folder = self.repository, self.repository.folder
        earlier, self._copies = self._copies, {}
        for name in ("HEAD", "config", "packed-refs", "worktrees", "refs", f"logs/{STASH}"):
            self._watch(f"{folder}/{name}")

        def copy(top: str, names: list[str], max_bytes: int | None = None) -> Files:
            found = {}
            for name in names:
                path = f"{top}/{name}"
                now, (then, known) = stamp_of(path, self._began), earlier.get(path, (None, ""))
                saved = known if now and now == then else copy_file(path, blobs, max_bytes)
                if saved is not None:
                    found[name], self._copies[path] = saved, (now, saved)
            return found

        worktrees = {
            os.path.basename(each): copy(each, self._walk(each, files=True), CHUNK)
            for each in repository.worktree_folders()
        }
        if repository.is_reftable:
            self._watch(f"{folder}/reftable/tables.list")
            stashes = os.fsencode("\n".join(read_log(repository, STASH)))
            loose, files = (
                repository.refs(BRANCHES, TAGS),
                {f"logs/{STASH}": blobs.put(stashes)},
            )
            names = ["config"]
        else:
            # Loose refs first, as git reads them, so that none is missed while it is being packed.
            loose, files = self._loose(), {}
            logs = (f"logs/{BRANCHES}{name}" for name in files_in(f"{folder}/logs/{BRANCHES}"))
            names = ["config", "packed-refs", f"logs/{STASH}", *logs]
        files |= copy(folder, names)
        return State(identity_of(folder), loose, files, repository.checked_out(), worktrees)

    def _loose(self) -> dict[str, str]:
        folder, found = self.repository.folder, {}
        names = [top + name for top in (BRANCHES, TAGS) for name in self._walk(f"{folder}/{top}")]
        for name in names:
            if len(names) <= _WATCHED_REFS:
                self._watch(f"{folder}/{name}")
            if value := read_text(f"{folder}/{name}").strip():
                found[name] = value
        return found

    def _walk(self, top: str, *, files: bool = False) -> list[str]:
        names = list(files_in(top, self._watch))
        for name in names if files else ():
            self._watch(f"{top}/{name}")
        return names

    def _watch(self, path: str) -> None:
        self._watched[path] = stamp_of(path, self._began)


def files_in(top: str, entering: Callable[[str], None] = lambda _folder: None) -> Iterator[str]:
    """Their paths from `top`, without git's locks. A worktree's submodules are one name."""
    pending = [""]
    while pending:
        inner = pending.pop()
        entering(f"{top}/{inner}")
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(f"{top}/{inner}") as found:
            for child in found:
                name = inner + child.name
                is_modules = name == "modules" and os.path.exists(f"{top}/commondir")
                if child.is_dir(follow_symlinks=False) and not is_modules:
                    pending.append(f"{name}/")
                elif is_modules or (child.is_file() and not name.endswith(".lock")):
                    yield name


def copy_file(path: str, blobs: Blobs, max_bytes: int | None = None) -> str | None:
    """None if it is absent, and empty if it is not copied."""
    try:
        if os.path.isdir(path) or (max_bytes and os.path.getsize(path) > max_bytes):
            return ""
        with open(path, "rb") as stream:
            return blobs.put_stream(stream)
    except (FileNotFoundError, NotADirectoryError):
        return None


def stamp_of(path: str, before: int = 0) -> str | None:
    """Empty if it is absent. None if it changed so shortly `before` that it could again, unseen."""
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return ""
    return stamp(status) if not before or is_earlier(status.st_ctime_ns, before) else None
