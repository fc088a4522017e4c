"""Do-and-compensate actions, against a real HTTP service."""

import asyncio
import os
import signal
import sys
import threading
from dataclasses import replace
from http.client import RemoteDisconnected
from urllib.error import HTTPError

import pytest

from backout import BackoutError, StepFailed, connect
from backout.model.errors import LeftAlone, TargetUnavailable
from backout.testing import ActionScenario, SagaContract, undo_all
from tests.api.payments import payment_actions
from tests.api.payments.payment_actions import BlindCharge, Charge
from tests.api.payments.payment_server import PaymentServer


@pytest.fixture
def payments():
    with PaymentServer() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def scenario_of(payments, tmp_path):
    def make(kind):
        action = kind(server=payments.url, customer="ann", cents=500)
        return ActionScenario(action, tmp_path, observe=payments.balance, drift=None, env={})

    return make


class TestCharge(SagaContract):
    @pytest.fixture(params=[Charge, BlindCharge])
    def scenario(self, request, scenario_of):
        return scenario_of(request.param)


def test_only_its_own_check_makes_it_ok_and_a_retry_has_the_same_key(payments, scenario_of):
    scenario, payments.pending = scenario_of(Charge), True
    changes = scenario.record("whole")
    for _ in range(2):
        with pytest.raises(BackoutError, match="is still false"):
            undo_all(changes, scenario.context)
    payments.pending = False
    assert undo_all(changes, scenario.context) == []
    charge, first, second = (key for _, key in payments.posts)
    assert charge != first == second and payments.balance() == 0


def test_a_check_that_gives_no_plain_answer_compensates_nothing(payments, scenario_of):
    class Vague(Charge, name="vague"):
        def is_compensated(self, result):
            return "pending"

    scenario = scenario_of(Vague)
    with pytest.raises(BackoutError, match="must return True or False"):
        undo_all(scenario.record("whole"), scenario.context)
    assert payments.refunds == {}


@pytest.mark.parametrize("nothing", [False, [], ""])
def test_a_find_that_finds_nothing_in_other_words_compensates_nothing(
    payments, scenario_of, nothing
):
    class Unsent(Charge, name="unsent"):
        def do(self, key):
            raise TimeoutError

        def find(self, key):
            return nothing

    scenario = scenario_of(Unsent)
    with pytest.raises(BackoutError, match="or None if that took no effect"):
        undo_all(scenario.record("whole"), scenario.context)
    assert payments.posts == []


@pytest.mark.parametrize("leave", [sys.exit, asyncio.CancelledError])
def test_a_do_that_exits_or_is_cancelled_is_a_failure_like_any_other(payments, scenario_of, leave):
    class Abrupt(Charge, name="abrupt"):
        async def do(self, key):
            await super().do(key)
            raise leave()

    scenario = scenario_of(Abrupt)
    undo_all(scenario.record("whole"), scenario.context)
    assert len(payments.charges) == 1 and payments.balance() == 0


def wrapped(cause):
    error = RuntimeError("the charge failed")
    error.__cause__ = cause
    return error


def status(code):
    return HTTPError("", code, "", None, None)


def failing_with(error):
    class Failing(Charge, name="failing"):
        def do(self, key):
            raise error

    return Failing


@pytest.mark.parametrize(
    "error",
    [
        None,  # The worker died.
        TimeoutError(),
        asyncio.CancelledError(),
        wrapped(RemoteDisconnected()),
        ExceptionGroup("", [ConnectionRefusedError(), type("ReadTimeout", (Exception,), {})()]),
        status(504),
    ],
    ids=repr,
)
def test_a_request_that_lands_after_a_rollback_is_still_refunded(payments, scenario_of, error):
    scenario = scenario_of(failing_with(error))
    [change] = scenario.record("whole" if error else "never")
    with pytest.raises(LeftAlone, match="not found as of now"):
        undo_all([change], scenario.context)
    payments.charges[change.data["key"]] = ("ch_late", 500)
    undo_all([change], scenario.context)
    assert list(payments.refunds.values()) == ["ch_late"]


