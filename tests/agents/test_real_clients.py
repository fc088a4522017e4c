"""The real clients, freshly installed. Set RECORD_PAYLOADS=1 to renew tests/agents/payloads."""

import json
import os
import re
from pathlib import Path

import pytest

from backout.agents.codex import trust_entry
from backout.local.hook_shell import shell_script
from tests.agents import story
from tests.agents.driver import AGENTS, EVENTS, PAYLOADS, Conversation, settings_file, tree
from tests.support.agents import configure_client, run_client, scripted_model
from tests.support.aws import moto_server
from tests.support.tools import need

pytestmark = pytest.mark.slow

RESUME = {"codex": ["resume", "--last"], "gemini": ["-r", "latest"]}


@pytest.fixture(scope="module")
def moto():
    with moto_server() as server:
        yield server


class Client:
    """Every payload is logged."""

    def __init__(self, backout, agent, model):
        self.agent, self.model, self.home = agent, model, Path(backout.env["HOME"])
        self.backout = backout.using(**configure_client(agent, backout.env, model))
        self.log = self.home / "events.jsonl"
        # Codex and Copilot start a login shell, which resets PATH.
        (self.home / ".profile").write_text(f"PATH={backout.env['PATH']}\n")
        if agent == "copilot":
            self.backout.env["BASH_ENV"] = shell_script(str(backout.home))
        if agent != "opencode":
            self._add_the_users_own_hooks()
        self.backout("install", agent)
        if agent == "opencode":
            self._log_what_the_plugin_sends()

    def _log_what_the_plugin_sends(self):
        launcher, logger = str(self.backout.home / "agents/hook"), self.home / "logger"
        logger.write_text(
            f'#!/bin/sh\ninput=$(cat)\nprintf "%s\\n" "$input" >> {self.log}\n'
            f'printf %s "$input" | {launcher} "$@"\n'
        )
        logger.chmod(0o700)
        plugin = settings_file(self.backout, self.agent)
        plugin.write_text(plugin.read_text().replace(launcher, str(logger)))

    def _add_the_users_own_hooks(self):
        agent, path = self.agent, settings_file(self.backout, self.agent)
        path.parent.mkdir(parents=True, exist_ok=True)
        entry = {"type": "command", "command": f"{{ cat; echo; }} >> {self.log}", "timeout": 9000}
        hooks = {name: [{"hooks": [entry]}] for name in EVENTS[agent]}
        if agent == "copilot":  # Its payloads do not name their event.
            name_it = """{{ sed 's/{{/{{"hook_event_name":"{}",/'; echo; }} >> {}"""
            hooks = {name: [entry | {"command": name_it.format(name, self.log)}] for name in hooks}
        given = json.loads(path.read_text()) if path.exists() else {}
        path.write_text(json.dumps(given | {"hooks": hooks}, indent=2))
        if agent == "codex":
            with (path.parent / "config.toml").open("a") as config:
                for name in hooks:
                    key, value = trust_entry(str(path), name, 0, 0, entry)
                    config.write(f'[hooks.state."{key}"]\ntrusted_hash = "{value}"\n')

    def ask(self, prompt, script, *options, expect=0):
        self.model.script, env = list(script), self.backout.env
        return run_client(self.agent, env, self.backout.workspace, prompt, *options, expect=expect)

    def conversation(self):
        found = Conversation(self.backout, self.agent)
        found.task = self.backout.json("log")["task"]
        return found

    def events(self):
        return [json.loads(line) for line in self.log.read_text().splitlines() if line]

    def record(self):
        text = "".join(json.dumps(event) + "\n" for event in self.events())
        workspace = str(self.backout.workspace)
        text = text.replace(workspace, "/WORKSPACE").replace(str(self.home), "/HOME")
        text = text.replace("".join(c if c.isalnum() else "-" for c in workspace), "-WORKSPACE")
        (PAYLOADS / f"{self.agent}.jsonl").write_text(text)


@pytest.fixture
def model():
    with scripted_model() as server:
        yield server


