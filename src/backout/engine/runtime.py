"""What every part of the engine shares."""

import asyncio
import logging
import threading
import time
import traceback
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from backout.compensations.context import Context
from backout.compensations.registry import use_plugins
from backout.connection.endpoint import Endpoint, Link
from backout.connection.settings import read_settings
from backout.engine.environments import Environments
from backout.local.home import settings_path
from backout.model.errors import BackoutError, StoreError
from backout.model.settings import Settings
from backout.model.text import printable, redact, shorten
from backout.store.gc import Collector, Surroundings
from backout.store.store import Store

if TYPE_CHECKING:
    from backout.store.remote.mirror import Mirror

log = logging.getLogger("backout")

_LONGEST_CAPTURE_SECONDS = 3600
_LOOK_SECONDS = 1
_Result = TypeVar("_Result")


class NoRoom(StoreError):
    """Over the quota, or under the free-space floor."""


@dataclass
class Runtime:
    home: Path
    link: Link
    store: Store
    environments: Environments
    accepts_under: str | None = None
    """The folder under which any Temporal client may start a task."""
    attributes: tuple[str, ...] = ()
    """The search attributes that workflows may write."""
    mirror: "Mirror | None" = None
    """Set if the home is kept in `[store] url`."""
    withheld: Mapping[str, str] = field(default_factory=dict)
    """The worker's secret variables that it took out of its own environment."""
    seen_settings: dict[str, set[tuple[str, str]]] = field(default_factory=dict)
    """By workspace: what its credential files have held, to be hidden from remote agents."""
    stopping: bool = False
    is_closing: Callable[[str], bool] = lambda _ticket: True
    _news: asyncio.Event = field(default_factory=asyncio.Event)
    _collecting: threading.Lock = field(default_factory=threading.Lock)
    _collect_again: float = 0
    _background: set[asyncio.Task[Any]] = field(default_factory=set)

    @property
    def endpoint(self) -> Endpoint:
        return self.link.endpoint

    def settings(self) -> Settings:
        settings = read_settings(self.home)
        use_plugins(settings.plugins)
        return settings

    def context(self, task: str | None, env: Mapping[str, str], **more: Any) -> Context:
        self.settings()
        recorded = partial(self.store.changes.about, task or "")
        return Context(blobs=self.store.blobs, env=env, recorded=recorded, **more)

    async def secure(self) -> None:
        """Before an effect: raise unless any storage has all that the store has."""
        if self.mirror:
            await asyncio.to_thread(self.mirror.secure)

    async def offer_to_storage(self) -> None:
        """After an effect. If the storage is down, it gets the rest when it is back."""
        if self.mirror:
            await asyncio.to_thread(self.mirror.offer)

    def make_room(self, needed: int) -> None:
        """Raise unless the store may grow by that many bytes, once its garbage is collected.

        Nothing can be collected inside a transaction, so `with_room` goes around one.
        """
        try:
            self._check_room(needed)
        except NoRoom:
            if self.store.database.in_transaction:
                raise
            self._collect_garbage()
            self._check_room(needed)

    def with_room(self, transaction: Callable[[], _Result]) -> _Result:
        """Run it. If it is rolled back for lack of room, collect garbage and run it again."""
        try:
            return transaction()
        except NoRoom:
            self._collect_garbage()
        return transaction()

    def settled(self) -> float:
        """Work under way has named every copy that it stored before this monotonic time."""
        # A call's before-state is in no record while the call waits at a gate.
        return time.monotonic() - self.settings().gate_timeout_seconds - _LONGEST_CAPTURE_SECONDS

    def _collect_garbage(self) -> None:
        with self._collecting, suppress(BlockingIOError, StoreError):
            began, used = time.monotonic(), self.store.blobs.used_bytes()
            if began < self._collect_again:
                return
            around = Surroundings(self.settled(), is_closing=self.is_closing)
            Collector(self.store, self.settings().store, around).collect_garbage()
            if (freed := used - self.store.blobs.used_bytes()) > 0:
                log.info("The store was full, and gc freed %d bytes", freed)
            else:
                # A store that is really full is not surveyed for each refusal and health probe.
                self._collect_again = time.monotonic() + 3 * (time.monotonic() - began)

    def _check_room(self, needed: int) -> None:
        limits, blobs = self.settings().store, self.store.blobs
        where = f'Run "backout gc", or change it in {settings_path(str(self.home))}.'
        if blobs.free_bytes() - needed < limits.min_free_mb * 1e6:
            floor = f"store.min_free_mb ({limits.min_free_mb:g})"
            raise NoRoom(f"Its copies would leave less free disk space than {floor}. {where}")
        if needed and blobs.used_bytes() + needed > limits.quota_mb * 1e6:
            quota = f"store.quota_mb ({limits.quota_mb:g})"
            raise NoRoom(f"Its copies would take the store over {quota}. {where}")

    def announce(self) -> None:
        """A step has ended, a gate has an answer, a task has stopped or a caller has left."""
        self._news.set()
        self._news = asyncio.Event()

    async def news(self) -> None:
        """Wait for the next `announce`, or a little: a process that dies announces nothing."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._news.wait(), _LOOK_SECONDS)

    def spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        """Run it in the background. A failure is logged, whoever else awaits it."""
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._finished)
        return task

    async def to_the_end(self, work: Coroutine[Any, Any, _Result]) -> _Result:
        """Await work that must go on if its caller leaves."""
        result: _Result = await asyncio.shield(self.spawn(work))
        return result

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
