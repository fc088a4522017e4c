"""The worker dies as a write passes, and the keys that only its memory held die with it."""

import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace

import pytest

from backout.connection.processes import is_alive, send
from backout.connection.session import published_endpoint
from tests.support.aws import SECRET
from tests.support.homes import own_home
from tests.support.isolation import eventually
from tests.support.kubernetes import shared_plane
from tests.support.tools import need
from tests.support.tripwire import tripwire

KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
NAME = "/app/db"


@pytest.fixture(scope="module")
def home(proxy):
    with own_home(proxy) as owner:
        yield owner


@pytest.fixture
def wire(moto):
    moto.reset()
    moto.client("ssm").put_parameter(Name=NAME, Value="old", Type="String")
    with tripwire(moto.url) as server:
        yield server


@pytest.fixture
def product(home, tmp_path):
    (tmp_path / "workspace").mkdir()
    return replace(home, workspace=(tmp_path / "workspace").resolve())


@pytest.fixture
def agent(product, moto, wire):
    return product.using(need("aws2"), **{**moto.env, "AWS_ENDPOINT_URL": wire.url})


@pytest.fixture
def keyless(agent):
    return replace(agent, env={n: v for n, v in agent.env.items() if n not in KEYS})


def kill_worker(product):
    worker = published_endpoint(product.home).worker
    send(worker, signal.SIGKILL)
    eventually(lambda: not is_alive(worker), "the worker's end")


def killing(product, operation):
    """For a tripwire: kills the worker the first time that the operation comes."""
    armed = [operation]

    def act(seen):
        if hit := seen in armed:
            armed.clear()
            kill_worker(product)
        return hit

    return act


def submit(product, *steps):
    """A task file, so that no caller comes back with the keys."""
    (product.workspace / "task.json").write_text(json.dumps({"steps": steps}))
    product("submit", "task.json", "--wait", expect=None)


def put(value, name=NAME):
    params = {"Name": name, "Value": value, "Type": "String", "Overwrite": True}
    return {"aws": {"service": "ssm", "operation": "PutParameter", "params": params}}


def value(moto, name=NAME):
    found = moto.client("ssm").get_parameters(Names=[name])["Parameters"]
    return found[0]["Value"] if found else None


def listed(product, *fields):
    return [tuple(change[field] for field in fields) for change in product.changes()]


def cut_off_undo(agent, wire, operation):
    """Confirmed by a signal, so that nobody hands the keys to the next worker."""
    wire.passed = killing(agent, operation)
    plan = agent.json("rollback", "all")
    agent.temporal(
        *("workflow", "signal", "-w", plan["rollback"], "--name", "confirm", "--input"),
        json.dumps({"plan": plan["plan"], "by": "sam"}),
    )

    def report():
        now = agent.json("show", plan["rollback"], expect=None)
        return now["phase"] == "done" and now

    assert [item["result"] for item in eventually(report, "the report")["items"]] == ["in_doubt"]
    assert listed(agent, "item", "state", "undoes", "doubtful") == [
        ("1.1", "applied", None, False),
        ("2.1", "applied", "1.1", True),
    ]


def test_an_undo_that_was_cut_off_is_in_doubt_and_has_its_redo(agent, wire, moto):
    submit(agent, put("new", "/app/added"))
    cut_off_undo(agent, wire, "DeleteParameter")
    assert value(moto, "/app/added") is None
    agent.rollback("--item", "2.1")
    assert value(moto, "/app/added") == "new"
    agent.rollback("all")
    assert value(moto, "/app/added") is None


@pytest.mark.slow
@pytest.mark.parametrize(("earlier", "method"), [(None, "DELETE"), (b"old", "PUT")])
def test_an_undo_that_was_cut_off_loses_no_objects_contents(agent, wire, moto, earlier, method):
    def contents():
        present = s3.list_objects_v2(Bucket="logs")["KeyCount"]
        return s3.get_object(Bucket="logs", Key="a")["Body"].read() if present else None

    (s3 := moto.client("s3")).create_bucket(Bucket="logs")
    if earlier:
        s3.put_object(Bucket="logs", Key="a", Body=earlier)
    params = {"Bucket": "logs", "Key": "a", "Body": "the only copy"}
    submit(agent, {"aws": {"service": "s3", "operation": "PutObject", "params": params}})
    cut_off_undo(agent, wire, f"{method} /logs/a")
    assert contents() == earlier
    agent.rollback("--item", "2.1")
    assert contents() == b"the only copy"


@pytest.mark.slow
def test_the_clis_own_report_brings_the_keys_and_the_new_id(agent, wire, moto):
    def made():
        filters = [{"Name": "cidr", "Values": ["10.9.0.0/16"]}]
        return moto.client("ec2").describe_vpcs(Filters=filters)["Vpcs"]

    wire.passed = killing(agent, "CreateVpc")
    agent.sh("aws ec2 create-vpc --cidr-block 10.9.0.0/16")
    [change], [vpc] = agent.changes(), made()
    assert vpc["VpcId"] in change["id"]
    assert (change["reversibility"], change["doubtful"]) == ("exact", False)
    agent.rollback("infra")
    assert made() == []


