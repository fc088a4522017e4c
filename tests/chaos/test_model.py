"""Steps, a person's edits, moves, parallel steps, keeps, kills and undos, against a model.

Every line ever written is unique. The model knows which lines each change added and removed, and
so what the disk must hold after any set of items is reported `ok`. `MODEL_SEEDS=100-140` runs more.
"""

import asyncio
import hashlib
import json
import os
import random
import shutil
import signal
from collections import Counter
from itertools import count
from typing import NamedTuple

import pytest

from backout import connect
from backout.connection.processes import send
from backout.connection.session import published_endpoint
from backout.store.store import Store
from tests.support.trees import changes, tree

pytestmark = pytest.mark.slow

FOLDERS = ["", "a/", "b/", "a/c/"]


class Edit(NamedTuple):
    """A file's lines before and after. None is no file."""

    path: str
    old: tuple | None
    new: tuple | None

    @property
    def label(self):
        verb = "created" if self.old is None else "deleted" if self.new is None else "edited"
        return f"{verb} {self.path}"


class Move(NamedTuple):
    source: str
    path: str

    @property
    def label(self):
        return f"moved {self.source} to {self.path}"


def moved(files, source, path):
    def place(name):
        return path + name[len(source) :] if f"{name}/".startswith(f"{source}/") else name

    return {place(name): lines for name, lines in files.items()}


