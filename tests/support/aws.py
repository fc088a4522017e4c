"""moto as a server, and the environment that points AWS's tools at it."""

import http.client
import json
import os
import signal
import subprocess
import sys
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import boto3
from botocore.config import Config

from tests.support.aws_front import ONLOOKER
from tests.support.isolation import eventually, free_port

REGION = "us-east-1"
ACCOUNT = "123456789012"
KEY, SECRET = "AKIAIOSFODNN7TESTKEY", "test-secret-access-key-0123456789"


@dataclass
class Moto:
    url: str
    pid: int = 0
    _clients: dict = field(default_factory=dict)
    _session: boto3.Session = field(default_factory=boto3.Session)

    @property
    def env(self):
        """Add this to an environment. CLI v1 still needs `--endpoint-url` for SQS."""
        return {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_DEFAULT_REGION": REGION,
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_PAGER": "",
        }

    def client(self, service, keys=(KEY, SECRET, None), region=REGION):
        """A client for looking and meddling without Backout."""
        if (service, keys, region) not in self._clients:
            self._clients[service, keys, region] = self._session.client(
                service,
                region_name=region,
                endpoint_url=self.url,
                aws_access_key_id=keys[0],
                aws_secret_access_key=keys[1],
                aws_session_token=keys[2],
                config=Config(
                    proxies={}, retries={"total_max_attempts": 1}, user_agent_extra=ONLOOKER
                ),
            )
        return self._clients[service, keys, region]

    def keys_of(self, account):
        """Keys that lead to another account."""
        role = f"arn:aws:iam::{account}:role/visitor"
        found = self.client("sts").assume_role(RoleArn=role, RoleSessionName="test")["Credentials"]
        return found["AccessKeyId"], found["SecretAccessKey"], found["SessionToken"]

    def reset(self):
        self._post("moto-api/reset")

    def behave(self, **behaviour):
        """Until the next reset, be like AWS in these ways. `aws_front.Behaviour` has them."""
        self._post("front-api/behave", json.dumps({"strict": True, **behaviour}).encode())

    @property
    def writes(self):
        """How many requests may have changed anything."""
        return int(self._post("front-api/writes"))

    @property
    def written(self):
        """The writes that succeeded since the reset, in order, as in `ecs UpdateService`."""
        return json.loads(self._post("front-api/written"))

    @contextmanager
    def stopped(self):
        """It takes requests meanwhile, and answers none."""
        os.kill(self.pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(self.pid, signal.SIGCONT)

    @contextmanager
    def checking_credentials(self):
        """Only keys that IAM issued work meanwhile, and only for what their policies allow."""
        self._post("moto-api/reset-auth", b"0")
        try:
            yield
        finally:
            self._post("moto-api/reset-auth", b"inf")

    def _post(self, path, body=b""):
        with closing(http.client.HTTPConnection(self.url.removeprefix("http://"))) as connection:
            connection.request("POST", f"/{path}", body, {"Content-Type": "text/plain"})
            answer = connection.getresponse()
            assert answer.status == 200, path
            return answer.read()

    def _answers(self):
        try:
            self.reset()
        except OSError:
            return False
        return True


@contextmanager
def moto_server(env=None):
    """A server with an empty account. `env` is the server's whole environment."""
    port = free_port()
    settings = {
        "MOTO_EC2_LOAD_DEFAULT_AMIS": "false",
        "MOTO_DISABLE_GLOBAL_CORS": "true",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    process = subprocess.Popen(
        [sys.executable, "-m", "tests.support.aws_server", str(port)],
        cwd=Path(__file__).parents[2],
        env={**(env or {"PATH": os.defpath}), **settings},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    try:
        moto = Moto(f"http://127.0.0.1:{port}", process.pid)
        eventually(moto._answers, "moto")
        yield moto
    finally:
        process.kill()
        process.wait()
