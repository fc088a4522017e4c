import json
import subprocess
from pathlib import Path

import pytest

from backout.local.agents import agent_named
from backout.local.hook_events import read_event
from backout.local.launch import worker_is_alive
from tests.agents import story
from tests.agents.driver import AGENTS, SHELL_TOOL, Conversation, cli, context, install, tree
from tests.support.isolation import eventually

NOTIFICATION = (
    "<task-notification>\n<task-id>b1</task-id>\n<tool-use-id>{}</tool-use-id>\n"
    "<output-file>/tmp/b1.output</output-file>\n<status>failed</status>\n"
    '<summary>Background command "x" failed with exit code 4</summary>\n</task-notification>'
)


def conversation_with(backout, agent):
    install(backout, agent)
    return Conversation(backout, agent).started()


def items(conversation):
    """Each step's state, and each change's file name with `?` if it is doubtful."""
    return [
        (step.state, sorted(c.id.rpartition("/")[2] + "?" * c.doubtful for c in step.changes))
        for step in conversation.ledger().steps
    ]


@pytest.mark.parametrize("agent", AGENTS)
def test_the_real_clients_payloads_give_steps_and_the_middle_one_is_undone(backout, agent):
    install(backout, agent)
    conversation, texts = Conversation(backout, agent), iter(["draft\n", "final\n"])
    story.prepare(backout.workspace)

    for payload in conversation.payloads():
        assert conversation.deliver(payload).keys() <= {"env"}
        if payload["hook_event_name"] != conversation.names["before"]:
            continue
        if payload["tool_name"] == SHELL_TOOL[agent]:
            backout.outside(f"({payload['tool_input']['command']}) || true")
        else:
            (backout.workspace / "notes.txt").write_text(next(texts))

    story.check_and_undo_the_middle(conversation)


def test_undoing_one_conversation_leaves_the_work_of_another(backout, claude):
    gemini = conversation_with(backout, "gemini")
    lines = [f"{number}\n" for number in range(20)]
    (backout.workspace / "shared.txt").write_text("".join(lines))
    claude.sh("sed -i 2s/.*/claude/ shared.txt; echo a > claude.txt")
    gemini.sh("sed -i 18s/.*/gemini/ shared.txt")
    claude.write("more.txt", "b")
    gemini.write("gemini.txt", "c")

    claude.undo("all")

    lines[17] = "gemini\n"
    assert tree(backout.workspace) == {"shared.txt": "".join(lines), "gemini.txt": "c"}


def test_the_last_turn_is_undone_and_the_agent_is_told_once(backout, claude):
    claude.write("first.txt", "1")
    claude.prompt("second request, with TOKEN=hunter2hunter2")
    claude.write("second.txt", "2")
    offer = claude.prompt("/rollback second")

    assert offer["decision"] == "block" and "first.txt" not in offer["reason"]
    assert "[x] 2.1" in offer["reason"]
    assert offer["reason"].endswith(f"backout rollback --task {claude.task} second")
    assert "nothing to undo" in claude.prompt("/rollback infra")["reason"]
    prompts = [turn.prompt for turn in claude.ledger().turns]
    assert prompts == ["first request", "second request, with TOKEN=[redacted]"]

    claude.undo(turn="last")

    assert tree(backout.workspace) == {"first.txt": "1"}
    told = context(claude.prompt("third"))
    assert "second.txt" in told and "first.txt" not in told
    assert claude.prompt("fourth") == {}


def test_edits_by_hand_after_esc_are_not_ticked(backout, claude):
    claude.write("finished.txt", "1")
    claude.begin("./long-build.sh")
    (backout.workspace / "by-hand.txt").write_text("mine")
    claude.prompt("stop that")

    assert items(claude) == [("done", ["finished.txt"]), ("in_doubt", ["by-hand.txt?"])]
    claude.undo()
    assert tree(backout.workspace) == {"by-hand.txt": "mine"}


def test_a_refused_call_casts_no_doubt_on_the_next(claude):
    refused = claude.begin("./deploy.sh")
    claude.send("batch", tool_calls=[refused])
    claude.sh("touch next")

    assert items(claude) == [("in_doubt", []), ("done", ["next"])]


