"""An auditor with Temporal's web UI and CLI: whole plans, commands to paste, and searches."""

import json
import os
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import quote

import pytest

from tests.support import homes
from tests.support.aws import moto_server
from tests.support.browser import browser, read
from tests.support.isolation import eventually
from tests.support.team import foreground_worker, temporal_cluster
from tests.support.tools import need

pytestmark = pytest.mark.slow

OWNER = 'o\'Neil $USER `id` {namespace} "é"'
ODD = "a $b$ --c... (c) {runId} <i>|*d* 'e' `f`"


@pytest.fixture(scope="module")
def site(proxy):
    """A namespace that is not the default one, in which the worker adds the attributes."""
    with (
        tempfile.TemporaryDirectory(prefix="backout-") as name,
        temporal_cluster(Path(name), proxy, "ops") as cluster,
        moto_server() as moto,
    ):
        made = []
        for each in ("server", "client"):
            (folder := Path(name) / each).mkdir()
            made.append(homes.product(folder, folder / "home", proxy))
        server = made[0].using(**moto.env)
        client = made[1].using(BACKOUT_ADDRESS=cluster.address, BACKOUT_NAMESPACE="ops")
        where = ("--address", cluster.address, "--namespace", "ops", "--task-queue", "audit")
        bare, cluster.env = cluster.env, {**cluster.env, "TEMPORAL_NAMESPACE": "ops"}
        with foreground_worker(server, *where, "--accept-tasks", server.workspace):
            yield SimpleNamespace(
                cluster=cluster, moto=moto, server=server, client=client, bare=bare
            )


@pytest.fixture(scope="module")
def page():
    with browser(1640, 1300) as opened:
        yield opened


def start(site, task, *steps, **keys):
    (folder := site.server.workspace / task).mkdir(exist_ok=True)
    given = json.dumps({"workspace": task, "steps": steps, **keys})
    where = ("--type", "Task", "--task-queue", "audit", "-w", task)
    site.cluster("workflow", "start", *where, "--input", given)
    return folder


def configure(site, text):
    (site.server.home / "settings.toml").write_text(text)


def url(site, rest):
    return f"{site.cluster.ui}/namespaces/ops/workflows{rest}"


def details(site, page, workflow, *wanted):
    """The home may take a moment over a long page, and R asks again."""
    read(page, url(site, f"/{workflow}"), "Current Details", tab="user-metadata")

    def complete():
        shown = read(page, None, "Current Details")
        if "still reading" in shown:
            page.keyboard.press("r")
        return all(text in shown for text in wanted) and "still reading" not in shown and shown

    try:
        return eventually(complete, f"{wanted} on the page of {workflow}")
    finally:
        picture(page, f"{workflow}-{wanted[0].split()[0].strip(':')}")


def picture(page, name):
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}.png")


def frame(page):
    return page.frame_locator("#user-metadata-current-details")


def paste(site, page, holding):
    """Run the page's command that holds this text, in a shell that knows of no cluster."""
    command = frame(page).locator("pre", has_text=holding).first.inner_text()
    env = {**site.bare, "PATH": f"{need('temporal')}/bin:{os.defpath}"}
    done = subprocess.run(["bash", "-c", command], env=env, capture_output=True, text=True)
    assert done.returncode == 0, command + done.stderr
    return done.stdout


def ask(site, workflow, name, given):
    where = ("-w", workflow, "--name", name, "--input", json.dumps(given), "-o", "json")
    return json.loads(site.cluster("workflow", "query", *where).stdout)["queryResult"][0]


def found(site, query, *wanted):
    def listed():
        runs = json.loads(site.cluster("workflow", "list", "-q", query, "-o", "json").stdout)
        return {run["execution"]["workflowId"] for run in runs} == set(wanted)

    eventually(listed, f"{query} to find just {wanted}")


def test_a_plan_of_200_items_is_read_and_confirmed_in_the_browser(site, page):
    configure(site, "[audit]\ncontents = true\n")
    (folder := site.server.workspace / "wide").mkdir()
    names = [f"service-{n:03}.conf" for n in range(199)] + [ODD]
    for number, name in enumerate(names):
        secrets = "API_TOKEN=old-hunter2\n  password: old-hunter2\n"
        (folder / name).write_text(f'limit = "old-{number}" | $x$\n{secrets}')
    start(site, "wide", {"shell": "sed -i s/old/new/ ./*"}, owner=OWNER)
    site.cluster("workflow", "result", "-w", "wide")
    details(site, page, "wide", "finished, 1 step")
    paste(site, page, "--type Rollback")
    runs = ("workflow", "list", "-q", "WorkflowType = 'Rollback' AND BackoutPhase = 'waiting'")
    listed = eventually(lambda: json.loads(site.cluster(*runs, "-o", "json").stdout), "a rollback")
    rollback = listed[0]["execution"]["workflowId"]

    details(site, page, rollback, "selecting", "200 changes, 200 ticked")
    paste(site, page, "--name select")
    assert site.cluster.until(rollback, phase="confirming")["selected"] == 200
    shown = details(site, page, rollback, "confirming", "200 items to undo", "By system: 200 file")
    rows = [line for line in shown.splitlines() if line.startswith("1.")]
    assert len(rows) == 200
    assert shown.index("200 items to undo") < shown.index(rows[0])
    for number, name in enumerate(names):
        row = next(row for row in rows if f"edited {name}\t" in row)
        assert f'\tlimit = "old-{number}" | $x$' in row
        assert f'\tlimit = "new-{number}" | $x$' in row
    assert "hunter2" not in shown

    paste(site, page, "--name confirm")
    assert site.cluster.until(rollback, phase="done")["confirmed_by"] == [OWNER]
    assert all("old-" in (folder / name).read_text() for name in names)
    shown = details(site, page, rollback, "done", "200 items: 200 ok", f"Confirmed by {OWNER}")
    assert shown.count("\tok\t") == 200
    found(site, "BackoutState = 'undone'", "wide")
    for workflow in ("wide", rollback):
        history = site.cluster("workflow", "show", "-w", workflow, "--detailed").stdout
        assert "service-" in history
        assert "limit =" not in history

    details(site, page, "wide", "finished, undone", rollback)
    with page.expect_popup() as opened:
        frame(page).get_by_text("The earlier steps").click()
    read(opened.value, None, "finished, 1 step", "sed -i")
    opened.value.close()


