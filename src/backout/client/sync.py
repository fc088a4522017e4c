"""The client for code with no event loop. Its own loop runs in a background thread."""

import asyncio
import threading
from collections.abc import Callable, Coroutine, Iterator, Mapping
from concurrent.futures import Future
from contextlib import AsyncExitStack, contextmanager
from functools import wraps
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from backout.client.api import Client, connect
from backout.client.rollback import Rollback
from backout.client.task import StrPath, Task
from backout.model.errors import BadInput

_P = ParamSpec("_P")
_R = TypeVar("_R")
_Async = TypeVar("_Async")


@contextmanager
def connect_sync(
    home: StrPath | None = None, *, notice: Callable[[str], None] | None = None
) -> Iterator["SyncClient"]:
    """As `connect`. Any number of threads may share the client."""
    with _background_loop() as loop:
        stack = AsyncExitStack()
        client = _run(loop, stack.enter_async_context(connect(home, notice=notice)))
        try:
            yield SyncClient(loop, client)
        finally:
            _run(loop, stack.aclose())


@contextmanager
def _background_loop() -> Iterator[asyncio.AbstractEventLoop]:
    started: Future[asyncio.AbstractEventLoop] = Future()
    stop = asyncio.Event()

    async def serve() -> None:
        started.set_result(asyncio.get_running_loop())
        await stop.wait()

    thread = threading.Thread(target=asyncio.run, args=[serve()], name="backout", daemon=True)
    thread.start()
    loop = started.result()
    try:
        yield loop
    finally:
        loop.call_soon_threadsafe(stop.set)
        thread.join()


def _run(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, _R]) -> _R:
    if loop.is_closed():
        work.close()
        raise BadInput('This client is closed. Use it inside "with backout.connect_sync()".')
    future = asyncio.run_coroutine_threadsafe(work, loop)
    try:
        return future.result()
    finally:
        future.cancel()  # After Ctrl-C, this withdraws a step that waits at a gate.


class _Twin(Generic[_Async]):
    def __init__(self, loop: asyncio.AbstractEventLoop, wrapped: _Async) -> None:
        self._loop, self._wrapped = loop, wrapped


def _blocking(
    method: Callable[Concatenate[Any, _P], Coroutine[Any, Any, _R]],
) -> Callable[Concatenate[_Twin[Any], _P], _R]:
    @wraps(method)
    def call(self: _Twin[Any], /, *args: _P.args, **kwargs: _P.kwargs) -> _R:
        return _run(self._loop, method(self._wrapped, *args, **kwargs))

    return call


class SyncRollback(_Twin[Rollback]):
    """`Rollback`, with no `await`."""

    @property
    def id(self) -> str:
        return self._wrapped.id

    state = _blocking(Rollback.state)
    look = _blocking(Rollback.look)
    is_waiting = _blocking(Rollback.is_waiting)
    select = _blocking(Rollback.select)
    conflict = _blocking(Rollback.conflict)
    settle = _blocking(Rollback.settle)
    confirm = _blocking(Rollback.confirm)
    object = _blocking(Rollback.object)
    cancel = _blocking(Rollback.cancel)
    wait = _blocking(Rollback.wait)


def _proposing(
    method: Callable[Concatenate[Any, _P], Coroutine[Any, Any, Rollback | None]],
) -> Callable[Concatenate[_Twin[Any], _P], SyncRollback | None]:
    @wraps(method)
    def call(self: _Twin[Any], /, *args: _P.args, **kwargs: _P.kwargs) -> SyncRollback | None:
        found = _run(self._loop, method(self._wrapped, *args, **kwargs))
        return SyncRollback(self._loop, found) if found else None

    return call


class SyncTask(_Twin[Task]):
    """`Task`, with no `await`."""

    @property
    def id(self) -> str:
        return self._wrapped.id

    write = _blocking(Task.write)
    edit = _blocking(Task.edit)
    remove = _blocking(Task.remove)
    shell = _blocking(Task.shell)
    aws = _blocking(Task.aws)
    kubernetes = _blocking(Task.kubernetes)
    terraform = _blocking(Task.terraform)
    action = _blocking(Task.action)
    execute = _blocking(Task.execute)
    ledger = _blocking(Task.ledger)
    keep = _blocking(Task.keep)
    abort = _blocking(Task.abort)
    finish = _blocking(Task.finish)
    wait = _blocking(Task.wait)
    approve = _blocking(Task.approve)
    deny = _blocking(Task.deny)
    widen = _blocking(Task.widen)
    quality = _blocking(Task.quality)
    force_pass = _blocking(Task.force_pass)
    remark = _blocking(Task.remark)

    def begin_turn(self, prompt: str) -> None:
        self._wrapped.begin_turn(prompt)

    @contextmanager
    def step(
        self, summary: str, *, irreversible: str | None = None, ask: str | None = None
    ) -> Iterator[int]:
        """As `Task.step`. It is this thread, not the loop's, whose boto3 calls are recorded."""
        from backout.client.observing import observing

        task, error = self._wrapped, None
        ticket, number = _run(self._loop, task._begin(summary, irreversible, ask))
        try:
            with observing(str(task._session.home), task.id, ticket):
                yield number
        except BaseException as raised:
            error = raised
            raise
        finally:
            _run(self._loop, task._end(ticket, error))

    rollback = _proposing(Task.rollback)
    undo = _proposing(Task.undo)
    redo = _proposing(Task.redo)


class SyncClient(_Twin[Client]):
    """`Client`, with no `await`."""

    page = _blocking(Client.page)

    def start(
        self, workspace: StrPath = ".", title: str = "", *, id: str | None = None, **policy: Any
    ) -> SyncTask:
        started = _run(self._loop, self._wrapped.start(workspace, title, id=id, **policy))
        return SyncTask(self._loop, started)

    def submit(self, file: StrPath | Mapping[str, Any], *, id: str | None = None) -> SyncTask:
        return SyncTask(self._loop, _run(self._loop, self._wrapped.submit(file, id=id)))

    def task(self, id: str | None = None) -> SyncTask:
        return SyncTask(self._loop, self._wrapped.task(id))

    def find_task(self, name: str | None = None, *, reading: bool = False) -> SyncTask:
        found = _run(self._loop, self._wrapped.find_task(name, reading=reading))
        return SyncTask(self._loop, found)

    def rollback(self, id: str) -> SyncRollback:
        return SyncRollback(self._loop, self._wrapped.rollback(id))

    def tasks(self, limit: int = 20) -> list[SyncTask]:
        return [SyncTask(self._loop, each) for each in _run(self._loop, self._wrapped.tasks(limit))]
