"""Secrets against all that the real server holds, and the logs."""

import asyncio
import hashlib
import json
import shutil
from itertools import cycle

import pytest
from temporalio.client import Client

from tests.agents.driver import Conversation, install
from tests.secrets.forms import FORMS, SECRETS, filled, spellings
from tests.support.isolation import eventually
from tests.support.tools import need

pytestmark = pytest.mark.slow

COMMANDS = [filled(form, secret) for form, secret in zip(FORMS, cycle(SECRETS))]


def address(backout):
    return json.loads((backout.home / "server.json").read_text())["address"]


def published(backout, task=None):
    """The raw events, descriptions, pages and states of a task and its rollbacks, and the logs."""
    task = task or backout.json("log")["task"]

    async def read():
        client, found = await Client.connect(address(backout)), []
        for name in (task, *(f"{task}-rollback-{number}" for number in (1, 2))):
            if not backout.temporal("workflow", "describe", "-w", name, expect=None):
                continue
            run = None
            while run != "":
                handle = client.get_workflow_handle(name, run_id=run)
                events = (await handle.fetch_history()).events
                found += [event.SerializeToString() for event in events]
                found.append((await handle.describe()).raw_description.SerializeToString())
                start = events[0].workflow_execution_started_event_attributes
                given = json.loads(start.input.payloads[0].data)
                run = start.continued_execution_run_id or (
                    given.get("resume", {}).get("previous_run", "")
                )
            found.append(page(backout, name).encode())
            found.append(json.dumps(await client.get_workflow_handle(name).query("state")).encode())
        return found

    logs = [path.read_bytes() for path in backout.home.glob("*.log")]
    return b"\n".join(asyncio.run(read()) + logs).decode(errors="replace")


def page(backout, workflow):
    """What the web UI shows as its current details."""
    query = ("workflow", "query", "-w", workflow, "--name", "__temporal_workflow_metadata")
    return json.loads(backout.temporal(*query, "-o", "json"))["queryResult"][0]["currentDetails"]


def leaks(text):
    found = [(each, text.find(each)) for secret in SECRETS for each in spellings(secret)]
    return [text[max(at - 150, 0) : at + len(each)] for each, at in found if at >= 0]


def with_only(backout, **programs):
    """So that a form's real program never runs. Each of `programs` is a script."""
    (folder := backout.workspace.parent / "only").mkdir()
    for name in ("bash", "sh"):
        (folder / name).symlink_to(shutil.which(name))
    for name, script in programs.items():
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
    limited = backout.using()
    limited.env["PATH"] = str(folder)
    return limited


def test_no_form_reaches_history_through_run(impatient):
    agent = with_only(impatient)
    for command in COMMANDS:
        agent("run", "--", "bash", "-c", command, expect=None)
    agent("run", "--", "mytool", "-x", "first\nhunter2", expect=None)
    agent("run", "--irreversible", "sets hunter2", "--", "mytool", "hunter2", expect=125)
    impatient("finish")
    impatient("rollback", "all")

    assert leaks(published(impatient)) == []
    *steps, newline, gated = impatient.json("log")["steps"]
    assert newline["summary"] == r"mytool -x $'first\nhunter2'"
    assert gated["summary"] == "mytool hunter2"
    for step, command in zip(steps, COMMANDS, strict=True):
        shown = step["command"] or step["summary"]
        assert shown == command or "[redacted]" in shown


@pytest.mark.parametrize(("agent", "every"), [("gemini", 12), ("claude-code", 1)])
def test_no_form_and_no_prompt_reaches_history_through_hooks(impatient, agent, every):
    install(impatient, agent)
    talk = Conversation(impatient, agent)
    talk.send("start")
    talk.prompt("log in to the shop, the word is swordfish")
    for command in COMMANDS[::every]:
        if talk.send("before", **(call := talk.call(command))) == {}:
            talk.end(call)
    talk.prompt("hunter2")
    talk.write("settings.py", "KEY = 'Tr0ub4dor'\n")
    talk.end(talk.begin({"sql": "ALTER USER me PASSWORD 'hunter2'"}, "mcp__db__execute"))
    impatient("finish")
    impatient("keep", "1-999")
    impatient.rollback("settings.py", "--item", f"file:{impatient.workspace}/settings.py")

    held = published(impatient)
    assert leaks(held) == []
    assert "created settings.py" in held and "mcp__db__execute" in held
    ledger = impatient.json("log")
    assert ledger["header"]["title"].endswith(": log in to the shop, the word is swordfish")
    assert ledger["turns"][-1]["prompt"] == "hunter2"


def test_a_shimmed_call_shows_its_names_and_no_value(backout, world):
    agent = backout.using(need("aws2"), **world.moto.env)
    agent.sh(
        "aws ssm put-parameter --name /app/db --type String --value hunter2\n"
        "aws rds create-db-instance --db-instance-identifier shop --engine postgres"
        " --db-instance-class db.t3.micro --allocated-storage 5 --master-username me"
        " --master-user-password swordfish --license-model Tr0ub4dor"
    )
    agent.rollback("all")
    held = published(agent)
    assert leaks(held) == []
    assert "aws rds create-db-instance" in held
    assert "created database shop" in held and "created parameter /app/db" in held