def test_the_tasks_that_touched_a_bucket_are_found(site, page):
    def aws(service, operation, **params):
        return {"aws": {"service": service, "operation": operation, "params": params}}

    for bucket in ("logs", "logs-old"):
        site.moto.client("s3").create_bucket(Bucket=bucket)
    put = aws("s3", "PutObject", Bucket="logs", Key="a/b", Body="x")
    tags = {"TagSet": [{"Key": "team", "Value": "web"}]}
    start(site, "uploader", {"shell": "touch {1..30}"}, put, submitter="deploy-bot")
    keys = [{"Key": f"k{n}"} for n in range(12)]
    for key in keys:
        site.moto.client("s3").put_object(Bucket="logs", **key)
    start(site, "sweeper", aws("s3", "DeleteObjects", Bucket="logs", Delete={"Objects": keys}))
    start(site, "tagger", aws("s3", "PutBucketTagging", Bucket="logs", Tagging=tags), owner="ana")
    start(site, "neighbour", aws("s3", "PutObject", Bucket="logs-old", Key="logs", Body="x"))
    start(
        site,
        "broken",
        aws("ssm", "PutParameter", Name="/a", Value="1", Type="String"),
        {"shell": "false"},
    )
    folder = start(site, "mailer", {"shell": "touch sent", "irreversible": "mails"}, owner=OWNER)

    query = (
        "BackoutResources IN ('s3://logs', 's3:*')"
        " AND (CloseTime > '2020-01-01T00:00:00Z' OR ExecutionStatus = 'Running')"
    )
    found(site, query, "uploader", "sweeper", "tagger")
    shown = read(page, url(site, f"?query={quote(query)}"), "uploader", "sweeper", "tagger")
    picture(page, "search")
    assert "neighbour" not in shown
    found(site, "BackoutSubmitter = 'deploy-bot'", "uploader")
    found(site, "BackoutOwner = 'ana' AND BackoutSubmitter IS NOT NULL", "tagger")
    found(site, "BackoutState = 'failed' AND BackoutResources = 'aws:ssm-parameter:/a'", "broken")
    found(site, "BackoutState = 'gated' AND BackoutPhase = 'waiting'", "mailer")

    details(site, page, "mailer", "Step 1 waits for approval")
    paste(site, page, "--name approve")
    site.cluster("workflow", "result", "-w", "mailer")
    assert (folder / "sent").exists()
    found(site, "WorkflowType = 'Task' AND BackoutPhase = 'waiting'")


def test_what_a_page_or_a_payload_cannot_hold_is_paged(site):
    configure(site, "[audit]\nmax_page_kb = 20\n")
    script = "for n in {1..700}; do echo old > $n; done; seq 30000 > long; echo TOKEN=abc >> long"
    start(site, "huge", {"shell": script})
    site.cluster("workflow", "result", "-w", "huge")
    assert "[audit]" in site.client("diff", "--task", "huge", expect=3).stderr
    site.client("keep", "1.5", "--task", "huge")
    offer = site.client.json("rollback", "--task", "huge")
    rollback = offer["rollback"]
    assert (len(offer["items"]), offer["omitted"]) == (701, 0)

    def text():
        drawn = ask(site, rollback, "__temporal_workflow_metadata", None)["currentDetails"]
        return "still reading" not in drawn and drawn

    shown = eventually(text, "the page")
    rows = shown.count("\n| 1.")
    assert len(quote(shown, safe="")) <= 20_000
    assert "701 changes, 700 ticked" in shown
    assert f"leaves out {701 - rows} items" in shown
    assert '{"items": ["1.1-4", "1.6-701"], "force": []}' in shown
    site.cluster.signal(rollback, "select", {"items": ["1.1-4", "1.6-701"]})
    assert site.cluster.until(rollback, phase="confirming")["selected"] == 700
    items, wanted = [], {"skip": 0}
    while wanted:
        answer = ask(site, rollback, "items", wanted)
        items, wanted = items + [item["item"] for item in answer["items"] or ()], answer["next"]
    assert sorted(items) == sorted(f"1.{n}" for n in range(1, 702))
    assert "skip" in ask(site, rollback, "items", {"skip": -1})["refusal"]
    site.cluster.signal(rollback, "cancel")

    configure(site, "[audit]\ncontents = true\n")
    own, remote = (each.json("diff", "--task", "huge") for each in (site.server, site.client))
    assert len(remote) == 701
    assert remote == json.loads(json.dumps(own).replace("TOKEN=abc", "TOKEN=[redacted]"))
    rest = eventually(lambda: ask(site, "huge", "diff", {})["next"], "a first page")
    assert ask(site, "huge", "diff", rest)["refusal"] is None
    assert "9.9" in site.client("diff", "9.9", "--task", "huge", expect=2).stderr
