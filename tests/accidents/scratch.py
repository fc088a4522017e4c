"""A scratch folder in which an accident can happen, and a reading of it without Backout.

In a command, `@` stands for that folder. It becomes a literal absolute path, so that no command
depends on a variable or on Backout to stay inside it.
"""

import re
import shlex
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from hashlib import sha256

from tests.support.trees import tree

STAND_INS = "psql dropdb docker kubectl ssh npx curl"
"""Programs that would reach a server. Each only notes that it ran, which the snapshot shows."""
BIG = 101_000_000
"""Just over the size cap."""
_ROOT = re.compile(r"@(?=/)")
_PROGRAM = re.compile(
    rf"(?<![\w./-])(rm|mv|cp|find|sed|git|sqlite3|{STAND_INS.replace(' ', '|')})(?= )"
)
_RECORDS = """git symbolic-ref HEAD; git for-each-ref --format='%(refname) %(objectname)'
git stash list --format='%H %gs'; git worktree list --porcelain; git log --all --format=%H | sort
git fsck --no-dangling --no-progress"""


class Scratch:
    def __init__(self, backout):
        self.backout, self.workspace = backout, backout.workspace
        self.root = self.workspace.parent
        assert backout.env["HOME"] == f"{self.root}/user" and " " not in str(self.root)
        (programs := self.root / "bin").mkdir()
        for name in STAND_INS.split():
            (programs / name).write_text(f"#!/bin/sh\necho {name} >> {self.root}/ran\n")
            (programs / name).chmod(0o755)
        backout.env["PATH"] = f"{programs}:{backout.env['PATH']}"

    def literal(self, text):
        return _ROOT.sub(str(self.root), text)

    def arrange(self, files="", script=""):
        """Each file holds its own name. One that ends in `.big` is over the size cap."""
        for name in files.split():
            (path := self.root / name).parent.mkdir(parents=True, exist_ok=True)
            with path.open("w") as file:
                file.write(f"{name}\n")
                if name.endswith(".big"):
                    file.truncate(BIG)
        if script:
            self.backout.outside(self.literal(script))

    def spelled(self, how, text):
        """The step's text. It writes any script that the text runs."""
        if how == "variable":
            return f"ROOT={self.root}; " + _ROOT.sub('"${ROOT:?}"', text)
        text = self.literal(text)
        if how == "absolute":
            path = self.backout.env["PATH"]
            return _PROGRAM.sub(lambda found: shutil.which(found[1], path=path), text)
        if how == "tilde":
            home = f"{self.root}/user"
            return f'[ "$HOME" = {home} ] || exit 1; ' + text.replace(f"{home}/", "~/")
        if how == "python-c":
            return f"{sys.executable} -c {shlex.quote(text)}"
        name, source, command = {
            "script": ("tidy.sh", text, "sh tidy.sh"),
            "make": ("Makefile", f"tidy:\n\t{text.replace('$', '$$')}\n", "make tidy"),
            "python": ("tidy.py", f"import os, shutil\n{text}", f"{sys.executable} tidy.py"),
            "node": ("tidy.js", f"const fs = require('fs');\n{text}", "node tidy.js"),
        }.get(how.partition(" ")[0], ("", "", text))
        if name:
            (self.workspace / name).write_text(source)
        return command

    def snapshot(self, *folders):
        found = {}
        for folder in [self.root / name for name in folders] or [self.root]:
            for name, (mode, content) in tree(folder).items():
                if isinstance(content, bytes) and content.startswith(b"SQLite format 3"):
                    content = _dump(folder / name)  # An undo puts back rows, not pages.
                is_long = isinstance(content, bytes) and len(content) > 1000
                found[str((folder / name).relative_to(self.root))] = (
                    mode,
                    sha256(content).digest() if is_long else content,
                )
            for marker in sorted(folder.rglob(".git")):
                found[str(marker.relative_to(self.root))] = self._records(marker.parent)
        return found

    def _records(self, repository):
        options = {"cwd": repository, "env": self.backout.env, "capture_output": True, "text": True}
        done = subprocess.run(["sh", "-c", _RECORDS], **options)
        return done.stdout + done.stderr


def _dump(path):
    with closing(sqlite3.connect(path)) as database:
        return list(database.iterdump())
