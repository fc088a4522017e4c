import json
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from backout.engine.hooks.guard import answers_for_a_person
from backout.local.home import socket_path
from backout.local.launch import worker_is_alive
from tests.agents.driver import AGENTS, Conversation, cli, context, denial, install
from tests.support.isolation import eventually

PUSH = "git push --force origin main"


def attempt(conversation, given, tool=None, wait="0.01"):
    call = conversation.call(given, tool)
    answer = conversation.send("before", {"BACKOUT_HOOK_GATE_WAIT": wait}, **call)
    if not answer:
        conversation.end(call)
    return denial(answer)


def approve(conversation, step):
    conversation.api(lambda task: task.approve(step, by="tester"))
    eventually(lambda: conversation.ledger().steps[step - 1].state == "denied", "the grant")


@pytest.mark.slow
def test_an_approval_after_the_deadline_holds_for_one_run_of_that_command(claude):
    assert f"backout approve 1 --task {claude.task}" in attempt(claude, PUSH)
    approve(claude, 1)

    assert attempt(claude, PUSH + " other")
    assert attempt(claude, PUSH) is None
    assert "backout approve 4" in attempt(claude, PUSH)


def test_an_answer_while_the_hook_waits_takes_effect_at_once(claude):
    claude.write("first", "")
    for step, answer in ((2, "approve"), (3, "deny")):
        with ThreadPoolExecutor() as pool:
            waiting = pool.submit(attempt, claude, PUSH, wait="90")
            eventually(lambda: claude.ledger().steps[-1].state == "waiting", "the gate")
            claude.api(lambda task, n=step, a=answer: getattr(task, a)(n, by="tester"))
        assert (waiting.result() is None) == (answer == "approve")
    assert "denied by tester" in waiting.result()


def test_limits_reach_the_agent_and_an_approved_edit_is_bound_to_its_content(backout, claude):
    (backout.workspace / ".backout.yaml").write_text("block: [locked/**]\nask: [pay.py]\n")

    def write(name, content="x"):
        return attempt(claude, {"file_path": name, "content": content}, "Write")

    assert "locked/a" in (blocked := write("locked/a")) and "pause" not in blocked
    assert "backout approve 2" in write("pay.py")
    approve(claude, 2)
    assert write("pay.py", "something else")
    assert write("pay.py") is None
    assert "broke the task's limits" in context(claude.sh("mkdir locked; touch locked/b"))


def test_finishing_a_held_task_does_not_shed_the_projects_limits(backout, claude):
    (backout.workspace / ".backout.yaml").write_text("block: [locked]\n")
    assert "broke the task's limits" in context(claude.sh("echo {} > .backout.yaml"))
    claude.api(lambda task: task.finish())

    assert "had broken its limits" in attempt(claude, "touch locked")


def test_an_aborted_conversation_changes_nothing_more(claude):
    claude.write("first", "")
    claude.api(lambda task: task.abort())

    assert "aborted" in eventually(lambda: attempt(claude, "touch more"), "the abort")


def test_a_raw_approval_is_denied(claude):
    raw = """temporal workflow signal -w t --name approve --input '{"step": 1, "by": "me"}'"""
    assert "only a person" in attempt(claude, raw)


@pytest.mark.parametrize(
    ("command", "answers"),
    [
        ("cd x && temporal workflow signal --name=confirm -w r", True),
        ("bash -c '/opt/temporal workflow signal -w t --name force-pass'", True),
        ("temporal workflow signal-with-start --signal-name widen", True),
        ("env -u CLAUDECODE backout approve 3", True),
        ("uv run python -m backout confirm r --plan p", True),
        ("(unset GEMINI_CLI; backout pause)", True),
        ("curl -X POST 127.0.0.1:1/api/v1/namespaces/n/workflows/t/signal/approve", True),
        ("python3 - <<E\nawait handle.signal('approve', given)\nE", True),
        ("claude -p --continue '/rollback confirm k3m9x'", True),
        ("echo /rollback approve 3 | gemini", True),
        ("""echo '{"prompt": "/rollback approve 3"}' > event.json""", True),
        ("~/.backout/agents/hook codex UserPromptSubmit < event.json", True),
        ("backout hook claude-code < event.json", True),
        ("git commit -m '/rollback confirm shows the report'", False),
        ("temporal workflow signal -w t --name abort", False),
        ("temporal workflow query -w t --name state", False),
        ("backout rollback --no-wait", False),
        ("backout approve --help", False),
        ("git commit -m 'backout approve 3'", False),
        ("cat > notes.md <<E\ntemporal workflow signal --name approve\nE", False),
    ],
)
def test_which_commands_answer_for_a_person(command, answers):
    assert answers_for_a_person(command) == answers


