import pytest

from backout.testing import Scenario
from tests.kubernetes.bench import config_map, deployment
from tests.support.contract import Contract


class KubectlScenario(Scenario):
    def __init__(self, kube, thing, command, drift, again):
        self.kube, self.context = kube, kube.context
        self.thing, self.command, self.by_colleague, self.again = thing, command, drift, again

    def observe(self):
        return self.kube.state(*self.thing)

    def record(self, run):
        return self.kube.record(self.command, run=run)

    def drift(self):
        self.kube.by_hand(self.by_colleague)

    def drift_again(self):
        self.kube.by_hand(self.again)

    def holds_drift(self, copy):
        return "later-value" in copy.read_text()


SCENARIOS = {
    "kubernetes:create": (
        ("configmap", "new"),
        "kubectl create configmap new --from-literal=a=1",
        "kubectl label configmap new needed=yes",
        "kubectl label configmap new needed=later-value --overwrite",
    ),
    "kubernetes:update": (
        ("deployment", "web"),
        "kubectl set image deployment/web app=shop:2",
        "kubectl set image deployment/web app=shop:3",
        "kubectl set image deployment/web app=shop:later-value",
    ),
    "kubernetes:delete": (
        ("configmap", "old"),
        "kubectl delete configmap old",
        "kubectl create configmap old --from-literal=a=theirs",
        """kubectl patch configmap old -p '{"data": {"a": "later-value"}}'""",
    ),
}


class TestKubernetes(Contract):
    kinds = frozenset(SCENARIOS)

    @pytest.fixture(params=SCENARIOS)
    def scenario(self, request, kube):
        kube.add(deployment() if "update" in request.param else config_map("old", a="1"))
        return KubectlScenario(kube, *SCENARIOS[request.param])
