"""The SDK's own client, against `backout mcp` in an environment that names no agent."""

import json
from contextlib import asynccontextmanager

import pytest
from mcp import Client, StdioServerParameters

from tests.support.product import BACKOUT


class Agent:
    def __init__(self, session):
        self.session, self.heard = session, ""

    async def call(self, tool, **arguments):
        result = await self.session.call_tool(tool, arguments)
        self.heard += result.model_dump_json()
        if result.is_error:
            return {"error": result.content[0].text}
        return json.loads(result.content[0].text)


@asynccontextmanager
async def connected(backout, *options):
    server = StdioServerParameters(
        command=BACKOUT, args=["mcp", *options], env=backout.env, cwd=backout.workspace
    )
    async with Client(server) as session:
        yield Agent(session)


@pytest.mark.slow
async def test_it_records_steps_and_proposes_a_rollback_that_waits_for_a_person(client, backout):
    app, old = backout.workspace / "app.json", backout.workspace / "old"
    old.write_text("old")
    async with connected(backout.using(API_TOKEN="hunter2-hunter2")) as agent:
        tools = {tool.name for tool in (await agent.session.list_tools()).tools}
        assert tools == {"write", "edit", "remove", "shell", "wait", "ledger", "propose_rollback"}
        assert (await agent.call("ledger"))["steps"] == []
        assert (await agent.call("propose_rollback"))["phase"] == "empty"

        await agent.call("write", path="app.json", content='{"a": 1}')
        await agent.call("edit", path="app.json", old="1", new="2")
        await agent.call("remove", path="old")
        ran = await agent.call("shell", command="seq 20000; echo $API_TOKEN; touch made; exit 3")
        assert (ran["exit_code"], ran["state"], len(ran["changes"])) == (3, "failed", 1)
        assert ran["stdout"].endswith("20000\n[redacted]\n") and len(ran["stdout"]) < 31_000
        assert "Step 5 did not run" in (await agent.call("remove", path="../user"))["error"]
        assert "99" in (await agent.call("propose_rollback", items=["99"]))["error"]

        proposed = await agent.call("propose_rollback", items=["2-3"])
        assert proposed["phase"] == "confirming"
        assert [change["item"] for change in proposed["changes"]] == ["3.1", "2.1"]
        rollback = client.rollback(proposed["rollback"])
        plan = (await rollback.state()).plan
        shown = await agent.call("shell", command=f"{BACKOUT} show {rollback.id} --json")
        assert json.loads(shown["stdout"])["phase"] == "confirming"
        await agent.call("ledger")
        assert plan and plan not in agent.heard

        confirm = f"{BACKOUT} confirm {rollback.id} --plan {plan}"
        assert "answers for a person" in (await agent.call("shell", command=confirm))["error"]
        await agent.call("write", path="go.sh", content=confirm)
        assert (await agent.call("shell", command="bash go.sh"))["exit_code"] == 3
        assert (app.read_text(), old.exists()) == ('{"a": 2}', False)

        await rollback.confirm(plan)
        await rollback.wait()
        assert (app.read_text(), old.read_text()) == ('{"a": 1}', "old")
        steps = (await agent.call("ledger", before=4))["steps"]
        assert [step["changes"][0]["state"] for step in steps] == ["applied", "undone", "undone"]

        await client.task(ran["task"]).finish()
        afresh = await agent.call("write", path="next", content="")
        assert afresh["step"] == 1 and afresh["task"] != ran["task"]
        await client.task(afresh["task"]).abort()
        assert "abort" in (await agent.call("write", path="late", content=""))["error"]


async def test_a_gate_tells_the_agent_whom_to_ask_and_the_step_runs_once(client, backout):
    task, sent = await client.start(owner="captain"), backout.workspace / "sent"
    async with connected(backout, "--task", task.id) as agent:
        held = await agent.call("shell", command="echo x >> sent", irreversible="sends mail")
        assert held["state"] == "waiting" and not sent.exists()
        assert f"backout approve 1 --task {task.id} --by captain" in held["next"]
        await task.approve(1, by="captain")
        assert (await agent.call("wait", call=held["call"]))["state"] == "done"
        assert "No call" in (await agent.call("wait", call=held["call"]))["error"]
    assert sent.read_text() == "x\n"
