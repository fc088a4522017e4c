"""Each source of credentials records and undoes, against stand-ins on loopback."""

import hashlib
import json
import threading
from contextlib import contextmanager
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from backout.compensations.aws.credentials import place_of
from backout.model.errors import StepNotRun, TargetUnavailable
from backout.testing import undo_all
from tests.aws.world import document

OTHER = "222222222222"
"""Only the keys that a stand-in gives lead there. moto takes any others for its first account."""
ROLE = f"arn:aws:iam::{OTHER}:role/agent"
LATER = "2099-01-01T00:00:00Z"


@pytest.fixture
def keys(world):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        del world.env[name]
    return world.moto.keys_of(OTHER)


@contextmanager
def stand_in(answer):
    """Its URL. `answer` is given a request's headers, and None refuses it."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            found = answer(self.headers)
            self.send_response_only(200 if found else 403)
            self.end_headers()
            self.wfile.write(json.dumps(found).encode())

        do_POST = do_GET

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def configure(world, text):
    Path(world.env["AWS_CONFIG_FILE"]).write_text(text)


def round_trip(world, keys, method, between=lambda: None, **approvers):
    """The approver has none of the step's AWS settings but those given."""
    iam = world.moto.client("iam", keys)
    [change] = world.record("iam CreateUser", UserName="new")
    assert change.target.source["method"] == method
    assert len(iam.list_users()["Users"]) == 1
    assert not [each for each in keys if each in change.model_dump_json()]
    between()
    bare = {name: value for name, value in world.env.items() if not name.startswith("AWS_")}
    undo_all([change], replace(world.context, env=bare | approvers))
    assert iam.list_users()["Users"] == []
    return change


def test_a_login_profile_is_refreshed_once_it_has_expired(world, keys):
    session = f"arn:aws:iam::{OTHER}:user/me"
    configure(world, f"[profile me]\nlogin_session = {session}\n")
    world.env["AWS_PROFILE"] = "me"
    cache = Path(world.env["HOME"], ".aws/login/cache")
    cache.mkdir(parents=True)
    file = cache / f"{hashlib.sha256(session.encode()).hexdigest()}.json"
    proof = ec.generate_private_key(ec.SECP256R1()).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )
    access = dict(zip(("accessKeyId", "secretAccessKey", "sessionToken"), keys, strict=True))

    def cached(**token):
        token = {**access, "accountId": OTHER, **token}
        known = {"refreshToken": "first", "clientId": "cli", "dpopKey": proof.decode()}
        file.write_text(json.dumps({"accessToken": token, **known}))

    def expire():
        cached(accessKeyId="EXPIRED", expiresAt="2020-01-01T00:00:00Z")

    cached(expiresAt=LATER)
    renewed = {"accessToken": access, "expiresIn": 3600, "refreshToken": "second"}
    with stand_in(lambda headers: headers["DPoP"] and renewed) as url:
        round_trip(world, keys, "login", expire, AWS_ENDPOINT_URL_SIGNIN=url)
    assert json.loads(file.read_text())["refreshToken"] == "second"


def test_single_sign_on(world, keys):
    start = "https://example.com/start"
    settings = f"sso_start_url = {start}\nsso_region = us-east-1\nsso_role_name = agent\n"
    configure(world, f"[default]\n{settings}sso_account_id = {OTHER}\n")
    cache = Path(world.env["HOME"], ".aws/sso/cache")
    cache.mkdir(parents=True)
    token = {"accessToken": "pass", "expiresAt": LATER}
    (cache / f"{hashlib.sha1(start.encode()).hexdigest()}.json").write_text(json.dumps(token))
    role = dict(zip(("accessKeyId", "secretAccessKey", "sessionToken"), keys, strict=True))
    answer = {"roleCredentials": {**role, "expiration": 4070908800000}}
    with stand_in(lambda headers: headers["x-amz-sso_bearer_token"] == "pass" and answer) as url:
        world.env["AWS_ENDPOINT_URL_SSO"] = url
        round_trip(world, keys, "sso", AWS_ENDPOINT_URL_SSO=url)


def test_a_container_role_comes_from_the_approvers_environment(world, keys):
    role = dict(zip(("AccessKeyId", "SecretAccessKey", "Token"), keys, strict=True))
    answer = {**role, "Expiration": LATER}
    with stand_in(lambda headers: headers["Authorization"] == "pod-token" and answer) as url:
        container = {
            "AWS_CONTAINER_CREDENTIALS_FULL_URI": url,
            "AWS_CONTAINER_AUTHORIZATION_TOKEN": "pod-token",
        }
        world.env.update(container)
        change = round_trip(world, keys, "container-role", **container)
    assert "pod-token" not in change.model_dump_json()
    assert "--profile" not in change.manual_command


@pytest.mark.parametrize("where", ["environment", "profile"])
def test_web_identity(world, keys, where):
    token = world.folder / "token"
    token.write_text("signed-by-the-cluster")
    if where == "profile":
        configure(world, f"[default]\nrole_arn = {ROLE}\nweb_identity_token_file = {token}\n")
    else:
        world.env.update(AWS_ROLE_ARN=ROLE, AWS_WEB_IDENTITY_TOKEN_FILE="token")
    change = round_trip(world, keys, "assume-role-with-web-identity")
    assert ("--profile" in change.manual_command) == (where == "profile")


def vault(world, script):
    """A program that only the caller's PATH has."""
    (world.folder / "vault").write_text(f"#!/bin/sh\n{script}\n")
    (world.folder / "vault").chmod(0o755)
    world.env["PATH"] += f":{world.folder}"
    configure(world, "[default]\ncredential_process = vault\n")


def test_a_credential_process_runs_in_the_callers_environment(world, keys):
    vault(world, 'echo "$UNLOCKED"')
    named = zip(("AccessKeyId", "SecretAccessKey", "SessionToken"), keys, strict=True)
    world.env["UNLOCKED"] = json.dumps({"Version": 1, **dict(named)})
    change = round_trip(world, keys, "custom-process")
    world.env["UNLOCKED"] = "not JSON"
    with pytest.raises(TargetUnavailable, match="missing credentials"):
        world.undo([change])
    with pytest.raises(StepNotRun, match="missing credentials"):
        world.record("iam CreateUser", UserName="next")


def test_a_role_whose_source_is_the_environment(world):
    configure(world, f"[profile up]\nrole_arn = {ROLE}\ncredential_source = Environment\n")
    world.record("iam CreateUser", "whole", {"profile": "up"}, UserName="new")
    iam = world.moto.client("iam", world.moto.keys_of(OTHER))
    assert len(iam.list_users()["Users"]) == 1
    world.undo()
    assert iam.list_users()["Users"] == []


@pytest.mark.parametrize(
    ("partition", "region"), [("aws-us-gov", "us-gov-west-1"), ("aws-cn", "cn-north-1")]
)
def test_other_partitions(world, partition, region):
    # This is the region that a captured call to IAM has there.
    assert place_of({"service": "iam", "region": f"{partition}-global"}, {}).region == region
    world.env["AWS_DEFAULT_REGION"] = region
    iam, sns = (world.moto.client(service, region=region) for service in ("iam", "sns"))
    world.record("iam CreatePolicy", PolicyName="read", PolicyDocument=document())
    world.record("sns CreateTopic", Name="news")
    [policy], [topic] = iam.list_policies(Scope="Local")["Policies"], sns.list_topics()["Topics"]
    assert policy["Arn"].startswith(f"arn:{partition}:") and region in topic["TopicArn"]
    world.undo()
    assert iam.list_policies(Scope="Local")["Policies"] == sns.list_topics()["Topics"] == []