def test_the_hook_after_a_batch_starts_python_only_while_a_step_is_open(own_backout):
    install(own_backout, "claude-code")
    one, other = (Conversation(own_backout, "claude-code").started() for _ in range(2))
    refused = one.begin("./deploy.sh")
    other.sh("touch theirs")
    one.send("batch", tool_calls=[refused])
    assert [step.state for step in one.ledger().steps] == ["in_doubt"]

    unreadable = b"x" * 1_000_000
    assert one.raw("PostToolBatch", unreadable).stdout == b""
    one.begin("./deploy.sh")
    assert b"not JSON" in one.raw("PostToolBatch", unreadable).stdout


def test_parallel_shell_calls_with_no_ids_each_find_their_end(backout):
    gemini = conversation_with(backout, "gemini")
    calls = [gemini.begin(command) for command in ("touch a", "touch b", "touch a")]
    backout.outside("touch a b")
    gemini.end(calls[1], tool_response={"llmContent": "Exit Code: 1\nProcess Group PGID: 7"})
    for call in (calls[0], calls[2]):
        gemini.end(call)

    assert items(gemini) == [(state, ["a?", "b?"]) for state in ("done", "failed", "done")]


def test_a_subagents_step_outlasts_the_main_agents_stop(backout, claude):
    call = claude.begin("make", agent_id="helper")
    claude.send("stop")
    claude.prompt("Meanwhile, a question")
    backout.outside("touch built")
    claude.end(call)

    assert items(claude) == [("done", ["built"])]


@pytest.mark.slow
def test_gc_may_take_a_conversation_only_once_it_has_ended(backout, claude):
    claude.write("a", "")

    def would_expire():
        report = backout.json("gc", "--dry-run", "--older-than", "0")
        return claude.task in [each["name"] for each in report["tasks"]]

    assert not would_expire()
    claude.send("end")
    assert would_expire()
    backout.using(CLAUDECODE="1")("gc", "--older-than", "36500", expect=3)


@pytest.mark.parametrize("outlives_turn", [False, True])
def test_a_background_command_is_detached_and_ends_with_its_notification(
    backout, claude, outlives_turn
):
    call = claude.begin("make slow")
    claude.end(call, tool_response={"backgroundTaskId": "b1"})
    claude.sh("touch meanwhile")
    if outlives_turn:
        claude.send("stop")
    backout.outside("touch late")
    claude.prompt(NOTIFICATION.format(call["tool_use_id"]))
    claude.write("after.txt", "")

    first = ("in_doubt", ["late?"]) if outlives_turn else ("failed", ["late"])
    assert items(claude) == [first, ("done", ["meanwhile"]), ("done", ["after.txt"])]
    steps = claude.ledger().steps
    assert (steps[0].detached, steps[0].exit_code, steps[2].turn) == (True, 4, 1)


def test_codex_patches_that_fail_move_files_or_come_through_the_shell(backout):
    codex = conversation_with(backout, "codex")
    backout.outside("echo a > a; echo b > b")
    text = story.patch("*** Update File: a\n*** Move to: dir/c\n@@\n-a\n+c\n*** Delete File: b")
    codex.begin(text, "apply_patch")
    shell = codex.begin(f"apply_patch <<'EOF'\n{text}EOF")
    nested = codex.begin(text, "apply_patch", parent_tool_use_id=shell["tool_use_id"])
    backout.outside("mkdir dir; echo c > dir/c; rm a b")
    codex.end(nested)

    assert items(codex) == [("in_doubt", []), ("done", []), ("done", ["a", "b", "c", "dir"])]
    codex.undo()
    assert tree(backout.workspace) == {"a": "a\n", "b": "b\n"}


def test_notebooks_are_steps_unknown_tools_are_manual_and_reads_are_nothing(backout, claude):
    for tool in ("Read", "Agent", "mcp__tracker__list_issues", "mcp__backout__write"):
        claude.end(claude.begin({"file_path": "x"}, tool))
    claude.sh("ls | wc -l")
    call = claude.begin({"notebook_path": str(backout.workspace / "n.ipynb")}, "NotebookEdit")
    backout.outside("echo {} > n.ipynb")
    claude.end(call)
    claude.end(claude.begin({"title": "x"}, "mcp__tracker__get_or_create_issue"))
    claude.end(claude.call("./only-its-end-arrives.sh"))

    steps = claude.ledger().steps
    assert [(step.summary, step.changes[0].reversibility) for step in steps] == [
        ("edit n.ipynb", "exact"),
        ("mcp__tracker__get_or_create_issue", "manual"),
        ("./only-its-end-arrives.sh", "manual"),
    ]


