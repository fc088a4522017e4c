import pytest

import tests.aws.cases  # noqa: F401  They add to the world's fixtures.
from tests.aws.world import World
from tests.support.aws import moto_server
from tests.support.isolation import clean_env


@pytest.fixture(scope="session")
def moto(tmp_path_factory, proxy):
    with moto_server(clean_env(tmp_path_factory.mktemp("moto"), proxy)) as server:
        yield server


@pytest.fixture
def world(moto, env, tmp_path):
    """An empty account, and a store to record into."""
    moto.reset()
    moto.behave()
    return World(moto, {**env, **moto.env}, tmp_path)
