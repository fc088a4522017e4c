"""Keys pressed in the picker, against a real worker, and what they do to the disk."""

import re

import pytest

from backout import connect
from tests.picker.django_project import WANTED, seven_requests
from tests.picker.person import at_the_picker
from tests.support.trees import LINES, tree

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("size", [(80, 24), (160, 20)])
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
        await person.press("escape")
        await person.sees("[~] Request 2", "Request 3", "@3 + PAGE_SIZE = 50")
        await person.pilot.resize_terminal(140, 18)
        await person.sees("│ 4.1@2 edited shop/settings.py")
        await person.photograph("hunk")
        await person.pilot.resize_terminal(*size)
        await person.press("enter")
        await person.sees("Carry out this plan?", "shop/settings.py")
        await person.photograph("plan")
        await person.press("enter", "enter", "space")
        await person.sees("Enter undoes nothing")
        assert tree(here) == before
        await person.confirms()
    assert person.keys < 15
    assert (here / "shop/settings.py").read_text() == WANTED
    assert {name for name, now in tree(here).items() if now != before[name]} == {"shop/settings.py"}


async def test_ticking_a_request_a_step_and_a_hunk_then_changing_ones_mind(client, in_process):
    here = in_process.workspace
    (here / "long").write_text(LINES)
    task = await client.start(here)
    task.begin_turn("first")
    await task.write("long", LINES.replace("line 2\n", "two\n").replace("line 40\n", "forty\n"))
    await task.shell("touch a b")
    task.begin_turn("second")
    await task.shell("touch c kept; mkdir node_modules")
    await task.keep(f"file:{here}/kept")

    async with at_the_picker(await task.rollback(items=["1.1@2"])) as person:
        await person.sees("Carry out this plan?")
        await person.press("c")
        await person.sees("1 hunk ticked", without="reading")
        await person.press("space")
        await person.sees("1 change and 1 hunk ticked", "Left unticked: 1 change")
        await person.press("down", "down", "down")
        await person.sees("it was marked to keep")
        await person.photograph("kept")
        await person.press("question_mark")
        await person.sees("search requests, commands")
        await person.photograph("help")
        await person.press("escape", "enter")
        await person.sees("Carry out this plan?", "undo 2 items")
        await person.press("escape")
        await person.sees("1 change and 1 hunk ticked")
        await person.search("touch a")
        await person.press("space", "escape")
        await person.sees("3 changes and 1 hunk ticked", "Request 2")
        await person.press("enter")
        await person.confirms()
    assert set(tree(here)) == {"long", "kept", "node_modules"}
    assert (here / "long").read_text() == LINES.replace("line 2\n", "two\n")

    async with at_the_picker(await task.rollback()) as person:
        await person.sees("Rollbacks", without="reading")
        await person.press("end", "right", "right", "enter")  # With no tick, Enter takes the row.
        await person.confirms()
    assert set(tree(here)) == {"long", "kept", "node_modules", "a", "b", "c"}
    assert "forty" in (here / "long").read_text()


async def test_from_a_machine_that_has_only_the_cluster(client, in_process, tmp_path, monkeypatch):
    task = await client.start(in_process.workspace)
    await task.write("a", "first\n")
    await task.write("b", "second\n")
    monkeypatch.setenv("BACKOUT_ADDRESS", in_process.json("status")["address"])
    async with connect(tmp_path / "empty") as remote:
        assert remote._session.store is None
        rollback = await remote.task(task.id).rollback()
        async with at_the_picker(rollback) as person:
            await person.sees("2.1 created b", "No diff", "[audit]")
            await person.photograph("remote")
        (in_process.home / "settings.toml").write_text("[audit]\ncontents = true\n")
        async with at_the_picker(rollback) as person:
            await person.sees("+second")
            await person.search("first")
            await person.sees("+first")
            await person.press("enter")
            await person.confirms()
    assert set(tree(in_process.workspace)) == {"b"}