def test_a_resumed_conversation_goes_on_in_its_task_and_after_a_finish_in_a_new_one(
    backout, claude
):
    claude.write("one", "")
    claude.begin("./cut-off.sh")
    other = conversation_with(backout, "gemini")
    other.write("other", "")
    claude.send("start", source="resume")
    claude.prompt("again")
    claude.write("two", "")

    assert backout.json("log")["task"] == claude.task
    assert [state for state, _ in items(claude)] == ["done", "in_doubt", "done"]
    claude.api(lambda task: task.finish())
    claude.write("three", "")
    claude.task += ".2"
    assert items(claude) == [("done", ["three"])]


def test_a_conversation_is_recorded_after_it_leaves_its_workspace(backout, tmp_path):
    codex = conversation_with(backout, "codex")
    codex.end(codex.begin("touch elsewhere", cwd=str(tmp_path)))

    assert [change.reversibility for change in codex.ledger().changes()] == ["manual"]


@pytest.fixture
def with_tool(backout, tmp_path):
    """The shims find a `gcloud` that does nothing, whose unknown writes become manual items."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/gcloud").write_text("#!/bin/sh\n")
    (tmp_path / "bin/gcloud").chmod(0o755)
    return backout.using(tmp_path)


def run_in_shell(conversation, command):
    script = f". {conversation.env_file}; eval '{command}'; true"
    subprocess.run(["bash", "-c", script], env=conversation.backout.env, check=True)


def test_a_shim_finds_its_step_among_parallel_ones_or_opens_one(with_tool):
    claude = conversation_with(with_tool, "claude-code")
    script = with_tool.workspace / "deploy.sh"
    script.write_text('gcloud app services "$1"\n')
    calls = [claude.begin(f"sh {script} {name}") for name in ("set-traffic", "update")]
    run_in_shell(claude, f"sh {script} set-traffic")
    for call in calls:
        claude.end(call)
    run_in_shell(claude, f"sh {script} set-traffic")

    steps = eventually(lambda: (found := claude.ledger().steps)[2:] and found, "the third step")
    assert [len(step.changes) for step in steps] == [1, 0, 1]
    assert steps[2].summary.endswith("(unattributed)")


@pytest.mark.slow
def test_a_pause_needs_no_worker_and_shows_as_a_gap(own_backout, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/gcloud").symlink_to("/usr/bin/touch")
    backout = own_backout.using(tmp_path)
    claude = conversation_with(backout, "claude-code")
    claude.write("before", "")
    assert cli(backout, "pause", "--by", "ops") == 0
    assert [note.kind for note in eventually(lambda: claude.ledger().notes)] == ["pause"]
    assert cli(backout, "down") == 0

    claude.sh("touch unrecorded")
    run_in_shell(claude, f"gcloud {backout.workspace}/by-tool")
    assert "paused" in claude.send("start")["systemMessage"]
    assert cli(backout, "resume", "--by", "ops") == 0
    assert not worker_is_alive(str(backout.home))
    claude.write("after", "")

    assert items(claude) == [("done", ["before"]), ("done", ["after"])]
    notes = [(note.kind, note.by, note.after_step) for note in claude.ledger().notes]
    assert notes == [("pause", "ops", 1), ("resume", "ops", 1)]
    assert set(tree(backout.workspace)) == {"before", "unrecorded", "by-tool", "after"}


def test_edits_of_one_file_that_are_announced_together_give_one_sure_change(backout):
    copilot, path = conversation_with(backout, "copilot"), backout.workspace / "a"
    path.write_text("0")
    first, second, other = (
        copilot.begin({"path": name, "new_str": new}, "edit", timestamp=1)
        for name, new in (("a", "1"), ("a", "2"), ("b", "1"))
    )

    path.write_text("1")
    copilot.end(first)
    path.write_text("2")
    (backout.workspace / "b").write_text("1")
    assert copilot.end(second) == copilot.end(other) == {}

    assert items(copilot) == [("done", ["a"]), ("done", []), ("done", ["b"])]
    copilot.undo(items=["1"])
    assert tree(backout.workspace) == {"a": "0", "b": "1"}


def test_an_edit_of_a_later_reply_does_not_join_one_that_was_refused(backout):
    copilot, path = conversation_with(backout, "copilot"), backout.workspace / "a"
    copilot.begin({"path": "a"}, "create")
    path.write_text("by hand")

    call = copilot.begin({"path": "a"}, "edit")
    path.write_text("by the agent")
    copilot.end(call)

    assert items(copilot) == [("in_doubt", ["a?"]), ("done", ["a"])]


@pytest.mark.parametrize(("arguments", "offered"), [("", 2), ("\nARGUMENTS: second\n", 1)])
def test_the_rollback_skill_of_copilot_is_answered_as_the_command(backout, arguments, offered):
    copilot = conversation_with(backout, "copilot")
    copilot.sh("touch first")
    copilot.sh("touch second")
    skill = Path(backout.env["HOME"], ".copilot/skills/rollback/SKILL.md").read_text()
    body = skill.rpartition("---")[2]

    answer = copilot.prompt(
        'The user explicitly invoked the "/rollback" skill. Follow its instructions now.\n\n'
        f'<skill-context name="rollback">\n{body}\n{arguments}</skill-context>'
    )

    assert answer["decision"] == "block" and answer["reason"].count("[x]") == offered


def test_the_subagent_of_a_subagent_works_in_the_first_conversation(backout):
    copilot = conversation_with(backout, "copilot")
    for own, parent in (("child", copilot.session), ("grandchild", "child")):
        subagent = {"session_id": own, "agentId": own, "parentAgentId": parent}
        copilot.send("prompt", prompt="Help", **subagent)

    call = copilot.begin("touch a", **subagent)
    backout.outside("touch a")
    copilot.end(call)

    assert items(copilot) == [("done", ["a"])]
    assert [turn.prompt for turn in copilot.ledger().turns] == ["first request"]


@pytest.mark.parametrize(
    ("agent", "tool", "fields", "is_a_step"),
    [
        ("copilot", "github-mcp-server-get_file_contents", {}, False),
        ("copilot", "tracker-list_issues", {}, False),
        ("copilot", "tracker-delete-list", {}, True),
        ("copilot", "backout-run", {}, False),
        ("opencode", "tracker_list_issues", {"mcp_name": "list_issues"}, False),
        ("opencode", "update_list", {}, True),
    ],
)
def test_an_mcp_tool_is_a_read_only_if_its_own_name_says_so(
    offline, agent, tool, fields, is_a_step
):
    conversation, hooks = Conversation(offline, agent), agent_named(agent)
    sent = conversation.encoded(conversation.payload("before", **conversation.call({}, tool)))

    event = read_event(hooks, "before", hooks.translate("", json.loads(sent) | fields))

    assert bool(event) == is_a_step


def test_a_pause_takes_the_shims_off_the_commands_of_opencode(own_backout):
    install(own_backout, "opencode")
    opencode = Conversation(own_backout, "opencode")
    assert opencode.send("shell")["env"]["PATH"].startswith(f"{own_backout.home}/shims/")

    assert cli(own_backout, "pause") == 0

    assert opencode.send("shell") == opencode.send("before", **opencode.call("touch x")) == {}
    assert "backout resume" in opencode.send("start")["warn"]


def test_an_edit_that_is_announced_with_a_command_may_hold_its_work(backout):
    copilot = conversation_with(backout, "copilot")
    (backout.workspace / "a").write_text("the only copy")
    move = copilot.begin("mv a b", timestamp=1)
    edit = copilot.begin({"path": "b"}, "edit", timestamp=1)

    backout.outside("mv a b")
    copilot.end(edit)
    copilot.end(move)

    assert items(copilot)[1] == ("done", ["b?"])


def test_a_patch_is_captured_however_its_agent_reads_the_paths(backout):
    opencode = conversation_with(backout, "opencode")
    backout.outside("mkdir -p '~' src/in; ln -s src/in link; echo 1 > gone")
    before = tree(backout.workspace)
    patch = "*** Delete File:gone\n*** Add File: ~/a\n+a\n*** Add File: link/../b\n+b"

    call = opencode.begin({"patchText": patch}, "apply_patch")
    backout.outside("rm gone; echo a > '~/a'; echo b > b")
    opencode.end(call)
    opencode.undo()

    assert tree(backout.workspace) == before
