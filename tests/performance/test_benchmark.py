"""The benchmark still runs. Nothing here depends on how fast."""

import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from benchmarks import report
from benchmarks.measure import Row
from tests.support.tools import CACHE, need

ROOT = Path(__file__).parents[2]


def _benchmark(env, *arguments):
    command = [sys.executable, "-m", "benchmarks", *arguments]
    env = {**env, "BACKOUT_TEST_TOOLS": str(CACHE)}
    return subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the benchmark reads /proc")
def test_it_prints_every_row_and_rewrites_only_the_figures(env, tmp_path):
    for toolset in ("temporal", "kubernetes", "version-control"):
        need(toolset)
    page, original = tmp_path / "page.md", (ROOT / "docs/reference/performance.md").read_text()
    page.write_text(original)

    done = _benchmark(env, "--tiny", "--docs", page)

    assert done.returncode == 0, done.stderr
    works = ("`backout run`", "A hooked", "A `write`", "First capture", "A read", "Undo", "Step")
    for work in (
        *works,
        "`backout log`",
        "Store growth",
        "Worker's peak",
        "Its growth",
        "Added",
        "jsonschema",
        "Completion",
        "`backout undo`",
    ):
        assert f"\n| {work}" in done.stdout
    before, _, rest = page.read_text().partition(done.stdout)
    assert original.startswith(before.rpartition("Measured on")[0])
    assert rest.startswith("<!-- end of figures -->") and original.endswith(rest)
    assert (
        "Undo of 3 one-file steps" in ElementTree.parse(tmp_path / "page.svg").getroot().itertext()
    )


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the benchmark reads /proc")
def test_the_terraform_row_counts_plans(env):
    need("terraform")
    done = _benchmark(env, "--tiny", "terraform")
    assert "| Plans that it made | 3 plans |" in done.stdout, done.stderr


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the benchmark reads /proc")
def test_the_database_rows_see_what_they_time(env):
    need("postgres")
    done = _benchmark(env, "--tiny", "postgres", "sqlite")
    assert done.stdout.count("| A step that deletes every row |") == 2, done.stderr


def test_a_row_compares_medians_and_says_when_it_misses():
    ours, theirs = [float(n) for n in range(1, 42)], [10.0, 10.0, 900.0]
    assert report.line(Row("work", ours, "git", theirs, 2.0)) == (
        "| work | 21.0 ms (39.0) | git | 10.0 ms (900.0) | 41 | 2.10x | ≤ 2x: **missed** |"
    )
    assert report.line(Row("memory", [180.0], limit=250, unit="MB")).endswith("≤ 250 MB: met |")


def test_a_partial_run_does_not_go_into_the_docs(env):
    done = _benchmark(env, "--quick", "--docs")
    assert done.returncode == 2
    assert "a whole run at full size" in done.stderr
