"""Calls to one AWS account, with keys that were given explicitly and never from the worker's own
environment."""

import base64
import os
import random
import re
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any
from urllib.parse import urlsplit
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

import botocore.session
import jmespath
from botocore import xform_name
from botocore.config import Config
from botocore.exceptions import ClientError

from backout.compensations.aws.states import in_order
from backout.compensations.context import Context
from backout.compensations.shared.renewed_ids import RenewedIds
from backout.compensations.shared.waiting import pause, tell
from backout.local.startup.aws import plain

Keys = tuple[str, str, str | None]
"""Access key, secret key and session token."""

_MISSING = re.compile(r"NotFound|NoSuch|NonExistent|DoesNotExist|\.Malformed$|^404$")
_AWS_HOST = re.compile(r"\.(?:amazonaws\.(?:com|com\.cn|eu)|api\.aws|amazonwebservices\.com\.cn)$")
_THROTTLED = re.compile("Throttl|TooManyRequests|RequestLimitExceeded|SlowDown|ThroughputExceeded")
_THROTTLED_RETRIES = 8
"""They take about 40 seconds."""
_building = threading.RLock()
"""A botocore session is not safe to share between threads. Its clients are."""


@dataclass(frozen=True)
class ServiceAddress:
    """How to reach a service. It holds no secret."""

    service: str
    region: str
    endpoint: str | None = None
    """None for AWS's own."""
    sts_endpoint: str | None = None
    verify: bool | str = True

    @property
    def is_custom(self) -> bool:
        """Whether it is a gateway or another maker's store, which serves every service or none."""
        return self.endpoint is not None and not is_aws(self.endpoint)

    def endpoint_of(self, service: str) -> str | None:
        if service == self.service:
            return self.endpoint
        own = self.sts_endpoint if service == "sts" else None
        return own or (self.endpoint if self.is_custom else None)


