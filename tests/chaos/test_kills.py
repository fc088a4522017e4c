"""`kill -9` of the caller, the worker and the server, at random points of steps and rollbacks."""

import asyncio
import random
import signal
import time
from collections import Counter
from contextlib import ExitStack, suppress

import pytest
from temporalio.service import RPCError

from backout import BackoutError, connect
from backout.client.processes import send
from backout.client.session import published_endpoint
from tests.support.homes import own_home
from tests.support.product import BACKOUT
from tests.support.trees import plan, tree

FILES = 60
BIG = "new\n" * 100_000


async def patiently(attempt):
    """What a person does while the server is coming back: try again."""
    deadline = time.monotonic() + 120
    while True:
        try:
            return await attempt()
        except (RPCError, BackoutError):
            assert time.monotonic() < deadline
            await asyncio.sleep(0.3)


class Lane:
    """One home, killed again and again. The seed fixes the victims and the moments."""

    def __init__(self, product, client, seed):
        self.product, self.client, self.rng = product, client, random.Random(seed)
        self.effects = product.workspace / "effects"
        self.effects.touch()
        self.rounds, self.took, self.kills = 0, {}, Counter()

    async def round(self, work, victim):
        self.rounds += 1
        self.folder = self.product.workspace / str(self.rounds)
        self.folder.mkdir()
        for number in range(FILES):
            (self.folder / f"f{number}").write_text("old\n")
        self.before, self.work, self.victim = tree(self.folder), work, victim
        task = await getattr(self, work)()
        await self.check(task)

    async def run(self):
        task = await self.client.start(self.folder)
        await self.strike(
            await self.spawn("run", "--task", task.id, "--", "sh", "-c", self.script("a"))
        )
        return task

    async def submit(self):
        steps = [
            {"write": {"path": "f1", "content": BIG}},
            {"shell": self.script("a")},
            {"remove": {"path": "f2"}},
            {"shell": self.script("b")},
            {"write": {"path": "deep/er/file", "content": BIG}},
        ]
        task = await self.client.submit({"workspace": str(self.folder), "steps": steps})
        await self.strike(asyncio.ensure_future(patiently(task.wait)))
        return task

    async def rollback(self):
        task = await self.client.start(self.folder)
        await task.shell("sed -i s/old/new/ f*; mkdir d; touch d/{1..40}")
        await task.shell("rm f1*; echo newer > f2")
        rollback, state = await plan(task)
        handle = self.client._session.temporal.get_workflow_handle(rollback.id)
        await handle.signal("confirm", {"plan": state.plan, "by": "sam"})
        waiting = asyncio.ensure_future(patiently(rollback.wait))
        await self.strike(waiting)
        report = waiting.result()
        assert (report.phase, report.counts) == ("done", {"ok": state.selected}), report.detail
        assert tree(self.folder) == self.before
        return task

    def script(self, name):
        token = f"{self.rounds}{name}"
        return f"echo {token} >> {self.effects}; touch {name}1; sleep 0.05; touch {name}2; rm -f f3"

    async def spawn(self, *arguments):
        quiet = {"stdout": asyncio.subprocess.DEVNULL, "stderr": asyncio.subprocess.DEVNULL}
        self.caller = await asyncio.create_subprocess_exec(
            BACKOUT, *arguments, cwd=self.folder, env=self.product.env, **quiet
        )
        return asyncio.ensure_future(self.caller.wait())

    async def strike(self, running):
        """Kill at a random point of the time that the same work took undisturbed."""
        began = time.monotonic()
        if self.victim:
            await asyncio.wait([running], timeout=self.rng.random() * self.took[self.work])
        if running.done():
            self.took[self.work] = time.monotonic() - began
        elif self.victim:
            self.kills[self.victim, self.work] += 1
            if self.victim == "caller":
                with suppress(ProcessLookupError):
                    self.caller.kill()
            else:
                send(getattr(published_endpoint(self.product.home), self.victim), signal.SIGKILL)
        await running
        self.took.setdefault(self.work, time.monotonic() - began)

    async def check(self, task):
        # The next command. It also makes a step that is still on its way arrive first.
        await patiently(lambda: self.client._session.ask("status"))
        while (ledger := await patiently(task.ledger)).unended:
            await asyncio.sleep(0.1)
        now = tree(self.folder)
        where = f"round {self.rounds}, {self.victim} killed in {self.work}: {ledger}"

        assert max(Counter(self.effects.read_text().split()).values(), default=1) == 1, where
        differing = {name for name in now | self.before if now.get(name) != self.before.get(name)}
        applied = [c for c in ledger.changes() if c.state == "applied" and not c.undoes]
        assert {c.id.removeprefix(f"file:{self.folder}/") for c in applied} == differing, where
        whole = {None, b"", b"old\n", BIG.encode()}
        assert {content for _, content in now.values()} <= whole, where
        if applied and self.rng.random() < 0.3:
            rollback, state = await plan(task)
            await rollback.confirm(state.plan, "sam")
            await rollback.wait()
            assert tree(self.folder) == self.before, where


CASES = [
    ("run", "caller"),
    ("run", "worker"),
    ("submit", "worker"),
    ("rollback", "worker"),
    ("run", "caller"),
    ("run", "server"),
    ("submit", "server"),
    ("rollback", "server"),
]


@pytest.mark.timeout(1800)
@pytest.mark.parametrize(("lanes", "kills"), [(2, 4), pytest.param(5, 40, marks=pytest.mark.slow)])
async def test_nothing_is_lost_repeated_or_half_written(proxy, use_environment, lanes, kills):
    async def drive(product, seed):
        async with connect(product.home) as client:
            lane = Lane(product, client, seed)
            for work in ("run", "submit", "rollback"):
                await lane.round(work, None)
            while (done := lane.kills.total()) < kills:
                await lane.round(*CASES[(done + seed * kills) % len(CASES)])
            return lane.kills

    with ExitStack() as homes:
        products = [homes.enter_context(own_home(proxy)) for _ in range(lanes)]
        use_environment(products[0].env)
        async with asyncio.TaskGroup() as group:
            driven = [group.create_task(drive(each, seed)) for seed, each in enumerate(products)]
    total = sum((each.result() for each in driven), Counter())
    print(f"kills: {dict(total)}")
    assert (total.total(), set(total)) == (lanes * kills, {case[::-1] for case in CASES})