@pytest.mark.slow
def test_a_call_waits_for_keys_of_its_own_account_and_blocks_nothing(agent, keyless, wire, moto):
    wire.passed = killing(agent, "PutParameter")
    submit(agent, {"write": {"path": "notes", "content": "x"}}, put("new"))
    waiting = keyless.changes()[1]
    assert (waiting["item"], waiting["reversibility"]) == ("2.1", "manual")
    assert "backout rollback" in " ".join(waiting["notes"])

    keyless.rollback("all")
    assert not (agent.workspace / "notes").exists()
    keyless("down")
    keyless("gc")
    stranger = agent.using(**dict(zip(KEYS, moto.keys_of("222222222222"), strict=True)))
    stranger.rollback("all")
    assert (keyless.changes()[1], value(moto)) == (waiting, "new")

    plan = agent.json("rollback", "all")
    [item] = [each for each in plan["items"] if each["selected"]]
    assert (item["item"], item["doubtful"]) == ("2.1", True)
    assert "someone's later change" in " ".join(item["notes"])
    agent("confirm", plan["rollback"], "--plan", plan["plan"])
    assert value(moto) == "old"
    assert SECRET not in agent.history_and_logs(plan["rollback"])
    assert not list((agent.home / "store" / "tmp").glob("call-*"))


@pytest.mark.slow
def test_select_brings_keys_and_a_keep_of_the_placeholder_holds(agent, keyless, wire, moto):
    wire.passed = killing(agent, "PutParameter")
    submit(agent, put("new"))
    keyless("keep", "1.1")
    rollback = keyless.json("rollback")["rollback"]
    plan = agent.json("select", rollback, "1.1")
    assert listed(agent, "item", "effect", "state") == [("1.1", "update", "kept")]
    assert value(moto) == "new"
    agent("confirm", rollback, "--plan", plan["plan"])
    assert value(moto) == "old"


@pytest.mark.slow
def test_a_call_that_never_arrived_leaves_no_change(agent, keyless, wire, moto):
    wire.blocks = killing(agent, "PutParameter")
    submit(agent, put("new"))
    assert listed(keyless, "reversibility") == [("manual",)]
    agent("rollback", "all")
    [step] = agent.json("log")["steps"]
    assert (step["changes"], step["omitted"], value(moto)) == ([], 0, "old")


@pytest.mark.slow
def test_a_write_that_lands_after_its_command_was_killed_is_recorded(agent, wire, moto):
    def kill_and_hold(operation):
        if operation == "PutParameter":
            wire.blocks = lambda _operation: False
            os.kill(int((agent.workspace.parent / "pid").read_text()), signal.SIGKILL)
            time.sleep(0.7)

    tools = agent.workspace.parent
    (tools / "bin").mkdir()
    real = need("aws2") / "bin/aws"
    (tools / "bin/aws").write_text(f'#!/bin/sh\necho $$ > {tools}/pid\nexec {real} "$@"\n')
    (tools / "bin/aws").chmod(0o755)
    wire.blocks = kill_and_hold
    command = f"aws ssm put-parameter --name {NAME} --value new --overwrite"
    agent.using(tools).sh(command, expect=137)
    eventually(lambda: value(moto) == "new", "the write")
    agent.rollback("all")
    assert value(moto) == "old"


BOTO3 = """
import asyncio, boto3, backout, os, sys

async def main():
    keys = {}
    if sys.argv[1] == "in the code":
        keys = {name.lower(): os.environ.pop(name) for name in os.environ.copy() if "_KEY" in name}
    ssm = boto3.client("ssm", **keys)
    async with backout.connect() as client:
        task = await client.start(workspace=".")
        for value in sys.argv[2:]:
            async with task.step(value):
                ssm.put_parameter(Name="/app/db", Value=value, Overwrite=True)

asyncio.run(main())
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "values"), [("in the environment", ["first"]), ("in the code", ["first", "second"])]
)
def test_a_call_is_read_before_a_later_one_changes_the_same_thing(agent, wire, moto, keys, values):
    wire.passed = killing(agent, "PutParameter")
    command = [sys.executable, "-c", BOTO3, keys, *values]
    subprocess.run(command, env=agent.env, cwd=agent.workspace, check=True)
    assert listed(agent, "effect") == [("update",)] * len(values)
    for step, earlier in reversed(list(enumerate(["old", *values[:-1]], 1))):
        agent.rollback("--item", str(step))
        assert value(moto) == earlier


PLUGIN = """
import os, signal
from pathlib import Path
import backout

