from backout.testing import Scenario
from tests.aws.cases import gathered
from tests.aws.cases.case import op
from tests.aws.inventory import inventory
from tests.aws.world import document
from tests.support.tools import need

LATER = "laterwords"


AGAIN = {
    "ec2-DeleteKeyPair": [op(f"{verb}KeyPair", KeyName="deploy") for verb in ("Delete", "Create")],
    "iam-DeleteGroup": [op(f"{verb}Group", GroupName="ops") for verb in ("Delete", "Create")],
    "iam-DeleteInstanceProfile": [
        op(f"{verb}InstanceProfile", InstanceProfileName="web") for verb in ("Delete", "Create")
    ],
    "dynamodb-CreateTable": [
        op("PutItem", TableName="fresh", Item={"id": {"S": "1"}, "_v": {"S": LATER}})
    ],
    "s3-CreateBucket": [op("PutObject", Bucket="fresh", Key="a b/ü.txt", Body=LATER)],
    "dynamodb-PutResourcePolicy": [
        op("PutResourcePolicy", ResourceArn="$table_arn", Policy=document(Sid=LATER, Principal="*"))
    ],
} | {name: calls for each in gathered("AGAIN") for name, calls in each.items()}
"""Second drifts. Any other is the first with another word for "theirs"."""


def second_drift(case):
    repeats = "theirs" in repr(case.drift) and not case.drift[0].startswith("Authorize")
    return AGAIN.get(case.name, [_reworded(case.drift)] if repeats else [])


def _reworded(value):
    if isinstance(value, dict):
        return {name: _reworded(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_reworded(each) for each in value]
    return value.replace("theirs", LATER) if isinstance(value, str) else value


class CallScenario(Scenario):
    _seen = None, None

    def __init__(self, world, case):
        self.world, self.case, self.context = world, case, world.context
        self.drifts = case.drift is not None
        for call in case.given:
            self._outside(call)
        world.fill(case.call[1])

    def observe(self):
        # Reading it all is most of a test's cost, and it cannot have changed without a write.
        if (writes := self.world.moto.writes) != self._seen[0]:
            self._seen = writes, inventory(self.world.moto, self.case.service)
        return self._seen[1]

    def record(self, run):
        operation, params = self.case.call
        return self.world.record(f"{self.case.service} {operation}", run, **params)

    def drift(self):
        self.world.names["new"] = next(iter(self.world.ledger[0].data["key"].values()))
        self._outside(self.case.drift)

    def drift_again(self):
        for call in second_drift(self.case):
            self._outside(call)

    def holds_drift(self, copy):
        return LATER in copy.read_text()

    def paste(self, command):
        return self.world.paste(command, need("aws2"))

    def _outside(self, call):
        self.world.outside(f"{self.case.service} {call[0]}", **call[1])
