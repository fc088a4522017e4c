import inspect
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import boto3
import pytest

import backout as api
from tests.api.conftest import run_example, undo
from tests.support.aws import moto_server
from tests.support.isolation import eventually


@pytest.mark.parametrize("name", ["Client", "Task", "Rollback"])
def test_the_twin_has_every_method_with_the_same_parameters(name):
    def methods(owner):
        found = inspect.getmembers(owner, inspect.isfunction)
        return {n: inspect.signature(f).parameters for n, f in found if not n.startswith("_")}

    assert methods(getattr(api, f"Sync{name}")) == methods(getattr(api, name))


@pytest.mark.slow
def test_a_step_records_boto3_and_tools_in_the_calling_thread(
    sync_client, in_process, monkeypatch, tmp_path
):
    tool = tmp_path / "bin/helm"
    tool.parent.mkdir()
    tool.touch(0o755)
    monkeypatch.setenv("PATH", f"{tool.parent}:{os.environ['PATH']}")
    with moto_server(in_process.env) as moto:
        for name, value in moto.env.items():
            monkeypatch.setenv(name, value)
        task, environment = sync_client.start(), dict(os.environ)
        s3 = boto3.Session().client("s3")
        with task.step("make a bucket") as number:
            s3.create_bucket(Bucket="recorded")
            subprocess.run(["bash", "-c", "command -v helm > found"], check=True)
        s3.create_bucket(Bucket="unrecorded")

        assert number == 1
        assert dict(os.environ) == environment
        assert (in_process.workspace / "found").read_text().startswith(f"{in_process.home}/shims/")
        assert {item.result for item in undo(task, "all")} == {"ok"}
        assert [each["Name"] for each in s3.list_buckets()["Buckets"]] == ["unrecorded"]
        assert list(in_process.workspace.iterdir()) == []


def test_a_block_that_raises_is_a_failed_step_with_its_changes(sync_client, in_process):
    task = sync_client.start()
    with pytest.raises(ZeroDivisionError), task.step("half"):
        (in_process.workspace / "half").write_text("x")
        raise ZeroDivisionError
    [step] = task.ledger().steps
    assert (step.state, len(step.changes)) == ("failed", 1)


def test_threads_share_a_client_while_one_waits_at_a_gate(sync_client, in_process):
    task = sync_client.start()
    with ThreadPoolExecutor() as pool:
        denied = pool.submit(task.shell, "touch sent", irreversible="sends mail")
        eventually(lambda: [step for step in task.ledger().steps if step.state == "waiting"])
        task.deny(1)
        with pytest.raises(api.StepNotRun, match="denied"):
            denied.result()
    assert not (in_process.workspace / "sent").exists()


async def test_it_works_under_a_running_loop_and_says_when_it_is_closed(in_process):
    with api.connect_sync() as client:
        task = client.start()
        task.write("a", b"\xff")
    assert (in_process.workspace / "a").read_bytes() == b"\xff"
    with pytest.raises(api.BadInput, match="closed"):
        task.write("b", "")


def test_the_agent_loop_example(sync_client, in_process):
    shown = run_example(in_process, "agent_loop.py")
    retry = in_process.workspace / "retry.py"
    assert "Step 2 is failed" in shown
    assert retry.read_text() == "RETRIES = 5\n"
    undo(sync_client.task(), items=["3"])
    assert list(in_process.workspace.iterdir()) == [retry]
    assert retry.read_text() == "RETRIES = 3\n"


@pytest.mark.slow
def test_the_pydantic_ai_example(sync_client, in_process):
    assert "The pool is configured." in run_example(in_process, "pydantic_ai_tools.py")
    assert (in_process.workspace / "pool.conf").read_text() == "size = 3\nidle = 1\n"
    assert not (in_process.workspace.parent / "outside.txt").exists()
    undo(sync_client.task(), turn="last")
    assert list(in_process.workspace.iterdir()) == []
