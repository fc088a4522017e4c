"""The contract that every kind of change must keep, as pytest tests.

Subclass `Contract` in a test module and give it a `scenario` fixture:

    class TestTickets(Contract):
        @pytest.fixture
        def scenario(self, tmp_path):
            return ActionScenario(OpenTicket(title="x"), tmp_path, observe=tickets, drift=retitle)
"""

import json
import os
import tempfile
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import BaseModel

from backout.compensations.context import Context
from backout.compensations.custom import Action
from backout.compensations.recorder import Call, Outcome
from backout.compensations.registry import add_action, compensation_for, recorder_for
from backout.model.change import Finding
from backout.model.errors import Conflict, LeftAlone
from backout.store.blobs import Blobs
from backout.store.database import Database

Run = Literal["whole", "never", "half"]
"""How far a step got. `half` reached the world, but its caller never reported back."""
_Model = TypeVar("_Model", bound=BaseModel)


class Scenario(ABC):
    """One change to a real system that has already been set up."""

    context: Context
    drifts = True
    """False only where nothing about the thing can change short of deleting it."""

    @abstractmethod
    def observe(self) -> object:
        """The real system's state, read without Backout, in a form that compares equal."""

    @abstractmethod
    def record(self, run: Run) -> Sequence[Finding]:
        """Make the change while recording it. `record_call` does that for a recorder."""

    def drift(self) -> None:
        """Change what the step changed, as a colleague would."""
        raise NotImplementedError


class ActionScenario(Scenario):
    """One run of an `Action`. `observe` and `drift` stand for the methods of those names."""

    def __init__(
        self,
        action: Action,
        folder: Path,
        *,
        observe: Callable[[], object],
        drift: Callable[[], object] | None,
        env: Mapping[str, str] | None = None,
    ) -> None:
        add_action(type(action))
        self.context = scratch_context(folder, os.environ if env is None else env)
        self.drifts = drift is not None
        self._step, self._observe, self._drift = action._step(), observe, drift

    def observe(self) -> object:
        return self._observe()

    def record(self, run: Run) -> Sequence[Finding]:
        return record_call(Call(tool=self._step["name"], data=self._step), self.context, run)

    def drift(self) -> None:
        assert self._drift is not None
        self._drift()


def scratch_context(folder: Path, env: Mapping[str, str]) -> Context:
    """A context with a store of its own under `folder`."""
    return Context(blobs=Blobs(Database(folder / "store")), env=env)


def record_call(call: Call, context: Context, run: Run = "whole") -> list[Finding]:
    """Record one call as the worker would, passing any gate."""
    recorder = recorder_for(call.tool)
    folder = call.folder or tempfile.mkdtemp(dir=context.blobs.temporary)
    call = call.model_copy(update={"folder": folder, "id": uuid.uuid4().hex})
    intent = recorder.prepare(call, replace(context, memo={}))
    outcome = Outcome() if run == "never" else recorder.perform(call, intent, context)
    if intent is None:
        return []
    reported = outcome if run == "whole" else Outcome()
    found = recorder.settle(_stored(intent), _stored(reported), replace(context, memo={}))
    return [_stored(finding) for finding in found]


def undo_all(changes: Sequence[Finding], context: Context, *, force: bool = False) -> list[Finding]:
    """Undo the reversible changes, newest first. Returns the changes that doing so made."""
    redo: list[Finding] = []
    for change in reversed([change for change in changes if change.reversible]):
        fresh = replace(context, memo={}, selected=frozenset(each.id for each in changes))
        compensation = compensation_for(change.kind)
        if change.target:
            compensation.preflight(change.target, fresh)
        reversal = compensation.check(change, fresh, force=force)
        if not reversal.done:
            compensation.dry_run(change, reversal, fresh)
            made = compensation.undo(change, reversal, fresh)
            compensation.verify(change, reversal, fresh)
            redo += map(_stored, reversal.redo if made is None else made)
    return redo


class Contract:
    """The tests. Each asserts on what `Scenario.observe` reads."""

    def test_undo_restores_the_state_and_a_second_undo_changes_nothing(
        self, scenario: Scenario
    ) -> None:
        before = scenario.observe()
        changes = scenario.record("whole")
        assert scenario.observe() != before, "the scenario changed nothing"
        assert any(change.reversible for change in changes), changes
        assert all(change.notes for change in changes if change.reversibility == "lossy")
        undo_all(changes, scenario.context)
        _assert_equal(scenario.observe(), before)
        assert undo_all(changes, scenario.context) == []
        _assert_equal(scenario.observe(), before)

    def test_an_undo_can_be_undone_or_says_that_it_cannot(self, scenario: Scenario) -> None:
        before = scenario.observe()
        changes = scenario.record("whole")
        after = scenario.observe()
        redo = undo_all(changes, scenario.context)
        if redo and all(change.reversible for change in redo):
            undo_all(redo, scenario.context)
            _assert_equal(scenario.observe(), after)
        else:
            _assert_equal(scenario.observe(), before)

    def test_undoing_a_step_that_never_ran_changes_nothing(self, scenario: Scenario) -> None:
        before = scenario.observe()
        undo_all(scenario.record("never"), scenario.context)
        _assert_equal(scenario.observe(), before)

    def test_a_step_that_half_ran_is_undone_or_listed(self, scenario: Scenario) -> None:
        before = scenario.observe()
        changes = scenario.record("half")
        assert changes, "the change reached the world and was not recorded"
        undo_all(changes, scenario.context)
        if all(change.reversible for change in changes):
            _assert_equal(scenario.observe(), before)

    def test_a_thing_that_drifted_is_left_alone(self, scenario: Scenario) -> None:
        if not scenario.drifts:
            import pytest

            pytest.skip("nothing about this kind can drift")
        changes = scenario.record("whole")
        scenario.drift()
        drifted = scenario.observe()
        try:
            undo_all(changes, scenario.context)
        except (Conflict, LeftAlone):
            _assert_equal(scenario.observe(), drifted)
        else:
            raise AssertionError("the undo went ahead over a colleague's change")


def _stored(model: _Model) -> _Model:
    """As it comes back from the store, which proves that it is JSON."""
    return model.model_validate(json.loads(json.dumps(model.model_dump())))


def _assert_equal(found: object, expected: object) -> None:
    assert found == expected, f"found {found!r}\nexpected {expected!r}"
