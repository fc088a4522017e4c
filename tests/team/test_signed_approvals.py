"""A worker with `[approvers]`, on a server of its own, driven with Temporal's CLI."""

import json
import os
import re
import tempfile
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.agents.driver import Conversation, install
from tests.agents.test_gates import PUSH, attempt
from tests.policy.test_runbooks import Run
from tests.support import homes
from tests.support.aws import moto_server
from tests.support.browser import browser, read
from tests.support.isolation import eventually
from tests.support.keys import approvers, fingerprint, new_key
from tests.support.product import BACKOUT, Backout
from tests.support.team import Cluster, Worker, foreground_worker
from tests.support.tools import need

pytestmark = pytest.mark.slow
QUEUE = "signed"


@dataclass
class Team:
    cluster: Cluster
    host: Backout
    """The worker's machine."""
    laptop: Backout
    """An approver's, which has only the cluster."""
    keys: dict[str, Path]
    worker: Worker | None = None

    def trust(self, *names, more=""):
        table = approvers(**{name: self.keys[name] for name in names})
        (self.host.home / "settings.toml").write_text(table + more)

    def submit(self, task, *steps, **policy):
        (folder := self.host.workspace / task).mkdir()
        self.start("Task", task, {"workspace": task, "steps": steps, **policy})
        return folder

    def start(self, kind, workflow, given, *options):
        where = ("--type", kind, "--task-queue", QUEUE, "-w", workflow, *options)
        self.cluster("workflow", "start", *where, "--input", json.dumps(given))

    def sign(self, workflow, *what, by="captain", key=None):
        who = ("--by", by, "--key", self.keys[key or by])
        return json.loads(self.laptop.forked("sign", workflow, *what, *who).stdout)

    def rejected(self, workflow, name, given):
        """Send a signal that must be rejected, and return the reason."""
        before = self.cluster.until(workflow, busy=False)["rejections"]
        self.cluster.signal(workflow, name, given)
        state = self.cluster.until(workflow, rejections=before + 1, busy=False)
        return state["rejected"][-1]["reason"]

    def gate(self, task, step, other_than=None):
        def asked():
            gate = self.cluster.state(task).get("gates", {}).get(str(step))
            return gate != other_than and gate

        return eventually(asked, f"a gate at step {step}")

    def paste(self, product, printed, pattern):
        """Run a command as Backout printed it, as a person whose usual key is the captain's."""
        command = re.search(pattern, printed)[0]
        person = product.using(
            Path(BACKOUT).parents[1], BACKOUT_SIGNING_KEY=str(self.keys["captain"])
        )
        assert "--key auto" in command
        return person.outside(command)


@pytest.fixture(scope="module")
def running(cluster, proxy):
    with tempfile.TemporaryDirectory(prefix="backout-") as name:
        made = []
        for machine in (Path(name, "host"), Path(name, "laptop")):
            machine.mkdir()
            made.append(homes.product(machine, machine / "home", proxy).using(need("openssh")))
        host, laptop = made[0].using(need("aws1")), made[1]
        kinds = {"captain": "ed25519", "auditor": "rsa", "agent": "ed25519"}
        keys = {who: new_key(Path(name, who), kind) for who, kind in kinds.items()}
        host.home.mkdir(mode=0o700)
        laptop = laptop.using(BACKOUT_ADDRESS=cluster.address, BACKOUT_TASK_QUEUE=QUEUE)
        team = Team(cluster, host, laptop, keys)
        team.trust("captain", "auditor")
        where = ("--address", cluster.address, "--task-queue", QUEUE)
        with foreground_worker(host, *where, "--accept-tasks", host.workspace) as team.worker:
            yield team


@pytest.fixture
def team(running):
    running.trust("captain", "auditor")
    return running


def write(path):
    return {"write": {"path": path, "content": "new\n"}}


