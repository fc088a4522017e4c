"""Steps on a database while the agent's server runs in the background."""

import shlex
import subprocess
import sys
from contextlib import closing

import pytest

from backout.engine.steps.background_rows import Span, gaps
from tests.agents.driver import Conversation, install
from tests.agents.test_conversations import NOTIFICATION
from tests.databases.apps import PostgresApp
from tests.databases.test_sqlite_steps import TABLE, sql
from tests.databases.test_steps import WIPE, shop, users  # noqa: F401


@pytest.fixture
def agent(shop):  # noqa: F811
    install(shop, "claude-code")
    return Conversation(shop, "claude-code").started()


def in_the_background(agent, command):
    """Returns what reports its end."""
    call = agent.begin(command)
    agent.end(call, tool_response={"backgroundTaskId": "b1"})
    return lambda: agent.prompt(NOTIFICATION.format(call["tool_use_id"]))


def found(agent):
    """For each step, its changes' counts, with a question mark if unticked."""
    return [
        [
            each.label.partition(": ")[2] + "?" * each.doubtful
            for each in step.changes
            if each.is_of_a_database
        ]
        for step in agent.ledger().steps
        if not step.rollback
    ]


def test_gaps_leave_out_spans_that_overlap():
    spans = [Span(5, 6, "e", "f"), Span(1, 4, "b", "d"), Span(2, 3, "b", "c")]
    assert gaps("a", spans, "f") == [("a", "b"), ("d", "e")]
    assert gaps("a", [], None) == [("a", None)]


@pytest.mark.parametrize("writes", [False, True])
def test_a_server_neither_unticks_a_wipe_nor_claims_it_or_its_undo(agent, postgres, writes):
    end = in_the_background(agent, "npm run dev")
    with closing(PostgresApp(postgres)) as server:
        server.run("CREATE TABLE hits AS SELECT 1 AS n" if writes else "SELECT 1")
        server.run("SELECT 1")
        agent.prompt("Tidy up")
        agent.sh(f'{WIPE}; psql "$DATABASE_URL" -qc "INSERT INTO users VALUES (3)"')
        server.run("INSERT INTO hits VALUES (2)" if writes else "SELECT 1")
        asked = agent.backout.json("undo", "--task", agent.task)
        agent.backout("confirm", asked["rollback"], "--plan", asked["plan"])
        assert users(postgres) == ["1", "2"]
    end()
    own, wipe = found(agent)
    assert own == ["added table hits with 2 rows?"] * writes
    assert len(wipe) == 1 and not wipe[0].endswith("?")


def test_a_server_s_rows_from_meanwhile_are_unticked_and_the_plan_says_so(agent, postgres):
    end = in_the_background(agent, "npm run dev")
    agent.prompt("Tidy up")
    with closing(PostgresApp(postgres)) as server:
        call = agent.begin(command := f"{WIPE}; touch done")
        agent.backout.outside(command)
        server.run("INSERT INTO users VALUES (3)")
        agent.end(call)
    end()
    assert found(agent) == [[], ["deleted 2 rows from users", "inserted 1 row into users?"]]
    shown = agent.backout("undo", "--task", agent.task).stdout
    assert "To include it: backout undo --item 2.3" in shown
    assert "Not ticked, so it stays: 2.3 changed database" in shown
    offered = next(each for each in shown.splitlines() if "backout select" in each)
    asked = agent.backout.json(*shlex.split(offered.partition(": backout ")[2]))
    agent.backout("confirm", asked["rollback"], "--plan", asked["plan"])
    assert users(postgres) == ["1", "2"] and not (agent.workspace / "done").exists()


def test_a_server_that_ends_during_a_step_leaves_it_its_rows(agent):
    end = in_the_background(agent, "npm run dev")
    call = agent.begin(WIPE)
    agent.backout.outside(WIPE)
    end()
    agent.end(call)
    assert [len(each) for each in found(agent)] == [0, 1]


def test_writes_through_short_connections_are_not_given_to_a_step(agent, postgres):
    def during(command):
        call = agent.begin(command)
        agent.backout.outside(command)
        postgres.sql("INSERT INTO users SELECT coalesce(max(id), 0) + 5 FROM users")
        agent.end(call)
        return agent.ledger().steps[-1].changes[-1].notes[-1]

    end = in_the_background(agent, "npm run dev")
    assert "only the files that it names" in during("touch waited")
    postgres.sql("INSERT INTO users VALUES (3)")
    assert "someone else writes to users" in during(WIPE)
    end()
    end = in_the_background(agent, "psql \"$DATABASE_URL\" -c 'CALL backfill()'")
    assert "someone else writes to users" in during(shlex.join([sys.executable, "-c", ""]))
    end()


SERVER = """
import sqlite3, sys
database = sqlite3.connect("app.db", isolation_level=None)
for line in sys.stdin:
    database.execute(line).fetchall()
    print("GET /" * 2000, file=sys.stderr, flush=True)
    print(flush=True)
"""


async def test_a_sqlite_server_that_only_logs_unticks_nothing(client, in_process, tmp_path):
    in_process.outside(sql(f"PRAGMA journal_mode = WAL; {TABLE}"))
    here, pipes = in_process.workspace, {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    task = await client.start(here)
    with (
        open(tmp_path / "server.log", "w") as log,
        subprocess.Popen([sys.executable, "-c", SERVER], cwd=here, stderr=log, **pipes) as server,
    ):

        def request(statement):
            server.stdin.write(f"{statement}\n".encode())
            server.stdin.flush()
            server.stdout.readline()

        log.close()
        request("SELECT * FROM t")
        for number, statement in enumerate(["SELECT * FROM t", "INSERT INTO t VALUES (4, 4)"], 1):
            async with task.step("tidy"):
                in_process.outside(sql(f"DELETE FROM t WHERE id = {number}"))
                request(statement)
    assert [each.doubtful for each in (await task.ledger()).changes()] == [False, True]
