"""Commands that wait, while their connection to Temporal goes away."""

import asyncio
import json
import os
import signal
from contextlib import contextmanager, suppress

import pytest

from backout import BackoutError, connect
from backout.connection import messages
from tests.support.isolation import eventually, free_port
from tests.support.team import within
from tests.support.trees import tree

pytestmark = pytest.mark.slow  # The SDK itself retries for ten seconds.


class Relay:
    """A way to the server that can be cut."""

    def __init__(self, upstream):
        self.upstream, self.port, self.ends = upstream.split(":"), free_port(), []

    async def open(self):
        self.listener = await asyncio.start_server(self._serve, "127.0.0.1", self.port)

    def cut(self):
        self.listener.close()
        for end in self.ends:
            end.transport.abort()

    async def _serve(self, near_reader, near):
        far_reader, far = await asyncio.open_connection(*self.upstream)
        self.ends += [near, far]
        await asyncio.gather(self._copy(near_reader, far), self._copy(far_reader, near))

    async def _copy(self, reader, writer):
        with suppress(OSError):
            while chunk := await reader.read(1 << 16):
                writer.write(chunk)
        writer.close()


@contextmanager
def slow_rollback(backout):
    """A plan whose rollback makes `checking`, and then goes on until `release` exists."""
    folder = backout.workspace.parent
    checking, release = folder / "checking", folder / "release"
    check = f"touch {checking}; until [ -e {release} ]; do sleep 0.1; done"
    (folder / "spec.json").write_text(json.dumps({"check_after_rollback": check}))
    backout("start", "--spec", folder / "spec.json", "--workspace", ".")
    backout.sh("touch a")
    try:
        yield backout.json("rollback", "all"), checking, release
    finally:
        release.touch()


async def test_confirm_outlasts_a_long_outage_and_prints_only_its_report(backout):
    relay = Relay(backout.json("status")["address"])
    await relay.open()
    far = backout.using(BACKOUT_ADDRESS=f"127.0.0.1:{relay.port}")
    with slow_rollback(backout) as (state, checking, release):
        confirming = far.spawn("confirm", state["rollback"], "--plan", state["plan"], "--json")
        try:
            await asyncio.to_thread(eventually, checking.exists)
            relay.cut()
            release.touch()
            await asyncio.sleep(15)
            await relay.open()
            out, err = await asyncio.to_thread(confirming.communicate, timeout=120)
        finally:
            confirming.kill()
            relay.cut()
    assert (confirming.returncode, err) == (0, "")
    assert (json.loads(out)["phase"], json.loads(out)["counts"]) == ("done", {"ok": 1})
    assert tree(backout.workspace) == {}


def test_confirm_starts_again_the_services_that_died_under_it(own_backout):
    with slow_rollback(own_backout) as (state, checking, release):
        pids = own_backout.json("status")["pids"]
        words = ("confirm", state["rollback"], "--plan", state["plan"], "--json")
        with own_backout.spawn(*words) as confirming:
            eventually(checking.exists)
            for name in ("worker", "server"):
                os.kill(pids[name], signal.SIGKILL)
            release.touch()
            out, err = confirming.communicate(timeout=200)
    assert (confirming.returncode, json.loads(out)["phase"]) == (0, "done"), err


async def test_a_wait_starts_again_a_worker_that_died_as_it_asked(own_backout, monkeypatch):
    own_backout.sh("touch a")
    own_backout("abort")
    query = messages.query

    async def kill_and_ask(*arguments):
        monkeypatch.setattr(messages, "query", query)
        own_backout.kill("worker")
        return await query(*arguments)

    monkeypatch.setattr(messages, "query", kill_and_ask)
    task = own_backout.json("log")["task"]
    with within(own_backout):
        async with connect() as client:
            assert (await client.task(task).wait()).state == "aborted"
    assert messages.query is query, "the worker was never killed"


async def test_a_wait_that_cannot_reconnect_says_how_to_see_the_result(backout, monkeypatch):
    monkeypatch.setattr(messages, "RECONNECT_SECONDS", -1)
    relay = Relay(backout.json("status")["address"])
    await relay.open()
    backout.sh("touch a")
    state = backout.json("rollback", "all")
    with within(backout.using(BACKOUT_ADDRESS=f"127.0.0.1:{relay.port}")):
        async with connect() as client:
            waits = [client.rollback(state["rollback"]).wait(), client.task(state["task"]).wait()]
            waiting = asyncio.gather(*waits, return_exceptions=True)
            await asyncio.sleep(1)
            relay.cut()
            errors = await waiting
    assert [type(error) for error in errors] == [BackoutError, BackoutError]
    assert f"backout show {state['rollback']} --wait" in str(errors[0])
    assert f"backout log --task {state['task']}" in str(errors[1])
