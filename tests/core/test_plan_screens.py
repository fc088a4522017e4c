"""Plans, reports and tables, as a tired person reads them."""

import pytest
from rich.cells import cell_len

from backout.cli import screen
from backout.cli.rollback_view import present
from backout.compensations.shared.diffs import state_diff
from backout.model.entries import Header
from backout.model.rollback import Item, RollbackState
from backout.planning.safe.payloads import safe_payload
from backout.planning.values import values_going_back
from backout.reports.lines import columns, text
from backout.reports.plans import plan_lines, report_lines

VERBS = {
    "create": ("created", "delete"),
    "update": ("edited", "restore"),
    "delete": ("deleted", "recreate"),
}
DEEP = "src/main/java/com/example/checkout/payments/providers/retry-policies/Exponential.java"


def item(number, effect, name, **more):
    did, undo = VERBS[effect]
    known = {"kind": "file", "id": f"file:/w/{name}", "reversibility": "exact", "selected": True}
    said = {"label": f"{did} {name}", "reverse": f"{undo} {name}"}
    return Item(item=number, effect=effect, **known | said | more)


def state(*items, **more):
    selected = sum(each.selected for each in items)
    return RollbackState(rollback="r", items=items, **{"selected": selected} | more)


def plan(*items, width=80, **more):
    return [line.plain for line in plan_lines(state(*items, **more), width)]


def report(*items, width=80, **more):
    done = state(*items, phase="done", confirmed_by=["kim"], **more)
    return [line.plain for line in report_lines(done, width)]


async def test_a_one_file_undo_names_its_request_and_only_its_own_manual_item(client, in_process):
    task = await client.start()
    task.begin_turn("set up the packages")
    await task.shell("mkdir -p p{0..9}/node_modules")
    task.begin_turn("write the quokka notes")
    await task.shell("echo 1 > notes; mkdir node_modules")
    await task.write("other", "2\n")
    changes = list((await task.ledger()).changes())
    assert sum(not each.reversible for each in changes) == 11
    (number,) = (each.item for each in changes if each.label == "created notes")

    rollback = await task.rollback(items=[number])
    planned = await rollback.state()
    assert [line.plain for line in plan_lines(planned, 80)][1:] == [
        "Takes back part of request 2: write the quokka notes",
        "Deletes 1 thing.",
        "",
        "Deletes",
        "  2.2   delete notes [inferred]",
        "",
        "[inferred]: it changed during the step, whoever saved it.",
        "",
        "Backout cannot undo these",
        "  2.1   created node_modules [manual]",
    ]
    whole = await rollback.select([number, "3"])
    assert plan_lines(whole, 80)[1].plain == "Takes back request 2: write the quokka notes"

    await rollback.confirm((await rollback.select([number])).plan, "kim")
    await rollback.wait()
    shown = in_process("show", rollback.id).stdout
    assert "1 ok. Deleted 1 thing." in shown and "11 manual" in shown
    assert shown.count("node_modules") == 1 and "declared" not in shown
    assert not (in_process.workspace / "notes").exists()
    assert "quokka" not in in_process.history_and_logs(rollback.id)


def test_deletes_come_first_and_a_file_is_one_row():
    assert plan(
        item("5.1", "update", "app.py"),
        item("4.2", "delete", "scratch"),
        item("4.1", "delete", "old.py"),
        item("3.1", "update", "new.py"),
        item("2.1", "update", "app.py"),
        item("1.2", "create", "scratch"),
        item("1.1", "create", "new.py"),
    ) == [
        "Plan of r: 7 items",
        "Deletes 1 thing, recreates 1, changes back 1, leaves 1 alone.",
        "",
        "Deletes",
        "  1.1  delete new.py (with 3.1)",
        "",
        "Recreates",
        "  4.1  recreate old.py",
        "",
        "Changes back",
        "  2.1  restore app.py (with 5.1)",
        "",
        "Leaves as it is",
        "  1.2  created scratch: it was deleted again later (with 4.2)",
    ]


