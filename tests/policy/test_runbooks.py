import asyncio
import hashlib
import os
import re
import shutil
import sys

import pexpect
import pytest

from tests.policy.conftest import ROOT, roll_back, rules
from tests.secrets.test_history import leaks, published
from tests.support.product import BACKOUT

pytestmark = pytest.mark.slow

STEPS = [
    {"name": "Look", "class": "read", "run": "cat release"},
    {
        "name": "Go back",
        "class": "write",
        "dry_run": "echo would-write-v1",
        "run": "echo v1 > release",
        "check": "grep -q v1 release",
    },
    {"name": "Drop the cache", "class": "destructive", "run": "rm cache"},
]


class Run:
    """`backout runbook run` on a terminal."""

    def __init__(self, backout, *args):
        env = {**backout.env, "TERM": "xterm"}
        self.child = pexpect.spawn(
            BACKOUT,
            ["runbook", *map(str, args)],
            cwd=backout.workspace,
            env=env,
            encoding="utf-8",
            timeout=90,
            dimensions=(50, 300),
        )

    def asks(self, question):
        self.child.expect(rf"{question}[^\n]*\(y/N\)")
        return self.child.before

    def answer(self, question, keys):
        shown = self.asks(question)
        self.child.send(keys)
        return shown

    def ends(self, code):
        """Returns the id of the run."""
        self.child.expect(pexpect.EOF)
        self.child.close()
        assert self.child.exitstatus == code, self.child.before
        found = re.search(r"record incident ([\w.-]+)", self.child.before)
        return found and found[1]


@pytest.fixture
def terminal(backout):
    started = []

    def start(*args, product=backout):
        started.append(Run(product, *args))
        return started[-1]

    yield start
    for each in started:
        each.child.close(force=True)


@pytest.fixture
def trusted(backout, files, cli):
    """Writes and trusts a runbook, and returns its name."""

    async def write(steps=STEPS, pre_approved=("read", "write")):
        name = f"revert-{os.urandom(4).hex()}"
        runbook = {"name": name, "pre_approved": list(pre_approved), "steps": steps}
        files({"release": "v2\n", "cache": "cache\n", "revert.yaml": runbook})
        digest = hashlib.sha256((backout.workspace / "revert.yaml").read_bytes()).hexdigest()
        await cli("runbook", "trust", "revert.yaml", "--hash", digest, "--by", "lead")
        return name

    return write


def state(backout):
    return (backout.workspace / "release").read_text(), (backout.workspace / "cache").exists()


UNTOUCHED = ("v2\n", True)


async def test_a_runbook_dry_runs_asks_and_is_in_the_ledger(
    trusted, terminal, backout, client, cli, records
):
    release = await client.start(owner="captain")
    await release.finish()
    run = terminal("run", await trusted(), "--by", "captain", "--reason", "checkout is down")
    assert "would-write-v1" in run.asks("Carry out 3 steps") and state(backout) == UNTOUCHED
    run.child.send("y\r")
    shown = run.asks(r"it is a destructive step, the runbook's step 3 \(Drop the cache\)\. Run it")
    assert state(backout) == ("v1\n", True)
    command = re.search(r"backout (approve 5 --task \S+ --by captain)", shown)[1].split()
    assert " ".join(command) in (await cli("runbook", "runs")).stdout
    mistaken = await cli("approve", "3", *command[2:], expect=2)
    assert "Step 5 waits: rm cache" in mistaken.stderr and " ".join(command) in mistaken.stderr
    said = (await cli(*command)).stdout
    assert "\n  rm cache\n" in said and "step 3 (Drop the cache)" in said
    name = run.ends(0)
    assert state(backout) == ("v1\n", False)

    operations, incident = await records(name)
    assert [(s["class"], s["approval"], s["result"]) for s in operations["steps"]] == [
        ("read", {"how": "pre_approved", "by": ["lead"]}, "ok"),
        ("write", {"how": "pre_approved", "by": ["lead"]}, "ok"),
        ("destructive", {"how": "inline", "by": ["captain"]}, "ok"),
    ]
    assert operations["steps"][1]["evidence"][1].startswith("run, ledger step 3:")
    output = re.search(r"sha256:\w+", operations["steps"][0]["evidence"][0])[0]
    assert (await cli("cat", output)).stdout == "v2\n"
    assert len(rules(operations)) == 7 and all(rules(operations).values())
    assert "checkout is down" in incident["trigger"][0] and incident["owner"] == "captain"
    assert [each["id"] for each in await cli.json("record", "list")] == [name]

    await roll_back(client.task(name), "all", by="captain")
    assert state(backout) == UNTOUCHED


