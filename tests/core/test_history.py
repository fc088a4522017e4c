"""Finding a change: times, `blame`, `log --all --since --grep`, and naming a task."""

import re
import sqlite3
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from backout.cli.ledger_view import print_ledger
from backout.cli.screen import console
from backout.model.change import Change, Finding
from backout.model.errors import BadInput
from backout.model.ledger import Ledger, Step
from backout.reports.searching import moment
from backout.store.store import Store


async def steps(task, *scripts):
    for script in scripts:
        assert (await task.execute({"shell": script})).exit_code == 0


@pytest.fixture
async def two(client, here):
    """Two conversations in one workspace."""
    first = await client.start(here, "Add the app", submitter="ada")
    first.begin_turn("write the app")
    await steps(first, "mkdir src; (echo 'Retries = 3'; seq 40) > src/app.py", "echo hi > README")
    await first.finish()
    second = await client.start(here, "Tune the app", submitter="bob")
    second.begin_turn("retry less")
    await steps(second, "sed -i 's/= 3/= 0/; s/^40$/forty/' src/app.py", "mv src lib")
    return first, second


def items(ledger):
    return [change["item"] for step in ledger["steps"] for change in step["changes"]]


def in_store(backout, sql, *values):
    with closing(sqlite3.connect(backout.home / "store/store.db", timeout=60)) as store, store:
        assert store.execute(sql, values).rowcount


async def test_blame_follows_a_file_through_tasks_moves_and_rollbacks(two, backout):
    first, second = two
    found = backout.json("blame", "lib/app.py")["changes"]
    assert [(c["task"], c["item"], c["by"], c["prompt"]) for c in found] == [
        (second.id, "2.1", "bob", "retry less"),
        (second.id, "1.1", "bob", "retry less"),
        (first.id, "1.2", "ada", "write the app"),
    ]
    assert found[-1]["at"] == backout.json("log", "--task", first.id)["steps"][0]["at"]
    below = replace(backout, workspace=backout.workspace / "lib")
    for typed in ("app.py", "../lib/app.py", "lib/app.py"):
        assert below.json("blame", typed)["changes"] == found
        assert [change["item"] for change in below.json("diff", typed)] == ["1.1", "2.1"]

    rollback = await second.rollback(items=["2"])
    await rollback.confirm((await rollback.state()).plan, by="cy")
    await rollback.wait()
    found = backout.json("blame", "src/app.py")["changes"]
    assert [(c["item"], c["by"], c["state"]) for c in found] == [
        ("3.1", "cy", "applied"),
        ("2.1", "bob", "undone"),
        ("1.1", "bob", "applied"),
        ("1.2", "ada", "applied"),
    ]
    shown = backout("blame", "README").stdout
    assert f"Task {first.id}, by ada\nTurn 1: write the app\n" in shown
    assert re.search(r"\d{4}-\d\d-\d\d \d\d:\d\d  2\.1  created README  \(echo hi", shown)
    assert [c["item"] for c in backout.json("blame", "READ")["changes"]] == ["2.1"]
    (backout.workspace / "app.py").touch()
    assert 'changed "app.py"' in backout("blame", "app.py").stdout


async def test_blame_finds_a_resource_by_a_part_of_its_id(task, backout):
    await steps(task, "mkdir logs-4711", "true")
    bucket = Finding(
        kind="aws:s3-bucket",
        id="aws:s3-bucket:Logs-4711",
        effect="create",
        label="created bucket Logs-4711",
        reverse="delete it",
        reversibility="exact",
    )
    Store(backout.home).changes.add(task.id, 2, [bucket])
    for typed, wanted in {
        "logs-4711": "2.1 1.1",
        "./logs-4711": "1.1",
        "s3-bucket:l": "2.1",
    }.items():
        assert [c["item"] for c in backout.json("blame", typed)["changes"]] == wanted.split()


