"""After an undo, a build tool must neither trust old output nor miss a restored source."""

import os
import subprocess

from tests.support.trees import plan, undo

THEN = 1_600_000_000


async def test_output_comes_back_as_old_as_it_was_and_sources_as_new(task, here):
    def git(*words):
        return subprocess.check_output(["git", *words], cwd=here, text=True)

    outputs, sources = ("a.o", "dist/app.js"), ("a.c", "local.mk", "config.h", ".env")
    (here / "dist").mkdir()
    (here / ".gitignore").write_text("*.o\nlocal.mk\nconfig.h\n.env\n")
    for name in (*outputs, *sources):
        (here / name).write_text("old")
        os.utime(here / name, (THEN, THEN))
    git("init", "-q")
    await task.shell(f"printf new | tee {' '.join((*outputs, *sources))}")
    built = (here / "a.o").stat().st_mtime_ns
    git("add", "dist")

    report = await undo(task, "1")
    assert {(here / name).read_text() for name in (*outputs, *sources)} == {"old"}
    assert {(here / name).stat().st_mtime for name in outputs} == {THEN}
    assert all((here / name).stat().st_mtime_ns > built for name in sources)
    assert git("diff", "--name-only") == "dist/app.js\n"

    await undo(task, str(report.step))
    assert ((here / "a.o").read_text(), (here / "a.o").stat().st_mtime_ns) == ("new", built)
    await undo(task, "1")
    await task.shell("printf new > a.o")
    await undo(task, "5")
    assert (here / "a.o").read_text() == "old"


async def test_the_plan_says_that_a_cache_goes_with_its_folder(task, here):
    await task.shell("mkdir pkg")
    (here / "pkg/__pycache__").mkdir()
    _, state = await plan(task, "1")
    assert state.items[0].forecast == ("__pycache__ goes with it, and no copy of a cache is kept",)
