"""Encrypted objects under one prefix of a bucket."""

import base64
import hmac
import os
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import botocore.session
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from botocore.handlers import add_expect_header
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from urllib3.exceptions import HTTPError

from backout.model.errors import BadInput, StoreError
from backout.model.settings import StoreSettings
from backout.model.text import one_line

KEY_VARIABLE = "BACKOUT_STORE_KEY"
_CREDENTIALS = ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN")
_MAGIC, _FORMAT = b"backout", b"\x01"
_SALT_BYTES = 32
_NONCE = bytes(12)
"""Each object has a key of its own, so no number of writes wears the store's key out."""
_PROBE = "probe-"
_NOT_AS_EXPECTED = ("PreconditionFailed", "ConditionalRequestConflict")


class StorageDown(StoreError):
    """It does not answer, or refuses. That may pass."""


class BadObject(StoreError):
    """Missing, damaged, in another's place, or encrypted with another key."""


class Overtaken(StoreError):
    """A conditional write found something else there."""


class Bucket:
    def __init__(self, settings: StoreSettings, secrets: Mapping[str, str]) -> None:
        assert settings.url
        self.url = settings.url.rstrip("/").replace("{hostname}", socket.gethostname())
        self._bucket, _, prefix = self.url.removeprefix("s3://").partition("/")
        self._prefix = prefix and f"{prefix}/"
        self._key = _key(secrets)
        with self._reaching():
            self._client = _client(settings, secrets)

    def name(self, series: str, part: int) -> str:
        """One that says nothing, not even which objects belong together."""
        return self._marked(self._derived(b"name", f"{series} {part}".encode()).hex()[:32])

    def put(self, name: str, content: bytes, **condition: str) -> str:
        """Returns its ETag. The name is authenticated too, so no other can stand in for it."""
        salt = os.urandom(_SALT_BYTES)
        sealed = AESGCM(self._derived(b"object", salt)).encrypt(_NONCE, content, name.encode())
        with self._reaching():
            body = b"".join((_MAGIC, _FORMAT, salt, sealed))
            return str(self._client.put_object(**self._at(name), Body=body, **condition)["ETag"])

    def find(self, name: str) -> tuple[bytes, str] | None:
        """Its content and its ETag."""
        with self._reaching():
            try:
                found = self._client.get_object(**self._at(name))
            except self._client.exceptions.NoSuchKey:
                return None
            return self._opened(name, found["Body"].read()), found["ETag"]

    def get(self, name: str) -> bytes:
        if found := self.find(name):
            return found[0]
        raise self.missing(name)

    def missing(self, name: str) -> BadObject:
        return BadObject(f"{self.url}/{name} is missing.")

    def sizes(self) -> dict[str, int]:
        """Of every object directly under the prefix. Another home may lie deeper."""
        with self._reaching():
            pages = self._client.get_paginator("list_objects_v2").paginate(
                Bucket=self._bucket, Prefix=self._prefix, Delimiter="/"
            )
            found = [each for page in pages for each in page.get("Contents", ())]
        named = {each["Key"].removeprefix(self._prefix): each["Size"] for each in found}
        return {name: size for name, size in named.items() if name and not name.startswith(_PROBE)}

    def is_own(self, name: str) -> bool:
        """Whether `name` gave it, with this key. No other object is ever deleted."""
        return name == self._marked(name[:32])

    def delete(self, name: str) -> None:
        with self._reaching():
            self._client.delete_object(**self._at(name))

    def check_conditions(self) -> None:
        """Some servers accept a condition and ignore it, which would let two workers in."""
        name = _PROBE + os.urandom(8).hex()
        earlier = self.put(name, b"")
        try:
            self.put(name, b"", IfMatch=earlier)
            for condition in ({"IfMatch": earlier}, {"IfNoneMatch": "*"}):
                with suppress(Overtaken):
                    self.put(name, b"", **condition)
                    raise StoreError(
                        f"The storage at {self.url} ignores conditional writes, so it cannot keep "
                        "a second worker out. Use one that honours If-Match and If-None-Match."
                    )
        finally:
            with suppress(StoreError):
                self.delete(name)

    def _opened(self, name: str, body: bytes) -> bytes:
        start = len(_MAGIC + _FORMAT)
        if body.startswith(_MAGIC) and body[len(_MAGIC) : start] > _FORMAT:
            raise StoreError(f"{self.url} was written by a newer Backout. Upgrade Backout.")
        if body.startswith(_MAGIC + _FORMAT):
            salt, sealed = body[start : start + _SALT_BYTES], body[start + _SALT_BYTES :]
            with suppress(InvalidTag):
                return AESGCM(self._derived(b"object", salt)).decrypt(_NONCE, sealed, name.encode())
        raise BadObject(f"{self.url}/{name} is damaged, or is another object under its name.")

    def _marked(self, name: str) -> str:
        return name + self._derived(b"mark", name.encode()).hex()[:16]

    def _derived(self, purpose: bytes, value: bytes) -> bytes:
        return hmac.digest(self._key, b"\0".join((_MAGIC + _FORMAT, purpose, value)), "sha256")

    def _at(self, name: str) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": self._prefix + name}

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except ClientError as error:
            code = error.response.get("Error", {}).get("Code", "")
            if code in (*_NOT_AS_EXPECTED, "NoSuchKey"):
                raise Overtaken(f"Something else wrote to {self.url} meanwhile.") from None
            # Its message may quote the request's credentials.
            raise StorageDown(
                f"The storage at {self.url} refused the request ({one_line(code)}). Check that "
                "it is up, that the bucket exists, and the store's credentials."
            ) from None
        except (BotoCoreError, HTTPError) as error:
            raise StorageDown(
                f"The storage at {self.url} cannot be reached ({type(error).__name__}). Check "
                "that it is up, and the [store] settings."
            ) from None


def _key(secrets: Mapping[str, str]) -> bytes:
    if not (given := secrets.get(KEY_VARIABLE, "").strip()):
        raise BadInput(
            f"store.url is set, and {KEY_VARIABLE} is not. Set it to this store's key. For a new "
            'store, make one with "openssl rand -base64 32".'
        )
    with suppress(ValueError):
        if len(key := base64.b64decode(given, validate=True)) == 32:
            return key
    raise BadInput(f"{KEY_VARIABLE} is not 32 bytes in base64. Set it to this store's key.")


def _client(settings: StoreSettings, secrets: Mapping[str, str]) -> Any:
    """It takes no credentials and no endpoint from AWS's own variables: those are the steps'."""
    keys = {f"aws_{name.lower()}": secrets.get(f"BACKOUT_STORE_{name}") for name in _CREDENTIALS}
    if not (settings.profile or (keys["aws_access_key_id"] and keys["aws_secret_access_key"])):
        raise BadInput(
            "The storage needs credentials of its own. Set BACKOUT_STORE_ACCESS_KEY_ID and "
            "BACKOUT_STORE_SECRET_ACCESS_KEY, or store.profile."
        )
    session = botocore.session.Session({"profile": (None, None, None, None)})
    if settings.profile:
        session.set_config_variable("profile", settings.profile)
    # Waiting for "100 Continue" would double each write's round trips.
    session.unregister("before-call.s3", add_expect_header)
    config = Config(
        connect_timeout=5,
        read_timeout=10,
        retries={"mode": "standard", "total_max_attempts": 2},
        ignore_configured_endpoint_urls=True,
        # Not every S3-compatible server knows AWS's checksums, and each object has its own.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    return session.create_client(
        "s3", settings.region, endpoint_url=settings.endpoint, config=config, **keys
    )
