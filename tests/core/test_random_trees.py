"""Over random trees and operations, undoing everything restores the tree, and so does redo."""

import os
import random
import shutil

import pytest

from tests.support.trees import tree, undo

NAMES = ["a", "b", "c d", "é", "-x", os.fsdecode(b"\xff")]


def remove(path):
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def mutate(root, rng):
    everything = [root / name for name in sorted(tree(root))]
    real = [path for path in everything if not path.is_symlink()]
    files = [path for path in real if path.is_file()]
    fresh = rng.choice([root, *(path for path in real if path.is_dir())]) / rng.choice(NAMES)
    operation = rng.choice(
        ["write", "write", "folder", "folder", "link", "edit", "mode", "remove", "move"]
    )
    if operation in ("write", "folder", "link"):
        remove(fresh)
    if operation == "write":
        fresh.write_bytes(rng.choice([b"", b"a\r\nb", rng.randbytes(40), b"line\n" * 9]))
    elif operation == "folder":
        fresh.mkdir()
    elif operation == "link":
        fresh.symlink_to(rng.choice([*NAMES, ".", "nowhere"]))
    elif operation == "edit" and files:
        path = rng.choice(files)
        times = path.stat()
        path.write_bytes(rng.randbytes(times.st_size))
        os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    elif operation == "mode" and real:
        rng.choice(real).chmod(rng.choice([0o700, 0o755, 0o775]))
    elif operation == "remove" and everything:
        remove(rng.choice(everything))
    elif operation == "move" and everything:
        path = rng.choice(everything)
        if not os.path.lexists(fresh) and not fresh.is_relative_to(path):
            path.rename(fresh)


@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 8))]
)
async def test_undo_and_redo_restore_the_tree_exactly(task, here, seed):
    rng = random.Random(seed)
    for _ in range(25):
        mutate(here, rng)
    before = tree(here)
    for number in range(8):
        async with task.step(f"step {number}"):
            for _ in range(rng.randint(1, 6)):
                mutate(here, rng)
    after = tree(here)
    assert after != before

    report = await undo(task)
    assert (set(report.counts), tree(here)) == ({"ok"}, before)
    assert await task.rollback("all") is None
    await undo(task, str(report.step))
    assert tree(here) == after
    await undo(task)
    assert tree(here) == before
