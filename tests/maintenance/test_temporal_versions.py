"""A newer `temporal` is simulated: the real one, whose new files have a table more."""

import os
import shutil
import sys
from contextlib import suppress

import pytest

from tests.maintenance.test_doctor import problems
from tests.support.homes import quick_temporal
from tests.support.isolation import eventually
from tests.support.tools import need

pytestmark = pytest.mark.slow

NEWER = """#!{python}
import os, sqlite3, subprocess, sys

arguments = sys.argv[1:]
if arguments == ["--version"]:
    print("temporal version 99.0.0")
    sys.exit()
file = arguments[arguments.index("--db-filename") + 1]
if os.path.exists(file):
    open({misused!r}, "w").close()
    os.execv({real!r}, ["temporal", *arguments])
server = subprocess.Popen([{real!r}, *arguments], stdout=subprocess.PIPE, text=True)
for line in server.stdout:
    sqlite3.connect(file, timeout=60).execute("CREATE TABLE IF NOT EXISTS tasks_v99 (id)")
    print(line, end="", flush=True)
"""


@pytest.fixture
def newer(tmp_path):
    """Its prefix. No test may let it open a file that it did not make."""
    (program := tmp_path / "newer/bin/temporal").parent.mkdir(parents=True)
    misused, real = tmp_path / "misused", need("temporal") / "bin/temporal"
    program.write_text(NEWER.format(python=sys.executable, real=str(real), misused=str(misused)))
    program.chmod(0o755)
    yield tmp_path / "newer"
    assert not misused.exists()


def without_temporal(product):
    return product.using(PATH="/usr/bin:/bin", XDG_CACHE_HOME=str(product.home.parent / "cache"))


def test_a_home_keeps_to_its_temporal_when_a_newer_comes_first(stopped, newer):
    product = stopped.using(newer)
    assert f"it will be {quick_temporal()}" in product("doctor").stdout
    assert product.json("log", "--task", "old")["state"] == "finished"


def test_a_home_of_the_first_release_finds_the_one_that_fits(stopped, newer, tmp_path):
    (stopped.home / "temporal.json").unlink()
    alone = without_temporal(stopped).using(newer)

    assert "made by another version" in problems(alone)["server"]
    assert "anywhere on PATH" in alone("run", "--", "true", expect=125).stderr

    stopped.using(newer).sh("true")
    stopped("down")
    alone.sh("true")


def overwritten(program, source):
    """Linux refuses while it runs, as it may for a moment to tell the worker its version."""
    with suppress(OSError):
        return shutil.copyfile(source, program)


def test_it_outlives_an_upgrade_in_place_and_a_removal(own_backout, newer, tmp_path):
    (program := tmp_path / "own/bin/temporal").parent.mkdir(parents=True)
    shutil.copy(need("temporal") / "bin/temporal", program)
    product = without_temporal(own_backout).using(tmp_path / "own")
    product.sh("touch a")
    product("down")

    eventually(lambda: overwritten(program, newer / "bin/temporal"))
    product.sh("touch b")
    program.unlink()
    crashed = product.json("status")["pids"]["server"]
    product.kill("server")
    eventually(lambda: product.json("status")["pids"]["server"] not in (None, crashed))
    product("down")

    product.rollback("all")
    assert os.listdir(product.workspace) == []


def test_moving_the_history_away_as_advised_lets_the_newer_one_work(own_backout, newer, tmp_path):
    own_backout.sh("touch a")
    own_backout("finish")
    earlier = own_backout.json("log")["task"]
    own_backout("down")
    (own_backout.home / "temporal.json").unlink()
    product = without_temporal(own_backout).using(newer)
    assert "move temporal.db, with its -wal and -shm files" in problems(product)["server"]

    for path in product.home.glob("temporal.db*"):
        shutil.move(path, tmp_path)
    product.sh("touch b")

    assert problems(product, expect=0) == {}
    product.rollback("all", "--task", earlier)
    assert os.listdir(product.workspace) == ["b"]
