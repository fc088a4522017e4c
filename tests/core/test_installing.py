"""Installed outside the checkout, the demo runs."""

import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.slow


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_from_an_installed_copy(own_backout, tmp_path, source):
    def run(*command):
        env = {**own_backout.env, "TMPDIR": str(tmp_path)}
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    copy, venv = tmp_path / "copy", tmp_path / "venv"
    shutil.copytree(ROOT / "src", copy / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, copy)
    if source == "wheel":
        run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, copy)
        (wanted,) = tmp_path.glob("*.whl")
    else:
        run("sh", "-ec", "cd copy; git init -q; git add .; git commit -qm release")
        wanted = f"git+file://{copy}"

    # There is no index on loopback, so the dependencies are borrowed. Backout itself is not.
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    (packages,) = venv.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    pip = (
        venv / "bin/python",
        "-m",
        "pip",
        "install",
        "--no-index",
        "--no-deps",
        "--no-build-isolation",
    )
    run(*pip, "--ignore-installed", wanted)
    shutil.rmtree(copy)
    assert str(venv) in run(venv / "bin/python", "-c", "import backout; print(backout.__file__)")

    run(venv / "bin/backout", "demo")
    (folder,) = tmp_path.glob("backout-demo-*")
    assert (folder / "prices.csv").read_text() == "tea,4.50\ncake,3.20\n"
