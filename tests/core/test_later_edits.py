"""Undoing an edit of a file that others edit too, later or at once. Each test reads the disk."""

import asyncio
import json
import re
from dataclasses import replace

import pytest

from tests.support.isolation import eventually
from tests.support.trees import LINES, confirm, edit, plan, results, tree, undo


async def test_a_later_edit_elsewhere_in_the_file_stays(task, here):
    (here / "a").write_text(LINES)
    await task.edit("a", "line 2\n", "agent\n")
    edit(here / "a", "line 40\n", "person\n")
    rollback, state = await plan(task, "1")
    assert "merges with later changes" in state.items[0].forecast[0]
    assert results(await confirm(rollback, state)) == {"1.1": "ok"}
    assert (here / "a").read_text() == LINES.replace("line 40\n", "person\n")


async def test_a_later_edit_of_the_same_line_conflicts_until_forced_and_force_is_undoable(
    task, here
):
    (here / "a").write_text(LINES)
    await task.edit("a", "line 2\n", "agent\n")
    edit(here / "a", "agent", "person")
    theirs = tree(here)
    report = await undo(task, "1")
    assert results(report) == {"1.1": "failed"}
    assert "conflict: changed since the step (line 2)" in report.items[0].detail
    assert tree(here) == theirs

    forced = await undo(task, "1", force=["1.1"])
    assert (here / "a").read_text() == LINES
    await undo(task, str(forced.step))
    assert tree(here) == theirs


async def test_the_plan_shows_a_merges_result_and_history_does_not(task, here, in_process):
    (here / "a").write_text(LINES)
    await task.edit("a", "line 2\n", "agent's words\n")
    edit(here / "a", "line 4\n", "person's words\n")
    rollback, state = await plan(task, "1")
    shown = in_process("show", rollback.id).stdout
    assert "-agent's words\n+line 2\n line 3\n person's words\n" in shown
    await confirm(rollback, state)
    assert "s words" not in in_process.history_and_logs(rollback.id)


async def test_a_function_that_was_put_back_by_hand_is_not_doubled(task, here):
    function = "def kept():\n    return 1\n\n\n"
    whole = f"import os\n\n\ndef first():\n    pass\n\n\n{function}def last():\n    pass\n"
    (here / "a.py").write_text(whole)
    await task.edit("a.py", function, "")
    (here / "a.py").write_text(theirs := whole.replace("import os", "import sys"))
    (item,) = (await undo(task)).items
    assert (item.result, item.detail) == ("ok", "already as before")
    assert (here / "a.py").read_text() == theirs


@pytest.mark.slow
def test_a_slow_merge_holds_up_no_other_task(own_backout, tmp_path):
    began, go = tmp_path / "began", tmp_path / "go"
    (tmp_path / "slow.py").write_text(
        f"""import os, time
from backout.compensations.files import merge
def slowly(*texts, real=merge.merge):
    open({str(began)!r}, "w").close()
    while not os.path.exists({str(go)!r}): time.sleep(0.02)
    os.remove({str(go)!r})
    return real(*texts)
merge.merge = slowly
"""
    )
    own_backout.home.mkdir(0o700, exist_ok=True)
    (own_backout.home / "settings.toml").write_text(f'plugins = ["{tmp_path}/slow.py"]\n')
    (own_backout.workspace / "a").write_text(LINES)
    # Looking for an action makes the worker load its plugins.
    (tmp_path / "task.json").write_text(
        '{"workspace": "aside", "steps": [{"action": {"name": "none"}}]}'
    )
    (tmp_path / "aside").mkdir()
    replace(own_backout, workspace=tmp_path)("submit", "task.json", expect=None)
    own_backout.sh("sed -i 2s/line/agent/ a")
    own_backout.outside("echo mine >> a")
    (other := replace(own_backout, workspace=tmp_path / "other")).workspace.mkdir()

    def beside_a_step(*command):
        waiting = own_backout.spawn(*command, "--json")
        eventually(began.exists)
        began.unlink()
        other.sh("echo 1 >> ran")
        go.touch()
        return json.loads(waiting.communicate()[0])

    state = beside_a_step("rollback", "all")
    assert beside_a_step("confirm", state["rollback"], "--plan", state["plan"])["counts"] == {
        "ok": 1
    }
    assert (other.workspace / "ran").read_text() == "1\n1\n"


async def test_edits_that_are_sent_together_all_land_and_are_undone_alone(client, task, here):
    (here / "a").write_text(LINES)
    tasks = [task, await client.start(here)]
    await asyncio.gather(
        *(tasks[n % 2].edit("a", f"line {n}\n", f"edit {n}\n") for n in range(1, 31))
    )
    assert (here / "a").read_text().count("edit") == 30
    assert set((await undo(task)).counts) == {"ok"}
    assert (here / "a").read_text() == re.sub(r"line ([12]?[13579])\n", r"edit \1\n", LINES)


async def test_an_undo_and_another_tasks_edits_of_its_file_lose_nothing(client, task, here):
    (here / "a").write_text(LINES)
    await task.edit("a", "line 1\n", "agent\n")
    other, undoing = await client.start(here), asyncio.ensure_future(undo(task))
    for number in range(20, 40):
        await other.edit("a", f"line {number}\n", f"edit {number}\n")
    undone, text = results(await undoing) == {"1.1": "ok"}, (here / "a").read_text()
    assert (text.count("edit"), "agent" in text) == (20, not undone)