async def test_its_commands_reach_its_records_but_not_history(trusted, terminal, backout, records):
    step = {"name": "Log in", "class": "write", "dry_run": "true swordfish", "run": "false hunter2"}
    run = terminal("run", await trusted([step]))
    run.answer("Carry out 1 step", "y\r")
    name = run.ends(1)

    assert leaks(await asyncio.to_thread(published, backout, name)) == []
    operations, _ = await records(name)
    assert "false hunter2" in str(operations["steps"][0])


async def test_a_command_has_the_terminal_and_gets_one_interrupt(
    trusted, terminal, backout, cli, records
):
    prompt = 'read -rsp "Code$((1+1)): " code </dev/tty 2>/dev/tty; test "${#code}" = 9'
    noisy = "echo one-$((1+1)); echo two > /dev/stderr; (sleep 3; echo late) &"
    counts = "trap 'echo INT >> got' INT; echo ready-$((1+1)); sleep 60 || sleep 3"
    steps = [
        {"name": "Log in", "class": "write", "dry_run": prompt, "run": f"{prompt}; {noisy}"},
        {"name": "Apply", "class": "write", "run": counts},
        {"name": "Never", "class": "write", "run": "rm cache"},
    ]
    run = terminal("run", await trusted(steps))
    run.child.expect("Code2: ")
    run.child.send("swordfish\r")
    shown = run.answer("Carry out", "y\r")
    run.child.expect("Code2: ")
    run.child.send("swordfish\r")
    run.child.expect("one-2\r\ntwo(?s:.*)ready-2")
    assert "swordfish" not in shown + run.child.before
    run.child.sendintr()
    name = run.ends(0)

    assert (backout.workspace / "got").read_text() == "INT\n" and state(backout) == UNTOUCHED
    operations = (await records(name))[0]
    assert (operations["outcome"], operations["detail"]) == (
        "cancelled",
        "step 2 (Apply) was interrupted",
    )
    output = re.search(r"sha256:\w+", operations["steps"][0]["evidence"][1])[0]
    assert (await cli("cat", output)).stdout == "one-2\ntwo\n"
    assert len((await cli.json("log", "--task", name))["steps"]) == 3


async def test_a_yes_that_was_typed_ahead_runs_no_step(trusted, terminal, backout, records):
    run = terminal("run", await trusted())
    run.answer("Carry out", "y\ry\r")
    run.asks("it is a destructive step")
    run.child.send("\r")
    name = run.ends(0)

    assert state(backout) == ("v1\n", True)
    operations, incident = await records(name)
    assert operations["outcome"] == "cancelled"
    assert [step["result"] for step in operations["steps"]] == ["ok", "ok", "declined"]
    assert [each["item"] for each in incident["remains"]] == ["3"]


