"""Workers that are killed, paused and cut off, on a separately started server."""

import base64
import json
import os
import shutil
import signal
import socket
import uuid
import zlib
from contextlib import contextmanager, suppress

import psutil
import pytest

from backout.store.blobs import CHUNK
from backout.store.store import Store
from tests.databases.test_sqlite_steps import TABLE, rows, sql
from tests.kubernetes.bench import config_map, manifest
from tests.kubernetes.conftest import kube  # noqa: F401
from tests.storage.relay import Relay
from tests.support.isolation import eventually, is_running
from tests.support.team import foreground_worker, get

pytestmark = pytest.mark.slow


@pytest.fixture
def site(machine, cluster, storage):
    """A machine that has the storage's secrets, and whose home has no state yet."""
    return machine().using(**storage.secrets)


@pytest.fixture
def working(cluster, storage):
    """Starts a worker, on the queue of the test's other workers."""
    queue = f"east-{uuid.uuid4().hex[:8]}"

    @contextmanager
    def start(product, settings=None):
        product.home.mkdir(mode=0o700, exist_ok=True)
        settings = storage.settings() if settings is None else settings
        (product.home / "settings.toml").write_text(settings)
        named = [] if "url" in settings and start.has_run else ["--task-queue", queue]
        start.has_run = True
        where = ("--address", cluster.address, "--accept-tasks", product.workspace)
        with foreground_worker(product, *where, *named) as worker:
            yield worker

    start.queue, start.has_run = queue, False
    return start


def submit(cluster, queue, *steps):
    task = f"task-{uuid.uuid4().hex[:8]}"
    given = json.dumps({"workspace": ".", "steps": steps})
    cluster("workflow", "start", "--type", "Task", "--task-queue", queue, "-w", task, "-i", given)
    return task


def lose(worker, product):
    """As when a pod goes: the worker, its commands, and its home."""
    for process in [own := psutil.Process(worker.process.pid), *own.children(recursive=True)]:
        with suppress(psutil.Error):
            process.kill()
    worker.process.wait()
    shutil.rmtree(product.home)


def steps_once(product, task, number, state):
    def reached():
        steps = product.json("log", "--task", task)["steps"]
        return len(steps) >= number and steps[number - 1]["state"] == state and steps

    return eventually(reached, f"step {number} to be {state}")


def readable(body):
    """The bytes, and whatever inside them can be decompressed."""
    found = [body]
    for start in (at for at in range(min(len(body), 100)) if body[at] == 0x78):
        with suppress(zlib.error):
            found.append(zlib.decompress(body[start:]))
    return b"".join(found)


def test_a_new_worker_restores_a_parameter_a_kubernetes_object_and_a_file(
    site,
    working,
    cluster,
    storage,
    moto,
    kube,  # noqa: F811
):
    ssm, secrets = moto.client("ssm"), ["param-hunter2", "kube-hunter2", "file-hunter2"]
    ssm.put_parameter(Name="/shop/db", Value=secrets[0], Type="SecureString")
    kube.add(manifest("v1", "Secret", "db", stringData={"k": secrets[1]}))
    kube.add(config_map("app", mode="old"))
    before = kube.get("secret", "db")["data"]
    (site.workspace / ".env").write_text(f"TOKEN={secrets[2]}\n")
    (site.workspace / "notes").write_text("first\n")
    (outside := site.workspace.with_name("seen")).mkdir()
    site = site.using(kube.plane.prefix, KUBECONFIG=str(kube.kubeconfig), **moto.env)
    put = {"Name": "/shop/db", "Value": "new", "Type": "SecureString", "Overwrite": True}
    steps = [
        {"aws": {"service": "ssm", "operation": "PutParameter", "params": put}},
        {"shell": "kubectl delete secret db"},
        {"write": {"path": ".env", "content": "TOKEN=\n"}},
        # It is still running when the worker is lost.
        {
            "shell": """kubectl patch configmap app -p '{"data": {"mode": "new"}}'
            echo second >> notes; env | dd of=$SEEN/env.$$ status=none; sleep 600"""
        },
    ]
    site = site.using(SEEN=str(outside))
    with working(site) as worker:
        task = submit(cluster, working.queue, *steps)
        seen = eventually(lambda: "".join(p.read_text() for p in outside.iterdir()), "step 4")
        lose(worker, site)
    assert moto.env["AWS_SECRET_ACCESS_KEY"] in seen
    assert not any(value in seen for value in storage.secrets.values())
    assert ssm.get_parameter(Name="/shop/db", WithDecryption=True)["Parameter"]["Value"] == "new"

    with working(site):
        found = steps_once(site, task, 4, "in_doubt")
        assert [step["state"] for step in found] == ["done", "done", "done", "in_doubt"]
        assert (site.workspace / "notes").read_text() == "first\nsecond\n"
        assert len(list(outside.iterdir())) == 1
        report = site.rollback("all", "--task", task)
        assert report["counts"]["ok"] == 6, report
        doctor = {each["name"]: each for each in site.json("doctor", expect=None)["checks"]}
        assert (doctor["storage"]["result"], doctor["step"]["result"]) == ("ok", "ok")
        assert site.json("gc")["storage_freed_bytes"] > 0
    value = ssm.get_parameter(Name="/shop/db", WithDecryption=True)["Parameter"]["Value"]
    assert (value, kube.get("secret", "db")["data"]) == (secrets[0], before)
    assert kube.get("configmap", "app")["data"] == {"mode": "old"}
    assert (site.workspace / ".env").read_text() == f"TOKEN={secrets[2]}\n"
    assert (site.workspace / "notes").read_text() == "first\n"
    assert not any(outside.iterdir())

    shown = [cluster("workflow", "show", "-w", w, "--detailed") for w in (task, report["rollback"])]
    history = "".join(each.stdout for each in shown).encode()
    bucket = b"".join(key.encode() + readable(body) for key, body in storage.objects().items())
    assert b"/shop/db" in history
    assert not any(name in bucket for name in (b"/shop/db", task.encode(), b"notes"))
    for secret in map(str.encode, [*secrets, *storage.secrets.values()]):
        assert not any(s in bucket + history for s in (secret, base64.b64encode(secret)))

    # The undo can be undone on yet another volume.
    shutil.rmtree(site.home)
    with working(site) as worker:
        assert "Waiting" not in worker.messages()
        site.rollback("--task", task, "--item", report["step"])
    assert (kube.get("secret", "db"), (site.workspace / ".env").read_text()) == (None, "TOKEN=\n")