def test_a_rollback_needs_both_signatures_over_its_current_plan(team):
    cluster, rollback = team.cluster, "pay-rollback-1"
    people = {"owner": "captain", "reviewer": "auditor", "review": "must-agree"}
    folder = team.submit("pay", write("a"), write("b"), **people)
    cluster("workflow", "result", "-w", "pay")
    team.start("Rollback", rollback, {"task": "pay", "filter": "all"})
    first = cluster.until(rollback, phase="confirming")["plan"]

    assert "no signature" in team.rejected(rollback, "confirm", {"plan": first, "by": "captain"})
    wrong = team.sign(rollback, "--plan", first, key="agent")
    assert "is not captain's" in team.rejected(rollback, "confirm", wrong)
    assert "is not captain's" in team.rejected(rollback, "confirm", wrong | {"signature": "é\n?"})
    early = team.sign(rollback, "--plan", first)
    assert "is not auditor's" in team.rejected(rollback, "confirm", early | {"by": "auditor"})

    cluster.signal(rollback, "select", {"items": ["1"]})
    cluster.signal(rollback, "select", {"items": ["1", "2"]})
    plan = cluster.until(rollback, busy=False, selected=2)["plan"]
    assert "not the current plan" in team.rejected(rollback, "confirm", early)
    assert "replayed" in team.rejected(rollback, "confirm", early | {"plan": plan})

    agreed = team.sign(rollback, "--plan", plan, by="auditor")
    cluster.signal(rollback, "confirm", agreed)
    assert "already confirmed" in team.rejected(rollback, "confirm", agreed)
    assert sorted(path.name for path in folder.iterdir()) == ["a", "b"]
    cluster.signal(rollback, "confirm", team.sign(rollback, "--plan", plan))
    report = cluster.until(rollback, phase="done")
    assert list(folder.iterdir()) == []
    assert report["signed_with"] == {
        name: fingerprint(team.keys[name]) for name in ("auditor", "captain")
    }
    assert "proved" in team.laptop("show", rollback).stdout
    record = team.laptop.json("record", "operations", rollback)
    assert record["steps"][0]["approval"]["signed_with"] == report["signed_with"]
    assert all(rule["held"] for rule in record["rules"])


def test_a_revoked_key_or_broken_settings_approve_nothing(team):
    cluster = team.cluster
    folder = team.submit("keys", write("a"), reviewer="auditor", review="must-agree")
    cluster("workflow", "result", "-w", "keys")
    team.start("Rollback", "keys-1", {"task": "keys", "filter": "all"})
    plan = cluster.until("keys-1", phase="confirming")["plan"]
    stranger = team.sign("keys-1", "--plan", plan, by="agent")
    assert "approvers (captain, auditor)" in team.rejected("keys-1", "confirm", stranger)

    team.trust(more='captain = "ssh-ed25519 AAAA"\n')
    assert "approvers" in team.rejected("keys-1", "confirm", {"plan": plan, "by": "captain"})

    team.trust("captain", "auditor")
    cluster.signal("keys-1", "confirm", team.sign("keys-1", "--plan", plan))
    cluster.until("keys-1", confirmed_by=["captain"])
    team.trust("auditor")
    cluster.signal("keys-1", "confirm", team.sign("keys-1", "--plan", plan, by="auditor"))
    assert "no valid signature" in cluster.until("keys-1", phase="refused")["detail"]

    # A reset sends both signals again, and by now both keys are good.
    team.trust("captain", "auditor")
    events = json.loads(cluster("workflow", "show", "-w", "keys-1", "-o", "json").stdout)["events"]
    planned = [e["eventId"] for e in events if e["eventType"].endswith("WORKFLOW_TASK_COMPLETED")][
        1
    ]
    cluster("workflow", "reset", "-w", "keys-1", "--event-id", planned, "--reason", "again")
    state = cluster.until("keys-1", phase="confirming", busy=False, rejections=4)
    assert "no longer" in state["rejected"][-1]["reason"]
    assert (folder / "a").exists()


