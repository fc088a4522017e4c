from hypothesis import given
from hypothesis import strategies as st

from backout.compensations.kubernetes.fields import clashes, edits, merge_patch, put_back

WORDS = st.sampled_from("abc")
VARIABLES = st.lists(st.fixed_dictionaries({"name": WORDS, "value": WORDS}), min_size=1, max_size=3)
CONTAINERS = st.fixed_dictionaries({"name": WORDS}, optional={"env": VARIABLES, "image": WORDS})
STATES = st.fixed_dictionaries(
    {},
    optional={
        "labels": st.dictionaries(WORDS, WORDS, min_size=1),
        "probe": st.dictionaries(WORDS, WORDS),
        "args": st.lists(WORDS, max_size=2),
        "containers": st.lists(CONTAINERS, max_size=3),
    },
)


@given(STATES, STATES)
def test_with_no_later_change_putting_back_gives_the_earlier_state(before, after):
    touched = list(edits(before, after))
    assert not any(clashes(edit, after) for edit in touched)
    assert put_back(after, before, touched) == before


@given(STATES, STATES, STATES)
def test_putting_back_twice_is_the_same_as_once(before, after, live):
    touched = [edit for edit in edits(before, after) if not clashes(edit, live)]
    once = put_back(live, before, touched)
    assert put_back(once, before, touched) == once


def test_a_field_of_a_container_that_has_since_gone_clashes():
    before = {"containers": [{"name": "a", "image": "1"}]}
    (edit,) = edits(before, {"containers": [{"name": "a"}]})
    assert clashes(edit, {"containers": [{"name": "b"}]})


def test_a_patch_names_the_keys_that_must_go():
    patch = merge_patch({"labels": {"a": "1"}, "probe": {"b": 1}, "same": 1}, {"same": 1})
    assert patch == {"labels": {"a": None}, "probe": None}
