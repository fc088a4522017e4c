import itertools
import tempfile
from pathlib import Path

import pytest

from tests.support.team import new_home, temporal_cluster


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
    numbers, made = itertools.count(), []
    with tempfile.TemporaryDirectory(prefix="backout-") as folder:

        def make(settings=None):
            made.append(product := new_home(Path(folder) / str(next(numbers)), proxy))
            if settings:
                product.home.mkdir(mode=0o700)
                (product.home / "settings.toml").write_text(settings)
            return product

        yield make
        for product in made:
            if (product.home / "worker.log").exists():
                product("down")
