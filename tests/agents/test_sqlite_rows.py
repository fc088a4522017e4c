"""An agent's step has only its own rows of a SQLite database."""

import pytest

from backout.compensations.sqlite import live
from tests.agents.test_conversations import NOTIFICATION
from tests.agents.test_prompts import in_its_shell
from tests.databases.test_sqlite_steps import TABLE, sql
from tests.support.isolation import eventually


def labels(conversation):
    return [
        [each.label.partition("(")[2][:-1] for each in step.changes]
        for step in conversation.ledger().steps
    ]


@pytest.mark.parametrize("own", [False, True])
def test_a_background_step_leaves_a_later_steps_rows_to_it(backout, claude, own):
    backout.outside(sql(TABLE))
    call = claude.begin("npm run dev")
    claude.end(call, tool_response={"backgroundTaskId": "b1"})
    backout.outside(sql("INSERT INTO t VALUES (4, 4)") if own else ":")
    claude.sh(sql("DELETE FROM t WHERE id = 1"))
    backout.outside(sql("INSERT INTO t VALUES (5, 5)") if own else ":")
    claude.prompt(NOTIFICATION.format(call["tool_use_id"]))
    assert labels(claude) == [["t: 2 rows inserted"] * own, ["t: 1 row deleted"]]


def test_what_an_app_wrote_during_a_permission_prompt_is_not_the_steps(backout, claude):
    backout.outside(sql(f"PRAGMA journal_mode = WAL; {TABLE}"))
    (backout.workspace / "tidy.sh").write_text(sql("DELETE FROM t WHERE id = 1"))
    with live.connect(str(backout.workspace / "app.db")) as app:
        call = claude.begin("sh tidy.sh")
        app.call("execute", "INSERT INTO t VALUES (4, 4); PRAGMA wal_checkpoint")
        mark = backout.home / "agents/starts" / claude.task
        eventually(lambda: mark.exists() and mark.read_text(), "the wait to be noticed")
        in_its_shell(claude, "sh tidy.sh")
        claude.end(call)
    assert labels(claude) == [["t: 1 row deleted"]]
    assert not claude.ledger().steps[0].changes[0].doubtful