class World:
    def __init__(self, product, task, seed):
        self.product, self.task, self.rng = product, task, random.Random(seed)
        self.root, self.lines = product.workspace, (f"line {n}\n" for n in count())
        self.truth, self.kept, self.seen = {}, set(), Counter()
        self.displaced = set()
        """Every content that a step or an undo took off the disk."""

    def files(self):
        found = tree(self.root).items()
        return {n: tuple(c.decode().splitlines(True)) for n, (_, c) in found if c is not None}

    def fresh(self, number):
        return tuple(next(self.lines) for _ in range(number))

    def write(self, name, lines):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text("".join(lines))

    def edited(self, name, old):
        at = self.rng.randrange(len(old) + 1)
        cut = self.rng.randrange(3) if len(old) > 4 else 0
        new = old[:at] + self.fresh(self.rng.randrange(3)) + old[at + cut :]
        self.write(name, new := new if new != old else new + self.fresh(1))
        return new

    def act(self):
        """Do something to the disk, and say what."""
        rng, files = self.rng, self.files()
        name = rng.choice(FOLDERS) + f"f{rng.randrange(5)}"
        what = rng.choices(["edit", "write", "delete", "move", "folder"], [8, 3, 1, 3, 1])[0]
        if what == "write" or not files:
            self.write(name, new := self.fresh(12))
            return [Edit(name, files.get(name), new)]
        source = rng.choice(sorted(files))
        if what == "delete":
            (self.root / source).unlink()
            return [Edit(source, files[source], None)]
        if what == "move" and name != source:
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / source).rename(self.root / name)
            done = [Edit(name, files[name], None)] if name in files else []
            done.append(Move(source, name))
            if rng.random() < 0.3:
                done.append(Edit(name, files[source], self.edited(name, files[source])))
            return done
        top, other = source.split("/")[0], rng.choice("abde")
        if what == "folder" and top != source:
            if (self.root / other).exists():
                shutil.rmtree(self.root / top)
                return [Edit(n, old, None) for n, old in files.items() if n.startswith(f"{top}/")]
            (self.root / top).rename(self.root / other)
            return [Move(top, other)]
        return [Edit(source, files[source], self.edited(source, files[source]))]

    def kill(self):
        send(published_endpoint(self.product.home).worker, signal.SIGKILL)
        self.seen["kill"] += 1

    async def learn(self, step, done):
        """The ledger must list just what happened."""
        listed = {
            change.label.replace("moved folder", "moved"): change.item
            for change in await changes(self.task)
            if change.step == step and (" folder " not in change.label or "moved" in change.label)
        }
        assert set(listed) == {each.label for each in done}
        self.truth |= {listed[each.label]: each for each in done}

    async def step(self, *, killed=False):
        before = self.files()
        async with self.task.step("work") as number:
            done = self.act()
            if killed:
                self.kill()
        self.displaced |= set(before.values())
        await self.learn(number, done)

    async def parallel(self):
        files = {name: lines for name, lines in self.files().items() if len(lines) > 2}
        if not files:
            return
        name = self.rng.choice(sorted(files))
        lines, swaps = (
            files[name],
            dict(zip(self.rng.sample(files[name], 3), self.fresh(3), strict=True)),
        )
        ended = await asyncio.gather(*(self.task.edit(name, *swap) for swap in swaps.items()))
        assert self.files()[name] == tuple(swaps.get(line, line) for line in lines)
        for result, (old, new) in zip(ended, swaps.items(), strict=True):
            await self.learn(result.step, [Edit(name, (old,), (new,))])
        self.displaced.add(lines)
        self.seen["parallel"] += 1

    async def keep(self):
        applied = [c.item for c in await changes(self.task) if c.state == "applied"]
        if applied:
            await self.task.keep(item := self.rng.choice(applied))
            self.kept.add(item)

    async def undo(self, *, killed=False):
        rng = self.rng
        standing = [c.item for c in await changes(self.task) if c.state != "undone"]
        if not standing:
            return
        how = rng.choices(["some", "recent", "all", "force"], [4, 4, 1, 2])[0]
        pool = standing[-8:] if how == "recent" else standing
        items = rng.sample(pool, 1 if how == "force" else rng.randint(1, min(6, len(pool))))
        before = self.files()
        if how == "all":
            rollback = await self.task.rollback("all")
        else:
            rollback = await self.task.rollback(items=items, force=items if how == "force" else ())
        plan = rollback and await rollback.state()
        assert self.files() == before
        if not (plan and plan.plan):
            return
        if how == "all":
            assert self.kept.isdisjoint(item.item for item in plan.items if item.selected)
        if rng.random() < 0.15:
            self.act()
            before = self.files()
        handle = self.task._session.temporal.get_workflow_handle(rollback.id)
        await handle.signal("confirm", {"plan": plan.plan, "by": "sam"})
        if killed:
            await asyncio.sleep(rng.random() * 0.2)
            self.kill()
        report = await rollback.wait()
        assert report.phase == "done", report.detail
        self.displaced |= set(before.values())
        await self.judge(report, before)

    async def judge(self, report, before):
        now, expected, chosen = self.files(), dict(before), [i for i in report.items if i.selected]
        self.seen.update(item.result for item in chosen)
        self.kept -= {item.item for item in chosen if item.result == "ok"}
        redo = [c for c in await changes(self.task) if c.step == report.step]
        where = [(i.item, i.label, i.result, i.detail, self.truth.get(i.item)) for i in chosen]
        exact = True
        for item in chosen:
            if item.result == "in_doubt" or (item.result == "ok" and item.item not in self.truth):
                exact &= " folder " in item.label and "moved" not in item.label
            elif item.result == "ok":
                exact &= self.play_back(item, expected, now, redo)
        for name, lines in now.items():
            assert len(set(lines)) == len(lines), (name, where)
        if exact:
            assert {n: set(v) for n, v in now.items()} == {
                n: set(v) for n, v in expected.items()
            }, where
            self.seen["judged"] += 1
            for name in now.keys() & before.keys():
                stayed = set(now[name]) & set(before[name])
                assert [*filter(stayed.__contains__, now[name])] == [
                    *filter(stayed.__contains__, before[name])
                ], where

    def play_back(self, item, files, now, redo):
        """Take an item out of the model. False where force leaves the model no one answer."""
        done = self.truth[item.item]
        if isinstance(done, Move):
            if item.forced:
                return False
            there = any(f"{name}/".startswith(f"{done.path}/") for name in files)
            if there and item.detail != "already back":
                back = moved(files, done.path, done.source)
                assert len(back) == len(files), "it was moved over something"
                files.clear()
                files.update(back)
                self.seen["moved back"] += 1
            undid = Move(done.path, done.source)
        else:
            found = files.pop(done.path, None)
            # As sets, since the model does not know the order of lines after a merge.
            if item.forced and set(now.get(done.path, ())) == set(done.old or ()):
                result = done.old
            elif item.forced and len(done.old or ()) == 1:
                return False
            elif done.old is None or done.new is None:
                assert found is None or set(found) in map(set, filter(None, done[1:])), item
                result = done.old
            else:
                added, removed = set(done.new) - set(done.old), set(done.old) - set(done.new)
                result = tuple((set(found) - added) | removed)
                self.seen["merged"] += set(found) != set(done.new)
            files.update({done.path: result} if result is not None else {})
            undid = Edit(done.path, found, result)
        for change in redo:
            if change.undoes == item.item and change.label.replace(" folder", "") == undid.label:
                self.truth[change.item] = undid
        return True

    async def check_copies(self):
        """What is no longer on disk is named by a change's record, and the store has it whole."""
        store = Store(self.product.home)
        records = [store.changes.finding(self.task.id, c.item) for c in await changes(self.task)]
        named = json.dumps([record.data for record in records])
        for lines in self.displaced - set(self.files().values()):
            content = "".join(lines).encode()
            ref = f"sha256:{hashlib.sha256(content).hexdigest()}"
            assert ref in named and store.blobs.get(ref) == content, lines
        self.displaced.clear()


def runs():
    if given := os.environ.get("MODEL_SEEDS"):
        low, high = map(int, given.split("-"))
        return [(seed, 120, 2) for seed in range(low, high + 1)]
    return [(1, 120, 2)]


@pytest.mark.timeout(900)
@pytest.mark.parametrize(("seed", "turns", "kills"), runs())
async def test_nothing_is_lost_and_every_ok_is_true(
    own_backout, use_environment, seed, turns, kills
):
    use_environment(own_backout.env)
    async with connect(own_backout.home) as client:
        world = World(own_backout, await client.start(own_backout.workspace), seed)
        for name in ("f0", "f1", "a/f0", "a/c/f1", "b/f2"):
            world.write(name, world.fresh(30))
        fatal = world.rng.sample(range(10, turns), kills)
        for turn in range(turns):
            what = world.rng.choices(
                ["step", "person", "parallel", "keep", "undo"], [8, 3, 1, 1, 5]
            )
            if turn in fatal:
                await (world.step if fatal.index(turn) % 2 else world.undo)(killed=True)
            elif what == ["person"]:
                world.act()
            else:
                await getattr(world, what[0])()
            await world.check_copies()
    print(dict(world.seen))
    assert world.seen["ok"] and world.seen["judged"] > turns / 20
