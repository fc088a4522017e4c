"""Settling a conflict: by regions, with given content, or in a merge tool."""

import subprocess
from pathlib import Path

import pytest

from backout.cli import merge_tool
from backout.compensations.files.sides import Sides
from backout.model.errors import BackoutError, BadInput, Refused
from tests.support.trees import LINES, changes, confirm, edit, plan, results, undo


def text(fifth="line 5", middle="line 25", last="line 45"):
    changed = LINES.replace("line 5\n", f"{fifth}\n").replace("line 25\n", f"{middle}\n")
    return changed.replace("line 45\n", f"{last}\n")


AGENTS = text("agent one", last="agent two")
THEIRS = text("person one", "person two", "agent two")
SIDES = Sides("/nowhere/it's [a].py", LINES.encode(), AGENTS.encode(), THEIRS.encode())


@pytest.fixture
async def file(task, here):
    """A person has overwritten the first of the two hunks of 1.1, and edited another line."""
    (here / "a").write_text(LINES)
    await task.write("a", AGENTS)
    (here / "a").write_text(THEIRS)
    return here / "a"


async def test_settled_content_needs_its_own_confirmation_and_can_be_undone(task, file, in_process):
    await task.write("other", "new\n")
    rollback, conflicting = await plan(task, "1", "2")
    assert [item.can_settle for item in conflicting.items] == [False, True]
    assert f"backout show {rollback.id} --conflict 1.1" in conflicting.items[1].forecast[0]
    sides = await rollback.conflict("1.1")
    assert sides == Sides(str(file), SIDES.before, SIDES.after, SIDES.now)

    taken = await rollback.settle("1.1", sides.taking([2]), seen=sides)
    mine = text("hunter2 of both", "person two")
    state = await rollback.settle("1.1", mine.encode(), seen=sides)
    assert len({conflicting.plan, taken.plan, state.plan}) == 3
    assert "-person one\n+hunter2 of both\n" in state.items[1].preview
    assert not state.items[1].trouble and file.read_text() == THEIRS
    with pytest.raises(Refused, match="not the current plan"):
        await rollback.confirm(taken.plan, "sam")

    report = await confirm(rollback, state)
    assert (results(report), file.read_text()) == ({"1.1": "ok", "2.1": "ok"}, mine)
    assert (await changes(task))[0].state == "undone"
    stored = in_process.history_and_logs(rollback.id, task.id)
    assert "hunter2" not in stored and "person one" not in stored
    await undo(task, str(report.step))
    assert (file.read_text(), (await changes(task))[0].state) == (THEIRS, "applied")


async def test_a_file_that_changed_after_it_was_seen_is_left_alone(task, file):
    rollback, _ = await plan(task, "1")
    sides = await rollback.conflict("1.1")
    edit(file, "line 15", "meanwhile")
    with pytest.raises(Refused, match="changed after you saw it"):
        await rollback.settle("1.1", sides.taking([1, 2]), seen=sides)

    sides = await rollback.conflict("1.1")
    state = await rollback.settle("1.1", sides.taking([1, 2]), seen=sides)
    edit(file, "person one", "agent one")  # Now it would even merge.
    latest = file.read_text()
    assert results(await confirm(rollback, state)) == {"1.1": "failed"}
    assert file.read_text() == latest and "meanwhile" in latest


async def test_a_hunk_is_settled_on_the_file_as_newer_undos_leave_it(task, file):
    await task.edit("a", "line 35\n", "later step\n")
    rollback, _ = await plan(task, "1.1@1", "2")
    sides = await rollback.conflict("1.1")
    assert (sides.now, len(sides.regions)) == (SIDES.now, 1)
    state = await rollback.settle("1.1", sides.taking([1]), seen=sides)
    assert results(await confirm(rollback, state)) == {"1.1": "ok", "2.1": "ok"}
    assert file.read_text() == text(middle="person two", last="agent two")
    await undo(task, "1")
    assert file.read_text() == text(middle="person two")


