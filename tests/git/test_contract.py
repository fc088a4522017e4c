"""The contract suite over git's records. Git drops all that it can after each step."""

import pytest

from backout.testing import Contract, Scenario
from tests.git.world import COLLECT, PROJECT, WORKTREE, World

THEIRS = "$(git commit-tree -m theirs$n main^{tree})"
CASES = {
    "deleted-branch": ("", "git branch -qD x; git tag -d light v1", f"git tag -f v1 {THEIRS}"),
    "overwritten-branch": ("", "git branch -f x main", f"git branch -f x {THEIRS}"),
    "overwritten-tag": ("", "git tag -fam new v1 main", f"git tag -f v1 {THEIRS}"),
    "stash": ("", "git stash drop -q stash@{1}", None),
    "worktree": (WORKTREE, "git worktree remove -f ../side", f"git branch -f x {THEIRS}"),
    "staged": ("", "echo bad > a; git add a", "echo $n > a; git add a"),
    "unstaged": ("echo mine >> a; git add a", "git reset -q --hard", "echo $n > a; git add a"),
}
"""What sets it up, the step, and a colleague's change to the value `n`."""


class GitScenario(Scenario):
    def __init__(self, folder, arrange, script, drift):
        self.world, self.script, self.drifting = World(folder, PROJECT + arrange), script, drift
        self.context, self.drifts = self.world.context, drift is not None
        if drift:
            self.drift_again = lambda: self.world.sh(f"n=4; {drift}")

    def observe(self):
        return self.world.observe()

    def record(self, run):
        found = self.world.step("" if run == "never" else self.script)
        self.world.sh(COLLECT)
        return found

    def drift(self):
        self.world.sh(f"n=2; {self.drifting}")


class TestGit(Contract):
    kinds = frozenset({"git:branch", "git:tag", "git:stash", "git:worktree", "git:index"})

    @pytest.fixture(params=CASES)
    def scenario(self, request, tmp_path):
        return GitScenario(tmp_path, *CASES[request.param])
