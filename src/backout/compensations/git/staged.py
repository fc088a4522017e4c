"""What a working tree has staged: where its index differs from HEAD."""

import os
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from backout.compensations.files import git
from backout.compensations.git.repository import Repository
from backout.store.blobs import sync_folder

Entries = list[str]
"""What an index or a commit has at a path: `MODE OBJECT STAGE`, several in a conflict, or none."""
INTENT = "N"
"""In the place of the stage, for a path that `git add --intent-to-add` announced."""
_EMPTY_FILE = ("e69de29bb2d1d6434b8b29ae775ad8c2e48c5391", "473a0f4c3be8a93681a267e3b1e9a7dcda1185")
_DIFF = ("-r", "-z", "--no-renames", "--ignore-submodules=none")


class Difference(NamedTuple):
    old: Entries
    new: Entries


@dataclass(frozen=True)
class Index:
    repository: Repository
    """Its folder is the working tree's own, which has the index."""
    tree: str

    @classmethod
    def of(cls, tree: str, env: Mapping[str, str]) -> "Index":
        return cls(Repository.at(str(git.own_folder(tree)), env).using(GIT_WORK_TREE=tree), tree)

    def at(self, copy: Path) -> "Index":
        return replace(self, repository=self.repository.using(GIT_INDEX_FILE=copy))

    def staged(self, commit: str) -> dict[str, Difference]:
        """From the commit to the index. Git skips the folders that it knows to be the same."""
        compare = "diff-index", "--cached", self._tree(commit)
        found = self._diff(*compare)
        if any(e.split()[1].startswith(_EMPTY_FILE) for _, new in found.values() for e in new):
            real = self._diff(*compare, "--ita-invisible-in-index")
            for path, (old, new) in found.items():
                if new and real.get(path) != (old, new):
                    new[0] = new[0][:-1] + INTENT
        if not all(new for _, new in found.values()):
            for row in self._rows("ls-files", "--unmerged", "-z"):
                entry, _, path = row.partition("\t")
                found.setdefault(path, Difference([], [])).new.append(entry)
        return found

    def between(self, one: str, other: str) -> dict[str, Difference]:
        return {} if one == other else self._diff("diff-tree", self._tree(one), self._tree(other))

    def committed(self, commit: str) -> dict[str, Entries]:
        return {path: new for path, (_, new) in self.between("", commit).items()}

    def flags(self, paths: Collection[str]) -> dict[str, str]:
        """`S` is skip-worktree, and a small letter is assume-unchanged."""
        rows = self._rows("ls-files", "-v", "-z")
        return {row[2:]: row[0] for row in rows if row[0] in "Ssh" and row[2:] in paths}

    @contextmanager
    def draft(self) -> Iterator["Index"]:
        """A copy that takes its place if all goes well. Git's own lock is held meanwhile."""
        with (
            self.repository.locked("index") as path,
            TemporaryDirectory(prefix="undo-", dir=path.parent) as scratch,
        ):
            draft = Path(scratch, "index")
            if path.exists():
                shutil.copy2(path, draft)  # Git judges its entries by the file's own time.
            yield self.at(draft)
            with draft.open("rb") as stream:
                os.fsync(stream.fileno())
            draft.replace(path)
        sync_folder(path.parent)

    def write(self, wanted: Mapping[str, Entries], flags: Mapping[str, str]) -> None:
        """It changes no working file."""
        # To compare a file, git would run the programs that its settings name for it.
        filters = self.repository.ask("config", "-z", "--name-only", "--get-regexp", r"^filter\.")
        settings = [w for key in (filters or "").split("\0") if key for w in ("-c", f"{key}=")]

        def run(tree: str, *arguments: str, given: list[str]) -> None:
            own = self.repository.using(GIT_WORK_TREE=tree, GIT_LITERAL_PATHSPECS="1")
            if given:
                own.run(*arguments, options=["-C", tree, *settings], given=given, end="\0")

        absent = "0" * len(self._tree(""))
        entries = [(entry, path) for path in sorted(wanted) for entry in wanted[path]]
        # An ordinary entry replaces what is there. In these orders, git has the least to move.
        cleared = wanted.keys() - {path for entry, path in entries if entry.endswith("0")}
        rows = [f"0 {absent} 0\t{path}" for path in sorted(cleared, reverse=True)]
        rows += (f"{entry}\t{path}" for entry, path in entries if not entry.endswith(INTENT))
        run(self.tree, "update-index", "-z", "--index-info", given=rows)
        # Only `git add` can announce a path, and only if it finds a file there.
        with TemporaryDirectory() as scratch:
            intended = {path: entry for entry, path in entries if entry.endswith(INTENT)}
            for path, entry in intended.items():
                (file := Path(scratch, path)).parent.mkdir(parents=True, exist_ok=True)
                file.touch(int(entry[3:6], 8) or 0o600)
            add = "add", "-Nf", "--sparse", "--pathspec-from-file=-", "--pathspec-file-nul"
            run(scratch, *add, given=list(intended))
        for option, letters in (("--skip-worktree", "Ss"), ("--assume-unchanged", "sh")):
            marked = [p for e, p in entries if e.endswith("0") and flags.get(p, "H") in letters]
            run(self.tree, "update-index", option, "-z", "--stdin", given=marked)

    def _tree(self, commit: str) -> str:
        return commit or self.repository.run("hash-object", "-t", "tree", "--stdin").strip()

    def _rows(self, *arguments: str) -> list[str]:
        return self.repository.run(*arguments).split("\0")[:-1]

    def _diff(self, command: str, *arguments: str) -> dict[str, Difference]:
        fields, found = self._rows(command, *_DIFF, *arguments, "--"), {}
        for line, path in zip(fields[::2], fields[1::2], strict=True):
            words = line[1:].split()
            sides = ([f"{words[n]} {words[n + 2]} 0"] if int(words[n]) else [] for n in (0, 1))
            found[path] = Difference(*sides)
        return found