def test_a_gate_opens_only_for_a_signature_over_its_own_question(team):
    cluster = team.cluster
    team.trust()  # The first gate is asked before there are approvers.
    steps = (write("a.lock"), write("b.lock"), write("c.lock"))
    folder = team.submit("gates", *steps, ask=["*.lock"])
    gate = team.gate("gates", 1)
    team.trust("captain")
    assert "no signature" in team.rejected("gates", "approve", {"step": 1, "by": "captain"})
    good = team.sign("gates", "--step", 1)
    assert "is not captain's" in team.rejected("gates", "approve", good | {"reason": "added"})
    assert not (folder / "a.lock").exists()

    cluster.signal("gates", "approve", good)
    gate = team.gate("gates", 2)
    assert (folder / "a.lock").exists()
    assert "not waiting" in team.rejected("gates", "approve", good)
    assert "replayed" in team.rejected("gates", "approve", good | {"step": 2})

    def show(shown):
        update = ("workflow", "update", "execute", "-w", "gates", "--name", "hold")
        cluster(*update, "--input", json.dumps(shown))

    second = team.sign("gates", "--step", 2)
    show(gate | {"key": "another"})
    assert "does not ask" in team.rejected("gates", "approve", second)
    show(gate | {"reason": "it only reads"})
    misled = team.sign("gates", "--step", 2)
    assert "is not captain's" in team.rejected("gates", "approve", misled)
    claimed = {"step": 2, "key": gate["key"], "approved": True, "by": "captain", "signed_with": "x"}
    cluster.signal("gates", "_withdraw", claimed)
    cluster.until("gates", gates={}, busy=False)
    assert not (folder / "b.lock").exists()

    show(gate)
    printed = team.laptop("log", "--task", "gates").stdout
    team.paste(team.laptop, printed, r"backout approve 2 .*")
    team.gate("gates", 3)
    last = team.sign("gates", "--step", 3)
    cluster.signal("gates", "approve", last)
    cluster("workflow", "result", "-w", "gates")
    assert len(list(folder.iterdir())) == 3
    answers = [a for s in team.laptop.json("log", "--task", "gates")["steps"] for a in s["answers"]]
    proved = ("captain", fingerprint(team.keys["captain"]))
    assert [(a["by"], a["signed_with"]) for a in answers] == [proved, (None, None), proved, proved]


def test_a_hold_a_scope_and_a_quality_block_yield_only_to_signatures(team):
    cluster, host, me = team.cluster, team.host, ("--task", "limits")
    team.trust("captain")
    (folder := host.workspace / "limits").mkdir()
    host = Backout(host.env, folder)
    (folder / ".backout.yaml").write_text("allow: [src/**]\n")
    host("start", "--id", "limits")
    held = host("run", *me, "--", "touch", "stray", expect=None).stderr

    assert "no signature" in team.rejected("limits", "approve", {"step": 1, "by": "captain"})
    false_gate = {"step": 1, "key": "hold", "reason": "x", "deadline": "2100-01-01T00:00:00Z"}
    update = ("workflow", "update", "execute", "-w", "limits", "--name", "hold")
    cluster(*update, "--input", json.dumps(false_gate))
    cluster.signal("limits", "deny", {"step": 1})
    cluster.until("limits", gates={}, busy=False)
    team.paste(host, held, r'backout approve 1 [^"]*')  # It would be refused were the hold gone.

    unsigned = host("widen", "docs/**", "--by", "captain", expect=3)
    assert "no signature" in unsigned.stderr
    wider = team.sign("limits", "--widen", "docs/**")
    assert "replayed" in team.rejected("limits", "widen", wider | {"allow": ["**"]})
    cluster.signal("limits", "widen", wider)
    assert "allowed already" in team.rejected("limits", "widen", wider)
    host.sh("mkdir docs; touch docs/new")

    cluster.signal("limits", "quality", {"result": "block", "reason": "tests fail"})
    assert "no signature" in team.rejected("limits", "force-pass", {"by": "captain", "reason": "x"})
    passed = team.sign("limits", "--force-pass", "--reason", "flaky")
    cluster.signal("limits", "force-pass", passed)
    cluster.signal("limits", "quality", {"result": "block", "reason": "tests fail"})
    assert "replayed" in team.rejected("limits", "force-pass", passed)

    # A workflow of the same id, whose input says that no block stands.
    cluster("workflow", "terminate", "-w", "limits")
    team.start("Task", "limits", {"resume": {"header": {}, "next_step": 3}})
    assert "quality gate blocks" in host.json("rollback", "all", *me, expect=3)["detail"]
    host("force-pass", *me, "--by", "captain", "--reason", "flaky", "--key", team.keys["captain"])
    printed = host("rollback", "all", *me).stdout
    assert "proved" in team.paste(host, printed, r"backout confirm .*")
    assert [path.name for path in folder.iterdir()] == [".backout.yaml"]


def request(team, task, **step):
    update = ("workflow", "update", "execute", "-w", task, "--name", "step", "-o", "json")
    return json.loads(team.cluster(*update, "--input", json.dumps(step)).stdout)["result"]


