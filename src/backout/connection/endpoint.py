"""Which Temporal server a home uses, and connecting to it."""

import asyncio
import getpass
import os
import socket
from dataclasses import dataclass
from functools import cache
from typing import Any, Self
from urllib.parse import quote as url_quote

from temporalio.client import Client, WorkflowExecutionDescription, WorkflowExecutionStatus
from temporalio.envconfig import ClientConfig
from temporalio.runtime import Runtime, TelemetryConfig
from temporalio.service import RPCError, RPCStatusCode

from backout.connection.boundary import guarded
from backout.connection.codec import data_converter
from backout.model.base import Payload
from backout.model.errors import BackoutError
from backout.model.order import Process
from backout.model.settings import ClusterSettings
from backout.model.text import command_line, one_line
from backout.store.store import Store

_CONNECT_SECONDS = 20
RUNNING = (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW)


class Endpoint(Payload):
    """A home's server.json, written by its worker."""

    format: int = 1
    address: str
    namespace: str = "default"
    task_queue: str = ""
    ui: str | None = None
    profile: str | None = None
    codec: str | None = None
    embedded: bool = False
    foreground: bool = False
    server: Process | None = None
    worker: Process | None = None
    home: str | None = None
    """Tells a home from a copy of it, which must not take over the original's processes."""
    database: int | None = None
    """The inode of the file that the embedded server has open. A restored file has another."""
    package: str | None = None
    edition: str | None = None
    """Where the worker's code is installed, and how it was when the worker loaded it."""

    @classmethod
    def of(cls, cluster: ClusterSettings) -> Self:
        return cls.model_validate(cluster.model_dump(exclude_none=True))

    @property
    def is_started_by_hand(self) -> bool:
        """No command starts such a worker again."""
        return self.foreground and not self.embedded

    @property
    def signal_command(self) -> str:
        namespace = [] if self.namespace == "default" else ["--namespace", self.namespace]
        return command_line(
            ["temporal", "workflow", "signal", "--address", self.address, *namespace]
        )

    def page(self, workflow_id: str | None = None) -> str | None:
        """The address of a workflow's page in the web UI, or of the list of workflows."""
        listing = self.ui and (
            f"{self.ui.rstrip('/')}/namespaces/{url_quote(self.namespace)}/workflows"
        )
        return listing and listing + (f"/{url_quote(workflow_id, safe='')}" if workflow_id else "")


@dataclass(frozen=True)
class Link:
    """A connection, with the home's store if this process can reach one."""

    temporal: Client
    endpoint: Endpoint
    store: Store | None

    def __post_init__(self) -> None:
        # Here, so that no link can be made through which unsafe text reaches history.
        object.__setattr__(self, "temporal", guarded(self.temporal, self.store))

    async def describe(self, workflow_id: str) -> WorkflowExecutionDescription | None:
        """Its newest run. None if the server does not have it."""
        try:
            return await self.temporal.get_workflow_handle(workflow_id).describe()
        except RPCError as error:
            if is_not_found(error):
                return None
            raise

    async def running(self, workflow_id: str) -> WorkflowExecutionDescription | None:
        found = await self.describe(workflow_id)
        return found if found and found.status in RUNNING else None

    async def queue_of(self, task: str) -> str:
        """The task queue of the task's home."""
        if self.store and self.store.tasks.find(task):
            return self.endpoint.task_queue
        return (await self.temporal.get_workflow_handle(task).describe()).task_queue


@cache
def quiet_runtime() -> Runtime:
    """The default one logs retries to stdout, which belongs to JSON, MCP or the user's program."""
    return Runtime(telemetry=TelemetryConfig(logging=None))


def login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return f"uid {os.getuid()}"


async def connect_temporal(endpoint: Endpoint, **options: Any) -> Client:
    """Temporal's own configuration supplies TLS and API keys, for a shared cluster only."""
    converter = data_converter(endpoint.codec)
    options.setdefault("identity", f"{login_name()}@{socket.gethostname()}")
    try:
        config: dict[str, Any] = {}
        if not endpoint.embedded:
            config = dict(ClientConfig.load_client_connect_config(endpoint.profile))
        config |= {"target_host": endpoint.address, "namespace": endpoint.namespace, **options}
        async with asyncio.timeout(_CONNECT_SECONDS):
            return await Client.connect(**config, data_converter=converter)
    except Exception as error:  # The SDK raises RuntimeError, and a type that it does not export.
        advice = (
            'Run "backout doctor".'
            if endpoint.embedded
            else "Check the address, and the certificates or API key in Temporal's configuration."
        )
        cause = one_line(str(error)) or "no answer"
        raise BackoutError(
            f"Cannot connect to Temporal at {endpoint.address}: {cause}. {advice}"
        ) from None


def is_not_found(error: RPCError) -> bool:
    return error.status == RPCStatusCode.NOT_FOUND
