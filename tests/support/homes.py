"""Homes for tests."""

import shutil
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support.isolation import clean_env
from tests.support.product import Backout
from tests.support.tools import need


def product(folder, home, proxy):
    workspace = folder / "workspace"
    workspace.mkdir(exist_ok=True)
    env = {**clean_env(folder, proxy, need("temporal")), "BACKOUT_HOME": str(home)}
    return Backout({**env, "XDG_CACHE_HOME": _cache()}, workspace.resolve())


def _cache():
    """In it the tests' Temporal is the one that Backout fetched, so no home keeps a copy of it."""
    prefix = need("temporal")
    cache = prefix.with_name(f"cache-of-{prefix.name}")
    (cache / "backout").mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        (cache / "backout/temporal").symlink_to(prefix)
    return str(cache)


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
