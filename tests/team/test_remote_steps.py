"""Agents that reach a worker only through Temporal."""

import ast
import asyncio
import base64
import json
import runpy
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
from temporalio.api.sdk.v1 import WorkflowMetadata
from temporalio.client import Client, WorkflowQueryFailedError, WorkflowUpdateFailedError
from temporalio.exceptions import ApplicationError

from backout import connect
from backout.model.errors import BadInput, StepFailed, StepNotRun
from tests.support import homes
from tests.support.isolation import eventually
from tests.support.keys import approvers, fingerprint, new_key
from tests.support.team import foreground_worker, within
from tests.support.tools import need

QUEUE = "remote-steps"
EXAMPLE = Path(__file__).parents[2] / "examples/remote_agent.py"
AGENT = runpy.run_path(str(EXAMPLE))
SECRETS = {
    "SHOP_TOKEN": "plain-words-only",
    "AWS_SECRET_ACCESS_KEY": "another-quiet-value",
    "BACKOUT_STORE_SECRET_ACCESS_KEY": "kept-from-every-step",
}


@pytest.fixture(scope="module")
def shared_site(cluster, proxy):
    """One worker for all these tests. `restart(…)` kills it, and starts one with those options."""
    with tempfile.TemporaryDirectory(prefix="backout-") as folder, ExitStack() as workers:
        server = homes.product(Path(folder), Path(folder) / "home", proxy)
        server = server.using(need("openssh"), **SECRETS)
        site = SimpleNamespace(server=server, worker=None)

        def restart(accepting=True):
            if site.worker:
                site.worker.process.kill()
                site.worker.process.wait()
            options = ["--address", cluster.address, "--task-queue", QUEUE]
            options += ["--accept-tasks", server.workspace] * accepting
            site.accepting = accepting
            site.worker = workers.enter_context(foreground_worker(server, *options))

        site.restart = restart
        restart()
        yield site


@pytest.fixture
def site(shared_site):
    (shared_site.server.home / "settings.toml").unlink(missing_ok=True)
    if not shared_site.accepting:
        shared_site.restart()
    return shared_site


@pytest.fixture
async def temporal(cluster):
    return await Client.connect(cluster.address)


@pytest.fixture
def start(site, temporal):
    async def start(name, **keys):
        (folder := site.server.workspace / name).mkdir()
        given = {"workspace": name, "open": True, **keys}
        return await temporal.start_workflow("Task", given, id=name, task_queue=QUEUE), folder

    return start


def step(task, update_id=None, **request):
    return AGENT["send"](task, request, id=update_id)


async def refusal(answer):
    with pytest.raises(WorkflowUpdateFailedError) as raised:
        await answer
    return raised.value.cause.message


async def ended(task, **lookup):
    while (answer := await task.query("step", lookup))["state"] in ("waiting", "running"):
        await asyncio.sleep(0.1)
    return answer


async def until_open(task, steps, *requests):
    """A request that fails meanwhile fails the test, which would otherwise wait for ever."""
    while len((await task.query("state"))["open"]) < steps:
        await asyncio.gather(asyncio.sleep(0.1), *(each for each in requests if each.done()))


async def history_of(task):
    return b"".join([e.SerializeToString() async for e in task.fetch_history_events()])


