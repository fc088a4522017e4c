import pytest


@pytest.fixture
def here(in_process):
    """The workspace."""
    return in_process.workspace


@pytest.fixture
async def task(client, here):
    return await client.start(here)


@pytest.fixture
def repository(in_process):
    """The workspace as a git repository on `main`, with a branch `other`. Returns a shell in it."""
    in_process.outside(
        """git init -q -b main; seq 50 > a.txt; echo same > same.txt; git add .; git commit -qm one
        git checkout -qb other; echo other > a.txt; mkdir new; echo n > new/n.txt
        git add .; git commit -qm two; git checkout -q main"""
    )
    return in_process.outside
