"""A save while a permission prompt is open is not the step's, even if the step writes that file."""

import subprocess
import time

import pytest

from backout.compensations.files.rewrites import asked_of, own_writes, patched
from backout.local.agents.base import Agent
from backout.local.hook_shell import shell_script
from tests.agents import story
from tests.agents.driver import Conversation, install, tree
from tests.agents.test_ticks import by_name
from tests.support.isolation import eventually

OLD, MINE = "import os\ndef add(): pass\n", "# mine\n"
SWAP = {"old_string": "add(", "new_string": "add2("}
COMMAND = "sed -i s/25/40/ config.py && echo agent >> README.md"


def talk(backout, agent):
    install(backout, agent)
    return Conversation(backout, agent).started()


def begin_edit(conversation, path):
    tool, given = {
        "claude-code": ("Edit", {"file_path": str(path), **SWAP}),
        "gemini": ("replace", {"file_path": str(path), **SWAP}),
        "opencode": ("edit", {"filePath": str(path), "oldString": "add(", "newString": "add2("}),
        "copilot": ("edit", {"path": str(path), "old_str": "add(", "new_str": "add2("}),
        "codex": (
            "apply_patch",
            {"command": story.patch(f"*** Update File: {path}\n@@\n-{OLD[10:]}+def add2(): pass")},
        ),
    }[conversation.agent]
    return conversation.begin(given, tool)


def save(path, text, *, seen=True):
    """Whole, as editors do. With `seen`, it stays until the worker has looked."""
    (draft := path.parent.parent / "draft").write_bytes(text.encode())
    draft.replace(path)
    time.sleep(0.8 * seen)


@pytest.mark.slow
def test_an_edit_takes_back_only_its_own_part_in_every_agent(backout):
    for agent in ("claude-code", "gemini", "opencode", "copilot", "codex"):
        conversation, path = talk(backout, agent), backout.workspace / f"{agent}.py"
        ending = "\r\n" if agent == "copilot" else "\n"
        path.write_text(OLD)
        call = begin_edit(conversation, path)
        save(path, saved := (OLD + MINE).replace("\n", ending))
        save(path, saved.replace("add(", "add2("), seen=False)
        conversation.end(call)
        conversation.undo(items=["1"])
        assert path.read_bytes() == saved.encode(), agent


def test_what_an_edit_says_it_found_tells_a_last_moment_save_from_a_formatter(backout, claude):
    saved, formatted = (backout.workspace / name for name in ("saved.py", "formatted.py"))
    for path, found, left in (
        (saved, OLD + MINE, OLD.replace("add(", "add2(") + MINE),
        (formatted, OLD, "def add2():\n    pass\n"),
    ):
        path.write_text(OLD)
        call = begin_edit(claude, path)
        save(path, left, seen=False)
        claude.end(call, tool_response={"originalFile": found})
    backout.rollback("files")
    assert tree(backout.workspace) == {"saved.py": OLD + MINE, "formatted.py": OLD}


@pytest.mark.slow
def test_a_formatter_is_the_edits_and_a_mix_that_cannot_be_split_is_unticked(backout):
    opencode = talk(backout, "opencode")
    for name, first in (("formatted.py", OLD.replace("add(", "add2(")), ("mixed.py", OLD + MINE)):
        (path := backout.workspace / name).write_text(OLD)
        call = begin_edit(opencode, path)
        save(path, first)
        save(path, "def add2():\n    pass\n" + MINE * (MINE in first), seen=False)
        opencode.end(call)
    assert "also saved while the tool waited" in by_name(backout)["mixed.py"]["notes"][-1]
    backout.rollback("files")
    assert tree(backout.workspace) == {
        "formatted.py": OLD,
        "mixed.py": f"def add2():\n    pass\n{MINE}",
    }