def test_the_example_agent_fails_and_only_a_signed_signal_rolls_it_back(cluster, site, machine):
    nodes = list(ast.walk(ast.parse(EXAMPLE.read_text())))
    imported = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    imported |= {each.name for node in nodes if isinstance(node, ast.Import) for each in node.names}
    assert imported - sys.stdlib_module_names == {"temporalio.client", "temporalio.service"}
    laptop, folder = machine().using(need("openssh")), site.server.workspace
    captain, agent = (new_key(laptop.workspace / name) for name in ("captain", "agent"))
    (site.server.home / "settings.toml").write_text(approvers(captain=captain))
    (folder / "retry.conf").write_text("retries = 3\n")

    def run_agent(task):
        command = [sys.executable, EXAMPLE, cluster.address, QUEUE, task]
        done = subprocess.run(command, env=laptop.env, capture_output=True, text=True, timeout=150)
        assert (done.returncode, done.stderr) == (1, "")
        assert done.stdout.endswith(
            "Step 3 is failed\n  exit code 3: retries is not numeric\n"
            f"Rollback {task}-rollback-1 waits for a person.\n"
        )
        return f"{task}-rollback-1", cluster.until(f"{task}-rollback-1", phase="confirming")["plan"]

    def sign(key):
        signed = laptop.forked("sign", rollback, "--plan", plan, "--by", "captain", "--key", key)
        return json.loads(signed.stdout)

    def rejected(confirm):
        before = cluster.state(rollback)["rejections"]
        cluster.signal(rollback, "confirm", confirm)
        state = cluster.until(rollback, rejections=before + 1, phase="confirming")
        assert (folder / "build/retry.conf").read_text() == "retries = many\n"
        return state["rejected"][-1]["reason"]

    rollback, plan = run_agent("example")
    assert "no signature" in rejected({"plan": plan, "by": "captain"})
    assert "is not captain's" in rejected(sign(agent))
    cluster.signal(rollback, "confirm", confirm := sign(captain))
    assert cluster.until(rollback, phase="done")["signed_with"] == {"captain": fingerprint(captain)}
    assert (folder / "retry.conf").read_text() == "retries = 3\n"
    assert not (folder / "build").exists()
    assert not (folder / "released").exists()

    rollback, plan = run_agent("example-again")
    assert "not the current plan" in rejected(confirm)
    assert "replayed" in rejected(confirm | {"plan": plan})


async def test_steps_answer_with_their_output_and_bad_input_stops_nothing(cluster, start):
    task, folder = await start("answers", steps=[{"shell": "sleep 0.5; echo 1 > first"}])
    answer = await step(task, shell="cat first; echo warned >&2; touch a; exit 4")
    assert [answer[key] for key in ("step", "state", "exit_code")] == [2, "failed", 4]
    assert (answer["stdout"], answer["stderr"]) == ("1\n", "warned\n")
    assert [change["id"] for change in answer["changes"]] == [f"file:{folder / 'a'}"]

    for said, *arguments in [
        ["one JSON object"],
        ["one JSON object", "ls"],
        ["one JSON object", {"shell": "ls"}, {}],
        ["exactly one of", {}],
        ["shel: unknown key", {"shel": "ls"}],
        ["do: unknown key", {"do": {"shell": "ls"}}],
        ["NUL", {"shell": "a\0"}],
        ["wait", {"shell": "ls", "wait": 1e300}],
        ["numbers its steps", {"shell": "ls", "step": 9}],
        ["1 MiB", {"write": {"path": "big", "content": "x" * (1 << 20)}}],
        ["no such step", {"step": 99}],
    ]:
        assert said in await refusal(task.execute_update("step", args=arguments))
    with pytest.raises(WorkflowQueryFailedError, match="no such step"):
        await task.query("step", {"key": "never"})

    like_history = "⟦text #0123456789abcdef⟧"
    await step(task, write={"path": "a", "content": like_history})
    assert (folder / "a").read_text() == like_history

    update = ("workflow", "update", "execute", "-w", task.id, "--name", "step", "-o", "json")
    answer = json.loads(cluster(*update, "--input", '{"shell": "seq 100000"}').stdout)["result"]
    assert answer["stdout"].startswith("[earlier output cut]")
    assert answer["stdout"].endswith("\n100000\n")
    assert len(answer["stdout"]) < 8100
    await task.signal("finish")
    assert await task.result() == {"state": "finished", "steps": 4}
    assert (await task.query("step", {"step": 2}))["stderr"] == "warned\n"