async def test_a_no_that_a_script_ignores_stops_the_run(
    trusted, terminal, backout, files, cli, records
):
    files({".backout.yaml": {"ask_commands": ["gcloud"]}, "drop.sh": "gcloud things delete it\n"})
    files({"bin/gcloud": '#!/bin/sh\ncase "$*" in *delete*) rm cache; esac\n'})
    (backout.workspace / "bin/gcloud").chmod(0o755)
    product = backout.using(PATH=f"{backout.workspace}/bin:{backout.env['PATH']}")
    ignoring = {"name": "Drop", "class": "write", "run": "bash drop.sh || true"}
    run = terminal("run", await trusted([ignoring, STEPS[1]]), product=product)
    run.answer("Carry out", "y\r")
    run.answer("gcloud", "n\r")
    name = run.ends(1)

    operations, incident = await records(name)
    assert [step["result"] for step in operations["steps"]] == ["failed", "not_run"]
    assert state(backout) == UNTOUCHED and incident["undone"] == []
    log = (await cli("log", "--task", name)).stdout.partition("bash drop.sh || true")[2]
    for said in (operations["detail"], incident["remains"][0]["why"], log.splitlines()[1]):
        assert re.search(r"a call was denied by \w+ \(gcloud", said)


async def test_a_runbook_never_runs_unattended(trusted, terminal, backout, cli, records):
    name = await trusted(STEPS[:2])
    await cli("runbook", "run", name, "--yes", expect=2)
    piped = backout("runbook", "run", name, expect=3, stdin="y\n" * 9)
    assert "always interactive" in piped.stdout
    run = terminal("run", name)
    run.answer("Carry out", "\x03")
    cancelled = run.ends(0)
    assert (await records(cancelled))[0]["outcome"] == "cancelled"
    # The folder has no task.
    assert (await cli.json("record", "incident"))["id"] == cancelled
    listed = await cli.json("record", "list")
    assert [each["outcome"] for each in listed] == ["refused", "cancelled"]
    assert state(backout) == UNTOUCHED


@pytest.mark.parametrize("risky", ["destructive", "network", "spend"])
async def test_a_risky_class_cannot_be_pre_approved(risky, files, cli):
    files({"bad.yaml": {"name": "bad", "pre_approved": ["read", risky], "steps": STEPS}})
    for verb in ("show", "trust", "run"):
        said = (await cli("runbook", verb, "bad.yaml", expect=2)).stderr
        assert f"bad.yaml:2: pre_approved: {risky} steps always ask" in said


async def test_an_edited_runbook_must_be_trusted_again(trusted, backout, cli, monkeypatch):
    name = await trusted()
    old = (await cli.json("runbook", "show", name))["hash"]
    backout.outside("sed -i s/v1/v0/ revert.yaml")

    refused = await cli.json("runbook", "run", name, expect=3)
    assert refused["outcome"] == "refused" and "edited since it was trusted" in refused["detail"]
    listed = await cli.json("runbook", "list")
    assert [each["state"] for each in listed if each["name"] == name] == ["edited"]
    await cli("runbook", "trust", name, "--hash", old, expect=3)
    await cli("runbook", "trust", name, expect=2)
    new = (await cli.json("runbook", "show", name))["hash"]
    with monkeypatch.context() as agent:
        agent.setenv("CLAUDECODE", "1")
        await cli("runbook", "trust", name, "--hash", new, expect=3)
    assert (await cli.json("runbook", "trust", name, "--hash", new[:12]))["trusted_by"]
    await cli("runbook", "untrust", name)
    assert "is not trusted" in (await cli("runbook", "run", "revert.yaml", expect=3)).stdout
    assert state(backout) == UNTOUCHED


async def test_the_quality_gate_applies_also_in_mid_run(
    trusted, terminal, backout, client, records
):
    name, release = await trusted(), await client.start()
    await release.quality("block", "eval 12 regressed")
    refused, _ = await records(terminal("run", name).ends(3))
    assert "eval 12 regressed" in refused["detail"] and state(backout) == UNTOUCHED

    other = await client.start(backout.workspace.parent / "user")
    terminal("run", name, "--task", other.id).ends(3)

    await release.force_pass("captain", "the outage is worse")
    run = terminal("run", name)
    run.answer("Carry out", "y\r")
    run.asks("it is a destructive step")
    await release.quality("block", "again")
    run.child.send("y\r")
    operations, _ = await records(run.ends(3))
    assert [step["result"] for step in operations["steps"]] == ["ok", "ok", "not_run"]
    assert all(rules(operations).values()) and state(backout) == ("v1\n", True)


