"""A payload codec, shared by a worker and its clients."""

import asyncio
import json

from temporalio.api.common.v1 import Payload
from temporalio.client import Client
from temporalio.common import RawValue

from tests.support.isolation import eventually
from tests.support.team import foreground_worker

CODEC = """
import os
from cryptography.fernet import Fernet
from temporalio.api.common.v1 import Payload
from temporalio.converter import PayloadCodec

class Codec(PayloadCodec):
    def __init__(self):
        self.cipher = Fernet(os.environ["TEMPORAL_CODEC_KEY"] * 43 + "=")

    async def encode(self, payloads):
        sealed = (self.cipher.encrypt(each.SerializeToString()) for each in payloads)
        return [Payload(metadata={"encoding": b"binary/sealed"}, data=each) for each in sealed]

    async def decode(self, payloads):
        return [
            Payload.FromString(self.cipher.decrypt(each.data))
            if each.metadata["encoding"] == b"binary/sealed" else each
            for each in payloads
        ]
"""


async def histories(cluster, *workflows):
    client = await Client.connect(cluster.address)
    found = [await client.get_workflow_handle(each).fetch_history() for each in workflows]
    return b"".join(event.SerializeToString() for each in found for event in each.events)


async def send_garbage(cluster, workflow):
    garbage = RawValue(Payload(metadata={"encoding": b"binary/sealed"}, data=b"another key's"))
    await (
        (await Client.connect(cluster.address))
        .get_workflow_handle(workflow)
        .signal("approve", garbage)
    )


def test_history_is_unreadable_without_it_and_all_else_works(cluster, machine, tmp_path):
    (tmp_path / "codec.py").write_text(CODEC)
    codec = f"{tmp_path}/codec.py:Codec"
    server = machine(
        f'[cluster]\ncodec = "{codec}"\n[audit]\ncontents = true\nsearch_by_name = false\n'
    ).using(TEMPORAL_CODEC_KEY="A")
    stranger = machine().using(BACKOUT_ADDRESS=cluster.address, BACKOUT_TASK_QUEUE="sealed")
    client = stranger.using(BACKOUT_CODEC=codec, TEMPORAL_CODEC_KEY="A")
    steps = [{"shell": "echo one > plain-name"}, {"shell": "touch b", "irreversible": "mails"}]
    (file := tmp_path / "task.json").write_text(
        json.dumps({"workspace": str(server.workspace), "steps": steps})
    )
    where = ("--address", cluster.address, "--task-queue", "sealed")
    with foreground_worker(server, *where, "--accept-tasks", server.workspace):
        client("submit", file, "--id", "sealed")
        client.using(BACKOUT_TASK="sealed").waiting_step()
        asyncio.run(send_garbage(cluster, "sealed"))
        eventually(lambda: client.json("log", "--task", "sealed")["rejected"], "the rejection")
        cluster.signal("sealed", "approve", {"step": 2, "by": "ana"})
        cluster("workflow", "result", "-w", "sealed")
        assert "+one" in client("diff", "1", "--task", "sealed").stdout
        assert client.rollback("--item", "1", "--task", "sealed")["counts"] == {"ok": 1}
        assert not (server.workspace / "plain-name").exists()
        assert "1 item got a result" in server("record", "operations", "--task", "sealed").stdout

        where = ("--type", "Task", "--task-queue", "sealed", "-w", "sealed-bad")
        cluster("workflow", "execute", *where, "--input", '{"workspace": ".."}', expect=1)
        assert "only workspaces under" in client.json("log", "--task", "sealed-bad")["reason"]
        for other in (stranger, client.using(TEMPORAL_CODEC_KEY="Q")):
            for command in (("log", "--task", "sealed"), ("show", "sealed-rollback-1")):
                assert "BACKOUT_CODEC" in other(*command, expect=2).stderr
    raw = asyncio.run(histories(cluster, "sealed", "sealed-rollback-1"))
    assert b"binary/sealed" in raw
    assert b"plain-name" not in raw
    assert bytes(server.workspace) not in raw
    assert (
        "defines no Other"
        in server.using(BACKOUT_CODEC=f"{tmp_path}/codec.py:Other")("worker", expect=2).stderr
    )
