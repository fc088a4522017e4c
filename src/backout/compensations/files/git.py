"""What git did during a step. Nothing here writes to a repository."""

import hashlib
import os
import subprocess
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from backout.compensations.files.entry import Entry
from backout.compensations.files.names import folders_above
from backout.compensations.manual import manual
from backout.model.change import Finding
from backout.model.errors import StoreError
from backout.model.text import command_line
from backout.store.blobs import Blobs

_NAMED_PATHS = 20
_REWRITING = ("checkout", "rebase", "pull", "merge", "cherry-pick", "revert", "am:")
"""How the reflog names the moves of HEAD that always bring the working tree along."""
_UNFINISHED = {
    "rebase-apply/applying": "am --abort",
    "rebase-apply": "rebase --abort",
    "rebase-merge": "rebase --abort",
    "MERGE_HEAD": "merge --abort",
    "CHERRY_PICK_HEAD": "cherry-pick --abort",
    "REVERT_HEAD": "revert --abort",
    "BISECT_START": "bisect reset",
}
"""What git leaves in its folder when it stops halfway, and the command that ends that."""


class Head(NamedTuple):
    branch: str
    """Empty when detached."""
    commit: str
    """Empty before the first commit."""
    log_size: int
    """Where the reflog ended."""

    def __str__(self) -> str:
        return f"{self.branch or 'a detached HEAD'} at {self.commit[:10] or 'no commit'}"


def repository_of(folder: str) -> str | None:
    """The nearest folder at or above this one that has a `.git`."""
    places = (folder, *folders_above(folder), "/")
    return next((each for each in places if os.path.lexists(os.path.join(each, ".git"))), None)


def read_head(repository: str) -> Head | None:
    """Read from the files, since starting git would cost more than the rest of a step."""
    try:
        own = own_folder(repository)
        text = _text(own / "HEAD")
        log = own / "logs/HEAD"
        size = log.stat().st_size if log.exists() else 0
        shared = own / _text(own / "commondir") if (own / "commondir").exists() else own
        if not text.startswith("ref: "):
            return Head("", text, size)
        ref = text.removeprefix("ref: ")
        if ref == "refs/heads/.invalid":  # The reftable format keeps no readable refs.
            branch = _git(repository, "symbolic-ref", "-q", "--short", "HEAD").strip()
            return Head(branch, _git(repository, "rev-parse", "-q", "--verify", "HEAD").strip(), 0)
        return Head(ref.removeprefix("refs/heads/"), _commit(shared, ref), size)
    except OSError:
        return None


def packed_value(packed_refs: str, ref: str) -> str:
    """Empty if it is not there."""
    end = f"{packed_refs}\n".find(f" {ref}\n")
    return packed_refs[packed_refs.rfind("\n", 0, end) + 1 : end] if end > 0 else ""


def head_finding(
    repository: str, before: Head, after: Head, followers: int, destroyed: Sequence[str]
) -> Finding:
    """`destroyed` are the files whose uncommitted work went too."""
    git = ["git", "-C", repository]
    if before.branch != after.branch:
        back = [*git, "switch", *([before.branch] if before.branch else ["-d", before.commit])]
    elif not before.commit:
        back = [*git, "update-ref", "-d", "HEAD"]
    else:
        back = [*git, "reset", "--keep" if followers else "--mixed", before.commit]
    why, command = "Backout never moves git's HEAD", command_line(back)
    if followers:
        why += f"; {followers:,} paths only followed HEAD, and go back with it"
    if destroyed:
        why += "; move HEAD back first, and then undo the files that held uncommitted work"
    if 0 < len(destroyed) <= _NAMED_PATHS and before.commit:
        # Git refuses to move under files that are already restored, unless its index agrees.
        agree = [*git, "--literal-pathspecs", "reset", "-q", before.commit, "--", *destroyed]
        command += f" || {{ {command_line(agree)} && {command}; }}"
    ending = _ending(repository)
    # One round of a longer bisection goes back without ending it.
    if ending and (before.branch or ending[0] != "bisect"):
        command = f"{command_line([*git, *ending])} && {command}"
        why += f"; the command ends the unfinished {ending[0]}, and discards any work on it"
    return manual(
        f"git moved from {before} to {after}",
        why,
        command=command,
        change_id=f"git:{repository}",
    )


def index_id(repository: str) -> str:
    return f"git:{repository} index"


def unstaging(tree: str, paths: Collection[str]) -> str:
    """A command for a person. It asks about each change if there are too many to name."""
    which = ["-q", "--", *paths] if len(paths) <= _NAMED_PATHS else ["--patch"]
    literal = ["--literal-pathspecs"] * any(each in path for path in paths for each in "*?[:\\")
    return command_line(["git", "-C", tree, *literal, "reset", *which])


def staged(repository: str, commit: str) -> dict[str, str]:
    """The object id of each path that is staged. All zeros means that it is removed."""
    compare = "diff-index", "--cached", "-z", "--no-renames", _tree(repository, commit), "--"
    rows = _raw_diff(repository, "-c", "core.fsmonitor=", *compare)
    return {path: new for path, (_, new) in rows.items()}


def unfinished(repository: str, commit: str) -> str:
    """The merge or the like that has stopped halfway, and the commit that it stands on."""
    ending = _ending(repository)
    return f"{ending[0]} {commit}" if "--abort" in ending else ""


def _ending(repository: str) -> list[str]:
    with suppress(OSError):
        own = own_folder(repository)
        return next((end for name, end in _UNFINISHED.items() if (own / name).exists()), "").split()
    return []


