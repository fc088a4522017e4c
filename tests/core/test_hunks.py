"""Undoing single hunks of a file's change. Each test reads the disk."""

import subprocess

import pytest

from backout.engine.hooks.briefing import undone_since
from backout.model.errors import BadInput
from backout.reports.diffs import hunks_of
from backout.store.store import Store
from tests.support.trees import LINES, changes, confirm, edit, plan, results, tree, undo

PLACES = {1: "line 5\n", 2: "line 25\n", 3: "line 45\n"}


def having(*hunks):
    text = LINES
    for number in hunks:
        text = text.replace(PLACES[number], f"agent {number}\nmore {number}\n")
    return text


@pytest.fixture
async def file(task, here):
    """Change 1.1 made three hunks in it."""
    (here / "a").write_text(LINES)
    await task.write("a", having(1, 2, 3))
    return here / "a"


async def state_of(task):
    change = (await changes(task))[0]
    return change.state, change.undone_hunks and change.undone_hunks.numbers


async def test_hunks_go_one_by_one_and_come_back_in_any_order(task, file, in_process):
    rollback, state = await plan(task, "1.1@2")
    shown = in_process("show", rollback.id).stdout
    assert "-agent 2\n-more 2\n+line 25\n" in shown and "agent 1" not in shown
    first = await confirm(rollback, state)
    told, _ = undone_since(Store(in_process.home), task.id, 1)
    assert "- edited a (only some of its hunks)" in told
    assert file.read_text() == having(1, 3)
    assert first.items[0].detail == "take hunk 2 of 3 out of a"
    assert first.remaining.counts == {"not selected": 1}
    assert await state_of(task) == ("applied", (2,))
    assert "hunk 2 of 3 undone" in in_process("log", "--task", task.id).stdout
    hunks = hunks_of(in_process.home, task.id, "1.1")
    assert [(h.number, h.added, h.removed, h.undone) for h in hunks] == [
        (1, 2, 1, False),
        (2, 2, 1, True),
        (3, 2, 1, False),
    ]
    assert hunks[2].text.startswith("@@ -42,7 +44,8 @@ 1.1@3\n line 42\n")

    rest = await undo(task, "1.1@1", "1.1@3")
    assert (file.read_text(), await state_of(task)) == (LINES, ("undone", None))
    redo = await undo(task, str(first.step))
    assert (file.read_text(), await state_of(task)) == (having(2), ("applied", (1, 3)))
    await undo(task, str(rest.step))
    assert (file.read_text(), await state_of(task)) == (having(1, 2, 3), ("applied", None))
    await undo(task, str(redo.step))
    assert (file.read_text(), await state_of(task)) == (having(1, 3), ("applied", (2,)))
    await undo(task)
    assert (file.read_text(), await state_of(task)) == (LINES, ("undone", None))


async def test_later_edits_stay_and_only_one_in_the_chosen_hunk_conflicts(task, file):
    await task.edit("a", "line 15\n", "later step\n")
    edit(file, "agent 3", "person")
    theirs = file.read_text()
    assert results(await undo(task, "1.1@1")) == {"1.1": "ok"}
    expected = theirs.replace("agent 1\nmore 1\n", PLACES[1])
    assert file.read_text() == expected

    (item,) = (i for i in (await undo(task, "1.1@3")).items if i.selected)
    assert (item.result, file.read_text()) == ("failed", expected)
    assert "--force 1.1@3" in item.detail
    assert await state_of(task) == ("applied", (1,))

    forced = await undo(task, "1.1@3", force=["1.1"])
    assert file.read_text() == having(2)
    await undo(task, str(forced.step))
    assert file.read_text() == expected


async def test_hunks_of_several_changes_to_a_moved_file_go_in_one_rollback(task, file, here):
    await task.write("a", having(1, 2, 3).replace("line 15", "x").replace("line 35", "y"))
    await task.shell("mv a b")
    before = tree(here)
    (held,) = (i for i in (await undo(task, "1.1@1")).items if i.selected)
    assert held.held and tree(here) == before

    report = await undo(task, "1.1@1", "2.1@2", "3")
    assert list(tree(here)) == ["a"]
    assert file.read_text() == having(2, 3).replace("line 15", "x")
    await undo(task, str(report.step))
    assert tree(here) == before
    assert not any(change.undone_hunks for change in await changes(task))


async def test_the_mode_goes_back_with_the_last_hunk(task, here):
    (file := here / "a").write_text(LINES)
    file.chmod(0o644)
    await task.shell("sed -i 's/^line 5$/x/; s/^line 45$/y/' a; chmod 755 a")
    await undo(task, "1.1@2")
    assert tree(here) == {"a": ("-rwxr-xr-x", LINES.replace("line 5\n", "x\n").encode())}
    await undo(task, "1.1@1")
    assert tree(here) == {"a": ("-rw-r--r--", LINES.encode())}


async def test_the_digest_tells_hunks_apart_though_none_is_left_to_write(task, file):
    file.write_text(LINES)
    rollback, _ = await plan(task, "1")
    names = (["1.1@1"], ["1.1@2"], ["1.1@1", "1.1@2"], ["1.1"], ["1", "1.1@2"])
    plans = [(await rollback.select(each)).plan for each in names]
    assert len(set(plans)) == 4 and plans[3] == plans[4]


async def test_a_plan_that_another_rollback_overtook_does_nothing(task, file):
    first = await undo(task, "1.1@1")
    waiting = await plan(task, "1.1")
    await undo(task, str(first.step))
    assert results(await confirm(*waiting)) == {"1.1": "failed"}
    assert (file.read_text(), await state_of(task)) == (having(1, 2, 3), ("applied", None))


async def test_what_has_no_such_hunk_is_refused_with_the_reason(task, file, here, in_process):
    (here / "binary").write_bytes(b"\0one")
    (here / "huge").write_text("x\n" * 150_001)
    await task.shell("printf two >> binary; echo y >> huge; echo new > made")
    own = (await undo(task, "1.1@1")).step
    rollback, _ = await plan(task, "1")
    for name, why in {
        "1.1@0": "1.1 has 3 hunks",
        "1.1@4": "1.1 has 3 hunks",
        "1.1@1": "already undone",
        "2.1@1": "not text",
        "2.2@1": "too large",
        "2.3@1": "not an edit of a file",
        f"{own}.1@1": "a rollback's own change",
    }.items():
        with pytest.raises(BadInput, match=why):
            await rollback.select([name])
        item = name.partition("@")[0]
        assert item == "1.1" or hunks_of(in_process.home, task.id, item) == []
    with pytest.raises(BadInput, match="has 3 hunks"):
        await task.rollback(items=["1.1@9"])
    with pytest.raises(BadInput, match="only whole changes"):
        await task.keep("1.1@2")


async def test_a_diff_names_its_hunks_and_is_still_a_patch(task, file, here, in_process):
    patch = in_process("diff", "--task", task.id, "1.1").stdout
    headings = [line for line in patch.split("\n") if line.startswith("@@")]
    assert [line.split()[-1] for line in headings] == ["1.1@1", "1.1@2", "1.1@3"]
    assert "no hunk 4" in in_process("diff", "--task", task.id, "1.1@4", expect=2).stderr
    one = in_process("diff", "--task", task.id, "1.1@2").stdout
    for given, left in ((one, having(1, 3)), (patch, LINES)):
        file.write_text(having(1, 2, 3))
        subprocess.run(["git", "apply", "-R"], input=given.encode(), cwd=here, check=True)
        assert file.read_text() == left
