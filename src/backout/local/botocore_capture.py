"""Tells the worker about each AWS write, before and after botocore sends it.

AWS CLI v1 and v2 load a copy of this file as a plugin, each in its own Python and with its own
botocore. So it imports only the standard library, and keeps to syntax that Python 3.8 reads.
"""

from __future__ import annotations

import base64
import contextlib
import datetime
import functools
import importlib
import json
import os
import re
import socket
import sys
import threading
import uuid
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Callable

SETTINGS_VARIABLE = "BACKOUT_AWS_CAPTURE"
"""JSON from the recorder of the `aws` command: the parent call, a file to create once the plugin
has loaded, and the variables to put back."""

_READ = re.compile(
    r"(?:Batch|Transact|Admin)?(?:Get|List|Describe|Head|Query|Scan|Search|Lookup|Select|Filter"
    r"|Check|Validate|Simulate|Estimate|Decode|Receive|Preview|Download|Count)(?![a-z])"
)
_LEAVES_NOTHING = {
    "s3": "CreateSession|CreateMultipartUpload|UploadPart.*|AbortMultipartUpload",
    "kms": "Encrypt|Decrypt|ReEncrypt|Sign|Verify.*|Generate.*",
    "logs": "StartQuery|StopQuery|StartLiveTail|TestMetricFilter",
    "iam": "Generate.*Report|GenerateServiceLastAccessedDetails",
    "events": "TestEventPattern",
    "sqs": "ChangeMessageVisibility.*",
    "bedrock-runtime": "InvokeModel.*|Converse.*|ApplyGuardrail",
    "sts": ".*",
    "sso": ".*",
    "sso-oidc": ".*",
    "signin": ".*",
}
_LONGEST_KEY = 2048
"""Binary values up to DynamoDB's longest key may name a thing. Longer ones are contents."""


class CallRefused(Exception):
    """Backout did not let the call run: it was denied, or could not be recorded."""

    def __init__(self, message: str, exit_code: int = 125) -> None:
        super().__init__(message)
        self.exit_code = exit_code


def is_read(service: str, operation: str) -> bool:
    """Whether the operation leaves nothing behind that a rollback should know of."""
    return bool(_READ.match(operation) or re.fullmatch(_LEAVES_NOTHING.get(service, ""), operation))


def plain(value: Any, longest: int | None = None) -> Any:
    """As JSON. Bytes become `{"$base64": ...}`, or None if there are more than `longest`."""
    if isinstance(value, dict):
        return {str(name): plain(each, longest) for name, each in value.items()}
    if isinstance(value, (list, tuple, set)):
        return [plain(each, longest) for each in value]
    if isinstance(value, (bytes, bytearray)):
        too_long = longest is not None and len(value) > longest
        return None if too_long else {"$base64": base64.b64encode(value).decode()}
    if isinstance(value, datetime.datetime) and value.tzinfo:
        return value.astimezone(datetime.timezone.utc).isoformat()  # noqa: UP017
    if isinstance(value, datetime.date):
        return value.isoformat()
    return value if isinstance(value, (str, int, float)) else None


def failure_of(error: BaseException) -> dict[str, Any]:
    """`refused` is true only when AWS turned the first attempt down, so that nothing changed."""
    response = getattr(error, "response", None)
    metadata = response.get("ResponseMetadata", {}) if isinstance(response, dict) else {}
    refused = 400 <= metadata.get("HTTPStatusCode", 0) < 500 and not metadata.get("RetryAttempts")
    return {"refused": refused}


def awscli_initialize(events: Any) -> None:
    """The entry point of an AWS CLI plugin."""
    settings = json.loads(os.environ.pop(SETTINGS_VARIABLE))
    # The copy of the configuration has been read. Whatever writes it, and any child process,
    # must see the real one.
    for name, value in settings["restore"].items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    path, step = os.environ.get("BACKOUT_SOCKET"), os.environ.get("BACKOUT_STEP")
    if path:
        _capture.address, _capture.parent = lambda: (path, step), settings["parent"]
        _patch("botocore")
        if "awscli.botocore.client" in sys.modules:
            _patch("awscli.botocore")
        events.register("session-initialized", _transfer_through_botocore)
        open(settings["loaded"], "w").close()


def capture_boto3(address: Callable[[], tuple[str, str] | None]) -> None:
    """Record the writes of every client in this process, whenever `address()` gives the worker's
    socket and a step's ticket."""
    _capture.address = address
    _patch("botocore")


def _transfer_through_botocore(session: Any, **_: Any) -> None:
    """The CLI's native transfer client would send objects where no handler sees them."""
    # A missing profile is for the CLI to report.
    with contextlib.suppress(Exception):
        session.get_scoped_config().setdefault("s3", {})["preferred_transfer_client"] = "classic"


class _Capture:
    address: Callable[[], tuple[str, str | None] | None] = staticmethod(lambda: None)
    parent: str | None = None


_capture = _Capture()
_current = threading.local()