def test_a_new_worker_restores_a_database_that_was_stored_in_parts(site, working, cluster):
    filled = f"INSERT INTO t SELECT id + 3, randomblob({CHUNK}) FROM t"
    site.outside(sql(f"{TABLE} {filled}"))
    path = site.workspace / "app.db"
    before = rows(path)
    with working(site) as worker:
        steps = [{"shell": sql("DELETE FROM t WHERE id IN (1, 5)")}, {"shell": "rm app.db"}]
        task = submit(cluster, working.queue, *steps)
        steps_once(site, task, 2, "done")
        parted = "SELECT 1 FROM blobs WHERE size > ? AND length(body) AND size % 4096 = 0"
        assert Store(site.home).database.row(parted, CHUNK)
        site("gc")
        lose(worker, site)
    with working(site):
        assert site.rollback("all", "--task", task)["counts"] == {"ok": 2}
    assert rows(path) == before


def test_a_workspace_that_was_cloned_afresh_is_not_blamed_on_the_open_step(
    site, working, cluster, storage
):
    def clone(**files):
        for each in site.workspace.iterdir():
            each.unlink()
        for name, text in files.items():
            (site.workspace / name).write_text(text)

    clone(app="uncommitted", old="old", readme="1")
    with working(site) as worker:
        steps = [{"remove": {"path": "old"}}, {"shell": "echo edited > app; touch up; sleep 600"}]
        task = submit(cluster, working.queue, *steps, {"write": {"path": "next", "content": ""}})
        eventually((site.workspace / "up").exists, "step 2")
        lose(worker, site)
    clone(readme="2", theirs="new")
    # Someone looks before the replacement is up. That must not start a worker in its place.
    site.home.mkdir(mode=0o700)
    (site.home / "settings.toml").write_text(storage.settings())
    assert 'again with "backout worker"' in site.sh("touch early", expect=125).stderr
    with working(site):
        (change,) = steps_once(site, task, 2, "in_doubt")[1]["changes"]
        assert change["reversibility"] == "manual"
        assert "its workspace is not on this disk" in change["notes"][0]
        # The index lets go of the old copies at the next step.
        site("start")
        site.sh("true")
        site("gc")
        copies = json.loads(site(*change["manual_command"].split()[1:]).stdout)
        assert site("cat", copies[str(site.workspace / "app")]).stdout == "uncommitted"
        assert site.rollback("all", "--task", task)["counts"] == {"ok": 1, "skipped": 1}
    files = {each.name: each.read_text() for each in site.workspace.iterdir()}
    assert files == {"old": "old", "readme": "2", "theirs": "new"}


