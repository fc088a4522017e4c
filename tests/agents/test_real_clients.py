"""The real clients, freshly installed. Set RECORD_PAYLOADS=1 to renew tests/agents/payloads."""

import json
import os
from pathlib import Path

import pytest

from backout.agents.codex import trust_entry
from tests.agents import story
from tests.agents.driver import AGENTS, EVENTS, PAYLOADS, Conversation, settings_file, tree
from tests.support.agents import configure_client, run_client, scripted_model
from tests.support.aws import moto_server
from tests.support.tools import need

pytestmark = pytest.mark.slow

RESUME = {"claude-code": ["--continue"], "codex": ["resume", "--last"], "gemini": ["-r", "latest"]}


@pytest.fixture(scope="module")
def moto():
    with moto_server() as server:
        yield server


class Client:
    """Its user already has a hook of their own on every event, which logs the payload."""

    def __init__(self, backout, agent, model):
        self.agent, self.model, self.home = agent, model, Path(backout.env["HOME"])
        self.backout = backout.using(**configure_client(agent, backout.env, model))
        self.log, path = self.home / "events.jsonl", settings_file(backout, agent)
        path.parent.mkdir(exist_ok=True)
        entry = {"type": "command", "command": f"{{ cat; echo; }} >> {self.log}", "timeout": 9000}
        hooks = {name: [{"hooks": [entry]}] for name in EVENTS[agent]}
        given = json.loads(path.read_text()) if path.exists() else {}
        path.write_text(json.dumps(given | {"hooks": hooks}, indent=2))
        if agent == "codex":
            with (path.parent / "config.toml").open("a") as config:
                for name in hooks:
                    key, value = trust_entry(str(path), name, 0, 0, entry)
                    config.write(f'[hooks.state."{key}"]\ntrusted_hash = "{value}"\n')
        # Codex starts a login shell, which resets PATH.
        (self.home / ".profile").write_text(f"PATH={backout.env['PATH']}\n")
        self.backout("install", agent)

    def ask(self, prompt, script, *options):
        self.model.script = list(script)
        return run_client(self.agent, self.backout.env, self.backout.workspace, prompt, *options)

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
    assert conversation.task == f"{agent}-{client.events()[0]['session_id']}"
    story.check_and_undo_the_middle(conversation)

    gated = "git push --force nowhere main; touch pushed"
    client.backout.env["BACKOUT_HOOK_GATE_WAIT"] = "0.1"
    script = [story.shell(agent, each) for each in (f"aws s3 mb s3://{bucket}", gated)]
    client.ask("Make a bucket", script, *RESUME[agent])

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


def test_codex_in_its_sandbox_still_records_files(backout, model):
    client = Client(backout, "codex", model)

    client.ask("Work", [story.shell("codex", "echo 1 > made")], "--sandbox", "workspace-write")

    assert tree(backout.workspace) == {"made": "1\n"}
    backout.rollback("all")
    assert tree(backout.workspace) == {}