class SetFlag(backout.Action, name="set-flag", reversibility="exact"):
    def where(self) -> str:
        return self.env["FLAG_TOKEN"].partition(":")[0]

    def locate(self) -> str:
        return "flag"

    def run(self) -> None:
        self.restore("flag", "on")
        os.kill(os.getpid(), signal.SIGKILL)

    def read(self, id: str) -> str:
        return Path(self.env["FLAGS"], self.where()).read_text()

    def restore(self, id: str, state: str) -> None:
        Path(self.env["FLAGS"], self.where()).write_text(state)
"""


@pytest.mark.slow
def test_a_plugins_action_is_read_only_where_it_ran(own_backout, tmp_path):
    (tmp_path / "flags.py").write_text(PLUGIN)
    own_backout.home.mkdir(0o700)
    (own_backout.home / "settings.toml").write_text(f'plugins = ["{tmp_path / "flags.py"}"]')
    for tenant, state in (("ours", "off"), ("theirs", "unset")):
        (tmp_path / tenant).write_text(state)
    ours, theirs = (
        own_backout.using(FLAGS=str(tmp_path), FLAG_TOKEN=f"{tenant}:hunter2")
        for tenant in ("ours", "theirs")
    )
    submit(ours, {"action": {"name": "set-flag"}})
    theirs.rollback("all")
    assert listed(theirs, "reversibility") == [("manual",)]
    ours.rollback("all")
    assert [(tmp_path / tenant).read_text() for tenant in ("ours", "theirs")] == ["off", "unset"]


@pytest.mark.slow
def test_a_typed_steps_program_that_outlives_the_worker_is_waited_for(request, product, tmp_path):
    plane, held, free = shared_plane(request.config), tmp_path / "held", tmp_path / "free"
    (tmp_path / "bin").mkdir()
    (kubectl := tmp_path / "bin" / "kubectl").write_text(
        f'#!/bin/sh\ncase "$*" in *--dry-run*) ;; *) touch {held}\n'
        f"until [ -e {free} ]; do sleep 0.1; done; exec >/dev/null;; esac\n"
        f'exec {plane.prefix}/bin/kubectl "$@"\n'
    )
    kubectl.chmod(0o755)
    manifest = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "outlives"}}
    (product.workspace / "map.json").write_text(json.dumps(manifest))
    (product.workspace / "task.yaml").write_text("steps: [kubernetes: {apply: map.json}]")
    agent = product.using(tmp_path, KUBECONFIG=str(plane.kubeconfig))
    try:
        agent("submit", "task.yaml")
        eventually(held.exists, "kubectl")
        kill_worker(agent)
        agent("up")
        assert agent.json("log")["steps"][0]["state"] == "running"
    finally:
        free.touch()
    eventually(lambda: agent.json("log")["steps"][0]["state"] == "in_doubt", "the step's end")
    assert listed(agent, "effect", "doubtful") == [("create", True)]
    agent.rollback("all")
    assert plane.api("/api/v1/namespaces/default/configmaps/outlives") is None


@pytest.mark.slow
def test_a_clusters_token_turns_one_placeholder_into_all_its_changes(request, product, tmp_path):
    plane, names = shared_plane(request.config), ["late-a", "late-b"]
    answer = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential"}
    says = [
        "-c",
        'printf "$0" "${CLUSTER_TOKEN:?}"',
        json.dumps({**answer, "status": {"token": "%s"}}),
    ]
    plugin = {"apiVersion": answer["apiVersion"], "command": "sh", "args": says}
    user = {"exec": {**plugin, "interactiveMode": "Never"}}
    (tmp_path / "config").write_text(json.dumps(plane.config(user=user)))
    (tmp_path / "bin").mkdir()
    (kubectl := tmp_path / "bin" / "kubectl").write_text(
        f'#!/bin/sh\n{plane.prefix}/bin/kubectl "$@" || exit\n'
        'case "$*" in *--dry-run*) ;; *) kill -9 $PPID;; esac\n'
    )
    kubectl.chmod(0o755)
    keyless = product.using(tmp_path, KUBECONFIG=str(tmp_path / "config"))
    agent = keyless.using(CLUSTER_TOKEN=plane.tokens["admin"])
    maps = [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": n}} for n in names]

    def present():
        return [n for n in names if plane.api(f"/api/v1/namespaces/default/configmaps/{n}")]

    submit(agent, {"kubernetes": {"apply": maps}})
    assert (listed(keyless, "item", "reversibility"), present()) == ([("1.1", "manual")], names)
    keyless("keep", "1.1")
    agent("rollback", "all")
    assert listed(keyless, "item", "effect", "state") == [
        ("1.1", "create", "kept"),
        ("1.2", "create", "kept"),
    ]
    agent.rollback("--item", "1")
    assert present() == []
