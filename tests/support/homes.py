"""Homes for tests."""

import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.isolation import clean_env
from tests.support.product import Backout
from tests.support.tools import need


def product(folder, home, proxy):
    workspace = folder / "workspace"
    workspace.mkdir(exist_ok=True)
    env = {**clean_env(folder, proxy, need("temporal")), "BACKOUT_HOME": str(home)}
    # Or each home would keep a copy of Temporal of its own.
    env["XDG_CACHE_HOME"] = str(need("temporal") / "cache")
    return Backout(env, workspace.resolve())


@contextmanager
def own_home(proxy):
    """A new workspace in a home of its own, not yet started, and stopped afterwards."""
    folder = Path(tempfile.mkdtemp(prefix="backout-"))
    owner = product(folder, folder / "home", proxy)
    try:
        yield owner
    finally:
        owner("down")
        shutil.rmtree(folder, ignore_errors=True)
