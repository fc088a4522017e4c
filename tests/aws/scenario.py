from backout.testing import Scenario
from tests.aws.inventory import inventory


class CallScenario(Scenario):
    def __init__(self, world, case):
        self.world, self.case, self.context = world, case, world.context
        self.drifts = case.drift is not None
        for call in case.given:
            self._outside(call)
        world.fill(case.call[1])

    def observe(self):
        return inventory(self.world.moto, self.case.service)

    def record(self, run):
        operation, params = self.case.call
        return self.world.record(f"{self.case.service} {operation}", run, **params)

    def drift(self):
        self.world.names["new"] = next(iter(self.world.ledger[0].data["key"].values()))
        self._outside(self.case.drift)

    def _outside(self, call):
        self.world.outside(f"{self.case.service} {call[0]}", **call[1])