@pytest.mark.parametrize("agent", AGENTS)
def test_files_and_a_bucket_are_recorded_and_undone_one_step_at_a_time(backout, model, moto, agent):
    backout, bucket = backout.using(need("aws2"), **moto.env), f"made-by-{agent}"
    client = Client(backout, agent, model)
    story.prepare(backout.workspace)

    client.ask("Tidy up", story.script(agent, backout.workspace))

    if os.environ.get("RECORD_PAYLOADS"):
        client.record()
    conversation = client.conversation()
    first = client.events()[0]
    assert conversation.task == f"{agent}-{first.get('session_id') or first['sessionId']}"
    story.check_and_undo_the_middle(conversation)

    again, asked = RESUME.get(agent, ["--continue"]), len(model.requests)
    shown = client.ask("/rollback last", [], *again, expect=int(agent in ("opencode", "copilot")))
    code = json.loads((backout.home / "agents/plans" / conversation.task).read_text())["code"]
    assert len(model.requests) == asked
    assert agent == "codex" or f"/rollback confirm {code}" in shown  # Only its TUI shows why.

    gated = "git push --force nowhere main; touch pushed"
    client.backout.env["BACKOUT_HOOK_GATE_WAIT"] = "0.1"
    script = [story.shell(agent, each) for each in (f"aws s3 mb s3://{bucket}", gated)]
    client.ask("Make a bucket", script, *again)

    assert f"confirm {code}" not in model.heard and "Undo request" not in model.heard
    assert "the user undid 1 change" in model.heard
    assert f"backout approve 8 --task {conversation.task}" in model.heard
    assert "pushed" not in tree(backout.workspace)
    assert bucket in [each["Name"] for each in moto.client("s3").list_buckets()["Buckets"]]
    made = conversation.ledger().steps[6]
    assert [(bucket in each.id, each.doubtful) for each in made.changes] == [(True, False)]

    client.backout("deny", 8)
    client.backout.rollback("--turn", "last")

    assert bucket not in [each["Name"] for each in moto.client("s3").list_buckets()["Buckets"]]
    assert tree(backout.workspace)["notes.txt"] == "final\n"


@pytest.mark.parametrize("agent", AGENTS)
def test_a_backout_that_cannot_start_stops_the_write_and_says_how_to_pause(
    own_backout, model, agent
):
    client = Client(own_backout, agent, model)
    launcher = own_backout.home / "agents/hook"
    launcher.write_text(launcher.read_text().replace(" -ISc ", "-gone -ISc "))

    client.ask("Write", [story.shell(agent, "touch unrecorded")])

    assert tree(own_backout.workspace) == {}
    assert "backout pause" in model.heard


def test_claude_code_with_a_subagent_the_background_a_refusal_and_the_rollback_command(
    backout, model
):
    client, agent = Client(backout, "claude-code", model), "claude-code"
    task = {"description": "Help", "prompt": "Help", "run_in_background": False}
    wait = "until [ -e ready ]; do sleep 0.1; done; touch late"
    script = [
        ("Agent", {**task, "subagent_type": "general-purpose"}),
        story.shell(agent, "touch by-subagent"),
        [],
        story.shell(agent, "touch refused"),
        story.shell(agent, wait, run_in_background=True),
        ("Write", {"file_path": str(backout.workspace / "ready"), "content": ""}),
        story.shell(agent, "while [ ! -e late ]; do sleep 0.1; done; sleep 1"),
    ]
    path = settings_file(backout, agent)
    rule = {"permissions": {"ask": ["Bash(touch refused)"]}}
    path.write_text(json.dumps(json.loads(path.read_text()) | rule))

    client.ask("Work", script)

    steps = client.conversation().ledger().steps
    names = [[each.id.rpartition("/")[2] for each in step.changes] for step in steps]
    assert names == [["by-subagent"], [], ["late"], ["ready"]]
    assert [step.state for step in steps] == ["done", "in_doubt", "done", "done"]
    assert [step.detached for step in steps] == [False, False, True, False]

    asked = len(model.requests)
    shown = client.ask("/rollback ready", [], "--continue")

    assert len(model.requests) == asked
    assert "[x] 4.1" in shown and "1.1" not in shown
    assert f"backout rollback --task {client.conversation().task} ready" in shown

    confirm = re.search(r"/rollback confirm \w+", client.ask("/rollback 1", [], "--continue"))[0]
    claude = need("agents") / "bin/claude"
    (client.home / "nested.sh").write_text(f"{claude} -p --continue '{confirm}' < /dev/null")
    client.ask("Go on", [story.shell(agent, "sh ~/nested.sh")], "--continue")

    assert "only from a person" in model.heard and "by-subagent" in tree(backout.workspace)
    client.ask(confirm, [], "--continue")
    assert "by-subagent" not in tree(backout.workspace)


