"""Plays an agent: sends payloads recorded from the real client to the installed hook commands."""

import asyncio
import json
import os
import subprocess
import time
import uuid
from contextlib import chdir
from functools import cache
from pathlib import Path
from unittest.mock import patch

from backout import connect
from backout.cli.group import run_command
from backout.local import agents
from backout.local.hook_shell import shell_script

PAYLOADS = Path(__file__).with_name("payloads")
AGENTS = list(agents.AGENTS)
EVENTS = {name: agents.agent_named(name).events for name in AGENTS}
SETTINGS = {
    "claude-code": ".claude/settings.json",
    "codex": ".codex/hooks.json",
    "gemini": ".gemini/settings.json",
    "opencode": ".config/opencode/plugins/backout.js",
    "copilot": ".copilot/hooks/backout.json",
}
SHARED_SETTINGS = ["claude-code", "codex", "gemini"]
"""The agents whose hooks stand among the user's own settings."""
SHELL_TOOL = {
    "claude-code": "Bash",
    "codex": "Bash",
    "gemini": "run_shell_command",
    "opencode": "bash",
    "copilot": "bash",
}
# Tests give every payload the same field names. These are Copilot's own for them.
_COPILOT = {"session_id": "sessionId", "tool_name": "toolName", "tool_input": "toolArgs"}


def cli(backout, *arguments):
    """The real command in this process, which spares a Python start. Returns the exit code."""
    with patch.dict(os.environ, backout.env, clear=True), chdir(backout.workspace):
        return run_command(list(map(str, arguments)))


def install(backout, agent):
    assert cli(backout, "install", agent) == 0


def settings_file(backout, agent):
    return Path(backout.env["HOME"], SETTINGS[agent])


def tree(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_text() for path in files}


@cache
def recorded(agent):
    text = (PAYLOADS / f"{agent}.jsonl").read_text()
    for common, own in _COPILOT.items():
        text = text.replace(f'"{own}":', f'"{common}":')
    return text.splitlines()


def denial(answer):
    """The reason, if the answer denies in any agent's form."""
    specific = answer.get("hookSpecificOutput", answer)
    if specific.get("permissionDecision") == "deny":
        return specific["permissionDecisionReason"]
    return answer["reason"] if answer.get("decision") == "deny" else answer.get("deny")


def context(answer):
    return answer.get("hookSpecificOutput", answer).get("additionalContext", answer.get("tell", ""))


class Conversation:
    def __init__(self, backout, agent):
        self.backout, self.agent, self.session = backout, agent, str(uuid.uuid4())
        self.workspace, self.task = backout.workspace, f"{agent}-{self.session}"
        self.names = {kind: name for name, kind in reversed(EVENTS[agent].items())}
        self.env_file = Path(backout.env["HOME"], f"{self.session}.sh")
        self.env = {**backout.env, "CLAUDE_ENV_FILE": str(self.env_file)}
        if agent == "claude-code":
            self.env |= {"CLAUDE_PROJECT_DIR": str(self.workspace), "CLAUDECODE": "1"}
        if agent == "copilot":
            self.env |= {"BASH_ENV": shell_script(str(backout.home)), "COPILOT_CLI": "1"}
        self.turn = "none"

    def started(self):
        self.send("start")
        self.prompt("first request")
        return self

    def payloads(self):
        """All that the real client sent, as if in this conversation."""
        workspace = json.dumps(str(self.workspace))[1:-1]
        return [
            json.loads(line.replace("/WORKSPACE", workspace)) | {"session_id": self.session}
            for line in recorded(self.agent)
        ]

    def payload(self, kind, **fields):
        """The recorded payload of that kind or name, for a shell call if it is about a tool."""
        name, tool = self.names.get(kind, kind), SHELL_TOOL[self.agent]
        alike = (each for each in self.payloads() if each.get("tool_name", tool) == tool)
        found = next(each for each in alike if each["hook_event_name"] == name)
        turn = {key: self.turn for key in ("prompt_id", "turn_id") if key in found}
        found.pop("duration_ms", None)  # It was that of another call.
        return found | turn | fields

    def encoded(self, payload):
        if self.agent == "copilot":
            payload = {_COPILOT.get(k, k): v for k, v in payload.items() if k != "hook_event_name"}
        return json.dumps(payload).encode()

    def command(self, name):
        if self.agent == "opencode":
            return [self.backout.home / "agents/hook", self.agent, name]
        group = json.loads(settings_file(self.backout, self.agent).read_text())["hooks"][name][-1]
        return ["sh", "-c", group.get("hooks", [group])[0]["command"]]

    def raw(self, name, given, **variables):
        return subprocess.run(
            self.command(name),
            input=given,
            cwd=self.workspace,
            env=self.env | variables,
            capture_output=True,
        )

    def deliver(self, payload, **variables):
        done = self.raw(payload["hook_event_name"], self.encoded(payload), **variables)
        assert (done.returncode, done.stderr) == (0, b"")
        assert b'"allow"' not in done.stdout and b"updatedInput" not in done.stdout
        return json.loads(done.stdout or "{}")

    def send(self, kind, variables=None, **fields):
        return self.deliver(self.payload(kind, **fields), **(variables or {}))

    def prompt(self, text):
        self.turn = str(uuid.uuid4())
        return self.send("prompt", prompt=text)

    def call(self, given, tool=None, **fields):
        """What the start and the end of one call have in common."""
        given = {"command": given} if isinstance(given, str) else given
        own = {"gemini": {}, "copilot": {"timestamp": time.time_ns()}}.get(
            self.agent, {"tool_use_id": f"call_{uuid.uuid4().hex}"}
        )
        return {"tool_name": tool or SHELL_TOOL[self.agent], "tool_input": given, **own, **fields}

    def begin(self, given, tool=None, **fields):
        call = self.call(given, tool, **fields)
        assert self.send("before", **call) == {}
        return call

    def end(self, call, **fields):
        return self.send("after", **call, **fields)

    def sh(self, command):
        call = self.begin(command)
        self.backout.outside(command)
        return self.end(call)

    def write(self, name, text, **fields):
        path = self.workspace / name
        tool = "write_file" if self.agent == "gemini" else "Write"
        call = self.begin({"file_path": str(path), "content": text}, tool, **fields)
        path.write_text(text)
        return self.end(call)

    def api(self, use):
        """Runs `use(task)` with the Python API."""

        async def connected():
            async with connect(self.backout.home) as client:
                return await use(client.task(self.task))

        with patch.dict(os.environ, self.backout.env, clear=True):
            return asyncio.run(connected())

    def ledger(self):
        return self.api(lambda task: task.ledger())

    def undo(self, *wanted, **scope):
        """Confirms the named items, or else what starts ticked."""

        async def roll_back(task):
            rollback = await task.rollback(*wanted, **scope)
            state = await rollback.state()
            if state.phase == "selecting":
                state = await rollback.select([each.item for each in state.items if each.selected])
            await rollback.confirm(state.plan, by="tester")
            state = await rollback.wait()
            assert {each.result for each in state.items if each.selected} == {"ok"}

        self.api(roll_back)
