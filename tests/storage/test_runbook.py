"""A runbook's run on a worker that has a storage and a payload codec."""

import asyncio
import shutil

import pytest
import yaml

from tests.policy.test_runbooks import Run
from tests.support.team import foreground_worker
from tests.team.test_codec import CODEC, histories

STEPS = [
    {"name": "First", "class": "write", "run": "echo plain-words >> ran"},
    {"name": "Second", "class": "destructive", "run": "echo second >> ran </dev/tty"},
]


@pytest.mark.slow
@pytest.mark.parametrize("stays", [False, True], ids=["resumed", "attended"])
def test_a_run_goes_on_in_a_new_home(cluster, machine, storage, tmp_path, request, stays):
    (tmp_path / "codec.py").write_text(CODEC)
    settings = f'[cluster]\ncodec = "{tmp_path}/codec.py:Codec"\n{storage.settings()}'
    server = machine(settings).using(TEMPORAL_CODEC_KEY="A", **storage.secrets)
    runbook = {"name": "moved", "pre_approved": ["write"], "steps": STEPS}
    (server.workspace / "moved.yaml").write_text(yaml.safe_dump(runbook))
    where = ("--address", cluster.address, "--task-queue", f"runbook-{stays}")

    with foreground_worker(server, *where):
        digest = server.json("runbook", "show", "moved.yaml")["hash"]
        server("runbook", "trust", "moved.yaml", "--hash", digest)
        first = Run(server, "run", "moved")
        request.addfinalizer(lambda: first.child.close(force=True))
        first.answer("Carry out", "y\r")
        first.asks("it is a destructive step")
        if not stays:
            first.child.close(force=True)
        server.kill("worker")
    kept = (server.home / "settings.toml").read_text()
    shutil.rmtree(server.home)
    server.home.mkdir(mode=0o700)
    (server.home / "settings.toml").write_text(kept)

    with foreground_worker(server, *where):
        second = first if stays else Run(server, "resume")
        try:
            if not stays:
                second.asks("it is a destructive step")
            second.child.send("y\r")
            task = second.ends(0)
        finally:
            second.child.close(force=True)
        assert (server.workspace / "ran").read_text() == "plain-words\nsecond\n"
        record = server.json("record", "operations", task)
        assert [step["result"] for step in record["steps"]] == ["ok", "ok"]
        assert all(rule["held"] for rule in record["rules"])
    raw = asyncio.run(histories(cluster, task, f"{task}-run"))
    assert b"binary/sealed" in raw and b"the dry run" not in raw
