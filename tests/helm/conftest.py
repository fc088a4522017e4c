import pytest

from tests.helm.chart import write_chart
from tests.kubernetes.bench import Bench
from tests.support.kubernetes import shared_plane
from tests.support.tools import need


@pytest.fixture(params=["helm4", pytest.param("helm3", marks=pytest.mark.slow)])
def kube(request, tmp_path, env):
    """With the chart `./shop` in its folder."""
    write_chart(tmp_path / "shop")
    return Bench(shared_plane(request.config), tmp_path, env, need(request.param))


@pytest.fixture
def product(backout, kube):
    return backout.using(*kube.prefixes, KUBECACHEDIR=kube.env["KUBECACHEDIR"])