async def test_no_secret_that_a_step_prints_reaches_history(site, start):
    task, folder = await start("secrets")
    (folder / ".env").write_text("DB_PASSWORD='from-the-dotenv'\n")
    (folder / "notes").write_text("an ordinary sentence zebra\n")
    answer = await step(
        task, shell="echo $SHOP_TOKEN; env; cut -d= -f2 .env; echo $SHOP_TOKEN | base64 >&2; false"
    )
    assert answer["stdout"].startswith("[redacted]\n")
    (folder / "copied").write_text("\n".join(SECRETS.values()))
    assert (await step(task, shell="cat copied"))["stdout"].split() == ["[redacted]"] * 3
    (folder / "smtp_password").write_text("bare-in-a-file\n")
    (folder / "vault").write_text("echo kumquat-7\n")
    answer = await step(task, shell="cat smtp_password >&2; set -x; echo $(. ./vault read db)")
    assert "read db" in answer["stderr"]
    (folder / "show").write_text("echo kumquat-7 # vault read db\n")
    (folder / ".env").write_text("DB_PASSWORD=moved-away\n")
    await step(task, shell="mv .env kept; sh show")
    assert (await step(task, shell="cut -d= -f2 kept"))["stdout"] == "[redacted]\n"
    (site.server.home / "settings.toml").write_text("[history]\noutput = false\n")
    answer = await step(task, shell="cat notes; cat notes >&2; false")
    assert (answer["exit_code"], answer["stdout"], answer["stderr"]) == (1, "", "")
    assert "zebra" in (await task.query("step", {"step": 6}))["stdout"]
    first = site.server.json("log", "--task", task.id)["steps"][0]
    assert "env; cut -d= -f2 .env" in first["summary"]
    history = await history_of(task)
    assert b"[redacted]" in history
    for secret in (
        *SECRETS.values(),
        "from-the-dotenv",
        "zebra",
        "bare-in-a-file",
        "kumquat-7",
    ):
        assert secret.encode() not in history
        assert base64.b64encode(secret.encode())[:16] not in history


async def test_the_examples_loop_copes_with_a_crowd_a_silent_history_and_a_closed_task(site, start):
    take = AGENT["take"]
    (site.server.home / "settings.toml").write_text("[history]\noutput = false\n")
    task, folder = await start("crowd", on_failure="close")
    await take(task, {"shell": "true"}, "first")
    waits = "until test -e go; do sleep 0.1; done; "
    steps = [{"shell": f"{waits}echo {n} | tee -a ran"} for n in range(9)]
    crowd = asyncio.gather(*(take(task, each, str(n)) for n, each in enumerate(steps)))
    await until_open(task, 9, crowd)
    (folder / "go").touch()
    assert [answer["stdout"] for answer in await crowd] == [f"{n}\n" for n in range(9)]
    failed = await take(task, last := {"shell": "echo 9 >> ran; exit 4"}, "last")
    await task.result()
    assert await take(task, last, "last") == failed
    assert sorted((folder / "ran").read_text().split()) == list("0123456789")


async def test_the_example_sends_again_an_update_that_temporal_dropped(start):
    task, folder = await start("dropped")
    dropped = WorkflowUpdateFailedError(ApplicationError("not processed", type="UnprocessedUpdate"))
    with mock.patch.object(task, "execute_update", wraps=task.execute_update) as update:
        update.side_effect = [dropped, mock.DEFAULT]
        await AGENT["take"](task, {"shell": "echo once >> ran"}, "only")
    assert (folder / "ran").read_text() == "once\n"