def page_of(team, workflow):
    query = ("workflow", "query", "-w", workflow, "--name", "__temporal_workflow_metadata")
    return json.loads(team.cluster(*query, "-o", "json").stdout)["queryResult"][0]["currentDetails"]


def test_each_of_several_holds_is_lifted_by_its_own_approval_or_undo(team):
    cluster, task = team.cluster, "holds"
    team.trust("captain")
    folder = team.submit(task, open=True, allow=["go*", "ok"], owner="captain")
    for n in (1, 2, 3):
        script = f"until test -e go{n}; do sleep 0.1; done; touch $(echo stray{n})"
        request(team, task, shell=script, wait=0)
    request(team, task, write={"path": "ok", "content": ""}, irreversible="tells people")
    for n in (2, 1, 3):
        (folder / f"go{n}").touch()
        cluster.until(task, held_by=n)

    # This gate was asked before the holds, so its approval says nothing of them.
    assert "The step is: `write ok`" in page_of(team, task)
    cluster.signal(task, "approve", team.sign(task, "--step", 4))
    cluster.until(task, open={}, held_by=3, also_held_by=[2, 1])
    assert page_of(team, task).count("broke the task's limits. To let") == 3
    waiting = request(team, task, shell="true")["detail"]
    assert "step 2 broke the task's limits, and so did step 1, 3" in waiting
    team.paste(team.laptop, waiting, r'backout approve 2 [^"]*')
    cluster.until(task, held_by=3, also_held_by=[1], busy=False)
    cluster.signal(task, "deny", {"step": 5})

    cluster.signal(task, "quality", {"result": "block", "reason": "tests fail"})
    undo = ("rollback", "--task", task, "--item", "3")
    refused = team.laptop.json(*undo, expect=3)["detail"]
    assert '"backout force-pass --task holds --by captain --reason TEXT --key auto"' in refused
    team.paste(team.laptop, page_of(team, task), r"BACKOUT_ADDRESS=[^`]*force-pass[^`]*")
    team.paste(team.laptop, team.laptop(*undo).stdout, r"backout confirm .*")
    assert not cluster.until(task, held_by=1)["also_held_by"]
    assert request(team, task, shell="true")["state"] == "waiting"
    cluster.signal(task, "approve", team.sign(task, "--step", 7))
    cluster.until(task, held_by=None, open={})
    assert request(team, task, shell="true")["state"] == "done"


def test_an_approval_that_is_kept_for_a_retry_goes_with_its_key(team):
    (folder := team.host.workspace / "grants").mkdir()
    install(host := Backout(team.host.env, folder), "claude-code")
    agent = Conversation(host, "claude-code").started()

    def approve(step):
        assert f"backout approve {step} " in attempt(agent, PUSH)
        team.cluster.signal(agent.task, "approve", team.sign(agent.task, "--step", step))
        eventually(lambda: agent.ledger().steps[step - 1].state == "denied", "the grant")

    approve(1)
    assert attempt(agent, PUSH) is None
    approve(3)
    team.trust("auditor")
    assert "backout approve 4 " in attempt(agent, PUSH)


def test_a_denial_under_a_steps_own_key_does_not_spare_its_call_the_gate(team):
    cluster, task = team.cluster, "denial"
    folder = team.submit(task, open=True, ask_commands=["aws s3 mb"])
    with moto_server() as moto:
        (folder / "make.sh").write_text(
            "".join(f"export {name}='{value}'\n" for name, value in moto.env.items())
            + "until test -e go; do sleep 0.1; done; $(echo aws) s3 mb s3://unasked"
        )
        request(team, task, shell="bash make.sh", wait=0)
        ticket = cluster.state(task)["open"]["1"]["ticket"]
        false_gate = {"step": 1, "key": ticket, "reason": "x", "deadline": "2100-01-01T00:00:00Z"}
        update = ("workflow", "update", "execute", "-w", task, "--name", "hold")
        cluster(*update, "--input", json.dumps(false_gate))
        cluster.signal(task, "deny", {"step": 1})
        cluster.until(task, gates={}, busy=False)
        (folder / "go").touch()
        assert "aws s3 mb" in team.gate(task, 1)["reason"]
        cluster.signal(task, "deny", {"step": 1})
        assert request(team, task, step=1)["state"] == "failed"
        assert moto.client("s3").list_buckets()["Buckets"] == []


