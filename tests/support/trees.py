"""Reading a tree, and driving a rollback through the Python API."""

import os
import stat
from pathlib import Path

LINES = "".join(f"line {n}\n" for n in range(1, 51))


def edit(path, old, new):
    path.write_text(path.read_text().replace(old, new, 1))


def tree(root: Path):
    """Every path's type, mode and content, read without Backout. `.git` is left out."""
    found = {}
    for folder, folders, files in os.walk(root):
        folders[:] = [name for name in folders if name != ".git"]
        for name in folders + files:
            path = Path(folder, name)
            mode = path.lstat().st_mode
            content = path.read_bytes() if stat.S_ISREG(mode) else None
            content = os.readlink(path) if stat.S_ISLNK(mode) else content
            found[str(path.relative_to(root))] = (stat.filemode(mode), content)
    return found


async def plan(task, *items, filter=None, **ways):
    """A rollback that waits for confirmation: of the items, or of `all` with none."""
    rollback = await task.rollback(filter or (None if items else "all"), items=items, **ways)
    state = await rollback.state()
    assert state.phase == "confirming", state
    return rollback, state


async def confirm(rollback, state):
    await rollback.confirm(state.plan, "sam")
    return await rollback.wait()


async def undo(task, *items, **options):
    return await confirm(*await plan(task, *items, **options))


def results(report):
    return {item.item: item.result for item in report.items if item.selected}


async def changes(task):
    return list((await task.ledger()).changes())