def test_a_command_outlives_its_worker_but_not_its_home(site, working, cluster):
    (outside := site.workspace.with_name("elsewhere")).mkdir()
    (precious := outside / "precious").write_text("the only copy")
    (site.workspace / "script").write_text(
        f"""echo $$ > pid; until [ -e orphaned ]; do sleep 0.1; done; touch alive
        until [ -e lost ]; do sleep 0.1; done; rm {precious}"""
    )
    with working(site) as worker:
        submit(cluster, working.queue, {"shell": "sh script; true"})
        pid = site.workspace / "pid"
        script = psutil.Process(int(eventually(lambda: pid.exists() and pid.read_text())))
        worker.process.kill()
        worker.process.wait()
    try:
        (site.workspace / "orphaned").touch()
        eventually((site.workspace / "alive").exists, "the command to go on")
        shutil.rmtree(site.home)
        eventually(lambda: not is_running(script), "the command to end", timeout=20)
    finally:
        (site.workspace / "lost").touch()
    assert precious.read_text() == "the only copy"


def test_no_step_runs_without_the_storage_and_a_replaced_worker_stops(
    site, working, storage, cluster
):
    made, elsewhere = site.workspace / "made", site.workspace.with_name("outside")
    elsewhere.mkdir()
    (large := elsewhere / "large").write_bytes(content := os.urandom(2_000_000))
    second, third = (site.using(BACKOUT_HOME=f"{site.home}-{n}") for n in (2, 3))
    with Relay(storage.endpoint) as relay:
        settings = f"{storage.settings(relay.url)}[files]\nmax_file_mb = 1\n"
        with working(site, settings) as cut_off:
            assert "BACKOUT_STORE" not in site("run", "--", "env").stdout
            with relay.cut():
                assert "cannot be reached" in site.sh("touch made", expect=125).stderr
                assert get(cut_off.health, "/readyz") == (503, "the storage does not answer\n")
            assert not made.exists()
            eventually(lambda: get(cut_off.health, "/readyz")[0] == 200, "the storage")
            site.sh(f"touch made; rm {large}")
            first = site.json("log")["task"]
            assert "Another worker" in worker_refusal(second, storage)

            # It waits in the storage and has failed in history, which is the one to believe.
            gated = "echo 'Dear customer' > unrun"
            task = submit(cluster, working.queue, {"shell": gated, "irreversible": "why"})
            steps_once(site, task, 1, "waiting")
            relay.is_cut = True
            cluster.signal(task, "approve", {"step": 1, "by": "captain"})
            assert "The storage at" in steps_once(site, task, 1, "failed")[0]["detail"]

            with working(second) as paused:
                assert cut_off.process.wait(60) == 1
                assert f"{socket.gethostname()} has taken this home over" in cut_off.messages()
                assert Store(second.home).tickets.at(task, 1).result.ran is False
                assert second.json("log", "--task", task)["steps"][0]["summary"] == gated
                paused.process.send_signal(signal.SIGSTOP)
                try:
                    late = second.spawn("run", "--", "touch", "late")
                    with working(third):
                        paused.process.send_signal(signal.SIGCONT)
                        assert paused.process.wait(60) == 1
                        late.communicate(timeout=120)
                        assert late.returncode == 125
                        assert third.rollback("all", "--task", first)["counts"] == {"ok": 2}
                finally:
                    paused.process.send_signal(signal.SIGCONT)
    assert (list(site.workspace.iterdir()), large.read_bytes()) == ([], content)


def worker_refusal(product, storage):
    product.home.mkdir(mode=0o700)
    (product.home / "settings.toml").write_text(storage.settings())
    return product("worker", expect=1).stderr


def test_without_the_storage_a_lost_homes_changes_are_listed(site, working, cluster, moto):
    site = site.using(**moto.env)
    (site.workspace / "app").write_text("hunter2")
    create = {"service": "s3", "operation": "CreateBucket", "params": {"Bucket": "lost-logs"}}
    steps = [{"aws": create}, {"write": {"path": "app", "content": "new"}}]
    with working(site, "") as worker:
        task = submit(cluster, working.queue, *steps, {"shell": "touch up; sleep 600"})
        eventually((site.workspace / "up").exists, "step 3")
        home_id = Store(site.home).blobs.recall("home-id")
        lose(worker, site)
    # Another home would have to wait 75 seconds for the queue.
    Store(site.home).blobs.remember("home-id", home_id)
    with working(site, ""):
        assert "its home was lost" in steps_once(site, task, 3, "in_doubt")[2]["detail"]
        shown = site("rollback", "--task", task, expect=3).stdout
        state = site.json("show", f"{task}-rollback-1", expect=3)
    file, bucket = state["items"]
    assert "More may have been changed by step 3" in state["detail"]
    assert (file["manual_command"], "only in the lost home" in file["detail"]) == (None, True)
    assert f"By hand: {bucket['manual_command']}" in shown
    assert "delete-bucket" in bucket["manual_command"] and "lost-logs" in bucket["manual_command"]
    assert (site.workspace / "app").read_text() == "new"
