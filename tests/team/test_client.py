"""A client that cannot reach the task's home."""

import json

import pytest

from backout import connect
from backout.model.errors import BadInput
from tests.support.isolation import eventually
from tests.support.team import foreground_worker, within


def task_file(client, server, *steps):
    path = client.workspace / "task.json"
    path.write_text(json.dumps({"workspace": str(server.workspace), "steps": steps}))
    return path


def serving(cluster, server, queue):
    where = ("--address", cluster.address, "--task-queue", queue)
    return foreground_worker(server, *where, "--accept-tasks", server.workspace)


async def test_it_submits_reads_and_approves(cluster, machine):
    server = machine()
    client = machine().using(BACKOUT_ADDRESS=cluster.address, BACKOUT_TASK_QUEUE="remote")
    steps = {"shell": "echo one > a"}, {"shell": "echo two > b", "irreversible": "sends mail"}
    with serving(cluster, server, "remote"), within(client):
        client("submit", task_file(client, server, *steps), "--id", "remote")
        eventually(lambda: cluster.state("remote").get("gates"), "the gate")
        assert not (server.workspace / "b").exists()
        async with connect() as api:
            task = api.task("remote")
            await task.approve(2, "ana")
            ledger = await task.wait()
            assert [step.state for step in ledger.steps] == ["done", "done"]
            assert "remote" in [each.id for each in await api.tasks()]
            with pytest.raises(BadInput, match="only a client"):
                await task.write("c", "three")
        report = client.rollback("--item", "1", "--task", "remote")
    assert report["counts"] == {"ok": 1}
    assert [path.name for path in server.workspace.iterdir()] == ["b"]

    assert client.json("log", "--task", "remote")["steps"][0]["changes"][0]["state"] == "undone"
    assert "only a client" in client("run", "--", "touch", "c", expect=125).stderr
    assert not (client.workspace / "c").exists()
    assert not (client.home / "store").exists()


@pytest.mark.slow
def test_a_rollback_whose_home_is_offline_says_so_and_then_carries_on(cluster, machine):
    server = machine()
    client = machine(
        f'[cluster]\naddress = "{cluster.address}"\ntask_queue = "offline"\nclient_only = true\n'
    )
    with serving(cluster, server, "offline"):
        path = task_file(client, server, {"shell": "touch a"})
        client("submit", path, "--id", "offline", "--wait")
    said = client("rollback", "all", "--task", "offline", expect=1).stderr
    assert "offline: no worker answers on task queue offline" in said
    assert "is stopped" in server("rollback", "all", "--task", "offline", expect=1).stderr
    assert "only a client" in client("up", expect=2).stderr
    assert client.json("status")["task_queue"] == "offline"

    with serving(cluster, server, "offline"):
        plan = client.json("show", "offline-rollback-1")["plan"]
        client("confirm", "offline-rollback-1", "--plan", plan)
    assert list(server.workspace.iterdir()) == []


@pytest.mark.slow
def test_a_worker_takes_only_the_tasks_that_it_was_told_to(cluster, machine):
    def refusal(queue, workspace):
        task = json.dumps({"workspace": workspace, "steps": [{"shell": "touch ran"}]})
        where = ("--type", "Task", "--task-queue", queue)
        return cluster("workflow", "execute", *where, "--input", task, expect=1).stdout

    server = machine()
    with foreground_worker(server, "--address", cluster.address, "--task-queue", "choosy"):
        assert "--accept-tasks" in refusal("choosy", str(server.workspace))
    (server.workspace / "link").symlink_to(server.workspace.parent)
    with serving(cluster, server, "choosy"):
        for outside in ("..", "link", str(server.workspace.parent)):
            assert "only workspaces under" in refusal("choosy", outside)
    assert not list(server.workspace.parent.glob("**/ran"))


def test_doctor_tells_a_client_that_no_worker_polls(cluster, machine):
    client = machine().using(BACKOUT_ADDRESS=cluster.address, BACKOUT_TASK_QUEUE="nobody")
    assert "No worker polls task queue nobody" in client("doctor").stdout
