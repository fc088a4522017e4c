"""Every name, parameter and flag of an earlier release is still there. More may be added."""

import pytest

from tests.compatibility.names import broken, current
from tests.compatibility.save import SAVED


def test_nothing_that_was_released_has_gone():
    released = {line for path in SAVED.glob("names-*") for line in path.read_text().splitlines()}
    assert len(released) > 600
    lost = list(broken(sorted(released), current()))
    assert not lost, "\n".join(lost)


@pytest.mark.parametrize(
    ("before", "now"),
    [
        ("f", "g"),
        ("f(a)", "f"),
        ("f(a)", "f async(a)"),
        ("f(a)", "f(b)"),
        ("f(a, b=)", "f(a)"),
        ("f(a, b)", "f(b, a)"),
        ("f(a, b=)", "f(a, c=, b=)"),
        ("f(a=)", "f(a)"),
        ("f(a)", "f(a, b)"),
        ("f(a)", "f(a, *, b)"),
        ("f(a)", "f(*, a)"),
        ("f(a)", "f(a, /)"),
        ("f(*, a=)", "f(**rest)"),
        ("f(*rest)", "f(a=, *rest)"),
        ("f(a, **rest)", "f(a)"),
        ("f(*, --json=)", "f(*, --json:VALUE=)"),
    ],
)
def test_a_change_that_breaks_a_caller_is_reported(before, now):
    assert len(list(broken([before], [now]))) == 1


@pytest.mark.parametrize(
    ("before", "now"),
    [
        ("f(a)", "f(a, b=, *, c=)"),
        ("f(a)", "f(a=)"),
        ("f(a, /)", "f(b, /)"),
        ("f(*, a, b=)", "f(b=, a=)"),
        ("f(*items)", "f(*words, a=)"),
    ],
)
def test_an_addition_is_allowed(before, now):
    assert list(broken([before], [now, "g(a)"])) == []