async def test_log_all_spans_the_workspace_and_keeps_its_released_keys(two, client, backout):
    first, second = two
    (elsewhere := backout.workspace.with_name("workspace-2")).mkdir()
    await steps(await client.start(elsewhere), "touch other")
    every = backout.json("log", "--all")
    tasks = every.pop("tasks")
    assert every == backout.json("log") == tasks[0] and every["task"] == second.id
    assert tasks[1:] == [backout.json("log", "--task", first.id)]
    named = backout.json("log", "--all", "--task", first.id)
    assert named.pop("tasks") == [named] and named == tasks[1]
    assert re.findall(r"^Task (\S+):", backout("log", "--all").stdout, re.M) == [
        first.id,
        second.id,
    ]
    assert second.id not in backout("log", "--all", "--task", first.id).stdout


async def test_grep_and_since_narrow_the_log_and_name_the_hunk(two, backout):
    first, second = two
    found = backout.json("log", "--all", "--grep", "retries = 3")["tasks"]
    assert [(each["task"], items(each)) for each in found] == [
        (second.id, ["1.1"]),
        (first.id, ["1.2"]),
    ]
    [change] = found[0]["steps"][0]["changes"]
    assert change["matches"] == [{"item": "1.1@1", "line": "-Retries = 3"}]
    assert "1.1@2  +forty" in backout("log", "--grep", "FORTY").stdout
    # Neither a line of context nor a file's name is a changed line.
    assert "--all searches" in backout("log", "--grep", "39").stdout
    assert backout.json("log", "--all", "--grep", "app.py")["tasks"] == []

    began = backout.json("log")["steps"][1]["at"]
    assert [items(each) for each in backout.json("log", "--all", "--since", began)["tasks"]] == [
        ["2.1"]
    ]
    assert len(backout.json("log", "--all", "--since", "2h", "README")["tasks"]) == 1
    assert "30m, 2h" in backout("log", "--since", "soon", expect=2).stderr
    assert "one line" in backout("log", "--grep", "", expect=2).stderr


async def test_an_expired_or_damaged_task_hides_no_other(two, client, backout, here):
    first, second = two
    third = await client.start(here)
    await steps(third, "echo 'Retries = 9' >> lib/app.py")
    await third.finish()
    await second.finish()
    try:
        in_store(backout, "UPDATE changes SET data = NULL WHERE task = ?", first.id)
        in_store(backout, "UPDATE changes SET public = x'00' WHERE task = ?", second.id)
        done = backout("log", "--all", "--grep", "Retries")
        assert "+Retries = 9" in done.stdout
        assert f"{first.id}: --grep left out 3 changes" in done.stderr
        assert f"{second.id}: A record in the store is damaged" in done.stderr
        found = backout.json("blame", "src/app.py")
        assert [c["task"] for c in found["changes"]] == [first.id]
        assert second.id in found["warnings"][0]
        in_store(backout, "UPDATE tasks SET body = x'00' WHERE id = ?", second.id)
        assert "created README" in backout("log", "--all").stdout
        assert {first.id, second.id, third.id} <= {t["task"] for t in backout.json("tasks")}
    finally:
        in_store(backout, "DELETE FROM tasks WHERE id = ?", second.id)
        for table in ("changes", "steps", "parts"):
            in_store(backout, f"DELETE FROM {table} WHERE task = ?", second.id)


async def test_log_and_tasks_show_local_times(task, backout):
    await steps(task, "touch a")
    at = (await task.ledger()).steps[0].at
    assert timedelta() < datetime.now(UTC) - at < timedelta(minutes=10)
    india, there = backout.using(TZ="IST-5:30"), at + timedelta(hours=5, minutes=30)
    assert f"{there:%Y-%m-%d %A}\n{there:%H:%M}   1  done" in india("log").stdout
    assert f"{there:%Y-%m-%d %H:%M}" in india("tasks", "--limit", "1").stdout
    [row] = backout.json("tasks", "--limit", "1")
    assert datetime.fromisoformat(row["started"]) == datetime.fromisoformat(row["last_step"]) == at


def test_a_time_is_a_span_a_day_or_a_date():
    now = datetime(2026, 3, 14, 12, tzinfo=UTC)
    assert moment("1h 30m", now) == datetime(2026, 3, 14, 10, 30, tzinfo=UTC)
    assert moment("1W", now) == datetime(2026, 3, 7, 12, tzinfo=UTC)
    assert moment("2026-03-01T09:00+01:00", now) == datetime(2026, 3, 1, 8, tzinfo=UTC)
    for ago in (timedelta(hours=1), timedelta(hours=23)):
        assert moment(f"{(now - ago).astimezone():%-H:%M}", now) == now - ago
    today, yesterday = moment("today", now), moment("yesterday", now)
    assert today <= now < today + timedelta(1) and (today.hour, today.minute) == (0, 0)
    assert today.date() - yesterday.date() == timedelta(1)
    for bad in ("", "2", "-2h", "2 months", "9999999999w", "2026-13-01"):
        with pytest.raises(BadInput, match="is not a time"):
            moment(bad, now)


