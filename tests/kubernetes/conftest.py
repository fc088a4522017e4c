import pytest

from tests.kubernetes.bench import Bench
from tests.support.kubernetes import shared_plane


@pytest.fixture
def kube(request, tmp_path, env):
    return Bench(shared_plane(request.config), tmp_path, env)


@pytest.fixture
def product(backout, kube):
    return backout.using(kube.plane.prefix, KUBECACHEDIR=kube.env["KUBECACHEDIR"])