def test_a_fold_hides_no_delete_no_force_and_no_conflict():
    pages = [item(f"1.{n}", "create", f"htmlcov/{n}", fold="htmlcov/") for n in range(1, 301)]
    forced = item("1.301", "create", "htmlcov/mine", fold="htmlcov/", forced=True)
    why = {"trouble": True, "forecast": ["conflict: it changed"]}
    shown = plan(*pages, forced, item("1.302", "update", "htmlcov/x", fold="htmlcov/", **why))
    assert shown[1:] == [
        "Deletes 301 things, changes back 1.",
        "Forced: 1 item (1.301).",
        "Will not be undone as things stand: 1 item (1.302).",
        "",
        "Deletes",
        "  1.301  delete htmlcov/mine [forced]",
        "  1.1    htmlcov/: 300 things (1.1-300)",
        "",
        "Changes back",
        "  1.302  restore htmlcov/x",
        "         conflict: it changed",
    ]


def test_a_resource_that_is_deleted_on_the_way_back_counts_as_deleted():
    volume = {"kind": "docker:volume", "id": "docker:volume:db"}
    shown = plan(item("2.1", "create", "db", **volume), item("1.1", "delete", "db", **volume))
    assert shown[1] == "Deletes 1 thing." and shown[-1] == "       1.1: recreate db"


@pytest.mark.parametrize(
    "diff",
    [
        state_diff("old", {"a": 1}, {"a": 2}) + state_diff("new", None, {"a": 1}),
        "overwrote old\n" * 20 + "created new\n",
    ],
)
def test_a_release_or_a_bulk_change_that_deletes_objects_says_so_in_the_totals(diff):
    shown = plan(item("1.1", "update", "web", kind="other", reverts=values_going_back(diff)))
    assert shown[2] == "Deleting some of their objects: 1 item (1.1)."
    assert shown[6] == "       new: is deleted"


def test_a_plan_that_is_cut_keeps_its_totals_and_does_not_vouch_for_the_unseen():
    many = [item(f"1.{n}", "create", f"f{n}", forced=n == 5000) for n in range(1, 5001)]
    shown = plan(*many)
    assert shown[1:3] == shown[-2:] == ["Deletes 5,000 things.", "Forced: 1 item (1.5000)."]
    assert "f5000 [forced]" in shown[5] and "and 4,800 more" in shown[-4]
    partial = " ".join(plan(item("1.1", "update", "a"), selected=900, omitted=899))
    assert "Not counted, and listed only in its home: 899 more items." in partial


def test_a_note_on_many_things_is_written_once():
    lost = {"reversibility": "lossy", "notes": ["Its messages are lost."]}
    shown = plan(*(item(f"{n}.1", "delete", f"q{n}", **lost) for n in (3, 2, 1)))
    assert shown[-3:] == ["  1.1  recreate q1 [lossy] [1]", "", "[1]: Its messages are lost."]


@pytest.mark.parametrize("width", [40, 80, 160])
def test_no_word_path_or_command_is_split(width):
    spaced, command = "My Documents/年度 report (final) [red].txt", f"mv -n {DEEP} '{DEEP} .kept'"
    why = f'conflict: {DEEP} changed since. Compare with "backout diff 2.1", or use --force 2.1.'
    items = [item("2.1", "update", DEEP, forecast=[why]), item("1.1", "create", spaced)]
    failed = {"result": "failed", "detail": why, "manual_command": command}
    ended = [each.model_copy(update=failed) for each in items]
    rows = [[text("2.1"), text(f"edited {DEEP}"), text(why)], [text("1.1"), text("a b"), text("")]]
    table = [line.plain for line in columns(("#", "Change", "Why"), rows, width)]
    whole = (DEEP, spaced, '"backout diff 2.1"', "--force 2.1", command)
    for lines, kept in (
        (plan(*items, width=width), whole[:4]),
        (report(*ended, width=width), whole),
        (table, (DEEP, *whole[2:4])),
    ):
        assert all(any(each in line for line in lines) for each in kept)
        assert set(why.split()) <= set(" ".join(lines).split())
        assert all(cell_len(line) <= width or DEEP in line or spaced in line for line in lines)


