"""URLs as people write them, and the connection made from one."""

import socket
import traceback

import pytest

from backout.compensations.postgres import copy_text, link
from backout.compensations.postgres.link import Locked, ServerError, Unreachable, connect
from backout.compensations.postgres.url import Url, complete
from backout.model.errors import BackoutError, BadInput


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("postgres://u:p@h/d", ("h", 5432, "d", "u", "p", "prefer")),
        (" postgresql+psycopg://u:p%40%2F+@h:6/d%20b\n", ("h", 6, "d b", "u", "p@/+", "prefer")),
        ("postgres://u:p@s#s?:@h/d", ("h", 5432, "d", "u", "p@s#s?:", "prefer")),
        (
            "postgresql://u@[::1]:6/d?schema=app&pgbouncer=true&sslmode=require",
            ("::1", 6, "d", "u", "", "require"),
        ),
        ("postgresql://u@%2Frun%2Fpg/d", ("/run/pg", 5432, "d", "u", "", "prefer")),
        ("postgresql://u@localhost/d?host=/run/pg", ("/run/pg", 5432, "d", "u", "", "prefer")),
        (
            "jdbc:postgresql://h/d?user=u@x&password=p&ssl=true",
            ("h", 5432, "d", "u@x", "p", "require"),
        ),
    ],
)
def test_urls(text, expected):
    url = Url.parse(text)
    assert (
        url.host,
        url.port,
        url.database,
        url.user,
        url.password,
        url.tls["sslmode"],
    ) == expected
    assert Url.parse(complete(text, {})) == url


@pytest.mark.parametrize(
    "text",
    [
        "mysql://u:hunter2@h/d",
        "host=h password=hunter2",
        "postgres://u:hunter2/x@h/d",
        "postgres://u:12/hunter2@h/d",
        "postgres://u:hunter2@h:99999/d",
        "postgres://u:hunter2@a,b/d",
        "postgres://u:hunter2%00@h/d",
        "postgres://u@h/d?sslmode=hunter2",
    ],
)
def test_a_bad_url_is_not_quoted(text):
    with pytest.raises(BadInput) as raised:
        Url.parse(text)
    assert "hunter2" not in str(raised.value)


def test_the_callers_environment_fills_the_gaps(tmp_path):
    passwords = tmp_path / ".pgpass"
    passwords.write_text("h:5432:*:u:other\n*:7:d:u:a\\:b\n")
    env = {"HOME": str(tmp_path), "PGHOST": "h", "PGPORT": "7", "PGUSER": "u"}
    for mode, password in ((0o644, ""), (0o600, "a:b")):
        passwords.chmod(mode)
        url = Url.parse(complete("postgres:///d", env))
        assert (url.place, url.user, url.password) == ("h:7", "u", password)
    assert "a:b" not in repr(url)
    assert Url.parse("postgres:///d", {**env, "PGPASSWORD": "set"}).password == "set"


def test_lines_survive_any_cut():
    rows = [("a\tb\\N", None, ""), ("\r\n", "\\.", "é")]
    text = b"".join(map(copy_text.encode, rows))
    for size in range(1, len(text) + 1):
        pieces = (text[at : at + size] for at in range(0, len(text), size))
        assert list(map(copy_text.decode, copy_text.lines_in(pieces))) == rows


def test_a_silent_server_times_out(monkeypatch):
    monkeypatch.setattr(link, "CONNECT_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"postgres://u@127.0.0.1:{silent.getsockname()[1]}/d"
        with pytest.raises(Unreachable, match="no answer"), connect(url):
            pass


def test_only_the_callers_credentials_count(postgres, monkeypatch):
    bare = postgres.url.replace(f":{postgres.password}", "")
    monkeypatch.setenv("PGPASSWORD", postgres.password)
    monkeypatch.setenv("PGSSLMODE", "require")
    for url, words in [
        (bare, "password authentication failed"),
        (postgres.url.replace("@", "x@"), "password authentication failed"),
        (f"{postgres.url}?sslmode=require", "SSL"),
        (f"{postgres.url}x", "has no database"),
    ]:
        with pytest.raises(Unreachable, match=words) as raised, connect(url):
            pass
        assert postgres.password not in "".join(traceback.format_exception(raised.value))
    with connect(f"{bare}?schema=public", {"PGPASSWORD": postgres.password}) as connected:
        assert connected.identity().database == postgres.name


def test_rows_go_in_and_out_whatever_the_databases_settings(postgres):
    postgres.sql(
        "CREATE TABLE t (a text, b timestamptz, c float8, d bytea);"
        f"ALTER DATABASE {postgres.name} SET DateStyle = German;"
        f"ALTER DATABASE {postgres.name} SET TimeZone = 'Asia/Tokyo';"
        f"ALTER DATABASE {postgres.name} SET extra_float_digits = -5;"
        f"ALTER DATABASE {postgres.name} SET bytea_output = 'escape'"
    )
    rows = [("\\.\n" * 40, "2020-01-02 03:04:05+00", "0.30000000000000004", "\\x00ff")] * 9000
    with connect(postgres.url) as connected, connected.transaction():
        assert connected.copy_in("t", rows, schema="public") == 9000
        unread = connected.copy_out("TABLE public.t")
        next(unread)
        unread.close()
        assert list(connected.copy_rows("TABLE public.t")) == rows
    assert postgres.sql("SELECT count(*) FROM t") == "9000"


def test_errors_name_objects_and_no_value(postgres):
    postgres.sql("CREATE TABLE t (a text PRIMARY KEY); INSERT INTO t VALUES ('hunter2')")
    with connect(postgres.url) as connected, connected.transaction():
        for sql, words in [
            ("INSERT INTO public.t TABLE public.t", "unique violation .* constraint t_pkey"),
            ("SELECT a::int FROM public.t", "invalid text representation"),
            ("SELECT 1 1 'hunter2'", "syntax"),
            ("DO $$BEGIN RAISE 'hunter2' USING ERRCODE = '42501'; END$$", "privilege"),
            ("TABLE public.gone", '"public.gone" does not exist'),
        ]:
            with pytest.raises(ServerError, match=words) as raised, connected.transaction():
                connected.execute(sql)
            assert "hunter2" not in "".join(traceback.format_exception(raised.value, limit=0))
        connected.execute("LOCK public.t")
        with (
            connect(postgres.url) as other,
            pytest.raises(Locked),
            other.transaction(lock_seconds=0.01),
        ):
            list(other.copy_out("TABLE public.t"))


def test_a_failed_transaction_or_a_lost_connection_is_never_a_commit(postgres):
    with connect(postgres.url) as connected:
        with (
            pytest.raises(BackoutError, match="rolled"),
            connected.transaction(),
            pytest.raises(ServerError),
        ):
            connected.execute("SELECT 1 / 0")
        with pytest.raises(Unreachable), connected.transaction():
            postgres.sql(
                f"SELECT pg_terminate_backend({connected.value('SELECT pg_backend_pid()')}, 999)"
            )