def _patch(package: str) -> None:
    client_class = importlib.import_module(f"{package}.client").BaseClient
    session_class = importlib.import_module(f"{package}.session").Session
    if hasattr(client_class, "_backout_profile"):
        return
    client_class._backout_profile = None
    make_api_call, create_client = client_class._make_api_call, session_class.create_client

    @functools.wraps(create_client)
    def create_client_with_profile(session: Any, *args: Any, **kwargs: Any) -> Any:
        client = create_client(session, *args, **kwargs)
        client._backout_profile = session.profile or "default"
        return client

    @functools.wraps(make_api_call)
    def make_recorded_call(client: Any, operation: str, params: dict[str, Any]) -> Any:
        service = client.meta.service_model.service_name
        address = None if is_read(service, operation) else _capture.address()
        if address is None or params.get("DryRun") is True:
            return make_api_call(client, operation, params)
        with _Write(client, operation, params, address) as write:
            write.response = make_api_call(client, operation, params)
        return write.response

    session_class.create_client = create_client_with_profile
    client_class._make_api_call = make_recorded_call


class _Write:
    """One call. It begins once botocore has accepted and converted its parameters."""

    def __init__(
        self, client: Any, operation: str, given: dict[str, Any], address: tuple[str, str | None]
    ) -> None:
        self.client, self.operation = client, operation
        self.given = set(given)
        self.path, self.step = address
        self.id = uuid.uuid4().hex
        self.params: dict[str, Any] = {}
        self.response: Any = None
        self.begun = False
        self.report_file = ""

    def __enter__(self) -> _Write:
        events = self.client.meta.events
        events.register("before-parameter-build", _see_params, unique_id="backout-params")
        events.register_last("before-call", _begin, unique_id="backout-begin")
        self.outer = getattr(_current, "write", None)
        _current.write = self
        return self

    def __exit__(self, _type: Any, error: BaseException | None, _traceback: Any) -> None:
        _current.write = self.outer
        if not self.begun:
            return
        data = failure_of(error) if error else plain(self.response, _LONGEST_KEY)
        outcome = {"exit_code": 1 if error else 0, "data": data}
        try:
            self.ask({"op": "call.end", **outcome, "env": dict(os.environ)})
        except (OSError, CallRefused) as problem:
            try:
                # The response may hold the only word of a new thing's id.
                with open(self.report_file, "x") as left:
                    json.dump(outcome, left)
            except OSError:
                lost = f"could not report the end of {self.operation} ({problem})"
                print(f"backout: {lost}. It is in doubt.", file=sys.stderr, flush=True)

    def begin(self, model: Any) -> None:
        request = {
            "op": "call.begin",
            "step": self.step,
            "parent": _capture.parent,
            "pid": os.getpid(),
            "tool": "aws-api",
            "cwd": _working_folder(),
            "env": dict(os.environ),
            "data": self.describe(model),
        }
        try:
            intent = self.ask(request)
        except OSError as error:
            raise CallRefused(
                f"Backout cannot record {self.operation}, so it did not run: {error}. "
                'Run "backout doctor".'
            ) from None
        if intent is not None:
            self.begun, self.report_file = True, intent.get("report_file", "")

    def describe(self, model: Any) -> dict[str, Any]:
        members = model.input_shape.members if model.input_shape else {}
        # A token that botocore made up cannot replay an earlier call. One from the caller can.
        made_up = {name for name, shape in members.items() if "idempotencyToken" in shape.metadata}
        dropped = (made_up - self.given) | {"Body"}
        params = {name: value for name, value in self.params.items() if name not in dropped}
        credentials = self.client._request_signer._credentials
        verify = getattr(self.client._endpoint.http_session, "_verify", True)
        return {
            "service": model.service_model.service_name,
            "operation": self.operation,
            "params": plain(params, _LONGEST_KEY),
            "region": self.client.meta.region_name,
            "endpoint": self.client.meta.endpoint_url,
            "verify": os.path.abspath(verify) if isinstance(verify, str) else verify,
            "profile": self.client._backout_profile,
            "method": credentials and credentials.method,
            "keys": credentials and list(credentials.get_frozen_credentials())[:3],
        }

    def ask(self, request: dict[str, Any]) -> Any:
        with socket.socket(socket.AF_UNIX) as connection:
            # A gate may wait for an hour, whatever default the caller has set.
            connection.settimeout(None)
            connection.connect(self.path)
            connection.sendall(json.dumps({"id": self.id, **request}).encode() + b"\n")
            with connection.makefile("rb") as lines:
                for reply in map(json.loads, lines):
                    if "error" in reply:
                        raise CallRefused(reply["error"], reply.get("exit_code", 125))
                    if "result" in reply:
                        return reply["result"]
                    print(reply.get("notice", ""), file=sys.stderr, flush=True)
        raise ConnectionError("the worker closed the connection")


def _write_for(model: Any) -> _Write | None:
    write: _Write | None = getattr(_current, "write", None)
    return write if write and write.operation == model.name and not write.begun else None


def _see_params(params: dict[str, Any], model: Any, **_: Any) -> None:
    # Later handlers convert this very dictionary, so it is read only when the call begins.
    if write := _write_for(model):
        write.params = params


def _begin(model: Any, **_: Any) -> None:
    if write := _write_for(model):
        write.begin(model)


def _working_folder() -> str:
    try:
        return os.getcwd()
    except OSError:
        return "/"
