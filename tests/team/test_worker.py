"""`backout worker`, as an operator runs it."""

import asyncio
import signal
import socket

import pytest

from backout import connect
from backout.store.store import Store
from tests.support.isolation import eventually, free_port
from tests.support.team import foreground_worker, get, temporal_cluster, within

WAITS = "touch began; until [ -e go ]; do sleep 0.1; done; echo ran >> ended"


def on(cluster, queue):
    return "--address", cluster.address, "--task-queue", queue


async def test_it_reports_its_work_in_metrics_and_logs(cluster, machine):
    product, port = machine().using(DEPLOY_TOKEN="s3cret-value-1"), free_port()
    with foreground_worker(product, *on(cluster, "seen"), "--metrics", port) as worker:
        with within(product):
            async with connect() as client:
                task = await client.start(id="seen")
                await task.shell("echo s3cret-value-1 > a")
                await task.shell("false")
                rollback = await task.rollback("all")
                await rollback.confirm((await rollback.state()).plan, "ana")
                await rollback.wait()
        metrics = get(port, "/metrics")[1]
        assert get(worker.health, "/healthz") == (200, "ok\n")
        assert get(worker.health, "/other")[0] == 404

        rival = machine()("worker", *on(cluster, "seen"), expect=1).stderr
        assert "each home needs its own" in rival
        worker.stop()

    def value(name, label=""):
        lines = [each for each in metrics.splitlines() if each.startswith(f"{name}{{")]
        return sum(float(each.split()[-1]) for each in lines if label in each)

    assert value("backout_steps_total", 'state="failed"') == 1
    assert value("backout_undos_total", 'result="ok"') == 1
    assert value("backout_rollbacks_total") == 1
    assert value("backout_store_quota_bytes") == 20e9
    assert value("temporal_request") > 0
    events = [line for line in worker.log() if line["logger"] == "backout.events"]
    assert events[0].items() >= {"task": "seen", "step": 1, "state": "done", "changes": 1}.items()
    assert ["ana"] in [line.get("by") for line in events]
    assert "s3cret-value-1" not in worker.log_path.read_text()
    assert "keeps closed workflows for 1 day" in worker.messages()


async def submit(product, *commands):
    with within(product):
        async with connect() as client:
            task = await client.submit({"steps": [{"shell": each} for each in commands]})
    await asyncio.to_thread(eventually, (product.workspace / "began").exists)
    return task


async def test_on_sigterm_it_ends_the_step_in_hand_and_leaves_the_next(cluster, machine):
    product = machine()
    with foreground_worker(product, *on(cluster, "graceful")) as worker:
        task = await submit(product, WAITS, "touch next")
        worker.process.terminate()
        eventually(lambda: "Stopping: waiting" in worker.messages())
        assert get(worker.health, "/readyz") == (503, "stopping\n")
        (product.workspace / "go").touch()
        assert worker.process.wait(60) == 0
    assert [step.state for step in (await task.ledger()).steps] == ["done"]
    assert not (product.workspace / "next").exists()

    with foreground_worker(product, "--address", cluster.address):
        assert [step.state for step in (await task.wait()).steps] == ["done", "done"]
    assert (product.workspace / "ended").read_text() == "ran\n"


@pytest.mark.slow
async def test_a_step_that_outlasts_the_shutdown_is_recorded_by_the_next_worker(cluster, machine):
    product = machine("[worker]\nshutdown_seconds = 0\n")
    try:
        with foreground_worker(product, *on(cluster, "hasty")) as worker:
            task = await submit(product, WAITS)
            worker.stop()
        assert "still under way" in worker.messages()
    finally:
        (product.workspace / "go").touch()
    with foreground_worker(product, *on(cluster, "hasty")):
        (step,) = (await task.wait()).steps
    assert step.state == "in_doubt"
    assert "created ended" in [change.label for change in step.changes]
    assert (product.workspace / "ended").read_text() == "ran\n"


@pytest.mark.slow
def test_it_is_alive_but_not_ready_without_its_cluster_or_room(machine, proxy, tmp_path):
    product = machine()
    with (
        temporal_cluster(tmp_path, proxy) as cluster,
        foreground_worker(product, "--address", cluster.address) as worker,
    ):
        (product.home / "settings.toml").write_text("[store]\nmin_free_mb = 1e12\n")
        assert "store is full" in get(worker.health, "/readyz")[1]
        (product.home / "settings.toml").unlink()
        cluster.process.send_signal(signal.SIGSTOP)
        try:
            assert get(worker.health, "/readyz")[0] == 503
            assert get(worker.health, "/healthz")[0] == 200
        finally:
            cluster.process.send_signal(signal.SIGCONT)
        eventually(lambda: get(worker.health, "/readyz")[0] == 200)


@pytest.mark.slow
def test_a_worker_that_cannot_start_says_why(cluster, machine):
    product = machine()

    def refusal(*options, expect=2):
        return product("worker", *options, expect=expect).stderr

    assert "no namespace absent" in refusal("--address", cluster.address, "--namespace", "absent")
    assert "Cannot connect" in refusal("--address", f"127.0.0.1:{free_port()}", expect=1)
    assert "'absent' not found" in refusal("--profile", "absent")
    assert "give a port" in refusal("--health", "everywhere")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for option in ("--health", "--metrics"):
            assert f"Change {option}" in refusal(option, taken.getsockname()[1])
    with foreground_worker(product, *on(cluster, "first")):
        product("start", "--id", "unfinished")
    assert "unfinished is still open" in refusal(*on(cluster, "second"))
    # As when the worker stopped before the workflow's first activity.
    Store(product.home).tasks.update("unfinished", first_run=None)
    assert "unfinished is still open" in refusal(*on(cluster, "second"))


@pytest.mark.slow
def test_its_home_rolls_a_task_back_after_the_cluster_has_forgotten_it(cluster, machine):
    product = machine(f'[cluster]\naddress = "{cluster.address}"\n')
    product("start", "--id", "forgotten")
    product.sh("touch a")
    product("finish")
    assert product.json("status")["pids"]["server"] is None
    cluster("workflow", "delete", "-w", "forgotten")
    eventually(
        lambda: cluster("workflow", "describe", "-w", "forgotten", expect=None).returncode,
        timeout=200,
    )
    product.rollback("all")
    assert list(product.workspace.iterdir()) == []
