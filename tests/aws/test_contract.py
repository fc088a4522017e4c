"""Every curated operation is undone at least once. Every row passes the whole contract."""

import json

import pytest

from backout import testing
from backout.compensations.aws import COMPENSATIONS
from backout.compensations.aws.manifest import folded
from backout.compensations.aws.watching import ROWS
from tests.aws.cases import CASES, gathered
from tests.aws.cases.case import Case, but, op
from tests.aws.coverage import page
from tests.aws.scenario import CallScenario, second_drift
from tests.aws.world import document
from tests.support.contract import Contract

SAVE = op("CreateStateMachine", name="flow", definition=json.dumps({"a": 1}), roleArn="$role_arn")
SHARE = op("PutResourcePolicy", ResourceArn="$table_arn", Policy=document(Principal="*"))
DERIVED = [
    Case("kinesis", op("CreateStream", StreamName="clicks", ShardCount=1)),
    Case("stepfunctions", SAVE, drift=None),
    Case("dynamodb", SHARE, drift=but(SHARE, Policy=document("dynamodb:*", Principal="*"))),
    Case("dynamodb", but(SHARE, Policy=document("sqs:*", Principal="*")), (SHARE,), note="again"),
]
QUICK = {"ec2-RunInstances", "s3-PutObject", "s3-DeleteObject-versioned", "iam-PutRolePolicy"}
NOT_A_CASE = {
    # They cannot be undone; test_gates.py has them.
    ("ec2", "TerminateInstances"),
    ("ec2", "DeleteVolume"),
    ("iam", "DeleteAccessKey"),
    ("dynamodb", "DeleteTable"),
    # These need an id from an earlier response; test_rows.py has them.
    ("s3", "CompleteMultipartUpload"),
    ("ec2", "ModifySecurityGroupRules"),
    # moto does not implement them. They share their code with a role's boundary.
    ("iam", "PutUserPermissionsBoundary"),
    ("iam", "DeleteUserPermissionsBoundary"),
    # Nor this one, which shares its code with a metric alarm.
    ("cloudwatch", "PutCompositeAlarm"),
}.union(*gathered("NOT_A_CASE"))


def _split():
    """The first case of each row, and the others."""
    seen, first, others = set(), [], []
    brief = set().union(*gathered("UNDONE_ONCE"))
    for case in CASES:
        rows = tuple((row.name, row.role) for row in ROWS[case.service, case.call[0]])
        row = (rows, "" if case.call[0].endswith("eTags") else case.note)
        (others if row in seen or case.name in brief else first).append(case)
        seen.add(row)
    return first, others


WHOLE, ONCE = _split()
PASTED = {"ssm-PutParameter", "iam-UpdateRole", "s3-PutBucketPolicy", "events-PutTargets"}


def _drifting_twice():
    """A case for each kind, and some more whose conflicts have commands."""
    kinds, chosen = set(), []
    for case in filter(second_drift, CASES):
        own = {row.resource.kind for row in ROWS[case.service, case.call[0]]}
        if own - kinds or case.name in PASTED:
            chosen.append(case)
        kinds |= own
    return kinds, [*chosen, DERIVED[2]]


TWICE_KINDS, TWICE = _drifting_twice()


def each(cases, quick=()):
    return [
        pytest.param(case, id=case.name, marks=() if case.name in quick else pytest.mark.slow)
        for case in cases
    ]


class TestRows(Contract):
    kinds = frozenset(each.kind for each in COMPENSATIONS) - {"aws:s3-objects"}

    @pytest.fixture(params=each(WHOLE + DERIVED, QUICK))
    def scenario(self, request, world):
        return CallScenario(world, request.param)

    @pytest.mark.parametrize("case", each([c for c in CASES + DERIVED if c.drift], QUICK))
    def test_a_thing_that_drifted_is_left_alone(self, world, case):
        super().test_a_thing_that_drifted_is_left_alone(CallScenario(world, case))

    @pytest.mark.parametrize("case", each(TWICE, QUICK))
    def test_a_change_after_the_plan_is_left_alone_even_by_force(self, world, case):
        super().test_a_change_after_the_plan_is_left_alone_even_by_force(CallScenario(world, case))

    @pytest.mark.parametrize("case", each(TWICE, QUICK))
    def test_the_manual_command_for_a_conflict_loses_nothing(self, world, case):
        super().test_the_manual_command_for_a_conflict_loses_nothing(CallScenario(world, case))

    def test_every_kind_drifts_twice_that_can(self):
        # An access key is only active or not. `TWICE` ends with a derived case.
        cannot = {"aws:iam-access-key", "aws:derived"}.union(*gathered("NO_SECOND_DRIFT"))
        assert self.kinds - TWICE_KINDS == cannot


class TestOtherOperations:
    @pytest.mark.parametrize("case", each(ONCE))
    def test_undo_restores_the_state(self, world, case):
        scenario = CallScenario(world, case)
        testing.Contract().test_undo_restores_the_state_and_a_second_undo_changes_nothing(scenario)


class SyncScenario(CallScenario):
    def __init__(self, world):
        put = op("PutObject", Bucket="$bucket", Key="site/3", Body="old")
        super().__init__(world, Case("s3", put, (put,), drift=but(put, Body="theirs")))

    def record(self, run):
        for number in range(11):
            self.world.record("s3 PutObject", run, Bucket="logs", Key=f"site/{number}", Body="new")
        return folded(self.world.ledger, self.context)


class TestManifest(Contract):
    kinds = frozenset({"aws:s3-objects"})

    @pytest.fixture
    def scenario(self, world):
        return SyncScenario(world)


def test_every_curated_operation_has_a_case():
    assert set(ROWS) - {(case.service, case.call[0]) for case in CASES} == NOT_A_CASE


def test_the_coverage_page_is_current(pytestconfig):
    assert (pytestconfig.rootpath / "docs/reference/aws-coverage.md").read_text() == page()