def test_codex_in_its_sandbox_still_records_files(backout, model):
    client = Client(backout, "codex", model)

    client.ask("Work", [story.shell("codex", "echo 1 > made")], "--sandbox", "workspace-write")

    assert tree(backout.workspace) == {"made": "1\n"}
    backout.rollback("all")
    assert tree(backout.workspace) == {}


def files_of(step):
    return [each.id.rpartition("/")[2] + "?" * each.doubtful for each in step.changes]


def test_opencode_with_a_subagent_a_patch_a_failure_and_a_refusal(backout, model):
    client, agent = Client(backout, "opencode", model), "opencode"
    path = client.home / ".config/opencode/opencode.json"
    rules = {"permission": {"*": "allow", "bash": {"*": "allow", "touch refused": "deny"}}}
    path.write_text(json.dumps(json.loads(path.read_text()) | rules | {"model": "local/gpt-5"}))
    script = [
        ("task", {"description": "Help", "prompt": "Help", "subagent_type": "general"}),
        story.shell(agent, "touch by-subagent"),
        [],
        ("apply_patch", {"patchText": story.patch("*** Update File: missing\n@@\n-a\n+b")}),
        ("apply_patch", {"patchText": story.patch("*** Add File: patched\n+a")}),
        story.shell(agent, "touch refused"),
        story.shell(agent, "env -u OPENCODE backout pause"),
    ]

    client.ask("Work", script)

    ledger = client.conversation().ledger()
    assert list(map(files_of, ledger.steps)) == [["by-subagent"], [], ["patched"], []]
    assert [step.state for step in ledger.steps] == ["done", "failed", "done", "in_doubt"]
    assert len(ledger.turns) == 1 and "only a person may" in model.heard


def test_copilot_with_a_subagent_edits_at_once_the_background_and_claude_codes_hooks(
    backout, model
):
    backout = backout.using(COPILOT_ALLOW_ALL="true")  # So that it trusts the folder's hooks.
    client, agent = Client(backout, "copilot", model), "copilot"
    client.backout("install", "claude-code")
    claudes = json.loads(settings_file(backout, "claude-code").read_text())
    witness = {"type": "command", "command": f"touch {client.home}/loaded"}
    claudes["hooks"]["PreToolUse"].append({"hooks": [witness]})
    (backout.workspace / ".claude").mkdir()
    (backout.workspace / ".claude/settings.json").write_text(json.dumps(claudes))
    path = str(backout.workspace / "a")
    script = [
        ("task", {"description": "H", "prompt": "H", "name": "h", "agent_type": "general-purpose"}),
        story.shell(agent, 'echo "$BACKOUT_CONVERSATION" > by-subagent'),
        [],
        [
            ("create", {"path": path, "file_text": "1"}),
            ("edit", {"path": path, "old_str": "1", "new_str": "2"}),
        ],
        ("edit", {"path": path, "old_str": "missing", "new_str": "3"}),
        story.shell(agent, "sleep 1; touch late", mode="async"),
    ]

    client.ask("Work", script)

    ledger = client.conversation().ledger()
    assert list(map(files_of, ledger.steps[:4])) == [["by-subagent"], ["a"], [], []]
    assert [step.detached for step in ledger.steps] == [*[False] * 4, True]
    assert [step.state for step in ledger.steps[:4]] == ["done", "done", "done", "failed"]
    assert len(ledger.turns) == 1
    assert tree(backout.workspace)["by-subagent"] == f"{ledger.task}\n"
    assert (client.home / "loaded").exists()
    known = (backout.home / "agents/conversations").glob(f"*{ledger.task.partition('-')[2]}")
    assert [each.name for each in known] == [ledger.task]


def test_copilot_with_a_model_that_patches(backout, model):
    client = Client(backout, "copilot", model)
    client.backout.env |= {"COPILOT_MODEL": "gpt-5.4", "COPILOT_PROVIDER_WIRE_API": "responses"}

    client.ask("Work", [("apply_patch", story.patch("*** Add File: patched\n+a"))])

    (step,) = client.conversation().ledger().steps
    assert (step.summary, files_of(step)) == ("patch patched", ["patched"])
