"""moto as a server, and the environment that points AWS's tools at it."""

import os
import subprocess
import sys
import urllib.request
from contextlib import contextmanager
from dataclasses import dataclass, field

import boto3
from botocore.config import Config

from tests.support.isolation import eventually, free_port

REGION = "us-east-1"
ACCOUNT = "123456789012"
KEY, SECRET = "AKIAIOSFODNN7TESTKEY", "test-secret-access-key-0123456789"


@dataclass
class Moto:
    url: str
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

    def client(self, service, keys=(KEY, SECRET, None)):
        """A client for looking and meddling without Backout."""
        if (service, keys) not in self._clients:
            self._clients[service, keys] = self._session.client(
                service,
                region_name=REGION,
                endpoint_url=self.url,
                aws_access_key_id=keys[0],
                aws_secret_access_key=keys[1],
                aws_session_token=keys[2],
                config=Config(proxies={}, retries={"total_max_attempts": 1}),
            )
        return self._clients[service, keys]

    def keys_of(self, account):
        """Keys that lead to another account."""
        role = f"arn:aws:iam::{account}:role/visitor"
        found = self.client("sts").assume_role(RoleArn=role, RoleSessionName="test")["Credentials"]
        return found["AccessKeyId"], found["SecretAccessKey"], found["SessionToken"]

    def reset(self):
        self._post("reset")

    @contextmanager
    def checking_credentials(self):
        """Only keys that IAM issued work meanwhile, and only for what their policies allow."""
        self._post("reset-auth", b"0")
        try:
            yield
        finally:
            self._post("reset-auth", b"inf")

    def _post(self, path, body=b""):
        request = urllib.request.Request(f"{self.url}/moto-api/{path}", body)
        request.add_header("Content-Type", "text/plain")
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()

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
    settings = {"MOTO_EC2_LOAD_DEFAULT_AMIS": "false", "AWS_EC2_METADATA_DISABLED": "true"}
    process = subprocess.Popen(
        [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)],
        env={**(env or {"PATH": os.defpath}), **settings},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    try:
        moto = Moto(f"http://127.0.0.1:{port}")
        eventually(moto._answers, "moto")
        yield moto
    finally:
        process.kill()
        process.wait()