def test_a_write_gives_back_the_save_that_it_overwrote(backout):
    gemini, path = talk(backout, "gemini"), backout.workspace / "new.py"
    call = gemini.begin({"file_path": str(path), "content": "agent\n"}, "write_file")
    save(path, MINE)
    save(path, "agent\n", seen=False)
    gemini.end(call)
    backout.rollback("files")
    assert path.read_text() == MINE


def in_its_shell(conversation, command):
    env = conversation.backout.env
    if conversation.agent == "claude-code":
        command = f"{conversation.env_file.read_text()}\neval '{command}'"
    elif conversation.agent == "opencode":
        env = env | conversation.send("shell")["env"]
    else:
        script = shell_script(str(conversation.backout.home))
        env = env | {"BASH_ENV": script, "CODEX_THREAD_ID": conversation.session}
    options = {"stdin": subprocess.DEVNULL, "capture_output": True, "check": True}
    done = subprocess.run(["bash", "-ec", command], cwd=conversation.workspace, env=env, **options)
    assert not done.stderr


def wait_at_the_prompt(conversation):
    backout = conversation.backout
    backout.outside("echo 25 | tee config.py README.md other.py moved.py")
    call = conversation.begin(COMMAND)
    backout.outside("echo mine | tee -a config.py README.md other.py; mv moved.py there.py")
    mark = backout.home / "agents/starts" / conversation.task
    eventually(lambda: mark.exists() and mark.read_text(), "the wait to be noticed")
    return call


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["claude-code", "codex", "opencode"])
def test_a_command_takes_back_only_its_own_part(backout, agent):
    conversation = talk(backout, agent)
    call = wait_at_the_prompt(conversation)
    if agent != "opencode":
        in_its_shell(conversation, "cat other.py")  # Another call's shell is not this one's start.
        backout.outside("echo more >> README.md")
    saved = tree(backout.workspace)
    in_its_shell(conversation, COMMAND)
    if agent == "codex":
        backout("down")
    conversation.end(call)
    assert sorted(each["doubtful"] for each in backout.changes()) == [False, False, True, True]
    backout.rollback("files")
    assert tree(backout.workspace) == saved


@pytest.mark.slow
def test_a_command_whose_shell_cannot_say_that_it_starts_is_unticked(backout, claude):
    call = wait_at_the_prompt(claude)
    time.sleep(2)
    began = time.monotonic()
    backout.outside(f"{COMMAND}; touch own.py")
    claude.end(call, duration_ms=round((time.monotonic() - began) * 1000))
    changes = by_name(backout)
    assert not changes["own.py"]["doubtful"]
    for name in ("config.py", "README.md"):
        assert changes[name]["doubtful"] and "permission prompt" in changes[name]["notes"][-1]


def test_a_shell_that_starts_at_once_runs_no_program_for_it(backout, claude):
    mark = backout.home / "agents/starts" / claude.task
    traced = subprocess.run(["bash", "-x", claude.env_file], capture_output=True, env=backout.env)
    assert b"hook_start" not in traced.stderr and mark.read_text() == ""


def test_which_version_a_tool_found():
    edits = [SWAP, {"old_string": "o", "new_string": "0", "replace_all": True}]
    both = asked_of({"edits": edits}, Agent.edit_fields)
    assert own_writes(["add(oo", "add(ooo", "add2(000", "add2( 000"], both) == [1]
    assert own_writes(["add(oo", "add(ooo", "add2( 000"], both) == [1]
    assert own_writes(["add(oo", "add(ooo", "other"], both) == []
    patch = "*** Delete File: a\n*** Add File: b\n+b\n*** Update File: c\n@@ f\n 1\n-2\n@@\n+4"
    sections = patched(story.patch(patch))
    assert own_writes(["a", "a mine", None], sections) == [1]
    assert own_writes([None, "mine", "b\n"], sections) == [1]
    assert own_writes(["1\n2\n", "0\n1\n2\n", "0\n1\n4\n"], sections) == [1]
