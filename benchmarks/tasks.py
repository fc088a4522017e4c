"""The rows that go through the Python API: single steps, long tasks and undo."""

from functools import partial

from benchmarks import bare
from benchmarks.bench import once
from benchmarks.measure import Row, interleave, timed
from benchmarks.trees import FIRST_LINE


class Writer:
    """A task whose every step rewrites one file."""

    @classmethod
    async def start(cls, bench):
        writer = cls()
        writer.tree, writer.steps = bench.tree(bench.sizes.trees[0]), 0
        writer.task = await (await bench.client()).start(writer.tree.root)
        return writer

    async def step(self, _=None):
        self.steps += 1
        path = self.tree.file(self.steps)
        await self.task.write(path, f"{path.read_text()}# step {self.steps}\n")

    async def reach(self, step):
        while self.steps < step:
            await self.step()


async def write(bench):
    writer, temporal = await Writer.start(bench), await bench.temporal()
    steps = await temporal.start_workflow(bare.Steps.run, id="steps", task_queue=bare.QUEUE)
    ours, theirs = await interleave(
        2 * bench.sizes.rounds, writer.step, lambda _: steps.execute_update(bare.Steps.step)
    )
    baseline = "a bare Update plus no-op activity"
    return [Row("A `write` through the Python API", ours, baseline, theirs, 1.5)]


async def _edits(bench):
    """A task that made one small edit in each file of a tree that no step had captured."""
    tree, home = bench.tree(bench.sizes.undone_steps), await bench.home("api")
    task = await (await bench.client()).start(tree.root)
    store, history = home.store_bytes(), home.history_bytes()
    for number in range(tree.size):
        await task.edit(tree.file(number), FIRST_LINE, "# revision 1")
    return task, tree, home.store_bytes() - store, home.history_bytes() - history


_first_edits = once(_edits)


async def store(bench):
    _, tree, stored, history = await _first_edits(bench)
    files = [sum(tree.file(number).stat().st_size for number in range(tree.size)) / 1e6]
    work, baseline = f"growth over {tree.size:,} small edits", "the bytes of the changed files"
    return [
        Row(f"Store {work}", [stored / 1e6], baseline, files, 2.0, "MB"),
        Row(f"Temporal's database {work}", [history / 1e6], baseline, files, None, "MB"),
    ]


async def _roll_back(task):
    rollback = await task.rollback("all")
    await rollback.confirm((await rollback.state()).plan)
    await rollback.wait()


async def undo(bench):
    temporal, steps, ours, theirs = await bench.temporal(), bench.sizes.undone_steps, [], []
    saga = partial(temporal.execute_workflow, bare.Saga.run, steps, task_queue=bare.QUEUE)
    for number in range(bench.sizes.undos):
        task, tree, *_ = await (_edits if number else _first_edits)(bench)
        ours.append(await timed(partial(_roll_back, task)))
        theirs.append(await timed(partial(saga, id=bench.name("saga"))))
        if not all(tree.file(n).read_text().startswith(FIRST_LINE) for n in range(steps)):
            raise RuntimeError("The rollback did not restore every file")
    baseline = "a saga of one no-op activity per step"
    return [Row(f"Undo of {steps:,} one-file steps", ours, baseline, theirs, 0.15)]


@once
async def _long_and_short(bench):
    """Times the steps that lead up to the last of a long task, and to a hundredth of that."""
    last = bench.sizes.long_task
    early = max(last // 100, 1)
    rounds = min(bench.sizes.rounds, early)
    long, short = await Writer.start(bench), await Writer.start(bench)
    await long.reach(last - rounds)
    await short.reach(early - rounds)
    late_times, early_times = await interleave(rounds, long.step, short.step, warm_up=0)
    row = Row(f"Step {last:,} of a task", late_times, f"step {early:,}", early_times, 1.2)
    return long, short, row


async def step(bench):
    return [(await _long_and_short(bench))[2]]


async def log(bench):
    long, short, _ = await _long_and_short(bench)
    await short.reach(long.steps // 10)
    home = await bench.home("api")
    ours, theirs = await interleave(
        max(bench.sizes.rounds // 6, 1),
        lambda _: home.backout("log", "--task", long.task.id),
        lambda _: home.backout("log", "--task", short.task.id),
        warm_up=1,
    )
    work = f"`backout log` at {long.steps:,} steps"
    return [Row(work, ours, f"at {short.steps:,} steps", theirs, 10.0)]