def test_changes_with_one_fold_share_a_row_until_all_is_asked_for(capsys):
    def change(number, fold="", **fields):
        words = {"kind": "file", "id": f"file:/w/{number}", "label": f"created f{number}"}
        fields |= {"effect": "create", "reverse": "", "reversibility": "exact", "fold": fold}
        return Change(item=f"1.{number}", **words, **fields)

    made = [change(n, "htmlcov/", doubtful=n < 4) for n in range(1, 41)]
    made += [change(41), change(42, "ignored files")]
    ledger = Ledger(task="t", steps=[Step(step=1, summary="pytest", changes=made)])
    console.cache_clear()
    print_ledger(ledger)
    assert [row.strip() for row in capsys.readouterr().out.splitlines()[4:]] == [
        "1.1-40  htmlcov/: 40 changes  [3 doubtful]",
        "1.41  created f41",
        "1.42  created f42",
    ]
    print_ledger(ledger, whole=True)
    assert capsys.readouterr().out.count("created f") == 42


async def test_a_task_is_named_by_the_start_of_its_id_or_by_its_title(client, backout, here):
    titles = {"kiwi": "", "kiwi-left": "Peel the quince", "kiwi-lower": "kiwi", "fig-12": ""}
    for name, title in titles.items():
        await client.start(here, title, id=name)

    def read(name):
        return backout.json("log", "--task", name)["task"]

    assert [read(name) for name in ("kiwi", "kiwi-lo", "QUINCE", "fig-1")] == [
        *("kiwi", "kiwi-lower", "kiwi-left", "fig-12")
    ]
    said = backout("log", "--task", "kiwi-l", expect=2).stderr
    assert "fits 2 tasks" in said and "kiwi-left  Peel the quince" in said and "kiwi-lower" in said
    for loose in ("kiwi-l", "quince", "fig-1"):
        assert "Give --task an id" in backout("abort", "--task", loose, expect=2).stderr
    assert "fits 2" in backout("run", "--task", "kiwi-l", "--", "touch", "a", expect=125).stderr
    assert "no task" in backout.using(BACKOUT_TASK="kiwi-lo")("log", expect=2).stderr
    backout("run", "--task", "kiwi-lo", "--", "touch", "b")
    backout("abort", "--task", "peel the Quince")
    ledgers = [await client.task(name).ledger() for name in titles]
    assert [(each.state, len(each.steps)) for each in ledgers] == [
        *(("running", 0), ("aborted", 0), ("running", 1), ("running", 0))
    ]
    assert [path.name for path in here.iterdir()] == ["b"]


async def test_the_id_of_another_homes_workflow_is_never_taken_for_a_prefix(client, backout, here):
    mine = await client.start(here, id="plum-mine")
    temporal = client._session.temporal
    theirs = await temporal.start_workflow("Task", {}, id="plum", task_queue="nobody")
    try:
        assert (await client.find_task("plum")).id == "plum"
        assert (await client.find_task("plum-")).id == mine.id
    finally:
        await theirs.terminate()


async def test_a_note_quotes_the_end_of_the_evidence_as_text(client, backout, here):
    (here / "check").write_text(
        r"""seq 100; echo "using $DEPLOY_TOKEN"; echo 'password: open sesame'
        printf '\033[32m```\033[0m\n# 3 passed <b>\n'; echo careful >&2"""
    )
    await client.start(here, evidence="sh check")
    backout.using(DEPLOY_TOKEN="marmalade-77")("finish")
    end = [*map(str, range(85, 101)), "using [redacted]", "password: [redacted]", "```"]
    end = "\n".join([*end, "# 3 passed <b>", "careful"])
    assert f"Its output ends:\n\n````text\n{end}\n````\n" in backout("note").stdout
    assert backout.json("note")["evidence"]["output_end"] == end
