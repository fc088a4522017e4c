"""A home's settings.toml."""

from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt

from backout.model.base import Input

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
    regenerable: frozenset[str] = frozenset(
        ("node_modules", ".venv", "venv", ".tox", ".nox", ".cache", ".gradle", ".next", ".turbo")
    )
    """Folders that are not copied. Touching one gives a manual change."""
    ignored: frozenset[str] = frozenset((*BYTE_CODE_AND_CACHES, ".terraform"))
    """Folders that give no change at all."""

    @property
    def max_file_bytes(self) -> int:
        return int(self.max_file_mb * 1e6)


class StoreSettings(Input):
    quota_mb: PositiveFloat = 20_000
    min_free_mb: float = Field(default=500, ge=0)
    max_age_days: PositiveFloat = 90
    """How long after its last step a finished or aborted task can still be undone."""


class WorkerSettings(Input):
    shutdown_seconds: float = Field(default=15, ge=0)
    """How long a worker that is told to stop waits for the steps and undos that it carries out."""


class HistorySettings(Input):
    text: Literal["safe", "whole"] = "safe"
    """`whole` sends commands, prompts and errors to history, redacted only by patterns."""


class ClusterSettings(Input):
    """A shared cluster. With no address and no profile, the home runs an embedded server."""

    address: str | None = None
    namespace: str | None = None
    task_queue: str | None = None
    profile: str | None = None
    """The profile of Temporal's own configuration file with the TLS settings or API key.
    It also gives the address and the namespace, where they are not set here."""
    ui: str | None = None
    client_only: bool = False
    """Run no worker here: only submit to `task_queue`, read and approve."""


class Settings(Input):
    gate_timeout_seconds: PositiveFloat = 3600
    rollback_timeout_seconds: PositiveFloat = 86_400
    plugins: list[str] = Field(default_factory=list)
    """Modules that register actions, besides those that entry points name."""
    files: FileSettings = Field(default_factory=FileSettings)
    store: StoreSettings = Field(default_factory=StoreSettings)
    worker: WorkerSettings = Field(default_factory=WorkerSettings)
    history: HistorySettings = Field(default_factory=HistorySettings)
    cluster: ClusterSettings = Field(default_factory=ClusterSettings)
    credentials: dict[str, dict[str, str]] = Field(default_factory=dict)
    """For targets whose label matches a pattern: variables to undo with, such as AWS_PROFILE."""