def moved_files(repository: str, before: Head, after: Head) -> dict[str, tuple[str, str, bool]]:
    """The files that git may have rewritten: their object ids before and after, and whether it
    certainly did. A reset may leave them alone.

    A commit moves HEAD without touching the working tree, so what it took in is the step's work.
    """
    moves = _reflog(repository, before.log_size) or [(before.commit, after.commit, "")]
    rewritten: set[str] = set()
    committed: set[str] = set()
    unsure: set[str] = set()
    for old, new, message in moves:
        paths = _tree_diff(repository, old, new)
        (committed if message.startswith("commit") else rewritten).update(paths)
        unsure.update(() if message.startswith(_REWRITING) else paths)
    overall = _tree_diff(repository, before.commit, after.commit)
    rewritten -= committed
    return {path: (*ids, path not in unsure) for path, ids in overall.items() if path in rewritten}


def is_object(entry: Entry | None, object_id: str, blobs: Blobs) -> bool:
    """Whether a state is what git has under that id. All zeros means absent."""
    if not object_id.strip("0"):
        return entry is None or entry.type == "folder"
    if entry is None or entry.type not in ("file", "link"):
        return False
    try:
        content = blobs.get(entry.content) if entry.type == "file" else os.fsencode(entry.content)
    except StoreError:
        return False
    algorithm = "sha1" if len(object_id) == 40 else "sha256"
    return any(
        hashlib.new(algorithm, b"blob %d\0%b" % (len(form), form)).hexdigest() == object_id
        for form in (content, content.replace(b"\r\n", b"\n"))
    )


def checked_out(
    repository: str, object_id: str, old: Entry | None, new: Entry | None, blobs: Blobs
) -> Entry | None:
    """A file as git left it before the step went on to edit it. None unless that is certain."""
    if not (old and new and old.type == new.type == "file" and object_id.strip("0")):
        return None
    text = _ask(repository, "cat-file", "blob", object_id)
    if text is None or ("\r\n" in text) != (b"\r\n" in blobs.get(old.content)):
        return None  # Git may convert line ends on the way out.
    content = os.fsencode(text)
    return Entry(*old[:2], blobs.put(content), *old[3:5], size=len(content))


def has_commit(repository: str, commit: str) -> bool:
    """True too if git cannot be asked."""
    if not os.path.lexists(os.path.join(repository, ".git")):
        return False
    return "missing" not in (_ask(repository, "cat-file", "--batch-check", given=commit) or "")


def diverged(repository: str, one: str, other: str = "HEAD") -> set[str] | None:
    """The paths whose history differs between two commits, and their folders. None if unknown."""
    options = ("-z", "--format=", "--name-only", "--no-renames", "--no-show-signature", "-c")
    names = "" if one == other else _ask(repository, "log", *options, f"{one}...{other}", "--")
    if names is None:
        return None
    paths = (os.path.join(repository, name) for name in names.split("\0") if name)
    return {each for path in paths for each in (path, *folders_above(path))}


def switched(repository: str, log_size: int) -> set[str] | None:
    """The paths that checkouts have given another history since the reflog had that size."""
    moves = _reflog(repository, log_size)
    found = [
        diverged(repository, old, new)
        for old, new, message in moves
        if not message.startswith(("commit", "Branch: renamed"))
    ]
    return None if not moves or None in found else set().union(*filter(None, found))


def _reflog(repository: str, log_size: int) -> list[tuple[str, str, str]]:
    try:
        return _log_entries(own_folder(repository) / "logs/HEAD", log_size)
    except OSError:
        return []


def _log_entries(path: Path, start: int) -> list[tuple[str, str, str]]:
    """Each one's old commit, new commit and message."""
    try:
        with path.open("rb") as log:
            log.seek(start)
            lines = os.fsdecode(log.read()).splitlines()
    except OSError:
        return []
    moves = [(line.split(" ", 2), line.partition("\t")[2]) for line in lines]
    return [(ids[0], ids[1], message) for ids, message in moves if len(ids) == 3]


def _tree_diff(repository: str, old: str, new: str) -> dict[str, tuple[str, str]]:
    if old == new:
        return {}
    trees = (_tree(repository, each) for each in (old, new))
    return _raw_diff(repository, "diff-tree", "-r", "-z", "--no-renames", *trees)


def _tree(repository: str, commit: str) -> str:
    """The empty one stands for no commit."""
    if commit.strip("0"):
        return commit
    return _git(repository, "hash-object", "-t", "tree", os.devnull).strip()


def _raw_diff(repository: str, *arguments: str) -> dict[str, tuple[str, str]]:
    fields = _git(repository, *arguments).split("\0")
    return {
        os.path.join(repository, path): (line.split()[2], line.split()[3])
        for line, path in zip(fields[::2], fields[1::2], strict=False)
    }


def _commit(shared: Path, ref: str) -> str:
    if (shared / ref).is_file():
        return _text(shared / ref)
    packed = shared / "packed-refs"
    return packed_value(_text(packed), ref) if packed.exists() else ""


def own_folder(repository: str) -> Path:
    marker = Path(repository, ".git")
    return marker if marker.is_dir() else Path(repository, _text(marker).removeprefix("gitdir: "))


def _text(path: Path) -> str:
    return os.fsdecode(path.read_bytes()).strip()


def _git(repository: str, *arguments: str) -> str:
    """Empty if git fails, which leaves the files as ordinary changes."""
    return _ask(repository, *arguments) or ""


def _ask(repository: str, *arguments: str, given: str = "") -> str | None:
    env = {"PATH": os.environ.get("PATH", os.defpath), "GIT_NO_LAZY_FETCH": "1"}
    try:
        command = ["git", "-C", repository, *arguments]
        done = subprocess.run(
            command, env=env, input=given.encode(), capture_output=True, timeout=60, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return os.fsdecode(done.stdout)
