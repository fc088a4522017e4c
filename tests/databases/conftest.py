import pytest

from tests.support.postgres import server


@pytest.fixture(scope="session")
def postgres_server():
    with server(scram_iterations=1) as started:
        yield started


@pytest.fixture
def postgres(postgres_server):
    """A new database, owned by a role that is no superuser. It makes a test slow."""
    with postgres_server.database() as database:
        yield database
