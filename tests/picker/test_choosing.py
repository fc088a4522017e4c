"""Keys pressed in the picker, against a real worker, and what they do to the disk."""

import re

import pytest

from tests.picker.django_project import WANTED, seven_requests
from tests.picker.person import at_the_picker
from tests.support.trees import tree

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("size", [(80, 24), (160, 30)])
async def test_seven_requests_in_a_django_project(client, in_process, size):
    here = in_process.workspace
    task = await seven_requests(client, here)
    before = tree(here)
    async with at_the_picker(await task.rollback(), size) as person:
        screen = await person.sees("Request 1 Add an Order model", without="reading")
        await person.photograph("start")
        assert re.findall(r"\[ \] Request (\d)", screen) == list("7654321")
        assert "Nothing ticked" in screen and "+An order is paid once the bank says so." in screen
        assert re.search(r"Make fixtures for the tests +118 changes +\+117 +\d\d:\d\d", screen)
        beside = bool(re.search(r"Request 7 .*│ Request 7: Add a paid flag", screen))
        assert beside == (size[0] == 160)

        await person.search("csrfview")
        assert re.search(r'\[ \] @2 - "django.middleware.csrf.Csrf', person.row)
        await person.press("space")
        await person.sees("1 hunk ticked", "[~] Request 2", without="Request 7")
        await person.photograph("search")
        await person.press("enter")
        await person.sees("Carry out this plan?", "shop/settings.py")
        await person.photograph("plan")
        await person.press("enter", "enter", "space")
        await person.sees("Enter undoes nothing")
        assert tree(here) == before
        await person.confirms()
    assert (here / "shop/settings.py").read_text() == WANTED
    assert {name for name, now in tree(here).items() if now != before[name]} == {"shop/settings.py"}
