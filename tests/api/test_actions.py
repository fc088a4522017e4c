"""A user's own actions, against a real HTTP server."""

import asyncio
import functools
import os
from dataclasses import replace

import pytest

from backout import Action, BackoutError
from backout.compensations.registry import compensation_for
from backout.compensations.shared.by_hand import finishing_command
from backout.model.errors import BadInput, TargetUnavailable
from backout.testing import ActionScenario, Contract, undo_all
from examples.tickets.ticket_actions import CloseTicket, OpenTicket, TicketAction

OPEN = {"title": "x", "status": "open"}


class DeleteTicket(CloseTicket, name="delete-ticket"):
    def run(self):
        self.call("DELETE", self.id)


class CloseLater(CloseTicket, name="close-later"):
    async def locate(self):
        return super().locate()

    async def where(self):
        return "the tracker"

    async def run(self):
        await asyncio.to_thread(super().run)

    async def read(self, id):
        return await asyncio.to_thread(super().read, id)

    async def restore(self, id, state):
        await asyncio.to_thread(super().restore, id, state)

    async def by_hand(self, id, state):
        return f"reopen {id}"


@pytest.fixture
def scenario_of(tracker, tmp_path, monkeypatch):
    monkeypatch.setitem(os.environ, "no_proxy", "127.0.0.1")
    tracker.tickets["1"] = OPEN
    next(tracker.numbers)

    def make(action, id="1", **env):
        return ActionScenario(
            action,
            tmp_path,
            observe=lambda: dict(tracker.tickets),
            drift=lambda: tracker.tickets.update({id: {"title": "mine"}}),
            drift_again=lambda: tracker.tickets.update({id: {"title": "still mine"}}),
            env=env,
        )

    return make


class TestTickets(Contract):
    @pytest.fixture(params=["create", "update", "delete", "async"])
    def scenario(self, request, tracker, scenario_of):
        if request.param == "create":
            return scenario_of(OpenTicket(server=tracker.url, title="new"), "2")
        kind = {"update": CloseTicket, "delete": DeleteTicket, "async": CloseLater}[request.param]
        return scenario_of(kind(server=tracker.url, id="1"))


def test_a_restore_that_does_nothing_fails_the_read_back(tracker, scenario_of):
    class Idle(CloseTicket, name="idle"):
        def restore(self, id, state):
            pass

    scenario = scenario_of(Idle(server=tracker.url, id="1"))
    with pytest.raises(BackoutError, match="ticket 1 does not read back"):
        undo_all(scenario.record("whole"), scenario.context)


def test_the_read_back_does_not_trust_what_an_action_remembers(tracker, scenario_of):
    class Caching(CloseTicket, name="caching"):
        _written: dict | None = None

        def read(self, id):
            return self._written or super().read(id)

        def restore(self, id, state):
            self._written = state

    scenario = scenario_of(Caching(server=tracker.url, id="1"))
    with pytest.raises(BackoutError, match="ticket 1 does not read back"):
        undo_all(scenario.record("whole"), scenario.context)


async def test_an_async_action_runs_inside_a_running_loop(tracker, scenario_of):
    [change] = scenario_of(CloseLater(server=tracker.url, id="1")).record("whole")
    assert (tracker.tickets["1"]["status"], change.manual_command) == ("closed", "reopen 1")


def test_a_restore_that_a_decorator_turns_into_a_generator_fails_clearly(tracker, scenario_of):
    class Wrapped(CloseTicket, name="wrapped"):
        @functools.wraps(CloseTicket.restore)
        def restore(self, id, state):
            return (CloseTicket.restore(self, id, state) for _ in range(1))

    scenario = scenario_of(Wrapped(server=tracker.url, id="1"))
    with pytest.raises(BadInput, match=r"Wrapped\.restore is a generator"):
        undo_all(scenario.record("whole"), scenario.context)


def test_a_command_that_keeps_no_copy_is_offered_only_when_nothing_drifted(tracker, scenario_of):
    scenario = scenario_of(CloseLater(server=tracker.url, id="1"))
    [change] = scenario.record("whole")
    compensation, failure = compensation_for(change.kind), OSError("the tracker is down")
    clean = compensation.check(change, scenario.context, force=False)
    assert finishing_command(compensation, change, failure, clean) == "reopen 1"
    assert finishing_command(compensation, change, failure) is None
    scenario.drift()
    forced = compensation.check(change, scenario.context, force=True)
    assert finishing_command(compensation, change, failure, forced, forced=True) is None


def test_an_action_that_raises_after_its_effect_is_still_undone(tracker, scenario_of):
    class Clumsy(CloseTicket, name="clumsy"):
        def run(self):
            super().run()
            raise TimeoutError

    scenario = scenario_of(Clumsy(server=tracker.url, id="1"))
    changes = scenario.record("whole")
    assert tracker.tickets["1"]["status"] == "closed"
    undo_all(changes, scenario.context)
    assert tracker.tickets == {"1": OPEN}


def test_an_undo_goes_only_to_the_recorded_target(tracker, scenario_of):
    class PerTeam(CloseTicket, name="per-team"):
        def where(self):
            return self.env["TEAM"]

    scenario = scenario_of(PerTeam(server=tracker.url, id="1"), TEAM="red")
    changes = scenario.record("whole")
    with pytest.raises(TargetUnavailable, match="recorded at red, but this leads to blue"):
        undo_all(changes, replace(scenario.context, env={"TEAM": "blue"}))
    assert tracker.tickets["1"]["status"] == "closed"


def test_a_removal_that_cannot_come_back_gets_no_pretend_undo(tracker, scenario_of):
    class Purge(DeleteTicket, name="purge", recreates=False):
        pass

    [change] = scenario_of(Purge(server=tracker.url, id="1")).record("whole")
    assert change.reversibility == "manual"
    assert '"title": "x"' in change.data["details"]


@pytest.mark.parametrize(
    ("keywords", "complaint"),
    [
        ({"name": "a"}, "declare reversibility"),
        ({"name": "a", "reversibility": "lossy"}, "what will not come back"),
        ({"name": "a:b", "reversibility": "exact"}, "letters, digits"),
    ],
)
def test_a_wrong_declaration_is_refused(keywords, complaint):
    with pytest.raises(TypeError, match=complaint):

        class Wrong(Action, **keywords):
            pass


def test_an_action_cannot_take_a_built_in_name(tracker, scenario_of):
    class Shadow(TicketAction, name="kubectl"):
        def run(self):
            pass

    with pytest.raises(BackoutError, match="Backout itself uses the name kubectl"):
        scenario_of(Shadow(server=tracker.url))
