"""Seeded files, built from slots of which each has a known text before and after a step.

The answer to any undo is those slots joined, so no diff or merge is needed to know it.
"""

import random
from codecs import BOM_UTF8
from collections import Counter

import pytest

from backout.compensations.files.hunks import Edit
from backout.compensations.files.merge import merge
from backout.compensations.files.sides import Sides
from backout.model.errors import Conflict
from tests.support.trees import changes, results, undo


class Story:
    def __init__(self, seed):
        self.random = dice = random.Random(seed)
        self.newline = dice.choice([b"\n", b"\r\n"])
        self.mark, self.open_ended = dice.choice([b"", BOM_UTF8]), dice.random() < 0.3
        self.word = dice.choice([b"plain", "naïve".encode(), b"caf\xe9", b"a\rb\x0c"])
        self.numbers = range(1, dice.randint(2, 5) + 1)
        self.alike = dice.random() < 0.3
        """Every hunk makes the same edit among the same three lines on each side."""
        self.slots = {number: self._slot(0 if self.alike else number) for number in self.numbers}
        self.at_the_edges = dice.random() < 0.4 and not (self.alike or self.mark or self.open_ended)
        self.theirs = {}
        """The later edits: between two slots by the number of the first, in one by its negative."""

    def _slot(self, number):
        dice = random.Random(f"{self.word}{len(self.numbers)}") if self.alike else self.random
        sizes = dice.choice([(0, 2), (2, 0), (1, 1), (3, 1), (1, 3)])
        return [
            [b"%b %b %d.%d" % (side, self.word, number, line) for line in range(size)]
            for side, size in zip((b"old", b"new"), sizes, strict=True)
        ]

    def _between(self, number):
        if self.at_the_edges and number in (0, len(self.numbers)):
            return []
        same = [b"above", b"{", b"}"] * self.alike
        own = [b"kept %d.%d" % (number, line) for line in range(8)]
        return [*same, *own[:4], *self.theirs.get(number, ()), *own[4:], *same]

    def text(self, out=()):
        lines = self._between(0)
        for number, (old, new) in self.slots.items():
            lines += old if number in out else self.theirs.get(-number, new)
            lines += self._between(number)
        return self.mark + self.newline.join(lines) + (b"" if self.open_ended else self.newline)

    def edit_between(self):
        number = self.random.choice(self.numbers[:-1])
        self.theirs.setdefault(number, []).append(b"theirs %d" % self.random.getrandbits(32))

    def some(self, numbers):
        return set(self.random.sample(sorted(numbers), self.random.randint(1, len(numbers))))


def test_any_hunks_in_any_order_give_the_known_text():
    outcomes = Counter()
    for seed in range(400):
        story = Story(seed)
        edit, out = Edit(story.text(story.numbers), story.text()), set()
        assert len(edit.hunks) == len(story.numbers), seed
        while left := set(story.numbers) - out:
            going = story.some(left)
            if story.random.random() < 0.6:
                story.edit_between()
            try:
                merged = merge(edit.without(out), story.text(out), edit.without(out | going))
            except Conflict:
                assert story.theirs, seed
                outcomes["conflict"] += 1
            else:
                assert merged == story.text(out | going), seed
                outcomes["merged"] += 1
            out |= going
    assert outcomes["conflict"] < outcomes["merged"] / 100, outcomes


def test_an_overwritten_hunk_conflicts_and_any_regions_give_the_known_text():
    for seed in range(400):
        story = Story(seed)
        before, after = story.text(story.numbers), story.text()
        overwritten = story.some(story.numbers)
        story.theirs = {-number: [b"mine, %d" % number] for number in overwritten}
        story.edit_between()
        with pytest.raises(Conflict):
            merge(after, story.text(), Edit(before, after).without([min(overwritten)]))
        sides, taken = Sides("a", before, after, story.text()), story.some(story.numbers)
        assert {region.number for region in sides.regions if region.conflicts} == overwritten, seed
        assert sides.taking(taken) == story.text(taken), seed


@pytest.mark.parametrize("seed", [3, 4, 11])
async def test_rollbacks_of_hunks_and_of_each_other_keep_disk_and_ledger_true(task, here, seed):
    story, file = Story(seed), here / "a"
    file.write_bytes(story.text(story.numbers))
    (here / "next").write_bytes(story.text())
    await task.shell("cat next > a")
    out, done = set(), []
    for _ in range(4):
        story.edit_between()
        file.write_bytes(story.text(out))
        left = set(story.numbers) - out
        if done and (not left or story.random.random() < 0.4):
            step, back = done.pop(story.random.randrange(len(done)))
            report = await undo(task, str(step))
            # Among identical hunks, another that was undone since can look like this one, moved.
            out -= set() if story.alike and report.failed else back
        else:
            going = story.some(left)
            report, out = await undo(task, *(f"1.1@{n}" for n in going)), out | going
            done.append((report.step, going))
            assert results(report) == {"1.1": "ok"}
        assert file.read_bytes() == story.text(out)
        change = (await changes(task))[0]
        some = set(change.undone_hunks.numbers) if change.undone_hunks else set()
        assert (set(story.numbers) if change.state == "undone" else some) == out
