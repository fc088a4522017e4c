"""Steps in workspaces that inotify's watches do not cover."""

from contextlib import contextmanager

from backout.compensations.files.events import Watches
from benchmarks import commands
from benchmarks.measure import Row


@contextmanager
def _alone(home, settings=""):
    """In a new worker, so that no other tree has its watches."""
    home.backout("down")
    (path := home.folder / "settings.toml").write_text(f"[files]\n{settings}\n")
    yield
    path.unlink()


async def _row(bench, home, tree, condition, limit):
    ((ours, git),) = await commands.runs_in(bench, [(home, tree)])
    work = f"`backout run` of a one-file change, {tree.size:,} files, {condition}"
    return Row(work, ours, commands.GIT, git, limit)


async def past_the_limit(bench):
    """With the kernel's limits as they are. Where those were raised, the rows say so."""
    home, share, rows = await bench.home("large"), Watches().inotify.limit, []
    for times in (1.05, 2):
        tree = bench.tree(int(times * min(share, 1.25 * bench.sizes.trees[commands.LARGE])))
        tree.checkpoint()
        with _alone(home):
            condition = f"{tree.size / share:.0%} of the inotify watches that Backout takes"
            rows.append(await _row(bench, home, tree, condition, 0.2))
    return rows


async def scanned(bench):
    home, tree, _ = await commands._workspace(bench, commands.LARGE)
    with _alone(home, f"max_watches = {tree.size // 2}"):
        half = await _row(bench, home, tree, "with watches for half of them", None)
    with _alone(home, "max_watches = 0"):
        whole = await _row(bench, home, tree, "with no events", 2.5)
    home, tree, _ = await commands._workspace(bench, commands.MIDDLE)
    with _alone(home, "max_watches = 0"):
        return [half, whole, await _row(bench, home, tree, "with no events", 2.5)]