@pytest.mark.parametrize(
    "error", [ValueError("declined"), status(402), wrapped(ConnectionRefusedError())], ids=repr
)
def test_a_clean_failure_leaves_nothing_to_settle(payments, scenario_of, error):
    scenario = scenario_of(failing_with(error))
    assert undo_all(scenario.record("whole"), scenario.context) == [] == payments.posts


def test_a_do_that_returns_none_is_found_or_left_to_a_person(payments, scenario_of):
    class Blind(BlindCharge, name="silent-blind"):
        async def do(self, key):
            await super().do(key)

    class Silent(Blind, Charge, name="silent"):
        pass

    scenario = scenario_of(Silent)
    undo_all(scenario.record("whole"), scenario.context)
    assert list(payments.refunds.values()) == ["ch_0"]
    [change] = scenario_of(Blind).record("whole")
    assert change.reversibility == "manual" and "returned None" in change.notes[0]


def test_a_refund_never_goes_to_another_account(payments, scenario_of):
    scenario = scenario_of(Charge)
    elsewhere = replace(scenario.context, env={"PAYMENTS_ACCOUNT": "other"})
    with pytest.raises(TargetUnavailable):
        undo_all(scenario.record("whole"), elsewhere)
    assert payments.refunds == {}


def test_a_lost_answer_with_no_find_is_left_to_a_person_with_its_key(payments, scenario_of):
    payments.faults["/charges"] = lambda: None
    [change] = scenario_of(BlindCharge).record("whole")
    [key] = payments.charges
    assert change.label == "may have run blind-charge (500 cents from ann)"
    assert change.reversibility == "manual" and key in change.notes[1]


@pytest.mark.slow
async def test_a_crash_neither_charges_nor_refunds_twice(own_backout, use_environment, payments):
    backout = own_backout
    backout.home.mkdir(mode=0o700, exist_ok=True)
    (backout.home / "settings.toml").write_text(f'plugins = ["{payment_actions.__file__}"]\n')
    use_environment(backout.env)
    charge = Charge(server=payments.url, customer="swordfish", cents=500)

    def kill_the_worker_at(path):
        worker = backout.json("status")["pids"]["worker"]
        payments.faults[path] = lambda: os.kill(worker, signal.SIGKILL)

    async with connect() as client:
        task = await client.start(backout.workspace)
        for _ in range(2):
            await task.execute({"action": charge._step()}, ticket="the-same-request")
        assert (await task.action(charge)).response["result"] == "ch_1"
        kill_the_worker_at("/charges")
        with pytest.raises(StepFailed, match="Step 3 is in_doubt"):
            await task.action(charge)
        assert payments.balance() == 1500 and len(payments.posts) == 3

        on_its_way = payments.charges.popitem()
        early = await task.rollback(items=["3"])
        await early.confirm((await early.state()).plan)
        [item] = (each for each in (await early.wait()).items if each.selected)
        assert item.result == "skipped" and "not found as of now" in item.detail
        payments.charges.update([on_its_way])

        rollback = await task.rollback(items=["1-3"])
        plan = await rollback.state()
        assert plan.items[0].label == "may have run charge (500 cents from swordfish)"
        assert [(each.reverse, each.chain, each.notes) for each in plan.items] == 3 * [
            (
                "compensate charge (500 cents from swordfish)",
                (),
                ("it is compensated, not restored: the fee is not returned",),
            )
        ]
        kill_the_worker_at("/refunds")
        await rollback.confirm(plan.plan)
        assert [each.result for each in (await rollback.wait()).items] == ["ok"] * 3
        assert payments.balance() == 0 and len(payments.posts) == 6

        made = (await task.ledger()).steps[-1].changes
        assert [(each.reversibility, each.notes) for each in made] == 3 * [
            ("manual", ("the compensation cannot be undone",))
        ]
    history = await asyncio.to_thread(backout.history_and_logs, rollback.id)
    assert "compensated, not restored" in history and "swordfish" not in history
