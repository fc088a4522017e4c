"""The contract that every kind of change must keep, as pytest tests.

Subclass `Contract` in a test module and give it a `scenario` fixture:

    class TestTickets(Contract):
        @pytest.fixture
        def scenario(self, tmp_path):
            return ActionScenario(OpenTicket(title="x"), tmp_path, observe=tickets, drift=retitle)
"""

import json
import os
import re
import subprocess
import sysconfig
import tempfile
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import BaseModel

from backout.compensations.action_base import BaseAction
from backout.compensations.chains import join_newest, leaders
from backout.compensations.context import Chosen, Context
from backout.compensations.recorder import Call, Outcome
from backout.compensations.registry import add_action, compensation_for, recorder_for
from backout.compensations.shared.by_hand import finishing_command
from backout.compensations.shared.drift import NOTHING, hold_to_plan
from backout.model.change import Finding
from backout.model.errors import BackoutError, Conflict, LeftAlone
from backout.store.blobs import Blobs
from backout.store.database import Database

Run = Literal["whole", "never", "half"]
"""How far a step got. `half` reached the world, but its caller never reported back."""
_Model = TypeVar("_Model", bound=BaseModel)
_PATH = re.compile(r"(?:^| )(/.*)$", re.M)


class Scenario(ABC):
    """One change to a real system that has already been set up."""

    context: Context
    drifts = True
    """False only where nothing about the thing can change short of deleting it."""
    drift_again: Callable[[], object] | None = None
    """After `drift`, give what it changed yet another value. Without this, the tests of force and
    of the manual command are skipped."""
    holds_drift: Callable[[Path], bool] | None = None
    """Whether this copy has what `drift_again` wrote. Needed if a conflict has a manual command."""

    @abstractmethod
    def observe(self) -> object:
        """The real system's state, read without Backout, in a form that compares equal."""

    @abstractmethod
    def record(self, run: Run) -> Sequence[Finding]:
        """Make the change while recording it. `record_call` does that for a recorder."""

    def drift(self) -> None:
        """Change what the step changed, as a colleague would."""
        raise NotImplementedError

    def paste(self, command: str) -> str:
        """Run a manual command as a person would, and return what it printed."""
        env = self.context.env
        path = [env.get("PATH", os.environ["PATH"]), sysconfig.get_path("scripts")]
        own = {
            "PATH": os.pathsep.join(path),
            "HOME": tempfile.mkdtemp(dir=self.context.blobs.temporary),
            "BACKOUT_HOME": str(self.context.blobs.database.folder.parent),
        }
        done = subprocess.run(
            ["bash", "-c", command], env={**env, **own}, input="", capture_output=True, text=True
        )
        assert done.returncode == 0, f"{command}\n{done.stderr}"
        return done.stdout + done.stderr


class ActionScenario(Scenario):
    """One run of an action. `observe`, `drift` and `drift_again` are as in `Scenario`."""

    def __init__(
        self,
        action: BaseAction,
        folder: Path,
        *,
        observe: Callable[[], object],
        drift: Callable[[], object] | None,
        env: Mapping[str, str] | None = None,
        drift_again: Callable[[], object] | None = None,
    ) -> None:
        add_action(type(action))
        self.context = scratch_context(folder, os.environ if env is None else env)
        self.drifts, self.drift_again = drift is not None, drift_again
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


def plan_all(changes: Sequence[Finding], context: Context, *, force: bool = False) -> list[str]:
    """What a plan binds for each undo, newest first. Empty for one that is refused."""
    undos, fresh, plan = _undos(changes, context, force), _fresh(changes, context), []
    for change in undos:
        binds, among = "", _among(undos, change, fresh, force)
        with suppress(Conflict, LeftAlone):
            binds = compensation_for(change.kind).check(change, among, force=force).binds or NOTHING
        plan.append(binds)
    return plan


