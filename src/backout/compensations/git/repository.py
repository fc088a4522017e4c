"""Finding a repository's records, and running git on them with none of the user's hooks."""

import os
import stat
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

from backout.compensations.files.names import folders_above, listing
from backout.model.errors import BackoutError, DependencyError
from backout.store.blobs import sync_folder

BRANCHES, TAGS, STASH = "refs/heads/", "refs/tags/", "refs/stash"
NO_HOOKS = ("-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=")
OFFLINE = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "", "LC_ALL": "C"}
_SECONDS = 60
_BUSY_WITH = ("rebase-merge/head-name", "rebase-apply/head-name", "BISECT_START")
"""These name the branch that a detached HEAD will return to."""


def read_text(path: str | Path) -> str:
    """Empty if it is absent. Any other error is raised, since unreadable is not deleted."""
    try:
        with open(path, "rb") as stream:
            return os.fsdecode(stream.read())
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return ""


def records_folder(place: str) -> str | None:
    """The folder that all worktrees share, given a `.git` or a bare repository."""
    try:
        if os.path.isfile(place):
            pointer = read_text(place).removeprefix("gitdir: ").rstrip("\r\n")
            place = os.path.join(os.path.dirname(place), pointer)
        shared = os.path.join(place, read_text(f"{place}/commondir").rstrip("\r\n"))
        found = all(os.path.exists(f"{shared}/{name}") for name in ("HEAD", "objects", "refs"))
        return os.path.realpath(shared) if found else None
    except (OSError, ValueError):
        return None


def records_around(folder: str) -> str | None:
    """Those of the repository that git would find from this folder."""
    folder = os.path.realpath(folder)
    places = (each + end for each in (folder, *folders_above(folder)) for end in ("/.git", ""))
    return next(filter(None, map(records_folder, places)), None)


@dataclass(frozen=True)
class Repository:
    folder: str
    """Where its records are: `.git`, as a rule."""
    env: Mapping[str, str]

    @classmethod
    def at(cls, folder: str, env: Mapping[str, str]) -> "Repository":
        """Only PATH is taken, since git's own variables could lead to another repository."""
        return cls(folder, {"PATH": env.get("PATH", os.defpath), "GIT_DIR": folder, **OFFLINE})

    @property
    def name(self) -> str:
        return self.folder.removesuffix("/.git")

    @property
    def is_reftable(self) -> bool:
        """Its refs are in a binary format, so only git can read them."""
        return os.path.isdir(f"{self.folder}/reftable")

    def using(self, **variables: str | Path) -> "Repository":
        return replace(self, env={**self.env, **{k: str(v) for k, v in variables.items()}})

    def run(
        self,
        *arguments: str,
        options: Iterable[str] = (),
        given: Iterable[str] = (),
        end: str = "\n",
        stdin: BinaryIO | None = None,
    ) -> str:
        """`options` are git's own. `given` are the lines of its input."""
        lines = None if stdin else os.fsencode("".join(line + end for line in given))
        try:
            done = subprocess.run(
                ["git", "--no-replace-objects", *NO_HOOKS, *options, *arguments],
                cwd="/",
                env=self.env,
                input=lines,
                stdin=stdin,
                capture_output=True,
                timeout=_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise BackoutError(f"git {arguments[0]} gave no answer in a minute.") from None
        except OSError as error:
            raise BackoutError(f"Cannot run git: {error}. Check that it is on PATH.") from None
        if done.returncode:
            raise GitFailed(f"git {arguments[0]} failed: {os.fsdecode(done.stderr).strip()}")
        return os.fsdecode(done.stdout)

    def ask(self, *arguments: str, given: Iterable[str] = ()) -> str | None:
        """None if git says no."""
        with suppress(GitFailed):
            return self.run(*arguments, given=given)
        return None

    def refs(self, *prefixes: str) -> dict[str, str]:
        """A symbolic ref's value is `ref: ` and its target, as in its file."""
        listed = self.run("for-each-ref", "--format=%(refname) %(objectname) %(symref)", *prefixes)
        rows = (line.split(" ") for line in listed.split("\n") if line)
        return {name: f"ref: {target}" if target else value for name, value, target in rows}

    def worktree_folders(self) -> list[str]:
        """Where each linked worktree has its HEAD and its index."""
        return sorted(each.path for each in listing(f"{self.folder}/worktrees") if each.is_dir())

    def head(self, folder: str) -> str:
        """The branch's whole name, or else the commit."""
        if not self.is_reftable:
            return read_text(f"{folder}/HEAD").strip().removeprefix("ref: ")
        own = self.using(GIT_DIR=folder)
        return (own.ask("symbolic-ref", "-q", "HEAD") or own.ask("rev-parse", "HEAD") or "").strip()

    def checked_out(self) -> dict[str, str]:
        """Each branch that a working tree stands on, with the folder that has that tree's HEAD."""
        is_bare = not (self.folder.endswith("/.git") or os.path.exists(f"{self.folder}/index"))
        found = {}
        for folder in [*([] if is_bare else [self.folder]), *self.worktree_folders()]:
            found[self.head(folder)] = folder
            for name in filter(None, (read_text(f"{folder}/{each}") for each in _BUSY_WITH)):
                found[BRANCHES + name.strip().removeprefix(BRANCHES)] = folder
        return {name: folder for name, folder in found.items() if name.startswith(BRANCHES)}

    @contextmanager
    def locked(self, name: str) -> Iterator[Path]:
        """Hold git's own lock on one of its files, for a write that no git command makes."""
        path = Path(os.path.realpath(f"{self.folder}/{name}"))
        lock = Path(f"{path}.lock")
        try:
            lock.touch(exist_ok=False)
        except FileExistsError:
            raise DependencyError(f"{lock} exists. If no git is running, remove it.") from None
        try:
            yield path
        finally:
            lock.unlink(missing_ok=True)


class GitFailed(BackoutError):
    """Git ran, and ended with an error."""


def write_text(path: Path, text: str) -> None:
    """Whole or not at all. Hold the file's lock."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.new.lock")  # Git takes no such file for a ref.
    try:
        with draft.open("wb") as stream:
            if path.exists():
                draft.chmod(stat.S_IMODE(path.stat().st_mode))
            stream.write(os.fsencode(text))
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    sync_folder(path.parent)