async def test_gates_and_long_steps_leave_room_for_more_updates(start):
    task, folder = await start("busy")
    for number in range(1, 12):
        answer = await step(task, shell=f"echo sent {number}", irreversible="sends mail")
        assert (answer["step"], answer["state"]) == (number, "waiting")
    slow = "until [ -e go ]; do sleep 0.3; done"
    waits = [asyncio.create_task(step(task, shell=slow, key=f"slow{n}")) for n in range(11)]
    await until_open(task, 22, *waits)
    await step(task, write={"path": "go", "content": ""})
    states = [answer["state"] for answer in await asyncio.gather(*waits)]
    assert sorted(states) == ["done"] * 8 + ["running"] * 3

    await task.signal("approve", {"step": 7, "by": "ana"})
    assert (await ended(task, step=7))["stdout"] == "sent 7\n"
    assert (await step(task, step=7))["stdout"] == "sent 7\n"
    await task.signal("abort")
    assert (await ended(task, step=8))["state"] == "denied"
    assert "aborted" in await refusal(step(task, shell="touch late"))
    assert not (folder / "late").exists()


async def test_a_repeat_runs_nothing_across_a_reset_a_rollover_and_a_crash(
    cluster, site, start, temporal
):
    task, folder = await start("repeats")
    first, second = {"shell": "echo 1 | tee -a runs"}, {"shell": "echo 2 | tee -a runs"}

    async def repeat():
        answers = await asyncio.gather(step(task, "one", **first), step(task, key="one", **first))
        answers += [await step(task, key="two", **second)]
        assert [(a["step"], a["stdout"]) for a in answers] == [(1, "1\n"), (1, "1\n"), (2, "2\n")]
        assert (folder / "runs").read_text() == "1\n2\n"

    await repeat()
    assert "another step" in await refusal(step(task, key="two", shell="echo 3 >> runs"))
    reset = ("workflow", "reset", "-w", task.id, "--type", "FirstWorkflowTask", "--reason", "test")
    cluster(*reset)
    await repeat()
    cluster(*reset, "--reapply-exclude", "All")
    assert (await step(task, shell="true"))["step"] == 3
    await repeat()

    run = (await task.describe()).run_id
    assert (await step(task, shell="echo 4", irreversible="mail", key="gated"))["step"] == 4
    while (now := await task.describe()).run_id == run:
        assert now.history_length < 3000
        await asyncio.gather(*(task.signal("_note", {"kind": "remark"}) for _ in range(100)))
        assert (await step(task, key="two", **second))["state"] == "done"
    await repeat()

    cut_off = {"shell": "echo 5 >> cut; sleep 1", "key": "cut"}
    assert (await step(task, **cut_off, wait=0))["state"] == "running"
    eventually((folder / "cut").exists, "the step")
    site.restart()
    await repeat()
    assert (await step(task, **cut_off))["state"] in ("in_doubt", "done")
    assert (folder / "cut").read_text() == "5\n"
    await task.signal("approve", {"step": 4, "by": "ana"})
    assert (await ended(task, key="gated"))["stdout"] == "4\n"


async def test_a_restart_does_not_make_an_earlier_gate_answer_for_a_hold(site, start):
    task, folder = await start("held", allow=["go"])
    await step(task, shell="until test -e go; do sleep 0.1; done; touch $(echo stray)", wait=0)
    assert (await step(task, shell="true", irreversible="tells people"))["state"] == "waiting"
    (folder / "go").touch()
    assert (await ended(task, step=1))["violations"]
    site.restart()
    await task.signal("approve", {"step": 2, "by": "captain"})
    assert (await ended(task, step=2))["state"] == "done"
    assert "step 1 broke the task's limits" in (await step(task, shell="true"))["detail"]


async def test_a_submitted_task_shows_why_it_failed_and_closes(cluster, site, machine, temporal):
    client = machine().using(BACKOUT_ADDRESS=cluster.address, BACKOUT_TASK_QUEUE=QUEUE)
    (folder := site.server.workspace / "closes").mkdir()
    (folder / "build").write_text("echo no module named zebra $SHOP_TOKEN >&2; exit 2")
    steps = [{"shell": "sh build"}, {"shell": "touch never"}]
    path = client.workspace / "task.json"
    path.write_text(json.dumps({"workspace": str(folder), "on_failure": "close", "steps": steps}))
    why = "no module named zebra [redacted]"
    assert why in client("submit", path, "--id", "closes", "--wait", expect=1).stderr
    assert why in client("log", "--task", "closes").stdout
    task = temporal.get_workflow_handle("closes")
    assert await task.result() == {"state": "aborted", "steps": 1}
    assert why in cluster.state("closes")["failure"]["stderr"]
    page = await task.query("__temporal_workflow_metadata", result_type=WorkflowMetadata)
    assert why in page.current_details
    assert b"zebra" not in await history_of(task)
    assert not (folder / "never").exists()


