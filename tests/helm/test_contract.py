import pytest

from backout.testing import Scenario
from tests.helm.chart import summary
from tests.support.contract import Contract


class HelmScenario(Scenario):
    def __init__(self, kube, command, drift):
        self.kube, self.context = kube, kube.context
        self.command, self.by_colleague = command, drift

    def observe(self):
        return summary(self.kube)

    def record(self, run):
        return self.kube.record(self.command, run=run)

    def drift(self):
        self.kube.by_hand(self.by_colleague)

    def drift_again(self):
        self.kube.by_hand("""kubectl patch configmap shop -p '{"data": {"colour": "pink"}}'""")


LATER = "helm upgrade --install shop ./shop --set colour=green"
SCENARIOS = {
    "helm:install": "helm install shop ./shop",
    "helm:upgrade": "helm upgrade shop ./shop --set colour=blue,extra=true",
    "helm:uninstall": "helm uninstall shop",
}


class TestHelm(Contract):
    kinds = frozenset(SCENARIOS)

    @pytest.fixture(params=SCENARIOS)
    def scenario(self, request, kube):
        if request.param != "helm:install":
            kube.by_hand(SCENARIOS["helm:install"])
        return HelmScenario(kube, SCENARIOS[request.param], LATER)
