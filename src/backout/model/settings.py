"""A home's settings.toml."""

import re
from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from backout.model.base import Input
from backout.model.ssh_keys import Approvers

BYTE_CODE_AND_CACHES = (
    "__pycache__",
    ".pytest_cache",
    ".mypy_cache",
    ".ruff_cache",
    ".import_linter_cache",
)


class FileSettings(Input):
    max_file_mb: PositiveFloat = 100
    max_workspace_mb: PositiveFloat = 5_000
    max_workspace_files: PositiveInt = 500_000
    max_watches: NonNegativeInt | None = None
    """For one workspace, within the kernel's limits. What gets no watch is scanned."""
    regenerable: frozenset[str] = frozenset(
        ("node_modules", ".venv", "venv", ".tox", ".nox", ".cache", ".gradle", ".next", ".turbo")
    )
    """Folders that are not copied. Touching one gives a manual change."""
    ignored: frozenset[str] = frozenset((*BYTE_CODE_AND_CACHES, ".terraform"))
    """Folders that give no change at all."""

    @property
    def max_file_bytes(self) -> int:
        return int(self.max_file_mb * 1e6)


class DatabaseSettings(Input):
    max_mb: PositiveFloat = 1_000
    """A SQLite or PostgreSQL database with more data than this is not copied."""

    @property
    def max_bytes(self) -> int:
        return int(min(self.max_mb, 1e12) * 1e6)


class StoreSettings(Input):
    quota_mb: PositiveFloat = 20_000
    min_free_mb: float = Field(default=500, ge=0)
    max_age_days: PositiveFloat = 90
    """How long after its last step a finished or aborted task can still be undone."""
    url: str | None = None
    """`s3://BUCKET/PREFIX`, where the home is kept too. Empty leaves the storage that it had."""
    endpoint: str | None = None
    """The address of storage that is not AWS's own."""
    region: str = Field(default="us-east-1", pattern=r"^[\w-]+$")
    profile: str | None = None
    """An AWS profile for the storage, in place of the BACKOUT_STORE_ credentials."""
    lease_seconds: float = Field(default=15, ge=1, le=3600)
    """How long a new worker waits to be sure that one which did not stop cleanly is gone."""

    @field_validator("url")
    @classmethod
    def _names_a_bucket(cls, url: str | None) -> str | None:
        if url and not re.fullmatch(r"s3://[\w.-]+(/([\w.=-]|\{hostname\})+)*/?", url, re.ASCII):
            raise ValueError("must be like s3://bucket/prefix")
        return url

    @field_validator("endpoint")
    @classmethod
    def _is_an_address(cls, endpoint: str | None) -> str | None:
        if endpoint is not None and not re.fullmatch(r"https?://[][A-Za-z0-9.:-]+/?", endpoint):
            raise ValueError("must be like https://host:port")
        return endpoint


class WorkerSettings(Input):
    shutdown_seconds: float = Field(default=15, ge=0)
    """How long a worker that is told to stop waits for the steps and undos that it carries out."""


class HistorySettings(Input):
    text: Literal["safe", "whole"] = "safe"
    """`whole` sends commands, prompts and errors to history, redacted only by patterns."""
    output: bool = True
    """Whether the answer to a `step` Update, which history holds, has the step's output."""


class AuditSettings(Input):
    contents: bool = False
    """Show old and new values and diffs to whoever may query the namespace."""
    address: str | None = None
    """The cluster's address in the web UI's commands, where approvers use another."""
    codec_endpoint: str | None = None
    search_by_name: bool = True
    """Write owners, submitters and resources as search attributes, which no codec encodes."""
    max_page_kb: int = Field(default=900, ge=8, le=900)
    """The UI sends a page to its server in an address, of which that takes a megabyte."""


class ClusterSettings(Input):
    """A shared cluster. With no address and no profile, the home runs an embedded server."""

    address: str | None = None
    namespace: str | None = None
    task_queue: str | None = None
    profile: str | None = None
    """The profile of Temporal's own configuration file with the TLS settings or API key.
    It also gives the address and the namespace, where they are not set here."""
    ui: str | None = None
    codec: str | None = None
    """`MODULE:NAME` or `/FILE.py:NAME` of a payload codec. It applies to an embedded server too."""
    client_only: bool = False
    """Run no worker here: only submit to `task_queue`, read and approve."""


class Settings(Input):
    gate_timeout_seconds: PositiveFloat = 3600
    rollback_timeout_seconds: PositiveFloat = 86_400
    plugins: list[str] = Field(default_factory=list)
    """Modules that register actions, besides those that entry points name."""
    files: FileSettings = Field(default_factory=FileSettings)
    databases: DatabaseSettings = Field(default_factory=DatabaseSettings)
    store: StoreSettings = Field(default_factory=StoreSettings)
    worker: WorkerSettings = Field(default_factory=WorkerSettings)
    history: HistorySettings = Field(default_factory=HistorySettings)
    audit: AuditSettings = Field(default_factory=AuditSettings)
    cluster: ClusterSettings = Field(default_factory=ClusterSettings)
    approvers: Approvers = Field(default_factory=dict)
    """Each person's public SSH keys. Once there is one, every approval must be signed."""
    credentials: dict[str, dict[str, str]] = Field(default_factory=dict)
    """For targets whose label matches a pattern: variables to undo with, such as AWS_PROFILE."""