async def test_the_python_client_takes_steps_on_a_remote_worker(cluster, site, machine):
    client = machine().using(BACKOUT_ADDRESS=cluster.address, BACKOUT_TASK_QUEUE=QUEUE)
    (folder := site.server.workspace / "python").mkdir()
    notices = asyncio.Queue()
    with within(client):
        async with connect(notice=notices.put_nowait) as api:
            task = await api.start("python", id="python")
            task.begin_turn("a private prompt")
            assert (await task.write("a", "one")).changes[0].item == "1.1"
            for _ in range(2):
                result = await task.execute({"shell": "cat a | tee -a b; exit 3"}, ticket="same")
                assert (result.step, result.exit_code, result.stdout) == (2, 3, "one")
            assert (folder / "b").read_text() == "one"
            with pytest.raises(StepFailed, match="Step 3 is failed"):
                await task.edit("a", "absent", "two")
            with pytest.raises(StepNotRun, match="Step 4 did not run"):
                await task.write("../outside", "")
            with pytest.raises(BadInput, match="another step"):
                await task.execute({"shell": "true"}, ticket="same")

            gated = asyncio.create_task(task.shell("echo sent", irreversible="sends mail"))
            assert "backout approve 5 --task python" in await notices.get()
            await task.approve(5, "ana")
            assert (await gated).stdout == "sent\n"
            gated = asyncio.create_task(task.shell("touch c", irreversible="sends mail"))
            await notices.get()
            gated.cancel()
            await asyncio.gather(gated, return_exceptions=True)
            await task.finish()
            ledger = await task.ledger()
            assert (ledger.steps[0].turn, ledger.turns[0].prompt) == (1, "")
            assert "stopped waiting" in ledger.steps[5].answers[0].reason
            assert (
                await task.execute({"shell": "cat a | tee -a b; exit 3"}, ticket="same")
            ).step == 2
            with pytest.raises(StepNotRun, match="closed"):
                await task.shell("touch c")
            with pytest.raises(StepNotRun, match="only workspaces under"):
                await (await api.start("..")).shell("touch c")
    assert not list(folder.parent.parent.glob("**/c"))


async def test_only_a_task_that_the_worker_accepted_takes_steps(site, start, temporal):
    server, touch = site.server, {"shell": "touch unasked"}
    closed, _ = await start("not-open", open=False)
    assert '"open": true' in await refusal(step(closed, **touch))

    (spec := server.workspace / "spec.json").write_text('{"open": true}')
    server("start", "--id", "local", "--spec", spec)
    local = temporal.get_workflow_handle("local")
    assert "--accept-tasks" in await refusal(step(local, **touch))
    await local.terminate()
    claimed = {"resume": {"header": {}, "accepted": True, "stays_open": True}}
    for name in ("local", "unknown"):
        forged = await temporal.start_workflow("Task", claimed, id=name, task_queue=QUEUE)
        assert "--accept-tasks" in await refusal(step(forged, **touch))
        with pytest.raises(WorkflowQueryFailedError, match="--accept-tasks"):
            await forged.query("step", {"step": 1})

    earlier, _ = await start("earlier")
    assert (await step(earlier, shell="true"))["state"] == "done"
    site.restart(accepting=False)
    assert "--accept-tasks" in await refusal(step(earlier, **touch))
    assert not list(server.workspace.glob("**/unasked"))
