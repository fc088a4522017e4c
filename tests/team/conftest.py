import tempfile
from pathlib import Path

import pytest

from tests.support import homes
from tests.support.team import temporal_cluster


@pytest.fixture(scope="package")
def cluster(proxy):
    with (
        tempfile.TemporaryDirectory(prefix="backout-cluster-") as folder,
        temporal_cluster(Path(folder), proxy, "guarded") as started,
    ):
        yield started


@pytest.fixture
def machine(proxy):
    """Each call gives another machine's home and workspace."""
    made = []
    with tempfile.TemporaryDirectory(prefix="backout-") as folder:

        def make(settings=None):
            own = Path(tempfile.mkdtemp(dir=folder))
            made.append(product := homes.product(own, own / "home", proxy))
            if settings:
                product.home.mkdir(mode=0o700)
                (product.home / "settings.toml").write_text(settings)
            return product

        yield make
        for product in made:
            if (product.home / "worker.log").exists():
                product("down")
