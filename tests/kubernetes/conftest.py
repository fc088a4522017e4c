import pytest

from tests.kubernetes.bench import Bench
from tests.support.kubernetes import shared_plane


@pytest.fixture
def kube(request, tmp_path, env):
    return Bench(shared_plane(request.config), tmp_path, env)