async def test_what_cannot_be_settled_is_refused(task, file, here, monkeypatch):
    (here / "binary").write_bytes(b"\0a")
    await task.shell("printf b >> binary")
    (here / "binary").write_bytes(b"\0c")
    rollback, state = await plan(task, "1", "2")
    sides = await rollback.conflict("1.1")
    for item, why in {"2.1": "nothing to settle", "9.9": "not a change in the plan"}.items():
        with pytest.raises(BadInput, match=why):
            await rollback.settle(item, b"x", seen=sides)
    with pytest.raises(BadInput, match="Line 5 is still a conflict marker"):
        await rollback.settle("1.1", sides.marked(), seen=sides)
    with monkeypatch.context() as inside:
        inside.setenv("BACKOUT_STEP", "1")
        with pytest.raises(Refused, match="inside a step"):
            await rollback.settle("1.1", b"x", seen=sides)
        with pytest.raises(Refused, match="inside a step"):
            merge_tool.run(sides)
    assert (await rollback.select(["1", "2"])).plan == state.plan


async def test_the_command_line_shows_the_sides_and_settles(task, file, in_process, tmp_path):
    rollback, _ = await plan(task, "1")
    shown = in_process("show", rollback.id, "--conflict", "1.1").stdout
    assert (
        "Region 1, line 5: changed since\n  Before the step:\n    line 5\n"
        "  After the step:\n    agent one\n  Now:\n    person one\n"
    ) in shown
    settle = ("select", rollback.id, "--settle", "1.1")
    for wrong in (("select", rollback.id, "--take", "1"), settle, (*settle, "--take", "3")):
        in_process(*wrong, expect=2)
    (tmp_path / "mine").write_text(text("from a file", "person two", "agent two"))
    editing = in_process.using(VISUAL="echo noise; sed -i '/^<<<</,/^>>>>/c from the editor'")
    for ran, line in (
        (in_process.json(*settle, "--content", tmp_path / "mine"), "+from a file"),
        (editing.json(*settle, "--tool"), "+from the editor"),
        (in_process.json(*settle, "--take", "1-2"), "+line 5\n"),
        (taken := in_process.json(*settle, "--take", "2"), "+line 45"),
    ):
        assert line in ran["items"][0]["preview"]
    in_process("confirm", rollback.id, "--plan", taken["plan"])
    assert file.read_text() == text("person one", "person two")


