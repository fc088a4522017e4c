import gc
import os

import pytest

from backout import connect
from tests.support import tools
from tests.support.homes import own_home, product
from tests.support.isolation import GO_TUNING, RefusingProxy, clean_env

OTHER_SYSTEMS = {
    *("moto", "kube", "plane", "project", "either", "engine", "gcloud", "az", "cluster"),
    "postgres_server",
}
"""The fixtures that make a test slow, without its saying so."""
LONGEST = "tests/terraform/test_aws_provider.py"
"""It goes first, or one core would idle while it ends."""


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if OTHER_SYSTEMS.intersection(item.fixturenames):
            item.add_marker("slow")
    items.sort(key=lambda item: not item.nodeid.startswith(LONGEST))


def pytest_collection_finish():
    """Every full search for cycles would go through all the modules and tests again."""
    gc.freeze()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    tools.in_quick_test = item.get_closest_marker("slow") is None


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
    return clean_env(tmp_path, proxy) | GO_TUNING


@pytest.fixture(scope="session")
def shared_home(proxy):
    with own_home(proxy) as owner:
        owner("up")
        yield owner.home


@pytest.fixture
def backout(tmp_path, shared_home, proxy):
    """A new workspace in a home that tests share. A test's settings end with the test."""
    yield product(tmp_path, shared_home, proxy)
    (shared_home / "settings.toml").unlink(missing_ok=True)


@pytest.fixture
def own_backout(proxy):
    """A new workspace in a home of its own, not yet started."""
    with own_home(proxy) as owner:
        yield owner


@pytest.fixture
def use_environment(monkeypatch):
    """Replaces this process's environment until the test ends."""

    def use(env):
        for name in set(os.environ) - {"CI", "PYTEST_CURRENT_TEST", "BACKOUT_TEST_TOOLS"}:
            monkeypatch.delenv(name)
        for name, value in env.items():
            monkeypatch.setenv(name, value)

    return use


@pytest.fixture
def in_process(backout, use_environment, monkeypatch):
    """Gives this process the `backout` fixture's environment and workspace."""
    use_environment(backout.env)
    monkeypatch.chdir(backout.workspace)
    return backout


@pytest.fixture
async def client(in_process):
    """The Python API, connected to the `backout` fixture's home."""
    async with connect() as connected:
        yield connected