def test_a_key_id_and_the_name_of_an_rds_parameter_are_shown(backout, world):
    agent = backout.using(need("aws2"), **world.moto.env)
    key = world.outside("kms CreateKey")["KeyMetadata"]["KeyId"]
    group = {"DBParameterGroupFamily": "postgres16", "Description": "shop"}
    world.outside("rds CreateDBParameterGroup", DBParameterGroupName="shop", **group)
    agent.sh(
        f"aws kms disable-key --key-id {key}\n"
        "aws rds modify-db-parameter-group --db-parameter-group-name shop --parameters"
        " ParameterName=work_mem,ParameterValue=hunter2,ApplyMethod=immediate"
    )
    disabled, modified = agent.changes()
    assert disabled["label"] == f"changed KMS key {key}: set Enabled"
    assert "work_mem" in json.dumps(modified) and "hunter2" not in json.dumps(modified)
    held = published(agent)
    assert leaks(held) == []
    assert f"--key-id {key}" in held and "work_mem" in held


def test_what_a_tool_prints_and_a_gate_quotes_stays_at_home(impatient):
    agent = with_only(impatient, docker='echo "refused $*" >&2; exit 1')
    agent.env["DOCKER_HOST"] = f"unix://{impatient.workspace}/none.sock"
    agent.sh("docker run redis redis-server --requirepass hunter2", expect=None)
    agent.sh("docker exec db redis-cli AUTH swordfish", expect=None)
    held = published(impatient)
    assert leaks(held) == []
    assert "docker run redis" in held
    assert "swordfish" in impatient("log").stdout


def test_a_task_file_its_checks_and_its_errors_stay_at_home(backout):
    spec = {
        "evidence": "true hunter2",
        "check_after_rollback": "absent-check Tr0ub4dor",
        "steps": [
            {"shell": "touch a; true 48151623"},
            {"edit": {"path": "a", "old": "swordfish", "new": "hunter2"}},
            {"shell": "true correct-horse-battery"},
        ],
    }
    (file := backout.workspace.parent / "task.json").write_text(
        json.dumps({**spec, "workspace": str(backout.workspace)})
    )
    backout("submit", file, expect=None)
    eventually(lambda: backout.json("log")["state"] == "aborted", "the failed step")
    backout("finish")
    report = backout.rollback("all", expect=1)

    assert leaks(published(backout)) == []
    assert report["check"]["text"].startswith("absent-check Tr0ub4dor could not run")
    ledger = backout.json("log")
    assert ledger["notes"][0]["text"] == "true hunter2 passed"
    assert ledger["never_ran"][0]["summary"] == "true correct-horse-battery"


def test_an_auditor_sees_what_each_step_did_and_the_home_sees_all(backout, tmp_path):
    agent = with_only(backout, curl="true")
    backout.sh("mkdir -p build && touch build/app.js")
    command = "curl -X POST -H 'X-Key: hunter2' http://127.0.0.1:9/deploy; echo hunter2 > key.txt"
    agent.sh(command)
    task = backout.json("log")["task"]
    safe = "curl -X POST -H … http://127.0.0.1:9/…; echo … > key.txt"

    held = published(backout)
    assert "Step 1: mkdir -p build && touch build/app.js" in held and f"Step 2: {safe}" in held
    assert "curl -X POST -H … http://127.0.0.1:9/…" in page(backout, task)
    remote = backout.using(BACKOUT_HOME=str(tmp_path / "far"), BACKOUT_ADDRESS=address(backout))
    step = remote.json("log", "--task", task)["steps"][1]
    assert step["summary"] == safe
    labels = [change["label"] for change in step["changes"]]
    assert labels == ["sent an HTTP POST to 127.0.0.1:9", "created key.txt"]

    assert backout.json("log")["steps"][1]["summary"] == command
    assert [item["item"] for item in backout.json("rollback", "X-Key")["items"]] == ["2.2", "2.1"]


def test_history_has_no_hash_that_would_confirm_a_guess(backout):
    backout("start")
    elsewhere = backout.using(BACKOUT_TASK=backout.json("log")["task"])
    elsewhere.workspace = backout.workspace.parent
    elsewhere("run", "--", "true", "hunter2")
    digest = hashlib.sha256(b"true hunter2").hexdigest()[:12]
    assert backout.changes()[0]["id"] == f"manual:{digest}"
    assert digest not in published(backout)


def test_the_home_shows_every_line_of_a_command_but_no_known_secret(backout):
    script = "echo one > a\necho s3cr3t-value > b\necho three > c"
    backout.using(API_TOKEN="s3cr3t-value").sh(script)
    assert backout.json("log")["steps"][0]["command"] == script.replace(
        "s3cr3t-value", "[redacted]"
    )
    assert "| echo three > c" in backout("log", "--all").stdout


def test_a_setting_puts_whole_redacted_commands_into_history(impatient):
    impatient.sh("true swordfish")
    (impatient.home / "settings.toml").write_text('[history]\ntext = "whole"\n')
    impatient.sh("true in-full --password hunter2")
    impatient("run", "--", "true", "first\ntoken=hunter2")
    held = published(impatient)
    assert "Step 2: true in-full --password [redacted]" in held
    assert leaks(held) == []


def test_the_whole_text_outlives_gc_and_a_restart(impatient):
    impatient.sh("true hunter2")
    impatient("finish")
    (impatient.home / "settings.toml").write_text("[store]\nmax_age_days = 0.0000001\n")
    impatient("gc")
    impatient("down")
    assert impatient.json("log")["steps"][0]["summary"] == "true hunter2"
