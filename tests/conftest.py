import os
import shutil
import tempfile
from pathlib import Path

import pytest

from backout import connect
from tests.support.isolation import RefusingProxy, clean_env
from tests.support.product import Backout
from tests.support.tools import need


@pytest.fixture(scope="session")
def proxy():
    server = RefusingProxy()
    yield server
    server.shutdown()


@pytest.fixture(autouse=True)
def stays_on_loopback(proxy):
    yield
    requests, proxy.requests[:] = list(proxy.requests), []
    assert requests == [], "the test tried to leave loopback"


@pytest.fixture
def env(tmp_path, proxy):
    """An environment built from nothing."""
    return clean_env(tmp_path, proxy)


def _product(folder, home, proxy):
    workspace = folder / "workspace"
    workspace.mkdir(exist_ok=True)
    env = {**clean_env(folder, proxy, need("temporal")), "BACKOUT_HOME": str(home)}
    return Backout(env, workspace.resolve())


def _home(proxy):
    folder = Path(tempfile.mkdtemp(prefix="backout-"))
    owner = _product(folder, folder / "home", proxy)
    yield owner
    owner("down")
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture(scope="session")
def shared_home(proxy):
    for owner in _home(proxy):
        owner("up")
        yield owner.home


@pytest.fixture
def backout(tmp_path, shared_home, proxy):
    """A new workspace in a home that tests share. Do not stop it or change its settings."""
    return _product(tmp_path, shared_home, proxy)


@pytest.fixture
def own_backout(proxy):
    """A new workspace in a home of its own, not yet started."""
    yield from _home(proxy)


@pytest.fixture
def in_process(backout, monkeypatch):
    """Gives this process the `backout` fixture's environment and workspace."""
    for name in set(os.environ) - {"CI", "PYTEST_CURRENT_TEST"}:
        monkeypatch.delenv(name)
    for name, value in backout.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(backout.workspace)
    return backout


@pytest.fixture
async def client(in_process):
    """The Python API, connected to the `backout` fixture's home."""
    async with connect() as connected:
        yield connected
