"""The picker's plan: conflicts, force, a reviewer, and stopping an undo."""

import asyncio

import pytest

from backout import connect
from tests.picker.person import at_the_picker
from tests.support.isolation import eventually
from tests.support.trees import LINES, edit

pytestmark = pytest.mark.slow

SLOW = """
import pathlib, time
import backout

class Touch(backout.Action, name="slow-touch", reversibility="exact"):
    path: str

    def locate(self):
        return self.path

    def run(self):
        pathlib.Path(self.path).touch()

    def read(self, id):
        return pathlib.Path(id).exists() or None

    def restore(self, id, state):
        pathlib.Path(f"{id}.reached").touch()
        while not pathlib.Path(f"{id}.go").exists():
            time.sleep(0.05)
        pathlib.Path(id).unlink()
"""


@pytest.mark.parametrize("size", [(80, 24), (160, 30)])
async def test_one_conflict_is_settled_one_forced_and_one_left_out(client, in_process, size):
    here = in_process.workspace
    task = await client.start(here)
    for name in ("left", "forced", "settled"):
        (here / name).write_text(LINES)
        await task.shell(f"sed -i 's/^line [124]0$/agent &/' {name}")
        edit(here / name, "agent line 10", "my line 10")
        edit(here / name, "agent line 20", "my line 20")
    untouched = (here / "left").read_text()

    async with at_the_picker(await task.rollback("all"), size) as person:
        await person.sees("In trouble (and 2 more): 3.1 edited settled", without="--force")
        await person.photograph("trouble")
        await person.press("s")
        await person.sees("│ line 10", "│ agent line 10", "│ my line 10", "Taking back 1 of 3")
        await person.press("down", "space")
        await person.sees("> [x] Line 20", "Before the step ← the result")
        await person.photograph("conflict")
        await person.press("enter")
        await person.sees("In trouble (and 1 more): 2.1 edited forced")
        await person.press("tab")
        await person.sees("1.1 edited left")
        await person.press("u")
        await person.sees("In trouble: 2.1 edited forced")
        await person.press("f")
        await person.sees("undo 2 items")
        await person.photograph("forced")
        await person.confirms()
    assert (here / "settled").read_text() == LINES.replace("line 10", "my line 10")
    assert (here / "forced").read_text() == LINES
    assert (here / "left").read_text() == untouched


async def test_it_ends_when_a_reviewer_has_yet_to_agree(client, in_process):
    task = await client.start(owner="sam", reviewer="kim", review="must-agree")
    await task.write("a", "1")
    async with at_the_picker(await task.rollback("all")) as person:
        await person.sees("Carry out this plan?")
        await person.press("y")
        assert await person.ending() == "over"
    assert (person.app.state.phase, person.app.state.confirmed_by) == ("confirming", ["sam"])
    assert (in_process.workspace / "a").exists()


async def test_escape_stops_an_undo_before_its_next_item(own_backout, use_environment, tmp_path):
    here, plugin = own_backout.workspace, tmp_path / "slow_touch.py"
    plugin.write_text(SLOW)
    own_backout.home.mkdir(mode=0o700, exist_ok=True)
    (own_backout.home / "settings.toml").write_text(f'plugins = ["{plugin}"]')
    use_environment(own_backout.env)
    async with connect() as client:
        task = await client.start(here)
        await task.write("older", "stays")
        await task.action("slow-touch", path=f"{tmp_path}/x")
        rollback = await task.rollback("all")
        async with at_the_picker(rollback) as person:
            await person.sees("Carry out this plan?")
            await person.press("y")
            await person.sees("Undoing", "0 of 2")
            await asyncio.to_thread(eventually, (tmp_path / "x.reached").exists)
            await person.photograph("progress")
            await person.press("escape")
            await person.sees("Stopping. What is undone stays undone")
            records, key = client._session.store.rollbacks, person.app.state.key
            await asyncio.to_thread(eventually, lambda: records.get(key).cancelled)
            (tmp_path / "x.go").touch()
            await person.sees("Not all of it worked", "cancelled by sam")
    assert (here / "older").exists() and not (tmp_path / "x").exists()
