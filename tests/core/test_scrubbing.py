"""What is taken out of the output that a remote agent gets."""

import base64
import json
import random
import time

import pytest

from backout.engine.remote.scrubbing import (
    CUT,
    KEPT_CHARACTERS,
    Scrubber,
    reads_secrets,
    secrets_in_named_files,
    settings_in_files,
    with_its_scripts,
)

SECRET = "quiet-words"


@pytest.mark.parametrize(
    "printed",
    [
        f"aws_secret_access_key = {SECRET}",
        f"    client-key-data: {SECRET}",
        f'- password: "{SECRET} too"  # of the shop',
        f"export API_TOKEN={SECRET}\r",
        f'{{"SecretString": "{SECRET}"}}',
        f"cannot reach postgres://shop:{SECRET}@db/shop",
        f"\x1b[1mtoken\x1b[0m: {SECRET}",
        f"  pass: {SECRET}",
        f"passphrase: correct horse {SECRET}",
        f"  password: |\n    first\n    {SECRET}",
        f"- name: DB_PASSWORD\n  value: {SECRET}",
        f'{{"name": "API_TOKEN",\n    "value": "{SECRET}"}}',
        f'[{{"name":"POSTGRES_PASSWORD","value":"{SECRET}"}}]',
        f'[{{"name": "POSTGRES_PASSWORD", "value": "{SECRET}"}}]',
        f'[{{"value":"{SECRET}","name":"POSTGRES_PASSWORD"}}]',
        f"[map[name:POSTGRES_PASSWORD value:{SECRET}]]",
        json.dumps(f'[{{"name":"POSTGRES_PASSWORD","value":"a\\"{SECRET}"}}]'),
        json.dumps(f'{{"db":{{"password":"a\\"{SECRET}"}}}}'),
        f'{{"ParameterKey": "DbPassword", "ParameterValue": "{SECRET}"}}',
        f'{{"auths": {{"r.io": {{"auth": "{SECRET}"}}}}}}',
        f"<server><password>{SECRET}</password></server>",
        f'<add key="ApiKey" value="{SECRET}"/>',
        f"Server=db;Uid=shop;Pwd={SECRET};",
        f"define( 'DB_PASSWORD', '{SECRET}' );",
        f"  'password' => '{SECRET}',",
        f'E   Config(host: "db", secret_key: "{SECRET}")',
        f'settings.py:12:SECRET_KEY = "{SECRET}"',
        f"Command '['mysql', '-uroot', '-p{SECRET}']' returned non-zero exit status 1.",
        f"Command '['deploy', '--password', '{SECRET}']' returned non-zero exit status 1.",
        f"+ http -u shop:{SECRET} example.com",
        f"CREATE USER shop WITH PASSWORD '{SECRET}';",
        f"CREATE USER shop IDENTIFIED BY '{SECRET}';",
        f"requirepass {SECRET}",
        f"machine example.com login shop password {SECRET}",
        f"machine example.com\n  password {SECRET}",
        f"db.internal:5432:*:shop:{SECRET}",
        f"mysql2://shop:a@b/{SECRET}@db:3306/shop",
        f"shop:{SECRET}@tcp(db:3306)/shop",
        f"https://{SECRET}-012345@sentry.example.com/1",
        f"https://shop.blob.core.windows.net/c?sv=1&sig={SECRET}",
    ],
)
def test_what_is_named_like_a_secret_is_hidden(printed):
    scrubbed = Scrubber([]).text(f"before\n{printed}\nafter")
    assert SECRET not in scrubbed
    assert scrubbed.startswith("before\n")
    assert scrubbed.endswith("\nafter")


@pytest.mark.parametrize(
    "printed",
    [
        "tests/test_token.py:12: AssertionError",
        "SyntaxError: invalid token: found ')'",
        "    token = next(stream)",
        "commit 1a689e8e5e3184899642ecf55c11fae270b84ab4",
        "FAILED TestHttp2ServerPushIsRefusedAfterGoAway in /home/Ana/src/App2/components/NavBar",
        "i-0abc1234def567890 123e4567-e89b-12d3-a456-426614174000",
        "PASS: 12",
        "--- PASS: TestLogin",
        "passed: 3 of 4, bypass: none",
        "FATAL: password authentication failed for user shop",
        '{"author": "Ana", "name": "mode", "value": "fast"}',
        "GET http://localhost:4873/@shop/cart 404",
        "ssh://git@example.com/shop.git",
        "src/main.c:1042:7:error:expected",
        "    password = read_password(prompt)",
        "docker run -u 1000:1000 shop",
    ],
)
def test_an_ordinary_error_stays_readable(printed):
    assert Scrubber([("HOME", "/home/Ana"), ("USE_TOKEN", "1")]).text(printed) == printed


