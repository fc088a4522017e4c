"""What waits at a gate, and what people and history are told about databases."""

import shlex

import pytest

from backout.compensations.manual.review import gate_for
from backout.model.text import command_line, redact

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