def test_a_table_wraps_within_its_columns():
    rows = [[text("fix-retry"), text("make the retry loop back off"), text("done")]]
    assert [line.plain for line in columns(("Task", "Title", "State"), rows, 36)] == [
        "Task       Title               State",
        "─" * 36,
        "fix-retry  make the retry      done",
        "           loop back off",
    ]


def test_a_report_leads_with_what_was_not_undone():
    shown = report(
        item("3.1", "create", "a", result="ok", detail="delete a"),
        item("2.1", "create", "b", result="ok", detail="already gone"),
        item("1.1", "create", "c", result="failed", detail="conflict: it changed"),
        counts={"ok": 2, "failed": 1},
    )
    assert shown[1:6] == [
        "2 ok, 1 failed. Deleted 1 thing, left 1 alone.",
        "",
        "Not undone",
        "  1.1  created c [failed]",
        "       conflict: it changed",
    ]
    assert shown[-1] == "  2.1  created b: already gone"


def test_a_name_is_called_only_declared_where_others_could_have_given_it():
    declared = "kim: name only declared"
    assert declared not in report()
    assert declared in report(shared=True)
    assert declared in report(header=Header(approvers=["lee"]))


@pytest.mark.parametrize(
    ("before", "after", "shown"),
    [
        ({"a": 1, "b": True}, {"a": 2, "b": True, "c": "x"}, ["a: 2 → 1", 'c: "x" → unset']),
        ({"ports": [80]}, {"ports": [80, 443]}, ["ports: 80, 443 → 80"]),
        ({"tags": []}, {"tags": [{"Key": "env", "Value": "ci"}]}, ['env: "ci" → unset']),
        ({"m": {"n": 1}}, {"m": {"labels": {}, "n": 2}}, ["n: 2 → 1"]),
        ({"a": "x" * 99 + "1"}, {"a": "x" * 99 + "2"}, [f'a: …{"x" * 20}2" → …{"x" * 20}1"']),
        ({"k": "[redacted]"}, {"k": "[redacted] (new)"}, ["k: [redacted]"]),
    ],
)
def test_values_go_from_the_steps_to_the_earlier_one(before, after, shown):
    assert list(values_going_back(state_diff("web", before, after))) == shown


def test_values_never_go_to_history_even_when_it_takes_whole_texts():
    changed = item("1.1", "update", "a", reverts=["a: 2 → 1"])
    assert safe_payload(changed, lambda whole, _safe: whole).reverts == ()


def test_the_offer_folds_and_its_command_holds_all_that_is_ticked(monkeypatch, capsys):
    monkeypatch.setattr(screen.console(), "_width", 80)
    why = {"fold": "htmlcov/", "selected": False, "doubtful": True, "notes": ["git ignores it"]}
    pages = [item(f"2.{n}", "create", f"htmlcov/{n}", **why) for n in range(90, 0, -1)]
    edits = [item(f"1.{n}", "update", DEEP if n == 77 else f"f{n}") for n in range(77, 0, -1)]
    present(state(*pages, *edits, phase="selecting"), wants_json=False)
    shown = capsys.readouterr().out.splitlines()
    assert shown[1:7] == [
        "77 of 167 items ticked.",
        "",
        "[ ] 2.1   htmlcov/: 90 changes (2.1-90) [doubtful]",
        "          git ignores it",
        "[x] 1.77  edited",
        f"          {DEEP}",
    ]
    assert shown[-1] == "Next: backout select r 1.1-77"