def test_nearly_every_random_key_is_hidden():
    keys = [base64.b64encode(random.Random(n).randbytes(30)).decode() for n in range(1000)]
    assert sum(Scrubber([]).text(key) == key for key in keys) < 20


def test_the_values_in_credential_files_are_hidden_wherever_they_stand(tmp_path):
    (tmp_path / ".aws").mkdir()
    (tmp_path / ".aws/credentials").write_text("[default]\naws_secret_access_key = first-one\n")
    (tmp_path / "kube").write_text("users:\n- name: deployer\n  user:\n    token: second-one\n")
    (tmp_path / ".env.local").write_text("DATABASE_URL=postgres://shop:third-one@db\nMODE=staging")
    env = {"HOME": str(tmp_path), "KUBECONFIG": f"{tmp_path}/absent:{tmp_path}/kube"}
    scrubber = Scrubber(settings_in_files(env, str(tmp_path)))
    scrubbed = scrubber.text("first-one second-one third-one deployer staging")
    assert scrubbed == "[redacted] [redacted] [redacted] deployer staging"


def test_a_file_that_is_named_for_a_secret_is_hidden_if_the_command_names_it(tmp_path):
    (tmp_path / "secrets").mkdir()
    files = {"db_password": "first-one", "secrets/smtp": "second-one", "token.py": "import os"}
    for name, content in files.items():
        (tmp_path / name).write_text(content + "\n")
    found = secrets_in_named_files("cat db_password secrets/* token.py no.key", str(tmp_path))
    assert Scrubber(found).text(" ".join(files.values())) == "[redacted] [redacted] import os"


@pytest.mark.parametrize(
    "unit",
    [
        "token",
        "name=",
        "a:",
        "://a:",
        " ",
        "'-u",
        "<secret>",
        '"AAAA',
        'value:\\"',
        'value:"',
        'token\\":\\"x',
    ],
)
def test_repetitive_output_is_scrubbed_quickly(unit):
    began = time.process_time()
    Scrubber([]).text(unit * 100_000)
    assert time.process_time() - began < 2


def test_the_cut_leaves_no_half_of_a_secret():
    scrubbed = Scrubber([("API_KEY", SECRET)]).text(SECRET + "." * (KEPT_CHARACTERS - 5))
    assert scrubbed.startswith(CUT + "cted]...")


def test_a_response_keeps_its_shape():
    response = {"Key": "a.txt", "Size": 3, "Credentials": {"SecretAccessKey": SECRET}}
    expected = {**response, "Credentials": {"SecretAccessKey": "[redacted]"}}
    assert Scrubber([]).value(response) == expected


@pytest.mark.parametrize(
    ("command", "output", "reads"),
    [
        ("aws ssm get-parameter --name db --with-decryption --output text", "", True),
        ("aws secretsmanager GetSecretValue", "", True),
        ("kubectl -n shop get secret db -o jsonpath={.data.url}", "", True),
        ("kubectl get -o jsonpath={.data.url} secret db", "", True),
        ("gh auth token", "", True),
        ("sops -d prod.yaml", "", True),
        ("terraform output -raw url", "", True),
        ("./dump.sh", "data:\n  url: eA==\nkind: Secret\n", True),
        ("./dump.sh", '{"Type": "SecureString", "Value": "x"}', True),
        ("kubectl get secrets", "db  Opaque", False),
        ("aws ssm get-parameter --name mode", '{"Type": "String"}', False),
    ],
)
def test_a_read_of_a_secret_store_is_recognised(command, output, reads):
    assert reads_secrets(command, output) == reads


@pytest.mark.parametrize(
    ("command", "reads"),
    [
        ("./show.sh", True),
        ("cd . && bash show.sh | head", True),
        ("echo $(sh show.sh)", True),
        ("cat show.sh; wc -l ./show.sh", False),
        ("./absent.sh", False),
    ],
)
def test_a_script_that_reads_a_secret_store_counts_where_it_is_run(tmp_path, command, reads):
    (tmp_path / "show.sh").write_text("aws ssm get-parameter --name db --with-decryption\n")
    assert reads_secrets(with_its_scripts(command, str(tmp_path)), "") == reads
