"""The rows that time what a person waits for after the steps, beside jj."""

import json
from functools import partial

from benchmarks.bench import Home, once
from benchmarks.commands import MIDDLE, append
from benchmarks.measure import Row, interleave, timed
from tests.support.tools import need


class Histories:
    """Two trees of one size. Each edit is a step in one, and an operation of jj in the other."""

    def __init__(self, bench, home):
        files = bench.sizes.trees[MIDDLE]
        self.home, self.ours, self.theirs = home, bench.tree(files), bench.tree(files)
        self._jj = need("version-control") / "bin/jj"
        self.jj("config", "set", "--user", "user.name", "Test")
        self.jj("config", "set", "--user", "user.email", "test@example.com")
        self.jj("git", "init", "--no-colocate")

    def backout(self, *arguments):
        return self.home.backout(*arguments, cwd=self.ours.root)

    def jj(self, *arguments):
        return self.home.run(self._jj, *arguments, cwd=self.theirs.root)

    def edit(self, number):
        self.backout("run", "--", *append(self.ours.file(number)))
        self.home.run(*append(self.theirs.file(number)))
        self.jj("util", "snapshot")

    def complete(self, typed):
        """As bash asks for it."""
        words = {"COMP_WORDS": f"backout {typed}", "COMP_CWORD": str(typed.count(" ") + 1)}
        env = {**self.home.env, **words, "_BACKOUT_COMPLETE": "bash_complete"}
        return Home(self.home.folder, env).backout(cwd=self.ours.root)

    def undo(self):
        plan = json.loads(self.backout("undo", "--json"))
        self.backout("confirm", plan["rollback"], "--plan", plan["plan"])

    def texts(self, number):
        return [tree.file(number).read_text() for tree in (self.ours, self.theirs)]


@once
async def _histories(bench):
    both = Histories(bench, await bench.home("answers"))
    for number in range(bench.sizes.history):
        both.edit(number)
    return both


async def reads(bench):
    both, steps = await _histories(bench), bench.sizes.history
    last = both.ours.file(steps - 1)
    asked = {
        "`backout log`": (partial(both.backout, "log"), last.name),
        "`backout diff`": (partial(both.backout, "diff"), last.name),
        "`backout tasks`": (partial(both.backout, "tasks"), both.ours.root.name),
        "`backout blame`": (partial(both.backout, "blame", last), last.name),
        "`backout --help`": (partial(both.backout, "--help"), "blame"),
        "Completion of a command": (partial(both.complete, ""), "blame"),
        "Completion of an item": (partial(both.complete, "diff "), f",{steps}.1"),
    }
    for work, (ask, expected) in asked.items():
        if expected not in ask().decode():
            raise RuntimeError(f"{work} does not show {expected}")
    theirs, *ours = await interleave(
        bench.sizes.rounds,
        lambda _: both.jj("op", "log"),
        *(lambda _, ask=ask: ask() for ask, _ in asked.values()),
    )
    return [
        Row(f"{work} after {steps} steps", times, "`jj op log`", theirs, 3.0)
        for work, times in zip(asked, ours, strict=True)
    ]


async def undo_one(bench):
    both, ours, theirs = await _histories(bench), [], []
    turns = [(ours, both.undo), (theirs, partial(both.jj, "undo"))]
    for number in range(1 + bench.sizes.rounds // 2):
        before = both.texts(number)
        both.edit(number)
        for times, undo in turns[:: -1 if number % 2 else 1]:
            times.append(await timed(undo))
        if both.texts(number) != before:
            raise RuntimeError("An undo did not restore its file")
    work = "`backout undo` and `confirm` of one step"
    return [Row(work, ours[1:] or ours, "`jj undo`", theirs[1:] or theirs, 8.0)]
