"""The rules of holds and of their order, with no system behind them."""

from backout.model.change import Change, Ties
from backout.planning.holds import Tied, find_holds, in_order


def change(step, thing, effect="update", *, selected=False, forced=False, users=None, **more):
    ties = Ties(**{name: more.pop(name) for name in Ties.model_fields if name in more})
    fields = {"kind": "test", "label": thing, "reverse": "undo", "reversibility": "exact"} | more
    made = Change(item=f"{step}.1", id=thing, effect=effect, **fields)
    place = made.position
    return Tied(made, ties, place, place, effect == "create", selected, forced, users or {})


def chosen(*arguments, **more):
    return change(*arguments, selected=True, **more)


def outcome(*changes):
    """The things in the order of undoing, and those that are held. `changes` are oldest first."""
    selected = [each for each in reversed(changes) if each.selected]
    find_holds(selected, [each for each in changes if not each.selected])
    order = [each.change.id for each in in_order(selected)]
    return order, {each.change.id for each in selected if each.held}


def test_a_hold_spreads_to_parts_and_to_what_they_need_but_not_through_force():
    def held(forced):
        return outcome(
            chosen(1, "key", "create"),
            chosen(2, "role", "create", forced=forced),
            chosen(3, "policy", part_of=["role"], uses=["key"]),
            chosen(4, "queue", "create"),
            change(5, "function", uses=["role"]),
        )[1]

    assert held(False) == {"role", "policy", "key"}
    assert held(True) == set()


def test_only_a_later_change_that_says_so_ends_a_use():
    def held(effect, reversibility):
        return outcome(
            chosen(1, "role", "create"),
            change(2, "function", uses=["role"], state="kept"),
            change(3, "function", effect, reversibility=reversibility),
        )[1]

    assert held("update", "exact") == held("delete", "manual") == set()
    assert held("update", "manual") == held("other", "irreversible") == {"role"}


def test_a_setting_goes_with_its_thing_unless_it_is_kept():
    def held(state):
        setting = change(2, "tags", part_of=["bucket"], state=state)
        return outcome(chosen(1, "bucket", "create"), setting)[1]

    assert (held("applied"), held("kept")) == (set(), {"bucket"})


def test_a_live_user_holds_unless_it_goes_first():
    role = {"users": {"function": "the function"}}
    assert outcome(chosen(2, "role", "create", **role)) == (["role"], {"role"})
    both = outcome(chosen(1, "function"), chosen(2, "role", "create", **role))
    assert both == (["function", "role"], set())


def test_things_that_need_each_other_still_get_an_order_in_which_none_waits_for_a_later_one():
    one = chosen(1, "one", "create", users={"two": "two"})
    two = chosen(2, "two", "create", users={"one": "one"})
    assert outcome(one, two) == (["two", "one"], set())
    assert (list(two.after), list(one.after)) == ([], [two])


def test_a_backup_is_held_unless_its_source_comes_back_whole():
    def held(reversibility):
        deletion = chosen(2, "disk", "delete", reversibility=reversibility)
        return outcome(chosen(1, "copy", "create", backup_of=["disk"]), deletion)[1]

    assert (held("exact"), held("lossy")) == (set(), {"copy"})
