"""What every part of the engine shares."""

import asyncio
import logging
import traceback
from collections.abc import Coroutine, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from backout.client.endpoint import Endpoint, Link
from backout.client.settings import read_settings
from backout.compensations.context import Context
from backout.compensations.registry import add_plugin
from backout.engine.environments import Environments
from backout.model.errors import BackoutError, StoreError
from backout.model.settings import Settings
from backout.model.text import printable, redact, shorten
from backout.store.store import Store

log = logging.getLogger("backout")


@dataclass
class Runtime:
    home: Path
    link: Link
    store: Store
    environments: Environments
    accepts_under: str | None = None
    """The folder under which any Temporal client may start a task."""
    searchable: bool = False
    stopping: bool = False
    _background: set[asyncio.Task[Any]] = field(default_factory=set)

    @property
    def endpoint(self) -> Endpoint:
        return self.link.endpoint

    def settings(self) -> Settings:
        settings = read_settings(self.home)
        for module in settings.plugins:
            add_plugin(module)
        return settings

    def context(self, task: str | None, env: Mapping[str, str], **more: Any) -> Context:
        self.settings()
        recorded = partial(self.store.changes.about, task or "")
        return Context(blobs=self.store.blobs, env=env, recorded=recorded, **more)

    def make_room(self, needed: int) -> None:
        """Raise unless the store may grow by that many bytes."""
        limits, blobs = self.settings().store, self.store.blobs
        where = f'Run "backout gc", or change it in {self.home}/settings.toml.'
        if blobs.free_bytes() - needed < limits.min_free_mb * 1e6:
            floor = f"store.min_free_mb ({limits.min_free_mb:g})"
            raise StoreError(f"Its copies would leave less free disk space than {floor}. {where}")
        if needed and blobs.used_bytes() + needed > limits.quota_mb * 1e6:
            quota = f"store.quota_mb ({limits.quota_mb:g})"
            raise StoreError(f"Its copies would take the store over {quota}. {where}")

    def spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        """Run it in the background. A failure is logged, whoever else awaits it."""
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._finished)
        return task

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._background.discard(task)
        if not task.cancelled() and (error := task.exception()):
            report(error)


def describe(error: BaseException, env: Mapping[str, str] | None = None) -> str:
    """The whole error, fit for history."""
    text = (
        str(error)
        if isinstance(error, BackoutError)
        else f"{type(error).__name__}: {error}".removesuffix(": ")
    )
    return shorten(printable(redact(text[:50_000], env)), 6000)


def report(error: BaseException, env: Mapping[str, str] | None = None) -> str:
    """`describe`, and log it. One that nobody foresaw is logged with where it came from."""
    text = describe(error, env)
    if isinstance(error, BackoutError):
        log.info("%s", text)
    else:
        frames = traceback.extract_tb(error.__traceback__)[-8:]
        log.error("%s at %s", text, " < ".join(f"{f.filename}:{f.lineno}" for f in frames[::-1]))
    return text