@dataclass(frozen=True)
class Account:
    place: ServiceAddress
    keys: Keys
    context: Context
    id: str = ""
    partition: str = "aws"

    def __repr__(self) -> str:
        return f"Account({self.id}, {self.place})"

    @property
    def renewed_ids(self) -> RenewedIds:
        """Each leads to the newest."""
        return RenewedIds(self.context.blobs, f"aws:renewed:{self.id}:")

    def at(self, service: str, region: str | None = None) -> "Account":
        """The same account, for calls to another service."""
        place, endpoint = self.place, self.place.endpoint_of(service)
        there = replace(place, service=service, region=region or place.region, endpoint=endpoint)
        return replace(self, place=there)

    def client(self, service: str | None = None) -> Any:
        service = service or self.place.service
        endpoint = self.place.endpoint_of(service)
        proxies = proxies_for(endpoint, self.context.env)
        with _building:
            return _client(
                service, self.place.region, endpoint, self.place.verify, proxies, self.keys
            )

    def call(self, operation: str, /, **params: Any) -> Any:
        """The response as botocore gives it. Parameters may hold `$base64` and `$blob` values."""
        with ExitStack() as files:
            return getattr(self.client(), xform_name(operation))(**self._native(params, files))

    def get(self, operation: str, path: str = "@", /, **params: Any) -> Any:
        """What the JMESPath finds in all pages of the response, or None if there is no such
        thing."""
        client, name = self.client(), xform_name(operation)
        try:
            if client.can_paginate(name) and path != "@":
                pages = list(client.get_paginator(name).paginate(**self._native(params)))
                response = _joined(pages)
            else:
                response = _joined(list(self._pages(operation, params)))
        except ClientError as error:
            if is_missing(error):
                return None
            raise
        response.pop("ResponseMetadata", None)
        return jmespath.search(path, in_order(plain(response)))

    def each(self, operation: str, path: str, /, **params: Any) -> Iterator[Any]:
        """What the JMESPath lists, a page at a time."""
        for page in self.client().get_paginator(xform_name(operation)).paginate(**params):
            yield from jmespath.search(path, plain(page)) or ()

    def arn(self, service: str, resource: str) -> str:
        region = "" if service == "iam" else self.place.region
        return f"arn:{self.partition}:{service}:{region}:{self.id}:{resource}"

    def _pages(self, operation: str, params: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """botocore has no paginator for some lists that come in pages."""
        tokens = {"NextToken", "nextToken"} & set(members_of(self.place.service, operation))
        while True:
            page = self.call(operation, **params)
            yield page
            more = {name: page[name] for name in tokens if page.get(name)}
            if more.items() <= params.items():
                return
            params = params | more

    def _native(self, value: Any, files: ExitStack | None = None) -> Any:
        if isinstance(value, list):
            return [self._native(each, files) for each in value]
        if not isinstance(value, dict):
            return value
        if set(value) == {"$base64"}:
            return base64.b64decode(value["$base64"])
        if set(value) == {"$blob"}:
            return self.context.blobs.get(value["$blob"])
        if set(value) == {"$read"}:
            operation, path, params = value["$read"]
            return jmespath.search(path, self.call(operation, **params))
        if set(value) == {"$stream"} and files:
            folder = self.context.blobs.temporary
            copy = files.enter_context(tempfile.TemporaryFile(dir=folder))  # noqa: SIM115
            copy.writelines(self.context.blobs.stream(value["$stream"]))
            copy.seek(0)
            return copy
        return {name: self._native(each, files) for name, each in value.items()}


def code_of(error: BaseException) -> str:
    return str(error.response["Error"].get("Code", "")) if isinstance(error, ClientError) else ""


def is_missing(error: BaseException) -> bool:
    return bool(_MISSING.search(code_of(error)))


def is_aws(url: str) -> bool:
    return bool(_AWS_HOST.search(urlsplit(url).hostname or ""))


def proxies_for(url: str | None, env: Mapping[str, str]) -> tuple[tuple[str, str], ...]:
    """The caller's proxies for a URL, or for AWS's own endpoints."""
    named = {
        scheme: value
        for scheme in ("http", "https", "no")
        if (value := env.get(f"{scheme}_proxy") or env.get(f"{scheme.upper()}_PROXY"))
    }
    if proxy_bypass_environment(urlsplit(url or "https://aws.amazonaws.com").netloc, named):
        return ()
    return tuple((scheme, value) for scheme, value in named.items() if scheme != "no")


def service_model(service: str) -> Any:
    with _building:
        return _service_model(service)


def members_of(service: str, operation: str) -> Mapping[str, Any]:
    """The shapes of the operation's parameters."""
    shape = service_model(service).operation_model(operation).input_shape
    return dict(shape.members) if shape else {}


def required_of(service: str, operation: str) -> list[str]:
    """The parameters that a caller must give."""
    shape = service_model(service).operation_model(operation).input_shape
    names = shape.required_members if shape else ()
    return [name for name in names if "idempotencyToken" not in shape.members[name].metadata]


def isolated_session(cls: Any = botocore.session.Session, **settings: str | None) -> Any:
    """A session that takes these settings from nowhere else, and shares the parsed models."""
    fixed = {"profile": None, "config_file": os.devnull, "credentials_file": os.devnull, **settings}
    session = cls({name: (None, None, value, None) for name, value in fixed.items()})
    session.register_component("data_loader", _loader())
    return session


@cache
def _loader() -> Any:
    return botocore.session.Session().get_component("data_loader")


@cache
def _session() -> Any:
    return isolated_session()


@cache
def _service_model(service: str) -> Any:
    return _session().get_service_model(service)


@lru_cache(maxsize=64)
def _client(
    service: str,
    region: str,
    endpoint: str | None,
    verify: bool | str,
    proxies: tuple[tuple[str, str], ...],
    keys: Keys,
) -> Any:
    config = Config(
        proxies=dict(proxies),
        connect_timeout=10,
        retries={"mode": "standard", "total_max_attempts": 4},
        ignore_configured_endpoint_urls=True,
        defaults_mode="legacy",
    )
    client = _session().create_client(
        service,
        region_name=region,
        endpoint_url=endpoint,
        verify=verify,
        aws_access_key_id=keys[0],
        aws_secret_access_key=keys[1],
        aws_session_token=keys[2],
        config=config,
    )
    events = f"needs-retry.{client.meta.service_model.service_id.hyphenize()}"
    client.meta.events.register_first(events, _after_throttling)
    return client


def _after_throttling(response: Any, attempts: int, **_: Any) -> float | None:
    """Goes on for longer than botocore would, and pauses where a rollback can be cancelled."""
    code = response[1].get("Error", {}).get("Code", "") if response else ""
    if attempts > _THROTTLED_RETRIES or not _THROTTLED.search(code):
        return None
    tell("AWS is throttling its calls")
    pause(random.uniform(0.05, 0.1) * 2**attempts)
    return 0


def _joined(pages: list[dict[str, Any]]) -> dict[str, Any]:
    whole: dict[str, Any] = {}
    for page in pages:
        for name, value in page.items():
            if isinstance(value, list):
                whole.setdefault(name, []).extend(value)
            else:
                whole.setdefault(name, value)
    return whole
