import dataclasses

import pytest
import yaml
from jsonschema import ValidationError

from backout.reports.records.rollback import rollback_records
from backout.reports.records.rollback_history import read_rollback
from backout.reports.schemas import SCHEMAS, schema_text
from tests.policy.conftest import ROOT, roll_back, rules, validate


async def test_records_say_what_was_undone_and_what_remains(client, files, cli, records):
    files({"a.txt": "old\n", "b|b.txt": "old\n"})
    task = await client.start(check_after_rollback="grep -q old a.txt")
    for name in ("a.txt", "b|b.txt", "c.txt", "kept.txt"):
        await task.write(name, "new\n")
    await task.shell("exit 7")
    await task.keep("4")
    cancelled = await task.rollback("all")
    await cancelled.cancel("oncall")
    files({"b|b.txt": "someone else's\n"})
    report = await roll_back(task, "all")

    operations, incident = await records(report.rollback)
    assert [(s["item"], s["class"], s["result"]) for s in operations["steps"]] == [
        ("3.1", "destructive", "ok"),
        ("2.1", "write", "failed"),
        ("1.1", "write", "ok"),
    ]
    assert operations["outcome"] == "failed" and operations["check"] == "grep -q old a.txt passed"
    assert set(rules(operations).values()) == {True}
    assert incident["trigger"][1:] == ["step 5 (exit 7) is failed: exit code 7"]
    assert [each["item"] for each in incident["undone"]] == ["3.1", "1.1"]
    remains = [(each["item"], each["why"].partition(":")[0]) for each in incident["remains"]]
    assert remains == [("2.1", "failed"), ("4.1", "it was kept")]
    assert "| 2.1 | edited b\\|b.txt | failed: " in (await cli("record", "incident")).stdout
    assert "| confirmed plan, by oncall | ok |" in (await cli("record", "operations")).stdout

    await task.keep("2")
    await task.abort("later")
    await roll_back(task, items=["4"], force=["2"])
    assert await records(report.rollback) == [operations, incident]
    _, earlier = await records(cancelled.id)
    assert (earlier["outcome"], len(earlier["remains"]), earlier["undone"]) == ("cancelled", 4, [])
    listed = await cli.json("record", "list")
    assert [each["outcome"] for each in listed] == ["cancelled", "failed", "done"]


async def test_a_rule_fails_when_history_does_not_bear_it_out(client):
    task = await client.start(owner="captain")
    await task.write("a.txt", "new\n")
    await task.quality("block")
    blocked = await task.ledger()
    await task.force_pass("captain", "known")
    report = await roll_back(task, "all", by="captain")
    described = await client._session.temporal.get_workflow_handle(report.rollback).describe()
    history = await read_rollback(client._session, report.rollback, described.run_id)

    forged = dataclasses.replace(
        history,
        confirmed=history.confirmed.model_copy(update={"by": ("intern",)}),
        results=history.results | {"9.9": history.results["1.1"]},
    )
    found = rollback_records(forged, blocked).operations.rules
    assert len(found) == 5 and not any(rule.held for rule in found)


async def test_a_rollback_that_was_malformed_or_terminated_has_records(
    client, backout, cli, records
):
    task = await client.start()
    await task.write("a.txt", "new\n")
    rollback = await task.rollback("all")
    await rollback.state()
    backout.temporal("workflow", "terminate", "-w", rollback.id)
    queue, odd = client._session.endpoint.task_queue, f"odd-{task.id}"
    start = ("--type", "Rollback", "--task-queue", queue, "-w", odd, "--input", "[1]")
    backout.temporal("workflow", "execute", *start)

    assert (await records(rollback.id))[0]["detail"] == "its workflow ended: terminated"
    operations, incident = await records(odd)
    assert (operations["outcome"], incident["trigger"]) == ("refused", ["a malformed request"])
    for name in ("nothing", task.id):
        assert "backout record list" in (await cli("record", "incident", name, expect=2)).stderr


@pytest.mark.slow
async def test_a_large_rollback_has_every_item_in_its_records(client, records):
    task = await client.start()
    await task.shell("touch f{1..700}")
    report = await roll_back(task, "all")
    operations, incident = await records(report.rollback)
    assert [step["result"] for step in operations["steps"]] == ["ok"] * 700
    assert all(rules(operations).values()) and incident["remains"] == []


@pytest.mark.parametrize("name", SCHEMAS)
def test_the_published_schemas_are_current(name):
    published = (ROOT / f"docs/schemas/{name}.json").read_text()
    assert published == schema_text(name), f"backout schema {name} > docs/schemas/{name}.json"


@pytest.mark.parametrize(("schema", "folder"), [("runbook", "runbooks"), ("eval-case", "evals")])
def test_the_examples_are_valid(schema, folder):
    examples = [yaml.safe_load(p.read_text()) for p in ROOT.glob(f"examples/{folder}/*.yaml")]
    assert examples
    for example in examples:
        validate(example, schema)
        SCHEMAS[schema][0].model_validate(example)


def test_the_schemas_take_good_files_and_reject_mistakes():
    validate({"owner": "captain", "steps": [{"write": {"path": "a", "content": ""}}]}, "task")
    validate({"owner": "captain", "block": ["migrations/**"]}, "project")
    step = {"name": "a", "class": "spend", "run": "true"}
    for schema, value in (
        ("task", {"stepz": []}),
        ("project", {"steps": []}),
        ("runbook", {"name": "a", "steps": [step], "pre_approved": ["spend"]}),
        ("eval-case", {"fail_if": {"touch": []}}),
        ("operations-record", {"format": 1}),
    ):
        with pytest.raises(ValidationError):
            validate(value, schema)