def undo_all(
    changes: Sequence[Finding],
    context: Context,
    *,
    force: bool = False,
    plan: Sequence[str] | None = None,
) -> list[Finding]:
    """Undo the reversible changes, newest first, and within `plan` if `plan_all` gave one.

    Returns the changes that doing so made.
    """
    redo: list[Finding] = []
    planned = iter(plan or ())
    for batch in _batches(_undos(changes, context, force)):
        checked = []
        fresh = _fresh(changes, context)
        for change in batch:
            compensation, among = compensation_for(change.kind), _among(batch, change, fresh, force)
            if change.target:
                compensation.preflight(change.target, among)
            reversal, binds = compensation.check(change, among, force=force), next(planned, None)
            if not reversal.done:
                if binds is not None:
                    hold_to_plan(binds, reversal, forced=force)
                reversal = replace(reversal, redo=compensation.keep(change, reversal, among))
            checked.append((change, compensation, reversal, among))
        for change, compensation, reversal, among in checked:
            if not reversal.done:
                compensation.dry_run(change, reversal, among)
                made = compensation.undo(change, reversal, among)
                compensation.flush(among)
                redo += map(_stored, reversal.redo if made is None else made)
        memo: dict[str, object] = {}
        for change, compensation, reversal, among in checked:
            if not reversal.done:
                compensation.verify(change, reversal, replace(among, memo=memo))
            elif not compensation.check(change, replace(among, memo=memo), force=force).done:
                raise BackoutError(f"{change.id} seemed undone, but does not read back so.")
    return redo


def _undos(changes: Sequence[Finding], context: Context, force: bool) -> list[Finding]:
    """Newest first, with the changes to one thing joined and placed as the engine does it."""
    places: dict[str, list[int]] = {}
    for place, change in reversed(list(enumerate(changes))):
        if change.reversible:
            places.setdefault(change.id, []).append(place)
    found = {}
    for left in places.values():
        while left:
            chain = [Chosen(changes[place], force) for place in left]
            whole, length = join_newest(chain, _fresh(changes, context))
            found[left[length - 1 if whole.effect == "create" else 0]] = whole
            left = left[length:]
    undos = [found[place] for place in sorted(found, reverse=True)]
    led = leaders(undos)
    return [undos[n] for n in sorted(range(len(undos)), key=lambda n: (led.get(n, n), n in led))]


def _fresh(changes: Sequence[Finding], context: Context) -> Context:
    def chosen(change_id: str) -> list[Chosen]:
        return [Chosen(c, False) for c in reversed(changes) if c.id == change_id and c.reversible]

    return replace(context, memo={}, selected=frozenset(each.id for each in changes), chosen=chosen)


def _bundle(change: Finding) -> str | None:
    return compensation_for(change.kind).bundle(change)


def _among(undos: Sequence[Finding], change: Finding, context: Context, force: bool) -> Context:
    name = _bundle(change)
    members = [Chosen(each, force) for each in undos if name and _bundle(each) == name]
    return replace(context, bundle=members)


def _batches(changes: Sequence[Finding]) -> list[list[Finding]]:
    """As the engine groups them: a bundle, or batched kinds, if to different things."""
    batches: list[list[Finding]] = []
    for change in changes:
        together = [*batches[-1], change] if batches else []
        distinct = len({each.id for each in together}) == len(together) > 0
        bundled = _bundle(change) and len({*map(_bundle, together)}) == 1
        if distinct and (bundled or all(compensation_for(e.kind).batched for e in together)):
            batches[-1] = together
        else:
            batches.append([change])
    return batches


class Contract:
    """The tests. Each asserts on what `Scenario.observe` reads."""

    def test_undo_restores_the_state_and_a_second_undo_changes_nothing(
        self, scenario: Scenario
    ) -> None:
        _assert_undone_once(scenario)

    def test_an_undo_can_be_undone_or_says_that_it_cannot(self, scenario: Scenario) -> None:
        before = scenario.observe()
        changes = scenario.record("whole")
        after = scenario.observe()
        _assert_redone(scenario, before, after, undo_all(changes, scenario.context))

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

    def test_a_change_after_the_plan_is_left_alone_even_by_force(self, scenario: Scenario) -> None:
        drift_again, context = _second_drift(scenario), scenario.context
        changes = scenario.record("whole")
        clean = plan_all(changes, context)
        scenario.drift()
        _assert_left_alone(scenario, changes, clean, force=False)
        _assert_left_alone(scenario, changes, clean, force=True)
        forced = plan_all(changes, context, force=True)
        drift_again()
        _assert_left_alone(scenario, changes, forced, force=True)
        # A plan that is still true must go through, unless force cannot settle the conflict.
        renewed = plan_all(changes, context, force=True)
        if all(renewed):
            undo_all(changes, context, force=True, plan=renewed)

    def test_the_manual_command_for_a_conflict_loses_nothing(self, scenario: Scenario) -> None:
        drift_again = _second_drift(scenario)
        changes = scenario.record("whole")
        scenario.drift()
        change, refusal = next(_refusals(changes, scenario.context))
        compensation = compensation_for(change.kind)
        command = finishing_command(compensation, change, refusal)
        if command is None or isinstance(refusal, LeftAlone):
            return
        # It is pasted later, so a copy from the time of the report would not do.
        drift_again()
        drifted = scenario.observe()
        printed = scenario.paste(command)
        if scenario.observe() != drifted:
            assert scenario.holds_drift, f"no copy is known for: {command}"
            copies = [Path(path) for path in _PATH.findall(printed) if os.path.lexists(path)]
            assert "copy" in printed and any(map(scenario.holds_drift, copies)), printed
            finished = compensation.check(change, _fresh(changes, scenario.context), force=False)
            assert finished.done, f"it did not finish the undo: {command}"


