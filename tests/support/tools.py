"""Installs the real programs that the tests drive.

Each file in tests/toolsets names one set: `conda` (conda-forge), `pip`, `npm` or `apt` packages.
Run this module to install those that it is given, or `--all`, or else the quick suite's.
"""

import asyncio
import hashlib
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

TOOLSETS = Path(__file__).parents[1] / "toolsets"
CACHE = Path(os.environ.get("BACKOUT_TEST_TOOLS") or Path.home() / ".cache" / "backout-tests")
QUICK = ["temporal"]
in_quick_test = False


def need(name):
    """The toolset's prefix; its programs are in `bin`. Skips if it is absent, or fails in CI."""
    assert name in QUICK or not in_quick_test, f"a test that needs {name} must be marked slow"
    prefix = _prefix(name)
    if not (prefix / ".installed").exists():
        reason = f"{name} is not installed: run python -m tests.support.tools {name}"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return prefix


def _spec(name):
    return tomllib.loads((TOOLSETS / f"{name}.toml").read_text())


def _prefix(name):
    packages = sorted(_spec(name).items())
    return CACHE / f"{name}-{hashlib.sha256(repr(packages).encode()).hexdigest()[:8]}"


async def _conda(specs, prefix):
    import rattler

    present = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=present)
    await rattler.install(records, prefix, show_progress=False)


def _apt(packages):
    if subprocess.run(["dpkg", "-s", *packages], capture_output=True).returncode:
        env = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
        subprocess.run(["apt-get", "-qq", "update"], check=True, env=env)
        command = ["apt-get", "-qq", "install", "-y", "--no-install-recommends", *packages]
        subprocess.run(command, check=True, env=env, stdout=subprocess.DEVNULL)


def install(name):
    spec, prefix = _spec(name), _prefix(name)
    if "apt" in spec:
        if os.geteuid() != 0 or not shutil.which("apt-get"):
            print(f"{name} needs root and apt-get; its tests will be skipped")
            return
        _apt(spec["apt"])
    if (prefix / ".installed").exists():
        return
    print(f"installing {name}", flush=True)
    shutil.rmtree(prefix, ignore_errors=True)
    prefix.mkdir(parents=True)
    if "conda" in spec:
        asyncio.run(_conda(spec["conda"], prefix))
    if "pip" in spec:
        subprocess.run([sys.executable, "-m", "venv", prefix], check=True)
        subprocess.run([prefix / "bin/pip", "install", "-q", *spec["pip"]], check=True)
    if "npm" in spec:
        # A set that names its own Node is installed with that one.
        env = {**os.environ, "PATH": f"{prefix}/bin:{os.environ['PATH']}"}
        command = ["npm", "install", "-g", "--prefix", prefix, *spec["npm"]]
        subprocess.run(command, check=True, env=env)
    (prefix / ".installed").touch()


if __name__ == "__main__":
    every = sorted(path.stem for path in TOOLSETS.glob("*.toml"))
    for toolset in every if sys.argv[1:] == ["--all"] else sys.argv[1:] or QUICK:
        install(toolset)
    # The installer's native threads can crash an ordinary interpreter shutdown.
    sys.stdout.flush()
    os._exit(0)