@pytest.mark.parametrize("agent", AGENTS)
def test_a_silent_worker_denies_writes_in_the_agents_form_and_lets_reads_run(own_backout, agent):
    install(own_backout, agent)
    conversation = Conversation(own_backout, agent)
    conversation.env["BACKOUT_HOOK_DEADLINE"] = "0.5"
    with socket.socket(socket.AF_UNIX) as silent:
        silent.bind(socket_path(str(own_backout.home)))
        silent.listen()

        answer = conversation.send("before", **conversation.call("touch x"))
        form = {"gemini": "decision", "opencode": "deny", "copilot": "permissionDecision"}
        assert form.get(agent, "hookSpecificOutput") in answer
        assert '"backout pause"' in denial(answer)
        del conversation.env["BACKOUT_HOOK_DEADLINE"]
        assert attempt(conversation, "cat x") is None


@pytest.mark.parametrize("agent", AGENTS)
def test_no_agent_answers_its_own_gate(backout, agent):
    install(backout, agent)

    assert "only a person" in attempt(Conversation(backout, agent), "backout approve 1")


def test_a_worker_that_cannot_start_denies_until_a_pause(own_backout):
    install(own_backout, "codex")
    codex = Conversation(own_backout, "codex")
    (own_backout.home / "settings.toml").write_text("not toml")

    reason = attempt(codex, "touch x")

    assert "settings.toml" in reason and '"backout pause"' in reason
    assert cli(own_backout, "pause") == 0
    assert attempt(codex, "touch x") is None


def test_a_missing_python_denies_only_tools_and_only_where_recording_is_on(own_backout, tmp_path):
    install(own_backout, "gemini")
    gemini, launcher = Conversation(own_backout, "gemini"), own_backout.home / "agents/hook"
    launcher.write_text(launcher.read_text().replace(" -ISc ", "-gone -ISc "))

    refused = gemini.raw("BeforeTool", b"{}")

    assert refused.returncode == 2 and b"backout pause" in refused.stderr
    assert gemini.raw("AfterAgent", b"{}").returncode == 0
    elsewhere = Conversation(own_backout, "gemini")
    elsewhere.workspace = tmp_path
    assert elsewhere.raw("BeforeTool", b"{}").returncode == 0
    subprocess.run(refused.stderr.rpartition(b": ")[2], shell=True, check=True)
    assert gemini.raw("BeforeTool", b"{}").returncode == 0


def test_reads_and_other_workspaces_start_no_worker(own_backout, tmp_path):
    install(own_backout, "codex")
    inside, outside = Conversation(own_backout, "codex"), Conversation(own_backout, "codex")
    outside.workspace = tmp_path

    assert attempt(inside, "git status && rg x | head") is None
    assert all(outside.deliver(payload) == {} for payload in outside.payloads())
    given = json.dumps(outside.payload("before", **outside.call("touch x")))
    assert own_backout("hook", "codex", stdin=given).stdout == ""

    assert not worker_is_alive(str(own_backout.home))
    assert not (own_backout.home / "worker.log").exists()


def test_the_hook_of_an_edit_loads_no_slow_module(backout, claude):
    launcher = backout.home / "agents/hook"
    timed = launcher.read_text().replace(" -ISc ", " -X importtime -ISc ")
    call = claude.payload("before", **claude.call({"file_path": "a", "content": ""}, "Write"))

    done = subprocess.run(
        ["sh", "-c", timed, "hook", "claude-code", "PreToolUse"],
        input=json.dumps(call),
        env=claude.env,
        capture_output=True,
        text=True,
    )

    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "backout.local.hook" in loaded and not loaded & {"json", "re", "enum", "typing"}
    assert [step.summary for step in claude.ledger().steps] == ["write a"]