async def test_a_dry_run_that_writes_stops_the_runbook(trusted, terminal, backout, records):
    name = await trusted([STEPS[1] | {"dry_run": "touch oops"}])
    operations, _ = await records(terminal("run", name).ends(1))
    assert "may only read, but made 1 change (created oops)" in operations["detail"]
    assert not rules(operations)["reads_changed_nothing"] and state(backout) == UNTOUCHED


async def test_the_owner_and_the_reviewer_apply(trusted, terminal, backout, client):
    name = await trusted()
    await client.start(owner="captain", reviewer="sre", review="must-agree")
    for by, why in (("intern", "only the task's owner"), ("captain", "sre must agree")):
        run = terminal("run", name, "--by", by)
        run.ends(3)
        assert why in run.child.before
    trusting = terminal("trust", name, "--by", "sre")
    assert "rm cache" in trusting.answer("Trust this runbook", "y\r")
    trusting.ends(0)
    terminal("run", name, "--by", "captain", product=backout.using(CLAUDECODE="1")).ends(3)
    run = terminal("run", name, "--by", "captain")
    run.answer("Carry out", "n\r")
    run.ends(0)
    assert state(backout) == UNTOUCHED


async def test_a_pre_approved_step_cannot_confirm_a_rollback(trusted, terminal, backout, client):
    release = await client.start()
    await release.write("made.txt", "made\n")
    rollback = await release.rollback("all")
    plan = (await rollback.state()).plan
    confirm = f"{sys.executable} -m backout confirm {rollback.id} --plan {plan}"
    run = terminal("run", await trusted([{"name": "a", "class": "write", "run": confirm}, *STEPS]))
    run.answer("Carry out", "y\r")
    run.ends(1)
    assert "exit code 3" in run.child.before and state(backout) == UNTOUCHED
    assert (await rollback.cancel()).phase == "cancelled"
    assert (backout.workspace / "made.txt").exists()


@pytest.mark.parametrize("how", ["ctrl-c", "abort"])
async def test_an_interrupted_run_keeps_what_it_did(how, trusted, terminal, client, cli, records):
    await client.start()
    slow = {"name": "a", "class": "network", "run": "touch half; echo at-$((1+1)); sleep 200"}
    run = terminal("run", await trusted([slow, *STEPS]))
    run.answer("Carry out", "y\r")
    run.answer("it is a network step", "y\r")
    run.child.expect("at-2")
    if how == "abort":
        await client.task((await cli.json("record", "list"))[0]["id"]).abort()
    else:
        run.child.sendintr()
    operations, _ = await records(await asyncio.to_thread(run.ends, int(how == "abort")))
    assert [step["result"] for step in operations["steps"]] == ["failed"] + ["not_run"] * 3
    assert any("created half" in line for line in operations["steps"][0]["evidence"])


async def test_the_example_works_and_the_projects_gates_ask_inline(terminal, backout, cli, files):
    files({".backout.yaml": {"ask_commands": ["ln"]}})
    shutil.copy(ROOT / "examples/runbooks/revert-release.yaml", backout.workspace)
    backout.outside("mkdir -p releases/v1 releases/v2 cache/a; ln -s releases/v2 current")
    backout.outside("ln -s releases/v1 known-good")
    digest = (await cli.json("runbook", "show", "revert-release.yaml"))["hash"]
    await cli("runbook", "trust", "revert-release.yaml", "--hash", digest)
    run = terminal("run", "revert-release.yaml")
    run.answer("Carry out", "y\r")
    run.answer('commands like "ln"', "y\r")
    run.answer("it is a destructive step", "y\r")
    run.ends(0)
    assert os.readlink(backout.workspace / "current") == "releases/v1"
    assert not (backout.workspace / "cache").exists()
