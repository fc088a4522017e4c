"""Homes for tests."""

import shutil
import tempfile
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import psutil

from backout.local.launch import locked
from tests.support.isolation import GO_TUNING, clean_env
from tests.support.product import Backout
from tests.support.tools import need


def product(folder, home, proxy):
    workspace = folder / "workspace"
    workspace.mkdir(exist_ok=True)
    env = {**clean_env(folder, proxy, quick_temporal()), **GO_TUNING, "BACKOUT_HOME": str(home)}
    return Backout({**env, "XDG_CACHE_HOME": str(_cache())}, workspace.resolve())


def _cache():
    prefix = need("temporal")
    return prefix.with_name(f"quick-{prefix.name}")


@cache
def quick_temporal():
    """A prefix whose `temporal` starts the real one through the system's loader.

    Each new server hashes /proc/self/exe, which is most of what it costs in a short test. That is
    then the loader, and not 600 MB. The prefix is where Backout fetches to, so no home copies it.
    """
    prefix, real = _cache() / "backout/temporal", need("temporal") / "bin/temporal"
    loaded = (each.path for each in psutil.Process().memory_maps())
    loader = next((path for path in loaded if "/ld-linux" in path), "")
    script, text = prefix / "bin/temporal", f'#!/bin/sh\nexec {loader} "{real}" "$@"\n'
    script.parent.mkdir(parents=True, exist_ok=True)
    with locked(str(prefix / "lock")):
        if not script.exists() or script.read_text() != text:
            script.write_text(text)
            script.chmod(0o755)
    return prefix


@contextmanager
def own_home(proxy):
    """A new workspace in a home of its own, not yet started, and stopped afterwards."""
    folder = Path(tempfile.mkdtemp(prefix="backout-"))
    owner = product(folder, folder / "home", proxy)
    try:
        yield owner
    finally:
        owner.forked("down")
        shutil.rmtree(folder, ignore_errors=True)
