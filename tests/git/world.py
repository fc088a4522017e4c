"""A repository in a scratch folder, with steps recorded as the worker records them."""

import os
import subprocess

from backout.compensations.files.git import read_head
from backout.compensations.git.watch import RepositoryWatch
from backout.testing import scratch_context

PROJECT = """git init -q -b main; seq 9 > a; git add .; git commit -qm one
git switch -qc x; echo x > x; git add .; git commit -qm x; git switch -q main
git remote add origin ../nowhere; git config branch.x.remote origin
git config branch.x.merge refs/heads/x; git config branch.x.description 'two
"lines" \\'
git tag light x; git tag -am release v1 x
for n in 1 2 3; do echo $n >> a; git stash -qm "work $n"; done
"""
WORKTREE = "git worktree add -q ../side x; (cd ../side; echo staged > s; git add s)\n"
COLLECT = """git -c gc.refs/stash.reflogExpire=never -c gc.reflogExpire=now \\
-c gc.reflogExpireUnreachable=now gc -q --prune=now\n"""
RECORDS = """git for-each-ref --format='%(refname) %(objectname)'; git stash list --format='%H %gs'
git config --local -l | sort; git worktree list --porcelain | grep -v ^prunable
for w in .git/worktrees/*; do [ ! -d $w ] || git --git-dir $w ls-files -s; done
git ls-files -sv; git diff --cached --name-status
git fsck --no-dangling --no-progress 2>&1
"""
MAX_BYTES = 100_000_000


class World:
    def __init__(self, folder, arrange=PROJECT, path=os.environ["PATH"]):
        self.root = folder.resolve() / "project"
        self.root.mkdir()
        self.env = {"PATH": path, "HOME": str(folder), "GIT_CONFIG_NOSYSTEM": "1"}
        self.env |= {"GIT_AUTHOR_NAME": "T", "GIT_COMMITTER_NAME": "T", "EMAIL": "t@example.com"}
        self.context = scratch_context(folder, self.env)
        self.watch = RepositoryWatch(
            f"{self.root}/.git", self.env, self.context.blobs, lambda _needed: None
        )
        self.sh(arrange)

    def sh(self, script):
        done = subprocess.run(
            ["bash", "-ec", script], cwd=self.root, env=self.env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def observe(self):
        return self.sh(RECORDS)

    def before(self, tree=None):
        tree = str(tree or self.root)
        return self.watch.with_index(self.watch.before(), tree, read_head(tree))

    def step(self, script, max_bytes=MAX_BYTES):
        before = self.before()
        self.sh(script)
        return self.watch.findings(before, max_bytes)
