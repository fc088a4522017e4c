"""Other clients load Claude Code's hooks, and Copilot's. They are neither blocked nor recorded.

The payloads have the fields that each client's documentation lists.
"""

import json

import pytest

from tests.agents.driver import EVENTS, Conversation, denial, install

PUSH = {"command": "git push --force origin main"}
CURSOR = {
    "conversation_id": "c-1",
    "generation_id": "g-1",
    "model": "any",
    "cursor_version": "1.7.2",
    "workspace_roots": ["/WORKSPACE"],
    "user_email": None,
    "transcript_path": None,
}
CURSOR_CALL = {"tool_name": "Shell", "tool_input": PUSH, "tool_use_id": "t-1", "cwd": "/WORKSPACE"}
CURSOR_EVENTS = {
    "SessionStart": ("sessionStart", {"session_id": "c-1", "is_background_agent": False}),
    "UserPromptSubmit": ("beforeSubmitPrompt", {"prompt": "/rollback", "attachments": []}),
    "PreToolUse": ("preToolUse", CURSOR_CALL),
    "PostToolUse": ("postToolUse", CURSOR_CALL | {"tool_output": '{"exitCode":0}', "duration": 5}),
    "Stop": ("stop", {"status": "completed", "loop_count": 0}),
    "SessionEnd": ("sessionEnd", {"session_id": "c-1", "reason": "completed"}),
}
# What VS Code sends, and Copilot CLI for a hook in Claude Code's form.
VS_CODE = {
    "hook_event_name": "PreToolUse",
    "session_id": "s-1",
    "timestamp": "2026-01-01T00:00:00Z",
    "cwd": "/WORKSPACE",
    "tool_name": "Bash",
    "tool_input": PUSH,
}
UNKNOWN = {"event": "before_tool", "chat": 7, "tool": {"name": "run", "arguments": PUSH}}


def other_client(backout, hooks_of, **variables):
    """No worker can start, so whatever a hook tried to record would be denied or warned of."""
    install(backout, hooks_of)
    (backout.home / "settings.toml").write_text("not toml")
    client = Conversation(backout, hooks_of)
    client.env = {**backout.env, "CLAUDE_PROJECT_DIR": str(backout.workspace), **variables}
    return client


def answer(client, name, payload):
    raw = json.dumps(payload).replace("/WORKSPACE", str(client.workspace))
    done = client.raw(name, raw.encode())
    assert (done.returncode, done.stderr) == (0, b"")
    return json.loads(done.stdout or "{}")


# A client that was started from Claude Code's shell inherits its variables.
INHERITED = pytest.mark.parametrize(
    "variables", [{}, {"CLAUDECODE": "1", "CLAUDE_CODE_SESSION_ID": "outer", "COPILOT_CLI": "1"}]
)


@INHERITED
@pytest.mark.parametrize("more", [{}, {"session_id": "c-1"}])
def test_cursor_is_left_alone(offline, variables, more):
    cursor = other_client(offline, "claude-code", **variables)

    for name, (own_name, fields) in CURSOR_EVENTS.items():
        assert answer(cursor, name, CURSOR | fields | more | {"hook_event_name": own_name}) == {}


@INHERITED
@pytest.mark.parametrize("hooks_of", ["claude-code", "copilot"])
def test_vs_code_is_left_alone(offline, variables, hooks_of):
    client = other_client(offline, hooks_of, **variables)

    assert answer(client, client.names["before"], VS_CODE) == {}


@pytest.mark.parametrize("hooks_of", ["claude-code", "copilot"])
def test_an_unknown_client_is_left_alone_even_if_backout_cannot_start(offline, hooks_of):
    client, launcher = other_client(offline, hooks_of), offline.home / "agents/hook"
    assert not any(answer(client, name, UNKNOWN) for name in EVENTS[hooks_of])

    launcher.write_text(launcher.read_text().replace(" -ISc ", "-gone -ISc "))

    assert client.raw(client.names["before"], b"{}").returncode == 0
    assert Conversation(offline, hooks_of).raw(client.names["before"], b"{}").returncode == 2


@pytest.mark.parametrize("agent", ["claude-code", "copilot"])
def test_the_same_input_from_the_agent_itself_is_denied(offline, agent):
    install(offline, agent)
    own = Conversation(offline, agent)

    assert "cannot read this hook input" in denial(answer(own, own.names["before"], UNKNOWN))


def test_claude_code_is_still_recorded_if_it_comes_to_send_a_timestamp(claude):
    claude.env["CLAUDE_CODE_SESSION_ID"] = claude.session

    claude.write("a", "", timestamp="2026-01-01T00:00:00Z")

    assert [step.summary for step in claude.ledger().steps] == ["write a"]
