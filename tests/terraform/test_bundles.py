"""Many changes, one saved plan."""

from dataclasses import replace

import pytest

from backout.compensations.context import Chosen
from backout.compensations.registry import compensation_for
from backout.model.errors import BackoutError, Conflict
from backout.testing import plan_all
from tests.support.terraform import commands
from tests.terraform.conftest import data


def outcomes(project, changes, refused=()):
    """Undo a bundle as the engine does, which may refuse an item after its check."""
    context = replace(
        project.context,
        memo={},
        selected={each.id for each in changes},
        bundle=[Chosen(each, False) for each in reversed(changes)],
    )
    found, reversals = {}, {}
    for stage in ("check", "undo"):
        for change in reversed(changes):
            name, kind = change.data["address"].split(".")[1], compensation_for(change.kind)
            try:
                if stage == "check":
                    reversals[name] = kind.check(change, context, force=False)
                    if name not in refused:
                        kind.keep(change, reversals[name], context)
                elif name not in (*found, *refused):
                    kind.undo(change, reversals[name], context)
                    kind.verify(change, reversals[name], replace(context, memo={}))
            except BackoutError as error:
                found[name] = str(error)
    return found


def test_creates_and_updates_of_several_applies_go_straight_back_in_one_apply(project):
    def text(a, b):
        return data("a", a) + data("b", b) + data("follower", "terraform_data.a.output")

    project.watch()
    project.apply(text(1, 1))
    before = project.resources()
    changes = project.apply(text(2, 1) + data("new", 1))
    changes += project.apply(text(3, 2) + data("new", 2) + data("newer", "terraform_data.new.id"))
    assert project.roll_back(changes) == (3, 1)
    assert project.resources() == before


def test_a_value_that_came_back_by_itself_needs_no_write(project):
    project.watch()
    changes = [project.apply(data("a", value))[0] for value in ('"good"', '"bad"', '"good"')]
    assert project.roll_back(changes[1:])[1] == 0
    assert project.inputs() == {"a": "good"}


def test_what_someone_set_between_two_applies_is_not_joined_over(project):
    _, ours, _, again = (project.apply(data("a", number))[0] for number in range(4))
    with pytest.raises(Conflict, match="changed since the step"):
        project.undo([ours, again])
    assert project.inputs() == {"a": 2}


def test_the_plan_leaves_out_a_conflict_what_needs_it_and_an_item_that_is_refused(project):
    def text(a, value):
        follower = data("follower", f'"${{terraform_data.a.id != ""}} {value}"')
        return data("a", a) + follower + data("b", value) + data("refused", value)

    def made(top):
        return data("base") + data("top", top, "depends_on = [terraform_data.base]") + data("free")

    project.apply(text(1, 1))
    changes = project.apply(text(2, 2) + made(1))
    project.write(text(7, 2) + made(7))
    project.by_hand()
    failed = outcomes(project, changes, refused=["refused"])
    assert sorted(failed) == ["a", "base", "follower", "top"]
    assert "changed since" in failed["top"] and "terraform_data.top" in failed["base"]
    expected = {"a": 7, "follower": "true 2", "b": 1, "refused": 2, "base": "1", "top": 7}
    assert project.inputs() == expected


def test_a_resource_that_refuses_to_go_stops_no_other_and_its_own_rules_still_apply(project):
    def on_destroy(command):
        return f'provisioner "local-exec" {{\nwhen = destroy\ncommand = "{command}"\n}}'

    project.apply(data("old", 1))
    changes = project.apply(
        data("old", 2)
        + data("guarded", extra="lifecycle { prevent_destroy = true }")
        + data("stuck", extra=on_destroy("exit 1"))
        + data("tidy", extra=on_destroy("touch tidied"))
    )
    failed = outcomes(project, changes)
    assert sorted(failed) == ["guarded", "stuck"] and "prevent_destroy" in failed["guarded"]
    assert project.inputs() == {"old": 1, "guarded": "1", "stuck": "1"}
    assert (project.folder / "tidied").exists()


def test_an_apply_that_says_yes_and_does_nothing_fails_when_read_back(either):
    either.watch()
    either.apply(data("a", 1))
    changes = either.apply(data("a", 2))
    wrapper = either.log.with_suffix("")
    wrapper.write_text(wrapper.read_text().replace("exec ", '[ "$1" = apply ] || exec '))
    with pytest.raises(BackoutError, match="reads back with another input"):
        either.undo(changes)
    assert either.inputs() == {"a": 2}


def test_a_plan_is_read_again_only_if_it_differs(either):
    either.watch()
    either.apply(data("a", 1) + data("b", 1))
    changes = either.apply(data("a", 2) + data("b", 2))
    commands(either.log)
    plan_all(changes, either.context)
    plan_all(changes, either.context)
    assert commands(either.log) == ["plan", "show", "plan"]
    either.write(data("a", 7) + data("b", 2))
    either.by_hand()
    with pytest.raises(Conflict, match="changed since the step"):
        either.undo(changes)
    assert either.inputs()["a"] == 7
