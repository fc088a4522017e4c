"""A ledger is the same in whatever order its entries reached history."""

from itertools import permutations

from backout.model.change import UNCHANGED, Change
from backout.model.entries import Kept, Recorded, StepResult, StepStart, Turn
from backout.planning.fold import fold


def change(item, **fields):
    plain = {"kind": "file", "id": f"file:{item}", "label": item, "reverse": ""}
    return Change(item=item, effect="update", reversibility="exact", **plain | fields)


def start(step, **fields):
    return StepStart(step=step, ticket=str(step), summary="", **fields)


def result(step, *changes, undone=()):
    return StepResult(step=step, state="done", changes=changes, count=len(changes), undone=undone)


def recorded(step, *changes, count):
    return Recorded(step=step, call="c", summary="", settled=True, changes=changes, count=count)


def in_every_order(*entries):
    """The one ledger that all orders give. The starts come last, as the home's do."""
    starts = [start(step) for step in sorted({e.step for e in entries if hasattr(e, "step")})]
    first, *rest = (fold("t", [*order, *starts]) for order in permutations(entries))
    assert all(each == first for each in rest)
    return first


def states(ledger):
    return {each.item: each.state for each in ledger.changes()}


def test_a_keep_holds_whether_it_came_before_or_after_what_it_names():
    ledger = in_every_order(
        recorded(1, change("1.1"), count=1),
        result(1, change("1.1"), change("1.2"), change("1.3")),
        Kept(items=("1.1-2",)),
        result(2, change("2.1")),
    )
    assert states(ledger) == {"1.1": "kept", "1.2": "kept", "1.3": "applied", "2.1": "applied"}


def test_a_step_kept_whole_takes_in_what_it_records_later():
    ledger = in_every_order(
        Kept(items=(), steps=(1,)),
        result(1, change("1.1")),
        recorded(1, change("1.2"), count=2),
        result(2, change("2.1")),
    )
    assert states(ledger) == {"1.1": "kept", "1.2": "kept", "2.1": "applied"}


def test_undos_and_redos_apply_in_the_order_in_which_they_ran():
    ledger = in_every_order(
        result(1, change("1.1"), change("1.2"), change("1.3")),
        Kept(items=("1.1-2",)),
        result(2, change("2.1", undoes="1.1"), change("2.2", undoes="1.2"), undone=("1.1-2",)),
        result(3, change("3.1", undoes="2.1", renews=True, id="file:new"), undone=("2.1",)),
        result(4, change("4.1", undoes="1.3"), undone=("1.3",)),
    )
    assert states(ledger) == {
        "1.1": "kept",
        "1.2": "undone",
        "1.3": "undone",
        "2.1": "undone",
        "2.2": "applied",
        "3.1": "applied",
        "4.1": "applied",
    }
    redone = ledger.steps[0].changes[0]
    assert (redone.record, redone.id) == ("3.1", "file:new")


def test_a_call_that_is_settled_late_takes_its_placeholders_place_and_its_keep():
    real = (change("1.1", settles="1.1", label="real"), change("1.4", settles="1.1"))
    ledger = in_every_order(
        result(1, change("1.1"), change("1.2"), change("1.3")),
        Kept(items=("1.1",)),
        recorded(1, *real, count=4),
        recorded(1, change("1.2", settles="1.2", kind=UNCHANGED), count=4),
    )
    assert states(ledger) == {"1.1": "kept", "1.3": "applied", "1.4": "kept"}
    assert (ledger.steps[0].changes[0].label, ledger.steps[0].omitted) == ("real", 0)


def test_turns_are_numbered_by_their_steps():
    starts = [start(n, turn=Turn(id=name, prompt=name)) for n, name in enumerate("abc", 1)]
    for order in permutations(starts):
        assert [each.prompt for each in fold("t", order).turns] == ["a", "b", "c"]
