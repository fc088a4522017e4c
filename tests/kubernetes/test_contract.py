import pytest

from backout.testing import Contract, Scenario
from tests.kubernetes.bench import config_map, deployment


class KubectlScenario(Scenario):
    def __init__(self, kube, thing, command, drift):
        self.kube, self.context = kube, kube.context
        self.thing, self.command, self.by_colleague = thing, command, drift

    def observe(self):
        return self.kube.state(*self.thing)

    def record(self, run):
        return self.kube.record(self.command, run=run)

    def drift(self):
        self.kube.by_hand(self.by_colleague)


SCENARIOS = {
    "kubernetes:create": (
        ("configmap", "new"),
        "kubectl create configmap new --from-literal=a=1",
        "kubectl label configmap new needed=yes",
    ),
    "kubernetes:update": (
        ("deployment", "web"),
        "kubectl set image deployment/web app=shop:2",
        "kubectl set image deployment/web app=shop:3",
    ),
    "kubernetes:delete": (
        ("configmap", "old"),
        "kubectl delete configmap old",
        "kubectl create configmap old --from-literal=a=theirs",
    ),
}


class TestKubernetes(Contract):
    kinds = frozenset(SCENARIOS)

    @pytest.fixture(params=SCENARIOS)
    def scenario(self, request, kube):
        kube.add(deployment() if "update" in request.param else config_map("old", a="1"))
        return KubectlScenario(kube, *SCENARIOS[request.param])
