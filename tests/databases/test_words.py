"""What waits at a gate, and what people and history are told about databases."""

import shlex

import pytest

from backout.compensations.manual.review import gate_for
from backout.model.rollback import ItemResult, RollbackState
from backout.model.text import command_line, redact
from backout.planning.safe.payloads import safe_payload
from backout.reports.plans import plan_lines, report_lines
from tests.databases.test_steps import lite, shop  # noqa: F401

MAKES = "\"select 'drop table '||tablename||';' from pg_tables where schemaname='public'\""
GATED = {
    "pg_dump --clean a | psql b": True,
    "pg_dump -Oc a | grep -v x | gzip | gunzip | psql b": True,
    "pg_dumpall -c > all.sql; psql -f all.sql": True,
    "pg_dump -c -f a.sql a && psql b < a.sql": True,
    "pg_restore --clean -f - a.dump | psql b": True,
    "ssh prod 'pg_dump --clean a' | psql b": True,
    "docker exec mysql mysqldump a | docker exec -i other mysql b": True,
    "psql b < <(pg_dump -c a)": True,
    "mysqldump a | mysql b": True,
    f"psql b -Atc {MAKES} | psql b": True,
    f"psql b -Atc {MAKES} -o a.sql; psql b -f a.sql": True,
    f'psql b -c "$(psql b -Atc {MAKES})"': True,
    "mysql -Ne 'show tables' b | awk '{print \"drop table \" $1 \";\"}' | mysql b": True,
    "psql b <<< \"select 'delete from '||t from names where x \\gexec\"": True,
    "pg_dump a | psql b": False,
    "pg_dump -Fc a | pg_restore -d b": False,
    "pg_dump --clean a > a.sql": False,
    "mysqldump --no-create-info a | mysql b": False,
    "sqlite3 a.db .dump | sqlite3 b.db": False,
    f"psql b -Atc {MAKES} | less": False,
    "psql a -c 'copy t to stdout' | psql b -c 'copy t from stdin'": False,
}


@pytest.mark.parametrize(("text", "waits"), GATED.items())
def test_sql_that_a_dump_or_a_query_makes_waits_if_it_destroys(tmp_path, text, waits):
    assert bool(gate_for(text, str(tmp_path))) == waits


@pytest.mark.parametrize(
    "sql",
    [
        "alter role app password 'Zq9 Zq9'",
        "alter role app password 'Zq9\\'",
        "CREATE USER app WITH LOGIN ENCRYPTED PASSWORD E'Zq9''; Zq9' VALID UNTIL 'infinity'",
        "alter user app\n password $$Zq9$$",
        "create user a identified by 'Zq9', b identified with sha256_password by \"Zq9\"",
        "set password for 'a'@'%' = password('Zq9')",
    ],
)
def test_a_password_in_sql_is_hidden_however_the_shell_spells_it(sql):
    words = ["psql", "-c", f"{sql}; select 1", "-c", "drop table a"]
    for text in (shlex.join(words), command_line(words), f"{sql}; select 1; drop table a"):
        hidden = redact(text)
        assert "Zq9" not in hidden and "select 1" in hidden and "drop table a" in hidden


@pytest.mark.parametrize(
    "text",
    [
        "psql 'postgresql://app@h:5/d?password=Zq9' -c 'drop table u'",
        'psql "host=h password=Zq9" -c "drop table u"',
        "curl 'https://h/?token=Zq9'; echo 'done'",
    ],
)
def test_a_secret_ends_with_its_quoted_word(text):
    assert redact(text) == text.replace("Zq9", "[redacted]")


@pytest.fixture(params=["postgres", "sqlite"])
def app(request):
    """A `backout`, and the command that runs SQL in its database."""
    is_lite = request.param == "sqlite"
    given = request.getfixturevalue("lite" if is_lite else "shop")
    client = "sqlite3 app.db" if is_lite else 'psql "$DATABASE_URL" -qc'
    return given, lambda sql: f"{client} {shlex.quote(sql)}"


def planned(backout, *args, expect=0):
    """The plan and the report at 80 columns, and the rollback."""
    state = backout.json(*args)
    ended = backout.json("confirm", state["rollback"], "--plan", state["plan"], expect=expect)
    plan, report = (
        "".join(f"{line}\n" for line in draw(RollbackState.model_validate(each), 80))
        for draw, each in ((plan_lines, state), (report_lines, ended))
    )
    return plan, report, state["rollback"]


def in_order(text, *parts):
    places = [text.index(each) for each in parts]
    return places == sorted(places)


@pytest.mark.slow
def test_plans_and_reports_tell_what_the_undo_does_and_no_more(app):
    backout, sql = app
    table = "CREATE TABLE v (id int PRIMARY KEY, n text CONSTRAINT c CHECK (n <> 'Zq9'))"
    backout.outside(sql(f"{table}; INSERT INTO v VALUES (1, 'a')"))
    backout.sh(sql("DELETE FROM users; UPDATE v SET n = 'x'; INSERT INTO v VALUES (2, 'b')"))
    plan, report, _ = planned(backout, "rollback", "--item", "1.1")
    lines = "v: will delete 1 row, update 1 row", "users: will insert 2 rows"
    assert in_order(plan, "restore the rows of database", *lines) and "deleted" not in plan
    assert in_order(report, "v: deleted 1 row, updated 1 row", "users: inserted 2 rows\n")
    assert "Nothing that this task recorded is still changed" in report

    backout.outside(sql("UPDATE v SET n = 'y'"))
    plan, _, _ = planned(backout, "rollback", "--item", "2.1", expect=1)
    assert "The rollback changed database" in plan and "The step" not in plan

    backout.sh(
        sql("ALTER TABLE v DROP CONSTRAINT c")
        if "psql" in sql("")
        else sql(
            "CREATE TABLE w (id int PRIMARY KEY, n text); INSERT INTO w SELECT * FROM v;"
            " DROP TABLE v; ALTER TABLE w RENAME TO v"
        )
    )
    backout.outside(sql("INSERT INTO v VALUES (3, 'Zq9')"))
    _, report, rollback = planned(backout, "rollback", "--item", "4.1")
    assert "not exactly as before: 4.1" in report and "Nothing that" not in report
    assert "Zq9" not in backout.history_and_logs(rollback)

    backout.sh(sql("ALTER TABLE users ADD phone text"))
    backout.outside(sql("UPDATE users SET phone = '555'"))
    plan, report, _ = planned(
        backout, "rollback", "--item", "6.1", "--keep-theirs", "6.1", expect=1
    )
    assert "already" not in plan and "Will not be undone as things stand" in plan
    assert "not exactly as before: 4.1" in report


def test_history_gets_no_statement_that_finishes_an_undo():
    told = "restore the schema of database a; a CHECK on v is left off. Mend them, then run: "
    detail = told + "ALTER TABLE v ADD CHECK (n IN ('secret', 'Zq9', 42))"
    safe = safe_payload(ItemResult(item="1.1", result="ok", detail=detail), lambda _, safe: safe)
    assert safe.detail == f"{told}…"
