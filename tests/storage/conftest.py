import base64
import os
import uuid
from dataclasses import dataclass

import pytest

from tests.aws.conftest import moto  # noqa: F401
from tests.team.conftest import cluster, machine  # noqa: F401


@dataclass
class Storage:
    """A bucket of a test's own, and what a worker needs to use it."""

    s3: object
    endpoint: str
    bucket: str
    secrets: dict

    @property
    def url(self):
        return f"s3://{self.bucket}/east"

    def settings(self, endpoint=None):
        endpoint = endpoint or self.endpoint
        return f'[store]\nurl = "{self.url}"\nendpoint = "{endpoint}"\nlease_seconds = 2\n'

    def objects(self):
        found = self.s3.list_objects_v2(Bucket=self.bucket).get("Contents", ())
        return {
            each["Key"]: self.s3.get_object(Bucket=self.bucket, Key=each["Key"])["Body"].read()
            for each in found
        }

    def put(self, key, body):
        self.s3.put_object(Bucket=self.bucket, Key=key, Body=body)

    def delete(self, key):
        self.s3.delete_object(Bucket=self.bucket, Key=key)


@pytest.fixture
def storage(moto):  # noqa: F811
    s3, bucket = moto.client("s3"), f"undo-{uuid.uuid4().hex[:12]}"
    s3.create_bucket(Bucket=bucket)
    secrets = {
        "BACKOUT_STORE_KEY": base64.b64encode(os.urandom(32)).decode(),
        "BACKOUT_STORE_ACCESS_KEY_ID": "AKIASTORAGEONLY00000",
        "BACKOUT_STORE_SECRET_ACCESS_KEY": "the-storage-alone-0123456789",
    }
    return Storage(s3, moto.url, bucket, secrets)
