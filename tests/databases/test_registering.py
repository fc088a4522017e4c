"""`backout db`, and where a registered database's URL comes from."""

import json

import pytest

from backout.compensations.postgres.registered import Address, find_url
from backout.compensations.postgres.url import Url
from backout.engine.hooks.guard import answers_for_a_person
from backout.model.text import is_secret_variable, redact
from tests.support.isolation import free_port

URL = "postgresql://app:s3cret@localhost:5433/shop"


@pytest.mark.parametrize(
    "saved",
    [
        f"DATABASE_URL={URL}".encode(),
        f'# Ours\r\n\r\nexport DATABASE_URL = "{URL}?schema=public"  # local\r\n'.encode(
            "utf-8-sig"
        ),
        f"DATABASE_URL='{URL}'\r\n".encode("utf-16"),
        f"not a setting\nDATABASE_URL=old\nDATABASE_URL={URL}\n".encode(),
        b"PW=s3cret\nDATABASE_URL=postgresql+psycopg://app:${PW}@127.0.0.1:${PORT:-5433}/shop\n",
    ],
)
def test_a_url_is_read_from_an_env_file_as_people_save_it(tmp_path, saved):
    (tmp_path / ".env").write_bytes(saved)
    address = Address.of(Url.parse(URL), str(tmp_path), "DATABASE_URL")
    found = Url.parse(find_url(address, {}))
    assert (found.password, found.port, found.database) == ("s3cret", 5433, "shop")


@pytest.mark.parametrize("other", ["@elsewhere:5433/shop", "@localhost/shop", "@localhost:5433/b"])
def test_a_variable_that_points_elsewhere_is_never_used(tmp_path, other):
    address = Address.of(Url.parse(URL), str(tmp_path), "DATABASE_URL")
    assert find_url(address, {"DATABASE_URL": f"postgresql://app:x{other}"}) is None


@pytest.mark.parametrize(
    "value",
    [
        URL,
        "postgres://app:a@s3cret@db/shop",
        "postgres://app:a/s3cret@db/shop",
        "postgres://me@corp:s3cret@db/shop",
        "postgresql:///shop?user=app&password=s3cret",
        "host=db password=s3cret",
    ],
)
def test_every_spelling_of_a_password_is_secret(value):
    assert is_secret_variable("DATABASE_URI", value)
    assert "s3cret" not in redact(f"psql '{value}' -c 'select 1'")


def test_an_agent_may_list_databases_and_no_more(backout):
    assert answers_for_a_person("cd api && backout db add --env A")
    assert answers_for_a_person("python -m backout db remove")
    assert not answers_for_a_person("backout db list")
    for verb in ("add", "remove"):
        assert "inside" in backout.using(CLAUDECODE="1")("db", verb, expect=3).stderr


@pytest.mark.parametrize(
    ("value", "code", "said"),
    [
        ("", 2, "DATABASE_URL is not set"),
        ("mysql+pymysql://app:s3cret@127.0.0.1/shop", 2, "is a mysql URL, and only PostgreSQL"),
        ("file:./dev.db", 2, "names a SQLite file"),
        ("s3cret", 2, "not the URL of a PostgreSQL database"),
        ("postgres://app:s3cret@127.0.0.1:{closed}/shop", 1, "nothing listens there"),
    ],
)
def test_what_cannot_be_registered_says_why(backout, value, code, said):
    given = backout.using(DATABASE_URL=value.format(closed=free_port()))
    error = given("db", "add", expect=code).stderr
    assert said in error and "s3cret" not in error
    assert backout.json("db", "list") == []


def test_install_suggests_registering(backout):
    (backout.workspace / ".env").write_text(
        f"SHOP_URL=postgres://a:s3cret@127.0.0.1:{free_port()}/b"
    )
    [said] = json.loads(backout("install", "claude-code", "--json").stdout)["suggestions"]
    assert '"backout db add --env SHOP_URL"' in said and "s3cret" not in said


def test_a_database_is_added_checked_and_removed(backout, postgres):
    def checks():
        report = given.json("doctor", "--quick", expect=None)["checks"]
        return [(each["result"], each["detail"]) for each in report if each["name"] == "database"]

    postgres.sql("CREATE TABLE users AS SELECT 1 AS id")
    postgres.admin.sql("CREATE TABLE audit (a int)")
    given, settings = backout.using(SHOP=postgres.url), backout.home / "settings.toml"
    [(result, detail)] = checks()
    assert result == "warning" and "backout db add --env SHOP" in detail

    wrong = backout.using(SHOP=postgres.url.replace(postgres.password, "wrong"))
    assert "password" in wrong("db", "add", "--env", "SHOP", expect=1).stderr
    assert postgres.password not in given("db", "add", "--env", postgres.url, expect=2).stderr
    settings.write_text("databases.max_mb = 0.001")
    assert "databases.max_mb" in given("db", "add", "--env", "SHOP", expect=1).stderr
    settings.unlink()
    assert given.json("db", "list") == []

    shown = given("db", "add", "--env", "SHOP").stdout
    assert f"{postgres.name} on 127.0.0.1:{postgres.port}" in shown and "8.2 kB" in shown
    assert f"copied into {backout.home}" in shown and "audit (the role may not read it)" in shown
    [listed] = given.json("db", "list")
    assert listed["system"] == postgres.sql("SELECT system_identifier FROM pg_control_system()")
    assert [result for result, _ in checks()] == ["ok", "warning"]
    assert given.json("db", "remove") == listed and given.json("db", "list") == []
