"""Who may let a rollback run, and what its records then say."""

import json
import sys

import pytest

from backout import Refused
from tests.policy.conftest import rejections, roll_back, rules, until


@pytest.fixture
def changed(client, backout):
    """Starts a task whose one step made a file."""

    async def start(**policy):
        task = await client.start(**policy)
        await task.write("made.txt", "made\n")
        return task, backout.workspace / "made.txt"

    return start


async def rejected(rollback, number):
    async def probe():
        state = await rollback.state()
        return len(state.rejected) >= number and state

    return await until(probe)


async def test_only_the_owner_confirms_also_by_plain_signal(changed, cli, signal, records):
    task, made = await changed(owner="captain")
    rollback = await task.rollback("all")
    plan = (await rollback.state()).plan

    await cli("confirm", rollback.id, "--plan", plan, "--by", "intern", expect=3)
    signal(rollback.id, "confirm", plan=plan, by="intern")
    state = await rejected(rollback, 2)
    assert state.phase == "confirming" and made.exists()
    assert (await records(rollback.id))[0]["outcome"] == "unfinished"

    signal(rollback.id, "confirm", plan=plan, by="captain")
    await rollback.wait()
    assert not made.exists()
    operations, incident = await records(rollback.id)
    assert operations["steps"][0]["approval"] == {"how": "confirmed_plan", "by": ["captain"]}
    assert rules(operations)["owner_only"] and incident["owner"] == "captain"
    assert sum("this came from intern" in each["event"] for each in incident["timeline"]) == 2


async def test_a_reviewer_may_object(changed, signal, records):
    task, made = await changed(owner="captain", reviewer="sre")
    rollback = await task.rollback("all")
    with pytest.raises(Refused, match="only the task's reviewer"):
        await rollback.object("no", "intern")
    with pytest.raises(Refused, match="only the task's owner"):
        await rollback.confirm((await rollback.state()).plan, "sre")

    signal(rollback.id, "object", by="sre", reason="it holds the fix")
    assert (await rollback.wait()).phase == "refused" and made.exists()
    operations, _ = await records(rollback.id)
    assert operations["detail"] == "sre objected: it holds the fix"
    assert operations["steps"][0]["result"] == "not_run"


async def test_a_reviewer_who_must_agree_is_the_only_second_person(changed, signal, records):
    task, made = await changed(owner="captain", reviewer="sre", review="must-agree")
    rollback = await task.rollback("all")
    plan = (await rollback.state()).plan
    await rollback.confirm(plan, "captain")
    for name in ("captain", "intern"):
        with pytest.raises(Refused):
            await rollback.confirm(plan, name)
    assert made.exists()

    signal(rollback.id, "confirm", plan=plan, by="sre")
    await rollback.wait()
    assert not made.exists()
    operations, _ = await records(rollback.id)
    assert operations["steps"][0]["approval"]["by"] == ["captain", "sre"]
    assert all(rules(operations).values())


async def test_a_block_refuses_until_a_force_pass_which_is_named(changed, cli, signal, records):
    task, made = await changed(owner="captain")
    await task.finish()
    await cli("quality", "block", "--reason", "eval 12 regressed", "--by", "ci")
    await cli("quality", "pass")

    refused = await cli.json("rollback", "all", expect=3)
    assert refused["phase"] == "refused" and "eval 12 regressed" in refused["detail"]
    await cli("force-pass", "--by", "intern", "--reason", "why not", expect=3)
    await cli("force-pass", "--by", "captain", "--reason", " ", expect=2)
    assert made.exists() and len((await task.ledger()).steps) == 1

    await cli("force-pass", "--by", "captain", "--reason", "the outage is worse")
    report = await roll_back(task, "all", by="captain")
    assert not made.exists() and "force-passed by captain: the outage is worse" in report.detail

    operations, incident = await records(refused["rollback"])
    assert operations["outcome"] == "refused" and incident["undone"] == []
    assert "the quality gate blocked: eval 12 regressed" in incident["trigger"]
    assert [each["item"] for each in incident["remains"]] == ["1.1"]
    operations, _ = await records(report.rollback)
    gate = next(each for each in operations["rules"] if each["rule"] == "quality_gate")
    assert gate["held"] and gate["detail"].endswith("the outage is worse (by captain)")


async def test_a_new_block_refuses_a_waiting_rollback_by_signals_alone(changed, signal):
    task, made = await changed(owner="captain")
    signal(task.id, "quality", result="block", reason="first")
    signal(task.id, "force-pass", by="intern", reason="why not")
    signal(task.id, "force-pass", by="captain", reason="known")
    assert "only the task's owner" in (await rejections(task, 1))[0]

    async def passed():
        return any(note.kind == "force-pass" for note in (await task.ledger()).notes)

    await until(passed)
    rollback = await task.rollback("all")
    assert (await rollback.state()).phase == "confirming"

    signal(task.id, "quality", result="block", reason="second")
    state = await rollback.wait()
    assert state.phase == "refused" and "second" in state.detail and made.exists()


async def test_no_flag_setting_or_script_confirms_a_rollback(changed, cli, backout, tmp_path):
    task, made = await changed()
    for flag in ("--yes", "-y", "--auto-approve", "--confirm"):
        await cli("rollback", "all", flag, expect=2)
    (tmp_path / "spec.yaml").write_text("auto_approve: true\n")
    await cli("start", "--spec", tmp_path / "spec.yaml", expect=2)
    (tmp_path / "other").mkdir()
    (tmp_path / "other/settings.toml").write_text("auto_approve = true\n")
    other = backout.using(BACKOUT_HOME=str(tmp_path / "other"))
    assert "auto_approve: unknown key" in other("rollback", "all", expect=2).stderr

    state = json.loads(backout("rollback", "all", "--json", stdin="y\n" * 5).stdout)
    confirm = f"{sys.executable} -m backout confirm {state['rollback']} --plan {state['plan']}"
    assert (await task.shell(confirm)).exit_code == 3
    assert (await cli.json("cancel", state["rollback"]))["phase"] == "cancelled" and made.exists()
