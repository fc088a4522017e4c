import pytest

from tests.support.aws import moto_server
from tests.support.isolation import clean_env


@pytest.fixture(scope="module")
def moto(tmp_path_factory, proxy):
    with moto_server(clean_env(tmp_path_factory.mktemp("moto"), proxy)) as server:
        yield server