class SagaContract(Contract):
    """For a `SagaAction`. `observe` reads what its compensation evens out, such as a balance."""

    def test_undoing_a_step_that_never_ran_changes_nothing(self, scenario: Scenario) -> None:
        before, changes = scenario.observe(), scenario.record("never")
        with suppress(LeftAlone):  # Its request could still be on its way.
            undo_all(changes, scenario.context)
        assert undo_all(changes, scenario.context, force=True) == []
        _assert_equal(scenario.observe(), before)

    def test_a_compensation_that_is_sent_twice_acts_once(self, scenario: Scenario) -> None:
        """As when the worker dies before the first one can be read back."""
        before, context = scenario.observe(), scenario.context
        [change] = scenario.record("whole")
        compensation = compensation_for(change.kind)
        reversal = compensation.check(change, context, force=False)
        assert not reversal.done, "is_compensated() is true before compensate() has run"
        for _ in range(2):
            compensation.undo(change, reversal, context)
        _assert_equal(scenario.observe(), before)

    def test_each_of_two_runs_has_its_own_compensation(self, scenario: Scenario) -> None:
        before = scenario.observe()
        first = scenario.record("whole")
        between = scenario.observe()
        second = scenario.record("whole")
        assert scenario.observe() != between, "the second run, with a new key, changed nothing"
        undo_all(second, scenario.context)
        _assert_equal(scenario.observe(), between)
        undo_all([*first, *second], scenario.context)
        _assert_equal(scenario.observe(), before)


def _assert_undone_once(scenario: Scenario) -> tuple[object, object, list[Finding]]:
    """Returns the states before and after the step, and the changes that the undo made."""
    before = scenario.observe()
    changes = scenario.record("whole")
    after = scenario.observe()
    assert after != before, "the scenario changed nothing"
    assert any(change.reversible for change in changes), changes
    assert all(change.notes for change in changes if change.reversibility == "lossy")
    redo = undo_all(changes, scenario.context)
    _assert_equal(scenario.observe(), before)
    assert undo_all(changes, scenario.context) == []
    _assert_equal(scenario.observe(), before)
    return before, after, redo


def _assert_redone(scenario: Scenario, before: object, after: object, redo: list[Finding]) -> None:
    if redo and all(change.reversible for change in redo):
        undo_all(redo, scenario.context)
        _assert_equal(scenario.observe(), after)
    else:
        _assert_equal(scenario.observe(), before)


def _second_drift(scenario: Scenario) -> Callable[[], object]:
    import pytest

    return scenario.drift_again or pytest.skip("the scenario has no drift_again")


def _refusals(changes: Sequence[Finding], context: Context) -> Iterator[tuple[Finding, Exception]]:
    fresh = _fresh(changes, context)
    for change in _undos(changes, context, False):
        try:
            compensation_for(change.kind).check(change, fresh, force=False)
        except (Conflict, LeftAlone) as refusal:
            yield change, refusal
    raise AssertionError("a colleague's change was no conflict")


def _assert_left_alone(
    scenario: Scenario, changes: Sequence[Finding], plan: Sequence[str], *, force: bool
) -> None:
    drifted = scenario.observe()
    with suppress(Conflict, LeftAlone):
        undo_all(changes, scenario.context, force=force, plan=plan)
    assert scenario.observe() == drifted, "the undo went over a change that its plan did not see"


def _stored(model: _Model) -> _Model:
    """As it comes back from the store, which proves that it is JSON."""
    return model.model_validate(json.loads(json.dumps(model.model_dump())))


def _assert_equal(found: object, expected: object) -> None:
    assert found == expected, f"found {found!r}\nexpected {expected!r}"