def test_a_retried_rollback_does_not_resume_from_its_submitters_input(team):
    cluster = team.cluster
    folder = team.submit("retried", write("a"))
    cluster("workflow", "result", "-w", "retried")
    team.start("Rollback", "retried-1", {"task": "retried", "filter": "all"})
    waiting = cluster.until("retried-1", phase="confirming")
    running = waiting | {"phase": "running", "confirmed_by": ["captain"], "step": 2}
    running["next"] = {"key": waiting["key"], "summary": "Undo"}
    # Each later run of a schedule counts as continued, and has the input that was submitted.
    team.start("Rollback", "retried-2", {"resume": running}, "--cron", "@every 1s")
    listing = ("workflow", "list", "-q", "WorkflowId = 'retried-2'", "-o", "json")

    def ended():
        runs = json.loads(cluster(*listing).stdout)
        return runs[2:] and [run["execution"]["runId"] for run in runs if "closeTime" in run][:-1]

    later = eventually(ended, "a second run")[0]
    cluster("workflow", "terminate", "-w", "retried-2", expect=None)
    query = ("workflow", "query", "-w", "retried-2", "-r", later, "--name", "state", "-o", "json")
    assert json.loads(cluster(*query).stdout)["queryResult"][0]["phase"] == "refused"
    assert (folder / "a").exists()


def test_a_reviewer_agrees_to_a_runbook_only_with_a_signature(team):
    (folder := team.host.workspace / "revert").mkdir()
    host = Backout(team.host.env, folder)
    (folder / ".backout.yaml").write_text("{owner: captain, reviewer: auditor, review: must-agree}")
    step = {"name": "Go back", "class": "write", "run": "touch reverted"}
    runbook = {"name": "revert", "pre_approved": ["write"], "steps": [step]}
    (folder / "revert.yaml").write_text(json.dumps(runbook))
    digest = host.json("runbook", "show", "revert.yaml")["hash"]
    trust = ("runbook", "trust", "revert.yaml", "--hash", digest, "--by", "auditor")
    run = ("run", "revert", "--by", "captain", "--key", team.keys["captain"])

    host.forked(*trust, "--key", team.keys["agent"])
    with closing((refused := Run(host, *run)).child):
        refused.ends(3)
    assert "auditor must agree" in refused.child.before
    host.forked(*trust, "--key", team.keys["auditor"])
    with closing((agreed := Run(host, *run)).child):
        agreed.answer("Carry out", "y\r")
        agreed.ends(0)
    assert (folder / "reverted").exists()
    assert any("could edit [approvers]" in line for line in team.worker.messages().splitlines())


def test_the_web_uis_commands_sign_as_pasted(team):
    cluster, rollback = team.cluster, "page-1"
    (usual := Path(team.laptop.env["HOME"], ".ssh")).mkdir()
    (usual / "id_ed25519").symlink_to(team.keys["captain"])
    person = team.laptop.using(Path(BACKOUT).parents[1], BACKOUT_ADDRESS="")
    folder = team.submit("page", write("a.lock"), ask=["*.lock"], owner="captain")

    def paste(workflow, *wanted):
        url = f"{cluster.ui}/namespaces/default/workflows/{workflow}"
        shown = read(page, url, "backout sign", *wanted, tab="user-metadata")
        if shots := os.environ.get("SCREENSHOTS"):
            page.screenshot(path=f"{shots}/signed-{workflow}.png")
        person.outside(re.search(r'temporal workflow signal .*?\)"', shown, re.S)[0])

    with browser() as page:
        team.gate("page", 1)
        team.rejected("page", "approve", {"step": 1, "by": "captain"})
        paste("page", "it has no signature")
        cluster("workflow", "result", "-w", "page")
        assert (folder / "a.lock").exists()
        team.start("Rollback", rollback, {"task": "page", "filter": "all"})
        cluster.until(rollback, phase="confirming")
        paste(rollback, "It must be signed by captain")
        cluster.until(rollback, phase="done")
        page.reload()
        read(page, None, f"captain: name proved by key {fingerprint(team.keys['captain'])}")
    assert list(folder.iterdir()) == []