@pytest.fixture
def configure(tmp_path, monkeypatch):
    """Gives sides in a repository whose merge tool is this command."""
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("BACKOUT_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "global"))
    (tmp_path / "global").write_text("[core]\nautocrlf = true\n")
    monkeypatch.delenv("VISUAL", raising=False)
    monkeypatch.delenv("EDITOR", raising=False)

    def tool(command):
        for words in (["init", "-q"], ["config", "merge.tool", "own"]):
            subprocess.run(["git", *words], cwd=tmp_path, check=True)
        subprocess.run(["git", "config", "mergetool.own.cmd", command], cwd=tmp_path, check=True)
        return Sides(str(tmp_path / "it's [a].py"), b"before\n", b"after\n", b"now\xff\n")

    yield tool
    assert {each.name for each in (tmp_path / "home").iterdir()} <= {"merges"}


def test_gits_merge_tool_gets_the_three_sides_byte_for_byte(configure):
    sides = configure('cat "$BASE" "$LOCAL" "$REMOTE" > "$MERGED"')
    assert merge_tool.run(sides) == b"after\nnow\xff\nbefore\n"


def test_a_tool_that_fails_or_leaves_markers_settles_nothing(configure, monkeypatch):
    with pytest.raises(BackoutError, match="There is no merge tool"):
        merge_tool.run(SIDES)
    monkeypatch.setenv("EDITOR", "false")
    with pytest.raises(BackoutError, match="The editor did not succeed"):
        merge_tool.run(SIDES)
    with pytest.raises(BackoutError, match="own did not succeed"):
        merge_tool.run(configure('echo half > "$MERGED"; exit 1'))
    assert merge_tool.run(configure("true")) is None
    with pytest.raises(BackoutError, match="still a conflict marker") as refusal:
        merge_tool.run(configure('sed -i "/^[<>|]/d; s/after/by hand/" "$MERGED"'))
    assert b"by hand" in Path(str(refusal.value).split()[-1]).read_bytes()
    again = merge_tool.run(configure('sed -i "/^=/d" "$MERGED"'))
    assert again == b"now\xff\nby hand\nbefore\n"


async def test_hand_work_outlives_a_change_to_the_file_and_is_not_reopened(task, file, in_process):
    rollback, _ = await plan(task, "1")
    settle, tool = (
        ("select", rollback.id, "--settle", "1.1", "--tool"),
        "sed -i '/^<<</,/^>>>/c {}'",
    )
    editor = f"echo meanwhile >> {file}; {tool.format('by hand')}"
    refusal = in_process.using(VISUAL=editor)(*settle, expect=3).stderr
    kept = Path(refusal.split()[-1])
    assert "changed after you saw it" in refusal and kept.read_text() == text(
        "by hand", "person two"
    )
    again = in_process.using(VISUAL=tool.format("anew"))(*settle)
    assert str(kept) in again.stderr and "by hand" in kept.read_text()
    assert "+anew" in again.stdout and "-meanwhile" not in again.stdout


def test_markers_keep_line_endings_and_a_files_own_are_not_new():
    sides = Sides(
        "a", b"Title\r\n=======\r\nold", b"Title\r\n=======\r\nnew", b"Title\r\n=======\r\nmy"
    )
    assert sides.marked() == (
        b"Title\r\n=======\r\n<<<<<<< now\r\nmy\r\n||||||| after the step\r\nnew\r\n"
        b"=======\r\nold\r\n>>>>>>> before the step\r\n"
    )
    assert sides.new_marker(sides.taking([1])) is None
    assert sides.new_marker(sides.marked()) == 3
    converted = Sides("a", b"1\nold\n3\n", b"1\nnew\n3\n", b"1\r\nmy\r\n3\r\n4\r\n")
    assert converted.taking([1]) == b"1\r\nold\r\n3\r\n4\r\n"


@pytest.mark.slow
def test_a_worker_that_dies_after_writing_a_hunk_or_a_settled_file_ends_truthfully(
    own_backout, tmp_path
):
    (tmp_path / "dying.py").write_text(
        f"""import os
from backout.compensations.files import write
def put(path, *rest, real=write.put):
    real(path, *rest)
    if not os.path.exists(died := {str(tmp_path / "died")!r}) and path.endswith("/a"):
        open(died, "w").close()
        os._exit(9)
write.put = put
"""
    )
    own_backout.home.mkdir(0o700, exist_ok=True)
    (own_backout.home / "settings.toml").write_text(f'plugins = ["{tmp_path}/dying.py"]\n')
    a, b = own_backout.workspace / "a", own_backout.workspace / "b"
    a.write_text(LINES), b.write_text(LINES)
    own_backout.sh("sed -i 's/^line 5$/agent one/; s/^line 45$/agent two/' a b")
    b.write_text(THEIRS)
    rollback = own_backout.json("rollback", "--item", "1.1@2", "--item", "1.2")["rollback"]
    state = own_backout.json("select", rollback, "--settle", "1.2", "--take", "1")
    own_backout("confirm", rollback, "--plan", state["plan"], expect=None)
    report = own_backout.json("show", rollback, "--wait")
    assert (tmp_path / "died").exists() and report["counts"] == {"ok": 2}
    assert a.read_text() == text("agent one")
    assert b.read_text() == text(middle="person two", last="agent two")
    first, second = own_backout.changes()[:2]
    assert (first["undone_hunks"], second["state"]) == ({"numbers": [2], "total": 2}, "undone")
    own_backout.rollback("--item", str(report["step"]))
    assert (a.read_text(), b.read_text()) == (AGENTS, THEIRS)
